"""Speed and memory of the ERASER metrics beside PyHealth, and agreement on PyHealth's own models.

PyHealth 2.1 needs Python 3.12. Both sides run in its environment, on the same torch and NumPy.

    python benchmarks/bench_eraser.py [speed] [agreement] [release]
"""

import statistics
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from harness import ROOT, RUNS, peer_python, row, run_script, write_results

HERE = Path(__file__).parent


def pyhealth():
    return peer_python("pyhealth", ["pyhealth==2.1.0"], python="3.12")


def speed():
    found = run_script(pyhealth(), HERE / "eraser_speed.py")
    peer, seconds = f"PyHealth {found['pyhealth']}", found["seconds"]
    case = "MLP 100-128-64-3 on 10,000 rows, both metrics at five percentages, CPU seconds"
    floor = f"the model's 11 passes alone take {seconds['model alone']:.3f}"
    rows = [
        row(
            f"{name} against PyHealth",
            seconds[theirs] / seconds[ours],
            "x",
            at_least=target,
            method=f"{case}: {seconds[ours]:.3f} against {seconds[theirs]:.2f} for {peer}; {how}",
        )
        for name, ours, theirs, target, how in [
            (
                "faithfulness",
                "faithfulness",
                "pyhealth",
                50,
                f"PyHealth in batches of 256; {floor}",
            ),
            ("Evaluator", "evaluator", "pyhealth", None, "both in batches of 256"),
        ]
    ]
    small, large = found["memory"]
    return [
        *rows,
        row(
            "Time that faithfulness spends inside a CNN",
            100 * found["inside"],
            "%",
            at_least=90,
            method="two convolutions on 512 images of 3 by 32 by 32, each value ranked on its own",
        ),
        row(
            "Time of faithfulness for ten times the rows",
            seconds["ten times"] / seconds["faithfulness"],
            "x",
            at_most=11,
            method=f"the MLP: {seconds['ten times']:.2f} CPU seconds on 100,000 rows",
        ),
        row(
            "Memory of faithfulness for ten times the rows",
            large / small,
            "x",
            at_most=1.25,
            method=f"the MLP: peaks of {small:.1f} and {large:.1f} MiB in Python and NumPy, "
            "with the scores of each row and without the inputs",
        ),
    ]


def agreement():
    return [
        row(
            f"Largest difference from PyHealth on its {case['name']}",
            case["difference"],
            "probability",
            at_most=1e-5,
            method=f"PyHealth {case['pyhealth']}, its own integrated gradients, the same filter: "
            f"{case['compared']} scores of {case['total']} (in the rest PyHealth's selection "
            f"differs, through ties or rounding); dataset comprehensiveness {case['ours']:.6f} "
            f"against {case['theirs']:.6f}",
        )
        for case in run_script(pyhealth(), HERE / "eraser_pyhealth.py")
    ]


def release():
    with TemporaryDirectory() as old:
        archive = subprocess.check_output(["git", "archive", "08ac5cd", "xai_metrics"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", old], input=archive, check=True)
        script = HERE / "eraser_release.py"
        runs = [[run_script(sys.executable, script, at) for at in (ROOT, old)] for _ in range(RUNS)]
    rows = []
    for case in runs[0][0]:
        if abs(runs[0][0][case][1] - runs[0][1][case][1]) > 1e-6:
            raise RuntimeError(f"the first release gives another score on {case}")
        now, then = (statistics.median(run[side][case][0] for run in runs) for side in (0, 1))
        name = f"Time of faithfulness on {case}, against the first release"
        method = f"{now:.3f} against {then:.3f} CPU seconds, in turn, with equal scores"
        rows.append(row(name, now / then, "x", at_most=1.1, method=method))
    return rows


if __name__ == "__main__":
    parts = {"speed": speed, "agreement": agreement, "release": release}
    chosen = [parts[name] for name in sys.argv[1:] or parts]
    write_results("eraser", [line for part in chosen for line in part()], merge=True)
