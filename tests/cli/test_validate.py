"""`xai-metrics validate`: its verdicts and exit codes on sound models and planted faults."""

import re
import shlex
import sys
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest

import xai_metrics as xm
from xai_metrics.cli import running
from xai_metrics.cli.main import main
from xai_metrics.cli.parameters import FAMILIES, declared
from xai_metrics.core.comparison import Comparison
from xai_metrics.core.result import Result
from xai_metrics.validation import example

GUIDE = (Path(__file__).parents[2] / "nbs/guides/sign_off.qmd").read_text(encoding="utf-8")
PARTS = ["fairness", "faithfulness", "stability", "agreement", "recourse", "change"]
OWN = """
import numpy as np
import xai_metrics as xm
from xai_metrics.validation.example import explainer, model

def scrambled(fitted, x):
    exact, rng = explainer(fitted, x), np.random.default_rng(0)
    return lambda model, rows, target: rng.permuted(exact(model, rows, target), axis=1)

def of_the_other_class(fitted, x):
    return lambda model, rows, target: -explainer(fitted, x)(model, rows, target)

def stored(fitted, x):
    return np.ones(x.shape)

def strict(x, y):
    return xm.Model(model(x, y), threshold=0.9)

def by_income(x, y):
    return lambda rows: (rows["income"] > 50_000).astype(int)

def with_sex(x, y):
    return model(x.assign(sex=0), y)

def points(x, y):
    fitted = model(x, y)
    return xm.Model(lambda rows: 600 + 40 * fitted.decision_function(rows), threshold=600)

def point_parts(fitted, x):
    return lambda _, rows, target: np.column_stack(
        [fitted.model(rows) - fitted.model(rows.assign(**{c: x[c].mean()})) for c in rows]
    )
"""


@pytest.fixture
def here(tmp_path, monkeypatch):
    """A folder with a table and models, where the notebook runs with no kernel and no figures."""

    def execute(source, target, parameters):
        names = {}
        try:
            for cell in nbformat.read(source, 4).cells:
                exec(cell.source if cell.cell_type == "code" else "", names)
                names |= parameters if "parameters" in cell.metadata.get("tags", ()) else {}
        except (ValueError, TypeError) as error:
            raise running.NotebookError(str(error)) from error
        target.touch()

    monkeypatch.setattr(running, "_execute", execute)
    for kind in (Result, Comparison):
        monkeypatch.setattr(kind, "png", lambda self: None)
    monkeypatch.chdir(tmp_path)
    Path("own.py").write_text(OWN)
    example.loans(2000).to_csv("loans.csv", index=False)


def validate(*only, **parameters):
    given = {"data": "loans.csv", "target": "repaid", "positive": 1, "attr": "sex", "n_rows": 150}
    given |= {"model": "own.py:model", "skip": ",".join(p for p in PARTS if p not in only)}
    pairs = [("-p", name, str(value)) for name, value in (given | parameters).items()]
    return main(["validate", *(word for pair in pairs for word in pair)])


def results():
    return xm.load("runs/validate/results.json")


def first_table():
    """Each section's verdict in the report's first table."""
    page = Path("runs/validate/report.html").read_text(encoding="utf-8").partition("</table>")[0]
    rows = re.findall(
        r'>(\w+)</a>\s*<span[^<]*</span></th>\s*<td><span class="verdict (.*?)"', page
    )
    return {title.lower(): verdict for title, verdict in rows}


def test_the_example_passes_in_a_real_kernel(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["validate"]) == 0
    assert first_table() == dict.fromkeys(["overall", *PARTS], "pass")
    assert results().record["about"]["Data"] == "an example of made-up loans"
    assert "validate" not in FAMILIES and all(p.help for p in declared("validate").values())


def test_a_four_fifths_breach_fails(here):
    """60% against 41%: within 0.8 to 1.25 of the pooled rate, but not of the best group's."""
    table = example.loans(2000).assign(sex=np.repeat(["male", "female"], 1000))
    approved = np.r_[np.arange(1000) < 600, np.arange(1000) < 410]
    table.assign(income=np.where(approved, 60_000, 40_000)).to_csv("loans.csv", index=False)
    assert validate("fairness", model="own.py:by_income", test_share=1) == 3
    groups = results()["Fairness"]["By sex"].to_frame()
    assert groups.loc["pr"].loc["female", "disparity"] == pytest.approx(0.41 / 0.6)
    assert first_table()["overall"] == first_table()["fairness"] == "fail"
    assert validate("fairness", model="own.py:by_income", test_share=1, min_ratio=0.68) == 4


@pytest.mark.filterwarnings("ignore:.*against their sign")
@pytest.mark.parametrize(
    ("explainer", "failing"),
    [("scrambled", PARTS[1:4]), ("of_the_other_class", ["faithfulness", "agreement"])],
)
def test_wrong_reason_codes_fail(here, explainer, failing):
    assert validate(*PARTS[1:4], explainer=f"own.py:{explainer}", n_rows=500) == 3
    assert [part for part in PARTS if first_table()[part] == "fail"] == failing


def test_the_good_outcome_may_be_the_first_label(here):
    table = example.loans(2000)
    table.assign(repaid=1 - table["repaid"]).to_csv("loans.csv", index=False)
    assert validate("faithfulness", "agreement", positive=0, explainer="own.py:explainer") == 0


def test_reasons_for_a_score_below_its_cutoff(here):
    options = {"model": "own.py:points", "explainer": "own.py:point_parts"}
    assert validate("faithfulness", "agreement", **options) == 0
    assert results()["Agreement"].score.value > 0.85


def test_a_changed_model_fails_by_its_own_cutoff(here):
    assert validate("change", model="own.py:strict", previous="own.py:model", test_share=1) == 3
    x = pd.read_csv("loans.csv").drop(columns="sex")
    y = x.pop("repaid")
    p = example.model(x, y).predict_proba(x)[:, 1]
    found = results()["Change"]
    assert found["Decisions"].score.value == np.mean((p > 0.9) != (p > 0.5))
    gain = np.mean((p > 0.9) == y) - np.mean((p > 0.5) == y)
    assert found["Accuracy"].score.value == pytest.approx(gain)


def test_a_model_that_leaves_no_way_to_approval_fails(here):
    assert validate("recourse", model="own.py:by_income", immutable="income", n_recourse=30) == 3
    assert results()["Recourse"]["A way to approval"].score.value == 0


def test_what_was_not_tested_is_no_pass(here):
    assert validate("fairness") == 0
    assert first_table()["change"] == "not tested"
    assert results()["Overall"].reason.startswith("1 of 6 parts pass. Not tested: faithfulness")
    assert validate("fairness", "stability", "change") == 4
    assert first_table()["overall"] == "inconclusive"
    assert validate() == 4


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"positive": ""}, "-p positive VALUE"),
        ({"positive": "yes"}, r"positive must be one of \['0', '1'\]"),
        ({"model": ""}, "needs both -p data FILE and -p model"),
        ({"model": "own.py:with_sex"}, r"fitted on the columns \['sex'\].*-p blind false"),
        ({"target": "sex", "positive": "male", "attr": "", "model": "own.py:by_income"}, "labels"),
        ({"attr": "income"}, "bins must be given"),
        ({"explainer": "own.py:stored"}, "explainer must return an explainer"),
        ({"explainer": "own.py:absent"}, "explainer names the function 'absent'"),
        ({"skip": "fairnes"}, "skip must be one of"),
    ],
)
def test_an_error_leaves_no_earlier_verdict(here, capsys, parameters, message):
    Path("runs/validate").mkdir(parents=True)
    Path("runs/validate/results.json").touch()
    assert validate("fairness", **parameters) == 1
    assert re.search(message, capsys.readouterr().err)
    assert first_table() == {"overall": "error"} and not list(Path("runs").rglob("*.json"))


def test_an_empty_column_is_named(here, capsys):
    example.loans(200).assign(notes=np.nan).to_csv("loans.csv", index=False)
    assert validate("fairness", ignore="term") == 1
    assert re.search(r"\['notes'\] are empty.*-p ignore term,notes", capsys.readouterr().err)


@pytest.mark.parametrize(("positive", "warned"), [(0, True), (1, False)])
def test_a_rare_good_outcome_is_questioned(here, positive, warned):
    validate("fairness", positive=positive)
    assert any("If it is the bad outcome" in note for note in results()["Overall"].notes) == warned


@pytest.mark.parametrize(("explainer", "code"), [("explainer", 0), ("scrambled", 4)])
def test_agreement_among_few_columns_must_be_far_above_chance(here, explainer, code):
    example.loans(2000).iloc[:, 5:].to_csv("loans.csv", index=False)
    assert validate("agreement", explainer=f"own.py:{explainer}", min_agreement=0.5) == code


def test_a_wrong_call_runs_nothing(here, capsys):
    assert validate(min_rato=0.9) == 2 and "Did you mean min_ratio?" in capsys.readouterr().err
    assert main(["validate", "-p", "attr", "sex", "-p", "attr", "race"]) == 2
    assert not Path("runs").exists()


def test_a_protected_measurement_is_cut_at_its_bins(here):
    validate("fairness", attr="years_employed", bins=5, ignore="sex", test_share=1)
    groups = results()["Fairness"]["By years_employed"].to_frame().loc["pr"]
    assert groups.loc["5 or more", "n"] == (example.loans(2000)["years_employed"] >= 5).sum()


@pytest.fixture
def lender(here, monkeypatch):
    """The guide's files, with a category and missing values in the table; and its other code."""
    pytest.importorskip("lightgbm"), pytest.importorskip("shap")
    table, rng = example.loans(2400), np.random.default_rng(1)
    table = table[["income", "debt_share", "bureau_score", "card_use", "term", "sex", "repaid"]]
    table = table.assign(region=rng.choice(["north", "south", "west", None], len(table)))
    table["income"] = table["income"].mask(rng.random(len(table)) < 0.1)
    table.to_csv("loans.csv", index=False)
    models, *blocks = re.findall(r"```python\n(.*?)```", GUIDE, re.S)
    Path("lender.py").write_text(models)
    monkeypatch.syspath_prepend(".")
    yield blocks
    sys.modules.pop("lender", None)


def test_the_guides_command_on_lightgbm_and_shap(lender):
    command = re.search(r"xai-metrics (validate -p data[^`]*)", GUIDE)[1].replace("\\\n", "")
    code = main([*shlex.split(command), "-p", "n_rows", "80", "-p", "n_recourse", "40"])
    verdicts = first_table()
    assert code == {"pass": 0, "fail": 3, "inconclusive": 4}[verdicts["overall"]]
    assert "not tested" not in verdicts.values()
    assert [verdicts[part] for part in PARTS[:4]] == ["pass"] * 4


def test_the_guides_checks_take_under_fifteen_lines(lender):
    given, checks = lender
    assert len(checks.splitlines()) < 15 and max(map(len, checks.splitlines())) <= 100
    exec(given + checks, names := {})
    assert len(names["checks"]) == 7
    assert all(names["checks"][name] for name in ("fairness", "flip_rate", "feature_agreement"))
    assert "Beats random in 2 of 2." in Path("report.html").read_text(encoding="utf-8")
