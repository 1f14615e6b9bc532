"""How a notebook becomes a page: its exported code stays in view, under the name of its file."""

import ast
import re
from pathlib import Path

from fastcore.nbio import NbCell, mk_cell
from nbdev.process import Processor

ROOT = Path(__file__).resolve().parents[2]
NBS = ROOT / "nbs"


def in_sidebar(page: str) -> bool:
    return bool(re.search(rf" {re.escape(page)}$", (ROOT / "_quarto.yml").read_text(), re.M))


def only_imports(cell: NbCell) -> bool:
    kinds = ast.Import | ast.ImportFrom | ast.If  # the last is `if TYPE_CHECKING`
    return all(isinstance(node, kinds) for node in ast.parse(cell.source).body)


def is_exported(cell: NbCell) -> bool:
    return cell.cell_type == "code" and bool({"export", "exporti"} & cell.directives_.keys())


def anchor(cell: NbCell) -> str:
    """An empty span for the API to link to, if the cell defines something."""
    names = re.findall(r"^(?:def|class) (\w+)", cell.source, re.M)
    return f"[]{{#def-{names[0]}}}" if names else ""


def is_axes(output: dict) -> bool:
    """Whether this is only the `repr` of what a plotting call returned."""
    data = output.get("data", {})
    return data.keys() == {"text/plain"} and "".join(data["text/plain"]).startswith("<Axes")


class ShowSource(Processor):
    """Mark exported cells, fold their imports, and keep the inner pages out of the search."""

    def cell(self, cell: NbCell) -> None:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.get("outputs", ()) if not is_axes(output)]

    def end(self) -> None:
        page = Path(self.nb.path_).resolve().relative_to(NBS).as_posix()
        front, *rest = self.nb.cells
        if not in_sidebar(page):
            front.source = front.source.replace("---\n", "---\nsearch: false\n", 1)
        cells, imports = [front], []
        for cell in rest:
            if "default_exp" in getattr(cell, "directives_", ()):
                module = cell.directives_["default_exp"]
                where = f"Source: `nbs/{page}`, which exports the module `xai_metrics.{module}`."
                cells.append(mk_cell(f"::: {{.source-file}}\n{where}\n:::", "markdown"))
            elif not hasattr(cell, "directives_") or not is_exported(cell):
                cells.append(cell)
            elif only_imports(cell):
                imports.append(cell)
                if len(imports) == 1:
                    cell.source = f'#| code-fold: true\n#| code-summary: "Imports"\n{cell.source}'
                    cells.append(cell)
                else:
                    imports[0].source += f"\n\n{cell.source}"
            else:
                if cells[-1].cell_type == "markdown" and anchor(cell):
                    cells.insert(-1, mk_cell(anchor(cell), "markdown"))
                cell.source = f"#| classes: exported\n{cell.source}"
                cells.append(cell)
        self.nb.cells = cells
