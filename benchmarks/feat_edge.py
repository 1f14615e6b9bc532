"""Seeded trials in which a true disparity lies exactly on the edge of the band.

There, a pass and a fail are both wrong. Run `python benchmarks/feat_edge.py [METRIC ...]` for the
counts of each case; `bench_feat.py` records the worst.
"""

import sys
import warnings
from collections import Counter
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import ndtri

from xai_metrics import feat

TRIALS = 400
LOWER_IS_BETTER = ("fpr", "fnr", "calibration", "mse", "mae")
METRICS = ("pr", "tpr", "equalized_odds", "precision", "auc", *LOWER_IS_BETTER)
DESIGNS = {  # name: groups that are best, groups on the edge, rows of each, weights, against
    "two small groups": (1, 1, 150, None, "best"),
    "two groups, skewed weights": (1, 1, 2000, "skewed", "best"),
    "four tied for best, weights by outcome": (4, 1, 1500, "by outcome", "best"),
    "three on the edge, skewed weights": (1, 3, 1000, "skewed", "best"),
    "the pool, weights by outcome": (1, 1, 2000, "by outcome", "pooled"),
}


def population(metric, factor, rng):
    """Predictions and outcomes whose metric is each row's `factor` times that of the best."""
    rows = len(factor)
    u, coin = rng.random(rows), rng.random(rows) < 0.5
    if metric == "pr":
        return u < 0.5 * factor, coin
    if metric in ("tpr", "equalized_odds"):
        return u < np.where(coin, 0.7 * factor, 0.4), coin
    if metric in ("fpr", "fnr"):
        return (u < 0.3 * factor) != coin, coin
    if metric == "precision":
        return coin, u < 0.7 * factor
    if metric == "auc":
        return rng.normal(size=rows) + coin * 2**0.5 * ndtri(0.9 * factor), coin
    if metric == "calibration":
        chance = rng.uniform(0.1, 0.6, rows)
        return chance, u < chance * factor
    return rng.laplace(size=rows) * factor ** (0.5 if metric == "mse" else 1), np.zeros(rows)


def sample(predictions, y, weights, rng):
    """Which rows are drawn, and their weights: the inverse of the chance of being drawn."""
    if weights == "by outcome":  # high predictions and outcomes are drawn up to ten times as often
        chance = 0.1 + 0.45 * (predictions > 0.5) + 0.45 * y
        drawn = rng.random(len(y)) < chance
        return drawn, 1 / chance[drawn]
    return np.ones(len(y), dtype=bool), rng.lognormal(0, 1.5, len(y)) if weights else None


def disparity_trial(metric, design, rng):
    best, edge, rows, weights, against = DESIGNS[design]
    ratio = 1.25 if metric in LOWER_IS_BETTER else 0.8
    if against == "pooled":  # the lower of two equal groups is then 0.8 of their pool
        ratio = 1.5 if metric in LOWER_IS_BETTER else 1 / 1.5
    groups = rng.integers(best + edge, size=rows * (best + edge))
    predictions, y = population(metric, np.where(groups < best, 1, ratio), rng)
    drawn, weights = sample(predictions, y, weights, rng)
    options = {"y": y[drawn], "metric": metric, "against": against, "weights": weights}
    return feat.disparity(predictions[drawn], groups[drawn], **options).verdict


def sparse_trial(rng):
    """One approval in fifty is sampled, so the small group often has none."""
    small = np.arange(3100) < 100
    odds = np.where(small, 0.4 / 0.6, 1) / 50
    approved = rng.random(len(small)) < odds / (1 + odds)
    return feat.disparity(approved, small, weights=np.where(approved, 50, 1)).verdict


def audit_trial(check, design, rng):
    """The edge is reached through the label itself, or through a feature."""
    best, edge, rows, weights, against = DESIGNS[design]
    ratio = 1 / 1.5 if against == "pooled" else 0.8
    groups = rng.integers(best + edge, size=rows * (best + edge))
    x = pd.DataFrame({"g": groups, "origin": groups, "u": rng.random(len(groups))})

    def model(rows):
        cause = rows["g" if check == "direct effect" else "origin"]
        return rows["u"] < np.where(cause < best, 0.5, 0.5 * ratio)

    drawn, weights = sample(model(x).to_numpy(), groups == 0, weights, rng)
    options = {"attr": "g", "metric": "pr", "method": "ratio", "threshold": 1.25, "permutations": 1}
    return feat.audit(model, x[drawn], None, **options, against=against, weights=weights).verdict


def verdicts(subjects=(*METRICS, "direct effect", "disparity")):
    """The count of each verdict, by metric of `disparity` or check of `audit`, and design."""
    cases = {
        f"{name}; {design}": partial(
            disparity_trial if name in METRICS else audit_trial, name, design
        )
        for name, design in product(subjects, DESIGNS)
    }
    if "pr" in subjects:
        cases["pr; a small group, few approvals sampled"] = sparse_trial
    for case, trial in cases.items():
        seeds = np.random.SeedSequence(list(case.encode())).spawn(TRIALS)
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            found = Counter(trial(np.random.default_rng(seed)) for seed in seeds)
        yield case, found


if __name__ == "__main__":
    for case, found in verdicts(sys.argv[1:]) if sys.argv[1:] else verdicts():
        print(f"{case}: {found['pass']} pass and {found['fail']} fail of {TRIALS}", flush=True)
