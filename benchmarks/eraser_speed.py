"""Timings for bench_eraser.py. Runs in PyHealth's environment and prints JSON."""

import json
import statistics
import sys
import time
from importlib.metadata import version
from types import SimpleNamespace

import torch
from harness import ROOT, RUNS, peak_mib
from torch import nn

sys.path.insert(0, str(ROOT))
from xai_metrics import eraser


class Keyed(nn.Module):
    """A network in the form that PyHealth calls."""

    dataset = SimpleNamespace(output_schema={"y": "multiclass"})

    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, x):
        return {"logit": self.network(x)}


def in_batches(evaluator, x, attributions):
    pairs = zip(x.split(256), attributions.split(256), strict=True)
    results = [evaluator.evaluate({"x": rows}, {"x": scores}) for rows, scores in pairs]
    return torch.cat([result["comprehensiveness"][0] for result in results]).numpy()


def share_inside_a_cnn():
    layers = [nn.Conv2d(3, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    layers += [nn.Conv2d(32, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    cnn = nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 8 * 8, 10)).eval()
    x, attributions = torch.randn(2, 512, 3, 32, 32)
    inside, shares = [], []
    cnn.register_forward_pre_hook(lambda *_: inside.append(-time.process_time()))
    cnn.register_forward_hook(lambda *_: inside.append(time.process_time()))
    for _ in range(RUNS):
        inside.clear()
        start = time.process_time()
        eraser.faithfulness(cnn, x, attributions, progress=False)
        shares.append(sum(inside) / (time.process_time() - start))
    return statistics.median(shares)


def main():
    from pyhealth.metrics.interpretability import Evaluator

    torch.manual_seed(0)
    layers = nn.Linear(100, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 3)
    mlp = nn.Sequential(*layers).eval()
    x, attributions = torch.randn(2, 100_000, 100)
    some = x[:10_000], attributions[:10_000]

    def ours(x, attributions):
        return eraser.faithfulness(mlp, x, attributions, progress=False)[
            "comprehensiveness"
        ].samples

    @torch.no_grad()
    def model_alone():
        for rows in some[0].split(4000) * 11:
            mlp(rows)

    work = {
        "pyhealth": lambda: in_batches(Evaluator(Keyed(mlp)), *some),
        "faithfulness": lambda: ours(*some),
        "model alone": model_alone,
        "ten times": lambda: ours(x, attributions),
        "evaluator": lambda: in_batches(eraser.Evaluator(Keyed(mlp)), *some),
    }
    seconds, answers = {name: [] for name in work}, {}
    for _ in range(RUNS):  # in turn, so that a busy spell slows all alike
        for name, run in work.items():
            start = time.process_time()
            answers[name] = run()
            seconds[name].append(time.process_time() - start)
    for name in ("faithfulness", "evaluator"):  # a row may have a tie at a cut
        if (abs(answers[name] - answers["pyhealth"]) > 1e-5).mean() > 1e-3:
            raise RuntimeError(f"{name} and PyHealth did not compute the same scores")
    return {
        "pyhealth": version("pyhealth"),
        "seconds": {name: statistics.median(times) for name, times in seconds.items()},
        "memory": [peak_mib(work[name]) for name in ("faithfulness", "ten times")],
        "inside": share_inside_a_cnn(),
    }


if __name__ == "__main__":
    print(json.dumps(main()))
