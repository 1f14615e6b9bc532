"""Training-data attribution in the shared suite."""

import numpy as np
import torch
from case import Case
from sklearn.linear_model import LogisticRegression

from xai_metrics import tda

T, N = 6, 20
NOT_METRICS = ["filter_rows", "plan_benchmark", "reference_recipe", "to_mask"]
BLOCKS = ({"batch_size": 1}, {"batch_size": 4})
BAD_K = (("k", 0), ("k", N + 1), ("k", 1.5))
BAD_ROWS = (("batch_size", 0), ("keep", [1, 0]))


def normal(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape)


def constant(expected):
    return lambda: ({"attributions": np.ones((T, N))}, expected)


def some_rows():
    return {"keep": np.arange(T) > 0}


def matrix_case(function, others, chance, *, finite=(), bad=(), aligned=None):
    return Case(
        f"tda.{function.__name__}",
        function,
        lambda: {"attributions": normal(0, T, N), **others()},
        finite=("attributions", *finite),
        aligned=aligned or ("attributions", *others()),
        bad_options=(*BAD_ROWS, *bad),
        same=BLOCKS,
        tied=constant(chance),
        undefined=some_rows,
    )


def labels(kind):
    return lambda: {f"train_{kind}": np.arange(N) // 10, f"test_{kind}": np.arange(T) % 2}


def marked():
    return {"marked": np.arange(N) < 5}


def relevant():
    return {"relevant": np.eye(T, N, dtype=bool)}


def problem():
    y = np.arange(N + T) % 2
    x = normal(0, N + T, 3) + 3 * y[:, None]
    return {"learner": LogisticRegression(), "train": (x[:N], y[:N]), "test": (x[N:], y[N:])}


def language():
    weights, tokens = (
        torch.tensor(normal(1, 3, 3)),
        np.random.default_rng(0).integers(0, 3, (26, 4)),
    )
    model = torch.nn.Sequential(
        torch.nn.Embedding.from_pretrained(weights, freeze=False), torch.nn.Dropout(0.5)
    )
    sequences = {"train_tokens": tokens[:N], "test_tokens": tokens[N:]}
    return {"model": model, "attributions": normal(0, T, N), "k": 2, **sequences}


BAD_CORRELATION = (("correlation", "cosine"),)
CASES = [
    matrix_case(
        tda.lds,
        lambda: {"subsets": normal(1, 9, N) > 0, "outputs": normal(2, 9, T)},
        np.nan,
        finite=("subsets", "outputs"),
        bad=BAD_CORRELATION,
    ),
    matrix_case(tda.class_detection, labels("labels"), 0.5, bad=BAD_K),
    matrix_case(tda.subclass_detection, labels("subclasses"), 0.5, bad=BAD_K),
    *(
        matrix_case(f, marked, 0.25, bad=[("ties", "first")], aligned=("marked",))
        for f in (tda.shortcut_detection, tda.mixed_datasets)
    ),
    matrix_case(tda.mrr, relevant, np.mean(1 / np.arange(1, N + 1)), finite=("relevant",)),
    matrix_case(tda.hit_rate, relevant, 0.5, bad=BAD_K),
    matrix_case(tda.recall, relevant, 0.5, bad=BAD_K),
    *(
        matrix_case(f, lambda n=n: {n: normal(1, T, N)}, np.nan, finite=(n,), bad=BAD_CORRELATION)
        for f, n in [(tda.loo_correlation, "effects"), (tda.model_randomization, "randomized")]
    ),
    Case(
        "tda.top_k_cardinality",
        tda.top_k_cardinality,
        lambda: {"attributions": normal(0, T, N).round(), "k": 2},
        finite=("attributions",),
        aligned=("attributions",),
        bad_options=(*BAD_K, ("seed", -1)),
        same=BLOCKS,
        tied=constant(1 / T),
    ),
    Case(
        "tda.mislabeling_detection",
        tda.mislabeling_detection,
        lambda: {"self_influence": normal(0, N), "mislabeled": np.arange(N) < 5},
        finite=("self_influence", "mislabeled"),
        aligned=("self_influence", "mislabeled"),
        bad_options=(("area", "pr"), ("mislabeled", np.zeros(N))),
        tied=lambda: ({"self_influence": np.ones(N), "area": "roc"}, 0.5),
    ),
    Case(
        "tda.margin",
        tda.margin,
        lambda: {"logits": normal(0, T, 3), "labels": np.arange(T) % 3},
        finite=("logits", "labels"),
        aligned=("logits", "labels"),
    ),
    Case(
        "tda.tail_patch",
        tda.tail_patch,
        language,
        finite=("attributions",),
        aligned=("attributions", "train_tokens", "test_tokens"),
        bad_options=(*BAD_K, ("learning_rate", 0), ("optimizer", "lion")),
        undefined=some_rows,
    ),
    Case(
        "tda.brittleness",
        tda.brittleness,
        lambda: {**problem(), "attributions": normal(0, T, N), "counts": (0, 3)},
        finite=("attributions",),
        aligned=("attributions", "train", "test"),
        bad_options=(("counts", (3, 1)), ("counts", (N,)), ("unflipped", 2)),
        undefined=some_rows,
    ),
    Case(
        "tda.removal_curves",
        tda.removal_curves,
        lambda: {**problem(), "values": normal(0, N), "fractions": (0.2,), "repeats": 2},
        finite=("values",),
        aligned=("values", "train", "test"),
        bad_options=(("fractions", (1,)), ("repeats", 1), ("output", "loss"), ("seed", -1)),
    ),
    Case(
        "tda.train_subsets",
        tda.train_subsets,
        lambda: {**problem(), "n_subsets": 3},
        aligned=("train", "test"),
        bad_options=(("n_subsets", 1), ("fraction", 1), ("repeats", 0), ("output", "loss")),
    ),
    Case(
        "tda.leave_one_out",
        tda.leave_one_out,
        lambda: {**problem(), "rows": np.arange(N) < 2},
        aligned=("train", "test"),
        bad_options=(("rows", [3, 4]), ("rows", np.zeros(N)), ("seed", -1)),
    ),
    Case(
        "tda.benchmark",
        tda.benchmark,
        lambda: {**problem(), "explainers": {"s": tda.Similarity()}, "tasks": [tda.SameClass()]},
        aligned=("train", "test"),
        bad_options=(("tasks", []), ("explainers", {}), ("explainers", {"a": 1}), ("seed", -1)),
    ),
]
