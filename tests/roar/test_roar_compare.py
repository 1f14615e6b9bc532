"""Curves in `compare`."""

import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import RidgeClassifier

import xai_metrics as xm
from xai_metrics import roar
from xai_metrics.roar.curves import gather

RNG = np.random.default_rng(0)
X, MAPS = RNG.random((2, 80, 4, 4))
Y = 1 * (X[:, 0].sum(axis=1) > 2)
MODEL = RidgeClassifier().fit(X.reshape(80, -1), Y)


def made_up(protocol, repeats, skills, rng, seed_noise=0.02, n=200):
    """Curves at one fraction, whose methods have these accuracies."""
    shape = len(skills), 1, repeats, 1
    skill = np.reshape(skills, (-1, 1, 1, 1)) + seed_noise * rng.normal(size=shape)
    hits = rng.random((len(skills), 1, 1, n)) < skill
    return gather(protocol, dict(zip(["random", "a", "b"], hits, strict=False)), [0.5], np.zeros(n))


@pytest.mark.parametrize(
    ("protocol", "repeats"),
    [("ROAR", 2), ("ROAR", 5), ("KAR", 3), ("ROAD, most relevant first", 1)],
)
def test_the_finding_against_random_is_that_of_areas(protocol, repeats):
    rng, findings = np.random.default_rng(0), set()
    for skill in (0.3, 0.55, 0.6, 0.9):
        curves = made_up(protocol, repeats, [0.6, skill], rng)
        area, pair = curves.areas().iloc[0], xm.compare(curves, control="random").pairs.iloc[0]
        sign = 1 if curves.higher_is_better else -1
        ends = sorted(sign * pair[["low", "high"]])
        assert [sign * pair["difference"], *ends] == pytest.approx([*area[["area", "low", "high"]]])
        verdict = "better" if area["area"] > 0 else "worse"
        assert pair["finding"] == (verdict if area["p_value"] < 0.05 else "within chance")
        findings.add(pair["finding"])
    assert len(findings) == 3


@pytest.mark.parametrize(("repeats", "seed_noise"), [(2, 0), (3, 0.03), (5, 0.1)])
def test_false_alarms_between_two_methods(repeats, seed_noise):
    rng, alarms = np.random.default_rng(1), []
    for _ in range(150):
        scores = made_up("ROAR", repeats, [0.6, 0.5, 0.5], rng, seed_noise).scores()
        pairs = xm.compare({name: scores[name] for name in "ab"}).pairs
        alarms.append(pairs["finding"].item() != "within chance")
    assert 0.005 < np.mean(alarms) < 0.09


def test_one_repeat_cannot_be_tested_and_unlike_repeats_are_not_paired():
    rng = np.random.default_rng(0)
    one, two, five = (made_up("ROAR", repeats, [0.9, 0.5], rng) for repeats in (1, 2, 5))
    assert xm.compare(one).pairs["finding"].item() == "cannot be tested"
    a, b = (curves.scores()["a"]["accuracy_area"] for curves in (two, five))
    rows = stats.ttest_rel(a.samples, b.samples).confidence_interval()
    pair = xm.compare({"two": a, "five": b}).pairs.iloc[0]
    assert pair["low"] < rows.low and rows.high < pair["high"]


def road(**changes):
    arguments = {"model": MODEL, "test": (X, Y), "attributions": {"m": MAPS}, "fractions": [0, 0.5]}
    return roar.road(**arguments | changes, progress=False)


def retrained(**changes):
    arguments = {"learner": RidgeClassifier(), "train": (X, Y), "test": (X, Y), "repeats": 2}
    arguments |= {"attributions": {"m": (MAPS, MAPS)}, "fractions": [0, 0.5], "model": MODEL}
    return roar.roar(**arguments | changes, progress=False)


def test_the_score_is_the_area_under_the_curve(tmp_path):
    curves = xm.load(retrained(fractions=[0, 0.25, 0.75]).save(tmp_path / "curves.json"))
    assert list(curves.scores()) == ["random", "m"]
    for method, scores in curves.scores().items():
        (score,), curve = scores.values(), curves.means().query(f"method == {method!r}")
        area = np.trapezoid(curve["accuracy"], curve["fraction"]) / 0.75
        assert (score.value, score.samples.mean()) == pytest.approx((area, area))
        assert not score.higher_is_better and score.interval()[0] < area < score.interval()[1]


OTHER = RidgeClassifier().fit(MAPS.reshape(80, -1), Y)


@pytest.mark.parametrize(
    ("run", "change", "word"),
    [
        (road, {"fractions": [0, 0.25]}, "fractions"),
        (road, {"noise": 0.5}, "noise"),
        (road, {"model": OTHER}, "models"),
        (retrained, {"fill": "zero"}, "fill"),
        (retrained, {"unit": "pixel"}, "unit"),
        (retrained, {"model": OTHER}, "models"),
        (retrained, {"learner": RidgeClassifier(alpha=9)}, "learner"),
    ],
)
def test_another_question_gives_a_warning(run, change, word):
    with pytest.warns(UserWarning, match=f"different {word},"):
        xm.compare({"a": run(), "b": run(**change)})


def test_runs_of_one_question_are_paired_and_other_rows_or_directions_are_not():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        other = road(attributions={"x": X, "y": -X}, seed=1, batch_size=7, example=None)
        assert list(xm.compare({"a": road(), "b": other}).results) == [
            "random",
            "a",
            "b: x",
            "b: y",
        ]
        xm.compare({"a": retrained(), "b": retrained(learner=MODEL, repeats=3, seed=1)})
    with pytest.raises(ValueError, match="different rows"):
        xm.compare({"a": road(), "b": road(test=(X, 1 - Y))})
    with pytest.raises(ValueError, match="direction"):
        xm.compare({"a": road(), "b": road(order="least")})


def test_released_curves_pair_with_new_ones_and_claim_nothing():
    old = xm.load(Path(__file__).parents[1] / "compatibility/released-v1/roar_table.json")
    options = {"fractions": [0, 0.25], "repeats": 2, "fill": 0.5, "progress": False}
    new = roar.roar(RidgeClassifier(), *roar.sixteen_features(n=60), **options)
    pairs = xm.compare({"new": new, "old": old}).pairs
    with_old = pairs["other"].str.startswith("old")
    assert (with_old == (pairs["finding"] == "cannot be tested")).all() and not with_old.all()
    assert xm.compare(replace(new, row_areas=None)).pairs["low"].isna().all()
