"""The API pages, with every public name's signature, and the list of source notebooks."""

import ast
import inspect
import json
import pkgutil
import textwrap
from importlib import import_module
from pathlib import Path
from types import ModuleType

import xai_metrics

PACKAGES = {m.name for m in pkgutil.iter_modules(xai_metrics.__path__) if m.ispkg}
PUBLIC = sorted(PACKAGES & set(xai_metrics.__all__))


def header(node: ast.FunctionDef | ast.ClassDef, lines: list[str]) -> str:
    """A definition up to its body, with its comments."""
    return textwrap.dedent("\n".join(lines[node.lineno - 1 : node.body[0].lineno - 1])).rstrip()


def outline(node: ast.ClassDef, lines: list[str]) -> list[str]:
    """A class's public fields and methods."""
    members = []
    for item in node.body:
        if isinstance(item, ast.AnnAssign | ast.Assign):
            if not ast.unparse(item).startswith("_"):
                members.append(textwrap.dedent("\n".join(lines[item.lineno - 1 : item.end_lineno])))
        elif isinstance(item, ast.FunctionDef) and (item.name == "__init__" or item.name[0] != "_"):
            decorators = "".join(f"@{ast.unparse(d)}\n" for d in item.decorator_list)
            docstring = ast.get_docstring(item)
            body = textwrap.indent(f'"""{docstring}"""' if docstring else "...", "    ")
            members.append(f"\n{decorators}{header(item, lines)}\n{body}")
    return members


def entry(name: str, value: object) -> str:
    if not getattr(value, "__module__", "").startswith("xai_metrics"):
        return f"## `{name}`\n\n`{value!r}`\n"
    lines = inspect.getsource(value).splitlines()
    node = ast.parse("\n".join(lines)).body[0]
    code = header(node, lines)
    if isinstance(node, ast.ClassDef):
        code = "\n".join([code, *(textwrap.indent(m, "    ") for m in outline(node, lines))])
    notebook = value.__module__.removeprefix("xai_metrics.").replace(".", "/")
    return (
        f"## `{name}`\n\n{ast.get_docstring(node) or ''} "
        f"[Details and examples](../{notebook}.ipynb).\n\n```python\n{code}\n```\n"
    )


def page(package: ModuleType) -> str:
    members = {name: getattr(package, name) for name in sorted(package.__all__, key=str.lower)}
    entries = [entry(n, v) for n, v in members.items() if not inspect.ismodule(v)]
    return "\n".join([f"---\ntitle: {package.__name__}\n---\n", f"{package.__doc__}\n", *entries])


def pages() -> dict[str, str]:
    packages = {name: import_module(f"xai_metrics.{name}") for name in PUBLIC}
    return {name: page(package) for name, package in ({"index": xai_metrics} | packages).items()}


def source_page(nbs: Path) -> str:
    lines = [
        "---\ntitle: Source notebooks\n---\n",
        "Each explains and checks one part of the package. Of the names in them, only those in "
        "the [API](../api/index.qmd) are public.",
    ]
    for folder in [*sorted(PACKAGES), "replication"]:
        lines.append(f"\n## {folder}\n")
        for path in sorted((nbs / folder).rglob("*.ipynb")):
            if ".ipynb_checkpoints" in path.parts:
                continue
            title, _, subtitle = json.loads(path.read_bytes())["cells"][0]["source"][:3]
            link = f"../{path.relative_to(nbs).as_posix()}"
            lines.append(f"- [{title.strip('# ').strip()}]({link}): {subtitle[2:].strip()}")
    return "\n".join(lines)
