"""KNN-Shapley, exact linear influence and the loss baseline, against brute force and refits."""

from itertools import combinations, permutations
from math import comb

import catboost
import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
import xgboost
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import Lasso, LinearRegression, LogisticRegression, Ridge, RidgeCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from torch import nn

import xai_metrics as xm
from xai_metrics import tda

RNG = np.random.default_rng(0)
X = RNG.normal(size=(160, 4)) + np.array([0, 0, 0, 3])
SIGNAL = X[:, 0] + X[:, 1] + 0.5 * RNG.normal(size=160)
TWO, THREE = np.where(SIGNAL > 0.5, "yes", "no"), np.digitize(SIGNAL, [-1, 0.3]) * 2 + 1
FRAME = pd.DataFrame({"a": np.where(X[:, 2] > 1, np.nan, X[:, 0]), "b": X[:, 1]})
FRAME["town"] = pd.Categorical.from_codes((X[:, 2] > 0) * 1, ["u", "v"])
CLEAR = (X[:, 0] + X[:, 1] > 0) * 1


def split(x, y, n=40, t=5):
    return (x[:n], y[:n]), (x[n : n + t], y[n : n + t])


def brute_force(distances, matches, k):
    """Shapley's sum over all subsets, for the vote averaged over all ways to break ties."""
    n = len(distances)

    def utility(rows):
        nearest = (sorted(order, key=lambda i: distances[i])[:k] for order in permutations(rows))
        return np.mean([matches[chosen].sum() / k for chosen in nearest])

    worth = {s: utility(s) for size in range(n + 1) for s in combinations(range(n), size)}
    return [
        sum(
            (worth[tuple(sorted((*s, i)))] - u) / comb(n - 1, len(s))
            for s, u in worth.items()
            if i not in s
        )
        / n
        for i in range(n)
    ]


@pytest.mark.parametrize("k", [1, 2, 4, 9])
@pytest.mark.parametrize(
    "places", [[5, -1, 2, 7, -4, 3], [1, -1, 1, 2, -3, 3], [0, 2, -2, 2, 2, 4], [1] * 6]
)
def test_knn_shapley_equals_brute_force(places, k):
    x, y = np.array(places)[:, None], np.array([0, 1, 1, 2, 0, 1])
    expected = [brute_force(abs(x[:, 0]), y == label, k) for label in (0, 1)]
    # Scaled and shifted, the ties survive only up to rounding.
    for form in (lambda a: a, lambda a: 0.1 * a + 0.7, sparse.csr_array):
        found = tda.KNNShapley(k=k)(None, (form(x), y), (form(np.zeros((2, 1))), [0, 1]))
        np.testing.assert_allclose(found, expected, atol=1e-12)


def test_knn_shapley_compares_rows_where_the_model_sees_them():
    explain, scaled = tda.KNNShapley(), StandardScaler().fit(X[:40] * [1, 50, 1, 1])
    train, test = split(X * [1, 50, 1, 1], TWO)
    pipeline = make_pipeline(StandardScaler(), "passthrough", make_pipeline(LogisticRegression()))
    search = GridSearchCV(pipeline, {}, cv=2).fit(*train)
    expected = explain(None, *split(scaled.transform(X * [1, 50, 1, 1]), TWO))
    np.testing.assert_allclose(explain(xm.Model(search), train, test), expected)
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(4, 3), nn.Tanh(), nn.Linear(3, 2)).double()
    hidden = network[:2](torch.tensor(X)).detach()
    np.testing.assert_allclose(explain(network, *split(X, TWO)), explain(None, *split(hidden, TWO)))


@pytest.mark.parametrize(
    ("learner", "x", "leaves"),
    [
        (RandomForestClassifier(5, max_depth=2, random_state=0), X, lambda m, x: m.apply(x)),
        (
            lightgbm.LGBMClassifier(n_estimators=5, min_child_samples=5, verbose=-1, n_jobs=1),
            FRAME,
            lambda m, x: m.predict(x, pred_leaf=True),
        ),
        (
            xgboost.XGBClassifier(n_estimators=5, enable_categorical=True, n_jobs=1),
            FRAME,
            lambda m, x: m.apply(x),
        ),
        (
            catboost.CatBoostClassifier(5, verbose=0, allow_writing_files=False, thread_count=1),
            X,
            lambda m, x: m.calc_leaf_indexes(x),
        ),
    ],
)
def test_trees_give_their_leaves_and_their_loss(learner, x, leaves):
    train, test = split(x, CLEAR)
    model = learner.fit(*train)
    one_hot = OneHotEncoder(sparse_output=False).fit_transform(leaves(model, x))
    expected = tda.KNNShapley()(None, *split(one_hot, CLEAR))
    losses = -np.log(model.predict_proba(train[0])[np.arange(40), train[1]])
    losses = losses.clip(min=np.finfo(float).tiny)  # the floor that keeps a sure row's logit finite
    booster = model.get_booster() if hasattr(model, "get_booster") else model
    for given in (model, make_pipeline(model), getattr(model, "booster_", booster)):
        np.testing.assert_allclose(tda.KNNShapley(features="leaves")(given, train, test), expected)
        np.testing.assert_allclose(tda.TrainingLoss().self_influence(given, train), losses, 1e-5)


def test_the_loss_of_a_regressor_and_of_a_module():
    train = split(X, SIGNAL)[0]
    model, losses = Ridge().fit(*train), tda.TrainingLoss().self_influence
    np.testing.assert_allclose(losses(model, train), (model.predict(train[0]) - train[1]) ** 2)
    network, x, y = nn.Linear(4, 2).double(), torch.tensor(X), torch.tensor(CLEAR)
    expected = nn.functional.cross_entropy(network(x), y, reduction="none").detach()
    np.testing.assert_allclose(losses(network, (x, y)), expected)


def refitted_slopes(learner, train, test, rows, step=1e-3):
    """Central differences of minus the test loss, by the weight of each of `rows`."""

    def losses(weights):
        own = clone(learner)
        if getattr(own, "class_weight", None) == "balanced":
            totals = pd.Series(weights).groupby(train[1]).sum()
            own.set_params(class_weight=(totals.mean() / totals).to_dict())
        model = own.fit(*train, sample_weight=weights)
        if not hasattr(model, "classes_"):
            errors = model.predict(test[0]).reshape(test[1].shape) - test[1]
            return np.square(errors).reshape(len(errors), -1).mean(axis=1)
        return -np.log(model.predict_proba(test[0])[test[1][:, None] == model.classes_])

    nudges = step * np.eye(len(train[1]))[rows]
    return np.transpose([(losses(1 - nudge) - losses(1 + nudge)) / (2 * step) for nudge in nudges])


def logistic(**options):
    options = {"solver": "newton-cg", "tol": 1e-12, "max_iter": 10**5, "random_state": 0} | options
    if LogisticRegression().l1_ratio is None and "l1_ratio" in options:  # before version 1.8
        options["penalty"] = "l1" if options["l1_ratio"] == 1 else "elasticnet"
    return LogisticRegression(**options)


ONE_HOT = np.c_[X[:, :2] * [1, 1e3], X[:, 2] > 0, X[:, 2] <= 0]
WIDE = np.c_[X, RNG.normal(size=(160, 60))]
WIDE[1] = WIDE[0]
TARGETS = np.c_[SIGNAL, SIGNAL**2]


@pytest.mark.filterwarnings("ignore:.*line search", "ignore:Line Search", "ignore:.*penalty")
@pytest.mark.filterwarnings("error:model is not at the optimum")
@pytest.mark.parametrize(
    ("learner", "x", "y"),
    [
        (logistic(C=0.3), X, TWO),
        (logistic(C=np.inf), X, TWO),
        (logistic(fit_intercept=False, class_weight={"yes": 3}), X, TWO),
        (logistic(class_weight="balanced"), X, TWO),
        (logistic(solver="liblinear", intercept_scaling=2, dual=True), X, TWO),
        (logistic(solver="liblinear", l1_ratio=1, C=0.5, tol=1e-9), X - X.mean(0), TWO),
        (logistic(C=2), X, THREE),
        (logistic(C=np.inf), X[:, 1:], THREE),
        (logistic(class_weight="balanced", fit_intercept=False), X, THREE),
        (logistic(solver="saga", l1_ratio=0.7, C=0.3), X - X.mean(0), THREE),
        (logistic(class_weight="balanced"), sparse.csr_array(WIDE), THREE),
        (Ridge(3), X, SIGNAL),
        (Ridge(3, fit_intercept=False), X, SIGNAL[:, None]),
        (Ridge(np.array([1, 30])), X, TARGETS),
        (Ridge(20), WIDE, SIGNAL),
        (RidgeCV([5.0]), X, SIGNAL),
        (LinearRegression(), ONE_HOT, SIGNAL),
        (LinearRegression(positive=True), X * [1, -1, 1, 1], SIGNAL),
    ],
)
def test_linear_influence_is_the_derivative_of_refits(learner, x, y):
    train, test = split(x, y)
    found = tda.LinearInfluence()(clone(learner).fit(*train), train, test)[:, :4]
    expected = refitted_slopes(learner, train, test, slice(4))
    np.testing.assert_allclose(found, expected, atol=2e-3 * abs(expected).max())


def test_the_influence_on_a_prediction_is_leave_one_out_but_for_leverage():
    train, test = split(X, SIGNAL)
    found = tda.LinearInfluence(output="prediction")(LinearRegression().fit(*train), train, test)
    z = np.c_[train[0], np.ones(40)]
    refits = tda.leave_one_out(LinearRegression(), train, test, output="prediction")
    np.testing.assert_allclose(found / (1 - np.diag(z @ np.linalg.pinv(z))), refits, atol=1e-10)


@pytest.mark.parametrize("form", [lambda frame: frame, pl.from_pandas])
def test_linear_influence_holds_a_pipelines_transforms_fixed(form):
    encode = make_column_transformer((OneHotEncoder(), ["town"]), (StandardScaler(), ["b"]))
    train, test = split(form(FRAME), TWO)
    model = make_pipeline(encode, LogisticRegression()).fit(*train)
    expected = tda.LinearInfluence()(model[-1], *split(model[0].transform(form(FRAME)), TWO))
    np.testing.assert_allclose(tda.LinearInfluence()(model, train, test), expected)


def test_a_model_away_from_its_optimum_gets_a_warning():
    train, test = split(X, TWO)
    for model in (
        LogisticRegression().fit(X[60:100], TWO[60:100]),
        LogisticRegression().fit(*train, sample_weight=np.where(train[1] == "yes", 4, 1)),
    ):
        with pytest.warns(UserWarning, match="not at the optimum"):
            tda.LinearInfluence()(model, train, test)


@pytest.mark.filterwarnings("error")
def test_a_perfect_fit_has_no_influence_and_no_warning():
    train, test = split(X.astype("f4"), X[:, 0].astype("f4") + 100)
    assert abs(tda.LinearInfluence()(LinearRegression().fit(*train), train, test)).max() < 1e-6


EXPLAINERS = {"knn": tda.KNNShapley(), "linear": tda.LinearInfluence(), "loss": tda.TrainingLoss()}


@pytest.mark.parametrize("name", EXPLAINERS)
def test_values_and_self_influence_follow_from_the_matrix(name, monkeypatch):
    explainer, (train, test) = EXPLAINERS[name], split(X, THREE)
    model = LogisticRegression(class_weight="balanced").fit(*train)
    matrix, square = explainer(model, train, test), explainer(model, train, train)
    for module in ("linear", "neighbours"):
        monkeypatch.setattr(f"xai_metrics.tda.{module}.BLOCK_VALUES", 100)
    np.testing.assert_allclose(explainer.values(model, train, test), matrix.mean(0), atol=1e-12)
    own = np.diag(square)
    expected = {"knn": own - square.sum(axis=0), "linear": own, "loss": -own}[name]
    np.testing.assert_allclose(explainer.self_influence(model, train), expected)


def test_the_explainers_in_a_benchmark():
    learner = make_pipeline(StandardScaler(), LogisticRegression())
    tasks = [tda.Datamodeling(n_subsets=30, output="neg_log_loss"), tda.FlippedLabels()]
    found = tda.benchmark(learner, *split(X, CLEAR, 100, 60), EXPLAINERS, tasks=tasks)
    assert found["datamodeling"].results["linear"]["lds"].interval()[0] > 0.4
    for name in EXPLAINERS:
        assert found["flipped_labels"].results[name]["mislabeling_roc_auc"].value > 0.85


DATA, REAL, MIXED = split(X, TWO), split(X, SIGNAL), split(FRAME, TWO)
KNN, LINEAR, LOSS = EXPLAINERS.values()
LOGISTIC, RIDGE = LogisticRegression().fit(*DATA[0]), Ridge().fit(*REAL[0])
TREES = HistGradientBoostingClassifier(max_iter=1).fit(*MIXED[0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tda.KNNShapley(k=0), "k must be at least 1"),
        (lambda: KNN(TREES, *MIXED), "features='leaves'"),
        (lambda: tda.KNNShapley(features="leaves")(TREES, *MIXED), "must tell its leaves"),
        (lambda: KNN(RIDGE, *REAL), "must be a classifier"),
        (lambda: KNN(None, *REAL), "must hold classes"),
        (lambda: KNN(None, (X, CLEAR), (X, CLEAR + 2)), "a label in common"),
        (lambda: KNN(None, DATA[0], (X[:, :2], TWO)), "train's 4 features"),
        (lambda: LINEAR(TREES, *MIXED), "model must be a LogisticRegression"),
        (lambda: LINEAR(Lasso().fit(*REAL[0]), *REAL), "got Lasso"),
        (lambda: LINEAR(Ridge(), *REAL), "must be fitted"),
        (lambda: LINEAR(LOGISTIC, DATA[0], (X, CLEAR)), "label of test must be"),
        (lambda: LINEAR(LOGISTIC, DATA[0], (X[:, :2], TWO)), "model's 4 features"),
        (lambda: LINEAR(RIDGE, REAL[0], (X, TARGETS)), "test must have targets"),
        (lambda: tda.LinearInfluence(output="prediction")(LOGISTIC, *DATA), "for regressors"),
        (lambda: LOSS(LOGISTIC, (X, CLEAR), DATA[1]), "the model's classes"),
        (lambda: LOSS(nn.Linear(4, 1), *REAL), "output='values'"),
    ],
)
def test_refused(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_a_classifier_without_probabilities_has_the_loss_of_its_margins():
    model = LinearSVC().fit(*DATA[0])
    margins = model.decision_function(DATA[0][0]) * np.where(DATA[0][1] == "yes", 1, -1)
    np.testing.assert_allclose(LOSS.self_influence(model, DATA[0]), np.log1p(np.exp(-margins)))
