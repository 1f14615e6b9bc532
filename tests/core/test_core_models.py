import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC
from torch import nn

from xai_metrics.core.checks import as_array
from xai_metrics.core.predictors import Predictor

X = np.random.default_rng(0).normal(size=(20, 3))
Y = np.where(X[:, 0] > 0, "yes", "no")


@pytest.mark.parametrize(
    "model",
    [
        lambda x: x,
        lambda x: softmax(x, axis=1),
        lambda x: np.log(softmax(x, axis=1)),
        lambda x: {"logit": x},
        lambda x: {"y_prob": softmax(x, axis=1), "logit": -x},
        nn.Softmax(dim=1),
        nn.LogSoftmax(dim=1),
    ],
)
def test_every_form_of_one_model_gives_the_same_probabilities(model):
    assert np.allclose(Predictor(model).probabilities(X), softmax(X, axis=1))
    assert (Predictor(model).labels(X) == X.argmax(axis=1)).all()


def test_small_logits_are_told_from_probabilities_by_the_last_layer():
    layer = nn.Linear(3, 1)
    nn.init.zeros_(layer.weight), nn.init.constant_(layer.bias, 0.3)
    for model in (layer, nn.Sequential(layer, nn.Sigmoid())):
        assert np.allclose(Predictor(model).probabilities(X)[:, 1], expit(0.3))
    with pytest.raises(ValueError, match="could be either"):
        Predictor(nn.Sequential(layer, nn.ReLU(), nn.Tanh())).probabilities(X)


def test_estimators_keep_their_labels():
    model = LogisticRegression().fit(X, Y)
    assert np.allclose(Predictor(model).probabilities(X), model.predict_proba(X))
    assert (Predictor(model).labels(X) == model.predict(X)).all()
    with pytest.raises(TypeError, match="no predict_proba"):
        Predictor(LinearSVC().fit(X, Y)).probabilities(X)


def test_modes_and_buffers_are_restored_part_by_part():
    model = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout(), nn.Linear(3, 2))
    model[1].eval()
    first, second = (Predictor(model).probabilities(X) for _ in range(2))
    assert np.array_equal(first, second) and model[0].num_batches_tracked == 0
    assert [part.training for part in model.modules()] == [True, True, False, True]


def test_a_later_batch_cannot_change_what_the_output_means():
    classifier = Predictor(lambda x: x)
    classifier.probabilities(np.array([[0.4, 0.6]]))
    with pytest.raises(ValueError, match="output='logits'"):
        classifier.probabilities(np.array([[4.0, 6.0]]))


@pytest.mark.parametrize("method", ["probabilities", "labels"])
def test_a_nan_prediction_is_refused(method):
    with pytest.raises(ValueError, match="model's output must be finite"):
        getattr(Predictor(lambda x: x * np.nan), method)(X)


@pytest.mark.parametrize(
    "value",
    [
        [[1.0, None]],
        pd.DataFrame({"a": pd.array([1, None], "Int64"), "b": [0.5, 1]}),
        np.ma.array([1.0, 2.0], mask=[0, 1]),
        torch.tensor([np.inf], dtype=torch.bfloat16, requires_grad=True),
    ],
)
def test_missing_numbers_of_every_kind_are_refused(value):
    with pytest.raises(ValueError, match="scores must be finite"):
        as_array(value, "scores")


@pytest.mark.gpu
def test_a_model_on_a_gpu_takes_arrays():
    model = nn.Linear(3, 2)
    expected = Predictor(model).probabilities(X)
    assert np.allclose(Predictor(model.cuda()).probabilities(X), expected, atol=1e-5)
