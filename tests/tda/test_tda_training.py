"""Ground truth from retraining, and the benchmarks."""

import copy
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from torch import nn
from torch.utils.data import TensorDataset

import xai_metrics as xm
from xai_metrics import tda
from xai_metrics.retrain import Recipe, RetrainError

X, Y = load_digits(n_class=4, return_X_y=True)
X = (X / 16).astype("f4").reshape(-1, 1, 8, 8)
TRAIN, TEST = (X[:200], Y[:200]), (X[200:280], Y[200:280])
FLAT = [(x.reshape(len(x), -1), y) for x, y in (TRAIN, TEST)]
NOISE = np.random.default_rng(0).random((60, 1, 8, 8))


def network():
    return nn.Sequential(
        nn.Flatten(), nn.Linear(64, 16), nn.Tanh(), nn.Dropout(0.1), nn.Linear(16, 4)
    )


RECIPE = Recipe(network, epochs=8, batch_size=50, lr=0.03, device="cpu")
SHORT = replace(RECIPE, epochs=2)


def test_subset_outputs_are_those_of_refitting_by_hand():
    names = np.array(["d", "c", "b", "a"])
    train, test = ((x.astype(float), names[y]) for x, y in FLAT)
    truth = tda.train_subsets(LogisticRegression(), train, test, n_subsets=3, fraction=0.29)
    assert truth.subsets.sum(axis=1).tolist() == [58] * 3
    for mask, found in zip(truth.subsets, truth.outputs[0], strict=True):
        p = LogisticRegression().fit(train[0][mask], train[1][mask]).predict_proba(test[0])
        own = p[np.arange(80), 3 - TEST[1]]
        np.testing.assert_allclose(found, np.log(own / (1 - own)), atol=1e-8)


def test_leave_one_out_is_the_closed_form_of_least_squares():
    x, y, new = (
        np.random.default_rng(i).normal(size=s) for i, s in enumerate([(20, 3), 20, (4, 3)])
    )
    solved, rows = np.linalg.pinv(x), np.arange(20) % 2 == 0
    expected = new @ solved * (y - x @ solved @ y) / (1 - np.diag(x @ solved))
    learner = LinearRegression(fit_intercept=False)
    found = tda.leave_one_out(learner, (x, y), (new, y[:4]), rows=rows, output="prediction")
    np.testing.assert_allclose(found, expected[:, rows])
    with pytest.raises(ValueError, match="output='prediction'"):
        tda.leave_one_out(learner, (x, y), (new, y[:4]))


def test_every_subset_model_starts_afresh_and_trains():
    def weights(model, test):
        return model[1].weight.detach().flatten()[:80]

    options = {"n_subsets": 4, "repeats": 2, "output": weights}
    start = tda.train_subsets(replace(SHORT, lr=1e-12), TRAIN, TEST, **options).outputs.reshape(
        8, -1
    )
    end = tda.train_subsets(SHORT, TRAIN, TEST, **options).outputs.reshape(8, -1)
    assert abs(np.corrcoef(start) - np.eye(8)).max() < 0.5
    assert (abs(end - start).max(axis=1) > 0.02).all()


def test_a_trained_model_is_never_fine_tuned():
    trained = network()
    with pytest.raises(TypeError, match="Recipe"):
        tda.train_subsets(trained, TRAIN, TEST, n_subsets=2)
    with pytest.raises((ValueError, RetrainError), match="pretrained"):
        tda.train_subsets(Recipe(lambda: copy.deepcopy(trained)), TRAIN, TEST, n_subsets=2)


def test_dropout_is_off_when_outputs_are_measured():
    twins = np.repeat(TEST[0][:1], 2, axis=0), np.repeat(TEST[1][:1], 2)
    outputs = tda.train_subsets(SHORT, TRAIN, twins, n_subsets=3).outputs
    np.testing.assert_allclose(outputs[..., 0], outputs[..., 1], rtol=1e-5)


def test_a_relative_store_is_extended_and_not_retrained(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    few = tda.train_subsets(SHORT, TRAIN, TEST, n_subsets=2, store="./cache")
    before = {path: path.stat().st_mtime_ns for path in tmp_path.glob("cache/results/**/*.*")}
    with ThreadPoolExecutor(2) as pool:
        more = tda.train_subsets(
            SHORT, TRAIN, TEST, n_subsets=3, repeats=2, store="./cache", executor=pool
        )
    np.testing.assert_array_equal(more.outputs[:1, :2], few.outputs)
    assert before and all(path.stat().st_mtime_ns == time for path, time in before.items())
    assert len(list(tmp_path.glob("cache/results/**/*.*"))) == 3 * len(before)


def test_brittleness_counts_the_rows_that_never_flip():
    train, test = (np.arange(6.0)[:, None], [0, 0, 1, 1, 1, 1]), ([[0.0], [5.0], [4.0]], [0, 1, 0])
    arguments = (
        KNeighborsClassifier(1),
        train,
        (np.array(test[0]), test[1]),
        -abs(test[0] - train[0].T),
    )
    assert tda.brittleness(*arguments, counts=[0, 1, 2]).samples.tolist() == [2, 3, 0]
    score = tda.brittleness(*arguments, counts=[0, 1, 2], unflipped=np.nan)
    np.testing.assert_array_equal(score.samples, [2, np.nan, 0])
    np.testing.assert_allclose(score.curve["flipped"], [1 / 3, 1 / 3, 2 / 3])
    assert tda.brittleness(*arguments, counts=[0, 1, 2], unflipped=4).value == 2


def test_tail_patch_takes_adams_first_step_on_the_masked_tokens():
    bigram = nn.Embedding.from_pretrained(torch.zeros(3, 3, dtype=torch.float64), freeze=False)
    arguments = bigram, [[1.0, 0.0]], [[2, 0, 1], [0, 2]], [[2, 0, 1, 1]]
    options = {"k": 1, "optimizer": "adam", "learning_rate": 0.5, "log": True}
    gain = np.log(3 * np.e / (np.e + 2))  # Adam's first step moves each logit by the learning rate
    assert tda.tail_patch(*arguments, **options).value == pytest.approx(2 * gain)
    for mask in ({"train_mask": [[0, 0, 1], [1, 1]]}, {"test_mask": [[0, 0, 1, 1]]}):
        assert tda.tail_patch(*arguments, **options, **mask).value == pytest.approx(gain)


def test_tail_patch_runs_a_hugging_face_model():
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    model = GPT2LMHeadModel(GPT2Config(vocab_size=9, n_embd=8, n_layer=1, n_head=1)).double()
    train, test = torch.tensor([[1, 2, 3], [4, 5, 6]]), torch.tensor([[1, 2, 3]])
    found = tda.tail_patch(model, [[1, 0]], train, test, k=1, learning_rate=0.01, log=True)
    assert model.training
    before = model.eval()(test, labels=test).loss
    before.backward()
    torch.optim.SGD(model.parameters(), 0.01).step()
    assert found.value == pytest.approx(
        2 * (before - model(test, labels=test).loss).item(), rel=1e-3
    )


def changed_rows(model, train, test):
    """An oracle: the training rows that differ from the originals."""
    planted = np.ones(len(train[1]))
    planted[:200] = (train[0][:200] != TRAIN[0]).any(axis=(1, 2, 3)) | (train[1][:200] != TRAIN[1])
    return np.tile(planted, (len(test[1]), 1))


TASKS = [
    tda.Datamodeling(n_subsets=24, repeats=2),
    tda.SameClass(k=2),
    tda.FlippedLabels(),
    tda.Shortcut(label=2, fraction=0.8, patch=lambda x: x + 4 * (np.arange(8) == 0)),
    tda.ForeignRows(NOISE, label=1, test_fraction=0.5),
    tda.MergedClasses(groups={0: "a", 1: "a", 2: "b", 3: "b"}),
    tda.RandomWeights(),
]
EXPLAINERS = {
    "oracle": changed_rows,
    "pixels": lambda model, train, test: tda.Similarity()(None, train, test),
    "influence": tda.Influence(damping=0.1),
    "tracin": tda.TracIn(checkpoints=2),
    "trak": tda.TRAK(dimensions=24, ensemble=2),
}


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    options = {"tasks": TASKS, "store": tmp_path_factory.mktemp("store")}
    plan = tda.plan_benchmark(RECIPE, TRAIN, TEST, EXPLAINERS, **options)
    assert not any(options["store"].iterdir())
    return tda.benchmark(RECIPE, TRAIN, TEST, EXPLAINERS, **options), plan, options


def test_an_oracle_finds_exactly_what_was_planted(everything):
    results = everything[0]
    assert results["checks"].to_frame()["learned"].all()
    found = {task.name: results[task.name].results["oracle"] for task in TASKS}
    assert found["flipped_labels"]["mislabeling_roc_auc"].value == 1
    assert found["flipped_labels"]["mislabeling_detection"].details["mislabeled_share"] == 0.1
    assert found["shortcut"]["shortcut_detection"].value == 1
    assert found["shortcut"]["shortcut_detection"].n == (TEST[1] != 2).sum()
    assert found["foreign_rows"]["mixed_datasets"].value == 1


def test_real_methods_beat_the_control_and_a_blind_one_is_caught(everything):
    results = everything[0]
    for task in ("datamodeling", "flipped_labels", "foreign_rows", "merged_classes"):
        pairs = results[task].pairs.query("method == 'influence' and other == 'random'")
        assert set(pairs["finding"]) == {"better"}, task
    randomized = results["random_weights"].to_frame().set_index("method")["value"]
    assert randomized["pixels"] == pytest.approx(1)
    assert abs(randomized["random"]) < 0.05
    assert (randomized[["influence", "tracin", "trak"]] < 0.9).all()


def test_a_second_call_trains_and_explains_nothing(everything, monkeypatch):
    results, plan, options = everything
    assert (plan.trainings, plan.stored) == (24 * 2 + 5 * 3, 0)
    assert tda.plan_benchmark(RECIPE, TRAIN, TEST, EXPLAINERS, **options).stored == plan.trainings
    monkeypatch.setattr("xai_metrics.tda.experiments.ExplainerRun._call", None)
    again = tda.benchmark(RECIPE, TRAIN, TEST, EXPLAINERS, **options)
    pd.testing.assert_frame_equal(again.to_frame(), results.to_frame())


def test_a_changed_explainer_or_task_is_scored_again(tmp_path):
    def value(sign, k=1):
        explainers = {"m": lambda model, train, test: sign * (test[1][:, None] == train[1])}
        options = {"tasks": [tda.SameClass(k=k)], "store": tmp_path}
        results = tda.benchmark(LogisticRegression(), *FLAT, explainers, **options)
        return results["same_class"].results["m"]["class_detection"].value

    assert [value(1), value(-1), value(1, k=200)] == pytest.approx([1, 0, 0.25], abs=0.01)


def test_an_effect_that_was_not_learned_is_reported():
    tasks = [tda.Shortcut(label=1), tda.MergedClasses(), tda.ForeignRows(NOISE[:3].reshape(3, -1))]
    with pytest.warns(UserWarning, match="does not show the effect"):
        results = tda.benchmark(DummyClassifier(), *FLAT, {"s": tda.Similarity()}, tasks=tasks)
    assert not results["checks"].to_frame()["learned"].any()
    assert any("say little" in line for line in results["merged_classes"].summary())


def test_frames_and_text_labels_reach_the_explainer():
    names = np.array(["zero", "one", "two", "three"])
    train, test = ((pd.DataFrame(x).add_prefix("p"), pd.Series(names[y])) for x, y in FLAT)
    foreign = pd.DataFrame(NOISE.reshape(60, -1)).add_prefix("p").iloc[:, ::-1]

    def closeness(model, train, test):
        assert list(train[0].columns) == list(model.feature_names_in_)
        return tda.Similarity()(model, train, test)

    shortcut = tda.Shortcut(label="two", fraction=0.9, patch=lambda x: x.assign(p0=20.0))
    tasks = [
        shortcut,
        tda.ForeignRows(foreign, label="one"),
        tda.FlippedLabels(),
        tda.MergedClasses(),
    ]
    results = tda.benchmark(
        LogisticRegression(max_iter=300), train, test, {"c": closeness}, tasks=tasks
    )
    assert results["checks"].to_frame()["learned"].all()
    assert results["shortcut"].results["c"]["shortcut_detection"].value == 1


def test_an_explainer_cannot_disturb_another():
    def careless(model, train, test):
        train[0][:] = 0
        nn.init.zeros_(model[1].weight)
        return np.ones((len(test[1]), len(train[1])))

    datasets = [TensorDataset(*map(torch.tensor, pair)) for pair in (TRAIN, TEST)]
    runs = [
        tda.benchmark(SHORT, *data, first | {"dot": tda.GradientDot()}, tasks=[tda.SameClass()])
        for data, first in [((TRAIN, TEST), {"careless": careless}), (datasets, {})]
    ]
    pd.testing.assert_frame_equal(*(r["same_class"].results["dot"].to_frame() for r in runs))
    assert TRAIN[0].any()


def test_random_weights_are_new_in_every_layer():
    seen = []

    def learner(data, seed):
        return nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 64), nn.Linear(64, 4))

    def spy(model, train, test):
        seen.extend(layer.weight.detach().flatten() for layer in model[:2])
        return test[0] @ train[0].T

    with pytest.warns(UserWarning, match="random_weights"):
        tda.benchmark(learner, *FLAT, {"spy": spy}, tasks=[tda.RandomWeights()], seed=42)
    assert abs(np.corrcoef(seen) - np.eye(4)).max() < 0.1


def test_an_explainers_mistake_is_named():
    explainers = {"dattri": lambda model, train, test: train[0] @ test[0].T}
    with pytest.raises(ValueError, match=r"(?s)transposed.*explainer 'dattri'"):
        tda.benchmark(LogisticRegression(), *FLAT, explainers, tasks=[tda.SameClass()])


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (tda.FlippedLabels(fraction=0.001), "fraction"),
        (tda.Shortcut(label=9), "label"),
        (tda.Shortcut(patch=lambda x: x[:1]), "patch"),
        (tda.ForeignRows(NOISE), "x must have rows of shape"),
        (tda.MergedClasses(groups=4), "groups"),
        (tda.MergedClasses(groups={0: 0}), "lacks"),
        (tda.SameClass(k=201), "k must"),
        (tda.Datamodeling(correlation="pearson"), "correlation"),
        (tda.RandomWeights(), "torch"),
        ("shortcut", "tasks"),
    ],
)
def test_a_bad_task_is_refused_before_training(task, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tda.plan_benchmark(LogisticRegression(), *FLAT, {"s": tda.Similarity()}, tasks=[task])


def test_results_can_be_saved_and_loaded(everything, tmp_path):
    loaded = xm.load(everything[0].save(tmp_path / "results.json"))
    pd.testing.assert_frame_equal(loaded.to_frame(), everything[0].to_frame())
    assert loaded.record["settings"]["explainers"]["influence"]["damping"] == 0.1
