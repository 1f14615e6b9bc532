"""Training-data attribution on a GPU."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn

from xai_metrics import tda
from xai_metrics.retrain import Job, Recipe, fit

pytestmark = pytest.mark.gpu

rng = np.random.default_rng(0)
Y = np.arange(60) % 3
X = rng.normal(size=(60, 3, 16, 16)) + 2 * np.eye(3)[Y][..., None, None]  # a channel per class
TRAIN, TEST = (X[:48], Y[:48]), (X[48:], Y[48:])
EXPLAINERS = {
    "dot": tda.GradientDot,
    "cosine": tda.GradientCosine,
    "exact": tda.Influence,
    "ekfac": partial(tda.Influence, curvature="ekfac"),
    "TRAK": partial(tda.TRAK, dimensions=8),
    "similarity": tda.Similarity,
}


def small_cnn():
    body = nn.Conv2d(3, 4, 3, 2), nn.BatchNorm2d(4), nn.Tanh(), nn.MaxPool2d(3), nn.Flatten()
    return nn.Sequential(*body, nn.Linear(16, 3))


@pytest.mark.parametrize("name", EXPLAINERS)
def test_float64_matches_the_cpu(name):
    model = Recipe(small_cnn).build().double()
    ours, cpu = (EXPLAINERS[name](device=device) for device in ("cuda", "cpu"))
    np.testing.assert_allclose(ours(model, TRAIN, TEST), cpu(model, TRAIN, TEST), atol=1e-8)
    found, expected = (each.self_influence(model, TRAIN) for each in (ours, cpu))
    np.testing.assert_allclose(found, expected, atol=1e-8)
    assert next(model.parameters()).device.type == "cpu"


@pytest.mark.parametrize("explainer", [tda.KNNShapley(), tda.TrainingLoss()])
def test_the_values_of_a_model_on_the_gpu_match_the_cpu(explainer):
    model = Recipe(small_cnn).build().double()
    expected = explainer.values(model, TRAIN, TEST)
    np.testing.assert_allclose(explainer.values(model.cuda(), TRAIN, TEST), expected, atol=1e-8)


def test_trak_of_resnet9_repeats_to_the_last_bit():
    model = tda.reference_recipe("resnet9", (3, 4, 4), 3).build()
    train = X[:3, :, :4, :4], Y[:3]
    first, second = (
        tda.TRAK(dimensions=2, device="cuda").self_influence(model, train) for _ in "12"
    )
    assert np.array_equal(first, second) and np.ptp(first) > 0


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(16, 4, 2, batch_first=True, dropout=0.5), nn.Linear(4, 3)

    def forward(self, x):
        return self.head(self.lstm(x[:, 0, :3])[0][:, -1])


def test_a_recurrent_model_has_gradients_without_dropout():
    model, train = Recipe(Recurrent).build().double(), (X[:5], Y[:5])
    found = tda.GradientDot(device="cuda").self_influence(model, train)
    np.testing.assert_allclose(found, tda.GradientDot(device="cpu").self_influence(model, train))


def test_tail_patch_matches_the_cpu_and_survives_a_wrong_token():
    model = Recipe(lambda: nn.Sequential(nn.Embedding(6, 4), nn.Linear(4, 6))).build().double()
    patch = partial(tda.tail_patch, attributions=[[1, 0]], test_tokens=[[1, 2, 3]], k=1)
    on_gpu = copy.deepcopy(model).cuda()
    with pytest.raises(ValueError, match="vocabulary"):
        patch(on_gpu, train_tokens=[[1, 6], [4, 5]])
    found, expected = (patch(m, train_tokens=[[1, 2], [4, 5]]).value for m in (on_gpu, model))
    assert found == pytest.approx(expected)


def test_a_benchmark_of_stacked_lenets_finds_the_class(tmp_path):
    recipe = tda.reference_recipe("lenet", (3, 16, 16), 3, batch_size=16, stack=4, device="cuda")
    explainers = {"TracIn": tda.TracIn(checkpoints=2), "cosine": tda.GradientCosine()}
    tasks = [tda.Datamodeling(n_subsets=4), tda.SameClass()]
    results = tda.benchmark(recipe, TRAIN, TEST, explainers, tasks=tasks, store=tmp_path)
    assert results["checks"].to_frame()["learned"].all()
    assert results["same_class"].results["cosine"]["class_detection"].value > 0.8


class Sentences(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.each, self.head = nn.Embedding(9, 4), nn.Linear(4, 4), nn.Linear(4, 2)
        self.gru = nn.GRU(4, 4, batch_first=True)

    def forward(self, input_ids, attention_mask):
        states = self.each(self.gru(self.words(input_ids))[0]).tanh()
        return self.head((states * attention_mask[..., None]).sum(1))


ROWS = [{"input_ids": rng.integers(1, 9, 2 + i % 3).tolist(), "label": i % 2} for i in range(7)]


@pytest.mark.filterwarnings("ignore:curvature='ekfac' covers")
@pytest.mark.parametrize("name", ["dot", "exact", "ekfac"])
@pytest.mark.parametrize("loss", [None, nn.CrossEntropyLoss()])
def test_dict_rows_and_saved_weights_match_the_cpu(name, loss):
    model, earlier = (Recipe(Sentences).build(seed).double() for seed in (0, 1))
    models = [earlier.state_dict(), model.cuda()]
    ours, cpu = (EXPLAINERS[name](device=device, loss=loss) for device in ("cuda", "cpu"))
    np.testing.assert_allclose(ours(models, ROWS, ROWS), cpu(models, ROWS, ROWS), atol=1e-7)


def test_a_recipe_trains_on_dict_rows_as_on_the_cpu():
    recipes = (Recipe(Sentences, epochs=2, precision="float64", device=d) for d in ("cuda", "cpu"))
    torch.testing.assert_close(*(fit(Job(recipe, ROWS)).state_dict() for recipe in recipes))
