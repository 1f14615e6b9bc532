import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import RidgeClassifier
from sklearn.tree import DecisionTreeClassifier

import xai_metrics as xm
from xai_metrics import retrain, roar
from xai_metrics.data import load_images
from xai_metrics.roar.areas import tabulate
from xai_metrics.roar.curves import gather

TREE = DecisionTreeClassifier(min_samples_leaf=10)
OTHERS = ["shuffled", "random"]


def planted(n=1000):
    """Each row holds its label in 4 of its first 12 features. The other 12 are noise."""
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=2 * n)
    true = np.zeros((2 * n, 24))
    true[:, :12] = rng.random((2 * n, 12)).argsort(axis=1) < 4
    x = rng.normal(size=true.shape) * 0.3 + true * (2 * y - 1)[:, None]
    spells = 2 * true + (np.arange(24) // 6 == 2 + y[:, None])
    maps = {"true": true, "inverted": -true, "spells": spells}
    return (x[:n], y[:n]), (x[n:], y[n:]), {name: (m[:n], m[n:]) for name, m in maps.items()}


def run(learner, *task, **options):
    defaults = {"fractions": [0.42], "repeats": 2, "progress": False}
    return roar.roar(learner, *task, **defaults | options)


def accuracies(curves):
    return curves.means().set_index("method")["accuracy"]


def test_a_ranking_that_spells_the_label_keeps_its_accuracy_with_its_own_masks():
    with pytest.warns(roar.LeakWarning, match="spells.*better.*'shuffled' or 'random'"):
        curves = run(TREE, *planted(), leak_fractions=[0.42])
    assert accuracies(curves)["spells"] > 0.97


@pytest.mark.parametrize("train_masks", OTHERS)
def test_it_falls_to_chance_with_other_masks_and_the_order_is_right(train_masks):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        curves = run(TREE, *planted(), train_masks=train_masks, leak_fractions=[0.42])
    found, areas = accuracies(curves), curves.areas().set_index("method")
    assert found["spells"] == pytest.approx(0.5, abs=0.05)
    assert found["true"] + 0.3 < found["random"] < found["inverted"] - 0.03
    assert areas["low"]["true"] > 0 and not curves.leaks()["leaks"].any()
    assert f"ROAR with {train_masks} training masks" in curves.summary()[0]


@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize("train_masks", OTHERS)
def test_the_learner_gets_the_masks_that_were_asked_for(train_masks, keep):
    rng, seen = np.random.default_rng(0), []
    x, maps = rng.random((2, 80, 10)) + 1
    y, top = (x[:, 0] > 1.5).astype(int), maps >= np.sort(maps)[:, [-3]]

    def learner(data, seed):
        seen.append((data[0], model := RidgeClassifier().fit(*data)))
        return model

    task = (x[:40], y[:40]), (x[40:], y[40:]), {"m": (maps[:40], maps[40:])}
    options = {"fractions": [0.3], "fill": "zero", "keep": keep}
    curves = run(learner, *task, train_masks=train_masks, **options)
    holes = [rows == 0 for rows, _ in seen[-2:]]
    masked = np.where(top != keep, 0, x)
    by_hand = [model.score(masked[40:], y[40:]) for _, model in seen[-2:]]
    assert curves.runs.query("method == 'm'")["accuracy"].tolist() == by_hand
    assert all(((rows == 0) | (rows == x[:40])).all() for rows, _ in seen)
    if train_masks == "shuffled":
        own = masked[:40] == 0
        assert all(sorted(each.tolist()) == sorted(own.tolist()) for each in holes)
        assert (holes[0] != own).any() and (holes[0] != holes[1]).any()
    else:
        assert len(seen) == 2
        control = run(learner, *task, **options).runs.query("method == 'random'")
        assert (holes[0] == (seen[2][0] == 0)).all()
        assert curves.runs.query("method == 'random'").equals(control)


def test_the_plan_counts_shared_trainings_and_a_store_keeps_the_protocols_apart(tmp_path):
    task, options = (TREE, *planted(100)), {"fractions": [0, 0.25, 0.5], "repeats": 2}
    for train_masks, trainings, stored in [("own", 18, 0), ("shuffled", 18, 2), ("random", 6, 2)]:
        options |= {"train_masks": train_masks}
        before = roar.plan(*task, store=tmp_path, **options)
        assert (before.trainings, before.stored) == (trainings, stored)
        assert run(*task, store=tmp_path, **options).runs.equals(run(*task, **options).runs)
        assert roar.plan(*task, store=tmp_path, **options) == retrain.Plan(trainings, trainings, 0)
    fewer = *task[:3], {"spells": task[3]["spells"]}
    assert run(*fewer, store=tmp_path, **options).runs.equals(run(*fewer, **options).runs)


@pytest.mark.parametrize("train_masks", OTHERS)
def test_frames_with_text_labels_give_what_arrays_give(train_masks):
    train, test, maps = planted(100)
    named = [(pd.DataFrame(x), np.array(["no", "yes"], object)[y]) for x, y in (train, test)]
    learner, fill = RidgeClassifier(), "zero"
    plain = run(learner, train, test, maps, train_masks=train_masks, fill=fill)
    assert run(learner, *named, maps, train_masks=train_masks, fill=fill).runs.equals(plain.runs)


def test_a_recipes_control_is_the_same_under_own_and_random_masks():
    data = load_images("digits", n_train=100, n_test=50)
    task = roar.cnn_recipe(data, epochs=2, batch_size=20), data.train, data.test
    methods = xm.attribution.paper_explainers(["Sobel"])
    own, shared = (run(*task, methods, train_masks=kind).runs for kind in ("own", "random"))
    assert own[:2].equals(shared[:2]) and not own.equals(shared)


def test_compare_refuses_other_protocols_and_reads_older_results_as_own(tmp_path):
    own, shuffled = (run(TREE, *planted(100), train_masks=kind) for kind in ("own", "shuffled"))
    settings = {k: v for k, v in own.record["settings"].items() if k != "train_masks"}
    older = replace(own, record=own.record | {"settings": settings})
    shuffled = xm.load(shuffled.save(tmp_path / "shuffled.json"))
    for other in (own, older):
        with pytest.raises(ValueError, match=r"train_masks, got \['own', 'shuffled'\]"):
            xm.compare({"a": other, "b": shuffled})
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert len(xm.compare({"a": own, "b": older}).ranking) == 7


@pytest.mark.parametrize(
    ("protocol", "right", "truth"),
    [("ROAR", 300, None), ("ROAR", 395, "better"), ("KAR", 490, "worse"), ("KAR", 300, "worse")],
)
def test_a_leak_does_not_count_against_a_clear_win_in_roar(protocol, right, truth):
    def correct(control, method):
        pairs = {"random": control, "m": method}.items()
        return {name: np.tile(np.arange(500) < count, (1, 2, 1)) for name, count in pairs}

    alone = tabulate(correct(50, right), [0.5])
    curves = gather(protocol, correct(400, right), [0.5], np.arange(500) % 10, masks_alone=alone)
    assert curves.leaks()["leaks"].tolist() == [False, True]
    findings = curves.leak_findings()
    assert [f"may be {truth}" in finding for finding in findings] == ([True] if truth else [])


def test_an_unknown_choice_is_refused():
    with pytest.raises(ValueError, match=r"train_masks.*shuffled"):
        roar.plan(TREE, *planted(20), train_masks="shuffle")
