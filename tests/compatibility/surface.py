"""The public surface. Run this file to add today's names to surface.json.

Entries that are already recorded are never rewritten: they are promises.
"""

import argparse
import dataclasses
import inspect
import json
import runpy
from pathlib import Path

import xai_metrics as xm
from xai_metrics.cli.main import _parser
from xai_metrics.cli.parameters import FAMILIES, VALIDATE, declared

RECORD = Path(__file__).with_name("surface.json")
# Classes that the API lists as what a function returns. They have no public name.
RETURNED = runpy.run_path(str(Path(__file__).parents[2] / "tools/public.py"))["returned"]()
HANDED_OUT = {"xm.attribution.Case", *RETURNED}  # users get these, and never make one


def default(value):
    if value is inspect.Parameter.empty:
        return "required"
    return getattr(value, "__qualname__", None) or repr(value)


def parameters(name, function):
    """Each parameter's position and default; and what a caller must give."""
    listed = list(inspect.signature(function).parameters.values())
    for place, p in enumerate(listed):
        where = f"position {place}" if p.kind < p.VAR_POSITIONAL else p.kind.description
        yield f"{name}({p.name})", f"{where}, {default(p.default)}"
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    required = [p.name for p in listed if p.default is p.empty and p.kind not in variadic]
    yield name, f"requires {', '.join(required) or 'nothing'}"


def members(name, value):
    if inspect.ismodule(value):
        for member in value.__all__:
            yield from members(f"{name}.{member}", getattr(value, member))
    elif inspect.isfunction(value):
        yield from parameters(name, value)
    elif inspect.isclass(value):
        yield name, "class"
        ours = [base for base in value.__mro__ if base.__module__.startswith("xai_metrics")]
        if name not in HANDED_OUT and any("__init__" in vars(base) for base in ours):
            yield from parameters(f"{name}.__init__", value.__init__)
        fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
        for member in {m for base in ours for m in vars(base)} | {f.name for f in fields}:
            if not member.startswith("_"):
                found = getattr(value, member, None)
                yield from members(f"{name}.{member}", found if inspect.isroutine(found) else None)
    elif inspect.ismethod(value):
        yield from parameters(name, value)
    else:
        yield name, "attribute"


def surface():
    entries = dict(members("xm", xm))
    for name, kind in RETURNED.items():
        entries |= dict(members(name, kind))
    for family in (*FAMILIES, VALIDATE):
        entries |= {f"{family}.ipynb {n}": p.annotation for n, p in declared(family).items()}
    (commands,) = (a for a in _parser()._actions if isinstance(a, argparse._SubParsersAction))
    for command, parser in commands.choices.items():
        for action in parser._actions:
            for flag in action.option_strings or [action.dest]:
                entries[f"xai-metrics {command} {flag}"] = f"nargs {action.nargs}"
    return entries


if __name__ == "__main__":
    recorded = json.loads(RECORD.read_text()) if RECORD.exists() else {}
    RECORD.write_text(json.dumps(surface() | recorded, indent=0, sort_keys=True) + "\n")
