"""Process pools and a real Dask cluster on loopback give what a serial run gives."""

import json
import os
import signal
import threading
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from multiprocessing import get_context

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from threadpoolctl import threadpool_info
from torch import nn

from xai_metrics.retrain import Job, Recipe, RetrainError, connect, plan, run
from xai_metrics.retrain.executors import _thread_share, execute_parts
from xai_metrics.retrain.workers import SharedPickles, _limit_threads, _WorkerCache

X, Y = load_digits(return_X_y=True)
TRAIN, TEST = (X[:200] / 16, Y[:200]), (X[200:240] / 16, Y[200:240])

# Workers cannot import this file, so whatever they run is a lambda or a local function.


@pytest.fixture(scope="module")
def dask():
    with connect("local:2") as executor:
        yield executor


@pytest.fixture(scope="module")
def pool():
    with ProcessPoolExecutor(2, get_context("spawn")) as executor:
        yield executor


@pytest.fixture
def threads():
    with ThreadPoolExecutor(2) as executor:
        yield executor


def drawing(count, learner=lambda data, seed: np.random.rand(3), train=TRAIN):  # noqa: NPY002
    return [Job(learner, train, seed=s, output=lambda model, test: model) for s in range(count)]


def outputs(outcomes):
    return [outcome.output.tolist() for outcome in outcomes]


@pytest.mark.parametrize("name", ["threads", "pool", "dask"])
def test_every_executor_gives_the_serial_results(name, request, tmp_path):
    recipe = Recipe(
        lambda: nn.Sequential(nn.Linear(64, 8), nn.Dropout(), nn.Linear(8, 10)),
        epochs=2,
        checkpoint_seconds=0,
    )
    jobs = drawing(40) + [
        Job(
            learner,
            TRAIN,
            TEST,
            seed=s,
            rows=np.arange(s, s + 64),
            output="logits",
            test_view=lambda x, rows: 1 - x,
        )
        for learner in (RandomForestClassifier(3), recipe, replace(recipe, stack=2))
        for s in range(3)
    ]
    executor = request.getfixturevalue(name)
    assert outputs(run(jobs, store=tmp_path, executor=executor)) == outputs(run(jobs))
    assert plan(jobs, store=tmp_path).stored == len(jobs)
    assert not list(tmp_path.glob("resume/*"))


@pytest.mark.parametrize("name", ["pool", "dask"])
def test_data_is_unpacked_once_per_worker(name, request, tmp_path):
    def arrive(log):
        with open(log, "a") as file:
            print(os.getpid(), file=file)
        return list(zip(*[range(5)] * 2, strict=True))

    class Data(list):
        def __reduce__(self):
            return arrive, (tmp_path / "log",)

    jobs = drawing(30, lambda data, seed: os.getpid(), Data(range(5)))
    pids = outputs(run(jobs, executor=request.getfixturevalue(name)))
    assert sorted(map(int, (tmp_path / "log").read_text().split())) == sorted(set(pids))
    assert os.getpid() not in pids


def test_data_travels_once_to_each_dask_worker(dask, monkeypatch):
    client, sent = dask._client, []
    run_there, submit = client.run, dask.submit

    def counting_run(function, *args, **options):
        sent.extend(len(blob) for arg in args if isinstance(arg, dict) for blob in arg.values())
        return run_there(function, *args, **options)

    def counting_submit(call, **options):
        sent.append(len(call.message.tasks) + sum(map(len, call.message.pickles.values())))
        return submit(call, **options)

    monkeypatch.setattr(client, "run", counting_run)
    monkeypatch.setattr(dask, "submit", counting_submit)
    x = np.ones((1000, 250))
    assert (
        outputs(run(drawing(30, lambda d, s: d[0].sum(), (x, x[:, 0])), executor=dask))
        == [x.size] * 30
    )
    assert x.nbytes < sum(sent) < 2.1 * x.nbytes


def test_a_memory_map_travels_as_its_name_and_a_slice_as_itself(tmp_path):
    np.save(tmp_path / "x.npy", X)
    mapped, pickles = np.load(tmp_path / "x.npy", mmap_mode="r"), SharedPickles([])
    values = [mapped, mapped[5:7], torch.tensor(X)[3:5]]
    content, _ = pickles.dumps(values)
    assert len(content) + sum(map(len, pickles.blobs.values())) < 10_000
    for arrived, value in zip(_WorkerCache(pickles.blobs, {}).loads(content), values, strict=True):
        assert np.array_equal(arrived, value)


def test_threads_are_limited_for_a_job_and_restored():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        with _limit_threads(1):
            assert {torch.get_num_threads(), *(p["num_threads"] for p in threadpool_info())} == {1}
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(before)


def test_a_pools_workers_share_the_cores(monkeypatch):
    monkeypatch.setattr("xai_metrics.retrain.executors.cpu_count", lambda: 8)
    for workers, method, share in [(2, "spawn", 4), (9, "spawn", 1), (2, "fork", 1)]:
        with ProcessPoolExecutor(workers, get_context(method)) as pool:
            assert _thread_share(pool) == share


def test_dask_workers_of_one_machine_get_different_ranks(dask, tmp_path):
    def learner(data, seed):
        import time

        from xai_metrics.retrain.workers import _CACHES

        (tmp_path / str(os.getpid())).touch()
        deadline = time.monotonic() + 120
        while len(list(tmp_path.iterdir())) < 2 and time.monotonic() < deadline:
            time.sleep(0.01)
        return [cache.rank for cache in _CACHES.values()]

    assert sorted(outputs(run(drawing(2, learner), executor=dask))) == [[0], [1]]


def test_a_scheduler_is_reached_by_address_or_file(dask, tmp_path):
    address, file = dask._client.scheduler.address, tmp_path / "scheduler.json"
    file.write_text(json.dumps({"address": address}))
    assert address.startswith("tcp://127.0.0.1:")
    for scheduler in (address, str(file)):
        with connect(scheduler) as executor:
            assert outputs(run(drawing(3), executor=executor)) == outputs(run(drawing(3)))


@pytest.mark.parametrize("name", ["pool", "dask"])
def test_a_failure_on_a_worker_is_named(name, request, tmp_path):
    jobs = drawing(9, lambda data, seed: 1 / (seed - 4))
    with pytest.raises(RetrainError, match=r"Job\(seed=4\): ZeroDivisionError"):
        run(jobs, store=tmp_path, executor=request.getfixturevalue(name))
    assert plan(jobs, store=tmp_path).stored == 8


def test_a_job_that_cannot_be_sent_says_so(pool):
    lock = threading.Lock()
    with pytest.raises(TypeError, match=r"cannot be sent to the executor.*lock"):
        run(drawing(2, lambda data, seed: lock.locked()), executor=pool)


@pytest.mark.parametrize("name", ["threads", "pool", "dask"])
def test_parts_give_the_serial_results_from_one_copy_per_worker(name, request):
    def total(shared, rows, device):
        shared["calls"] += 1
        return shared["x"][rows].sum(), device, os.getpid(), shared["calls"]

    parts = [slice(start, start + 100) for start in range(0, len(X), 100)]
    executor = request.getfixturevalue(name)
    results = dict(execute_parts(total, {"x": X, "calls": 0}, parts, executor, device="cuda:1"))
    assert [results[i][:2] for i in range(len(parts))] == [(X[p].sum(), "cuda:1") for p in parts]
    assert len({result[2:] for result in results.values()}) == len(parts)


@pytest.mark.parametrize("name", ["pool", "dask"])
def test_a_parts_exception_keeps_its_type(name, request):
    class RefusedError(ValueError):
        pass

    def refuse(shared, part, device):
        raise RefusedError(f"part {part}")

    with pytest.raises(RefusedError, match="part 7") as caught:
        list(execute_parts(refuse, None, [7], request.getfixturevalue(name)))
    assert "in refuse" in str(caught.value.__cause__)


def dying(folder):
    """Jobs of which the sixth, the first time, kills the worker that runs it."""

    def learner(data, seed):
        import time

        with open(folder / "log", "a") as file:
            print(seed, file=file)
        if seed == 5 and not (folder / "died").exists():
            (folder / "died").touch()
            time.sleep(2)  # mid-job: Dask takes a moment to forget the result before this one
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(0.25)  # too long to be bundled
        return np.random.rand(3)  # noqa: NPY002

    return drawing(10, learner)


def test_a_killed_pool_worker_stops_the_run_and_a_rerun_finishes(tmp_path):
    jobs, store = dying(tmp_path), tmp_path / "store"
    with (
        ProcessPoolExecutor(1, get_context("spawn")) as pool,
        pytest.raises(BrokenExecutor, match=r"seed=5.*run again"),
    ):
        run(jobs, store=store, executor=pool)
    outcomes = run(jobs, store=store)
    assert [outcome.reused for outcome in outcomes] == [True] * 5 + [False] * 5
    assert outputs(outcomes) == outputs(run(drawing(10)))


def test_a_killed_dask_worker_costs_only_its_job(dask, tmp_path):
    jobs, store = dying(tmp_path), tmp_path / "store"
    assert outputs(run(jobs, store=store, executor=dask)) == outputs(run(drawing(10)))
    assert all(outcome.reused for outcome in run(jobs, store=store, executor=dask))
    assert sorted(map(int, (tmp_path / "log").read_text().split())) == sorted([*range(10), 5])
    dask._client.wait_for_workers(2, timeout=300)
