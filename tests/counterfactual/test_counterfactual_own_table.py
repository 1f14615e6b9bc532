"""The replication notebook on a user's own table and model."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import xai_metrics as xm

NOTEBOOK = Path(__file__).parents[2] / "nbs" / "replication" / "counterfactual.ipynb"
MODEL = """
import numpy as np

def build(x, y):
    assert set(y) == {"yes", "no"} and "Approved" not in x
    return lambda rows: np.where(rows["income"] > 50, "yes", "no")
"""


@pytest.fixture
def replicate(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "id": [f"person {i}" for i in range(120)],
            "Age": rng.integers(18, 80, 120),
            "sex": rng.choice(["f", "m"], 120),
            "income": rng.normal(50, 15, 120).round(2),
        }
    )
    table["Approved"] = np.where(table["income"] > 50, "yes", "no")
    table.loc[3, "income"] = np.nan
    table.to_csv(tmp_path / "loans.csv", sep=";", decimal=",", index=False)
    (tmp_path / "lending.py").write_text(MODEL)
    monkeypatch.chdir(tmp_path)
    usual = {"data": "loans.csv", "target": "approved", "attr": "age, sex", "ignore": "id"}

    def run(**parameters):
        namespace = {}
        for cell in json.loads(NOTEBOOK.read_text())["cells"]:
            if cell["cell_type"] == "code":
                exec("".join(cell["source"]), namespace)
            if "parameters" in cell["metadata"].get("tags", ()):
                namespace |= usual | {"methods": ["onb_style"], "n_factuals": 12} | parameters
        return xm.load("results.json")

    return run


def test_own_table(replicate):
    results = replicate()
    scores = results["your table"].results["nearest_unlike"]
    assert scores.record["settings"]["immutable"] == ["age", "sex"]
    assert (scores["success_rate"].value, scores["constraint_violation"].value) == (1, 0)
    assert results["Does the advice survive?"].to_frame()["value"].between(0.5, 1).all()
    by_sex = results["Distance of the control's advice by sex, in your table"].to_frame()
    assert by_sex["value"] @ by_sex["n"] == pytest.approx(12 * scores["l1"].value)
    assert "1 of 120 rows were left out" in results["Tables and models"].notes[0]


def test_own_model_that_gives_only_labels(replicate):
    results = replicate(model="lending.py:build", wanted="yes", methods=["wachter", "face"])
    assert list(results["your table"].results) == ["nearest_unlike", "face"]
    assert "wachter was not run" in " ".join(results["Mean ranks"].notes)
    scores = results["your table"].results["face"]
    assert scores.record["settings"]["target"] == "yes"
    assert (scores["l0"].value, scores["success_rate"].value) == (1, 1)
    assert scores["success_rate"].n_undefined == 0


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"target": ""}, "target must name the label column"),
        ({"target": "income"}, "column of classes"),
        ({"attr": "height"}, "height"),
        ({"wanted": "maybe"}, "wanted must be one of"),
        ({"data": ""}, "need -p data"),
    ],
)
def test_wrong_parameters_are_explained(replicate, parameters, message):
    with pytest.raises(ValueError, match=message):
        replicate(**parameters)
