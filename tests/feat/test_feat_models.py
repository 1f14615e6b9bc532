"""Each kind of model and table in the audit and Perturbation, against its own answers."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.tree import DecisionTreeClassifier

import xai_metrics as xm
from xai_metrics.feat import Perturbation, audit

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
OPTIONS = {"attr": "g", "metric": "pr", "method": "ratio", "threshold": 1.25}

rng = np.random.default_rng(0)
X = pd.DataFrame({"g": np.arange(2000) % 2})
X["s"] = rng.normal(2.8 - X["g"], 0.8)
Y = (X["s"] + rng.logistic(size=len(X)) > 0).astype(int)
TUNED = FixedThresholdClassifier(LogisticRegression(), threshold=0.93).fit(X, Y)


def audited(model, x=X, y=Y, **options):
    return audit(model, x, y, permutations=99, progress=False, **OPTIONS | options)


def by_audit(model, x=X, y=Y, **options):
    return audited(model, x, y, **options).to_frame()["observed"].tolist()


def by_perturbation(model, x=X, y=Y, encoder=None, **options):
    test = Perturbation(**OPTIONS | options, seed=0)
    test.run(x, y, model, encoder)
    return list(test.metric_dict_original.values())


def means(values):
    return pytest.approx([np.asarray(values)[X["g"] == g].mean() for g in (0, 1)])


both = pytest.mark.parametrize("observed", [by_audit, by_perturbation])


def test_a_tuned_cutoff_is_audited_and_verifyml_ignores_it():
    own, half = TUNED.predict(X), TUNED.predict_proba(X)[:, 1] > 0.5
    assert by_audit(TUNED) == means(own) and audited(TUNED).verdict == "fail"
    assert by_audit(xm.Model(TUNED, threshold=0.5)) == means(half)
    assert by_perturbation(TUNED) == means(half)
    assert by_perturbation(xm.Model(TUNED)) == means(own)


@both
def test_a_stated_threshold_decides_and_two_must_agree(observed):
    probabilities, stated = TUNED.predict_proba(X), xm.Model(TUNED, threshold=0.9)
    assert observed(TUNED, proba_threshold=0.9) == means(probabilities[:, 1] > 0.9)
    assert observed(stated) == means(probabilities[:, 1] > 0.9)
    assert observed(stated, proba_threshold=0.9) == means(probabilities[:, 1] > 0.9)
    assert observed(stated, positive=0) == means(probabilities[:, 1] <= 0.9)
    assert observed(TUNED, proba_threshold=0.1, positive=0) == means(probabilities[:, 0] > 0.1)
    for options in ({"proba_threshold": 0.8}, {"proba_threshold": 0.9, "positive": 0}):
        with pytest.raises(ValueError, match="contradicts"):
            observed(stated, **options)


def bureau(rows):
    return 350 + 100 * rows["s"]


@both
def test_a_score_needs_its_cutoff(observed):
    assert observed(xm.Model(bureau, output="values", threshold=620)) == means(bureau(X) > 620)
    with (
        pytest.warns(UserWarning, match="guess"),
        pytest.raises(ValueError, match="every decision would be the same"),
    ):
        observed(bureau)
    with pytest.raises(ValueError, match="cutoff"):
        observed(lambda rows: bureau(rows).astype(int))


@both
def test_a_regressor_has_errors_and_no_rates(observed):
    y = bureau(X) + 30 * Y
    fitted = LinearRegression().fit(X, y)
    for model in (fitted, lambda rows: fitted.predict(rows), xm.Model(fitted, output="values")):
        assert observed(model, y=y, metric="mse") == means((fitted.predict(X) - y) ** 2)
    assert observed(xm.Model(fitted, threshold=620)) == means(fitted.predict(X) > 620)
    for model in (fitted, fitted.predict, xm.Model(bureau, output="values")):
        with pytest.raises(ValueError, match="needs a classifier"):
            observed(model)


def test_a_guessed_logit_warns_and_is_noted():
    net = torch.nn.Linear(2, 1)
    net.load_state_dict({"weight": torch.tensor([[0.0, 1]]), "bias": torch.tensor([-2.0])})
    with pytest.warns(UserWarning, match="guess"):
        guessed = audited(net)
    assert guessed.to_frame()["observed"].tolist() == means(X["s"] > 2)
    assert "guess" in guessed.summary()[1]
    assert audited(xm.Model(net, output="logits")).notes == ()
    assert by_audit(net, output="logits", proba_threshold=0.7) == means(expit(X["s"] - 2) > 0.7)


@both
def test_boosters_get_categories_and_missing_values(observed, booster):
    x = X.assign(
        g=pd.Categorical.from_codes(X["g"], ["f", "m"]).reorder_categories(["m", "f"]),
        s=X["s"].where(X.index % 7 > 0),
    )
    y = (x["s"].isna() | (X["s"] + X["g"] / 2 > 2.6)).astype(int)
    model, decide = booster(x, y)
    assert observed(model, x[["s", "g"]], y) == means(decide(x))


def test_the_direct_effect_on_a_booster_is_that_of_a_loop(booster):
    x = X.assign(g=pd.Categorical.from_codes(X["g"], ["f", "m"]))
    model, decide = booster(x, (X["s"] + X["g"] > 3).astype(int))
    women = x[x["g"] == "f"]
    as_men = women.assign(g=pd.Categorical(["m"] * len(women), dtype=x["g"].dtype))
    effect = audited(model, x).to_frame().loc["f", "direct_effect"]
    assert effect == pytest.approx((decide(women).mean() - decide(as_men).mean()) / 2)
    assert effect < -0.1


@both
def test_a_polars_frame_reaches_the_model_and_the_encoder_as_polars(observed):
    pl = pytest.importorskip("polars")
    x = pl.DataFrame(
        {"g": ["f", "m"] * 1000, "s": X["s"].to_numpy(), "loans": [None, 1, 2, 3] * 500},
        schema_overrides={"g": pl.Enum(["m", "f"])},
    )
    encoder = make_column_transformer((OneHotEncoder(), ["g"]), (StandardScaler(), ["s"]))
    y = pl.Series(X["s"].to_numpy() + X["g"].to_numpy() > 3)
    model = make_pipeline(encoder, LogisticRegression()).fit(x, y)

    def encode(rows):
        assert rows.schema == x.schema and rows["loans"].null_count() == 500
        return encoder.transform(rows)

    assert observed(model, x.select("loans", "s", "g"), y) == means(model.predict(x))
    assert observed(model[1], x, y, encoder=encode) == means(model.predict(x))
    assert observed(lambda rows: rows.select(pl.col("s") > 2), x, y) == means(X["s"] > 2)


@both
def test_rows_without_names_are_refused(observed):
    tensor = torch.tensor(X.to_numpy())
    dataset = torch.utils.data.TensorDataset(tensor)
    for x in (sparse.csr_array(X), tensor, dataset, torch.utils.data.DataLoader(dataset)):
        with pytest.raises(TypeError, match=f"got {type(x).__name__}: .* as encoder"):
            observed(TUNED, x)


NAMES = np.array(["no", "yes"])
CHANCE = expit(X["s"] - 2)


def probabilities(rows):
    return np.c_[expit(2 - rows["s"]), expit(rows["s"] - 2)]


@both
@pytest.mark.parametrize("classes", [None, [0, 1]])
@pytest.mark.parametrize("call", [lambda self, rows: rows["s"], lambda self, request, context: 0])
def test_predict_comes_before_a_call(observed, call, classes):
    class Served:
        __call__, classes_ = call, classes

        def predict(self, rows):
            return 1 * (rows["s"] > 3)

    assert observed(Served()) == means(X["s"] > 3)
    assert observed(Served(), metric="mae") == means(abs((X["s"] > 3) - Y))


@pytest.mark.parametrize(
    ("predict", "classes", "y"),
    [
        (lambda rows: expit(rows["s"] - 2), None, Y),
        (lambda rows: NAMES[1 * (rows["s"] > 2)], None, Y),
        (lambda rows: 1 * (rows["s"] > 2), NAMES, NAMES[Y]),
    ],
    ids=["probabilities", "unnamed text", "positions"],
)
def test_a_wrapper_whose_predict_gives_no_classes(predict, classes, y):
    wrapper = SimpleNamespace(predict=predict, predict_proba=probabilities, classes_=classes)
    unreadable = predict(X).dtype.kind == "f"
    with pytest.warns(match="does not give its classes") if unreadable else nullcontext():
        assert by_audit(wrapper, y=y) == means(CHANCE > 0.5)


def test_a_wrapper_without_classes_keeps_its_own_rule():
    wrapper = SimpleNamespace(predict=lambda rows: 1 * (rows["s"] > 3), predict_proba=probabilities)
    assert by_audit(wrapper) == means(X["s"] > 3)
    assert by_audit(wrapper, positive=0) == means(X["s"] <= 3)


@both
@pytest.mark.parametrize(
    ("encoder", "model"),
    [
        (lambda rows: [rows[["g"]].to_numpy(), rows[["s"]].to_numpy()], lambda d: d[1][:, 0] > 3),
        (
            lambda rows: {"columns": list(rows), "data": rows.to_numpy().tolist()},
            lambda d: np.array(d["data"])[:, 1] > 3,
        ),
    ],
    ids=["list of inputs", "dict of lists"],
)
def test_an_encoder_may_give_anything_that_the_model_takes(observed, encoder, model):
    assert observed(model, encoder=encoder) == means(X["s"] > 3)


def test_the_label_of_a_bare_score_is_a_guess_and_a_function_can_name_it():
    with pytest.warns(UserWarning, match="taken to be for 'yes'") as caught:
        guessed = audited(probabilities, y=NAMES[Y], positive="yes")
    assert len(caught) == 1 and str(caught[0].message) in guessed.notes
    assert guessed.to_frame()["observed"].tolist() == means(CHANCE > 0.5)
    for labels in (NAMES, np.arange(2)):
        with pytest.raises(ValueError, match="a function that gives labels"):
            audited(probabilities, y=labels[Y], positive=labels[0])

        def named(rows, labels=labels):
            return np.where(probabilities(rows)[:, 1] > 0.5, labels[1], labels[0])

        assert by_audit(named, y=labels[Y], positive=labels[0]) == means(CHANCE <= 0.5)


@both
def test_a_model_that_is_blind_to_the_attribute(observed):
    blind = LogisticRegression().fit(X[["s"]], 1 * (CHANCE > 0.5))
    assert observed(blind, encoder=lambda rows: rows[["s"]]) == means(blind.predict(X[["s"]]))
    nameless = LogisticRegression().fit(X[["s"]].to_numpy(), 1 * (CHANCE > 0.5))
    with pytest.raises(ValueError, match=r"encoder=lambda rows: rows\[columns\]"):
        observed(nameless)


def test_four_fifths_is_asked_for_as_its_inverse():
    with pytest.raises(ValueError, match=r"so use 1\.25$"):
        audited(TUNED, threshold=0.8)


def test_the_two_cutoffs_when_the_first_class_is_positive():
    model = LogisticRegression().fit(X, 1 * (CHANCE > 0.5))
    p = model.predict_proba(X)
    assert by_audit(xm.Model(model, threshold=0.8), positive=0) == means(p[:, 1] <= 0.8)
    assert by_audit(model, proba_threshold=0.8, positive=0) == means(p[:, 0] > 0.8)


def test_stating_logits_for_a_model_with_probabilities_changes_no_decision():
    x = pd.DataFrame({"g": np.arange(40) % 2, "z": np.arange(40) % 7})
    model = DecisionTreeClassifier().fit(x, x["z"] + x["g"] > 3)
    options = {"attr": "g", "metric": "pr", "method": "diff", "threshold": 0.1, "permutations": 19}
    found = xm.feat.audit(model, x, None, output="logits", **options).to_frame()["observed"]
    np.testing.assert_allclose(found, pd.Series(model.predict(x)).groupby(x["g"]).mean())
