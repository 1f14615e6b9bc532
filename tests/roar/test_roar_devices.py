"""Explaining and ranking on a GPU, real or pretend, and on an executor's workers."""

import multiprocessing
import warnings
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import nullcontext
from copy import deepcopy

import numpy as np
import pytest
import torch
from captum.attr import InputXGradient
from pretend_gpu import pretend_gpu
from scipy import stats

from xai_metrics import retrain, roar
from xai_metrics.attribution import explain, paper_explainers
from xai_metrics.attribution.on_device import gradient_batch_size, normal_like, rank_on_device
from xai_metrics.attribution.ranking import ENSEMBLE_NOISE, keyed_normal, rank_rows
from xai_metrics.core.predictors import Predictor
from xai_metrics.data import load_images
from xai_metrics.roar import explained
from xai_metrics.roar.masks import RankFile
from xai_metrics.roar.rankings import Rankings, missing_parts
from xai_metrics.roar.splits import Split

X = np.random.default_rng(0).random((7, 3, 4, 4))
METHODS = paper_explainers(["Sobel", "GB", "IG", "SG-SQ-GRAD", "VAR-GRAD"], samples=3, steps=2)


@pytest.fixture(params=["pretend", pytest.param("real", marks=pytest.mark.gpu)])
def cuda(request):
    with nullcontext() if request.param == "real" else pretend_gpu():
        yield


def network():
    def layers():
        first = torch.nn.Flatten(), torch.nn.Linear(48, 16), torch.nn.ReLU()
        return torch.nn.Sequential(*first, torch.nn.Tanh(), torch.nn.Linear(16, 3))

    return retrain.Recipe(layers, precision="float64").build()


def ranks_of(model, folder, unit="value", batch_size=None, methods=METHODS):
    rankings = Rankings(Split((X, np.zeros(len(X))), "train"), methods, unit, 0)
    rankings.locate(folder, [], None)
    rankings.compute(lambda: Predictor(model), batch_size, False)
    files = rankings.files.items()
    return rankings.seed, {name: np.fromfile(f.path, f.record)["levels"] for name, f in files}


@pytest.mark.parametrize("n", [1, 50, 5000])
def test_a_gpu_breaks_ties_as_the_host_does(cuda, n):
    scores = np.random.default_rng(n).choice([-1.5, -0.0, 0.0, 1e-300, 2.0], (3, n))
    rows = [0, 2**31, 5]
    found = rank_on_device(torch.from_numpy(scores).cuda(), rows=rows, seed=9).cpu()
    np.testing.assert_array_equal(found, rank_rows(scores, rows=rows, seed=9))


def test_a_gpus_noise_is_normal(cuda):
    noise = normal_like(torch.zeros(4, 5000).cuda(), rows=range(4), seed=0, stream=3).cpu()
    assert stats.kstest(noise.ravel(), "norm").pvalue > 0.01
    assert abs(np.corrcoef(noise) - np.eye(4)).max() < 0.05


def test_ensembles_on_a_gpu_match_a_plain_loop(cuda):
    model, gradients = network(), []
    target = model(torch.from_numpy(X)).argmax(1)
    sigma = 0.15 * np.ptp(X, axis=(1, 2, 3), keepdims=True)
    for copy in range(3):
        noise = keyed_normal(X.shape, start=0, seed=4, stream=ENSEMBLE_NOISE + copy)
        x = torch.from_numpy(X + sigma * noise).requires_grad_()
        gradients.append(torch.autograd.grad(model(x)[range(7), target].sum(), x)[0].numpy())
    maps = explain(model.cuda(), X, METHODS, seed=4)
    np.testing.assert_allclose(maps["SG-SQ-GRAD"], np.square(gradients).mean(0), atol=1e-7)
    np.testing.assert_allclose(maps["VAR-GRAD"], np.var(gradients, axis=0), atol=1e-7)


@pytest.mark.parametrize(("unit", "batch_size"), [("value", None), ("value", 3), ("pixel", 2)])
def test_a_gpu_ranks_its_maps_as_the_host_would_in_any_batch(cuda, tmp_path, unit, batch_size):
    model = network().cuda()
    seed, found = ranks_of(model, tmp_path / "gpu", unit, batch_size)
    for name, maps in explain(model, X, METHODS, seed=seed).items():
        scores = (maps.sum(1) if unit == "pixel" else maps).reshape(7, -1)
        np.testing.assert_array_equal(found[name].reshape(7, -1), rank_rows(scores, seed=seed))
    on_cpu = ranks_of(network(), tmp_path / "cpu", unit)[1]
    for name in ("random", "Sobel", "GB", "IG"):
        np.testing.assert_array_equal(found[name], on_cpu[name])


def test_gradients_that_are_not_finite_are_refused_on_a_gpu(cuda, tmp_path):
    class Kinked(torch.nn.Sequential):
        def forward(self, x):
            return super().forward(x + (x - x).abs().sqrt())

    with pytest.raises(ValueError, match="attributions of 'GRAD' must be finite"):
        ranks_of(Kinked(*network()).cuda(), tmp_path, methods=paper_explainers(["GRAD"]))


def test_only_ranks_come_back_and_no_noise_goes_up(tmp_path):
    with pretend_gpu() as gpu:
        model = network().cuda()
        gpu.reset()
        ranks_of(model, tmp_path, methods=paper_explainers(["VAR-GRAD"], samples=10))
    assert max(wait.bytes for wait in gpu.waits) == 4 * X.size
    assert gpu.uploaded_bytes < 3 * X.nbytes  # the rows and the control's scores


def test_the_batch_follows_the_memory_and_the_model():
    def size(memory, width):
        layers = torch.nn.Linear(4, width), torch.nn.ReLU(), torch.nn.Linear(width, 2)
        with pretend_gpu(memory=memory):
            return gradient_batch_size(torch.nn.Sequential(*layers).cuda(), torch.ones(1, 4).cuda())

    assert [size(2**24, 10_000), size(2**26, 10_000), size(2**24, 40_000)] == [64, 256, 16]
    assert size(1000, 10_000) == 1


def test_only_noisy_rankings_have_another_key_on_a_gpu(tmp_path):
    def ranks_written(model):
        before = set(tmp_path.rglob("*.ranks"))
        options = {"fractions": [0], "store": tmp_path, "progress": False}
        roar.road(model, (X, np.arange(7) % 3), METHODS, **options)
        return len(set(tmp_path.rglob("*.ranks")) - before)

    assert ranks_written(model := network()) == 6
    with pretend_gpu():
        assert ranks_written(deepcopy(model).cuda()) == 2


def test_ranges_that_workers_never_reached_are_missing_and_not_damaged(tmp_path):
    split = Split((np.zeros((3000, 2)), np.zeros(3000)), "train")
    file = RankFile(tmp_path, "key", 3000, (2,))
    file.write(np.arange(1100, 2200), np.tile([0, 1], (1100, 1)))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        parts = list(missing_parts(split, {"m": file}, 100))
    assert [part.rows for part in parts] == [range(1100), range(2200, 3000)]


def digits_task(methods, device="cpu"):
    data = load_images("digits", n_train=40, n_test=20)
    return roar.cnn_recipe(data, epochs=1, device=device), data.train, data.test, methods


OPTIONS = {"fractions": [0.5], "repeats": 1, "train_masks": "random", "progress": False}


def test_workers_explain_and_give_the_same_ranks(tmp_path):
    callers = []

    def mine(model, x, target):
        callers.append(len(x))
        return x

    ours = paper_explainers(["Sobel", "SG-GRAD"], samples=2) | {"captum": InputXGradient}
    task = digits_task(ours | {"mine": mine}, "cpu")
    options = OPTIONS | {"without_retraining": True, "batch_size": 16}
    here = roar.roar(*task, store=tmp_path / "here", **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("xai_metrics.attribution.estimators._base", None)  # only in this process
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            there = roar.roar(*task, store=tmp_path / "there", executor=pool, **options)
    assert there.runs.equals(here.runs) and there.not_retrained.equals(here.not_retrained)
    a, b = (
        {path.name: path.read_bytes() for path in (tmp_path / side).rglob("*.ranks")}
        for side in ("here", "there")
    )
    assert a == b and len(a) == 10 and callers == [16, 16, 8, 16, 4] * 2


def test_a_recipes_device_is_where_it_is_explained(cuda):
    task = digits_task(paper_explainers(["VAR-GRAD"], samples=2), "cuda")
    options = OPTIONS | {"without_retraining": True}
    here = roar.roar(*task, **options)
    with ThreadPoolExecutor(1) as pool:
        there = roar.roar(*task, executor=pool, **options)
    assert there.runs.equals(here.runs) and there.not_retrained.equals(here.not_retrained)
    assert next(roar.explained_model(*task[:2]).parameters()).is_cuda


def test_an_explainer_that_cannot_reach_the_workers_gpu_is_named_in_the_plan(monkeypatch):
    monkeypatch.setattr(explained, "best_device", lambda executor: "cuda")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    task = digits_task(paper_explainers(["GRAD"]) | {"mine": lambda model, x, target: x}, "auto")
    with ThreadPoolExecutor(1) as pool, pytest.warns(UserWarning, match="has no GPU") as caught:
        roar.plan(*task, executor=pool)
    assert ["'mine'" in str(warning.message) for warning in caught] == [True]
