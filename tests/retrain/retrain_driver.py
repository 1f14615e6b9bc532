"""A user's script for the crash tests to start, disturb and start again.

Usage: retrain_driver.py SCENARIO STORE LOG OUT. Every training appends a line to LOG as it starts.
"""

import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from multiprocessing import get_context

import numpy as np

from xai_metrics.retrain import Job, Recipe, run

RNG = np.random.default_rng(0)
DATA = RNG.normal(size=(48, 4)), RNG.integers(3, size=48)


def log(line):
    if path := os.environ.get("RETRAIN_LOG"):
        with open(path, "a") as file:
            file.write(f"{line} {os.getpid()}\n")
        time.sleep(float(os.environ.get("RETRAIN_PAUSE", "0.02")))


def learner(data, seed):
    log(seed)
    size = 30_000 if seed == 7 else 2000
    return np.random.default_rng(seed).normal(size=size) + data[0].sum()


def schedule(epoch):
    if epoch == int(epoch):
        log(int(epoch))
    return 1.0


def network():
    from torch import nn

    return nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 3))


def jobs(scenario):
    if scenario == "torch":
        recipe = Recipe(network, epochs=40, schedule=schedule, checkpoint_seconds=0, device="cpu")
        return [Job(recipe, DATA, DATA, output="logits")]
    return [Job(learner, DATA, seed=seed, output=lambda model, test: model) for seed in range(40)]


def main(scenario, store, log_file, out):
    import signal

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell ignores it
    os.environ["RETRAIN_LOG"] = log_file
    if scenario == "full":  # the kernel then fails a large write part way, as on a full disk
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
    pool = ProcessPoolExecutor(2, get_context("fork")) if scenario == "pool" else nullcontext()
    with pool as executor:
        outcomes = run(jobs(scenario), store=store, executor=executor, progress=False)
    np.savez(out, *[outcome.output for outcome in outcomes])


if __name__ == "__main__":
    main(*sys.argv[1:])
