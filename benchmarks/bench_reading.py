"""`read_table` beside `pandas.read_csv`, on clean files of 100 MB.

Run `python benchmarks/bench_reading.py`. A smaller size in MB, as an argument, is only printed.
"""

import csv
import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from harness import RUNS, row, run_script, write_results

from xai_metrics.data import read_table

MEGABYTES = 100


def applicants(rng, n):
    """A table such as an audit reads: an identifier, categories, counts, amounts and gaps."""
    return pd.DataFrame(
        {
            "id": [f"A{number:09}" for number in rng.integers(10**9, size=n)],
            "city": rng.choice(["Zürich", "Genève", "Bern", "Basel"], n),
            "job": rng.choice(["clerk", "manager", "self-employed", "none of these"], n),
            "age": rng.integers(18, 90, n),
            "income": rng.lognormal(10, 1, n).round(2),
            "rate": np.where(rng.random(n) < 0.05, np.nan, rng.random(n).round(4)),
            "repaid": rng.integers(2, size=n),
        }
    )


CASES = {  # name: the table of n rows, and how it is quoted
    "15 columns of five decimals": (lambda rng, n: rng.random((n, 15)).round(5), csv.QUOTE_MINIMAL),
    "15 columns of full floats": (lambda rng, n: rng.normal(size=(n, 15)), csv.QUOTE_MINIMAL),
    "784 columns of pixels": (lambda rng, n: rng.integers(256, size=(n, 784)), csv.QUOTE_MINIMAL),
    "text and numbers": (applicants, csv.QUOTE_MINIMAL),
    "quoted text and numbers": (applicants, csv.QUOTE_NONNUMERIC),
}


def write(case, path, megabytes):
    make, quoting = CASES[case]
    rng = np.random.default_rng(0)
    with path.open("w", encoding="utf-8", newline="") as file:
        while file.tell() < megabytes * 10**6:
            table = pd.DataFrame(make(rng, 1000)).add_prefix("c_")
            table.to_csv(file, index=False, header=not file.tell(), quoting=quoting)


def resident_mib(field):
    """From Linux's account of this process, which unlike tracemalloc sees pyarrow's memory."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def measure(reader, path):
    """CPU seconds, and the peak MiB above those of the imports."""
    before, start = resident_mib("VmRSS"), time.process_time()
    {"ours": read_table, "pandas": pd.read_csv}[reader](path)
    return time.process_time() - start, resident_mib("VmHWM") - before


def main(megabytes):
    rows = []
    for case in CASES:
        with tempfile.TemporaryDirectory() as folder:
            write(case, path := Path(folder, "table.csv"), megabytes)
            ours, theirs = (
                np.median([run_script(sys.executable, __file__, r, path) for _ in range(RUNS)], 0)
                for r in ("ours", "pandas")
            )
        for i, (what, unit, limit) in enumerate([("time", "CPU s", 4), ("memory", "MiB", 3)]):
            method = (
                f"{megabytes} MB, median of {RUNS} fresh processes: {ours[i]:.4g} {unit} against "
                f"{theirs[i]:.4g} for pandas {pd.__version__}"
            )
            name = f"read_table's {what} over read_csv's, {case}"
            rows.append(row(name, ours[i] / theirs[i], "x", at_most=limit, method=method))
    if megabytes == MEGABYTES:
        write_results("reading", rows)
    else:
        print(*(f"{r['name']}: {r['value']:.2f} ({r['method']})" for r in rows), sep="\n")


if __name__ == "__main__":
    if len(sys.argv) == 3:
        print(json.dumps(measure(*sys.argv[1:])))
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else MEGABYTES)
