"""Checkpoints, losses and removals as people get them nearly right."""

import copy
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import make_blobs
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

from xai_metrics import retrain, tda

X, Y = make_blobs(60, centers=[(-5, 0), (0, 5), (5, 0)], random_state=0)
DATA = X.astype("f4") / 5, Y
FIRST, LAST = (retrain.Recipe(lambda: nn.Linear(2, 3)).build(seed) for seed in (0, 1))


@pytest.mark.parametrize("lost", [0, 1, 2])
@pytest.mark.parametrize("objective", ["binary:logistic", "multi:softprob"])
def test_xgboost_without_a_class_answers_the_others(lost, objective):
    booster = pytest.importorskip("xgboost").XGBClassifier(n_estimators=5, objective=objective)
    kept, frame = lost != Y, (pd.DataFrame(X, columns=["a", "b"]), pd.Series(Y))
    for learner in (booster.set_params(n_jobs=1), make_pipeline(StandardScaler(), booster)):
        model = retrain.fit(retrain.Job(learner, frame, rows=kept))
        predicted = model.predict(frame[0])
        assert lost not in predicted and np.array_equal(predicted[kept], Y[kept])
    np.testing.assert_allclose(model[0].mean_, X[kept].mean(axis=0))
    curves = tda.removal_curves(booster, DATA, DATA, ~kept, fractions=[1 / 3], repeats=2)
    assert curves.results["values"]["best_removed"].value == pytest.approx(2 / 3)


def test_values_in_another_order_than_the_frame_are_refused():
    values = pd.Series(X[:, 0]).sort_values()
    with pytest.raises(ValueError, match=r"values has the rows .* in another order"):
        tda.removal_curves(LogisticRegression(), (pd.DataFrame(X), Y), (X, Y), values)


def test_sorted_values_are_refused_where_no_frame_gives_the_order():
    values = pd.Series(X[:, 0])
    subsets = np.random.default_rng(0).random((8, len(X))) < 0.5
    assert tda.lds(values, subsets, subsets @ X[:, 0]).value == pytest.approx(1)
    with pytest.raises(ValueError, match="attributions is sorted by value"):
        tda.lds(values.sort_values(ascending=False), subsets, subsets @ X[:, 0])
    with pytest.raises(ValueError, match="values is sorted by value"):
        tda.removal_curves(LogisticRegression(), DATA, DATA, values.sort_values())


def test_sorted_suspicions_warn_unless_the_mask_is_sorted_with_them(recwarn):
    table = pd.DataFrame({"score": X[:, 0], "wrong": X[:, 0] > 0}).sort_values("score")
    assert tda.mislabeling_detection(table["score"], table["wrong"], area="roc").value == 1
    assert not recwarn
    with pytest.warns(UserWarning, match="self_influence is sorted by value"):
        tda.mislabeling_detection(table["score"], X[:, 0] > 0)


def test_a_log_loss_without_a_class_warns():
    options = {"fractions": [1 / 3], "repeats": 2, "output": "neg_log_loss"}
    with pytest.warns(UserWarning, match="removes a whole class"):
        tda.removal_curves(LogisticRegression(), DATA, DATA, Y == 0, **options)


def test_a_regressor_is_pointed_to_the_output_that_suits_a_loss():
    with pytest.raises(ValueError, match="'neg_squared_error' to judge attributions of the loss"):
        tda.train_subsets(Ridge(), (X, X[:, 0]), (X, X[:, 0]))


@pytest.mark.parametrize(
    ("listed", "message"),
    [
        ([(FIRST, 0.1), LAST], "only some checkpoints"),
        ([(LAST, 0.1), (LAST, 0.1)], "same live weights"),
        ([(LAST.state_dict(), 0.1), (LAST, 0.1)], "same live weights"),
    ],
)
def test_a_sum_that_is_not_what_it_seems_warns(listed, message):
    with pytest.warns(UserWarning, match=message):
        tda.TracIn()(listed, DATA, DATA)


@pytest.mark.parametrize("prefix", ["", "module.", "_orig_mod."])
@pytest.mark.parametrize("explain", [tda.TracIn(), tda.TRAK(dimensions=4)])
def test_a_lent_architecture_adds_nothing(explain, prefix):
    state = {prefix + name: value for name, value in copy.deepcopy(FIRST.state_dict()).items()}
    found = explain([(LAST, 0), state], DATA, DATA)
    np.testing.assert_allclose(found, explain(FIRST, DATA, DATA))


@pytest.mark.parametrize(
    ("saved", "end", "message"),
    [
        ({"model": FIRST.state_dict(), "loss": np.float64(1)}, None, "more than tensors"),
        ({"net": FIRST.state_dict()}, None, r"has the keys \['net'\]"),
        (FIRST.state_dict(), -100, "cut off"),
        (FIRST.state_dict(), 0, "cut off"),
    ],
)
def test_a_file_that_does_not_load_names_the_cause(tmp_path, saved, end, message):
    torch.save(saved, file := tmp_path / "first.pt")
    file.write_bytes(file.read_bytes()[:end])
    with pytest.raises(ValueError, match=f"first.pt.*{message}"):
        tda.TracIn()([file, LAST], DATA, DATA)


def test_a_loss_that_fails_is_shown_its_arguments():
    with pytest.raises(AttributeError, match=r"scores, of shape \(1, 3\)"):
        tda.GradientDot(loss=lambda outputs, _: outputs.loss)(LAST, DATA, DATA)


@pytest.mark.parametrize("stack", [1, 2])
def test_a_written_out_loss_that_broadcasts_warns(stack):
    def fit(loss):
        recipe = retrain.Recipe(lambda: nn.Linear(2, 1), loss=loss, epochs=1, stack=stack)
        retrain.fit(retrain.Job(recipe, (DATA[0], DATA[0][:, 0])))

    with pytest.warns(UserWarning, match="every target from every output"):
        fit(lambda outputs, targets: ((outputs - targets) ** 2).mean())
    with warnings.catch_warnings(action="error"):
        fit(lambda outputs, targets: ((outputs - targets.view_as(outputs)) ** 2).mean())
