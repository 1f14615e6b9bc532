import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.special import expit
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors
from sklearn.tree import DecisionTreeClassifier

import xai_metrics as xm
from xai_metrics.counterfactual import evaluate, generate
from xai_metrics.counterfactual.exemplars import _cover
from xai_metrics.counterfactual.problem import Problem

METHODS = ["nearest_unlike", "growing_spheres", "wachter", "face", "onb_style"]
every_method = pytest.mark.parametrize("method", METHODS)


def people(n, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": rng.integers(18, 80, n),
            "income": rng.normal(50, 15, n),
            "debt": rng.integers(0, 30, n),
            "job": rng.choice(["cook", "nurse", "pilot"], n),
            "owner": rng.random(n) < 0.5,
        }
    )


def lender(x):
    logit = (x["income"] - x["debt"] + x["age"] / 4 - 55) / 8 + (x["job"] == "pilot") + x["owner"]
    return np.column_stack([expit(-logit), expit(logit)])


@every_method
@settings(max_examples=4)
@given(st.integers(0, 1000))
def test_results_are_valid_and_keep_every_constraint(method, seed):
    reference, factuals = people(150, seed), people(8, seed + 1)
    rules = {
        "reference": reference,
        "immutable": "owner",
        "increasing": "age",
        "decreasing": "debt",
        "ranges": {"income": (20, 75), "job": ["cook", "nurse"], "age": (None, 64.5)},
    }
    found = generate(lender, factuals, method=method, count=3, seed=seed, **rules)
    new, old = found.frame, factuals.iloc[found.factual_index].reset_index(drop=True)
    assert len(set(found.factual_index)) >= 5
    assert np.bincount(found.factual_index).max() <= 3
    assert not found.to_frame().reset_index().duplicated().any()
    pd.testing.assert_series_equal(new.dtypes, old.dtypes)
    assert (lender(new).argmax(axis=1) != lender(old).argmax(axis=1)).all()
    assert (new["owner"] == old["owner"]).all()
    assert (new["age"] >= old["age"]).all() and (new["debt"] <= old["debt"]).all()
    inside = {"income": new["income"].between(20, 75), "job": new["job"] != "pilot"}
    for column, allowed in (inside | {"age": new["age"] <= 64}).items():
        assert (allowed | (new[column] == old[column])).all()
    scores = evaluate(lender, factuals, found, **rules)
    assert (scores["validity"].value, scores["constraint_violation"].value) == (1, 0)
    assert scores["diversity"].value > 0
    assert found.seconds_per_factual == found.seconds / 8 > 0


@every_method
def test_a_factual_gets_the_same_answer_alone(method):
    reference, factuals = people(150), people(5, 1)
    together = generate(lender, factuals, reference=reference, method=method).frame
    alone = generate(lender, factuals[3:4], reference=reference, method=method).frame
    pd.testing.assert_frame_equal(alone, together[3:4].reset_index(drop=True))


@every_method
@pytest.mark.parametrize("why", ["frozen", "one class", "already there"])
def test_nothing_is_returned_when_nothing_can_be_done(method, why, tmp_path):
    reference = people(40)
    factuals = reference[lender(reference)[:, 1] < 0.5][:2]
    model, rules = {
        "frozen": (lender, {"immutable": reference.columns}),
        "one class": (lambda x: np.tile([0.9, 0.1], (len(x), 1)), {}),
        "already there": (lender, {"target": 0}),
    }[why]
    found = generate(model, factuals, reference=reference, method=method, **rules)
    found = xm.load(found.save(tmp_path / "found.json"))
    assert found.frame.shape == (0, 5)
    assert evaluate(model, factuals, found, reference=reference, **rules)["l1"].n_undefined == 2


@every_method
@pytest.mark.parametrize("model", [LogisticRegression(max_iter=500), DecisionTreeClassifier()])
def test_a_named_target_among_three_classes(method, model):
    x, y = load_iris(return_X_y=True)
    model.set_params(random_state=0).fit(x, np.array(["a", "b", "c"])[y])
    found = generate(model, x[50:55], reference=x, method=method, target="c")
    assert model.predict(found.frame.to_numpy()).tolist() == ["c"] * 5
    assert evaluate(model, x[50:55], found, reference=x, target="c")["success_rate"].value == 1


@every_method
def test_a_table_of_categories_only(method):
    table = people(60)[["job", "owner"]]

    def model(x):
        return np.where(x["job"] == "pilot", 2.0, -2.0)

    factuals = table[table["job"] != "pilot"][:3]
    found = generate(
        model, factuals, reference=table, method=method, immutable="owner", output="logits"
    )
    assert found.frame["job"].tolist() == ["pilot"] * 3


def plane(x):
    return x @ [3.0, 1.0, 0.5] - 2.5


CLOUD = np.random.default_rng(0).uniform(size=(400, 3))
BELOW = CLOUD[(plane(CLOUD) < -0.3) & (plane(CLOUD) > -1)][:10]
PLANE = {"reference": CLOUD, "scaling": None, "output": "logits"}


def test_nearest_unlike_is_scikit_learns_nearest_neighbour():
    above = CLOUD[plane(CLOUD) > 0]
    near = NearestNeighbors(n_neighbors=2).fit(above).kneighbors(BELOW)[1]
    found = generate(plane, BELOW, count=2, **PLANE)
    np.testing.assert_array_equal(found.frame, above[near.ravel()])


def test_wachter_finds_the_l1_optimum_of_a_linear_model():
    found = generate(plane, BELOW, method="wachter", **PLANE)
    best = np.outer(-plane(BELOW) / 3, [1, 0, 0])
    np.testing.assert_allclose(found.frame - BELOW, best, atol=1e-3)


def test_growing_spheres_lands_near_the_plane():
    found = generate(plane, BELOW, method="growing_spheres", **PLANE)
    ratio = np.linalg.norm(found.frame - BELOW, axis=1) / (-plane(BELOW) / np.sqrt(10.25))
    assert (ratio >= 1).all() and (ratio < 1.3).all()
    other = generate(plane, BELOW, method="growing_spheres", seed=1, **PLANE)
    assert not other.frame.equals(found.frame)


def test_face_follows_the_data_where_the_nearest_row_is_across_a_gap():
    rows = np.concatenate([np.linspace(0, 10, 200), np.linspace(-3.2, -3, 30)])[:, None]

    def model(x):
        return (x[:, 0] < -0.5) | (x[:, 0] > 8)

    assert 8 < generate(model, [[0.6]], reference=rows, method="face").frame.iloc[0, 0] < 8.1
    assert generate(model, [[0.6]], reference=rows).frame.iloc[0, 0] == -3


def test_the_balls_are_pure_and_cover_every_row():
    labels = plane(CLOUD) > 0
    centres, radii = _cover(Problem(plane, BELOW, CLOUD, scaling=None), CLOUD, labels)
    inside = cdist(CLOUD[centres], CLOUD, "cityblock") < radii[:, None]
    assert inside.any(axis=0).all()
    assert not (inside & (labels[centres, None] != labels)).any()
    assert len(centres) < len(CLOUD) / 4


@every_method
def test_rows_go_to_the_model_in_batches(method):
    calls = []
    generate(lambda x: calls.append(len(x)) or plane(x), CLOUD[:200], method=method, **PLANE)
    assert sum(calls) > 20 * len(calls)


def test_results_for_other_factuals_are_refused():
    with pytest.raises(ValueError, match="other rows"):
        evaluate(plane, BELOW[::-1], generate(plane, BELOW, **PLANE), **PLANE)


def test_a_missing_dice_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "dice_ml", None)
    with pytest.raises(ImportError, match="pip install dice-ml"):
        generate(plane, BELOW, method="dice", **PLANE)
