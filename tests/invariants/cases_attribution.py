"""Every metric that the package marks with `attribution.metric` joins by itself."""

import inspect
from functools import partial

import numpy as np
import torch
from case import Case
from torch import nn

from xai_metrics import attribution

METRICS = [
    member
    for member in map(partial(getattr, attribution), attribution.__all__)
    if inspect.isfunction(member) and hasattr(member, "higher_is_better")
]
EXPLAINING = [m for m in METRICS if m.__module__.endswith((".robustness", ".sanity"))]
NOT_METRICS = ["explain", "metric", "paper_explainers", "sobel", *(m.__name__ for m in METRICS)]
NOT_METRICS += ["patch_groups", "plan", "window_groups"]
NOT_METRICS += ["explain_sources", "plot_sources", "pool_tokens"]


def contributions(model, x, target):
    x = x.requires_grad_()
    (slopes,) = torch.autograd.grad(model(x).gather(1, target[:, None]).tanh().sum(), x)
    return slopes * x


def network(metric):
    rng = np.random.default_rng(0)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 3))
    inputs = torch.tensor(rng.normal(size=(9, 6)))
    explanations = {"tied": rng.integers(0, 3, (9, 6)).astype(float)}
    return {
        "regions": np.tile([1, 1, 0, 0, 0, 0], (9, 1)),
        "model": model.double(),
        "inputs": inputs,
        "explanations": {"tied": contributions} if metric in EXPLAINING else explanations,
        "metrics": metric,
    }


CASES = [
    Case(
        f"evaluate with {metric.__name__}",
        attribution.evaluate,
        partial(network, metric),
        finite=() if metric in EXPLAINING else ("explanations",),
        aligned=("inputs", "regions" if metric in EXPLAINING else "explanations"),
        bad_options=(
            ("fill", "median"),
            ("target", 3),
            ("groups", [0, 1]),
            ("ranking", "abs"),
            ("batch_size", 0),
            ("seed", -1),
            ("progress", "no"),
        ),
        same=({"batch_size": 1}, {"batch_size": 4}),
        undefined=lambda: {"mask": np.arange(9)[:, None] > 0},
        score=("tied", metric.__name__),
    )
    for metric in METRICS
]
CASES += [
    Case(
        "agreement",
        attribution.agreement,
        lambda: dict(zip("ab", np.random.default_rng(0).normal(size=(2, 9, 6)), strict=True), k=2),
        finite=("a", "b"),
        aligned=("a", "b"),
        bad_options=(("k", 0), ("k", 7), ("area", "yes")),
        tied=lambda: ({"a": np.zeros((9, 6))}, 2 / 6),
        score="feature_agreement",
    ),
    Case(
        "reliability",
        attribution.reliability,
        lambda: network("faithfulness_correlation") | {"n_seeds": 2},
        finite=("explanations",),
        aligned=("inputs", "explanations"),
        bad_options=(("n_seeds", 1), ("fill", "median"), ("seed", -1), ("controls", "edges")),
        same=({"batch_size": 4},),
    ),
]
