"""Where the explainers run: on a pretend GPU, on Apple's, and on a cluster's workers."""

import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context

import numpy as np
import pandas as pd
import pytest
import torch
from pretend_gpu import pretend_gpu
from torch import nn
from torch.utils.data import TensorDataset

from xai_metrics import tda
from xai_metrics.retrain import Recipe

rng = np.random.default_rng(0)
X = rng.normal(size=(46, 6)).astype("f4")
Y = X[:, :3].argmax(1)
TRAIN, TEST = (X[:30], Y[:30]), (X[30:], Y[30:])
EXPLAINERS = {
    "cosine": tda.GradientCosine,
    "TracIn": partial(tda.TracIn, checkpoints=2),
    "exact": tda.Influence,
    "ekfac": partial(tda.Influence, curvature="ekfac"),
    "TRAK": partial(tda.TRAK, dimensions=4),
    "similarity": tda.Similarity,
}


def network():
    body = nn.Conv1d(1, 2, 3), nn.Tanh(), nn.Flatten()
    return nn.Sequential(nn.Unflatten(1, (1, 6)), *body, nn.Linear(8, 3))


RECIPE = tda.reference_recipe("logistic", (6,), 3, epochs=2, lr=2.0, device="cpu")
MODEL = Recipe(network).build()


@pytest.mark.parametrize("name", EXPLAINERS)
def test_ranges_of_rows_give_what_the_whole_gives(name, monkeypatch):
    model, explainer = Recipe(network).build().double(), EXPLAINERS[name](device="cpu")
    expected = explainer(model, TRAIN, TEST), explainer.self_influence(model, TRAIN)
    monkeypatch.setattr("xai_metrics.tda.ranges.RANGE_ROWS", 13)
    for train in (TRAIN, TensorDataset(*map(torch.tensor, TRAIN))):
        np.testing.assert_allclose(explainer(model, train, TEST), expected[0], atol=1e-12)
        np.testing.assert_allclose(explainer.self_influence(model, train), expected[1])


@pytest.mark.parametrize("device", ["cuda:1", "mps"])
@pytest.mark.parametrize("name", EXPLAINERS)
def test_a_device_gives_the_numbers_of_the_cpu_by_ordered_sums(name, device):
    expected = EXPLAINERS[name](device="cpu")(MODEL, TRAIN, TEST)
    with pretend_gpu(count=2) as gpu:
        found = EXPLAINERS[name](device=device)(MODEL, TRAIN, TEST)
    np.testing.assert_array_equal(found, expected)
    assert {used.partition(":0")[0] for used in gpu.operations} == {device}
    assert not gpu.unordered_sums


def test_more_batches_wait_for_no_more_values():
    def waits(batch_size):
        with pretend_gpu() as gpu:
            tda.TRAK(dimensions=4, batch_size=batch_size)(MODEL, TRAIN, TEST)
        return len(gpu.waits) + sum(upload.blocking for upload in gpu.uploads)

    assert waits(5) == waits(30)


def test_more_memory_saves_passes_over_the_training_rows():
    def passes(memory):
        with pretend_gpu(memory=memory) as gpu:
            tda.GradientDot(batch_size=4)(MODEL, TRAIN, TEST)
        streamed = [u.bytes for u in gpu.uploads if not u.blocking]
        return sum(streamed) // (TRAIN[0].nbytes + TRAIN[1].nbytes)

    assert passes(2**30) == 1 < passes(2**12)


def test_a_missing_gpu_is_noticed_before_training_unless_all_is_stored(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    arguments = RECIPE, TRAIN, TEST, {"dot": tda.GradientDot(device="cuda")}
    run = partial(tda.benchmark, *arguments, tasks=[tda.SameClass()], store=tmp_path)
    with pytest.raises(ValueError, match=r"'dot' cannot run.*finds 0 CUDA GPUs"):
        run()
    assert not any(tmp_path.iterdir())
    with pretend_gpu():
        expected = run()
    pd.testing.assert_frame_equal(run().to_frame(), expected.to_frame())


@pytest.mark.skipif(sys.platform != "linux", reason="forked workers inherit the pretend GPUs")
def test_the_workers_explain_on_their_own_gpus_and_change_no_number(monkeypatch, tmp_path):
    monkeypatch.setattr("xai_metrics.tda.ranges.RANGE_ROWS", 16)
    model, log = Recipe(network).build(), tmp_path / "calls"

    def sign(_, inputs):
        with log.open("a") as file:
            print(os.getpid(), inputs[0].device, file=file)

    def explained(executor):
        found = []

        def every(_, train, test):
            found.extend(make()(model, train, test) for make in EXPLAINERS.values())
            return found[-1]

        log.write_text("")
        tda.benchmark(RECIPE, TRAIN, TEST, {"a": every}, tasks=[tda.SameClass()], executor=executor)
        return found, dict(line.split() for line in log.read_text().splitlines())

    model.register_forward_pre_hook(sign)
    with pretend_gpu(count=2), ProcessPoolExecutor(2, get_context("fork")) as pool:
        (shared, workers), (alone, driver) = explained(pool), explained(None)
    np.testing.assert_array_equal(shared, alone)
    assert driver == {str(os.getpid()): "cuda:0"} and driver.keys().isdisjoint(workers)
    assert sorted(workers.values()) == ["cuda:0", "cuda:1"]


class Bigram(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.places, self.head = (
            nn.Embedding(6, 4),
            nn.Embedding(4, 4),
            nn.Linear(4, 5),
        )

    def forward(self, ids):
        places = torch.arange(ids.shape[1], device=ids.device)
        return self.head(self.tokens(ids) + self.places(places))


@pytest.mark.parametrize("tokens", [[1, 6], [1, 5], [1, 2, 3, 1, 2]])
def test_tokens_that_do_not_fit_never_reach_a_gpu_kernel(tokens):
    with pretend_gpu(), pytest.raises(ValueError, match="must fit the model's vocabulary"):
        tda.tail_patch(Bigram().cuda(), [[1, 0]], [tokens, [1, 2]], [[1, 2, 3]], k=1)


def test_tail_patch_runs_on_apples_gpu():
    model, arguments = Bigram(), ([[1, 0]], [[1, 2, 3], [4, 2]], [[1, 2, 3]])
    expected = tda.tail_patch(model, *arguments, k=1).value
    with pretend_gpu():
        assert tda.tail_patch(model.to("mps"), *arguments, k=1).value == pytest.approx(expected)
