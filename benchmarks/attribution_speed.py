"""Runs in Quantus's environment, for bench_attribution.py. Prints one line of JSON."""

import json
import statistics
import time
import warnings
from functools import partial

import numpy as np
import torch
from harness import RUNS, peak_mib
from torch import nn

from xai_metrics import attribution

DRAWS, SUBSETS = 20, 100
FIVE = {  # ours, and Quantus's class
    "max_sensitivity": "MaxSensitivity",
    "average_sensitivity": "AvgSensitivity",
    "local_lipschitz": "LocalLipschitzEstimate",
    "relative_input_stability": "RelativeInputStability",
    "relative_output_stability": "RelativeOutputStability",
}


def make(case, rows=2000):
    torch.manual_seed(0)
    if case == "mlp":
        layers = nn.Linear(100, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 10)
        return nn.Sequential(nn.Flatten(), *layers).eval(), torch.randn(rows, 100).numpy()
    layers = [nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    layers += [nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(32 * 8 * 8, 10))
    return network.eval(), torch.randn(64, 3, 32, 32).numpy()


def gradient(model, x, target):
    """Both sides' explainer."""
    x = torch.as_tensor(x, dtype=torch.float32).requires_grad_()
    outputs = model(x).gather(1, torch.as_tensor(target)[:, None])
    return torch.autograd.grad(outputs.sum(), x)[0].numpy()


def ours(model, x, explanation, metrics):
    return attribution.evaluate(
        model, x, {"gradient": explanation}, metrics=metrics, fill=0, progress=False
    )


def theirs(model, x, y, maps, names):
    import quantus

    x, maps = (each[:, None] if each.ndim == 2 else each for each in (x, maps))  # it needs channels
    for name in names:
        options = {"nr_samples": DRAWS}
        if name == "FaithfulnessCorrelation":
            size = int(np.ceil(0.2 * x[0].size))
            options = {"nr_runs": SUBSETS, "subset_size": size, "perturb_baseline": 0.0}
        metric = getattr(quantus, name)(normalise=False, disable_warnings=True, **options)
        metric(
            model=model, x_batch=x, y_batch=y, a_batch=maps, device="cpu", channel_first=True,
            explain_func=lambda model, inputs, targets, **_: gradient(model, inputs, targets),
        )  # fmt: skip


def bare(model, x, y, passes, explanations):
    with torch.no_grad():
        for _ in range(passes):
            model(torch.from_numpy(x))
    for _ in range(explanations):
        gradient(model, x, y)


def in_turn(**works):
    """The median CPU seconds of each, taken in turn so that a busy spell hits all alike."""
    seconds = {name: [] for name in works}
    for _ in range(RUNS):
        for name, work in works.items():
            start = time.process_time()
            work()
            seconds[name].append(time.process_time() - start)
    return {name: statistics.median(each) for name, each in seconds.items()}


def timings(case):
    model, x = make(case)
    with torch.no_grad():
        y = model(torch.from_numpy(x)).argmax(dim=1).numpy()
    maps = gradient(model, x, y)
    five = case == "cnn"
    chosen = list(FIVE) if five else ["max_sensitivity"]
    return {
        "correlation": in_turn(
            ours=partial(ours, model, x, maps, "faithfulness_correlation"),
            quantus=partial(theirs, model, x, y, maps, ["FaithfulnessCorrelation"]),
            bare=partial(bare, model, x, y, 1 + SUBSETS, 0),
        ),
        "robustness" if five else "sensitivity": in_turn(
            ours=partial(ours, model, x, gradient, chosen),
            quantus=partial(theirs, model, x, y, maps, [FIVE[name] for name in chosen]),
            bare=partial(bare, model, x, y, 1 + DRAWS * five, 1 + DRAWS),
        ),
    }


def passes(n_methods):
    (model, x), rows = make("mlp", 100), []
    model.register_forward_pre_hook(lambda _, inputs: rows.append(len(inputs[0])))
    methods = {str(i): np.roll(x, i, axis=1) for i in range(n_methods)}
    attribution.evaluate(model, x, methods, metrics="faithfulness_correlation")
    return sum(rows) / len(x)


def growth(sizes=(2000, 20_000)):
    metrics = ["faithfulness_correlation", "max_sensitivity"]
    works = {str(rows): partial(ours, *make("mlp", rows), gradient, metrics) for rows in sizes}
    seconds = in_turn(**works)
    return [{"rows": int(n), "seconds": seconds[n], "mib": peak_mib(w)} for n, w in works.items()]


if __name__ == "__main__":
    import quantus

    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    found = {"quantus": quantus.__version__, "mlp": timings("mlp"), "cnn": timings("cnn")}
    print(json.dumps(found | {"passes": [passes(1), passes(5)], "growth": growth()}))
