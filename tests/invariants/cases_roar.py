import numpy as np
import torch
from case import Case
from sklearn.linear_model import SGDClassifier

from xai_metrics import roar
from xai_metrics.attribution import Estimator
from xai_metrics.core.state import isolated_rng
from xai_metrics.retrain import Recipe


def images(n, seed):
    x = np.random.default_rng(seed).random((n, 3, 4, 4))
    return x, (x[:, 0, 0, 0] > 0.5).astype(int)


def network():
    layers = torch.nn.Linear(48, 8), torch.nn.BatchNorm1d(8), torch.nn.Dropout(), torch.nn.ReLU()
    return torch.nn.Sequential(torch.nn.Flatten(), *layers, torch.nn.Linear(8, 2)).double()


def with_stored_maps():
    train, test = images(30, 0), images(20, 1)
    return {
        "learner": SGDClassifier(max_iter=5, tol=None),
        "train": train,
        "test": test,
        "attributions": {"rounded": (train[0].round(1), test[0].round(1))},
        "fractions": (0, 0.5),
        "repeats": 2,
        "without_retraining": True,
    }


def with_an_explainer():
    return with_stored_maps() | {
        "learner": Recipe(network, epochs=1, precision="float64", device="cpu"),
        "attributions": {"noisy": Estimator(ensemble="vargrad", samples=2)},
    }


def for_road():
    with isolated_rng(0):
        model = network()
    test = images(20, 1)
    methods = {"stored": test[0].round(1), "noisy": Estimator(ensemble="smoothgrad", samples=2)}
    return {"model": model, "test": test, "attributions": methods, "fractions": (0, 0.5)}


SHARED = (("fractions", [1.5]), ("fractions", []), ("batch_size", 0), ("seed", -1), ("example", 20))
CASES = [
    Case(
        "roar.roar",
        roar.roar,
        with_stored_maps,
        finite=("attributions",),  # missing values in the rows are the learner's business
        aligned=("train", "test", "attributions"),
        bad_options=(
            *SHARED,
            *(("repeats", 0), ("unit", "pixels"), ("keep", "yes"), ("leak_fractions", [0.7])),
            *(("fill", "noise"), ("fill", [1, 2]), ("fill", np.inf), ("learner", "svm")),
        ),
        same=({"batch_size": 1}, {"batch_size": 7}),
    ),
    Case("roar.roar with an explainer", roar.roar, with_an_explainer, same=({"batch_size": 7},)),
    Case(
        "roar.road",
        roar.road,
        for_road,
        finite=("test", "attributions"),
        aligned=("test",),
        bad_options=(*SHARED, ("fractions", [1]), ("order", "top"), ("noise", -1)),
        same=({"batch_size": 1}, {"batch_size": 7}),
    ),
    Case(
        "roar.impute_linear",
        roar.impute_linear,
        lambda: {"images": images(5, 0)[0], "removed": images(5, 1)[0][:, 0] > 0.5},
        finite=("images", "removed"),
        aligned=("images", "removed"),
        bad_options=(("noise", -1), ("noise", np.inf), ("seed", -1)),
    ),
]
NOT_METRICS = [
    "beside_published",
    "cnn_recipe",
    "explained_model",
    "plan",
    "published",
    "resnet50_recipe",
    "sixteen_features",
]
