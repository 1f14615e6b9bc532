"""The API reference, from the docstrings, and the list of source notebooks."""

import dataclasses
import inspect
import json
import pkgutil
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tasks import PACKAGES, ROUTES, TASKS

import xai_metrics
from tools import public
from xai_metrics.core.result import Result

VALUES = public.names() | public.returned() | {"Result": Result}
OPENING = """`import xai_metrics as xm` gives every name in this reference, and `help()` shows the
same text. Other names in the package may change.

| you have | start with |
| --- | --- |
"""


def full_name(package: str, name: str) -> str:
    """The name as a caller writes it; a class that is only returned has no prefix."""
    dotted = f"xm.{name}" if package == "index" else f"xm.{package}.{name}"
    return dotted if dotted in VALUES else name


def listed(package: str) -> list[str]:
    return " ".join(TASKS[package].values()).split()


def entries() -> Iterator[tuple[str, str, Any]]:
    """Each entry's package, name and value."""
    for package in TASKS:
        for name in listed(package):
            yield package, name, VALUES[full_name(package, name)]


def address(package: str, name: str) -> str:
    """A class gives way to a function of the same name in lower case."""
    taken = name != name.lower() and name.lower() in listed(package)
    return f"{package}.qmd#{name.lower()}{'-class' if taken else ''}"


def notebook(value: Any) -> str:
    return value.__module__.removeprefix("xai_metrics.").replace(".", "/") + ".ipynb"


def prose(text: str) -> str:
    """A docstring as Markdown. Outside backquotes, its signs mean only themselves."""
    text, _, example = text.partition("Example:\n")
    pieces = re.split(r"(`[^`]*`)", text)
    pieces[::2] = [re.sub(r"([*_<>$@\[\]~^\\\"'])", r"\\\1", piece) for piece in pieces[::2]]
    code = f"\n```python\n{textwrap.dedent(example).strip()}\n```" if example else ""
    return "".join(pieces) + code


def default(value: Any) -> str:
    return getattr(value, "__name__", None) or re.sub(r"'([^'\"]*)'", r'"\1"', repr(value))


def call(name: str, value: Any) -> str:
    """The call with its defaults, wrapped between parameters. Types stand in the list below."""
    parts, starred = [], False
    for p in public.parameters(value):
        if p.kind == p.KEYWORD_ONLY and not starred:
            parts.append("*")
        starred = starred or p.kind in (p.KEYWORD_ONLY, p.VAR_POSITIONAL)
        stars = {p.VAR_POSITIONAL: "*", p.VAR_KEYWORD: "**"}.get(p.kind, "")
        parts.append(stars + p.name + ("" if p.default is p.empty else f"={default(p.default)}"))
    return f"```{{.python .signature}}\n{name}({', '.join(parts)})\n```"


def kind(annotation: Any) -> str:
    """A type, linked to its entry if it has one. `Any` says nothing, and is left out."""
    if not isinstance(annotation, str) or annotation == "Any":
        return ""
    for package, name, value in entries():
        if name == annotation and inspect.isclass(value):
            return f"[`{name}`]({address(package, name)})"
    return f"`{annotation}`"


def parameter_list(value: Any) -> str:
    found, items = public.read_help(value), []
    for p in public.parameters(value):
        items.append((f"**`{p.name}`** [{kind(p.annotation)}]{{.kind}}", found.parameters[p.name]))
    if found.returns:
        returns = kind(value.__annotations__.get("return"))
        items.append((f"**Returns** [{returns}]{{.kind}}", found.returns))
    terms = "\n\n".join(f"{term}\n:   {prose(text)}" for term, text in items)
    return f"::: {{.parameters}}\n{terms}\n:::" if items else ""


def is_read_only(name: str, value: Any) -> bool:
    """Whether callers get this class from a function, and never make one."""
    made_by_callers = name in ("xm.Collection", "xm.Table")
    is_result = inspect.isclass(value) and issubclass(value, Result)
    return not made_by_callers and (
        is_result or not name.startswith("xm.") or name.endswith("Case")
    )


def member_entries(value: type) -> Iterator[str]:
    for name, member in public.members(value).items():
        if value is not Result and member is vars(Result).get(name):
            continue
        shown = "" if name == "__call__" else f".{name}"
        if public.is_property(value, name):
            head = f"```{{.python .signature}}\n{shown}\n```"
        else:
            head = call(shown or "instance", member)
        text = prose(public.read_help(member).text)
        yield f"::: {{.member}}\n{head}\n\n{text}\n\n{parameter_list(member)}\n:::"
    if issubclass(value, Result) and value is not Result:
        yield "It also has [the methods of every result](index.qmd#result)."


def entry(package: str, name: str, value: Any) -> str:
    dotted = full_name(package, name)
    parts = [f"### `{name}` {{#{address(package, name).partition('#')[2]}}}"]
    if not public.is_ours(value):
        return "\n\n".join([*parts, f"The type `{value!r}`."])
    parts.append(prose(public.read_help(value).text))
    if not is_read_only(dotted, value) and public.parameters(value):
        parts.append(call(dotted, value))
    elif dataclasses.is_dataclass(value) and public.parameters(value):
        parts.append("Its fields:")
    parts.append(parameter_list(value))
    if inspect.isclass(value):
        parts += member_entries(value)
    page = notebook(value)
    parts.append(f"Method, code and examples: [`nbs/{page}`](../{page}#def-{name}).")
    return "\n\n".join(filter(None, parts))


def opening(package: str) -> str:
    if package == "index":
        links = [f"| {have} | [`xm.{p}.{n}`]({address(p, n)}) |" for have, p, n in ROUTES]
        return OPENING + "\n".join(links)
    text = getattr(xai_metrics, package).__doc__
    if package == "data":
        return f"{text} See [Datasets](../guides/datasets.qmd) for credit and terms."
    return f"{text} [The guide](../{package}/index.ipynb) shows these functions at work."


def page(package: str) -> str:
    module = "xm" if package == "index" else f"xm.{package}"
    title = f'title: "{PACKAGES[package]}"\nsubtitle: "API reference of `{module}`"'
    parts = [f"---\n{title}\ntoc-expand: 1\n---", opening(package)]
    for number, (task, names) in enumerate(TASKS[package].items(), 1):
        parts.append(f"## {task} {{#task-{number}}}")
        parts += [entry(package, name, VALUES[full_name(package, name)]) for name in names.split()]
    return "\n\n".join(parts) + "\n"


def pages() -> dict[str, str]:
    if missing := VALUES.keys() - {full_name(package, name) for package, name, _ in entries()}:
        raise SystemExit(f"Give these a task in tools/site/tasks.py: {sorted(missing)}")
    return {package: page(package) for package in TASKS}


def source_page(nbs: Path) -> str:
    lines = [
        "---\ntitle: Source notebooks\nsearch: false\n---\n",
        "Each shows the code of one module, says why it is there, and checks it. Of the names in "
        "them, only those in the [API](../api/index.qmd) are public.",
    ]
    folders = sorted(m.name for m in pkgutil.iter_modules(xai_metrics.__path__) if m.ispkg)
    for folder in [*folders, "replication"]:
        lines.append(f"\n## {folder}\n")
        for path in sorted((nbs / folder).rglob("*.ipynb")):
            if ".ipynb_checkpoints" in path.parts:
                continue
            title, _, subtitle = json.loads(path.read_bytes())["cells"][0]["source"][:3]
            file = path.relative_to(nbs).as_posix()
            lines.append(f"- [`{file}`](../{file}) **{title[2:].strip()}**: {subtitle[2:].strip()}")
    return "\n".join(lines)
