"""Each kind of model, rows and explanation, beside what it should give, worked out by hand.

A row has 16 values, so that it is a table's row and a 4 by 4 image. The last is 0 or 1.
"""

from functools import cache, partial
from typing import Any, NamedTuple

import catboost
import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import shap
import torch
import xgboost
from captum.attr import InputXGradient, IntegratedGradients
from lime.lime_tabular import LimeTabularExplainer
from pytorch_grad_cam import GradCAM
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.multioutput import MultiOutputClassifier
from sklearn.svm import LinearSVC
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from transformers import ResNetConfig, ResNetForImageClassification

import xai_metrics as xm

rng = np.random.default_rng(0)
W = rng.normal(size=16) / 2
TRAIN = np.c_[rng.normal(size=(160, 15)), np.arange(160) % 2].astype("f4").astype(float)
LABELS = (TRAIN @ W + rng.logistic(size=160) / 3 > 0).astype(int)
X, Y, A = TRAIN[:40], LABELS[:40], rng.normal(size=(40, 16))
COLUMNS = [f"c{i}" for i in range(16)]


def images(x):
    return x.reshape(-1, 1, 4, 4)


def logit(x):
    return np.asarray(x, dtype=float).reshape(len(x), -1) @ W


def both(p):
    return np.c_[1 - p, p]


class Known(NamedTuple):
    model: Any
    output: Any = lambda x: both(expit(logit(x)))  # rows by classes; None if it has no scores
    decide: Any = lambda x: (logit(x) > 0).astype(int)  # None if it makes no decisions
    atol: float = 1e-6


class Net(nn.Module):
    """The logistic model of W with two logits, and a `head` on them."""

    def __init__(self, head=None, first=None):
        super().__init__()
        self.first, self.head = first or nn.Identity(), head or nn.Identity()
        self.linear = nn.Linear(16, 2, bias=False)
        self.linear.weight.data = torch.tensor(np.array([-W, W]) / 2).float()

    def forward(self, x):
        return self.head(self.linear(self.first(x).flatten(1)))


def of_estimator(estimator, given=None, output=None):
    given = estimator if given is None else given
    return Known(given, output or estimator.predict_proba, lambda x: estimator.predict(x).ravel())


def of_module(module, atol):
    def scores(x):
        like = next(module.parameters())
        with torch.no_grad():
            returned = module.eval()(torch.tensor(images(x)).to(like))
        return getattr(returned, "logits", returned).double().numpy()

    return Known(module, lambda x: softmax(scores(x), 1), lambda x: scores(x).argmax(1), atol)


def hugging_face():
    class Flat(ResNetForImageClassification):
        def forward(self, pixel_values):
            return super().forward(pixel_values.reshape(-1, 1, 4, 4))

    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = Flat(ResNetConfig(num_channels=1, embedding_size=4, hidden_sizes=[4], depths=[1]))
    model.classifier[1].bias.data[1] -= model.eval()(torch.tensor(X).float()).logits.diff().mean()
    return of_module(model, 1e-5)


def boosted(library, raw):
    if library is lightgbm:
        model = lightgbm.LGBMClassifier(n_estimators=9, n_jobs=1, verbose=-1).fit(TRAIN, LABELS)
        return of_estimator(model, model.booster_ if raw else model)
    if library is xgboost:
        model = xgboost.XGBClassifier(n_estimators=9, n_jobs=1).fit(TRAIN, LABELS)
        return of_estimator(model, model.get_booster() if raw else model)
    options = {"iterations": 9, "loss_function": "Logloss", "verbose": 0, "thread_count": 1}
    options["allow_writing_files"] = False
    model = catboost.CatBoostClassifier(**options).fit(TRAIN, LABELS)
    return of_estimator(model, catboost.CatBoost(options).fit(TRAIN, LABELS) if raw else model)


def regressor(model):
    return Known(model, lambda x: model.predict(x)[:, None], None)


def in_place():
    hard = lambda x: logit(np.clip(x, -1, 1))  # noqa: E731
    model = Net(first=nn.Hardtanh(inplace=True))
    return Known(model, lambda x: both(expit(hard(x))), lambda x: (hard(x) > 0).astype(int))


def multilabel():
    model = MultiOutputClassifier(LogisticRegression()).fit(TRAIN, np.c_[LABELS, TRAIN[:, 0] > 0])
    return Known(model, lambda x: np.column_stack([p[:, 1] for p in model.predict_proba(x)]), None)


def score(x):
    return 600 + 50 * logit(x)


def fitted(estimator, labels=LABELS):
    return estimator.fit(TRAIN, labels)


MODELS = {
    "scikit-learn": lambda: of_estimator(fitted(LogisticRegression())),
    "tuned cutoff": lambda: of_estimator(
        fitted(FixedThresholdClassifier(LogisticRegression(), threshold=0.8))
    ),
    "stated cutoff": lambda: Known(
        xm.Model(Net(), threshold=0.8), decide=lambda x: (expit(logit(x)) > 0.8).astype(int)
    ),
    "no probabilities": lambda: Known(svm := fitted(LinearSVC()), None, svm.predict),
    **{
        f"{library.__name__}{', raw' * raw}": partial(boosted, library, raw)
        for library in (lightgbm, xgboost, catboost)
        for raw in (False, True)
    },
    "module": lambda: Known(Net()),
    "softmax": lambda: Known(Net(nn.Softmax(1))),
    "log-softmax": lambda: Known(Net(nn.LogSoftmax(1))),
    "one logit": lambda: Known(xm.Model(Net(partial(torch.diff, dim=1)), output="logits")),
    "guessed logit": lambda: Known(Net(partial(torch.diff, dim=1))),
    "squeezed": lambda: Known(Net(torch.squeeze)),
    "pooled": lambda: Known(Net(lambda z: z[:, :, None, None])),
    "named logits": lambda: Known(Net(lambda z: {"logits": z, "hidden": -z})),
    "tuple": lambda: Known(Net(lambda z: (z, z.tanh())), None, None),
    "in place": in_place,
    "float16": lambda: of_module(Net().half(), 2e-3),
    "bfloat16": lambda: of_module(Net().bfloat16(), 2e-2),
    "Hugging Face": hugging_face,
    "function": lambda: Known(lambda x: both(expit(logit(x)))),
    "probability": lambda: Known(xm.Model(lambda x: expit(logit(x)), output="probabilities")),
    "labels": lambda: Known(xm.Model(lambda x: (logit(x) > 0) * 1.0, output="labels"), None),
    "scorecard": lambda: Known(
        xm.Model(score, output="values", threshold=620),
        lambda x: score(x)[:, None],
        lambda x: (score(x) > 620).astype(int),
    ),
    "unstated score": lambda: Known(score, None, None),
    "regressor": lambda: regressor(fitted(LinearRegression(), score(TRAIN))),
    "boosted regressor": lambda: regressor(
        lightgbm.train({"verbose": -1, "num_threads": 1}, lightgbm.Dataset(TRAIN, score(TRAIN)), 9)
    ),
    "multilabel": multilabel,
}


@cache
def model(name):
    return MODELS[name]()


ROWS = {
    "array": np.array,
    "tensor": torch.tensor,
    "pandas": partial(pd.DataFrame, columns=COLUMNS),
    "polars": partial(pl.DataFrame, schema=COLUMNS, orient="row"),
    "sparse": sparse.csr_array,
    "dataset": lambda x: TensorDataset(torch.tensor(x), torch.tensor(LABELS[: len(x)])),
    "loader": lambda x: DataLoader(ROWS["dataset"](x), 16),
}


def contributions(x):
    """Gradient times input of `Net`, rows by the shape of a row by classes."""
    per_class = x.reshape(len(x), 16, 1) * np.array([-W, W]).T / 2
    return per_class.reshape(*x.shape, 2)


def exact(x):
    return np.where(logit(x).reshape(-1, *[1] * (x.ndim - 1)) > 0, 1, -1) * contributions(x)[..., 1]


def lime_by_hand(x):
    explanations, wanted = [], np.zeros(x.shape)
    for row, (values, column) in enumerate(zip(x, (logit(x) > 0) * 1, strict=True)):
        explainer = LimeTabularExplainer(TRAIN, discretize_continuous=False, random_state=row)
        each = explainer.explain_instance(
            values, Known(None).output, num_features=16, num_samples=99
        )
        explanations.append(each)
        for feature, weight in each.as_map()[1]:
            wanted[row, feature] = weight if column else -weight
    return explanations, wanted


def grad_cam(net, x):
    cam = GradCAM(net, [net.first])
    return cam, cam(torch.tensor(x).float().requires_grad_(), None)[:, None]


def deep_shap(net, x):
    return shap.DeepExplainer(net, torch.zeros(1, *x.shape[1:]))


COARSE = rng.normal(size=(160, 2, 2))

# Each gives, for a `Net` and rows, the explanation and the plain array that it stands for.
EXPLANATIONS = {
    "class axis": lambda net, x: (contributions(x), exact(x)),
    "global vector": lambda net, x: (W.reshape(x.shape[1:]), np.tile(W, len(x)).reshape(x.shape)),
    "shap.Explanation": lambda net, x: (shap.Explanation(contributions(x)[..., 1]), exact(x)),
    "LIME's explanations": lambda net, x: lime_by_hand(x),
    "map without channels": lambda net, x: (exact(x)[:, 0], exact(x)),
    "coarse map": lambda net, x: (
        COARSE[: len(x)],
        images(np.kron(COARSE[: len(x)], np.ones((2, 2)))),
    ),
    "our estimator": lambda net, x: (xm.attribution.Estimator("integrated_gradients"), exact(x)),
    "Captum class": lambda net, x: (InputXGradient, exact(x)),
    "Captum object": lambda net, x: (InputXGradient(net), exact(x)),
    "Captum partial": lambda net, x: (
        partial(IntegratedGradients(net).attribute, n_steps=2),
        exact(x),
    ),
    "SHAP explainer": lambda net, x: (deep_shap(net, x), exact(x)),
    "Grad-CAM": grad_cam,
    "function of the model": lambda net, x: (
        lambda model, x, target: x * model.linear.weight[target].reshape(x.shape),
        exact(x),
    ),
    "function of the inputs": lambda net, x: (
        lambda inputs, target: exact(np.array(torch.as_tensor(inputs).detach())),
        exact(x),
    ),
}
STORED = list(EXPLANATIONS)[:6]
NEED_IMAGES = ["map without channels", "coarse map", "Grad-CAM"]
NEED_TABLES = ["LIME's explanations"]
