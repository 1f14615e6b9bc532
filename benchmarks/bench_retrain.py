"""The retraining engine's speed.

    python benchmarks/bench_retrain.py [stack] [overhead] [dask]

With no argument all three parts run. Each merges its rows into results/retrain.json. `dask` is
timed by the wall clock and needs two idle cores; it takes about two minutes.
"""

import os
import statistics
import sys
import tempfile
import time

from harness import ONE_THREAD, RUNS, row, write_results

os.environ.update(ONE_THREAD)

import numpy as np
from sklearn.datasets import load_digits
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier

from xai_metrics.retrain import Job, Recipe, connect, run

X, Y = load_digits(return_X_y=True)
X = (X / 16).astype(np.float32)
TRAIN, TEST = (X[:1200], Y[:1200]), (X[1200:], Y[1200:])


def timed(work, clock=time.process_time):
    start = clock()
    result = work()
    return clock() - start, result


def plain_loop(factory, subsets, epochs):
    """What a user would write: tensors sliced by hand, with no DataLoader to slow it."""
    import torch

    x, y, x_test = map(torch.from_numpy, (*TRAIN, TEST[0]))
    logits = []
    for seed, subset in enumerate(subsets):
        torch.manual_seed(seed)
        model, rows = factory(), torch.from_numpy(subset)
        optimizer = torch.optim.Adam(model.parameters(), 1e-3)
        for _ in range(epochs):
            for batch in rows[torch.randperm(len(rows))].split(32):
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
                optimizer.step()
        with torch.no_grad():
            logits.append(model(x_test).numpy())
    return logits


def stack():
    from torch import nn

    def factory():
        return nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))

    rng = np.random.default_rng(0)
    subsets = [rng.permutation(1200)[:600] for _ in range(32)]
    recipe = Recipe(factory, epochs=20, batch_size=32, stack=32, device="cpu")
    jobs = [
        Job(recipe, TRAIN, TEST, seed=s, rows=r, output="logits") for s, r in enumerate(subsets)
    ]
    ours, theirs = [], []
    for _ in range(RUNS):
        ours.append(timed(lambda: [outcome.output for outcome in run(jobs, progress=False)]))
        theirs.append(timed(lambda: plain_loop(factory, subsets, 20)))
    stacked, loop = (statistics.median(seconds for seconds, _ in side) for side in (ours, theirs))
    scores = [np.mean(np.argmax(side[0][1], axis=2) == TEST[1]) for side in (ours, theirs)]
    if abs(scores[0] - scores[1]) > 0.01:
        raise SystemExit(f"the two sides did not learn equally: accuracies {scores}")
    method = (
        f"MLP 64-32-10 on 600 digits, Adam, 20 epochs, batches of 32, one thread: {stacked:.2f} "
        f"against {loop:.2f} CPU s; mean test accuracy {scores[0]:.1%} and {scores[1]:.1%}"
    )
    name = "Stacked training of 32 small MLPs against a plain torch loop"
    return [row(name, loop / stacked, "x", at_least=8, method=method)]


def overhead():
    data = TRAIN[0][:10], TRAIN[1][:10]

    def work(store):
        jobs = [Job(DummyClassifier(), data, data, seed=seed) for seed in range(10_000)]
        return sum(outcome.reused for outcome in run(jobs, store=store, progress=False))

    times = []
    for attempt in range(RUNS):
        with tempfile.TemporaryDirectory() as store:
            times.append(timed(lambda: work(store))[0])
            if attempt == 0:
                again, reused = timed(lambda: work(store))
    if reused != 10_000:
        raise SystemExit(f"a rerun reused only {reused} of 10,000 results")
    method = (
        "10,000 DummyClassifier jobs, serial, each built, keyed, trained and written to a store, "
        f"in CPU time with the kernel's; one rerun took {again / 10:.2f} ms a job"
    )
    cost = statistics.median(times) / 10
    return [row("Cost of a trivial retraining job", cost, "ms", at_most=5, method=method)]


def dask():
    def jobs(trees):
        return [Job(RandomForestClassifier(trees), TRAIN, TEST, seed=seed) for seed in range(4)]

    run(jobs(5))
    trees = round(3 * 100 / timed(lambda: run(jobs(100)[:1]))[0])  # three seconds a job

    def work(executor, trees):
        with tempfile.TemporaryDirectory() as store:
            outcomes = run(jobs(trees), store=store, executor=executor, progress=False)
        return [float(outcome.output) for outcome in outcomes]

    times = []
    with connect("local:1") as one, connect("local:2") as two:
        for executor in (one, two):
            work(executor, 5)  # the workers import their libraries
        for _ in range(RUNS):
            a, b = (timed(lambda e=e: work(e, trees), time.perf_counter) for e in (one, two))
            if a[1] != b[1]:
                raise SystemExit(f"one worker gave {a[1]}, and two gave {b[1]}")
            times.append((a[0], b[0]))
    alone, together = np.median(times, axis=0)
    method = (
        f"four random forests of {trees} trees on digits, with a store, on running local clusters: "
        f"{together:.1f} against {alone:.1f} s of wall time"
    )
    return [row("Two Dask workers against one", alone / together, "x", at_least=1.7, method=method)]


if __name__ == "__main__":
    parts = {"stack": stack, "overhead": overhead, "dask": dask}
    if unknown := set(sys.argv[1:]) - parts.keys():
        raise SystemExit(f"unknown parts {sorted(unknown)}: choose from {list(parts)}")
    for part in sys.argv[1:] or parts:
        write_results("retrain", parts[part](), merge=True)
