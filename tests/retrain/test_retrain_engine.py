"""Jobs against scikit-learn called directly, and the store's promises within one process."""

import functools
import json
import random
import re
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from xai_metrics.retrain import Job, Recipe, RetrainError, RunStore, connect, fit, plan, run, seeds
from xai_metrics.retrain.store import Entry

X, Y = load_iris(return_X_y=True)
X = X - X.mean(axis=0)
TRAIN, TEST = (X[::2], Y[::2]), (X[1::2], Y[1::2])


def test_rows_labels_views_and_seed_give_what_scikit_learn_gives():
    rows, labels = np.arange(75) % 4 > 0, np.roll(TRAIN[1], 5)

    def view(x, at):
        x[at % 2 == 0, 2] = 0
        return x

    learner = make_pipeline(RandomForestClassifier(5, random_state=99))
    job = Job(
        learner, TRAIN, TEST, seed=7, rows=rows, labels=labels, train_view=view, test_view=view
    )
    before = X.copy()
    jobs = [replace(job, output=name) for name in ("accuracy", "predictions", "logits")]
    accuracy, predictions, logits = (outcome.output for outcome in run(jobs))
    x, x_test = (view(data[0].copy(), np.arange(75)) for data in (TRAIN, TEST))
    model = RandomForestClassifier(5, random_state=7).fit(x[rows], labels[rows])
    assert accuracy == model.score(x_test, TEST[1])
    assert np.array_equal(predictions, model.predict(x_test))
    assert np.allclose(softmax(logits, axis=1), model.predict_proba(x_test))
    assert np.array_equal(fit(job).predict_proba(x_test), model.predict_proba(x_test))
    assert np.array_equal(X, before) and not hasattr(learner[0], "estimators_")


@pytest.mark.parametrize("learner", [LogisticRegression(), GaussianNB()])
def test_logits_keep_a_column_for_a_class_that_the_subset_lacks(learner):
    rows = TRAIN[1] != 1
    [outcome] = run([Job(learner, TRAIN, TEST, rows=rows, output="logits")])
    expected = learner.fit(TRAIN[0][rows], TRAIN[1][rows]).predict_proba(TEST[0])
    assert np.allclose(softmax(outcome.output, axis=1), np.insert(expected, 1, 0, axis=1))


@pytest.mark.parametrize(
    "form",
    [
        lambda x, y: (x.tolist(), y.tolist()),
        lambda x, y: (pd.DataFrame(x, index=-np.arange(75)), pd.Series(np.array(list("abc"))[y])),
        lambda x, y: (torch.tensor(x), torch.tensor(y)),
        lambda x, y: (scipy.sparse.coo_matrix(x), y),
        lambda x, y: (x.reshape(-1, 1, 2, 2), y),
        lambda x, y: torch.utils.data.TensorDataset(torch.tensor(x), torch.tensor(y)),
    ],
)
def test_every_form_of_data_gives_the_same_result(form, tmp_path):
    rows = np.arange(75) % 5 > 0
    model = LogisticRegression().fit(TRAIN[0][rows], TRAIN[1][rows])
    job = Job(LogisticRegression(), form(*TRAIN), form(*TEST), rows=rows)
    jobs = [job, replace(job, output="logits"), replace(job, train_view=lambda x, at: x)]
    accuracy, logits, viewed = run(jobs, store=tmp_path)
    assert accuracy.output == viewed.output == model.score(*TEST)
    assert np.allclose(logits.output, model.decision_function(TEST[0]), atol=1e-6)


def test_a_pipeline_gets_its_frame_and_string_predictions_are_stored(tmp_path):
    data = pd.DataFrame({"c": list("uvuv")}), pd.Series(["no", "yes", "no", "yes"])
    learner = make_pipeline(make_column_transformer((OneHotEncoder(), ["c"])), LogisticRegression())
    for reused in (False, True):
        [outcome] = run([Job(learner, data, data, output="predictions")], store=tmp_path)
        assert outcome.output.tolist() == data[1].tolist() and outcome.reused == reused


@pytest.mark.parametrize("method", ["predict", "predict_proba", "decision_function"])
@pytest.mark.parametrize("binary", [False, True])
def test_a_function_may_return_a_plain_callable(method, binary):
    train, test = ((x, y == 1 if binary else y) for x, y in (TRAIN, TEST))
    job = Job(lambda data, seed: getattr(LogisticRegression().fit(*data), method), train, test)
    model = LogisticRegression().fit(*train)
    assert run([job])[0].output == model.score(*test)
    if method == "predict_proba":
        logits = run([replace(job, output="logits")])[0].output
        assert np.allclose(softmax(logits, axis=1), model.predict_proba(test[0]))


def test_a_function_gets_a_copy_and_seeded_generators_which_are_restored():
    def learner(data, seed):
        data[0][:] = 0
        return [random.random(), np.random.rand(), torch.rand(1).item()]  # noqa: NPY002

    def states():
        legacy = np.random.get_state()  # noqa: NPY002
        return random.getstate(), legacy[1].tolist(), legacy[2], torch.get_rng_state().tolist()

    before = states()
    jobs = [Job(learner, TRAIN, seed=s, output=lambda model, test: model) for s in (1, 2, 1)]
    jobs.append(
        Job(Recipe(lambda: torch.nn.Linear(4, 3), epochs=1, augment=torch.neg), TRAIN, TEST)
    )
    a, b, c, _ = (outcome.output for outcome in run(jobs))
    assert (a == c).all() and (a != b).all() and states() == before and TRAIN[0].any()


def test_torch_is_seeded_when_the_function_is_the_first_to_import_it():
    code = (
        "import sys; from xai_metrics.retrain import Job, run\n"
        "def learner(data, seed):\n import torch\n return torch.rand(3)\n"
        "job = Job(learner, ([0], [0]), output=lambda model, test: model)\n"
        "assert 'torch' not in sys.modules\n"
        "a, b = run([job, job]); assert (a.output == b.output).all()"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def counted():
    calls = []

    def learner(data, seed):
        calls.append(seed)
        return GaussianNB().fit(*data)

    return learner, calls


def test_a_second_run_does_only_what_is_missing(tmp_path):
    learner, calls = counted()
    jobs = [Job(learner, TRAIN, TEST, seed=seed) for seed in seeds(0, 5)]
    store = tmp_path / "store"
    assert (plan(jobs, store=store).stored, store.exists(), calls) == (0, False, [])
    run(jobs[:3] + jobs[:1], store=store)
    assert calls == seeds(0, 3)
    assert "5 (3 already stored, 2 to run)" in str(plan(jobs, store=store))
    assert [o.reused for o in run(jobs[::-1], store=store)] == [False, False, True, True, True]
    assert sorted(calls) == sorted(seeds(0, 5))
    assert plan(jobs, store=store).disk == 0


def test_a_long_run_shows_the_time_left(capsys):
    jobs = [
        Job(lambda data, seed: time.sleep(1.6) or 1, TRAIN, seed=s, output=None) for s in (0, 1)
    ]
    run(jobs)
    assert re.search(r"Training: .* 2/2 \[\d+:\d+<\d+:\d+", capsys.readouterr().err)


def test_the_plan_estimates_the_disk(tmp_path):
    recipe = Recipe(lambda: torch.nn.Linear(4, 3000), epochs=4)
    jobs = [Job(recipe, TRAIN, TEST, seed=s, output="logits", keep="checkpoints") for s in range(3)]
    estimate = plan(jobs, store=tmp_path).disk
    run(jobs, store=tmp_path)
    assert estimate == pytest.approx(
        sum(f.stat().st_size for f in tmp_path.rglob("*.npz")), rel=0.1
    )


def test_a_failed_job_is_named_and_the_rest_are_stored(tmp_path):
    jobs = [Job(GaussianNB(), TRAIN, TEST, seed=s, name={"method": "ig"}) for s in range(4)]
    jobs[1] = replace(jobs[1], train_view=lambda x, rows: 1 / 0)
    jobs[2] = replace(jobs[2], output=lambda model, test: np.nan)
    with pytest.raises(RetrainError, match=r"method='ig', seed=1\): ZeroDivisionError") as error:
        run(jobs, store=tmp_path)
    assert list(error.value.failures) == [1, 2] and "NaN" in error.value.failures[2]
    assert "1 / 0" in str(error.value.__cause__)
    assert plan(jobs, store=tmp_path).stored == 2


@pytest.mark.parametrize("damage", ["empty", "cut", "flipped", "swapped"])
def test_a_damaged_entry_is_reported_and_redone(damage, tmp_path):
    jobs = [Job(LogisticRegression(C=c), TRAIN, TEST, output="logits") for c in (1, 2)]
    first = run(jobs, store=tmp_path)
    file, other = (next(tmp_path.rglob(f"{outcome.key}.npz")) for outcome in first)
    good = file.read_bytes()
    flipped = good[:-500] + bytes([good[-500] ^ 1]) + good[-499:]
    bad = {"empty": b"", "cut": good[:-40], "flipped": flipped, "swapped": other.read_bytes()}
    file.write_bytes(bad[damage])
    with pytest.warns(UserWarning, match=f"{file.name} is damaged"):
        second = run(jobs, store=tmp_path)
    assert [outcome.reused for outcome in second] == [False, True]
    assert np.array_equal(run(jobs, store=tmp_path)[0].output, first[0].output)


@pytest.mark.filterwarnings("ignore:.*is damaged")
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], deadline=None)
@given(position=st.floats(0, 1, exclude_max=True), bit=st.integers(0, 7))
def test_no_flipped_bit_gives_a_wrong_entry(tmp_path, position, bit):
    store, key = RunStore(tmp_path), "ab" * 32
    store.write(key, Entry({"seconds": 1.5}, {"output": np.arange(6.0)}))
    [file] = tmp_path.rglob("*.npz")
    content = bytearray(file.read_bytes())
    content[int(position * len(content))] ^= 1 << bit
    file.write_bytes(content)
    if entry := store.read(key):
        assert entry.info == {"seconds": 1.5} and entry.arrays["output"].tolist() == [*range(6)]


def test_a_pickle_in_an_entry_is_not_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    store, key = RunStore(tmp_path), "ab" * 32
    store.write(key, Entry({}, {"output": np.array([Touch()])}))
    with pytest.warns(UserWarning, match="damaged"):
        assert store.read(key) is None
    assert not (tmp_path / "ran").exists()


def test_a_newer_or_damaged_store_is_refused_by_name(tmp_path):
    marker = tmp_path / "store.json"
    marker.write_text(json.dumps({"kind": "xai_metrics.run_store", "format": 2}))
    with pytest.raises(ValueError, match=r"has format 2.*upgrade"):
        run([], store=tmp_path)
    marker.write_text("{")
    with pytest.raises(ValueError, match=r"store\.json is damaged"):
        run([], store=tmp_path)
    with pytest.raises(ValueError, match="is a file"):
        run([], store=marker)


def format_1_jobs():
    """The jobs in `store_format_1`. Later releases must find them there: never write it again."""
    from sklearn.dummy import DummyClassifier

    data = np.arange(8.0).reshape(4, 2), np.array([0, 1, 1, 1], np.int64)
    recipe = Recipe(functools.partial(torch.nn.Linear, 2, 2), epochs=2, device="cpu")
    return [
        Job(DummyClassifier(), data, data, seed=1, name={"method": "prior"}),
        Job(recipe, data, data, seed=2, rows=[0, 1, 3], output="logits", keep="checkpoints"),
    ]


def test_a_store_of_format_1_opens_and_is_reused(tmp_path):
    store = shutil.copytree(Path(__file__).parent / "store_format_1", tmp_path / "store")
    prior, linear = run(format_1_jobs(), store=store)
    assert prior.reused and linear.reused and prior.output == 0.75
    assert RunStore(store).keys() == sorted([prior.key, linear.key])
    assert RunStore(store).read(prior.key).info["name"] == {"method": "prior"}
    assert linear.epochs == [1, 2] and len(linear.losses) == 2
    x, final = linear.job.test[0], linear.weights()
    assert np.allclose(x @ final["weight"].T + final["bias"], linear.output, atol=1e-6)
    assert not torch.equal(linear.model(1).weight, linear.model(2).weight)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"learner": "forest"}, "learner must be"),
        ({"learner": GaussianNB}, r"Use GaussianNB\(\)"),
        ({"learner": torch.nn.Linear(4, 3)}, "Use Recipe"),
        ({"learner": FrozenEstimator(GaussianNB().fit(*TRAIN))}, "cannot be retrained"),
        ({"train": X}, "train must be a pair"),
        ({"train": (X, Y[1:])}, "150 rows of x but 149 labels"),
        ({"test": (X[:0], Y[:0])}, "test has no rows"),
        ({"test": None}, "needs test data"),
        ({"rows": [True, False]}, "each of train's 75 rows"),
        ({"rows": np.zeros(75, bool)}, "selects no row"),
        ({"rows": np.arange(75) % 2}, "as booleans"),
        ({"rows": [-1]}, "rows must lie"),
        ({"rows": [0.5]}, "rows must be"),
        ({"labels": Y}, "labels must have"),
        ({"seed": -1}, "seed"),
        ({"output": "loss"}, "output"),
        ({"keep": "model"}, "needs a Recipe"),
        ({"train_view": 3}, "train_view"),
    ],
)
def test_bad_jobs_are_refused(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        run([Job(**{"learner": GaussianNB(), "train": TRAIN, "test": TEST} | change)])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"learner": LinearRegression()}, "needs a classifier"),
        ({"learner": lambda data, seed: None}, "returned None"),
        ({"test": (TEST[0], TEST[1].astype(str))}, "predicts labels like"),
        ({"train_view": lambda x, rows: x[1:]}, "must return its 75 rows"),
    ],
)
def test_meaningless_results_fail(change, message):
    with pytest.raises(RetrainError, match=message):
        run([Job(**{"learner": GaussianNB(), "train": TRAIN, "test": TEST} | change)])


def test_a_function_that_trains_an_existing_module_fails():
    module = torch.nn.Linear(4, 3)
    with pytest.raises(RetrainError, match="did not start from scratch"):
        run([Job(lambda data, seed: module, TRAIN, TEST)])


@pytest.mark.parametrize("scheduler", ["local", "local:0", "2", "missing.json"])
def test_a_bad_scheduler_is_refused(scheduler):
    with pytest.raises(ValueError, match="scheduler must be"), connect(scheduler):
        pass
