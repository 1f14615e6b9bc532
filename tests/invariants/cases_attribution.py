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
NOT_METRICS = ["explain", "metric", "paper_explainers", "sobel", *(m.__name__ for m in METRICS)]


def network(metric):
    rng = np.random.default_rng(0)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 3))
    inputs = torch.tensor(rng.normal(size=(9, 6)))
    explanations = {"tied": rng.integers(0, 3, (9, 6)).astype(float)}
    return {
        "model": model.double(),
        "inputs": inputs,
        "explanations": explanations,
        "metrics": metric,
    }


CASES = [
    Case(
        f"evaluate with {metric.__name__}",
        attribution.evaluate,
        partial(network, metric),
        finite=("explanations",),
        aligned=("inputs", "explanations"),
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
