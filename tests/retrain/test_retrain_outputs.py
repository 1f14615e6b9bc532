"""What a model's columns mean: logits or probabilities, and of which labels."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import SVC
from torch import nn

from xai_metrics.retrain import Job, Recipe, RetrainError, run

X = np.random.default_rng(0).normal(size=(200, 4)).astype("f4")
Y = (X[:, 0] > 0) * 1
THREE = np.digitize(X[:, 0], [-0.5, 0.5])


def output(learner, y=Y, **options):
    return run([Job(learner, (X, y), (X, y), **options)], progress=False)[0].output


class Squashed(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.last = nn.Linear(4, 1)

    def forward(self, x):
        return torch.sigmoid(self.last(super().forward(x)))


@pytest.mark.parametrize("stack", [1, 2])
@pytest.mark.parametrize("net", [lambda: nn.Sequential(nn.Linear(4, 1), nn.Sigmoid()), Squashed])
def test_a_recipes_one_probability_is_cut_at_a_half(net, stack):
    recipe = Recipe(net, lr=0.05, loss=lambda p, y: ((p[:, 0] - y) ** 2).mean(), stack=stack)
    (outcome,) = run([Job(recipe, (X, Y), (X, Y), keep="model")])
    p = outcome.model()(torch.tensor(X)).detach().numpy()
    assert outcome.output == np.mean((p[:, 0] > 0.5) == Y) > 0.9
    np.testing.assert_allclose(output(recipe, output="raw"), p, atol=1e-6)
    np.testing.assert_allclose(
        torch.tensor(output(recipe, output="logits")).sigmoid(), p, atol=1e-6
    )


def test_a_recipes_softmax_is_undone_for_logits():
    recipe = Recipe(lambda: nn.Sequential(nn.Linear(4, 3), nn.Softmax(1)), epochs=1)
    logits, p = (output(recipe, THREE, output=name) for name in ("logits", "raw"))
    np.testing.assert_allclose(torch.tensor(logits).softmax(1), p, atol=1e-6)


def scores_only(data, seed):
    return LogisticRegression().fit(*data).predict_proba


@pytest.mark.parametrize("y", [Y + 1, 2 * Y - 1, np.array(["oak", "ash", "elm"])[THREE]])
def test_a_functions_columns_are_its_sorted_classes(y):
    assert output(scores_only, y) == output(LogisticRegression(), y) > 0.9


def test_a_class_that_the_subset_lacks_does_not_shift_the_columns():
    y = np.where(np.arange(200) == 0, -1, THREE)
    ours, plain = (
        torch.tensor(output(learner, y, rows=np.arange(1, 200), output="logits")).softmax(1)
        for learner in (scores_only, LogisticRegression())
    )
    np.testing.assert_allclose(ours, plain, atol=1e-5)


def test_a_functions_regression_is_not_read_as_classes():
    found = output(lambda data, seed: Ridge().fit(*data).predict, X[:, 1] * 5, output="raw")
    np.testing.assert_allclose(found, Ridge().fit(X, X[:, 1] * 5).predict(X))


def test_scores_of_pairs_of_classes_are_refused():
    with pytest.raises(RetrainError, match="decision_function_shape='ovr'"):
        output(SVC(decision_function_shape="ovo"), THREE, output="logits")


def test_a_fitted_estimator_must_be_fitted_again():
    model = LogisticRegression().fit(X, Y)
    with pytest.raises(RetrainError, match="existed before the call"):
        output(lambda data, seed: model)
    assert output(lambda data, seed: model.fit(*data)) > 0.9


def test_torchs_default_type_does_not_change_a_recipe():
    recipe = Recipe(lambda: nn.Linear(4, 2), epochs=1)
    expected = output(recipe, output="logits")
    torch.set_default_dtype(torch.float64)
    try:
        np.testing.assert_array_equal(output(recipe, output="logits"), expected)
    finally:
        torch.set_default_dtype(torch.float32)


def test_frames_that_do_not_line_up_are_refused():
    x, y = pd.DataFrame(X, columns=list("abcd")), pd.Series(Y)
    with pytest.raises(ValueError, match="test must have the columns"):
        Job(Ridge(), (x, y), (x[list("dcba")], y))
    with pytest.raises(ValueError, match="train's y has the rows of inputs in another order"):
        Job(Ridge(), (x[::-1], y))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: output(lambda x, y: Ridge().fit(x, y)), r"data is \(x, y\)"),
        (lambda: output(lambda: nn.Linear(4, 2)), r"use Recipe\(factory\)"),
        (lambda: Recipe(Squashed, loss=nn.MSELoss), r"Use MSELoss\(\)"),
        (lambda: output(Recipe(lambda: nn.Linear(4, 2)), Y + 1), "needs labels 0, 1, 2"),
    ],
)
def test_common_slips_get_advice(call, message):
    with pytest.raises((TypeError, RetrainError), match=message):
        call()


def test_a_row_with_no_finite_score_predicts_nothing():
    with pytest.raises(RetrainError, match="NaN or infinite"):
        output(lambda data, seed: lambda x: np.full((len(x), 2), -np.inf))
