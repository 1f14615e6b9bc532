"""The same numbers from fairlearn and from `disparity`, on Adult and COMPAS.

`python beside_fairlearn.py DATA_DIR` needs fairlearn, and prints what fairlearn.json holds.
"""

import json
import sys
from itertools import product

import numpy as np
from scipy.special import expit

from xai_metrics import feat
from xai_metrics.data import load_table

METRICS = ["pr", "tpr", "fpr", "fnr", "precision", "mae", "auc"]


def cases(data_dir):
    """Scores that need no training, with outcomes, groups and weights."""
    adult, compas = (load_table(name, data_dir=data_dir) for name in ("adult", "compas"))
    a, c = adult.x, compas.x
    tables = {
        "adult": (
            a,
            expit((8 * a["education-num"] + a["hours-per-week"] + a["age"] - 170.5) / 20),
            adult.y,
            a["fnlwgt"],
        ),
        "compas": (
            c,
            expit((c["age"] - 3 * c["priors_count"] - 22.5) / 20),
            1 - c["two_year_recid"],
            2 + c["length_of_stay"],
        ),
    }
    for name, attr, weighted in product(tables, [["sex"], ["race", "sex"]], [False, True]):
        x, scores, y, weights = tables[name]
        case = f"{name} by {' and '.join(attr)}{', weighted' if weighted else ''}"
        yield case, scores, y, x[attr], weights if weighted else None


def ours(scores, y, groups, weights):
    options = {"y": y, "weights": weights, "cutoff": 0.5, "metric": METRICS}
    ratios = feat.disparity(scores, groups, **options).to_frame()
    pooled = feat.disparity(scores, groups, **options, against="pooled").to_frame()
    gaps = feat.disparity(scores, groups, **options, method="diff", threshold=0.1).to_frame()

    def least(table, metrics):
        return np.minimum(table["disparity"], 1 / table["disparity"]).loc[metrics].min()

    found = {"equalized odds ratio": least(ratios, ["tpr", "fpr"])}
    for metric in METRICS:
        found[metric] = [
            pooled.loc[metric, "baseline"].iloc[0],
            least(ratios, metric),
            least(pooled, metric),
            gaps.loc[metric, "disparity"].abs().max(),
            *ratios.loc[metric, "observed"],
        ]
    return found


def theirs(scores, y, groups, weights):
    from fairlearn import metrics as fair
    from sklearn.metrics import mean_absolute_error, precision_score, roc_auc_score

    functions = [
        fair.selection_rate,
        fair.true_positive_rate,
        fair.false_positive_rate,
        fair.false_negative_rate,
        precision_score,
        mean_absolute_error,
        roc_auc_score,
    ]
    decisions, weighted = (scores > 0.5).astype(int), {"sample_weight": weights}
    odds = fair.equalized_odds_ratio(y, decisions, sensitive_features=groups, **weighted)
    found = {"equalized odds ratio": odds}
    for metric, function in zip(METRICS, functions, strict=True):
        frame = fair.MetricFrame(
            metrics=function,
            y_true=y,
            y_pred=scores if metric == "auc" else decisions,
            sensitive_features=groups,
            sample_params=weighted,
        )
        summaries = frame.overall, frame.ratio(), frame.ratio("to_overall"), frame.difference()
        found[metric] = [*summaries, *frame.by_group]
    return found


def largest_gap(recorded, data_dir):
    """How far our numbers are from fairlearn's at most, and how many were compared."""
    gaps = []
    for case, *arguments in cases(data_dir):
        for name, values in ours(*arguments).items():
            gaps += np.atleast_1d(np.subtract(values, recorded[case][name])).tolist()
    return float(np.abs(gaps).max()), len(gaps)


if __name__ == "__main__":
    print(json.dumps({case: theirs(*arguments) for case, *arguments in cases(sys.argv[1])}))
