"""Every kind of explanation and of model gives the curves of the plain arrays behind it."""

import warnings
from functools import partial

import lightgbm
import numpy as np
import pytest
import shap
import torch
from captum.attr import InputXGradient, IntegratedGradients
from lime.lime_tabular import LimeTabularExplainer
from pytorch_grad_cam import GradCAM
from pytorch_grad_cam.utils.model_targets import ClassifierOutputTarget
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from torch import nn

import xai_metrics as xm
from xai_metrics import roar
from xai_metrics.core.state import isolated_rng

RNG = np.random.default_rng(0)
X = RNG.normal(size=(60, 4))
Y = 1 * (X @ [2, -1, 1, 0] + RNG.normal(0, 2, 60) > 0)
IMAGES = torch.tensor(RNG.normal(size=(40, 2, 6, 6)), dtype=torch.float32)
OPTIONS = {"fractions": [0.25, 0.5], "progress": False}


def network(classes=3):
    with isolated_rng(0):
        layers = nn.Conv2d(2, 4, 3, padding=1), nn.Tanh(), nn.Flatten()
        return nn.Sequential(*layers, nn.Linear(144, classes)).eval()


def masks(method, x=X, y=Y, trained=None, **options):
    """What is removed from the training rows."""
    seen = []

    def learner(data, seed):
        seen.append(np.isnan(np.asarray(data[0])))
        return lambda x: np.full(len(x), y[0]) if trained is None else trained(np.nan_to_num(x))

    options = {"fractions": [0.5], "repeats": 1, "fill": np.nan, "progress": False} | options
    roar.roar(learner, (x, y), (x, y), {"m": method}, **options)
    return seen[-1].tolist()


def top_half(maps):
    return (maps > np.median(maps.reshape(len(maps), -1), axis=1).reshape(-1, 1)).tolist()


def for_images(model):
    """By name: a method, and the maps that its library gives."""
    target = model(IMAGES).argmax(axis=1)
    x = IMAGES.clone().requires_grad_()
    product = InputXGradient(model).attribute(x, target).detach().numpy()
    integral = IntegratedGradients(model).attribute(x, target=target, n_steps=3).detach().numpy()
    by_class = RNG.normal(size=(*IMAGES.shape, 3))
    return {
        "class": (InputXGradient, product),
        "object": (InputXGradient(model), product),
        "partial": (partial(IntegratedGradients(model).attribute, n_steps=3), integral),
        "with model": (lambda m, x, t: InputXGradient(m).attribute(x.requires_grad_(), t), product),
        "without": (
            lambda inputs, target: InputXGradient(model).attribute(inputs, target),
            product,
        ),
        "class axis": (by_class, by_class[np.arange(40), ..., target]),
        "shap": (shap.Explanation(by_class), by_class[np.arange(40), ..., target]),
        "coarse": (product[:, 0, :3, :3], product[:, 0, :3, :3].repeat(2, 1).repeat(2, 2)),
        "global": (product[0], np.repeat(product[:1], 40, axis=0)),
    }


@pytest.mark.parametrize("name", [*for_images(network()), "grad-cam"])
def test_explanations_of_images(name, tmp_path):
    model = network()
    y = model(IMAGES).argmax(axis=1).numpy()
    if name == "grad-cam":
        method = GradCAM(model, [model[1]])
        maps = method(IMAGES, [ClassifierOutputTarget(label) for label in y])
    else:
        method, maps = for_images(model)[name]
    curves = roar.road(model, (IMAGES, y), {"m": method, "maps": maps}, store=tmp_path, **OPTIONS)
    np.testing.assert_array_equal(curves.row_areas[1], curves.row_areas[2])
    assert masks((method, method), IMAGES, y, model=model) == masks((maps, maps), IMAGES, y)


def test_a_list_of_maps_with_a_channel_axis_for_grey_images():
    grey, y = IMAGES[:, 0].numpy(), np.arange(40) % 2
    assert masks([list(grey[:, None])] * 2, grey, y) == masks((grey, grey), grey, y)


@pytest.mark.parametrize("kind", ["forest", "booster"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_shap_follows_the_prediction_and_never_the_label(kind, tmp_path):
    if kind == "forest":
        model = RandomForestClassifier(5, max_depth=3, random_state=0).fit(X, Y)
    else:
        model = lightgbm.LGBMClassifier(
            n_estimators=30, min_child_samples=3, max_depth=1, verbose=-1
        )
        model.fit(X, Y)
    explainer = shap.TreeExplainer(model)
    stored = explainer(X)
    of_class_1 = stored.values[..., 1] if kind == "forest" else stored.values
    predicted, labelled = (of_class_1 * (2 * c[:, None] - 1) for c in (model.predict(X), Y))
    assert (predicted != labelled).any()
    assert masks(explainer, model=model, store=tmp_path) == masks((predicted, predicted))
    assert masks((stored, stored), model=model) == masks((predicted, predicted))
    names, expected = np.array(["no", "yes"]), masks((predicted, predicted))
    assert masks((stored, stored), y=names[Y], trained=model.predict_proba) == expected
    by_class = np.dstack([-of_class_1, of_class_1])
    assert masks([by_class] * 2, y=names[Y], trained=lambda x: names[model.predict(x)]) == expected
    with pytest.raises(TypeError, match=r"attributions\['m'\] is tied to one model"):
        masks(explainer)


def test_lime_explanations_and_explainers(tmp_path):
    model = LogisticRegression().fit(X, Y)
    lime = LimeTabularExplainer(X, discretize_continuous=False, random_state=0)
    found = [lime.explain_instance(row, model.predict_proba, num_samples=50) for row in X]
    weights = np.array([[w for _, w in sorted(each.local_exp[1])] for each in found])
    expected = top_half(weights * (2 * model.predict(X)[:, None] - 1))
    assert masks((found, found), model=model) == expected
    assert masks((found, found), trained=model.predict_proba) == expected
    x, y = X[:8], Y[:8]
    signed = model.coef_ * X.std(axis=0) * (2 * model.predict(x)[:, None] - 1)
    assert masks(lime, x, y, model=model, store=tmp_path) == top_half(signed)


def test_a_class_axis_is_keyed_by_what_is_picked(tmp_path):
    by_class, model = RNG.normal(size=(60, 4, 2)), LogisticRegression().fit(X, Y)
    task = LogisticRegression(), (X, Y), (X, Y)
    options = OPTIONS | {"repeats": 1, "store": tmp_path}
    roar.roar(*task, {"m": (by_class, by_class)}, model=model, **options)
    picked = by_class[np.arange(60), :, model.predict(X)]
    assert roar.plan(*task, {"m": (picked, picked)}, **options).stored == 4
    assert roar.plan(*task, {"m": (by_class, by_class)}, **options).stored == 2


@pytest.mark.parametrize("form", [np.array, shap.Explanation])
def test_the_model_that_picks_the_class_is_planned_and_keyed(form, tmp_path, monkeypatch):
    by_class = RNG.normal(size=(60, 4, 2))
    options = OPTIONS | {"repeats": 1, "store": tmp_path}

    def call(function, learner, maps):
        return function(learner, (X, Y), (X, Y), {"m": (form(maps), form(maps))}, **options)

    for learner in (LogisticRegression(), LogisticRegression(class_weight={0: 9, 1: 1})):
        with monkeypatch.context() as patch:
            patch.setattr(LogisticRegression, "fit", None)
            assert call(roar.plan, learner, by_class).trainings == 4 + 1
        found = call(roar.roar, learner, by_class)
        picked = by_class[np.arange(60), :, learner.fit(X, Y).predict(X)]
        plain = roar.roar(learner, (X, Y), (X, Y), {"m": (picked, picked)}, **options)
        np.testing.assert_array_equal(found.row_areas, plain.row_areas)
        assert call(roar.plan, learner, by_class).stored == 4
        assert call(roar.plan, learner, by_class * [1, -1]).stored == 2


def test_a_function_explains_a_function_on_arrays_though_the_rows_are_tensors():
    model, seen = network(), set()
    y = model(IMAGES).argmax(axis=1).numpy()

    def function(x):
        return model(torch.as_tensor(x)).detach()

    def method(model, x, target):
        seen.add((type(x), type(target)))
        return x.astype(float)

    curves = roar.road(function, (IMAGES, y), {"m": method, "maps": IMAGES}, **OPTIONS)
    np.testing.assert_array_equal(curves.row_areas[1], curves.row_areas[2])
    assert masks(method, IMAGES, y, trained=function) == masks((IMAGES, IMAGES), IMAGES, y)
    assert seen == {(np.ndarray, np.ndarray)}


@pytest.mark.parametrize("vector", [np.array([1, 4, 2, 3]), [1, 4, 2, 3], ([1, 4, 2, 3],) * 2])
def test_one_global_vector(vector):
    assert masks(vector) == [[False, True, False, True]] * 60


def test_a_bare_column_is_a_guess_unless_it_is_stated_or_was_trained_here():
    model = network(1)
    test = IMAGES, 1 * (model(IMAGES)[:, 0] > 0).numpy()
    methods, options = {"m": InputXGradient}, {"fractions": [0, 0.5], "progress": False}
    with pytest.warns(UserWarning, match="a guess") as caught:
        guessed = roar.road(model, test, methods, **options)
    with pytest.warns(UserWarning, match="a guess"):
        retrained = roar.roar(LogisticRegression(), test, test, methods, model=model, **options)
    assert len(caught) == 1 and guessed.runs["accuracy"][0] == 1
    for result in (guessed, retrained, xm.compare(guessed)):
        assert any("a guess" in line for line in result.summary())
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        stated = roar.road(xm.Model(model, output="logits"), test, methods, **options)
        trained = roar.roar(
            lambda data, seed: network(1), test, test, methods, repeats=1, **options
        )
    assert stated.runs.equals(guessed.runs)
    assert "guess" not in " ".join(stated.summary() + trained.summary())


def test_a_regressor_is_refused():
    flat, y = IMAGES.reshape(40, -1).numpy(), np.arange(40) % 2
    with pytest.raises(ValueError, match="model must make decisions, but it is a regressor"):
        roar.road(LinearRegression().fit(flat, y), (IMAGES, y), {"m": IMAGES})
    with pytest.raises(ValueError, match="model must make decisions, but it is a regressor"):
        masks((X, X), model=LinearRegression().fit(X, Y))
    with pytest.raises(ValueError, match="output='values'"), pytest.warns(match="a guess"):
        masks((X, X), model=lambda x: 100 + x[:, 0])


@pytest.mark.parametrize("stated", [False, True])
def test_a_threshold_decides(stated, tmp_path):
    x, y, seen = X.reshape(60, 2, 2), Y, []
    plain = LogisticRegression().fit(X, y)
    model = FixedThresholdClassifier(LogisticRegression(), threshold=0.8).fit(X, y)
    decided = model.predict(X)
    model = xm.Model(plain, threshold=0.8) if stated else model
    methods = {"m": lambda model, x, target: seen.append(target) or x}
    options = {"fractions": [0], "store": tmp_path, "progress": False}
    assert roar.road(plain, (x, y), methods, **options).runs["accuracy"][0] == plain.score(X, y)
    curves = roar.road(model, (x, y), methods, **options)
    assert curves.runs["accuracy"][0] == np.mean(decided == y) != plain.score(X, y)
    assert seen[-1].tolist() == decided.tolist()
    options |= {"model": model, "without_retraining": True, "repeats": 1}
    fixed = roar.roar(LogisticRegression(), (X, y), (X, y), methods, **options).not_retrained
    assert fixed["accuracy"][0] == np.mean(decided == y)
