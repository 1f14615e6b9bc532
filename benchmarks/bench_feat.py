"""The audit's speed beside VerifyML, its growth with rows, and Perturbation's agreement.

Run `python benchmarks/bench_feat.py` with Adult in `$XAI_METRICS_DATA`.
"""

import json
import resource
import sys

import numpy as np
import pandas as pd
from harness import median_seconds, peer_python, row, run_script, write_results
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from xai_metrics import feat
from xai_metrics.data import load_table

ROWS = 10_000
CASES = {  # name: attribute, metric
    "false positive rate, 2 groups": ("sex", "fpr"),
    "false positive rate, 4 groups": ("sex_race", "fpr"),
    "squared error, 2 groups": ("sex", "mse"),
}


def problem(attr, metric, rows):
    """A model trained on half of Adult, and rows drawn from the other half."""
    table = load_table("adult")
    x, y = table.x.copy(), table.y
    if attr == "sex_race":
        x[attr] = x.pop("sex") + " " + x.pop("race")
    if metric == "mse":
        y = x.pop("hours-per-week")
    numeric = list(x.select_dtypes("number"))
    encoder = make_column_transformer((StandardScaler(), numeric), remainder=OneHotEncoder())
    model = Ridge() if metric == "mse" else LogisticRegression(max_iter=1000)
    model.fit(encoder.fit_transform(x[::2]), y[::2])
    chosen = 1 + 2 * np.random.default_rng(0).integers(len(x) // 2, size=rows)
    x, y = (part.iloc[chosen].reset_index(drop=True) for part in (x, y))
    return x, y, model, encoder


def audit_seconds(attr, metric, x, y, model, encoder):
    options = {"attr": attr, "metric": metric, "method": "ratio", "threshold": 1.25}
    return median_seconds(
        lambda: feat.audit(model, x, y, encoder=encoder, permutations=999, **options).reason
    )


def race(attr, metric):
    from verifyml.model_tests.FEAT import Perturbation

    arguments = problem(attr, metric, ROWS)
    theirs = Perturbation(attr, metric, "ratio", 1.25)
    return {
        "theirs": median_seconds(lambda: [theirs.run(*arguments) for _ in range(100)]),
        "ours": audit_seconds(attr, metric, *arguments),
    }


def agreement():
    from verifyml.model_tests.FEAT import Perturbation

    same = []
    for metric in ("pr", "fpr", "fnr", "mse", "mae"):
        arguments = problem("sex_race", "mse" if metric[0] == "m" else metric, 2000)
        for seed in range(20):
            method, threshold = [("ratio", 1.1), ("diff", 0.01)][seed % 2]
            tests = [
                kind("sex_race", metric, method, threshold)
                for kind in (Perturbation, feat.Perturbation)
            ]
            for test in tests:
                np.random.seed(seed)  # noqa: NPY002
                test.run(*arguments)
            same.append(
                pd.DataFrame.equals(tests[0].result, tests[1].result)
                and tests[0].passed is tests[1].passed
            )
    return same


def growth(metric, rows):
    x, y, model, encoder = problem("sex", metric, int(rows))
    seconds = audit_seconds("sex", metric, x, y, model, encoder)
    passes = 2 * median_seconds(lambda: model.predict(encoder.transform(x)))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return {
        "seconds": seconds,
        "passes": passes,
        "mib": peak / 2 ** (20 if sys.platform == "darwin" else 10),
    }


def main():
    # VerifyML's own pins, such as pyparsing<3, belong to its model cards and break matplotlib.
    needs = ["absl-py", "semantic-version", "protobuf", "shap", "scour"]
    peer = peer_python("verifyml", ["--no-deps", "verifyml==0.0.6"], needs)
    same = run_script(peer, __file__, "agreement")
    method = f"{len(same)} seeded runs on Adult beside VerifyML 0.0.6: five metrics, both methods"
    name = "Perturbation: tables identical to VerifyML's"
    rows = [row(name, 100 * np.mean(same), "%", at_least=100, method=method)]
    for case, (attr, metric) in CASES.items():
        seconds = run_script(peer, __file__, "race", attr, metric)
        method = (
            f"{ROWS:,} Adult rows, linear model: 100 runs of VerifyML 0.0.6 take "
            f"{seconds['theirs']:.2f} s of CPU, an audit with 999 permutations "
            f"{seconds['ours']:.3f} s"
        )
        speedup = seconds["theirs"] / seconds["ours"]
        rows.append(
            row(f"audit against VerifyML: {case}", speedup, "x", at_least=30, method=method)
        )
    for metric in ("fpr", "mse"):
        small, large = (
            run_script(sys.executable, __file__, "growth", metric, n) for n in (10**5, 10**6)
        )
        name = f"audit of a million rows, {metric}"
        method = "Peak resident memory of the whole process, with the table and the model"
        rows.append(row(f"{name}: memory", large["mib"], "MiB", at_most=2048, method=method))
        method = (
            f"{large['seconds']:.2f} s of CPU against {small['seconds']:.2f} s; linear is 10. Two "
            f"passes of the encoder and model alone take {large['passes']:.2f} and "
            f"{small['passes']:.2f} s"
        )
        ratio = large["seconds"] / small["seconds"]
        rows.append(
            row(f"{name}: time over that of 100,000", ratio, "x", at_most=15, method=method)
        )
    write_results("feat", rows)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        part = {"race": race, "agreement": agreement, "growth": growth}[sys.argv[1]]
        print(json.dumps(part(*sys.argv[2:])))
    else:
        main()
