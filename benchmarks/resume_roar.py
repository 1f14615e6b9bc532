"""Run the `paper` profile cut down by parameters, kill it, and check that it resumes.

python benchmarks/resume_roar.py ARCHIVE_OR_FOLDER OUT [SIZE]
"""

import subprocess
import sys
import time
from pathlib import Path

import psutil

import xai_metrics as xm


def files(store, pattern):
    return {
        p: p.stat().st_mtime_ns for p in store.glob(pattern) if p.is_file() and p.name[0] != "."
    }


def kill_when(command, ready):
    run = psutil.Popen(command)
    while not ready():
        if run.poll() is not None:
            sys.exit("the run ended before it could be killed")
        time.sleep(0.1)
    for process in [run, *run.children(recursive=True)]:
        process.kill()
    run.wait()


def main(dataset, out, size="64"):
    small = {"dataset": dataset, "size": size, "steps": 2, "batch_size": 8, "repeats": 1}
    small |= {"samples": 2, "ig_steps": 2, "fractions": "[0, 0.9]", "leak_fractions": "[]"}
    small |= {"workers": 1, "synthetic_draws": 1}
    command = [Path(sys.executable).with_name("xai-metrics"), "replicate", "roar"]
    command += ["--profile", "paper", "--out", out]
    command += [str(part) for pair in small.items() for part in ("-p", *pair)]
    store = Path(out, "roar", "store")
    if store.exists():
        sys.exit(f"{store} exists; choose a new folder")
    kill_when(command, lambda: len(files(store, "results/*/*")) >= 6)
    before = files(store, "results/*/*") | files(store, "attributions/*.ranks")
    subprocess.run(command, check=True)
    after = files(store, "results/*/*") | files(store, "attributions/*.ranks")
    if not before.items() < after.items():
        sys.exit("finished work was done again")
    print(xm.load(Path(out, "roar", "results.json")))
    print(f"{len(before)} files were kept as they were; {len(after) - len(before)} were added.")


if __name__ == "__main__":
    main(*sys.argv[1:])
