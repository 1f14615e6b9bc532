"""A model on a GPU gives each family the numbers that it gives on the CPU."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from captum.attr import InputXGradient, IntegratedGradients
from small_models import mlp, tiny_bert

import xai_metrics as xm
from xai_metrics import attribution, counterfactual, eraser, feat
from xai_metrics.retrain import Recipe

pytestmark = pytest.mark.gpu

rng = np.random.default_rng(0)
TABLE = pd.DataFrame(rng.normal(size=(120, 3)), columns=["a", "b", "c"])
IMAGES = rng.normal(size=(5, 3, 8, 8))


def assert_same_on_both(model, score):
    """`score` takes the model and gives a frame."""
    on_gpu, seen = copy.deepcopy(model).cuda(), set()
    on_gpu.register_forward_hook(lambda module, *_: seen.add(next(module.parameters()).device.type))
    pd.testing.assert_frame_equal(score(on_gpu), score(model), atol=1e-7)
    assert seen == {"cuda"}


def cnn():
    layers = torch.nn.Conv2d(3, 4, 3), torch.nn.ReLU(), torch.nn.Flatten()
    return torch.nn.Sequential(*layers, torch.nn.Linear(144, 3))


@pytest.mark.parametrize("fill", ["zero", "mean", "noise"])
def test_attribution_of_image_patches(fill):
    methods = {"IG": IntegratedGradients, "stored": IMAGES**2}
    options = {"metrics": ["deletion_area", "sufficiency"], "fill": fill}
    options["groups"] = eraser.patch_groups((3, 8, 8), 4)

    def score(model):
        return attribution.evaluate(model, IMAGES, methods, **options).to_frame()

    assert_same_on_both(Recipe(cnn).build().double(), score)


def test_every_default_metric_of_images():
    options = {"groups": eraser.patch_groups((3, 8, 8), 4), "regions": IMAGES[:, 0] > 0}

    def score(model):
        found = attribution.evaluate(model, IMAGES, {"own": InputXGradient}, **options)
        assert {"parameter_randomization", "max_sensitivity"} <= set(found.results["own"])
        return found.to_frame()

    assert_same_on_both(Recipe(cnn).build().double(), score)


@pytest.mark.parametrize("method", ["gradient", "integrated_gradients", "occlusion", "attention"])
def test_eraser_of_words(method):
    (bert, tokenizer), texts = tiny_bert(), ["cats sat badly", "dullness is not very fun"]

    def score(model):
        words = eraser.explain_words(model, texts, method=method, tokenizer=tokenizer, steps=3)
        return eraser.faithfulness(model, texts, words, tokenizer=tokenizer).to_frame()

    assert_same_on_both(bert, score)


@pytest.mark.parametrize("method", ["growing_spheres", "wachter"])
def test_counterfactuals(method):
    def score(model):
        found = counterfactual.generate(model, TABLE[:3], reference=TABLE, method=method)
        return counterfactual.evaluate(model, TABLE[:3], found, reference=TABLE).to_frame()

    assert_same_on_both(mlp(3, 2), score)


def test_robustness_of_counterfactuals():
    def score(model):
        found = counterfactual.generate(model, TABLE[:3], reference=TABLE)
        options = {"reference": TABLE, "models": [model], "n_draws": 20}
        return counterfactual.robustness(model, TABLE[:3], found, **options).to_frame()

    assert_same_on_both(mlp(3, 2), score)


def test_a_fairness_audit():
    x, y = TABLE.assign(c=np.arange(120) % 2), (TABLE["a"] > 0).astype(int)
    options = {"attr": "c", "metric": "fpr", "method": "diff", "threshold": 0.1, "permutations": 19}

    def score(model):
        return feat.audit(xm.Model(model, output="logits"), x, y, **options).to_frame()

    assert_same_on_both(mlp(3, 2), score)
