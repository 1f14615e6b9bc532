import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from xai_metrics.attribution.ranking import keyed_uniform, rank_rows, removal_count


def test_counts_equal_integer_arithmetic_for_every_whole_percentage():
    n = np.arange(600)
    for percent in range(101):
        for fraction in (percent / 100, percent * 0.01, np.float32(percent / 100)):
            assert (removal_count(fraction, n) == -(-percent * n // 100)).all()
            assert (removal_count(fraction, n, rounding="floor") == percent * n // 100).all()


@given(st.integers(1, 5000), st.data())
def test_k_over_n_takes_k(n, data):
    k = data.draw(st.integers(0, n))
    assert removal_count(k / n, n) == removal_count(k / n, n, rounding="floor") == k


def test_a_tiny_fraction_still_takes_one():
    assert removal_count(1e-30, [0, 10**9]).tolist() == [0, 1]


def test_ranks_without_ties_are_scipys():
    scores = np.random.default_rng(0).normal(size=(20, 30))
    assert (rank_rows(scores) == stats.rankdata(-scores, axis=1) - 1).all()


def test_unsigned_scores_do_not_wrap():
    assert rank_rows(np.array([[0, 1, 255]], np.uint8)).tolist() == [[2, 1, 0]]


@given(st.integers(0, 2**32), st.integers(0, 5), st.integers(0, 5))
def test_ties_ignore_batches_and_padding(seed, left, right):
    scores = np.random.default_rng(seed).integers(0, 3, (6, 9))
    whole = rank_rows(scores, seed=seed)
    assert (np.sort(whole) == np.arange(9)).all()
    assert (np.diff(np.take_along_axis(scores, whole.argsort(), 1)) <= 0).all()
    assert (rank_rows(scores[4:], seed=seed, rows=[4, 5]) == whole[4:]).all()
    padded = np.pad(scores, ((0, 0), (left, right)), constant_values=9)
    assert (rank_rows(padded, seed=seed, mask=padded < 9)[:, left : left + 9] == whole).all()


def test_every_order_of_tied_features_is_as_likely():
    _, counts = np.unique(rank_rows(np.zeros((12_000, 4))), axis=0, return_counts=True)
    assert len(counts) == 24
    assert stats.chisquare(counts).pvalue > 0.001


def test_keyed_numbers_are_uniform_and_streams_differ():
    first, second = (keyed_uniform(np.arange(200), 50, stream=s).ravel() for s in (0, 1))
    assert stats.kstest(first, "uniform").pvalue > 0.001
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.04


@pytest.mark.parametrize("scores", [[[1.0, np.nan]], [[np.inf, 0]], [1, 2], [["a"]]])
def test_bad_scores_are_refused(scores):
    with pytest.raises(ValueError, match="scores"):
        rank_rows(scores)
