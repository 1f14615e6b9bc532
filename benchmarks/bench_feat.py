"""The audit beside VerifyML, `disparity` beside fairlearn, and verdicts on the edge of the band.

Run `python benchmarks/bench_feat.py [verifyml] [fairlearn] [edge]` with Adult and COMPAS in
`$XAI_METRICS_DATA`. Without a name it runs all three parts.
"""

import json
import os
import resource
import runpy
import sys

import numpy as np
import pandas as pd
from feat_edge import TRIALS, verdicts
from harness import ROOT, median_seconds, peer_python, row, run_script, write_results
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from xai_metrics import feat
from xai_metrics.data import load_table

ROWS = 10_000
FAIRLEARN = "0.15.0"
BESIDE_FAIRLEARN = ROOT / "tests" / "feat" / "beside_fairlearn.py"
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


def verifyml_rows():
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
            row(
                f"one audit against 100 VerifyML runs: {case}",
                speedup,
                "x",
                at_least=30,
                method=method,
            )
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
    return rows


def bootstrap_race(rows=100_000):
    """The positive rate alone is fairlearn's quickest case."""
    from fairlearn.metrics import MetricFrame, selection_rate

    x, y, model, encoder = problem("sex_race", "pr", int(rows))
    decisions, groups = model.predict(encoder.transform(x)), x["sex_race"]

    def theirs():
        MetricFrame(
            metrics=selection_rate,
            y_true=y,
            y_pred=decisions,
            sensitive_features=groups,
            n_boot=200,
            ci_quantiles=[0.025, 0.975],
            random_state=0,
        ).ratio_ci()

    return {
        "theirs": median_seconds(theirs),
        "ours": median_seconds(lambda: feat.disparity(decisions, groups).reason),
    }


def fairlearn_rows():
    peer = peer_python("fairlearn", ["--no-deps", f"fairlearn=={FAIRLEARN}"], ["narwhals"])
    data = os.environ["XAI_METRICS_DATA"]
    theirs = run_script(peer, BESIDE_FAIRLEARN, data)
    gap, count = runpy.run_path(str(BESIDE_FAIRLEARN))["largest_gap"](theirs, data)
    method = (
        f"{count} rates, ratios and differences on Adult and COMPAS beside fairlearn {FAIRLEARN}: "
        "seven metrics and equalised odds, with intersections and weights"
    )
    name = "disparity: largest difference from fairlearn's numbers"
    rows = [row(name, gap, "", at_most=1e-10, method=method)]
    seconds = run_script(peer, __file__, "bootstrap_race")
    method = (
        f"Positive rates of 4 groups in 100,000 Adult rows: fairlearn {FAIRLEARN}'s MetricFrame "
        f"with 200 bootstrap draws takes {seconds['theirs']:.1f} s of CPU, disparity with its "
        f"intervals and reason {seconds['ours']:.3f} s"
    )
    speedup = seconds["theirs"] / seconds["ours"]
    return [*rows, row("disparity against fairlearn", speedup, "x", at_least=100, method=method)]


def edge_rows():
    counts, rows = dict(verdicts()), []
    for verdict in ("pass", "fail"):
        worst = max(counts, key=lambda case: counts[case][verdict])
        method = (
            f"The most among {len(counts)} cases of disparity and audit, each of {TRIALS} seeded "
            f"trials with a true ratio on the edge of the band: {worst}"
        )
        name = f"verdicts on the edge that wrongly {verdict}"
        rows.append(row(name, counts[worst][verdict], f"of {TRIALS}", at_most=31, method=method))
    return rows


PARTS = {"verifyml": verifyml_rows, "fairlearn": fairlearn_rows, "edge": edge_rows}
STEPS = {step.__name__: step for step in (race, agreement, growth, bootstrap_race)}

if __name__ == "__main__":
    if sys.argv[1:] and sys.argv[1] in STEPS:  # in a process of its own
        print(json.dumps(STEPS[sys.argv[1]](*sys.argv[2:])))
    else:
        chosen = [PARTS[name] for name in sys.argv[1:] or PARTS]
        write_results(
            "feat", [line for part in chosen for line in part()], merge=bool(sys.argv[1:])
        )
