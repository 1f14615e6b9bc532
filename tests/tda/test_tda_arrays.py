"""The array metrics against brute force, SciPy and scikit-learn."""

import subprocess
import sys
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import log_softmax
from sklearn.metrics import average_precision_score, roc_auc_score

import xai_metrics as xm
from xai_metrics import tda

T, N, M = 12, 40, 30
rng = np.random.default_rng(0)
A, OTHER = rng.normal(size=(2, T, N))
COARSE = rng.integers(-3, 4, (T, N)).astype(float)
SUBSETS = rng.permuted(np.tile(np.arange(N) < N // 2, (M, 1)), axis=1)
OUTPUTS = SUBSETS @ (A + OTHER).T
TRAIN, TEST, MARKED = np.arange(N) // 10, np.arange(T) % 4, np.arange(N) < 8
RELEVANT = TEST[:, None] == TRAIN

METRICS = {
    "lds": lambda a, **k: tda.lds(a, SUBSETS, OUTPUTS, **k),
    "kendall": lambda a, **k: tda.lds(a, SUBSETS, OUTPUTS, correlation="kendall", **k),
    "class": lambda a, **k: tda.class_detection(a, TRAIN, TEST, k=3, **k),
    "subclass": lambda a, **k: tda.subclass_detection(a, TRAIN, TEST, **k),
    "shortcut": lambda a, **k: tda.shortcut_detection(a, MARKED, **k),
    "mixed": lambda a, **k: tda.mixed_datasets(a, MARKED, ties="expected", **k),
    "randomization": lambda a, **k: tda.model_randomization(a, OTHER, **k),
    "loo": lambda a, **k: tda.loo_correlation(a, OTHER, **k),
    "mrr": lambda a, **k: tda.mrr(a, RELEVANT, **k),
    "hit_rate": lambda a, **k: tda.hit_rate(a, RELEVANT, k=2, **k),
    "recall": lambda a, **k: tda.recall(a, MARKED, **k),
    "cardinality": lambda a, **k: tda.top_k_cardinality(a, k=2, **k),
}
each_metric = pytest.mark.parametrize("metric", METRICS.values(), ids=METRICS)
each_shaped = pytest.mark.parametrize("name", [n for n in METRICS if n != "cardinality"])


def numbers(score):
    return np.r_[score.value, [] if score.samples is None else score.samples]


@each_metric
@pytest.mark.parametrize("matrix", [A, COARSE], ids=["distinct", "tied"])
@pytest.mark.parametrize(
    ("dtype", "scale"),
    [("f8", 1e-6), ("f8", 1e-200), ("f8", 1e200), ("f4", 1e-6), ("f4", 1e-30), ("f4", 3e37)],
)
def test_scale_changes_nothing(metric, matrix, dtype, scale):
    scaled = (matrix * scale).astype(dtype)
    np.testing.assert_allclose(numbers(metric(scaled)), numbers(metric(matrix)), atol=1e-6)


@each_metric
def test_every_form_of_a_matrix_gives_one_result(metric, tmp_path):
    np.save(path := tmp_path / "a.npy", COARSE)
    np.save(flipped := tmp_path / "t.npy", np.ascontiguousarray(COARSE.T))
    forms = [path, str(path), np.load(flipped, mmap_mode="r").T, COARSE.tolist()]
    forms += [torch.tensor(COARSE, requires_grad=True), torch.tensor(COARSE).bfloat16()]
    forms += [pd.DataFrame(COARSE), COARSE.astype("i1"), COARSE.astype("f2"), COARSE.astype(">f8")]
    expected = metric(COARSE)
    for size, form in enumerate(forms, 1):
        found = metric(form, batch_size=size)
        np.testing.assert_allclose(numbers(found), numbers(expected), atol=1e-12)
        assert found.rows == expected.rows


@each_shaped
def test_a_transposed_matrix_is_named_as_such(name):
    with pytest.raises(ValueError, match=r"transposed, so pass attributions\.T"):
        METRICS[name](A.T)


@each_shaped
@pytest.mark.parametrize("width", [N - 5, N + 5])
def test_the_wrong_width_is_refused(name, width):
    with pytest.raises(ValueError, match=rf"attributions .* got \({T}, {width}\)$"):
        METRICS[name](np.ones((T, width)))


def test_transposed_ground_truth_is_named_as_such():
    with pytest.raises(ValueError, match=r"pass outputs\.T"):
        tda.lds(A, SUBSETS, OUTPUTS.T)
    with pytest.raises(ValueError, match=r"pass subsets\.T"):
        tda.lds(A, SUBSETS.T, OUTPUTS)


@each_metric
def test_nan_is_refused_wherever_it_stands(metric):
    with pytest.raises(ValueError, match="attributions must be finite"):
        metric(np.full((T, N), np.nan))
    spoiled = A.copy()
    spoiled[-1, 7] = np.nan
    with pytest.raises(ValueError, match=rf"at position \[{T - 1}, 7\]"):
        metric(spoiled, batch_size=5)


@each_shaped
def test_a_filter_leaves_rows_undefined_and_counted(name):
    keep = np.arange(T) % 3 == 0
    score, whole = METRICS[name](A, keep=keep), METRICS[name](A)
    np.testing.assert_array_equal(score.samples, np.where(keep, whole.samples, np.nan))
    assert score.n_undefined == 8 and "left out 8 of 12" in score.notes[0]
    nothing = METRICS[name](A, keep=np.zeros(T, bool))
    assert np.isnan([nothing.value, *nothing.interval()]).all()


@pytest.mark.parametrize("order", [np.arange(N), np.arange(N)[::-1], rng.permutation(N)])
@pytest.mark.parametrize("value", [0.0, 0.1])
def test_constant_attributions_score_chance_in_any_row_order(order, value):
    flat, marked = np.full((T, N), value, dtype="f4"), MARKED[order]
    assert tda.class_detection(flat, TRAIN[order], TEST, k=5).value == pytest.approx(0.25)
    assert tda.shortcut_detection(flat, marked).value == pytest.approx(0.2)
    assert tda.recall(flat, marked, k=10).value == pytest.approx(10 / N)
    assert tda.hit_rate(flat, marked, k=2).value == pytest.approx(1 - 32 / 40 * 31 / 39)
    assert tda.mislabeling_detection(flat[0], marked, area="roc").value == 0.5
    assert tda.mislabeling_detection(flat[0], marked).value == pytest.approx(0.5 - 0.5 / N**2)
    assert tda.top_k_cardinality(flat, k=3).value == 1 / T
    uneven = np.random.default_rng(0).random((M, N)) < 0.5
    assert tda.lds(flat, uneven[:, order], OUTPUTS).n_undefined == T
    assert tda.loo_correlation(flat, A).n_undefined == T
    assert tda.model_randomization(A, flat).n_undefined == T


@st.composite
def tied_rows(draw):
    n = draw(st.integers(2, 6))
    row = draw(st.lists(st.integers(0, 2), min_size=n, max_size=n))
    mask = draw(st.permutations(np.arange(n) < draw(st.integers(1, n - 1))))
    return np.array(row), np.array(mask), draw(st.integers(1, n))


@settings(max_examples=60, deadline=None)
@given(tied_rows())
def test_ties_get_the_mean_over_every_order(case):
    row, mask, k = case
    orders = np.array([p for p in permutations(range(len(row))) if (np.diff(row[[*p]]) <= 0).all()])
    ranked = mask[orders]
    found, places = ranked.cumsum(axis=1), np.arange(1, len(row) + 1)
    curve = found.mean(axis=0) / mask.sum()
    pairs = [
        (tda.class_detection([row], mask, [True], k=k), found[:, k - 1] / k),
        (tda.recall([row], [mask], k=k), curve[k - 1]),
        (tda.hit_rate([row], [mask], k=k), found[:, k - 1] > 0),
        (tda.mrr([row], [mask]), 1 / (ranked.argmax(axis=1) + 1)),
        (tda.mixed_datasets([row], mask, ties="expected"), (found / places)[ranked]),
        (tda.shortcut_detection([row], mask), average_precision_score(mask, row)),
        (tda.mislabeling_detection(row, mask), np.trapezoid(curve) / len(row)),
        (tda.mislabeling_detection(row, mask, area="roc"), roc_auc_score(mask, row)),
    ]
    for score, expected in pairs:
        assert score.value == pytest.approx(np.mean(expected)), score.name
    np.testing.assert_allclose(tda.mislabeling_detection(row, mask).curve["found"], curve)


@settings(max_examples=40, deadline=None)
@given(st.integers(0, 10**6), st.sampled_from([0.1, 0.5, 0.8]), st.sampled_from([1, 0.1, 7e-6]))
@pytest.mark.filterwarnings("ignore::scipy.stats.ConstantInputWarning")
def test_lds_is_scipys_correlation_of_exact_sums(seed, share, scale):
    rng = np.random.default_rng(seed)
    whole, subsets = rng.integers(-2, 6, (3, 25)), rng.random((14, 25)) < share
    outputs, scaled = rng.integers(0, 6, (14, 3)), (whole * scale).astype(rng.choice(["f4", "f8"]))
    for name, oracle in [("spearman", stats.spearmanr), ("kendall", stats.kendalltau)]:
        expected = [oracle(subsets @ a, o)[0] for a, o in zip(whole, outputs.T, strict=True)]
        found = tda.lds(scaled, subsets, outputs, correlation=name).samples
        np.testing.assert_allclose(found, expected, atol=1e-12)


def test_single_precision_keeps_small_entries_beside_a_huge_one():
    matrix = A.astype("f4")
    matrix[:, 0] = 1e8
    sums = SUBSETS @ matrix.astype(float).T
    np.testing.assert_allclose(tda.lds(matrix, SUBSETS, sums).samples, 1)


@pytest.mark.parametrize("name", ["pearson", "spearman", "kendall"])
def test_row_correlations_are_scipys(name):
    oracle = {"pearson": stats.pearsonr, "spearman": stats.spearmanr, "kendall": stats.kendalltau}
    expected = np.array([oracle[name](a, b)[0] for a, b in zip(COARSE, A, strict=True)])
    np.testing.assert_allclose(tda.loo_correlation(COARSE, A, correlation=name).samples, expected)
    unsigned = tda.model_randomization(COARSE, A, correlation=name, absolute=True)
    np.testing.assert_allclose(unsigned.samples, abs(expected))
    assert not unsigned.higher_is_better


def test_margins_are_log_odds_and_do_not_saturate():
    logits = np.random.default_rng(0).normal(size=(2, 5, T, 4))
    log_p = log_softmax(logits, axis=-1)[..., np.arange(T), TEST]
    np.testing.assert_allclose(tda.margin(logits, TEST), log_p - np.log1p(-np.exp(log_p)))
    confident = torch.tensor([[20.0, 0], [25, 0], [3000, 0]])
    assert tda.margin(confident, [0, 0, 0]).tolist() == [20, 25, 3000]
    assert tda.margin([[2.0], [2.0]], [1, 0]).tolist() == [2, -2]
    for labels in ([0, 0, 2], [0, 0, -1], [0, 0, 0.5]):
        with pytest.raises(ValueError, match="labels must be column numbers"):
            tda.margin(confident, labels)


@pytest.mark.parametrize("scale", [1, 1e-5])
@pytest.mark.parametrize("first", [0, 90])
def test_mislabeling_reaches_its_stated_ceiling_at_any_scale(scale, first):
    wrong = tda.to_mask(torch.arange(first, first + 10), 100)
    score = tda.mislabeling_detection(torch.tensor(wrong * scale), torch.tensor(wrong))
    assert score.value == pytest.approx(0.9495)
    assert score.details["ceiling"] == 0.95 and "0.95" in score.notes[0]


def test_row_numbers_are_not_taken_for_a_mask():
    with pytest.raises(ValueError, match="to_mask"):
        tda.mislabeling_detection(A[0], torch.arange(10))
    with pytest.raises(ValueError, match="to_mask"):
        tda.lds(A, np.argsort(~SUBSETS)[:, : N // 2], OUTPUTS)
    with pytest.raises(ValueError, match=r"self_influence .*\(40\), got 20"):
        tda.mislabeling_detection(A[0, :20], MARKED)
    for indices in ([-1], [4], [0.5], [True, False]):
        with pytest.raises(ValueError, match="indices"):
            tda.to_mask(indices, 4)
    assert tda.to_mask([[], [1]], 2).tolist() == [[False, False], [False, True]]


def test_labels_of_different_kinds_are_refused():
    with pytest.raises(ValueError, match="test_labels holds text"):
        tda.class_detection(A, TRAIN, TEST.astype(str))


def test_a_row_without_relevant_rows_is_undefined():
    for metric in (tda.mrr, tda.hit_rate, tda.recall):
        score = metric(A[:2], [MARKED, np.zeros(N)])
        assert np.isnan(score.samples).tolist() == [False, True]


def test_scores_on_other_subsets_are_not_paired():
    scores = {"a": tda.lds(A, SUBSETS, OUTPUTS), "b": tda.lds(A, SUBSETS[1:], OUTPUTS[1:])}
    with pytest.raises(ValueError, match="same rows"):
        xm.compare(scores)


def test_scoring_arrays_does_not_import_torch():
    code = (
        "import sys; from xai_metrics import tda;"
        "tda.lds([[1, 2]], [[1, 0], [0, 1]], [[0], [1]]); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
