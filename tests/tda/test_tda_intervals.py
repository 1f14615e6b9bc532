"""Do the intervals and the noise ceiling mean what they say?"""

import numpy as np
import pytest
from scipy.stats import norm

import xai_metrics as xm
from xai_metrics import tda


def spread(score):
    return score.resampler.draws(200, 0).std()


def linear_world(rng, n_subsets, n_test=40, shared=1.0):
    """Test rows that share most of their structure, so that luck in the subsets is shared too."""
    common = np.random.default_rng(0).normal(size=(2, 1, 60))
    truth, error = shared * common + 0.3 * rng.normal(size=(2, n_test, 60))
    subsets = rng.random((n_subsets, 60)) < 0.5
    return truth + error, subsets, subsets @ truth.T


@pytest.mark.parametrize("correlation", ["spearman", "kendall"])
def test_the_lds_interval_covers_the_luck_of_the_subsets(correlation):
    rng = np.random.default_rng(1)
    scores = [tda.lds(*linear_world(rng, 30), correlation=correlation) for _ in range(150)]
    values = np.array([score.value for score in scores])
    errors = np.array([spread(score) for score in scores])
    rows_only = np.array([score.details["error_test_rows"] for score in scores])
    assert np.mean(abs(values - values.mean()) < 1.96 * errors) > 0.9
    assert errors.mean() < 1.4 * values.std()
    assert np.mean(abs(values - values.mean()) < 1.96 * rows_only) < 0.5


def test_a_subsets_effect_is_close_to_leaving_it_out():
    a, subsets, outputs = linear_world(np.random.default_rng(2), 100, 5)
    whole = tda.lds(a, subsets, outputs)
    without = [tda.lds(a, np.delete(subsets, m, 0), np.delete(outputs, m, 0)) for m in range(100)]
    moved = whole.value - np.array([score.value for score in without])
    np.testing.assert_allclose(whole.resampler.effects[1], moved, atol=0.05 * abs(moved).max())


def test_compare_pairs_lds_on_the_same_subsets():
    a, subsets, outputs = linear_world(np.random.default_rng(3), 100)
    better = 0.8 * a + 0.2 * np.linalg.lstsq(subsets * 1.0, outputs, rcond=None)[0].T
    scores = {"better": tda.lds(better, subsets, outputs), "a": tda.lds(a, subsets, outputs)}
    assert scores["better"].interval()[0] < scores["a"].interval()[1]
    assert xm.compare(scores).pairs["finding"].tolist() == ["better"]


def test_an_undefined_row_does_not_hide_the_luck_of_the_subsets():
    rng = np.random.default_rng(4)
    a, subsets, outputs = linear_world(rng, 30)
    b = a + rng.normal(size=60)
    gapped = np.vstack([np.zeros(60), b[1:]])

    def width(other):
        scores = {"a": tda.lds(a, subsets, outputs), "b": tda.lds(other, subsets, outputs)}
        pair = xm.compare(scores).pairs.iloc[0]
        assert pair["low"] < pair["difference"] < pair["high"]
        return pair["high"] - pair["low"]

    assert width(gapped) == pytest.approx(width(b), rel=0.1)


@pytest.mark.parametrize("correlation", ["spearman", "kendall"])
@pytest.mark.parametrize(("noise", "repeats"), [(0, 2), (3, 2), (15, 2), (15, 4)])
def test_the_true_attributions_reach_the_noise_ceiling(correlation, noise, repeats):
    rng = np.random.default_rng(0)
    truth, subsets = rng.normal(size=(200, 100)), rng.random((100, 100)) < 0.5
    outputs = subsets @ truth.T + noise * rng.normal(size=(repeats, 100, 200))
    score, one = (
        tda.lds(truth, subsets, o, correlation=correlation) for o in (outputs, outputs[0])
    )
    assert score.details["noise_ceiling"] == pytest.approx(score.value, abs=0.03)
    assert score.details["noise_ceiling_one_training"] == pytest.approx(one.value, abs=0.03)
    assert "noise_ceiling" not in one.details


@pytest.mark.parametrize(("n_train", "k", "skew"), [(60, 1, 0), (2000, 1, 0), (200, 4, 1.5)])
def test_the_cardinality_interval_covers_other_test_sets(n_train, k, skew):
    rng = np.random.default_rng(0)
    popular = skew * rng.normal(size=n_train)
    matrices = (popular + rng.normal(size=(50, n_train)) for _ in range(100))
    scores = [tda.top_k_cardinality(matrix, k=k) for matrix in matrices]
    mean = np.mean([score.value for score in scores])
    ends = np.array([np.quantile(s.resampler.draws(200, 0), [0.025, 0.975]) for s in scores])
    assert np.mean((ends[:, 0] <= mean) & (mean <= ends[:, 1])) >= 0.93
    assert all(low <= s.value <= high for s, (low, high) in zip(scores, ends, strict=True))
    assert np.ptp(ends, axis=1).mean() < 3 * 3.92 * np.std([score.value for score in scores])
    if not skew:
        assert scores[0].details["chance"] == pytest.approx(mean, abs=0.015)


def test_the_mislabeling_interval_covers_the_true_area():
    rng, wrong = np.random.default_rng(0), np.arange(200) < 50
    draws = [
        tda.mislabeling_detection(rng.normal(size=200) + wrong, wrong, area="roc").resampler
        for _ in range(80)
    ]
    ends = np.array([np.quantile(each.draws(150, 0), [0.025, 0.975]) for each in draws])
    true = norm.cdf(0.5**0.5)
    assert np.mean((ends[:, 0] <= true) & (true <= ends[:, 1])) > 0.87
    assert np.ptp(ends, axis=1).mean() < 0.17
