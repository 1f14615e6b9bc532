"""Speed and memory of the ERASER metrics beside PyHealth, and agreement on PyHealth's own models.

PyHealth 2.1 needs Python 3.12. Both sides run in its environment, on the same torch and NumPy.

    python benchmarks/bench_eraser.py [speed] [agreement]
"""

import sys
from pathlib import Path

from harness import peer_python, row, run_script, write_results

HERE = Path(__file__).parent


def speed(python):
    found = run_script(python, HERE / "eraser_speed.py")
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


def agreement(python):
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
        for case in run_script(python, HERE / "eraser_pyhealth.py")
    ]


if __name__ == "__main__":
    parts = {"speed": speed, "agreement": agreement}
    chosen = [parts[name] for name in sys.argv[1:] or parts]
    python = peer_python("pyhealth", ["pyhealth==2.1.0"], python="3.12")
    write_results("eraser", [line for part in chosen for line in part(python)], merge=True)
