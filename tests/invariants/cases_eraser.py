import numpy as np
import pandas as pd
import torch
from case import Case
from sklearn.linear_model import LogisticRegression
from torch import nn

from xai_metrics import eraser

# PyHealth's names and the file scorer keep their originals' conventions; tests/eraser has them.
NOT_METRICS = [
    "default_sample_filter", "evaluate_attribution", "explain_words", "get_model_predictions",
    "patch_groups", "plot_heatmaps", "plot_words", "score_files", "threshold_sample_filter",
]  # fmt: skip


def network():
    rng = np.random.default_rng(0)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 3))
    inputs = torch.tensor(rng.normal(size=(9, 6)))
    attributions = rng.integers(0, 3, (9, 6)).astype(float)
    options = {"fill": "noise", "areas": True, "steps": 4, "control": True}
    return {"model": model.double(), "inputs": inputs, "attributions": attributions, **options}


def estimator():
    rng = np.random.default_rng(0)
    inputs = pd.DataFrame(rng.normal(size=(20, 4)), columns=list("abcd"))
    model = LogisticRegression().fit(inputs, inputs["a"] > 0)
    return {"model": model, "inputs": inputs, "attributions": inputs.abs(), "fill": "mean"}


def rationales():
    rng = np.random.default_rng(0)
    marked = [np.arange(n) < 2 for n in (4, 8, 8)]
    return {"attributions": [rng.normal(size=len(row)) for row in marked], "rationales": marked}


CASES = [
    Case(
        "faithfulness of a network",
        eraser.faithfulness,
        network,
        finite=("attributions",),
        aligned=("inputs", "attributions"),
        bad_options=(
            ("fractions", [10, 20]),
            ("fractions", []),
            ("fill", "blur"),
            ("fill", np.ones(5)),
            ("target", 3),
            ("target", -1),
            ("target", [0, 1]),
            ("target", 0.5),
            ("batch_size", 0),
            ("seed", -1),
            ("groups", [0, 1]),
            ("mask", [0, 2, 4, 0, 0, 0]),
            ("ranking", "abs"),
            ("steps", 0),
            ("control", "false"),
            ("output", "odds"),
            ("reference", np.ones((3, 5))),
            ("attributions", "ig"),
            ("queries", ["why"] * 9),
        ),
        same=({"batch_size": 1}, {"batch_size": 4}),
        undefined=lambda: {"mask": np.arange(9)[:, None] > 0},
        score="comprehensiveness",
    ),
    Case(
        "faithfulness of an estimator",
        eraser.faithfulness,
        estimator,
        finite=("attributions",),
        aligned=("inputs", "attributions"),
        same=({"batch_size": 3},),
    ),
    Case(
        "rationale_agreement",
        eraser.rationale_agreement,
        rationales,
        finite=("attributions", "rationales"),
        aligned=("attributions", "rationales"),
        bad_options=(("k", 0), ("fraction", 2), ("iou_threshold", 0), ("ranking", "abs")),
        tied=lambda: (
            {"attributions": [np.ones(n) for n in (4, 8, 8)]},
            (2 / 4 + 2 / 8 + 2 / 8) / 3,
        ),
        undefined=lambda: {"rationales": [np.arange(n) > 5 for n in (4, 8, 8)]},
        score="token_f1",
    ),
]
