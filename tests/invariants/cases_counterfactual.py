import inspect

import numpy as np
import pandas as pd
import torch
from case import Case

from xai_metrics import counterfactual

NOT_METRICS = ["mean_ranks", "plot_changes"]


def network():
    model = torch.nn.Sequential(
        torch.nn.Dropout(0.5), torch.nn.utils.skip_init(torch.nn.Linear, 3, 2)
    ).double()
    weight = torch.tensor([[0.0, 0.0, 0.0], [2.0, 1.0, -1.0]])
    model.load_state_dict({"1.weight": weight, "1.bias": torch.tensor([0.0, -0.1])})
    return model


def common():
    rows = np.random.default_rng(0).normal(size=(60, 3))
    table = pd.DataFrame(rows, columns=["a", "b", "c"])
    return {"model": network(), "factuals": table[:6], "reference": table, "immutable": ["c"]}


def scored():
    arguments = common()
    return arguments | {"counterfactuals": -2 * arguments["factuals"]}


BAD = (
    ("scaling", "robust"),
    ("immutable", ["z"]),
    ("increasing", ["z"]),
    ("decreasing", ["z"]),
    ("categorical", ["z"]),
    ("ranges", {"a": (2, 1)}),
    ("ranges", [0, 1]),
    ("increments", {"a": 0}),
    ("increments", {"z": 1}),
    ("increments", ["a"]),
    ("target", (0.5, None)),
    ("target", 7),
    ("target", "yes"),
    ("target", [0, 1]),
    ("batch_size", 0),
    ("output", "odds"),
    ("model", None),
    ("factuals", common()["factuals"].assign(a=np.inf)),
    ("reference", common()["reference"].assign(a=-np.inf)),
)

CASES = [
    Case(
        "counterfactual.evaluate",
        counterfactual.evaluate,
        scored,
        aligned=("factuals", "counterfactuals"),
        bad_options=(*BAD, ("k", 0), ("k", 61), ("factual_index", [0, 1, 2, 3, 4, 6])),
        same=({"batch_size": 1}, {"batch_size": 7}, {"factual_index": range(6)}),
        undefined=lambda: {"counterfactuals": common()["factuals"]},
        score="l1",
    ),
    Case(
        "counterfactual.robustness",
        counterfactual.robustness,
        lambda: scored() | {"models": [network(), network()], "noise": 0.3, "n_draws": 20},
        aligned=("factuals", "counterfactuals"),
        bad_options=(
            *(
                bad
                for bad in BAD
                if bad[0] in inspect.signature(counterfactual.robustness).parameters
            ),
            ("noise", 0),
            ("noise", 5),
            ("n_draws", 0),
            ("seed", -1),
            ("models", network()),
            ("models", [None]),
        ),
        same=({"batch_size": 7}, {"batch_size": 50}, {"factual_index": range(6)}),
        undefined=lambda: {"counterfactuals": common()["factuals"]},
        score="survives_noise",
    ),
    *(
        Case(
            f"counterfactual.generate[{method}]",
            counterfactual.generate,
            lambda method=method: common() | {"method": method},
            aligned=("factuals",),
            bad_options=(
                *BAD,
                ("method", "magic"),
                ("count", 0),
                ("max_reference", 0),
                ("seed", -1),
            ),
            same=({"batch_size": 97},),
        )
        for method in ("nearest_unlike", "growing_spheres", "wachter", "face", "onb_style")
    ),
]
