"""Each kind of model and table in the audit and Perturbation, against its own answers."""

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
from sklearn.preprocessing import OneHotEncoder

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
    encoder = make_column_transformer((OneHotEncoder(), ["g"]), ("passthrough", ["s"]))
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
