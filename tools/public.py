"""The public names, the classes that they return, and what their docstrings explain."""

import dataclasses
import inspect
import re
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import xai_metrics as xm

SECTION = re.compile(r"^(Args|Attributes|Returns):\n((?:    .*\n?)+)", re.M)


def is_ours(value: object) -> bool:
    return getattr(value, "__module__", "").startswith("xai_metrics")


def names(package: ModuleType = xm, prefix: str = "xm") -> dict[str, Any]:
    """Each public function, class and constant, under a name such as `xm.tda.lds`."""
    found = {}
    for name in package.__all__:
        value = getattr(package, name)
        if inspect.ismodule(value):
            found |= names(value, f"{prefix}.{name}")
        else:
            found[f"{prefix}.{name}"] = value
    return found


def returned() -> dict[str, type]:
    """The classes that public functions return, and that have no public name of their own."""
    public, found = list(names().values()), {}
    for function in filter(inspect.isfunction, public):
        name = function.__annotations__.get("return", "")
        value = vars(sys.modules[function.__module__]).get(name)
        if inspect.isclass(value) and is_ours(value) and value not in public:
            found[name] = value
    return found


def members(kind: type) -> dict[str, Any]:
    """A class's public methods and properties, its own first."""
    found = {}
    for base in filter(is_ours, kind.__mro__):
        for name, value in vars(base).items():
            function = getattr(value, "fget", None) or getattr(value, "func", value)
            function = getattr(function, "__func__", function)
            if inspect.isfunction(function) and (name == "__call__" or name[0] != "_"):
                found.setdefault(name, function)
    return found


def is_property(kind: type, name: str) -> bool:
    return not callable(getattr(kind, name))


@dataclasses.dataclass
class Help:
    """A docstring in its parts."""

    text: str
    parameters: dict[str, str]
    returns: str


def read_help(value: Any) -> Help:
    """A class's parameters are its fields, its bases' too, or those of its `__init__`."""
    docstrings = [inspect.getdoc(value) or ""]
    if inspect.isclass(value):
        docstrings += [inspect.getdoc(base) or "" for base in filter(is_ours, value.__mro__[1:])]
        docstrings.append(inspect.getdoc(value.__init__) or "")
    parameters, returns = {}, ""
    for title, body in SECTION.findall("\n\n".join(reversed(docstrings))):
        entries = [" ".join(entry.split()) for entry in re.split(r"\n(?=    \S)", body.strip())]
        if title == "Returns":
            returns = " ".join(entries)
        else:
            parameters |= dict(entry.split(": ", 1) for entry in entries)
    return Help(SECTION.sub("", docstrings[0]).strip(), parameters, returns)


def parameters(value: Any) -> list[inspect.Parameter]:
    """What a caller may pass, or for a dataclass its fields."""
    if inspect.isclass(value) and not any(
        "__init__" in vars(b) for b in value.__mro__ if is_ours(b)
    ):
        return []
    listed = inspect.signature(value).parameters.values()
    return [p for p in listed if p.name not in ("self", "cls") and not p.name.startswith("_")]


def unexplained() -> Iterator[str]:
    """All that `help()` leaves unsaid about the public names."""
    for value in filter(is_ours, [*names().values(), *returned().values()]):
        callables = {"": value} | (members(value) if inspect.isclass(value) else {})
        for name, each in callables.items():
            found, where = read_help(each), f"{each.__module__}.{each.__qualname__}"
            missing = [p.name for p in parameters(each) if p.name not in found.parameters]
            gives = inspect.isfunction(each) and each.__annotations__.get("return") != "None"
            if gives and not found.returns and not (name and not parameters(each)):
                missing.append("its result")
            if not found.text:
                missing.append("its purpose")
            if missing:
                yield f"{where}: {', '.join(missing)}"
