import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import xai_metrics as xm
from xai_metrics.core.stats import holm


def score(samples, higher=True, rows="rows", name="m", **fields):
    return xm.Score.of(name, samples, higher_is_better=higher, rows=rows, **fields)


@given(st.integers(0, 999), st.integers(2, 60), st.sampled_from([0.8, 0.95, 0.99]))
def test_intervals_hold_students_and_agree_with_their_p_values(seed, n, level):
    a, b = np.random.default_rng(seed).lognormal(size=(2, n))
    student = stats.ttest_rel(a, b)
    pair = xm.compare({"a": score(a), "b": score(b)}, level=level).pairs.iloc[0]
    ends = score(a - b).interval(level)
    assert np.allclose([pair["low"], pair["high"]], ends)
    assert ends[0] < student.confidence_interval(level).low
    assert ends[1] > student.confidence_interval(level).high
    assert pair["p_value"] >= student.pvalue
    for end in ends:
        at_end = xm.compare({"a": score(a - end), "b": score(b)}).pairs["p_value"].item()
        assert np.isclose(at_end, 1 - level)


def test_without_skew_or_heavy_tails_the_interval_is_students_with_a_margin():
    samples = np.linspace(-1, 1, 50)
    student = stats.ttest_1samp(samples, 0).confidence_interval()
    assert np.allclose(score(samples).interval(), np.multiply(student, 1 + 1 / 50))


@given(st.integers(0, 30), st.integers(1, 30))
def test_a_share_of_hits_gets_wilsons_interval(hits, misses):
    n = hits + misses
    low, high = stats.binomtest(hits, n).proportion_ci(method="wilson")
    if 1 <= hits <= 3:
        low = min(low, stats.chi2.ppf(0.05, 2 * hits) / (2 * n))
    if misses <= 3:
        high = max(high, 1 - stats.chi2.ppf(0.05, 2 * misses) / (2 * n))
    assert np.allclose(score([1] * hits + [0] * misses, bounds=(0, 1)).interval(), (low, high))


def test_hits_and_misses_are_compared_by_the_exact_sign_test():
    a, b = [1] * 9 + [0] * 2 + [1] * 5, [0] * 9 + [1] * 2 + [1] * 5
    pair = xm.compare({"a": score(a), "b": score(b)}).pairs.iloc[0]
    assert np.isclose(pair["p_value"], stats.binomtest(2, 11).pvalue)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=8))
def test_holm_rejects_what_the_step_down_procedure_rejects(p_values):
    rejected = set()
    for step, i in enumerate(np.argsort(p_values)):
        if p_values[i] * (len(p_values) - step) > 0.2:
            break
        rejected.add(i)
    assert set(np.flatnonzero(holm([*p_values, np.nan]) <= 0.2)) == rejected


def test_equal_methods_are_rarely_called_different():
    rng = np.random.default_rng(0)
    alarms = 0
    for _ in range(200):
        results = {name: score(rng.normal(size=5)) for name in "abc"}
        alarms += (xm.compare(results).pairs["finding"] != "within chance").any()
    assert alarms <= stats.binom.ppf(0.99, 200, 0.05)


@pytest.mark.parametrize(
    ("higher", "best", "words"), [(True, "a", "Better"), (False, "c", "Worse")]
)
def test_ranking_and_words_follow_the_direction(higher, best, words):
    noise = np.random.default_rng(0).normal(0, 0.1, (2, 30))
    results = {"c": score(noise[0], higher), "a": score(noise[1] + 1, higher)}
    comparison = xm.compare(results, control="c")
    assert comparison.to_frame()["method"].iloc[0] == best
    assert f"{words} than the control (c) by more than chance: a." in comparison.summary()[0]


def test_giving_up_on_hard_rows_wins_nothing():
    steady, quitter = score([1, 2, 90], higher=False), score([2, 4, np.nan], higher=False)
    assert quitter.value < steady.value
    comparison = xm.compare({"quitter": quitter, "steady": steady})
    assert comparison.to_frame()["method"].tolist() == ["steady", "quitter"]
    assert comparison.pairs[["n", "difference"]].values.tolist() == [[2, 1.5]]


def test_a_method_with_no_defined_row_has_no_rank_and_no_test():
    comparison = xm.compare({"none": score([np.nan] * 3), "some": score([1, 2, 4])})
    assert comparison.to_frame()["method"].tolist() == ["some", "none"]
    assert np.isnan(comparison.to_frame()["rank"].iloc[1])
    assert comparison.pairs["finding"].tolist() == ["cannot be tested"]
    assert comparison.png().startswith(b"\x89PNG")


def test_rounding_is_no_evidence():
    values = np.random.default_rng(0).random(200)
    results = {"a": score(values), "b": score(np.nextafter(values, 2))}
    assert xm.compare(results).pairs["p_value"].tolist() == [1]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (score([1, 2], rows="other"), "different rows"),
        (score([1, 2, 3]), "different rows"),
        (score([1, 2], name="other"), "same metrics"),
        (score([1, 2], higher=False), "direction"),
        (0.5, "Score or Scores"),
    ],
)
def test_unlike_results_are_not_paired(other, message):
    with pytest.raises((ValueError, TypeError), match=message):
        xm.compare({"a": score([1, 2]), "b": other})
