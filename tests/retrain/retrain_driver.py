"""A user's script for the crash tests to start, disturb and start again.

Usage: retrain_driver.py SCENARIO STORE LOG OUT. Every training appends a line to LOG as it starts.
"""

import os
import signal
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
    train = tear_the_result if scenario == "torn" else learner
    return [Job(train, DATA, seed=seed, output=lambda model, test: model) for seed in range(40)]


def tear_the_result(data, seed):
    """Press Ctrl-C just when this worker has sent the length of its result."""
    from multiprocessing.connection import Connection

    send = Connection._send

    def send_and_interrupt(connection, content):
        send(connection, content)
        if len(content) == 4:
            Connection._send = send
            os.killpg(0, signal.SIGINT)

    Connection._send = send_and_interrupt
    return np.zeros(3000)


def kill_the_reader():
    """A pool's first worker dies with the lock of the queue of tasks, during the shutdown."""
    pool = ProcessPoolExecutor(1, get_context("fork"))
    run(jobs("serial")[:1], executor=pool, progress=False)
    (reader,), lock, manager = (
        pool._processes.values(),
        pool._call_queue._rlock,
        pool._executor_manager_thread,
    )
    while not lock._semlock._is_zero():
        time.sleep(0.01)
    os.kill(reader.pid, signal.SIGSTOP)
    pool._spawn_process()  # a second worker, which waits for the lock
    tasks = pool._call_queue
    pool.shutdown(wait=False)
    while not tasks._closed:  # from then on the pool no longer looks for deaths
        time.sleep(0.01)
    reader.kill()
    manager.join()


def main(scenario, store, log_file, out):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell ignores it
    os.environ["RETRAIN_LOG"] = log_file
    if scenario == "full":  # the kernel then fails a large write part way, as on a full disk
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
    if scenario == "lock":
        kill_the_reader()
        return
    workers = {"pool": 2, "torn": 1}.get(scenario)
    pool = ProcessPoolExecutor(workers, get_context("fork")) if workers else nullcontext()
    with pool as executor:
        outcomes = run(jobs(scenario), store=store, executor=executor, progress=False)
    np.savez(out, *[outcome.output for outcome in outcomes])


if __name__ == "__main__":
    main(*sys.argv[1:])
