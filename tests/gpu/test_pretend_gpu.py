"""The pretend GPU notices the faults that a real one would, and counts what it says it counts."""

import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from pretend_gpu import pretend_gpu
from torch import nn

from xai_metrics.core.tensors import fit_to_memory


def ones(device="cuda"):
    return torch.ones(2, 3, device=device)


def drawn(device, generator):
    return torch.randn(2, device=device, generator=torch.Generator(generator).manual_seed(0))


def looked_up(token):
    return nn.Embedding(3, 2).cuda()(torch.tensor([token]).cuda())


def gradient():
    x = ones().requires_grad_()
    return torch.autograd.grad(x.square().sum(), x)[0]


# Each planted fault, the code without it, and the refusal.
FAULTS = {
    "no .cpu()": (lambda: ones().numpy(), lambda: ones().cpu().numpy(), "to numpy"),
    "NumPy's own": (lambda: np.asarray(ones()), lambda: ones().numpy(force=True), "to numpy"),
    "a gradient": (lambda: gradient().numpy(), lambda: gradient().cpu().numpy(), "to numpy"),
    "no device=": (lambda: ones() + torch.ones(3), lambda: ones() + torch.tensor(1), "one device"),
    "a total on the host": (
        lambda: torch.tensor(0.0).add_(ones().sum()),
        lambda: torch.tensor(0.0) + ones().sum(),
        "one device",
    ),
    "a model left behind": (
        lambda: nn.Linear(3, 1)(ones()),
        lambda: nn.Linear(3, 1).to("cuda")(ones()),
        "one device",
    ),
    "inputs left behind": (
        lambda: copy.deepcopy(nn.Linear(3, 1).cuda())(ones("cpu")),
        lambda: copy.deepcopy(nn.Linear(3, 1).cuda())(ones()),
        "one device",
    ),
    "a fixed cuda:0": (
        lambda: ones("cuda:1") * ones("cuda:0"),
        lambda: ones("cuda:1") * ones("cuda:0").to("cuda:1"),
        "one device",
    ),
    "a third GPU": (lambda: ones("cuda:2"), lambda: ones("cuda:1"), "invalid device"),
    "device indices": (
        lambda: ones("cpu")[torch.arange(2).cuda()],
        lambda: ones()[torch.arange(2)],
        "indices should be",
    ),
    "a host generator": (lambda: drawn("cuda", "cpu"), lambda: drawn("cuda", "cuda"), "generator"),
    "a GPU generator": (lambda: drawn("cpu", "cuda"), lambda: drawn("cpu", "cpu"), "generator"),
    "a token too large": (lambda: looked_up(3), lambda: looked_up(2), "device-side assert"),
    "integer products": (
        lambda: ones().long() @ ones().long().T,
        lambda: ones() @ ones().T,
        "not implemented",
    ),
    "float64 on mps": (lambda: ones("mps").double(), lambda: ones("mps").cpu().double(), "float64"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_refused(name):
    faulty, sound, message = FAULTS[name]
    with pretend_gpu(count=2):
        sound()
        with pytest.raises((RuntimeError, TypeError), match=message):
            faulty()


def test_uploads_are_counted_in_bytes():
    pixels = np.zeros((4, 5), np.uint8)
    with pretend_gpu() as gpu:
        there = torch.as_tensor(pixels, device="cuda")
        there.add_(1).float().to("cuda:0")
        there.copy_(torch.from_numpy(pixels).pin_memory(), non_blocking=True)
        there[np.arange(3)]
        torch.zeros(100, device="cuda")
    assert [(u.bytes, u.blocking) for u in gpu.uploads] == [(20, True), (20, False), (24, True)]
    assert gpu.uploaded_bytes == 64 and not gpu.waits and not pixels.any()


@pytest.mark.parametrize(
    "read", [float, bool, torch.Tensor.cpu, torch.Tensor.tolist, torch.nonzero, lambda x: x[x > 0]]
)
def test_waits_are_counted(read):
    with pretend_gpu() as gpu:
        read(torch.ones(1))
        x = torch.ones(1, device="cuda")
        x[x > 5] = 0
        assert not gpu.waits
        read(torch.where(x > 0, x, 2))
        assert len(gpu.waits) == 1


def test_each_device_has_its_own_generator_which_starts_unseeded():
    def dropped(seed):
        with pretend_gpu(), torch.random.fork_rng(devices=[]):
            seed(0)
            return nn.functional.dropout(torch.ones(200, device="cuda")).tolist()

    host_only = torch.default_generator.manual_seed
    assert dropped(host_only) != dropped(host_only)
    assert dropped(torch.manual_seed) == dropped(torch.manual_seed)


def test_training_gives_the_numbers_of_the_cpu():
    def trained(model, device):
        model = copy.deepcopy(model).to(device)
        optimizer = torch.optim.Adam(model.parameters())
        for _ in range(2):
            model(torch.eye(3, device=device)).square().sum().backward()
            optimizer.step()
        return model[0].weight.detach().cpu()

    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh())
    with pretend_gpu(count=2) as gpu, torch.cuda.device(1):
        found = trained(model, "cuda")
    assert set(gpu.operations) == {"cuda:1"} and gpu.calls["linear"] == 2
    torch.testing.assert_close(found, trained(model, "cpu"))


def test_it_reaches_new_threads_and_leaves_nothing_behind():
    before = torch.cuda.is_available(), torch.Generator, torch.autocast
    with pretend_gpu(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(lambda: str(ones().device)).result() == "cuda:0"
    assert (torch.cuda.is_available(), torch.Generator, torch.autocast) == before


@pytest.mark.parametrize(("memory", "count"), [(4000, 8), (6399, 8), (6400, 16), (10, 1)])
def test_a_batch_follows_the_free_memory(memory, count):
    with pretend_gpu(memory=memory):
        assert fit_to_memory("cuda", 100, default=3) == count
        assert fit_to_memory("cpu", 100, default=3) == 3
