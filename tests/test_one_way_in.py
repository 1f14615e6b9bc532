"""Each kind of model, rows and explanation, through every function that takes it.

A pair that has no meaning must be refused by the argument's name. guides/own_model lists those.
"""

from functools import partial
from itertools import product

import kinds
import numpy as np
import pandas as pd
import pytest
import torch
from kinds import COLUMNS, LABELS, TRAIN, A, X, Y, images
from lime.lime_tabular import LimeTabularExplainer
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from small_models import plain_loop

import xai_metrics as xm
from xai_metrics import attribution, counterfactual, eraser, feat, roar, tda

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
QUIET = {"progress": False}
PROPOSED = np.c_[-X[:, :8], X[:, 8:]]


def top(maps, count):
    return (-maps.reshape(len(maps), -1)).argsort(1).argsort(1) < count


def table(x):
    return pd.DataFrame(x, columns=COLUMNS)


def faithfulness(model, x=X, maps=A, **options):
    scores = eraser.faithfulness(model, x, maps, fractions=[0.25], batch_size=13, **options)
    return scores["comprehensiveness"].samples


def evaluate(model, x=X, maps=A, **options):
    metrics = partial(attribution.comprehensiveness, fractions=[0.25])
    result = attribution.evaluate(model, x, {"a": maps}, metrics=metrics, fill=0, **options)
    return result.results["a"]["comprehensiveness"].samples


def audit(model, x=None):
    options = {
        "attr": "c15",
        "metric": "pr",
        "method": "diff",
        "threshold": 0.1,
        "permutations": 19,
    }
    return feat.audit(model, table(X) if x is None else x, None, **options).to_frame()["observed"]


def success(model, form=np.array):
    scores = counterfactual.evaluate(model, form(X), form(PROPOSED), reference=form(TRAIN))
    return scores["success_rate"].samples


def road(model, test=None, maps=None):
    test, maps = test or (images(X), Y), images(A) if maps is None else maps
    curves = roar.road(
        model, test, {"a": maps}, fractions=[0, 0.25], noise=0, batch_size=13, **QUIET
    )
    return curves.to_frame().query("method == 'a'")["accuracy"]


def run_roar(model, train=(X, Y), maps=(A, A), learner=None):
    options = {"fractions": [0, 0.25], "repeats": 1, "fill": 0, "without_retraining": True}
    learner = learner or LogisticRegression()
    return roar.roar(learner, train, train, {"a": maps}, model=model, **options, **QUIET)


def not_retrained(model, **options):
    return run_roar(model, **options).not_retrained.query("method == 'a'")["accuracy"]


def falls(known, x=X, maps=A):
    columns = None if known.decide is None or known.output(X).shape[1] == 1 else known.decide(X)
    return plain_loop(known.output, x.reshape(len(x), -1), maps, 4, columns=columns)


def accuracies(known, altered):
    return [np.mean(known.decide(x) == Y) for x in (X, altered.reshape(len(X), -1))]


def imputed(maps=A):
    return roar.impute_linear(images(X), top(maps, 4).reshape(-1, 4, 4), noise=0)


def rates(known):
    return pd.Series(known.decide(X)).groupby(X[:, 15]).mean()


def flipped(known):
    return known.decide(X) != known.decide(PROPOSED)


# A function, what it needs of a model, and what it should give.
BY_MODEL = {
    "faithfulness": (faithfulness, "output", falls),
    "evaluate": (evaluate, "output", falls),
    "audit": (audit, "decide", rates),
    "counterfactual.evaluate": (success, "decide", flipped),
    "road": (road, "decide", lambda known: accuracies(known, imputed())),
    "roar": (not_retrained, "decide", lambda known: accuracies(known, X * ~top(A, 4))),
}


@pytest.mark.parametrize("function", BY_MODEL)
@pytest.mark.parametrize("kind", kinds.MODELS)
def test_each_kind_of_model(kind, function):
    known, (call, needs, by_hand) = kinds.model(kind), BY_MODEL[function]
    before = TRAIN.copy()
    if getattr(known, needs) is None:
        with pytest.raises((TypeError, ValueError), match=r"\bmodel\b"):
            call(known.model)
    else:
        np.testing.assert_allclose(call(known.model), by_hand(known), atol=known.atol)
    assert (before == TRAIN).all()


@pytest.mark.parametrize("kind", kinds.MODELS)
def test_counterfactuals_are_generated_for_each_kind_of_model(kind):
    known = kinds.model(kind)
    if known.decide is None:
        with pytest.raises((TypeError, ValueError), match=r"\bmodel\b"):
            counterfactual.generate(known.model, X[:6], reference=TRAIN)
        return
    found = counterfactual.generate(known.model, X[:6], reference=TRAIN).to_frame()
    assert (known.decide(found.iloc[:, -16:].to_numpy(float)) != known.decide(X[:6])).all()


@pytest.mark.parametrize("kind", [k for k in kinds.MODELS if k not in ("tuple", "unstated score")])
def test_an_explainer_is_asked_for_each_kind_of_models_own_decision(kind):
    def spy(model, x, target):
        asked.append(target)
        return np.ones(x.shape)

    known, asked = kinds.model(kind), []
    attribution.explain(known.model, X, {"spy": spy})
    if known.output is not None and known.output(X).shape[1] == 1:
        assert asked == [None]
    else:
        np.testing.assert_array_equal(
            asked[0], (known.decide or (lambda x: known.output(x).argmax(1)))(X)
        )


GRADIENTS = ["module", "log-softmax", "one logit", "squeezed", "pooled", "named logits", "float16"]


@pytest.mark.parametrize("kind", [*GRADIENTS, "softmax", "tuple", "scikit-learn", "lightgbm, raw"])
def test_gradient_dot_of_each_kind_of_model(kind):
    known, explainer = kinds.model(kind), tda.GradientDot(batch_size=13)
    if kind not in GRADIENTS:
        with pytest.raises((TypeError, ValueError), match=r"\bmodel\b"):
            explainer(known.model, (X, Y), (X, Y))
        return
    errors = kinds.expit(kinds.logit(X)) - Y
    wanted = 2 * np.outer(errors, errors) * (X @ X.T)
    np.testing.assert_allclose(explainer(known.model, (X, Y), (X, Y)), wanted, atol=50 * known.atol)


class Picky:
    """The logistic model, which notes the type of the rows that it is given."""

    def __init__(self):
        self.types = set()

    def __call__(self, x):
        self.types.add(type(x))
        return kinds.Known(None).output(x.toarray() if sparse.issparse(x) else x)

    def learner(self, data, seed):
        self.types.add(type(data[0] if isinstance(data, tuple) else data[0][0]))
        return Picky()


def pair(form, x):
    rows = form(x)
    return rows if isinstance(rows, kinds.TensorDataset | kinds.DataLoader) else (rows, Y)


def margins(model, form):
    data = pair(form, X)
    return tda.train_subsets(model.learner, data, data, n_subsets=2, **QUIET).outputs[0, 0]


PLAIN = kinds.Known(None)
TABLES = {"array", "tensor", "pandas", "polars", "sparse"}
FLAT = [kinds.ROWS[kind] for kind in ("pandas", "polars", "sparse")]
# A function of a model and of a way to make rows, the kinds that it takes, and what it should give.
BY_ROWS = {
    "faithfulness": (lambda m, form: faithfulness(m, form(X)), set(kinds.ROWS), falls(PLAIN)),
    "evaluate": (lambda m, form: evaluate(m, form(X)), set(kinds.ROWS), falls(PLAIN)),
    "audit": (lambda m, form: audit(m, form(X)), {"pandas", "polars"}, rates(PLAIN)),
    "counterfactual.evaluate": (success, TABLES, flipped(PLAIN)),
    "road": (
        lambda m, form: road(m, pair(form, X if form in FLAT else images(X))),
        {"array", "tensor", "dataset"},
        accuracies(PLAIN, imputed()),
    ),
    "roar": (
        lambda m, form: not_retrained(m, train=pair(form, X), learner=m.learner),
        TABLES | {"dataset"},
        accuracies(PLAIN, X * ~top(A, 4)),
    ),
    "train_subsets": (margins, TABLES | {"dataset"}, kinds.logit(X) * (2 * Y - 1)),
}


@pytest.mark.parametrize("function", BY_ROWS)
@pytest.mark.parametrize("kind", kinds.ROWS)
def test_each_kind_of_rows(kind, function):
    (call, takes, wanted), model, form = BY_ROWS[function], Picky(), kinds.ROWS[kind]
    if kind not in takes:
        with pytest.raises((TypeError, ValueError), match=r"\b(x|factuals|train|test)\b"):
            call(model, form)
        return
    np.testing.assert_allclose(call(model, form), wanted, atol=1e-6)
    if kind in TABLES:
        assert model.types == {type(form(X))}


@pytest.mark.parametrize("function", [faithfulness, evaluate])
@pytest.mark.parametrize("kind", ["pandas", "polars"])
def test_codes_categories_and_missing_values_reach_a_booster_intact(kind, function):
    frame = table(TRAIN).iloc[:, :2].mask(lambda f: f > 1.5)
    frame["town"] = pd.Categorical(
        np.array(["b", "a", "c"])[(TRAIN[:, 2:4] > 0).sum(1)], ["c", "b", "a"]
    )
    frame["branch"] = 3 * (TRAIN[:, 4] > -0.5) + (TRAIN[:, 5] > 0.5)
    options = {"n_estimators": 9, "n_jobs": 1, "verbose": -1, "min_data_per_group": 5}
    model = kinds.lightgbm.LGBMClassifier(**options)
    model.fit(frame, (frame["town"] == "b") ^ (frame["branch"] == 4), categorical_feature=[2, 3])
    given, seen = frame if kind == "pandas" else kinds.pl.from_pandas(frame), []

    class Spy(type(model)):
        def predict_proba(self, x, **options):
            seen.append(x)
            return super().predict_proba(x if kind == "pandas" else x.to_pandas(), **options)

    without = frame.assign(town=frame["town"].mode()[0], branch=3).astype(frame.dtypes)
    wanted = (model.predict_proba(frame) - model.predict_proba(without))[:, 1]
    model.__class__, options = Spy, {"fill": "mean", "target": True}
    if function is faithfulness:
        score = eraser.faithfulness(model, given, [0, 1, 2, 3], fractions=[0.5], **options)
    else:
        metric = partial(attribution.comprehensiveness, fractions=[0.5])
        score = attribution.evaluate(
            model, given, {"a": [0, 1, 2, 3]}, metrics=metric, **options
        ).results["a"]
    np.testing.assert_allclose(score["comprehensiveness"].samples, wanted)
    assert abs(wanted).max() > 0.1 and seen[0].equals(given)
    assert all(list(x.dtypes) == list(given.dtypes) for x in seen)


def test_a_function_that_was_written_for_arrays_keeps_working():
    def model(x):
        return torch.from_numpy(x).float() @ torch.tensor(np.c_[-kinds.W, kinds.W] / 2).float()

    with pytest.warns(UserWarning, match="given NumPy arrays"):
        np.testing.assert_array_equal(success(model, torch.tensor), flipped(PLAIN))
    with pytest.warns(UserWarning, match="given NumPy arrays"):
        np.testing.assert_allclose(
            faithfulness(model, kinds.ROWS["polars"](X)), falls(PLAIN), atol=1e-6
        )


def retrained(net, x, given):
    maps = (given, given) if not callable(given) and not hasattr(given, "attribute") else given
    return run_roar(net, (x, Y), maps).to_frame()["accuracy"]


# A function of a network, rows and an explanation.
BY_EXPLANATION = {
    "faithfulness": faithfulness,
    "evaluate": evaluate,
    "road": lambda net, x, given: road(net, (x, Y), given),
    "roar": retrained,
    "explain": lambda net, x, given: attribution.explain(net, x, {"a": given})["a"],
}


PAIRS = set(product(kinds.EXPLANATIONS, BY_EXPLANATION))
PAIRS -= {*product(kinds.STORED, ["explain"]), *product(kinds.NEED_TABLES, ["road"])}


@pytest.mark.parametrize(("kind", "function"), sorted(PAIRS))
def test_each_kind_of_explanation(kind, function):
    x = images(X) if kind in kinds.NEED_IMAGES or function == "road" else X
    net, call = kinds.Net(first=torch.nn.Flatten(0, 0)), BY_EXPLANATION[function]
    given, plain = kinds.EXPLANATIONS[kind](net, x)
    found = call(net, x, given)
    wanted = plain.reshape(found.shape) if function == "explain" else call(net, x, plain)
    np.testing.assert_allclose(found, wanted, atol=1e-6)
    if function in ("faithfulness", "evaluate") and kind != "Grad-CAM":  # whose zeros are ties
        np.testing.assert_allclose(found, falls(PLAIN, x, plain), atol=1e-6)


@pytest.mark.parametrize("function", ["faithfulness", "evaluate", "roar"])
def test_a_lime_explainer(function):
    weights, x = np.r_[8.0, 6, 4, 3, np.zeros(12)] / 20, X[:8]
    model = xm.Model(lambda rows: 3 + rows @ weights, output="logits")  # always class 1
    explainer = LimeTabularExplainer(TRAIN, discretize_continuous=False)
    if function == "roar":
        found, wanted = (run_roar(model, (x, Y[:8]), m).to_frame() for m in (explainer, weights))
        pd.testing.assert_frame_equal(found, wanted)
    else:
        wanted = kinds.expit(3 + x @ weights) - kinds.expit(3)
        np.testing.assert_allclose(BY_EXPLANATION[function](model, x, explainer), wanted)


@pytest.mark.parametrize("kind", ["Captum object", "SHAP explainer", "function of the inputs"])
def test_roar_refuses_an_explainer_of_another_model(kind):
    given, _ = kinds.EXPLANATIONS[kind](kinds.Net(), X)
    with pytest.raises(TypeError, match=r"attributions\['a'\]"):
        roar.roar(LogisticRegression(), (TRAIN, LABELS), (X, Y), {"a": given})
