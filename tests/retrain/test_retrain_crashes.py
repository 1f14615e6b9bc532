"""Real processes, killed, interrupted and starved of disk. A rerun must finish the work."""

import os
import runpy
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from sklearn.neural_network import MLPClassifier

from xai_metrics.retrain import Job, RunStore, run

DRIVER = Path(__file__).with_name("retrain_driver.py")
pytestmark = [
    pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals"),
    pytest.mark.filterwarnings("error:.*damaged"),
]


class Drivers:
    def __init__(self, folder):
        self.store, self.log, self.out = folder / "store", folder / "log", folder / "out.npz"
        self.log.touch()
        self.processes = []

    def start(self, scenario, pause=0.02, out=None):
        command = [sys.executable, DRIVER, scenario, self.store, self.log, out or self.out]
        env = os.environ | {"RETRAIN_PAUSE": str(pause)}
        process = subprocess.Popen(
            command, env=env, stderr=subprocess.PIPE, text=True, start_new_session=True
        )
        self.processes.append(process)
        return process

    def started(self):
        return [int(line.split()[0]) for line in self.log.read_text().splitlines()]

    def wait_for(self, process, lines):
        deadline = time.monotonic() + 300
        while len(self.started()) < lines:
            assert process.poll() is None, process.stderr.read()
            assert time.monotonic() < deadline
            time.sleep(0.001)

    def stored(self):
        store = RunStore(self.store)
        return {entry.info["seed"] for entry in map(store.read, store.keys())}

    def check(self, process, scenario, out=None):
        """The process ends well, with the results of an undisturbed run."""
        errors = process.communicate(timeout=300)[1]
        assert process.returncode == 0 and "damaged" not in errors, errors
        expected = run(runpy.run_path(str(DRIVER))["jobs"](scenario))
        with np.load(out or self.out) as results:
            for name, outcome in zip(results.files, expected, strict=True):
                assert np.array_equal(results[name], outcome.output)

    def finish(self, scenario):
        """A rerun trains exactly the jobs that are not stored."""
        stored, before = self.stored(), len(self.started())
        assert 0 < len(stored) < 40
        self.check(self.start(scenario, pause=0), scenario)
        assert sorted(self.started()[before:]) == sorted(set(range(40)) - stored)


@pytest.fixture
def drivers(tmp_path):
    yield (drivers := Drivers(tmp_path))
    for process in drivers.processes:
        if process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def test_kill_9_at_random_moments(drivers):
    rng = np.random.default_rng(0)
    for _ in range(5):
        stored, before = drivers.stored(), len(drivers.started())
        process = drivers.start("serial", pause=0.05)
        drivers.wait_for(process, before + rng.integers(2, 4))
        time.sleep(rng.uniform(0.03, 0.06))  # around the moment of the write
        process.kill()
        assert process.wait() == -signal.SIGKILL
        started = drivers.started()[before:]
        assert not stored & set(started) and set(started[:-1]) <= drivers.stored()
    drivers.finish("serial")


def test_kill_9_in_a_long_training_loses_at_most_an_epoch(drivers):
    process = drivers.start("torch", pause=0.1)
    drivers.wait_for(process, 6)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    first = drivers.started()
    drivers.check(drivers.start("torch", pause=0), "torch")
    second = drivers.started()[len(first) :]
    assert second[0] in (first[-1], first[-1] + 1) and second == [*range(second[0], 40)]


@pytest.mark.parametrize("scenario", ["serial", "pool"])
def test_ctrl_c(drivers, scenario):
    process = drivers.start(scenario, pause=0.3)
    drivers.wait_for(process, 5)
    os.killpg(process.pid, signal.SIGINT)  # a terminal signals the whole group
    assert "KeyboardInterrupt" in process.communicate(timeout=120)[1] and process.returncode
    assert len(drivers.stored()) >= len(drivers.started()) - 2
    drivers.finish(scenario)


def test_ctrl_c_while_a_worker_sends_its_result(drivers):
    process = drivers.start("torn")
    assert "KeyboardInterrupt" in process.communicate(timeout=120)[1] and process.returncode


def test_a_worker_that_dies_during_the_shutdown_does_not_hang_it(drivers):
    process = drivers.start("lock", pause=0)
    errors = process.communicate(timeout=120)[1]
    assert process.returncode == 0, errors


def test_ctrl_c_that_a_learner_catches_ends_the_run_and_stores_nothing(tmp_path):
    class Pressed(MLPClassifier):
        def _backprop(self, *args):
            signal.raise_signal(signal.SIGINT)

    data = np.eye(4), np.arange(4) % 2
    original = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.warns(UserWarning, match="interrupted"), pytest.raises(KeyboardInterrupt):
            run([Job(Pressed(), data, data)], store=tmp_path, progress=False)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, original)
    assert RunStore(tmp_path).keys() == []


def test_a_failed_write(drivers):
    process = drivers.start("full", pause=0)
    errors = process.communicate(timeout=300)[1]
    assert process.returncode == 1 and f"could not write to the store {drivers.store}" in errors
    assert drivers.stored() == set(range(7))
    assert len([file for file in drivers.store.rglob("*") if file.is_file()]) == 7 + 1
    drivers.finish("serial")


def test_two_runs_on_one_store(drivers, tmp_path):
    outs = [tmp_path / "a.npz", tmp_path / "b.npz"]
    first = drivers.start("serial", out=outs[0])
    drivers.wait_for(first, 1)
    os.kill(first.pid, signal.SIGSTOP)  # hold it until the second has caught up
    second = drivers.start("serial", out=outs[1])
    drivers.wait_for(second, len(drivers.started()) + 1)
    os.kill(first.pid, signal.SIGCONT)
    for process, out in zip((first, second), outs, strict=True):
        drivers.check(process, "serial", out)
    assert drivers.stored() == set(range(40)) and max(Counter(drivers.started()).values()) == 2
