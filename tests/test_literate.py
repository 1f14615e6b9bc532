"""Each notebook teaches, and `help()` is enough to call each public function."""

import importlib.util
import json
from pathlib import Path

import literate
import pytest
from fastcore.nbio import mk_cell

ROOT = Path(__file__).parent.parent
NOTEBOOKS = [p for p in sorted(ROOT.glob("nbs/**/*.ipynb")) if ".ipynb_checkpoints" not in p.parts]

WHY = ("markdown", "A mean hides the rows that matter most.")
DEFINITION = ("code", "#| export\ndef largest(x):\n    return max(x)")
EXAMPLE = ("code", "assert largest([1, 2]) == 2")


def tool(name):
    spec = importlib.util.spec_from_file_location(name, ROOT / "tools" / f"{name}.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def cells(*pairs):
    return [{"cell_type": kind, "source": source} for kind, source in pairs]


def test_every_notebook_is_literate():
    found = {str(path.relative_to(ROOT)): literate.faults(path) for path in NOTEBOOKS}
    assert {page: faults for page, faults in found.items() if faults} == {}


@pytest.mark.parametrize(
    ("page", "fault"),
    [
        ([WHY, DEFINITION, EXAMPLE], None),
        ([EXAMPLE, DEFINITION, EXAMPLE], "no sentence introduces largest"),
        ([WHY, DEFINITION, ("code", "largest([1, 2])")], "no example uses largest and asserts"),
        (
            [WHY, ("code", DEFINITION[1] + "\ndef _b(): ..."), EXAMPLE],
            "one cell defines _b, largest",
        ),
        ([WHY, ("code", DEFINITION[1] + "\n" * 99), EXAMPLE], "cell 1 has 101 lines"),
    ],
)
def test_the_rules_find_each_fault(page, fault):
    assert next(literate.definition_faults(cells(*page)), None) == fault


def test_a_public_metric_needs_a_formula_and_a_picture():
    page = cells(WHY, ("code", "#| export\ndef largest(x) -> Score:\n    ..."))
    assert list(literate.picture_faults(page, set())) == []
    assert list(literate.picture_faults(page, {"largest"})) == [
        "the page of largest has no formula",
        "the page of largest has no picture",
    ]


def test_help_explains_every_parameter_and_result():
    assert list(tool("public").unexplained()) == []


def test_export_moves_comments_into_the_docstring():
    cell = mk_cell(
        "def scale(\n"
        "    # one number,\n"
        "    # of any sign\n"
        "    x: float,\n"
        '    unit: str = "#",  # its name\n'
        ") -> float:  # twice `x`\n"
        '    """Double it."""\n'
        "    return 2 * x  # exact\n"
    )
    cell.directives_ = {"export": []}
    tool("docstrings").add_help(cell)
    exec(cell.source, names := {})
    found = tool("public").read_help(names["scale"])
    assert found.parameters == {"x": "one number, of any sign", "unit": "its name"}
    assert (found.text, found.returns) == ("Double it.", "twice `x`")
    assert names["scale"](2) == 4
    assert "# exact" in cell.source


@pytest.mark.parametrize(
    ("family", "name", "shown"),
    [
        ("eraser", "Evaluator against PyHealth", "{:.0f} times"),
        ("attribution", "faithfulness correlation, MLP, against Quantus", "{:.0f} times"),
        ("attribution", "faithfulness correlation, CNN, against Quantus", "{:.1f} on a CNN"),
        ("prompts", "The same, against a loop that also asks", "{:.1f} times"),
        ("roar", "Imputation speed, 32x32, scattered", "{:.1f} to"),
        ("roar", "Imputation speed, 224x224, scattered", "to {:.1f} times"),
        ("tda", "LDS scoring, float32", "{:.0f} times"),
        ("retrain", "Stacked training of 32 small MLPs against a plain", "{:.0f} times"),
        ("counterfactual", "Eight scores: speed over CARLA, same encoded", "{:.0f} times"),
        ("counterfactual", "Eight scores: speed over CARLA, from text", "{:.0f} from"),
    ],
)
def test_a_headline_figure_is_the_saved_one_and_carries_its_commit(family, name, shown):
    rows = json.loads((ROOT / "benchmarks/results" / f"{family}.json").read_bytes())["rows"]
    (row,) = (row for row in rows if row["name"].startswith(name))
    lines = (ROOT / "README.md").read_text(encoding="utf-8").splitlines()
    assert any(shown.format(row["value"]) in line and row["commit"] in line for line in lines)
