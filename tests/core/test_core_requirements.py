"""`require` and `by_group`, against SciPy and on awkward input."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import xai_metrics as xm
from xai_metrics import counterfactual
from xai_metrics.core.requirements import in_words

NAN = np.nan


def cost(samples, bounds=(0, np.inf), **fields):
    return xm.Score.of("cost", samples, higher_is_better=False, rows="r", bounds=bounds, **fields)


def share(hits, misses, undefined=0):
    samples = [1] * hits + [0] * misses + [NAN] * undefined
    return xm.Score.of("share", samples, higher_is_better=True, rows="r", bounds=(0, 1))


def test_the_verdict_turns_at_the_ends_of_scipys_interval():
    low, high = stats.binomtest(170, 200).proportion_ci(method="wilson")
    limits = [low - 1e-9, low + 1e-9, high - 1e-9, high + 1e-9]
    verdicts = ["pass", "inconclusive", "inconclusive", "fail"]
    assert [xm.require(share(170, 30), at_least=x).verdict for x in limits] == verdicts
    assert [xm.require(share(170, 30), at_most=x).verdict for x in limits] == verdicts[::-1]
    assert xm.require(share(170, 30), at_least=0.7, at_most=0.95)
    assert not xm.require(share(170, 30), at_least=0.7, at_most=0.86)


@pytest.mark.parametrize(
    ("score", "limit", "verdict", "words"),
    [
        (share(0, 0, 9), {"at_least": 0}, "inconclusive", "is undefined"),
        (cost([1]), {"at_most": 9}, "inconclusive", "no interval"),
        (share(200, 0), {"at_least": 1}, "inconclusive", "allow a margin"),
        (share(200, 0, 2), {"at_least": 0.9}, "pass", "whatever the values"),
        (share(200, 0, 30), {"at_least": 0.9}, "inconclusive", "could hide a fail"),
        (share(20, 80, 30), {"at_least": 0.9}, "fail", "misses"),
        (cost([1, 2] * 50 + [NAN]), {"at_most": 3}, "pass", "says nothing of the 1 of 101"),
        (cost([1, 2, NAN, NAN] * 50), {"at_most": 3}, "inconclusive", "could hide a fail"),
        (cost([1, 2] * 50 + [NAN]), {"at_least": 1}, "pass", "whatever the values"),
        (cost([0.80001] * 30), {"at_most": 0.8}, "inconclusive", "cost is 0.80001 "),
    ],
)
def test_what_is_unknown_never_passes_unremarked(score, limit, verdict, words):
    found = xm.require(score, **limit)
    assert (found.verdict, bool(found)) == (verdict, verdict == "pass")
    assert words in found.reason
    assert found.png()


def test_a_requirement_keeps_the_scores_warnings_and_is_stored(tmp_path):
    found = xm.require(cost([1, 2, 3] * 3, notes=("Mind the fill.",)), at_most=9)
    assert found.notes[0] == "Mind the fill." and "only 9 rows" in found.notes[1]
    loaded = xm.load(found.save(tmp_path / "requirement.json"))
    assert loaded and repr(loaded) == repr(found)


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({}, "at_least or at_most"),
        ({"at_least": 80}, "at_least for share"),
        ({"at_most": NAN}, "at_most for share"),
        ({"at_least": 0.9, "at_most": 0.1}, "below at_most"),
    ],
)
def test_senseless_limits_are_refused(limits, message):
    with pytest.raises(ValueError, match=message):
        xm.require(share(5, 5), **limits)


def test_a_mapping_of_scores_is_refused_with_its_names():
    scores = xm.Scores.of([share(5, 5), cost([1, 2])])
    with pytest.raises(TypeError, match="share, cost"):
        xm.require(scores, at_least=0.5)
    with pytest.raises(TypeError, match="share, cost"):
        xm.by_group(scores, [0, 1])


@pytest.mark.parametrize("spread", [0.5, 1, 2])
def test_symmetric_scores_get_the_more_careful_of_scipys_two_t_tests(spread):
    a = stats.norm.ppf((np.arange(300) + 0.5) / 300, 0.2, spread)
    b = stats.norm.ppf((np.arange(900) + 0.5) / 900)
    found = xm.by_group(cost(np.r_[a, b], None), ["a"] * 300 + ["b"] * 900)
    tests = [stats.ttest_ind(a, b, equal_var=equal) for equal in (True, False)]
    careful, pair = max(tests, key=lambda test: test.pvalue), found.pairs.iloc[0]
    assert pair["p_value"] == pytest.approx(careful.pvalue, rel=0.05)
    assert [pair["low"], pair["high"]] == pytest.approx(careful.confidence_interval(), abs=1e-3)
    own = stats.ttest_1samp(a, 0).confidence_interval()
    assert found.to_frame().loc["a", ["low", "high"]].tolist() == pytest.approx(own, abs=1e-3)


def test_hits_and_misses_get_fishers_test_and_the_two_wilson_intervals_joined():
    found = xm.by_group(share(104, 46), list("a" * 56 + "b" * 48 + "a" * 14 + "b" * 32))
    pair = found.pairs.iloc[0]
    a, b = (stats.binomtest(*k).proportion_ci(method="wilson") for k in [(56, 70), (48, 80)])
    assert pair["low"] == pytest.approx(0.2 - np.hypot(0.8 - a.low, b.high - 0.6))
    assert pair["high"] == pytest.approx(0.2 + np.hypot(a.high - 0.8, 0.6 - b.low))
    assert pair["p_value"] == pytest.approx(stats.fisher_exact([[56, 14], [48, 32]]).pvalue)
    assert "lower, which is worse, for b (0.6) than for a (0.8)" in found.reason


def test_a_small_group_of_a_skewed_score_raises_few_false_alarms():
    rng, groups = np.random.default_rng(0), np.repeat([0, 1, 2], [10, 30, 300])
    alarms = sum(xm.by_group(cost(rng.lognormal(size=340)), groups).differs for _ in range(150))
    assert alarms <= stats.binom.ppf(0.99, 150, 0.05)


def test_intersections_keep_every_row_and_are_stored(tmp_path):
    rng = np.random.default_rng(0)
    groups = pd.DataFrame(
        {"sex": rng.choice(["F", "M", None], 300), "age": pd.qcut(rng.normal(40, 9, 300), 2)}
    )
    samples = np.where(rng.random(300) < 0.1, NAN, rng.random(300))
    found = xm.by_group(cost(samples), groups)
    keys = groups.fillna({"sex": "(missing)"})
    for key, rows in pd.Series(samples).groupby([keys["sex"], keys["age"]], observed=True):
        row = found.to_frame().loc[key]
        assert (row["n"], row["n_undefined"]) == (len(rows), rows.isna().sum())
        assert row["value"] == pytest.approx(rows.mean())
    assert len(found.pairs) == 15
    assert found.pairs["p_holm"].min() == pytest.approx(min(1, 15 * found.pairs["p_value"].min()))
    assert repr(xm.load(found.save(tmp_path / "groups.json"))) == repr(found)


def test_every_form_of_groups_gives_the_same_table():
    import polars as pl

    labels = [1, 0, 0, 1, 1, 0]
    forms = [np.array(labels), pl.Series(labels), pd.Categorical(labels)]
    forms += [pd.Series(labels, index=list("fedcba")), pl.DataFrame({"g": labels}), {"g": labels}]
    for form in forms:
        table = xm.by_group(cost([1, 2, 3, 4, 7, 7]), form).to_frame()
        assert table["value"].to_dict() == {0: 4, 1: 4}


def test_a_group_that_is_left_without_a_score_is_pointed_out():
    samples = [1, 2] * 50 + [1, 2, NAN, NAN] * 25 + [NAN] * 3
    found = xm.by_group(cost(samples), ["a"] * 100 + ["b"] * 100 + ["c"] * 3)
    assert not found.differs
    assert found.pairs["finding"].tolist() == ["within chance", *["cannot be tested"] * 2]
    notes = " ".join(found.notes)
    assert "50 of 100 for b" in notes and "undefined more often" in notes and "rows: c." in notes
    assert "not tested" in xm.by_group(cost([1, 2]), ["a", "b"]).reason


def test_a_reason_names_only_the_clearest_of_many_differences():
    band = np.repeat([0, 1, 2, 3, NAN], 30)
    found = xm.by_group(cost(np.arange(150)), {"band": band, "owner": np.ones(150, bool)})
    assert "in 10 pairs" in found.reason and found.reason.count("owner") < 12
    assert "for band (missing) & owner True (134.5) than" in found.reason


def test_rounding_is_no_difference():
    groups = ["a"] * 30 + ["b"] * 70
    assert not xm.by_group(cost([0.1 + 0.2] * 30 + [0.3] * 70), groups).differs
    assert xm.by_group(cost([0.4] * 30 + [0.3] * 70), groups).differs


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (["a", "b"], "one value per row: 200, got 2"),
        ("sex", "a value for each row"),
        ([["a", "b"] * 100] * 2, "one value per row: 200, got 2"),
        ({}, "one or more different columns"),
        (["a"] * 200, "from 2 to 100 groups, got 1"),
        (np.linspace(18, 80, 200), "into bands"),
        (np.arange(200) % 50 + 20, "looks continuous"),
        ([1, "1"] * 100, "read alike"),
        ({"a": pd.Series([0, 1] * 100), "b": pd.Series([0, 1] * 100)[::-1]}, "different indexes"),
    ],
)
def test_groups_that_do_not_fit_are_refused(groups, message):
    with pytest.raises(TypeError if isinstance(groups, str) else ValueError, match=message):
        xm.by_group(share(100, 100), groups)


def test_groups_in_another_order_than_the_factuals_are_refused(tmp_path):
    rows = pd.DataFrame({"income": np.arange(8.0)}, index=[9, 3, 5, 1, 8, 2, 7, 4])
    sex = pd.Series(list("FFFFMMMM"), rows.index)
    arguments = (lambda x: x["income"] > 10), rows, rows.assign(income=11.0)
    l1 = counterfactual.evaluate(*arguments, reference=rows, scaling=None)["l1"]
    survival = counterfactual.robustness(*arguments, reference=rows, n_draws=2)["survives_noise"]
    assert xm.by_group(l1, sex).to_frame()["value"].to_dict() == {"F": 9.5, "M": 5.5}
    for score in (l1, survival, xm.load(l1.save(tmp_path / "l1.json"))):
        for groups in (sex.sort_index(), sex.sort_index().to_frame(), {"sex": sex[::-1]}):
            with pytest.raises(ValueError, match="another order"):
                xm.by_group(score, groups)


@pytest.mark.parametrize(
    ("hits", "misses", "words"),
    [(170, 30, "85% (95% interval 79.4 to 89.3%)"), (8001, 1999, "80.01% "), (9999, 1, "99.99% ")],
)
def test_a_percentage_is_not_rounded_to_its_limit_or_to_all(hits, misses, words):
    reason = in_words("The share won", share(hits, misses), "%", at_least=0.8).reason
    assert reason.startswith(f"The share won is {words}") and "at least 80%" in reason


def test_a_shortened_line_of_a_report_says_where_it_goes_on(tmp_path):
    sections = {"Long": "This sentence fills some room. " * 20, "Short": "It fits."}
    table = xm.report(sections, tmp_path / "r.html").read_text("utf-8").partition("</table>")[0]
    assert table.count("More below.") == 1 and "…" not in table
