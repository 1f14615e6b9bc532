"""Run each notebook's examples against the exported package."""

import re
from importlib import import_module
from pathlib import Path

import pytest
from fastcore.nbio import read_nb

NBS = Path(__file__).parent.parent / "nbs"
NOTEBOOKS = sorted(
    path
    for path in NBS.rglob("*.ipynb")
    if not {"replication", ".ipynb_checkpoints"} & set(path.relative_to(NBS).parts)
)
SKIPPED = {"export", "exporti", "exports", "notest"}
DOWNLOAD = re.compile(r'(?:from_pretrained|hf_hub_download)\(\s*"([\w.-]+/[\w.-]+)"')


def downloaded(cell):
    """The name of the Hugging Face model that running this cell downloads, if any."""
    runs = cell.cell_type == "code" and not SKIPPED & cell.directives.keys()
    found = DOWNLOAD.search(cell.source) if runs else None
    return found and found[1]


def page(path):
    marks = [pytest.mark.hub] if any(map(downloaded, read_nb(path).cells)) else []
    return pytest.param(path, marks=marks, id=str(path.relative_to(NBS)))


def test_a_title_cell_holds_nothing_that_the_site_would_drop():
    for path in NBS.rglob("*.ipynb"):
        if ".ipynb_checkpoints" not in path.parts:
            assert re.fullmatch(r"# .+\n\n> .+", read_nb(path).cells[0].source), path


@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
@pytest.mark.parametrize("path", [page(path) for path in NOTEBOOKS])
def test_examples(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for cell in read_nb(path).cells:
        if cell.cell_type != "code":
            continue
        if module := cell.directives.get("default_exp"):
            exported = vars(import_module(f"xai_metrics.{module}"))
            namespace |= {k: v for k, v in exported.items() if not k.startswith("__")}
        if SKIPPED & cell.directives.keys():
            continue
        try:
            exec(compile(cell.source, f"{path}#{cell.id}", "exec"), namespace)
        except OSError as error:
            if name := downloaded(cell):
                pytest.skip(f"{name} cannot be downloaded: {error}")
            raise
