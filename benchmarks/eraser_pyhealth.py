"""PyHealth's models and integrated gradients through both evaluators, for bench_eraser.py.

The patients are invented. Runs in PyHealth's environment and prints JSON.
"""

import json
import math
import sys
from importlib.metadata import version

import numpy as np
import torch
from harness import ROOT
from pyhealth.datasets import create_sample_dataset, get_dataloader
from pyhealth.interpret.methods import IntegratedGradients
from pyhealth.metrics import interpretability as theirs
from pyhealth.models import MLP, StageNet, Transformer

sys.path.insert(0, str(ROOT))
from xai_metrics import eraser as ours

PERCENTAGES = [1, 5, 10, 20, 50]
PROCESSORS = {
    MLP: ("sequence", "tensor"),
    Transformer: ("sequence", "sequence"),
    StageNet: ("stagenet", "stagenet_tensor"),
}


def patients(rng, *, padded, processors, classes):
    timed = processors[0] == "stagenet"
    for i in range(48):
        numbers = rng.choice(40, rng.integers(6, 13) if padded else 12, replace=False)
        codes, labs = [f"code-{n}" for n in numbers], rng.normal(size=(4, 2) if timed else 8)
        label = (int(labs.sum() > 0) + int(numbers.min() < 2)) % classes if i >= classes else i
        features = {"conditions": codes, "labs": labs.tolist()}
        if processors[1] == "sequence":
            features["labs"] = [f"lab-{n}-{value > 0}" for n, value in enumerate(labs)]
        if timed:
            features = {key: ([*map(float, range(len(v)))], v) for key, v in features.items()}
        yield {"patient_id": str(i), "visit_id": str(i), "label": label, **features}


def trained(kind, *, padded, classes):
    timed = kind is StageNet
    processors = PROCESSORS[kind]
    dataset = create_sample_dataset(
        samples=list(
            patients(
                np.random.default_rng(0), padded=padded, processors=processors, classes=classes
            )
        ),
        input_schema=dict(zip(("conditions", "labs"), processors, strict=True)),
        output_schema={"label": "binary" if classes == 2 else "multiclass"},
    )
    torch.manual_seed(0)
    model = kind(dataset=dataset, embedding_dim=16, **({"chunk_size": 4} if timed else {}))
    loader = get_dataloader(dataset, batch_size=24, shuffle=False)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for batch in list(loader) * 8:
        optimizer.zero_grad()
        model(**batch)["loss"].backward()
        optimizer.step()
    return model.eval(), loader


def takes_the_stated_count(metric, attributions, percentage):
    """For each row, whether PyHealth selects ceil(n * percentage / 100) features of every key."""
    masks = metric._compute_threshold_and_mask(attributions, percentage).values()
    exact = [m.flatten(1).sum(1) == math.ceil(m[0].numel() * percentage / 100) for m in masks]
    varied = [a.flatten(1).std(1) > 0 for a in attributions.values()]
    return torch.stack(exact + varied).all(dim=0)


def check(name, kind, *, padded=False, classes=2):
    model, loader = trained(kind, padded=padded, classes=classes)
    method = IntegratedGradients(model, steps=8)
    peer = theirs.Evaluator(model, sample_filter=theirs.threshold_sample_filter(0.5))
    own = ours.Evaluator(
        model, sample_filter=ours.threshold_sample_filter(0.5), rank_padding=padded
    )
    differences, total = [], 0
    for batch in loader:
        attributions = method.attribute(**batch)
        valid = [e.evaluate(batch, attributions)["sufficiency"][1] for e in (peer, own)]
        if not torch.equal(*valid):
            raise RuntimeError(f"{name}: the evaluators ignore different rows")
        a, b = (e.evaluate(batch, attributions, return_per_percentage=True) for e in (peer, own))
        for metric in a:
            for p in PERCENTAGES:
                exact = takes_the_stated_count(peer.metrics[metric], attributions, p)
                differences += (a[metric][p] - b[metric][p])[valid[0] & exact].abs().tolist()
                total += int(valid[0].sum())
    if len(differences) < total / 2:
        raise RuntimeError(f"{name}: only {len(differences)} of {total} scores are free of ties")
    means = [e.evaluate_attribution(loader, method)["comprehensiveness"] for e in (own, peer)]
    found = {"difference": max(differences), "compared": len(differences), "total": total}
    found |= dict(zip(("ours", "theirs"), means, strict=True))
    print(name, found, file=sys.stderr)
    return {"name": name, "pyhealth": version("pyhealth"), **found}


if __name__ == "__main__":
    cases = [
        check("binary MLP", MLP),
        check("multiclass Transformer", Transformer, classes=3),
        check("StageNet with (time, value) inputs", StageNet),
        check("MLP with padded codes (rank_padding=True)", MLP, padded=True),
    ]
    print("\n" + json.dumps(cases))
