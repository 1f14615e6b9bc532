"""Execute notebooks and store their outputs, which the site shows: store_outputs.py NOTEBOOK..."""

import sys
from tempfile import TemporaryDirectory

import nbformat
from nbclient import NotebookClient
from nbdev.clean import nbdev_clean

SKIP = "notest"


def store_outputs(path: str) -> None:
    notebook = nbformat.read(path, as_version=4)
    cells = notebook.cells
    notebook.cells = [cell for cell in cells if f"#| {SKIP}" not in cell.source]
    with TemporaryDirectory() as folder:
        resources = {"metadata": {"path": folder}}
        NotebookClient(notebook, resources=resources, record_timing=False).execute()
    notebook.cells = cells
    for cell in cells:
        if cell.cell_type == "code":
            # Progress bars and warnings hold timings and paths of one machine.
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    nbformat.write(notebook, path)
    nbdev_clean.__wrapped__(path)


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        store_outputs(argument)
