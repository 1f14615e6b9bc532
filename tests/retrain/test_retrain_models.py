"""Awkward modules, boosters, stated models and every kind of table, against plain loops."""

from types import SimpleNamespace

import catboost
import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
import xgboost
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from torch import nn
from torch.utils.data import TensorDataset

import xai_metrics as xm
from xai_metrics.retrain import Job, Recipe, RetrainError, run

X = np.random.default_rng(0).normal(size=(257, 4))  # the last batch has one row
Y = (X[:, 0] + X[:, 1] ** 2 > 1) * 1
THREE = np.digitize(X[:, 0], [-0.5, 0.5])


def output(learner, y=Y, **options):
    return run([Job(learner, (X, y), (X, y), **options)], progress=False)[0].output


class Ending(nn.Module):
    """One layer, and then `end`."""

    def __init__(self, end, outputs=3):
        super().__init__()
        self.layer, self.end = nn.Linear(4, outputs), end

    def forward(self, x):
        return self.end(self.layer(x))


def recipe(factory, **options):
    return Recipe(factory, epochs=2, lr=0.05, batch_size=64, precision="float64", **options)


@pytest.mark.parametrize("stack", [1, 2])
@pytest.mark.parametrize(
    "end", [torch.squeeze, lambda z: z.log_softmax(1), lambda z: {"logits": z}, lambda z: (z,)]
)
def test_a_recipe_trains_alike_whatever_wraps_its_logits(end, stack):
    plain, wrapped = recipe(lambda: nn.Linear(4, 3)), recipe(lambda: Ending(end), stack=stack)
    found, expected = (softmax(output(r, THREE, output="logits"), 1) for r in (wrapped, plain))
    np.testing.assert_allclose(found, expected, atol=1e-9)
    assert output(wrapped, THREE) == np.mean(expected.argmax(1) == THREE)
    assert output(wrapped, THREE, output="raw").shape == (257, 3)


@pytest.mark.parametrize("stack", [1, 2])
def test_one_squeezed_logit_meets_its_loss_in_the_labels_shape(stack):
    def logits(end):
        settings = recipe(lambda: Ending(end, 1), loss=nn.BCEWithLogitsLoss(), stack=stack)
        return output(settings, Y * 1.0, output="logits")

    np.testing.assert_allclose(logits(torch.squeeze), logits(lambda z: z[:, 0]))


@pytest.mark.parametrize("stack", [1, 2])
def test_layers_that_work_in_place_change_neither_the_result_nor_the_data(stack):
    def logits(inplace):
        def net():
            first, second = nn.LeakyReLU(0.5, inplace), nn.ReLU(inplace)
            return nn.Sequential(first, nn.Linear(4, 5), second, nn.Linear(5, 3))

        return output(recipe(net, stack=stack), THREE, output="logits")

    before = X.copy()
    np.testing.assert_allclose(logits(True), logits(False))
    np.testing.assert_array_equal(X, before)


@pytest.mark.parametrize("stack", [1, 2])
@pytest.mark.parametrize(
    ("end", "message"),
    [
        (lambda z: (z, z.relu()), "tuple of 2 items: wrap it"),
        (lambda z: [z, z], "must return one tensor"),
        (lambda z: z.squeeze().log_softmax(1), r"replace .squeeze\(\)"),
    ],
)
def test_a_recipe_that_cannot_be_read_gets_advice(end, message, stack):
    with pytest.raises(RetrainError, match=message):
        output(recipe(lambda: Ending(end), stack=stack), THREE)


def test_a_recipe_may_give_a_label_for_each_position():
    x, y = X.reshape(-1, 1, 4), (X > 0) * 1
    job = Job(
        recipe(lambda: nn.Conv1d(1, 2, 1)), (x, y), (x, y), output="predictions", keep="model"
    )
    [outcome] = run([job])
    np.testing.assert_array_equal(outcome.output, outcome.model()(torch.tensor(x)).argmax(1))


def booster(library, y):
    """A function learner, and how its booster gives probabilities."""
    many = y.max() > 1
    if library == "lightgbm":
        options = {"objective": "multiclass", "num_class": 3} if many else {"objective": "binary"}
        options |= {"verbose": -1, "num_threads": 1}
        return lambda d, _: lightgbm.train(options, lightgbm.Dataset(*d), 5), lambda m: m.predict(X)
    if library == "xgboost":
        options = {"objective": "multi:softprob", "num_class": 3}
        options = options if many else {"objective": "binary:logistic"}
        return (
            lambda d, _: xgboost.train(options, xgboost.DMatrix(*d), 5),
            lambda m: m.predict(xgboost.DMatrix(X)),
        )
    options = {"loss_function": "MultiClass" if many else "Logloss", "iterations": 5}
    options |= {"verbose": False, "allow_writing_files": False, "thread_count": 1}
    return lambda d, _: catboost.CatBoost(options).fit(*d), lambda m: m.predict(X, "Probability")


@pytest.mark.parametrize("y", [Y, THREE], ids=["two", "three"])
@pytest.mark.parametrize("library", ["lightgbm", "xgboost", "catboost"])
def test_a_function_may_return_a_booster(library, y):
    learner, probabilities = booster(library, y)
    p = probabilities(learner((X, y), 0))
    p = np.c_[1 - p, p] if p.ndim == 1 else p
    logits = output(learner, y, output="logits")
    found = softmax(np.c_[0 * logits, logits] if logits.shape[1] == 1 else logits, 1)
    np.testing.assert_allclose(found, p, atol=1e-6)
    assert output(learner, y) == np.mean(p.argmax(1) == y)


def test_a_function_may_state_its_models_output_and_threshold():
    names = np.array(["no", "yes"])
    p = LogisticRegression().fit(X, Y).predict_proba(X)[:, 1]

    def cautious(data, seed):
        return xm.Model(LogisticRegression().fit(*data), threshold=0.7)

    def one_column(data, seed):
        model = LogisticRegression().fit(*data)
        return xm.Model(lambda x: model.predict_proba(x)[:, 1], output="probabilities")

    def least_squares(data, seed):
        return xm.Model(Ridge().fit(*data), threshold=0.5)

    assert output(cautious, names[Y], output="predictions").tolist() == list(names[(p > 0.7) * 1])
    np.testing.assert_allclose(expit(output(one_column, output="logits"))[:, 0], p)
    assert output(least_squares) == np.mean((Ridge().fit(X, Y).predict(X) > 0.5) == Y)
    with pytest.raises(RetrainError, match=r"could be a logit or a probability.*xm\.Model"):
        output(lambda data, seed: one_column(data, seed).model)
    with pytest.raises(RetrainError, match="must lie from 0 to 1"):
        output(lambda *_: xm.Model(lambda x: x[:, :2], output="probabilities"), output="logits")


def test_a_stated_model_must_be_new_too():
    module = nn.Linear(4, 2)
    with pytest.raises(RetrainError, match="did not start from scratch"):
        output(lambda data, seed: xm.Model(module, output="logits"))


@pytest.mark.filterwarnings("error")
def test_one_column_of_a_model_trained_on_classes_is_a_logit_without_a_warning():
    assert output(lambda data, seed: lambda x: 3 * x[:, 0]) == np.mean((X[:, 0] > 0) == Y)


@pytest.mark.parametrize("role", ["train", "test"])
@pytest.mark.parametrize(
    "learner",
    [LogisticRegression(), recipe(lambda: nn.Linear(4, 2)), lambda data, seed: nn.Linear(4, 2)],
    ids=["estimator", "recipe", "function"],
)
def test_a_row_of_three_items_is_not_read_as_the_first_two(learner, role):
    grouped = TensorDataset(torch.tensor(X), torch.arange(257) % 2, torch.tensor(Y))
    with pytest.raises(RetrainError, match="could be the label"):
        run([Job(learner, **{"train": (X, Y), "test": (X, Y), role: grouped})])


FRAME = pd.DataFrame({"a": np.where(X[:, 2] > 1, np.nan, X[:, 0]), "b": X[:, 1]})
FRAME["town"] = pd.Categorical(np.where(X[:, 3] > 1, None, np.array(["u", "v", "w"])[THREE]))
LIGHTGBM = lightgbm.LGBMClassifier(n_estimators=5, verbose=-1, n_jobs=1)


@pytest.mark.parametrize(
    ("learner", "x"),
    [
        (LIGHTGBM, FRAME),
        (LIGHTGBM, pl.from_pandas(FRAME[["a", "b"]])),
        (LIGHTGBM, sparse.csr_matrix(X.clip(0))),
        (HistGradientBoostingClassifier(max_iter=5), FRAME),
        (HistGradientBoostingClassifier(max_iter=5), pl.from_pandas(FRAME)),
        (LogisticRegression(), sparse.csr_array(X.clip(0))),
    ],
)
def test_a_table_reaches_the_learner_in_its_own_type(learner, x, tmp_path):
    def function(data, seed):
        assert type(data[0]) is type(x)
        assert list(getattr(data[0], "dtypes", [])) == list(getattr(x, "dtypes", []))
        return xm.Model(type(learner)(**learner.get_params()).fit(*data))

    expected = function((x[:200], Y[:200]), 0).model.predict_proba(x)
    for each, store in [(function, None), (learner, tmp_path), (learner, tmp_path)]:
        job = Job(each, (x, Y), (x, Y), rows=np.arange(200), output="logits")
        [outcome] = run([job], store=store)
        np.testing.assert_allclose(softmax(outcome.output, 1), expected)
    assert outcome.reused


def test_labels_and_unstated_predictions_are_not_read_as_logits():
    only_predicts = SimpleNamespace(predict=Ridge().fit(X, Y).predict)
    for model in (only_predicts, lambda x: 1.0 + (x[:, 0] > 0), Ridge().fit(X, Y).predict):
        with pytest.raises(RetrainError, match="needs predict_proba or decision_function"):
            output(lambda data, seed, model=model: model, Y + 1, output="logits")


def test_catboost_with_lists_among_its_parameters(tmp_path):
    table = pd.DataFrame({"a": X[:, 0], "kind": THREE})
    options = {"iterations": 5, "verbose": 0, "allow_writing_files": False, "thread_count": 1}
    for weights in ([1, 1], [1, 9]):
        learner = catboost.CatBoostClassifier(
            cat_features=["kind"], class_weights=weights, **options
        )
        job = Job(learner, (table, Y), (table, Y), output="predictions")
        found = run([job], store=tmp_path, progress=False)[0].output
        assert not learner.is_fitted()
        assert found.tolist() == learner.fit(table, Y).predict(table).tolist()
    with pytest.raises(ValueError, match=r"learner cannot be copied.*Pass a function.*tuples"):
        run([Job(make_pipeline(learner), (table, Y), (table, Y))], store=tmp_path)
