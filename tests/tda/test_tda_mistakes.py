"""Input that would give a meaningless score is refused."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from torch import nn

from xai_metrics import tda

X = np.random.default_rng(0).normal(size=(50, 3)).astype("f4")
Y, A = (X[:, 0] > 0) * 1, X @ X.T
DATA, REAL, FRAME = (X, Y), (X, X[:, 1]), pd.DataFrame(X, columns=list("abc"))
TURNED = (FRAME, Y), (FRAME[list("cba")], Y)
SOFT = nn.Sequential(nn.Linear(3, 2), nn.Softmax(1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tda.brittleness(Ridge(), REAL, REAL, A, counts=[0]), "must hold classes"),
        (lambda: tda.class_detection(A, Y, Y + 2), "a label in common"),
        (lambda: tda.filter_rows(["oak"], ["ash"], not_labelled="Oak"), "not_labelled must be"),
        (lambda: tda.GradientDot()(SOFT, DATA, DATA), "must return logits"),
        (lambda: tda.GradientDot()(SOFT[0], *TURNED), "must have the columns"),
        (lambda: tda.Similarity()(None, *TURNED), "must have the columns"),
        (
            lambda: tda.train_subsets(LogisticRegression(), DATA, DATA, output="prediction"),
            "for regressors",
        ),
    ],
)
def test_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_default_counts_fit_a_small_training_set():
    score = tda.brittleness(LogisticRegression(), DATA, (X[:2], Y[:2]), np.ones((2, 50)))
    assert score.record["settings"]["counts"] == [0, 20, 40]


def test_numpy_labels_are_flipped_by_count_and_by_seed():
    def flipped(seed):
        seen = []

        def explainer(model, train, test):
            seen.append(train[1] != Y)
            return test[0] @ train[0].T

        tasks = [tda.FlippedLabels(fraction=0.2)]
        tda.benchmark(LogisticRegression(), DATA, DATA, {"m": explainer}, tasks=tasks, seed=seed)
        return np.flatnonzero(seen[0]).tolist()

    assert len(flipped(0)) == 10
    assert flipped(0) == flipped(0) != flipped(1)
