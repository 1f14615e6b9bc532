"""The time of `compare` against the first release. Given a package's folder, it times that one."""

import subprocess
import sys
from tempfile import TemporaryDirectory

import numpy as np
from harness import ROOT, median_seconds, row, run_script, write_results


def seconds(folder: str) -> float:
    sys.path.insert(0, folder)
    import xai_metrics as xm

    samples = np.random.default_rng(0).beta(0.1, 2, (30, 10_000))
    options = {"higher_is_better": True, "rows": "", "bounds": (0, 1)}
    scores = {f"method {i}": xm.Score.of("m", x, **options) for i, x in enumerate(samples)}
    return median_seconds(lambda: xm.compare(scores))


def main() -> None:
    with TemporaryDirectory() as old:
        archive = subprocess.check_output(["git", "archive", "08ac5cd", "xai_metrics"], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", old], input=archive, check=True)
        now, then = (run_script(sys.executable, __file__, at) for at in (ROOT, old))
    name = "Time of compare for 30 methods on 10,000 rows, against the first release"
    method = f"{now:.3f} against {then:.3f} CPU seconds, on skewed scores"
    write_results("compare", [row(name, now / then, "x", at_most=10, method=method)])


if __name__ == "__main__":
    if len(sys.argv) > 1:
        print(seconds(sys.argv[1]))
    else:
        main()
