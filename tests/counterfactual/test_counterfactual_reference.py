"""CARLA's own numbers."""

import json

import numpy as np
import pandas as pd
import pytest

from xai_metrics.counterfactual import evaluate

CASES = ["adult_mlp", "all_failed", "mixed_edge_cases", "target_zero_standard", "wine_logistic"]
DISTANCES = ["l0", "l1", "l2_squared", "linf"]


class Case:
    def __init__(self, path):
        self.raw = json.loads(path.read_text())
        self.settings = self.raw["settings"]
        self.expected = {
            name: np.array(values, dtype=float)
            for name, values in self.raw["expected"]["per_row"].items()
        }
        self.valid = self.expected["predicted_class"] == self.settings["target_class"]
        self.options = {"target": self.settings["target_class"], "k": self.settings["k"]}

    def table(self, key):
        return pd.DataFrame(self.raw[key], columns=[c["name"] for c in self.raw["columns"]])

    def encode(self, frame):
        parts = {}
        for column in self.raw["columns"]:
            values = frame[column["name"]]
            if column["kind"] == "continuous":
                parts[column["name"]] = (values - column["offset"]) / column["scale"]
            for level in column.get("categories", ()):
                parts[f"{column['name']}_{level}"] = values == level
        return pd.DataFrame(parts)[self.raw["encoded_columns"]].to_numpy(dtype=float)

    def predict(self, x):
        for i, layer in enumerate(self.raw["model"]["layers"]):
            x = (np.maximum(x, 0) if i else x) @ np.array(layer["weight"]) + layer["bias"]
        return (x[:, 0] > 0).astype(int)

    def in_own_units(self, scaling):
        return evaluate(
            lambda frame: self.predict(self.encode(frame)),
            self.table("factuals"),
            self.table("counterfactuals"),
            reference=self.table("reference"),
            immutable=[c["name"] for c in self.raw["columns"] if c["immutable"]],
            scaling=scaling,
            **self.options,
        )

    def check(self, scores, name, rows=slice(None)):
        expected = np.where(self.valid, self.expected[name], np.nan)
        np.testing.assert_allclose(scores[name].samples[rows], expected[rows], rtol=0, atol=1e-9)


@pytest.fixture(params=CASES)
def case(request, shared):
    return Case(shared / "reference" / "counterfactual" / f"{request.param}.json")


def test_every_case_is_used(shared):
    assert sorted(p.stem for p in (shared / "reference/counterfactual").glob("*.json")) == CASES


def test_encoded_tables_give_carlas_numbers(case):
    scores = evaluate(
        case.predict,
        case.raw["factuals_encoded"],
        case.raw["counterfactuals_encoded"],
        reference=case.encode(case.table("reference")),
        scaling=None,
        **case.options,
    )
    for name in [*DISTANCES, "ynn"]:
        case.check(scores, name)
    case.check(scores, "redundancy", case.expected["l0"] == case.expected["l0_exact"])
    overall = case.raw["expected"]["overall"]
    assert scores["success_rate"].value == pytest.approx(overall["success_rate_label_checked"])
    assert scores["success_rate"].samples.tolist() == case.valid.tolist()
    ynn = case.expected["ynn"][case.valid].mean() if case.valid.any() else np.nan
    np.testing.assert_allclose(scores["ynn"].value, ynn, atol=1e-9)


@pytest.mark.parametrize("scaling", ["minmax", "standard", "mad", None])
def test_violations_in_own_units(case, scaling):
    case.check(case.in_own_units(scaling), "constraint_violation")


@pytest.mark.parametrize("name", ["adult_mlp", "wine_logistic"])
def test_own_units_agree_with_carla_when_no_category_has_three_levels(shared, name):
    case = Case(shared / "reference" / "counterfactual" / f"{name}.json")
    scores = case.in_own_units(case.settings["scaling"])
    for score in [*DISTANCES, "ynn"]:
        case.check(scores, score)
    case.check(scores, "redundancy", case.expected["l0"] == case.expected["l0_exact"])
