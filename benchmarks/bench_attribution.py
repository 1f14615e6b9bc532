"""The attribution metrics beside Quantus, and beside the model's bare passes.

Both sides run in Quantus's environment, on the same torch and NumPy.

    python benchmarks/bench_attribution.py
"""

from pathlib import Path

from harness import peer_python, row, run_script, write_results

CASES = {
    "mlp": "MLP 100-128-64-10 on 2,000 rows",
    "cnn": "a two-layer CNN on 64 images of 3 by 32 by 32",
}
TARGETS = {
    ("mlp", "correlation"): ("faithfulness correlation, MLP", 30),
    ("mlp", "sensitivity"): ("max sensitivity, MLP", 12),
    ("cnn", "robustness"): ("the five robustness scores, CNN", 15),
    ("cnn", "correlation"): ("faithfulness correlation, CNN", None),
}
WORK = {"correlation": "100 subsets", "sensitivity": "20 draws", "robustness": "20 draws"}


def main():
    python = peer_python("quantus", ["quantus==0.6.0"])
    found = run_script(python, Path(__file__).parent / "attribution_speed.py")
    rows, peer = [], f"Quantus {found['quantus']}"
    for (case, work), (name, target) in TARGETS.items():
        seconds = found[case][work]
        method = (
            f"{CASES[case]}, plain gradients, {WORK[work]}, each side's default batches: "
            f"{seconds['ours']:.3f} s, with the control and intervals, against "
            f"{seconds['quantus']:.2f} s for {peer}. The model's own work takes "
            f"{seconds['bare']:.3f} s"
        )
        ratio = seconds["quantus"] / seconds["ours"]
        rows.append(row(f"{name}, against Quantus", ratio, "x", at_least=target, method=method))
    seconds = found["cnn"]["correlation"]
    method = (
        f"{CASES['cnn']}: {seconds['ours']:.3f} s against {seconds['bare']:.3f} s for 101 passes"
    )
    ratio = seconds["ours"] / seconds["bare"]
    rows.append(row("faithfulness against the bare passes", ratio, "x", at_most=1.2, method=method))

    one, five = found["passes"]
    method = f"the correlation's passes, counted: {five:g} for five methods, {one:g} for one"
    rows.append(
        row("passes for five methods, against one", five / one, "x", at_most=1, method=method)
    )
    small, large = found["growth"]
    case = f"the MLP, correlation and sensitivity, {large['rows']:,} rows to {small['rows']:,}"
    for name, key, unit, limit in [("time", "seconds", "s", 11), ("memory", "mib", "MiB", 1.5)]:
        method = f"{case}: {large[key]:.2f} against {small[key]:.2f} {unit}"
        if key == "mib":
            method += ", the peak that NumPy and Python allocate, the result included"
        ratio = large[key] / small[key]
        rows.append(row(f"{name} for ten times the rows", ratio, "x", at_most=limit, method=method))
    write_results("attribution", rows)


if __name__ == "__main__":
    main()
