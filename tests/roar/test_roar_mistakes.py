"""Input that could be misread is matched up, refused or warned of."""

import numpy as np
import pandas as pd
import pytest
import torch
from captum.attr import Saliency
from PIL import Image
from sklearn.linear_model import LogisticRegression
from torch import nn

from xai_metrics import roar
from xai_metrics.attribution import explain
from xai_metrics.data import load_images

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal([0, 5, -5], size=(80, 3)), columns=list("cab"))
Y = (X["c"] > 0).astype(int)
IMAGES = rng.random((6, 1, 4, 4)).astype("f4")


def curves(test=(X, Y), maps=X, **options):
    options = {"fractions": [0, 0.5], "repeats": 1, "progress": False} | options
    return roar.roar(LogisticRegression(), (X, Y), test, {"m": (X, maps)}, **options)


def test_a_fill_is_matched_by_name():
    assert curves(fill=X.mean().sort_index()).record["settings"]["fill"] == X.mean().tolist()


def test_maps_in_another_row_order_are_refused():
    with pytest.raises(ValueError, match="in another order"):
        curves(maps=X[::-1])


def test_labels_that_no_model_can_predict_are_named():
    with pytest.warns(UserWarning, match=r"labels \[2\], which train lacks"):
        curves(test=(X, Y + 1))
    model = nn.Sequential(nn.Flatten(), nn.Linear(16, 3))
    with pytest.raises(ValueError, match=r"classes, 0 to 2; got \[3\]"):
        roar.road(model, (IMAGES, [1, 2, 3] * 2), {"m": IMAGES})


def test_fractions_that_take_nothing_are_named():
    with pytest.warns(UserWarning, match=r"fractions \[0.1\] take none of the 3"):
        curves(fractions=[0, 0.1])
    with pytest.raises(ValueError, match="leak_fractions must take some"):
        curves(leak_fractions=[0])


@pytest.mark.parametrize("last", [nn.Identity(), nn.Sigmoid()])
def test_one_output_is_two_classes(last):
    model, seen = nn.Sequential(nn.Flatten(), nn.Linear(16, 1), last), []
    images = np.concatenate([IMAGES, -IMAGES]) * 20
    maps = explain(model, images, {"captum": Saliency, "own": lambda m, x, t: seen.append(t) or x})
    assert maps["captum"].shape == images.shape
    assert seen[0].tolist() == (model[:2](torch.tensor(images))[:, 0] > 0).tolist()
    with pytest.raises(TypeError, match="pass Captum's class"):
        roar.roar(LogisticRegression(), (X, Y), (X, Y), {"m": Saliency(model)}, fractions=[0.5])


@pytest.mark.parametrize("names", [("Train", "Test"), ("training", "testing")])
def test_split_folders_are_not_classes(names, tmp_path):
    for split in names:
        for label in "ab":
            (tmp_path / split / label).mkdir(parents=True)
            Image.new("RGB", (4, 4)).save(tmp_path / split / label / "0.png")
    assert load_images(tmp_path, size=4).classes == ("a", "b")
