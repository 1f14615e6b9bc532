"""What the benchmarks share: peer environments, timing, memory and the results files."""

import json
import os
import statistics
import subprocess
import sys
import sysconfig
import time
import tracemalloc
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
RUNS = 5
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")


def peer_python(
    name: str, *installs: Sequence[str], python: str | None = None, layered: bool = True
) -> Path:
    """The interpreter of a peer's own environment, made on first use.

    Each of `installs` is the arguments of one `pip install`. A layered environment falls back on
    our packages, so that both sides run the same NumPy and torch. Another `python` version comes
    from conda-forge through micromamba, and is never layered.
    """
    folder = ROOT / ".peers" / name
    interpreter, stamp = folder / "bin" / "python", folder / "installed.json"
    wanted = json.dumps([installs, python, layered])
    if stamp.exists() and stamp.read_text() == wanted:
        return interpreter
    if python and not interpreter.exists():
        create = ["micromamba", "create", "-qy", "-c", "conda-forge", "-p", str(folder)]
        subprocess.run([*create, f"python={python}", "pip"], check=True)
    elif not python:
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        if layered:
            packages = next(folder.glob("lib/python*/site-packages"))
            (packages / "ours.pth").write_text(f"{sysconfig.get_path('purelib')}\n{ROOT}\n")
    for arguments in installs:
        subprocess.run([interpreter, "-m", "pip", "install", "-q", *arguments], check=True)
    stamp.write_text(wanted)
    return interpreter


def run_script(python: Path | str, script: Path | str, *arguments: object) -> Any:
    """Run a script on one thread, and return the JSON on the last line that it prints."""
    command = [str(part) for part in (python, script, *arguments)]
    done = subprocess.run(
        command, env=os.environ | ONE_THREAD, stdout=subprocess.PIPE, text=True, check=True
    )
    return json.loads(done.stdout.splitlines()[-1])


def median_seconds(
    work: Callable[[], object], clock: Callable[[], float] = time.process_time
) -> float:
    """The median of five runs, by default in CPU seconds of this process."""
    seconds = []
    for _ in range(RUNS):
        start = clock()
        work()
        seconds.append(clock() - start)
    return statistics.median(seconds)


def gpu_seconds(work: Callable[[], object]) -> float:
    """The median of five runs by the clock, each until the GPU has finished."""
    import torch

    def clock() -> float:
        torch.cuda.synchronize()
        return time.perf_counter()

    return median_seconds(work, clock)


def peak_mib(work: Callable[[], object]) -> float:
    """Peak MiB that Python and NumPy allocate during `work`. Torch tensors are not seen."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()


def commit() -> str:
    """The commit of the code that is measured, where there is a checkout to ask."""
    if not (ROOT / ".git").exists():
        return "unknown"
    command = ["git", "rev-parse", "--short=7", "HEAD"]
    return subprocess.check_output(command, cwd=ROOT, text=True).strip()


def row(
    name: str,  # what is measured, as a reader would say it
    value: float,
    unit: str,  # such as "x", "%", "ms" or "MiB"
    *,
    at_least: float | None = None,
    at_most: float | None = None,
    method: str,  # the case, the peer and its version, and both raw figures
) -> dict[str, Any]:
    """One line of the performance page."""
    met = (at_least is None or value >= at_least) and (at_most is None or value <= at_most)
    target = {"at_least": at_least, "at_most": at_most, "met": bool(met)}
    measured = {"name": name, "value": float(value), "unit": unit}
    return measured | target | {"method": method, "commit": commit()}


def write_results(
    family: str, rows: Sequence[dict[str, Any]], *, merge: bool = False, gpu: str = ""
) -> None:
    """Print the rows and write the family's file. `merge` keeps its rows of other names."""
    from xai_metrics.cli.running import hardware  # peers import this module without our package

    path = ROOT / "benchmarks" / "results" / f"{family}.json"
    kept = json.loads(path.read_text())["rows"] if merge and path.exists() else []
    by_name = {line["name"]: line for line in [*kept, *rows]}
    results = {
        "hardware": f"{gpu}; {hardware()}" if gpu else hardware(),
        "rows": list(by_name.values()),
    }
    path.write_text(json.dumps(results, indent=1) + "\n")
    for line in rows:
        verdict = "" if line["met"] else " MISSED"
        print(f"{line['name']}: {line['value']:.4g} {line['unit']}{verdict} ({line['method']})")
