"""FEAT's cases for the shared suite."""

import numpy as np
import pandas as pd
import torch
from case import Case

from xai_metrics import feat

NOT_METRICS = ()


def arguments(metric="fpr"):
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"income": rng.normal(size=60), "group": np.arange(60) % 3})
    with torch.random.fork_rng():
        model = torch.nn.Sequential(torch.nn.Dropout(0.5), torch.nn.Linear(2, 1)).double()
    model[1].load_state_dict({"weight": torch.tensor([[1, 0.5]]), "bias": torch.tensor([-0.5])})
    y = (x["income"] + rng.normal(size=60) > 0).astype(float)
    options = {"attr": "group", "metric": metric, "method": "ratio", "threshold": 1.25, "seed": 0}
    options["output"] = "values" if metric == "mse" else "logits"
    return {"model": model, "x": x, "y": y, **options}


def perturbation(model, x_test, y_test, **options):
    test = feat.Perturbation(**options)
    test.run(x_test, y_test, model)
    return test.result


def perturbation_arguments():
    return {{"x": "x_test", "y": "y_test"}.get(k, k): v for k, v in arguments().items()}


def disparity_arguments():
    rng = np.random.default_rng(0)
    chance, groups = rng.random(60), np.arange(60) % 3
    rows = {"predictions": chance, "groups": groups, "y": 1.0 * (rng.random(60) < chance)}
    return rows | {"weights": rng.uniform(1, 2, 60), "cutoff": 0.5, "metric": ["pr", "auc"]}


BAD = (
    ("metric", "tpr"),
    ("method", "chi2"),
    ("threshold", -1),
    ("proba_threshold", 50),
    ("seed", -1),
    ("output", "scores"),
)
CASES = [
    *(
        Case(
            f"audit-{metric}",
            feat.audit,
            lambda metric=metric: arguments(metric),
            finite=("y",),
            aligned=("x", "y"),
            bad_options=(*BAD, ("level", 1), ("batch_size", 0), ("missing", "drop"), ("bins", 1)),
            same=({"batch_size": 1}, {"batch_size": 7}, {"progress": False}),
        )
        for metric in ("fpr", "mse")
    ),
    Case(
        "disparity",
        feat.disparity,
        disparity_arguments,
        finite=("predictions", "y", "weights"),
        aligned=("predictions", "groups", "y", "weights"),
        bad_options=(
            ("metric", "lift"),
            ("metric", []),
            ("method", "chi2"),
            ("threshold", -1),
            ("against", "worst"),
            ("cutoff", "high"),
            ("level", 1),
            ("missing", "drop"),
        ),
    ),
    Case(
        "Perturbation",
        perturbation,
        perturbation_arguments,
        finite=("y_test",),
        aligned=("x_test", "y_test"),
        bad_options=BAD,
    ),
]
