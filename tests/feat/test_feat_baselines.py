"""The audit's baselines, weights, groups beside the rows, and what its reason owns up to."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from xai_metrics import feat

FIFTHS = {"attr": "g", "metric": "pr", "method": "ratio", "threshold": 1.25, "permutations": 99}


def run(model, x, y=None, **options):
    return feat.audit(model, x, y, **FIFTHS | options)


def stored(rates, sizes, **options):
    """The audit of decisions that a vendor made."""
    approved = [np.arange(n) < round(rate * n) for rate, n in zip(rates, sizes, strict=True)]
    x = pd.DataFrame(
        {"g": np.repeat(list("ABC")[: len(rates)], sizes), "ok": np.concatenate(approved)}
    )
    return run(lambda rows: rows["ok"], x, **options)


def people(n, seed=0):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame({"g": rng.integers(3, size=n), "s": rng.integers(2, size=n)})
    x["z"] = rng.normal(0.2 * x["g"])
    return x, (x["z"] + rng.normal(size=n) > 0).astype(int)


def lender(rows):
    return rows["z"] + 0.3 * rows["g"] > 0.5


@pytest.mark.parametrize(("rate", "rows", "ratio"), [(0.41, 50_000, 0.683), (0.45, 6000, 0.75)])
def test_a_breach_that_the_pool_hides_is_pointed_out_and_fails_against_the_best(rate, rows, ratio):
    pooled = stored((0.6, rate), (rows, rows))
    assert pooled.verdict == "pass" and "a ratio to that of all rows pooled" in pooled.reason
    assert f"four-fifths rule: g = B has {ratio} of the positive rate of g = A" in pooled.reason
    best = stored((0.6, rate), (rows, rows), against="best")
    assert best.verdict == "fail" and "a ratio to the highest group's (g = A)" in best.reason


def test_an_audit_is_true_only_on_a_pass():
    audits = [stored(rates, (500, 500)) for rates in [(0.9, 0.9), (0.9, 0.1), (0.6, 0.4)]]
    assert [(a.verdict, bool(a)) for a in audits] == [
        ("pass", True),
        ("fail", False),
        ("inconclusive", False),
    ]


def test_stored_decisions_test_no_direct_effect_and_every_failing_group_is_named():
    reason = stored((1, 0, 0.1), [500] * 3).reason
    assert "not tested" in reason and "changed no prediction" not in reason
    assert all(f"for g = {group}" in reason for group in "ABC")
    assert "direct effect on" not in stored((0.9, 0.9), (500, 500)).reason


def test_thousands_of_rows_are_not_too_small():
    result = stored((0.6, 0.42), (5000, 5000))
    assert result.verdict == "inconclusive" and "too small" not in result.reason
    assert "g = B has 0.7 of" in result.reason


def test_a_model_that_never_sees_the_attribute():
    x, y = people(300)
    x.index = y.index = x.index[::-1]
    rows, model = x[["z"]], LogisticRegression().fit(x[["z"]], y)
    rates = pd.Series(model.predict(rows), x.index).groupby(x["g"]).mean().tolist()
    inside = run(model, x[["g", "z"]], y)
    assert inside.to_frame()["observed"].tolist() == rates and "does not take g" in inside.reason
    assert inside.checks.equals(run(model, x, y, encoder=lambda table: table[["z"]]).checks)
    nameless = LogisticRegression().fit(rows.to_numpy(), y)
    for beside in [
        run(model, rows, y, attr=x["g"]),
        run(model, rows, y, attr=x["g"].tolist(), batch_size=70),
        run(nameless, rows.to_numpy(), y, attr=x[["g"]]),
        run(nameless, sparse.csr_array(rows), y, attr=x["g"].to_numpy(), batch_size=70),
    ]:
        table = beside.to_frame()
        assert table["observed"].tolist() == rates and "not tested" in beside.reason
        assert table["direct_effect"].isna().all() and set(beside.checks["check"]) == {"disparity"}
    within = run(model, rows, y, attr=x["g"], strata=x["s"]).to_frame()["disparity"]
    assert within.equals(run(model, x, y, strata="s").to_frame()["disparity"])


def test_a_column_of_the_table_is_tested_however_it_is_given():
    x, y = people(300)
    assert run(lender, x, attr=x["g"]).checks.equals(run(lender, x).checks)
    unused = LogisticRegression().fit(x, y)
    unused.coef_[0, 0] = 0
    assert "g alone changed no prediction." in run(unused, x).reason


@pytest.mark.parametrize("against", ["best", 1])
@pytest.mark.parametrize("metric", ["pr", "fnr", "mae"])
def test_against_a_group(metric, against):
    x, y = people(600)
    weights, model = 1 + x["s"], (lambda rows: rows["z"] + rows["g"]) if metric == "mae" else lender
    options = {"metric": metric, "against": against, "weights": weights}
    table = run(model, x, y, **options).to_frame()
    plain = feat.disparity(model(x), x["g"], y=y, **options).to_frame()
    np.testing.assert_allclose(table["disparity_ratio"], plain["disparity"])
    under = [feat.disparity(model(x.assign(g=g)), x["g"], y=y, **options) for g in range(3)]
    under = np.array([result.to_frame()["observed"] for result in under])
    best = under.max(0) if metric == "pr" else under.min(0)
    baseline = best if against == "best" else under[1]
    np.testing.assert_allclose(table["direct_ratio"], under.diagonal() / baseline)


def test_a_named_intersection_is_the_baseline_of_each_attribute_too():
    table = run(lender, people(300)[0], attr=["g", "s"], against=(2, 0)).to_frame()
    assert table["against"].unique().tolist() == ["g = 2", "s = 0", "g = 2, s = 0"]


@pytest.mark.parametrize("strata", [None, "s"])
def test_whole_weights_give_the_estimates_of_repeated_rows(strata):
    x, y = people(300)
    counts = np.random.default_rng(0).integers(4, size=300)
    options = {"metric": "fpr", "strata": strata}
    weighted = run(lender, x, y, weights=counts, **options).to_frame()
    repeated = run(
        lender, x.loc[x.index.repeat(counts)], np.repeat(y, counts), **options
    ).to_frame()
    columns = ["observed", "expected", "direct_effect", "disparity_ratio", "flip_share"]
    pd.testing.assert_frame_equal(weighted[columns], repeated[columns])
    assert (weighted["disparity_high"] > repeated["disparity_high"]).all()
    assert weighted["p_value"].isna().all()


def test_values_within_a_bin_are_drawn_by_weight():
    x = pd.DataFrame({"g": np.linspace(0, 1, 4000)})
    weights = np.where(x["g"] > 0.75, 3, 1)
    table = run(lambda rows: rows["g"] > 0.75, x, bins=[0.5], weights=weights).to_frame()
    assert table["direct_effect"].iloc[0] == pytest.approx(-2 / 3 * 0.75, abs=0.02)


def test_few_weighted_verdicts_on_the_edge_are_wrong():
    """Group 1 is sampled at a third of the rate, and each group is 0.1 from the pool."""
    found = Counter()
    for seed in range(400):
        rng = np.random.default_rng(seed)
        groups = rng.random(2000) < 0.25
        approved = rng.random(2000) < np.where(groups, 0.4, 0.6)
        weights = np.where(groups, 3, 1) * rng.lognormal(0, 0.5, 2000)
        options = {"attr": groups, "weights": weights, "method": "diff", "threshold": 0.1}
        found[run(lambda rows: rows, approved, **options).verdict] += 1
    assert found["pass"] <= 31 and found["fail"] <= 31


def test_no_two_numbers_of_the_shown_tables_share_a_name():
    groups, checks = run(lender, people(300)[0]).tables().values()
    names = {name.replace("_", " ") for name in groups.select_dtypes("number")}
    assert names.isdisjoint({*checks.columns, *checks["check"]})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attr": pd.Series([0, 1] * 25, range(50, 0, -1))}, "attr and x have different indexes"),
        ({"weights": pd.Series(1, range(50, 0, -1))}, "weights and x have different indexes"),
        ({"attr": np.arange(49) % 2}, "attr must have one value per row"),
        ({"attr": [0, 1] * 24}, "a value for each of the 50 rows"),
        ({"attr": [0, 1] * 24 + [None, 1]}, "missing in 1 of 50"),
        ({"against": 7}, "against must be"),
        ({"against": "best", "strata": "s"}, "'pooled' with strata"),
    ],
)
def test_bad_input_is_refused_before_the_model_is_called(options, message):
    with pytest.raises(ValueError, match=message):
        run(lambda rows: pytest.fail("the model was called"), people(50)[0], **options)
