"""What makes a notebook a page to learn from. `faults` lists where one falls short."""

import ast
import json
import re

LONGEST_CELL = 100
LONGEST_RUN = 4  # definitions in a row with no example between them
FEWEST_WORDS = 5
CHECKS = re.compile(r"\bassert|\btest_fail\(")
METRIC = re.compile(
    r"^@metric\(|^def [a-z](?:(?!\n    \"\"\").)*?\) -> (Scores?|Audit|Disparity|Curves):",
    re.M | re.S,
)


def read(path):
    cells = json.loads(path.read_bytes())["cells"]
    return [cell | {"source": "".join(cell["source"])} for cell in cells]


def is_exported(cell):
    return cell["cell_type"] == "code" and cell["source"].startswith("#| export")


def is_example(cell):
    """Whether the cell checks something when the tests run it."""
    if cell["cell_type"] != "code" or is_exported(cell) or "#| notest" in cell["source"]:
        return False
    return bool(CHECKS.search(cell["source"]))


def defined(cell):
    if not is_exported(cell):
        return []
    body = ast.parse(cell["source"]).body
    return sorted({n.name for n in body if isinstance(n, ast.FunctionDef | ast.ClassDef)})


def has_picture(cell):
    return any("image/png" in output.get("data", {}) for output in cell.get("outputs", ()))


def definition_faults(cells):
    run = []
    for place, cell in enumerate(cells):
        if is_example(cell):
            run = []
        if is_exported(cell) and (length := cell["source"].count("\n")) > LONGEST_CELL:
            yield f"cell {place} has {length} lines"
        if not (names := defined(cell)):
            continue
        if len(names) > 1:
            yield f"one cell defines {', '.join(names)}"
        name, before = names[0], cells[place - 1]
        prose = re.sub(r"^#.*", "", before["source"], flags=re.M)
        if before["cell_type"] != "markdown" or len(prose.split()) < FEWEST_WORDS:
            yield f"no sentence introduces {name}"
        examples = "\n".join(later["source"] for later in cells[place:] if is_example(later))
        if not name.startswith("_") and not re.search(rf"\b{name}\b", examples):
            yield f"no example uses {name} and asserts"
        run.append(name)
        if len(run) == LONGEST_RUN + 1:
            yield f"no example among {', '.join(run)}"
    if run:
        yield f"no example follows {run[-1]}"


def picture_faults(cells, public):
    for place, cell in enumerate(cells):
        if has_picture(cell) and "#| fig-alt:" not in cell["source"]:
            yield f"the picture of cell {place} has no `#| fig-alt:`"
    metrics = [n for c in cells for n in defined(c) if n in public and METRIC.search(c["source"])]
    if metrics and not any("$$" in c["source"] for c in cells if c["cell_type"] == "markdown"):
        yield f"the page of {metrics[0]} has no formula"
    if metrics and not any(map(has_picture, cells)):
        yield f"the page of {metrics[0]} has no picture"


def public_names(path):
    """The names that any `__init__.py` takes from this notebook's module."""
    nbs = next(parent for parent in path.parents if parent.name == "nbs")
    module = ".".join(["xai_metrics", *path.relative_to(nbs).with_suffix("").parts])
    files = (nbs.parent / "xai_metrics").rglob("__init__.py")
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_bytes()))]
    imports = [n for n in nodes if isinstance(n, ast.ImportFrom) and n.module == module]
    return {alias.name for node in imports for alias in node.names}


def faults(path):
    cells = read(path)
    return [*definition_faults(cells), *picture_faults(cells, public_names(path))]
