"""Intervals and tests that claim no more than the data shows, in every family.

The long simulations are in benchmarks/coverage_of_intervals.py.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression

import xai_metrics as xm
from xai_metrics.core.scores import Resampler
from xai_metrics.roar.curves import gather


def score(samples, **fields):
    return xm.Score.of("m", samples, higher_is_better=True, rows="", record={}, **fields)


def coverage(scores, truth):
    return np.mean([low <= truth <= high for low, high in (each.interval() for each in scores)])


def pair(a, b):
    return xm.compare({"a": a, "b": b}).pairs.iloc[0]


@pytest.mark.parametrize(
    "law",
    [stats.norm(), stats.expon(), stats.lognorm(1), stats.beta(0.1, 2), stats.poisson(0.1)],
    ids=lambda law: law.dist.name,
)
def test_24_rows_cover(law):
    assert coverage(map(score, law.rvs((1000, 24), random_state=0)), law.mean()) >= 0.91


def test_24_real_comprehensiveness_scores_cover():
    x, y = load_breast_cancer(return_X_y=True)
    x = stats.zscore(x)
    real = xm.eraser.faithfulness(LogisticRegression().fit(x, y), x, "random", ranking="binary")
    samples = real["comprehensiveness"].samples
    drawn = np.random.default_rng(0).choice(samples, (1000, 24))
    assert coverage(map(score, drawn), samples.mean()) >= 0.91


@pytest.mark.parametrize("n", [3, 5, 10, 18, 24, 80])
def test_normal_data_costs_at_most_a_tenth_more_width(n):
    samples = np.random.default_rng(0).normal(size=(500, n))
    student = 2 * stats.t.ppf(0.975, n - 1) * stats.sem(samples, axis=1).mean()
    assert 1 < np.diff([score(x).interval() for x in samples]).mean() / student <= 1.1


@pytest.mark.parametrize(
    ("value", "bounds", "expected"),
    [(0, (0, np.inf), (0, 1)), (0, None, (-1, 1)), (0.1, (-1, 1), (-1.1, 0.9)), (3, None, (-6, 6))],
)
def test_rows_that_are_alike_leave_a_width(value, bounds, expected):
    share = stats.binomtest(0, 30).proportion_ci(method="wilson").high
    alike = score([value] * 30, bounds=bounds)
    assert np.allclose(alike.interval(), value + share * np.array(expected))
    assert ("caution" in alike.to_frame()) == (bounds != (-1, 1))


def test_differences_that_are_alike_leave_a_width():
    samples = np.random.default_rng(0).random(30)
    same, shifted = (pair(score(samples + shift), score(samples)) for shift in (0, 0.1))
    assert same["low"] < 0 < same["high"] and same["p_value"] == 1
    assert 0 < shifted["low"] < 0.09 and shifted["p_value"] == pytest.approx(2 * 0.5**30)


def test_intervals_ignore_order_and_seed_and_keep_to_bounds():
    rng, before = np.random.default_rng(0), np.random.get_state()[1].copy()  # noqa: NPY002
    influence, wrong = rng.normal(size=60) + 3 * (np.arange(60) < 9), np.arange(60) < 9
    matrix, subsets = rng.normal(size=(60, 20)), rng.random((8, 20)) < 0.5
    skewed = rng.beta(0.1, 2, 60)

    def scores(order):
        return [
            score(skewed[order], bounds=(0, 1)),
            xm.tda.mislabeling_detection(influence[order], wrong[order]),
            xm.tda.lds(matrix[order], subsets, subsets @ matrix[order].T),
            xm.tda.top_k_cardinality(matrix[order]),
        ]

    for a, b in zip(scores(np.arange(60)), scores(rng.permutation(60)), strict=True):
        low, high = a.interval(0.999)
        assert (low, high) == pytest.approx(b.interval(0.999, seed=1), abs=1e-12)
        assert a.bounds[0] <= low < high <= a.details.get("ceiling", a.bounds[1])
    assert (np.random.get_state()[1] == before).all()  # noqa: NPY002


def test_the_mislabeling_error_is_that_of_a_bootstrap():
    rng, wrong = np.random.default_rng(0), np.arange(400) < 150
    for area in ("roc", "curve"):
        found = xm.tda.mislabeling_detection(
            (rng.normal(size=400) + wrong).round(), wrong, area=area
        )
        error = found.resampler.draws(500, 0).std()
        assert np.ptp(found.interval()) == pytest.approx(3.92 * error, rel=0.1)


def test_a_resampler_with_only_draws_gives_an_interval_and_is_paired():
    @dataclass(frozen=True)
    class Normal(Resampler):
        centre: float
        error: float

        def draws(self, n, seed):
            return np.random.default_rng(seed).normal(self.centre, self.error, n)

    options = {"n": 50, "higher_is_better": True, "rows": ""}
    a, b = (xm.Score.of_set("m", v, resampler=Normal(v, v), **options) for v in (1.0, 1.1))
    assert a.interval() == pytest.approx((1 - 1.96, 1 + 1.96), abs=0.15)
    assert pair(a, b)["high"] - pair(a, b)["low"] == pytest.approx(0.392, rel=0.1)


def few_subsets(rng, m):
    outputs = rng.normal(size=(m, 1)) + 0.1 * rng.normal(size=(m, 30))
    matrix = rng.normal(size=50) + 0.05 * rng.normal(size=(30, 50))
    return xm.tda.lds(matrix, rng.random((m, 50)) < 0.5, outputs)


@pytest.mark.parametrize("m", [5, 10])
def test_lds_on_few_subsets_covers(m):
    rng = np.random.default_rng(0)
    assert coverage((few_subsets(rng, m) for _ in range(200)), 0) >= 0.925


def two_repeats():
    hits = np.random.default_rng(0).random((2, 1, 2, 50)) < 0.7
    return gather("ROAR", {"random": hits[0], "m": hits[1]}, [0.5], np.arange(50))


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: score(np.r_[np.arange(23), np.nan]), "only 23 rows"),
        (lambda: xm.Scores.of([score([1, 2, 4])]), "only 3 rows"),
        (lambda: xm.compare({"a": score([1, 2, 4]), "b": score([0, 3, 1])}), "only 3 rows"),
        (lambda: few_subsets(np.random.default_rng(0), 10), "only 10 subsets"),
        (two_repeats, "only 2 repeats"),
    ],
)
def test_too_few_is_said_in_the_table_the_repr_and_the_report(make, words, tmp_path):
    result = xm.load(make().save(tmp_path / "result.json"))
    table = result.areas() if hasattr(result, "areas") else result.to_frame()
    assert set(table["caution"]) == {words}
    assert f"Caution: with {words}" in repr(result)
    assert f"Caution: with {words}" in xm.report({"r": result}, tmp_path / "r.html").read_text()


def test_enough_rows_carry_no_caution_but_few_shared_ones_do():
    samples = np.arange(40.0) ** 2
    first, last = (
        score(np.where(keep, samples, np.nan)) for keep in (samples < 600, samples > 200)
    )
    assert "caution" not in first.to_frame() and "caution" not in last.to_frame()
    assert pair(first, last)["caution"] == "only 10 rows"


def least_squares(data, seed):
    weights = np.linalg.lstsq(data[0], 2.0 * data[1] - 1, rcond=None)[0]
    return lambda x: (x @ weights > 0).astype(int)


def test_roar_allows_for_the_luck_of_the_training_masks():
    rng, alarms, by_test_rows = np.random.default_rng(0), 0, 0
    for seed in range(20):
        labels = [rng.integers(2, size=n) for n in (30, 1500)]
        data = [(rng.normal(size=(len(y), 6)) + np.outer(y - 0.5, range(6)), y) for y in labels]
        noise = {"noise": (rng.random((30, 6)), rng.random((1500, 6)))}
        options = {"fractions": [0.7], "repeats": 2, "progress": False, "seed": seed}
        curves = xm.roar.roar(least_squares, *data, noise, **options)
        alarms += curves.areas()["p_value"].item() < 0.05
        unknown = replace(curves, record={})
        by_test_rows += unknown.areas()["p_value"].item() < 0.05
    assert alarms <= 1 and by_test_rows >= 4
    assert xm.compare(curves).pairs["p_value"].item() == pytest.approx(curves.areas()["p_value"][0])
    assert "leave out the luck" in repr(unknown) and "leave out the luck" not in repr(curves)
    assert (curves.means()["high"] - curves.means()["low"] > 0.02).all()


def audit(errors, metric="mse", **options):
    x = pd.DataFrame({"g": np.arange(len(errors)) % 2, "z": 0.5})
    options = {"method": "ratio", "threshold": 1.25, "permutations": 99, "attr": "g"} | options
    return xm.feat.audit(lambda t: t["z"].to_numpy(), x, 0.5 + errors, metric=metric, **options)


def test_feat_does_not_pass_a_group_with_rare_large_errors():
    rng = np.random.default_rng(0)
    for _ in range(15):
        large = np.where((np.arange(200) % 2 == 1) & (rng.random(200) < 0.01), 200**0.5, 1)
        assert audit(rng.uniform(0.8, 1.2, 200) * large).verdict != "pass"


@pytest.mark.parametrize(
    ("metric", "options", "needed"),
    [("mse", {}, 450), ("mae", {}, 45), ("mse", {"method": "diff", "threshold": 13.5}, 100)],
)
def test_feat_passes_equal_errors_once_the_groups_are_large_enough(metric, options, needed):
    few, enough = (audit(np.full(2 * n, 3.0), metric, **options) for n in (needed - 2, needed + 2))
    assert (few.verdict, enough.verdict) == ("inconclusive", "pass")
    assert "rare large errors" in few.reason and "problem" in few.tables()["Checks"]
    assert (enough.checks["low"] < enough.checks["high"]).all()


def test_a_table_for_a_paper_keeps_the_caution():
    assert "only 3 rows" in xm.compare({"a": score([1, 2, 4]), "b": score([0, 3, 1])}).to_latex()


def test_rounding_in_one_row_does_not_take_the_width_from_alike_rows():
    options = {"higher_is_better": True, "rows": "", "bounds": (0, 1)}
    _, high = xm.Score.of("s", [0.0] * 29 + [1e-9], **options).interval()
    assert high == pytest.approx(stats.binomtest(0, 30).proportion_ci(method="wilson").high, 1e-3)
