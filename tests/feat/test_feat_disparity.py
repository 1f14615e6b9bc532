"""`disparity` against fairlearn, scikit-learn, the bootstrap and trials with a known answer."""

import json
from collections import Counter
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from beside_fairlearn import largest_gap
from scipy import stats
from sklearn import metrics

import xai_metrics as xm
from xai_metrics.feat import disparity


def decisions(rates, sizes):
    approved = [np.arange(n) < round(rate * n) for rate, n in zip(rates, sizes, strict=True)]
    return np.concatenate(approved), np.repeat(list("ABCDE")[: len(rates)], sizes)


def scored(n, seed=0):
    """Probabilities, outcomes, three groups, and weights that go with the outcome."""
    rng = np.random.default_rng(seed)
    groups, chance = rng.integers(3, size=n), rng.uniform(0.05, 0.95, n).round(2)
    y = rng.random(n) < chance * (1 - 0.1 * groups)
    return chance, y, groups, rng.uniform(1, 3, n) + 2 * y


REFERENCES = {
    "pr": lambda y, p, w: np.average(p > 0.5, weights=w),
    "tpr": lambda y, p, w: metrics.recall_score(y, p > 0.5, sample_weight=w),
    "fpr": lambda y, p, w: 1 - metrics.recall_score(~y, p <= 0.5, sample_weight=w),
    "fnr": lambda y, p, w: 1 - metrics.recall_score(y, p > 0.5, sample_weight=w),
    "precision": lambda y, p, w: metrics.precision_score(y, p > 0.5, sample_weight=w),
    "auc": lambda y, p, w: metrics.roc_auc_score(y, p, sample_weight=w),
    "calibration": lambda y, p, w: (w @ y) / (w @ p),
    "mse": lambda y, p, w: metrics.brier_score_loss(y, p, sample_weight=w),
    "mae": lambda y, p, w: metrics.mean_absolute_error(y, p, sample_weight=w),
}


def run(metric, chance, y, groups, weights, **options):
    cutoff = None if metric in ("mse", "mae") else 0.5
    return disparity(chance, groups, y=y, weights=weights, metric=metric, cutoff=cutoff, **options)


def test_rates_and_ratios_are_fairlearns_on_adult_and_compas(shared):
    recorded = json.loads(Path(__file__).with_name("fairlearn.json").read_text())  # of 0.15.0
    gap, count = largest_gap(recorded, shared / "data")
    assert gap < 1e-12 and count == 400


@pytest.mark.parametrize("metric", REFERENCES)
def test_metrics_and_baselines_match_scikit_learn(metric):
    chance, y, groups, weights = rows = scored(600)
    own = [groups == group for group in range(3)]
    values = np.array([REFERENCES[metric](y[g], chance[g], weights[g]) for g in own])
    best = values.max() if metric in ("pr", "tpr", "precision", "auc") else values.min()
    pool = REFERENCES[metric](y, chance, weights)
    for against, baseline in [("best", best), (1, values[1]), ("pooled", pool)]:
        table = run(metric, *rows, against=against).to_frame()
        np.testing.assert_allclose(table["observed"], values)
        np.testing.assert_allclose(table["disparity"], values / baseline)
        assert (table["low"] <= table["disparity"]).all()
        assert (table["disparity"] <= table["high"]).all()
    gaps = run(metric, *rows, method="diff", threshold=0.1).to_frame()
    np.testing.assert_allclose(gaps["disparity"], values - best, atol=1e-12)


@pytest.mark.parametrize("metric", ["tpr", "auc", "calibration", "mse"])
@pytest.mark.parametrize("against", [0, "pooled"])
def test_an_interval_is_as_wide_as_the_estimate_varies(metric, against):
    """Estimates from 200 parts of a sample vary 200 times as much as that from the whole."""
    chance, y, groups, weights = rows = scored(200_000)
    parts = np.arange(len(y)) % 200

    def by_part(kept):
        return run(
            metric, chance[kept], y[kept], pd.Categorical(parts[kept]), weights[kept], against=0
        )

    baseline = groups >= 0 if against == "pooled" else groups == 0
    own, other = (by_part(kept).to_frame()["observed"] for kept in (groups == 2, baseline))
    row = run(metric, *rows, against=against, method="diff", threshold=0.1).to_frame().loc[2]
    z = stats.norm.isf(0.025 / (3 if against == "pooled" else 2))
    assert (row["high"] - row["low"]) / (2 * z) == pytest.approx((own - other).sem(), rel=0.15)


def test_two_large_groups_get_the_textbook_interval_of_a_risk_ratio():
    row = disparity(*decisions((0.6, 0.41), (50_000, 30_000))).to_frame().loc["B"]
    textbook = stats.contingency.relative_risk(12_300, 30_000, 30_000, 50_000).confidence_interval()
    np.testing.assert_allclose([row["low"], row["high"]], textbook, atol=1e-4)


def test_few_verdicts_on_the_edge_are_wrong():
    """Two groups tie for best, and the third has exactly 0.8 of their rate. Weights are skewed."""
    groups, found = np.arange(6000) % 3, Counter()
    for seed in range(400):
        rng = np.random.default_rng(seed)
        approved = rng.random(6000) < np.where(groups < 2, 0.5, 0.4)
        found[disparity(approved, groups, weights=rng.lognormal(0, 1, 6000)).verdict] += 1
    assert found["pass"] <= 31 and found["fail"] <= 31


def test_the_reason_names_the_baseline_and_every_failing_group():
    result = disparity(*decisions((0.6, 0.41, 0.58, 0.3), [5000] * 4))
    assert result.verdict == "fail" and not result
    assert "a ratio to the highest group's (group = A)" in result.reason
    assert "0.683 for group = B" in result.reason and "0.5 for group = D" in result.reason
    assert "group = C" not in result.reason
    assert disparity(*decisions((0.6, 0.58), (5000, 5000)))
    undecided = disparity(*decisions((0.6, 0.48), (5000, 5000)))
    assert not undecided and "more rows" in undecided.reason and "small" not in undecided.reason


@pytest.mark.parametrize("against", ["pooled", "C"])
def test_a_breach_that_the_baseline_hides_is_pointed_out(against):
    result = disparity(*decisions((0.6, 0.43, 0.5), [50_000] * 3), against=against)
    assert result.verdict == "pass"
    assert (
        "four-fifths rule: group = B has 0.717 of the positive rate of group = A" in result.reason
    )
    assert (
        "four-fifths"
        not in disparity(*decisions((0.5, 0.4, 0.45), [100] * 3), against=against).reason
    )


def test_a_tiny_lucky_group_neither_fails_the_others_nor_hides_a_failure():
    equal = disparity(*decisions((0.5, 0.5, 1), (5000, 5000, 3)))
    assert equal.verdict == "inconclusive" and "group = C (n = 3) is too small" in equal.reason
    unequal = disparity(*decisions((0.5, 0.3, 1), (5000, 5000, 3))).to_frame()
    assert unequal["verdict"].tolist() == ["inconclusive", "fail", "inconclusive"]


@pytest.mark.parametrize("against", ["best", "pooled"])
def test_a_small_group_may_just_have_missed_the_heavy_rows(against):
    """One approval in fifty was sampled. At equal rates, one in eight such groups has none."""
    approved, groups = decisions((0.02, 0), (3000, 100))
    options = {"weights": np.where(approved, 50, 1), "against": against}
    assert disparity(approved, groups, **options).verdict == "inconclusive"
    options |= {"attr": groups, "metric": "pr", "method": "ratio", "threshold": 1.25}
    assert xm.feat.audit(lambda rows: rows, approved, None, **options).verdict == "inconclusive"
    by_group = disparity(approved, groups, weights=np.where(groups == "A", 50, 1)).checks
    pd.testing.assert_frame_equal(by_group, disparity(approved, groups).checks)


def test_rates_of_zero():
    approved, groups = decisions((0.2, 0, 0), [500] * 3)
    assert disparity(approved, groups).to_frame()["disparity"].tolist() == [1, 0, 0]
    for options in ({"against": "B"}, {"metric": "fpr", "y": np.zeros(1500)}):
        result = disparity(approved, groups, **options)
        table = result.to_frame()
        assert result.verdict == "fail" and "infinity for group = A" in result.reason
        assert 10 < table.loc["A", "low"] < 30 and np.isnan(table.loc["C", "disparity"])
        plt.close(result.plot().figure)
    nobody = disparity(approved & False, groups)
    assert nobody.verdict == "inconclusive" and "divided by is 0" in nobody.reason


@pytest.mark.parametrize("against", ["best", "pooled", "B"])
@pytest.mark.parametrize("metric", ["fpr", "auc"])
def test_a_group_without_a_value_is_kept_and_stops_a_pass(metric, against):
    chance, y, groups, _ = scored(30_000)
    groups = np.array(list("ABC"))[groups]
    result = run(metric, chance, y | (groups == "B"), groups, None, against=against, threshold=3)
    assert result.verdict == "inconclusive" and "cannot be judged" in result.reason
    assert np.isnan(result.to_frame().loc["B", "observed"])
    assert result.n_undefined == (3 if against == "B" else 1)


def test_errors_need_enough_rows_to_have_met_large_ones():
    for rows, verdict in [(600, "inconclusive"), (6000, "pass")]:
        errors = np.tile([1.0, 1.0, 1.1, 1.1], rows // 2)
        result = disparity(errors, np.arange(2 * rows) % 2, y=0 * errors, metric="mse")
        assert result.verdict == verdict and ("rare large errors" in result.reason) == (rows == 600)


def test_several_metrics_share_the_level():
    chance, y, groups, _ = scored(900)
    options = {"y": y, "cutoff": 0.5}
    both = disparity(chance, groups, metric="equalized_odds", **options).to_frame()
    assert both.index.names == ["metric", "group"]
    for metric in ("tpr", "fpr"):
        alone = disparity(chance, groups, metric=metric, level=0.975, **options).to_frame()
        pd.testing.assert_frame_equal(both.loc[metric], alone)


def test_only_the_proportions_of_weights_matter():
    chance, y, groups, weights = rows = scored(300)
    same = pd.testing.assert_frame_equal
    same(run("auc", *rows).to_frame(), run("auc", chance, y, groups, 1e6 * weights).to_frame())
    kept = weights > 2
    without = run("pr", chance[kept], y[kept], groups[kept], None).to_frame()
    same(
        run("pr", chance, y, groups, kept).to_frame().drop(columns="rows"),
        without.drop(columns="rows"),
    )
    weights[0] = 1000
    assert "so uneven that" in run("pr", *rows).notes[0]


def test_every_form_of_groups_and_labels():
    approved, groups = decisions((0.6, 0.4), (50, 50))
    index, words = np.arange(100)[::-1], np.where(approved, "approved", "declined")
    wanted = disparity(approved, groups).to_frame()
    for predictions, given, options in [
        (approved.tolist(), groups.tolist(), {}),
        (pd.Series(1.0 * approved, index), pd.Series(groups, index), {}),
        (pl.Series(approved), pl.Series(groups), {}),
        (pd.Series(approved, index, "boolean"), pl.DataFrame({"group": groups}), {}),
        (approved[:, None], pd.Categorical(groups, ["B", "unused", "A"]), {}),
        (words, groups[:, None], {"positive": "approved"}),
        (~approved, groups, {"positive": 0}),
        (600 + 20 * approved, groups, {"cutoff": 600}),
    ]:
        pd.testing.assert_frame_equal(disparity(predictions, given, **options).to_frame(), wanted)


def test_intersections_bins_and_missing_groups():
    people = pd.DataFrame({"sex": ["F", "F", "M", "M", None] * 20, "age": np.arange(100) % 50})
    approved = (people["age"] < 25) == (people["sex"] == "F")
    options = {"bins": {"age": [24]}, "missing": "group", "against": ("F", "up to 24")}
    table = disparity(approved, people, **options).to_frame()
    assert table["n"].sum() == 100 and table.index.names == ["sex", "age"]
    assert table["disparity"].tolist() == [1, 0, 0, 1, 0, 1]
    assert table.index[-1] == ("(missing)", "over 24")


def test_doubtful_scores_get_a_warning_and_a_note():
    chance, y, groups, _ = scored(300)
    with pytest.warns(UserWarning, match="Every decision is the same"):
        assert "cutoff is 0.5" in disparity(300 + 500 * chance, groups, cutoff=0.5).notes[0]
    with pytest.warns(UserWarning, match="score lower on average"):
        assert disparity(chance, groups, y=y, cutoff=0.5, positive=0).notes


ROWS = {"predictions": pd.Series([1, 0, 1, 1]), "groups": list("aabb")}
REVERSED = pd.Series([1, 1, 0, 1], index=[3, 2, 1, 0])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"groups": REVERSED}, "groups and predictions have different indexes"),
        ({"groups": {"sex": REVERSED}}, "and predictions have different indexes"),
        ({"weights": REVERSED}, "weights and predictions have different indexes"),
        (
            {"predictions": [1, 0, 1, 1], "groups": REVERSED, "y": pd.Series([1] * 4)},
            "y and groups",
        ),
        ({"groups": ["a", "a", "b", np.nan]}, "groups 'group' is missing in 1 of 4 rows"),
        ({"groups": list("aaaa")}, "must have two groups"),
        ({"groups": "sex"}, "groups must hold a value for each row"),
        ({"predictions": [1, 0, None, 1]}, "predictions must have no missing"),
        ({"predictions": [0.2, 0.7, 0.2, 0.7]}, "pass cutoff="),
        ({"predictions": [480, 620, 710, 500]}, "cutoff="),
        ({"predictions": list("ynyy")}, "positive="),
        ({"predictions": list("ynyy"), "positive": "Y"}, "positive='Y'"),
        (
            {"predictions": list("ynyy"), "positive": "y", "y": list("yyNN"), "metric": "tpr"},
            "one other label",
        ),
        ({"cutoff": 0.5, "positive": 0}, "always positive"),
        ({"metric": "tpr"}, "y must hold"),
        ({"metric": "tpr", "y": [-1, 1, -1, 1]}, "y must hold 0 and 1"),
        ({"metric": "auc", "y": [0, 1, 0, 1]}, "needs scores"),
        (
            {"metric": "calibration", "y": [0, 1, 0, 1], "predictions": [1, 2, 3, 4]},
            "probabilities",
        ),
        ({"weights": [1, -1, 1, 1]}, "negative"),
        ({"weights": [0, 0, 1, 1]}, "every row of group = a"),
        ({"against": "c"}, r"one of the groups \['a', 'b'\]"),
        ({"threshold": 0.8}, "use 1.25"),
        ({"method": "diff"}, "threshold must be below 1"),
    ],
)
def test_bad_input_is_refused(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        disparity(**ROWS | changes)


def test_save_load_and_report(tmp_path):
    chance, y, groups, weights = scored(300)
    names = np.array(["<script>x</script>", "$\\bad$", "{}"])[groups]
    result = disparity(chance, names, y=y, weights=weights, cutoff=0.5, metric=["pr", "auc"])
    loaded = xm.load(result.save(tmp_path / "disparity.json"))
    pd.testing.assert_frame_equal(loaded.to_frame(), result.to_frame())
    assert loaded.reason == result.reason and "weighted" in loaded.reason
    page = xm.report({"Fairness": loaded}, tmp_path / "report.html").read_text()
    assert "&lt;script&gt;x" in page and "<script>x" not in page


def test_the_reason_says_that_1_was_counted():
    declined, groups = np.array([1, 0, 1, 1]), list("aabb")
    assert disparity(declined, groups).reason.endswith("; positive is 1.")
    assert "positive is" not in disparity(declined == 0, groups).reason
