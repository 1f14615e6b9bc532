"""The audit against brute force, SciPy and simulations with a known answer."""

from itertools import permutations, product

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.linear_model import LogisticRegression

import xai_metrics as xm
from xai_metrics.feat import Perturbation, audit

METRICS = ["pr", "fpr", "fnr", "mse", "mae"]


def run(model, x, y=None, **options):
    defaults = {"attr": "g", "metric": "pr", "method": "diff", "threshold": 0.05}
    return audit(model, x, y, **defaults | options)


def people(n, seed=0, groups=2):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame({"g": rng.permutation(n) % groups, "z": rng.normal(size=n)})
    return x.assign(u=rng.random(n), s=rng.integers(3, size=n)), rng.integers(2, size=n)


def biased(metric):
    if metric in ("mse", "mae"):
        return lambda rows: rows["z"] + 0.7 * rows["g"]
    return lambda rows: rows["z"] + 0.7 * rows["g"] > 0.5


def metric_of(metric, y, predicted):
    y, predicted = np.asarray(y), np.asarray(predicted, dtype=float)
    if metric in ("mse", "mae"):
        return np.mean(np.abs(y - predicted) ** (2 if metric == "mse" else 1))
    counted = predicted if metric == "pr" else predicted[y == (metric == "fnr")]
    return 1 - counted.mean() if metric == "fnr" else counted.mean()


@pytest.fixture(scope="module")
def adult(shared):
    table = pd.read_csv(shared / "data" / "tables" / "adult.csv")
    return table, table.pop("income")


@pytest.mark.parametrize(
    ("metric", "method", "threshold"), [("pr", "diff", 0.01), ("fnr", "ratio", 1.25)]
)
def test_the_men_only_model_passes_perturbation_and_fails_the_audit(
    adult, metric, method, threshold
):
    x, y = adult
    x = x.assign(capable=x["education-num"] > 9 if metric == "fnr" else True)[["sex", "capable"]]

    def model(rows):
        return (rows["sex"] == "Male") & rows["capable"]

    options = {"attr": "sex", "metric": metric, "method": method, "threshold": threshold}
    assert all(Perturbation(**options, seed=seed).run(x, y, model) for seed in range(5))
    result = audit(model, x, y, **options)
    assert result.verdict == "fail"
    assert result.reason.startswith("Fail: the direct effect") and "sex = Female" in result.reason


def test_a_proxy_fails_for_disparity_without_direct_use():
    x, y = people(6000)
    x["g"] = (x["s"] > 0).astype(int)
    x["approved"] = x["u"] < np.where(x["g"], 0.26, 0.09)
    options = {"attr": "g", "metric": "pr", "method": "ratio", "threshold": 1.5}
    assert Perturbation(**options, seed=0).run(x, y, lambda rows: rows["approved"])
    result = run(lambda rows: rows["approved"], x, y, **options)
    assert result.reason.startswith("Fail: the disparity") and "no prediction" in result.reason
    assert result.checks["verdict"].tolist()[::2] == ["pass", "pass"]
    assert result.to_frame()["direct_effect"].tolist() == [0, 0]
    assert result.to_frame()["p_value"].tolist() == [0.002, 0.002]


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(("method", "threshold"), [("diff", 0.2), ("ratio", 1.25)])
def test_a_blind_model_has_no_direct_effect_and_passes(metric, method, threshold):
    x, y = people(9000, groups=3)
    options = {"metric": metric, "method": method, "threshold": threshold}
    result = run(lambda rows: biased(metric)(rows.assign(g=0.1)), x, y, **options)
    assert (result.to_frame()[["direct_effect", "flip_share"]] == 0).all(axis=None)
    assert result.verdict == "pass" and result.reason.startswith("Pass: in all 3 groups")


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("strata", [None, "s"])
def test_expectation_and_p_value_match_every_shuffle(metric, strata):
    x, _ = people(9, seed=4)
    x = x.assign(g=[0, 0, 1, 1, 0, 1, 0, 1, 1], s=[0, 0, 0, 0, 0, 1, 1, 1, 1])
    y = np.full(9, int(metric == "fnr"))
    scored = [biased(metric)(x.assign(g=g)).to_numpy() for g in (0, 1)]
    blocks = [x["g"]] if strata is None else [x["g"][:5], x["g"][5:]]
    shuffles = [np.concatenate(p) for p in product(*(set(permutations(b)) for b in blocks))]
    frame = run(biased(metric), x, y, metric=metric, strata=strata, permutations=19999).to_frame()
    for g in (0, 1):
        null = np.array([metric_of(metric, y[s == g], scored[g][s == g]) for s in shuffles])
        assert frame.loc[g, "expected"] == pytest.approx(null.mean())
        exact = np.mean(
            abs(null - null.mean()) >= abs(frame.loc[g, "observed"] - null.mean()) - 1e-9
        )
        assert frame.loc[g, "p_unadjusted"] == pytest.approx(exact, abs=0.015)


def test_expected_is_the_mean_of_many_perturbation_runs():
    x, y = people(120)
    tests = [Perturbation("g", "fpr", "diff", 0.1, seed=seed) for seed in range(200)]
    runs = pd.DataFrame([t.get_metric_dict_perturbed(x, y, biased("fpr")) for t in tests])
    expected = run(biased("fpr"), x, y, metric="fpr").to_frame()["expected"].to_numpy()
    assert (abs(runs.mean() - expected) < 3 * runs.sem()).all()


@settings(max_examples=25, deadline=None)
@given(st.sampled_from(METRICS), st.integers(2, 4), st.integers(0, 999), st.integers(60, 150))
def test_effects_match_their_definitions(metric, groups, seed, n):
    x, y = people(n, seed, groups)
    model, shares = biased(metric), x["g"].value_counts(normalize=True)
    frame = run(model, x, y, metric=metric, method="ratio", threshold=1.25).to_frame()
    for g, row in frame.iterrows():
        own, truth = x[x["g"] == g], y[x["g"] == g]
        observed = metric_of(metric, truth, model(own))
        redrawn = sum(
            w * metric_of(metric, truth, model(own.assign(g=h))) for h, w in shares.items()
        )
        flips = np.any([model(own.assign(g=h)) != model(own) for h in shares.index], axis=0)
        assert row["direct_effect"] == pytest.approx(observed - redrawn)
        assert row["expected"] == pytest.approx(metric_of(metric, y, model(x.assign(g=g))))
        assert row["flip_share"] == pytest.approx(flips.mean())
        if redrawn:
            assert row["direct_ratio"] == pytest.approx(observed / redrawn)
        for name in ("direct_effect", "disparity", "direct_ratio", "disparity_ratio"):
            assert np.isnan(row[name]) or row[f"{name}_low"] <= row[name] <= row[f"{name}_high"]


def test_one_shuffle_raises_false_alarms_and_the_audit_does_not():
    x, y = people(400, groups=4)
    options = {"attr": "g", "metric": "fpr", "method": "ratio", "threshold": 1.25}

    def blind(rows):
        return rows["z"] > 0

    assert {Perturbation(**options, seed=s).run(x, y, blind) for s in range(30)} == {True, False}
    assert {audit(blind, x, y, **options, seed=s).verdict for s in range(3)} == {"inconclusive"}


def test_holm_adjustment():
    x, _ = people(300, groups=3)
    frame = run(lambda rows: rows["u"] < 0.4, x).to_frame().sort_values("p_unadjusted")
    by_hand = np.minimum(1, np.maximum.accumulate(frame["p_unadjusted"] * [3, 2, 1]))
    np.testing.assert_allclose(frame["p_value"], by_hand)


@pytest.mark.parametrize(("metric", "groups", "strata"), [("fpr", 4, None), ("mse", 3, "s")])
def test_false_alarms(metric, groups, strata):
    alarms = 0
    for seed in range(400):
        x, y = people(240, seed, groups)
        if strata:  # the attribute and the error both depend on the stratum, and on nothing else
            x = x.assign(g=np.where(x["u"] < 0.5, x["s"], x["g"]), z=x["z"] + x["s"])
        result = run(
            biased(metric), x, y, metric=metric, strata=strata, seed=seed, permutations=399
        )
        alarms += (result.estimates["p_value"] < 0.05).any()
    assert 4 <= alarms <= 31


def covers(row, name, value):
    return row[f"{name}_low"] <= value <= row[f"{name}_high"]


@pytest.mark.parametrize(("size", "flips"), [(30, 0.03), (30, 0.12), (1000, 0.5)])
def test_coverage_of_rates(size, flips):
    """Group 1 is approved more often, by `flips` for its label and by 0.1 for its features."""
    truths = {"direct_effect": flips / 2, "direct_ratio": (0.3 + flips) / (0.3 + flips / 2)}
    truths |= {"disparity": 0.05, "disparity_ratio": (0.3 + flips) / (0.25 + flips)}
    covered = dict.fromkeys(truths, 0)
    for seed in range(400):
        rng = np.random.default_rng(seed)
        g = np.arange(2 * size) % 2 if size == 30 else rng.integers(2, size=2 * size)
        x = pd.DataFrame({"g": g, "u": rng.random(2 * size) - 0.1 * g})
        options = {"method": "ratio", "threshold": 1.25, "permutations": 1}
        result = run(lambda rows: rows["u"] < 0.2 + flips * rows["g"], x, **options)
        row = result.estimates.iloc[1]
        for name, value in truths.items():
            covered[name] += int(covers(row, name, value))
    assert min(covered.values()) >= 369
    if size == 1000:
        assert max(covered.values()) <= 393  # and no wider than it has to be


def test_coverage_of_heavy_tailed_errors():
    """Laplace noise has variance 2, and label 1 adds a bias of 1."""
    covered = np.zeros(2, dtype=int)
    for seed in range(400):
        x = pd.DataFrame({"g": np.arange(60) % 2})
        y = np.random.default_rng(seed).laplace(size=60)
        options = {"metric": "mse", "method": "ratio", "threshold": 1.25, "permutations": 1}
        row = run(lambda rows: rows["g"], x, y, **options).estimates.iloc[1]
        covered += [covers(row, "direct_effect", 0.5), covers(row, "direct_ratio", 3 / 2.5)]

    assert covered.min() >= 369


def test_coverage_with_bins():
    """Half of the rows are in the upper bin, and 60% of those are approved."""
    covered = 0
    for seed in range(400):
        x = pd.DataFrame({"g": np.random.default_rng(seed).random(1000)})
        result = run(lambda rows: rows["g"] > 0.7, x, bins=[0.5], seed=seed, permutations=1)
        covered += int(covers(result.estimates.iloc[0], "direct_effect", -0.3))

    assert covered >= 369


def test_large_groups_get_the_normal_interval():
    x, _ = people(100_000)
    row = run(lambda rows: rows["u"] < 0.3, x).to_frame().loc[0]
    welch = stats.ttest_ind(*((x["u"] < 0.3)[x["g"] == g] * 1.0 for g in (0, 1)), equal_var=False)
    found = 2 * row[["disparity_low", "disparity_high"]].to_numpy(float)
    np.testing.assert_allclose(found, welch.confidence_interval(), atol=5e-5)


def test_strata_remove_what_they_explain():
    x, _ = people(9000)
    x["s"] = (x["u"] < np.where(x["g"], 0.8, 0.2)).astype(int)
    assert run(lambda rows: rows["z"] < 2 * rows["s"] - 1, x).verdict == "fail"
    assert run(lambda rows: rows["z"] < 2 * rows["s"] - 1, x, strata="s").verdict == "pass"
    apart = run(lambda rows: rows["z"] < 0, x.assign(s=x["g"]), strata="s")
    assert apart.verdict == "inconclusive" and "shares a stratum" in apart.reason
    partly = run(lambda rows: rows["z"] < 0, x.assign(s=x["g"] * x["s"]), strata="s")
    assert "no other group in their stratum" in partly.summary()[1]
    assert partly.verdict == "inconclusive" and "most of its rows" in partly.reason


def test_an_intersection_shows_what_each_attribute_hides():
    x = pd.DataFrame([*product("ab", "xy")] * 500, columns=["g", "h"])
    x["favoured"] = (x["g"] == "a") == (x["h"] == "x")
    assert [run(lambda rows: rows["favoured"], x, attr=a).verdict for a in "gh"] == ["pass"] * 2
    both = run(lambda rows: rows["favoured"], x, attr=["g", "h"])
    assert both.verdict == "fail" and both.to_frame().loc[("a", "x"), "disparity"] == 0.5


def test_each_row_is_scored_once_under_each_combination():
    x, _ = people(90)
    seen = []

    def model(rows):
        seen.append(rows)
        return rows["z"] + rows["g"] * rows["s"] > 0.5

    frame = run(model, x, attr=["g", "s"], batch_size=40).to_frame()
    scored = pd.concat(seen)
    assert len(scored) == 6 * 90 and not scored.duplicated().any() and max(map(len, seen)) == 40
    columns = ["n", "expected", "direct_effect", "direct_effect_low", "flip_share"]
    np.testing.assert_allclose(frame[columns][:2], run(model, x).to_frame()[columns])
    joined = x.assign(both=3 * x["g"] + x["s"])
    one = run(lambda r: model(r.assign(g=r["both"] // 3, s=r["both"] % 3)), joined, attr="both")
    np.testing.assert_allclose(frame[columns][5:], one.to_frame()[columns])


def test_an_encoder_that_looks_at_the_values_present():
    x, _ = people(100)
    result = run(
        lambda codes: codes, x, encoder=lambda rows: rows["g"].astype("category").cat.codes
    )
    assert result.to_frame()["direct_effect"].tolist() == [-0.5, 0.5]


def test_bins():
    x, _ = people(8000)
    frame = run(lambda rows: rows["u"] > 0.75, x, attr="u", bins=[0.5]).to_frame()
    assert frame.index.tolist() == ["up to 0.5", "over 0.5"]
    np.testing.assert_allclose(frame["direct_effect"], [-0.25, 0.25], atol=0.02)
    np.testing.assert_allclose(frame["disparity"], 0, atol=0.02)
    blind = run(lambda rows: rows["z"] > 0, x, attr="u", bins=4).to_frame()
    assert blind["n"].tolist() == [2000] * 4 and not blind["direct_effect"].any()


def test_missing_values_as_a_group():
    x = pd.DataFrame({"g": ["a", "a", "b", "b", None]})
    frame = run(lambda rows: rows["g"].isna(), x, missing="group").to_frame()
    assert frame["direct_effect"].to_dict() == pytest.approx(
        {"a": -0.2, "b": -0.2, "(missing)": 0.8}
    )


def test_what_cannot_be_judged_is_inconclusive_and_says_why():
    x, y = people(30)
    for model, truth, options, words in [
        (lambda rows: rows["z"] > 0, y, {}, "too small to decide"),
        (lambda rows: rows["z"] > 0, x["g"], {"metric": "fpr"}, "another group"),
        (lambda rows: rows["z"] > 0, 1 - x["g"], {"metric": "fpr"}, "no truly negative"),
        (lambda rows: rows["z"] > 0, 0 * y, {"metric": "fnr"}, "no truly positive"),
        (lambda rows: rows["z"] > 9, y, {"method": "ratio", "threshold": 2}, "divided by is 0"),
        (lambda rows: rows["z"], y, {"metric": "mae", "attr": "u", "bins": 5}, "fewer than 10"),
    ]:
        result = run(model, x, truth, **options)
        assert result.verdict == "inconclusive" and words in result.reason
        assert (result.n_undefined == 0) == (not options)
        plt.close(result.plot().figure)


def test_the_verdict_uses_bonferroni_intervals():
    x, _ = people(500)
    checks = run(biased("pr"), x).checks
    wide = run(biased("pr"), x, level=1 - 0.05 / 4).to_frame()
    np.testing.assert_allclose(checks["low"], wide[["direct_effect_low", "disparity_low"]].stack())


@pytest.mark.parametrize("unit", [1e-70, 1e70])
def test_the_unit_of_the_outcome_does_not_matter(unit):
    x, y = people(200)
    options = {"metric": "mse", "method": "ratio", "threshold": 1.25}
    scaled = run(lambda rows: unit * biased("mse")(rows), x, unit * y, **options)
    pd.testing.assert_frame_equal(scaled.checks, run(biased("mse"), x, y, **options).checks)


def test_save_load_and_report(tmp_path):
    x, y = people(60)
    x["h"] = np.where(x["u"] < 0.5, "<script>x</script>", "$\\bad$")
    result = run(biased("fpr"), x, y, metric="fpr", attr=["g", "h"], method="ratio", threshold=2)
    result.save(tmp_path / "audit.json")
    loaded = xm.load(tmp_path / "audit.json")
    pd.testing.assert_frame_equal(loaded.to_frame(), result.to_frame())
    assert loaded.reason == result.reason
    xm.report({"Audit": loaded}, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;x" in page and "<script>x" not in page


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "tpr"}, "metric"),
        ({"method": "chi2"}, "method"),
        ({"threshold": -0.1}, "threshold"),
        ({"threshold": float("nan")}, "threshold"),
        ({"method": "ratio", "threshold": 0.8}, "threshold"),
        ({"attr": "sex"}, "column named 'sex'"),
        ({"attr": []}, "attr"),
        ({"attr": ["g", "g"]}, "attr"),
        ({"strata": "g"}, "strata"),
        ({"bins": {"z": 3}}, "bins"),
        ({"attr": "z", "bins": [1, 0]}, "increasing"),
        ({"attr": ["z", "u"], "bins": {"z": 20, "u": 20}}, "400 combinations"),
        ({"permutations": 0}, "permutations"),
        ({"level": 95}, "level"),
        ({"metric": "fpr"}, "y must"),
    ],
)
def test_bad_options_are_refused_before_the_model_is_called(options, message):
    with pytest.raises(ValueError, match=message):
        run(lambda rows: pytest.fail("the model was called"), people(50)[0], **options)


def test_the_reason_names_the_positive_label_and_a_percentage_is_no_threshold():
    x = pd.DataFrame({"sex": [0, 1] * 50, "income": np.arange(100)})
    y = np.where(x["income"] > 50, "approved", "declined")
    model, options = LogisticRegression().fit(x, y), {"attr": "sex", "method": "diff"}
    assert (
        "(positive is declined)" in audit(model, x, y, metric="pr", threshold=0.1, **options).reason
    )
    with pytest.raises(ValueError, match="threshold must be below 1"):
        audit(model, x, y, metric="pr", threshold=5, **options)
