"""Programs written against the first release, whose stores and results are in released-v1.

To record another release, run this file with that release on the path and a new folder's name.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from captum.attr import InputXGradient, IntegratedGradients
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from torch import nn

import xai_metrics as xm
from xai_metrics import attribution, counterfactual, eraser, feat, retrain, roar, tda

QUIET = {"progress": False}
TEXTS = ["the film is not good", "a very dull film", "good fun", "not bad , not dull"]


def digits():
    return xm.data.load_images("digits", n_train=60, n_test=20)


def seeded(*layers):
    """A float64 network whose weights do not depend on torch's generator."""
    model, rng = nn.Sequential(*layers).double(), np.random.default_rng(0)
    for parameter in model.parameters():
        parameter.data = torch.tensor(rng.normal(0, 0.3, parameter.shape))
    return model.eval()


def cnn(classes=10):
    return seeded(nn.Conv2d(1, 2, 3), nn.ReLU(), nn.Flatten(), nn.Linear(72, classes))


def lender():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(80, 3)), columns=["income", "debt", "age"])
    x["sex"] = np.arange(80) % 2
    y = (x["income"] - x["debt"] + x["sex"] + rng.normal(size=80) > 0.5).astype(int)
    return LogisticRegression(tol=1e-10).fit(x, y), x, y


def explainers():
    names = ["GRAD", "SG-SQ-IG", "GB", "Sobel"]
    return attribution.paper_explainers(names, samples=2, steps=2) | {"x": InputXGradient}


def own_learner(data, seed):
    """Refers to our code in the ways that users' functions do. It is keyed, and never run."""
    x, y = data
    x = roar.impute_linear(x, x[:, 0] > 0.9) + attribution.sobel(None, x) * eraser.patch_groups(
        (8, 8)
    )
    return LogisticRegression().fit(x.reshape(len(x), -1), y), tda.margin, xm.Score


def roar_images(store, function=roar.roar):
    data = digits()
    options = {"fractions": [0, 0.5], "repeats": 1, "without_retraining": True, "store": store}
    recipe = roar.cnn_recipe(data, epochs=1, batch_size=30, device="cpu")
    return function(recipe, data.train, data.test, explainers(), **options, **QUIET)


def least_squares(data, seed):
    """A learner whose key, unlike an estimator's, does not depend on scikit-learn's version."""
    weights = np.linalg.lstsq(data[0], 2.0 * data[1] - 1, rcond=1e-9)[0]
    return lambda x: (x @ weights > 0).astype(int)


class Keyed(nn.Sequential):
    """The same for a module and torch's version."""

    def cache_key(self):
        return [weight.detach().numpy() for weight in self.parameters()]


def roar_table(store, function=roar.roar):
    train, test, maps = roar.sixteen_features(n=60)
    options = {"fractions": [0, 0.25], "repeats": 2, "leak_fractions": [0.25], "store": store}
    return function(least_squares, train, test, maps, fill=0.5, **options, **QUIET)


def road(store):
    x, _ = digits().test.arrays()
    model = Keyed(*cnn())
    y = model(torch.tensor(x).double()).argmax(1).numpy()
    methods = explainers() | {"pixels": x[:, 0]}
    return roar.road(model, (x, y), methods, fractions=[0, 0.3, 0.6], store=store, **QUIET)


def tda_benchmark(store, function=tda.benchmark, **options):
    data = digits()
    recipe = tda.reference_recipe("logistic", (1, 8, 8), 10, epochs=2, lr=0.5, device="cpu")
    methods = {"dot": tda.GradientDot(device="cpu"), "TracIn": tda.TracIn(device="cpu")}
    tasks = [tda.Datamodeling(n_subsets=4), tda.FlippedLabels()]
    pairs = data.train.arrays(), data.test.arrays()
    return function(recipe, *pairs, methods, tasks=tasks, store=store, **options)


def job_keys():
    """Keys of jobs that are too large to train here, and of a user's function."""
    data = digits()
    learners = {
        name: tda.reference_recipe(name, (1, 16, 16), 10, device="cpu")
        for name in ("logistic", "mlp", "lenet", "resnet9")
    }
    learners["resnet50"] = roar.resnet50_recipe(data, "food101", device="cpu")
    learners["own"] = own_learner
    jobs = {name: retrain.Job(each, data.train, data.test) for name, each in learners.items()}
    return {name: retrain.job_key(job) for name, job in jobs.items()}


def eraser_table():
    model, x, _ = lender()
    options = {"ranking": "binary", "fill": "mean", "areas": True, "steps": 4, "control": True}
    return eraser.faithfulness(model, x, (x * model.coef_[0]).round(), **options, **QUIET)


def eraser_images():
    model, x = cnn(), torch.tensor(digits().test.arrays()[0]).double()
    options = {"groups": eraser.patch_groups(x.shape, 2), "fill": "noise", "seed": 3}
    return eraser.faithfulness(model, x, IntegratedGradients(model), **options, **QUIET)


def eraser_one_logit():
    model = seeded(nn.Linear(6, 5), nn.Tanh(), nn.Linear(5, 1))
    x = np.random.default_rng(1).normal(size=(30, 6))
    return eraser.faithfulness(model, x, InputXGradient(model), fill=x[0], **QUIET)


def eraser_text():
    model = make_pipeline(CountVectorizer(), LogisticRegression(tol=1e-10)).fit(TEXTS, [0, 0, 1, 1])
    return eraser.faithfulness(model, TEXTS, "random", fractions=[0.3, 0.6], **QUIET)


def tda_arrays():
    _, x, y = lender()
    train, test = (x[:60].to_numpy(), y[:60].to_numpy()), (x[60:].to_numpy(), y[60:].to_numpy())
    truth = tda.train_subsets(LogisticRegression(tol=1e-10), train, test, n_subsets=6, **QUIET)
    return tda.lds(tda.Similarity()(None, train, test), truth.subsets, truth.outputs.round(2))


def tda_gradients():
    data = digits()
    train, test = data.train.arrays(), data.test.arrays()
    matrix = tda.GradientDot(device="cpu")(cnn(), train, test)
    return tda.class_detection(matrix, train[1], test[1], k=5)


def counterfactuals():
    model, x, _ = lender()
    found = counterfactual.generate(model, x[:12], reference=x, immutable=["sex"])
    return counterfactual.evaluate(model, x[:12], found, reference=x, immutable=["sex"])


def audit():
    model, x, y = lender()
    options = {"attr": "sex", "metric": "fpr", "method": "diff", "threshold": 0.2}
    return feat.audit(model, x, y, permutations=19, **options, **QUIET)


WITH_STORES = [roar_images, roar_table, road]
WITHOUT_STORES = [
    eraser_table, eraser_images, eraser_one_logit, eraser_text, tda_arrays, tda_gradients,
    counterfactuals, audit,
]  # fmt: skip


if __name__ == "__main__":
    import json

    folder = Path(sys.argv[1])
    folder.mkdir()
    for program in WITH_STORES:
        program(folder / "store").save(folder / f"{program.__name__}.json")
    tda_benchmark(folder / "store", **QUIET).save(folder / "tda_benchmark.json")
    for program in WITHOUT_STORES:
        program().save(folder / f"{program.__name__}.json")
    (folder / "keys.json").write_text(json.dumps(job_keys(), indent=0) + "\n")
