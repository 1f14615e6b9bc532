"""Ranges, steps and robustness, against closed forms and the models' own answers."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import norm
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.tree import DecisionTreeRegressor

import xai_metrics as xm
from xai_metrics.counterfactual import evaluate, generate, robustness

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
every_method = pytest.mark.parametrize(
    "method", ["nearest_unlike", "growing_spheres", "wachter", "face", "onb_style"]
)

rng = np.random.default_rng(0)
X = pd.DataFrame({"income": rng.normal(50, 10, 300), "debt": rng.uniform(0, 2000, 300)})
VALUE = 2 * X["income"] - X["debt"] / 50
Y = (VALUE + 5 * rng.logistic(size=300) > 80).astype(int)
LENDER, PRICE = LogisticRegression().fit(X, Y), LinearRegression().fit(X, VALUE)
DECLINED = X[LENDER.predict(X) == 0][:12]


def advised(margins, rows=DECLINED):
    """`rows` with the income that gives these logits."""
    short = margins - LENDER.decision_function(rows)
    return rows.assign(income=rows["income"] + short / LENDER.coef_[0, 0])


ADVICE = advised(np.linspace(0.001, 0.4, 12))


def survival(model=LENDER, factuals=DECLINED, advice=ADVICE, reference=X, **options):
    found = robustness(model, factuals, advice, reference=reference, **options)
    return found["survives_noise"].samples, found["survives_retraining"].samples


@pytest.mark.parametrize("noise", [0.01, 0.03])
@pytest.mark.parametrize("immutable", [[], ["debt"]])
def test_noise_against_the_closed_form_of_a_linear_model(noise, immutable):
    sizes = (noise * (X.max() - X.min()) * LENDER.coef_[0]).drop(immutable)
    exact = norm.cdf(LENDER.decision_function(ADVICE) / np.linalg.norm(sizes))
    found, _ = survival(noise=noise, immutable=immutable, n_draws=20_000)
    np.testing.assert_allclose(found, exact, atol=0.012)


def test_noise_can_leave_a_range_on_either_side():
    advice = DECLINED.assign(income=(np.linspace(99.1, 100.9, 12) + DECLINED["debt"] / 50) / 2)
    spread = np.linalg.norm(0.01 * (X.max() - X.min()) * PRICE.coef_)
    law = norm(PRICE.predict(advice), spread)
    found, _ = survival(PRICE, advice=advice, target=(99, 101), n_draws=20_000)
    np.testing.assert_allclose(found, law.cdf(101) - law.cdf(99), atol=0.012)


def test_a_row_survives_alike_whatever_the_other_rows_or_the_batch():
    together, _ = survival()
    order = [7, 2, 5]
    some, _ = survival(factuals=DECLINED.iloc[order], advice=ADVICE.iloc[order], batch_size=700)
    assert some.tolist() == together[order].tolist()
    assert survival(seed=1)[0].tolist() != together.tolist()


def test_retraining_is_the_share_of_models_that_agree():
    models = [LogisticRegression().fit(X[i::4], Y[i::4]) for i in range(4)]
    votes = np.array([model.predict(ADVICE) for model in models])
    score = robustness(LENDER, DECLINED, ADVICE, reference=X, models=models)["survives_retraining"]
    assert 0 < votes.mean() < 1 and score.samples.tolist() == votes.mean(axis=0).tolist()
    by_rows = xm.Score.of("rows", score.samples, higher_is_better=True, rows="", bounds=(0, 1))
    assert np.ptp(score.interval()) > np.ptp(by_rows.interval())


def test_a_plain_retrained_model_takes_the_cutoff():
    advice, strict = advised(np.linspace(1.5, 3, 12)), xm.Model(LENDER, threshold=0.8)

    def shifted(rows):
        return expit(LENDER.decision_function(rows) - 1)

    plain = survival(strict, advice=advice, models=[shifted])[1]
    assert plain.tolist() == (shifted(advice) > 0.8).tolist() and 0 < plain.mean() < 1
    assert survival(strict, advice=advice, models=[xm.Model(shifted, threshold=0.5)])[1].all()


def test_compare_notices_other_retrained_models():
    def scores(other):
        return robustness(LENDER, DECLINED, ADVICE, reference=X, models=[other], n_draws=5)

    lenient = xm.Model(LENDER, threshold=0.01)
    with pytest.warns(UserWarning, match="different models"):
        xm.compare({"a": scores(LENDER), "b": scores(lenient)})


def test_models_that_could_never_agree_are_refused():
    for labels in (Y.map({0: "no", 1: "yes"}), Y + 1):
        with pytest.raises(ValueError, match="models must give the classes"):
            survival(models=[LogisticRegression().fit(X, labels)])
    with pytest.raises(ValueError, match="one value per row"):
        survival(PRICE, target=(80, None), models=[LENDER])


def test_scores_line_up_with_the_factuals():
    rows = pd.concat([advised(9)[:1], advised(-1)[:2], advised(0.001)[:1], advised(9)[3:4]])
    options = {"reference": X, "factual_index": [0, 0, 1, 0, 3], "models": [LENDER]}
    scores = robustness(LENDER, DECLINED[:4], rows, **options)
    np.testing.assert_allclose(scores["survives_noise"].samples, [0.75, np.nan, np.nan, 1], 0.05)
    np.testing.assert_equal(scores["survives_retraining"].samples, [1, np.nan, np.nan, 1])
    table = xm.by_group(scores["survives_retraining"], list("abba")).to_frame()
    assert table["n_undefined"].to_dict() == {"a": 0, "b": 2}


def test_what_was_not_tested_is_undefined_and_cannot_pass():
    scores = robustness(LENDER, DECLINED, ADVICE, reference=X, immutable=list(X))
    for score in scores.values():
        assert score.n_undefined == 12 and "not tested" in score.notes[-1]
        assert xm.require(score, at_least=0).verdict == "inconclusive"
    noisy, retrained = survival(advice=DECLINED, models=[LENDER, LENDER])
    assert np.isnan(noisy).all() and np.isnan(retrained).all()


def test_noise_spares_categories_gaps_and_constants_and_keeps_counts_whole():
    x = X.assign(cards=np.arange(300) % 5, job=["a", "b"] * 150, debt=np.nan, branch=7.5)

    def model(rows):
        assert rows["cards"].dtype == x["cards"].dtype and rows["debt"].isna().all()
        assert (rows["branch"] == 7.5).all()
        return (rows["cards"] >= 3) & (rows["job"] == "a")

    advice = x[:1].assign(cards=3)
    assert survival(model, x[:1], advice, x)[0].tolist() == [1]
    rough = survival(model, x[:1], advice, x, noise=0.25, n_draws=5000)[0]
    assert rough == pytest.approx(norm.cdf(0.5), abs=0.02)


@pytest.mark.parametrize("target", [(75, 85), [75, 85], (None, 70), (90, None)])
def test_success_is_a_value_within_the_range(target):
    def within(rows):
        values = pd.Series(PRICE.predict(rows))
        return values.between(target[0] or -np.inf, target[1] or np.inf).to_numpy()

    scores = evaluate(PRICE, X[:100], X[100:200], reference=X, target=target)
    expected = np.where(within(X[:100]), np.nan, within(X[100:200]))
    np.testing.assert_equal(scores["success_rate"].samples, expected)
    assert scores.record["settings"]["target"] == tuple(target)


@every_method
def test_generators_reach_a_narrow_range_from_both_sides(method):
    factuals = X[:8]
    assert (VALUE[:8] < 80).any() and (VALUE[:8] > 81).any()
    found = generate(PRICE, factuals, reference=X, target=(80, 81), method=method)
    values = PRICE.predict(found.frame)
    assert found.factual_index.tolist() == np.flatnonzero(~VALUE[:8].between(80, 81)).tolist()
    assert ((values >= 80) & (values <= 81)).all()


def test_wachter_returns_nothing_from_a_range_that_the_model_jumps_over():
    stump = DecisionTreeRegressor(max_depth=1).fit(X, 100 * (X["income"] > 50))
    assert generate(stump, X[:4], reference=X, target=(40, 60), method="wachter").frame.empty


@pytest.mark.parametrize(
    ("model", "target", "message"),
    [
        (PRICE, 80, r"must be \(low, high\)"),
        (PRICE, (90, 80), "low <= high"),
        (PRICE, (np.nan, 80), "low <= high"),
        (LENDER, (0.6, 1), "needs a regressor"),
        (xm.Model(PRICE, threshold=80), (80, 90), "without a threshold"),
        (LinearRegression().fit(X, X), (80, 90), "one value per row"),
    ],
)
def test_a_range_that_makes_no_sense_is_refused(model, target, message):
    with pytest.raises(ValueError, match=message):
        generate(model, DECLINED, reference=X, target=target)


def test_a_tuple_is_still_the_labels_of_two_factuals():
    scores = evaluate(LENDER, DECLINED[:2], ADVICE[:2], reference=X, target=(1, 0))
    np.testing.assert_equal(scores["success_rate"].samples, [1, np.nan])


@every_method
def test_generators_move_in_steps_within_the_range_and_the_data(method):
    rules = {"increments": {"income": 2.5, "debt": 500}, "ranges": {"income": (None, 66)}}
    found = generate(LENDER, DECLINED, reference=X, method=method, **rules)
    steps = (found.frame.to_numpy() - DECLINED.to_numpy()[found.factual_index]) / [2.5, 500]
    np.testing.assert_allclose(steps, steps.round(), atol=1e-9)
    assert len(steps) == 12 and LENDER.predict(found.frame).all()
    assert found.frame["income"].max() <= 66 and found.frame["debt"].min() >= 0
    scores = evaluate(LENDER, DECLINED, found, reference=X, **rules)
    assert scores["constraint_violation"].value == 0


def test_a_fraction_of_a_count_is_noted_and_is_a_violation_if_stated():
    x = pd.DataFrame({"cards": [1, 1, 1, 5]})
    advice = pd.DataFrame({"cards": [2.4, 3, np.float32(3.0000002)]})

    def violations(**rules):
        scores = evaluate(lambda t: t["cards"] > 2, x[:3], advice, reference=x, k=1, **rules)
        return scores["constraint_violation"]

    assert violations().value == 0 and "1 of 3 factuals" in violations().notes[0]
    stated = violations(increments={"cards": 1})
    assert stated.samples.tolist() == [1, 0, 0] and not stated.notes
    with pytest.raises(ValueError, match="holds categories"):
        violations(increments={"cards": 1}, categorical="cards")


@every_method
def test_lightgbm_with_gaps_categories_counts_and_a_cutoff(method):
    lightgbm = pytest.importorskip("lightgbm")
    x = X.assign(
        debt=X["debt"].where(X.index % 3 > 0),
        job=pd.Categorical(["cook", "nurse", None, "pilot"] * 75),
        cards=pd.Series(np.arange(300) % 7).where(X.index % 5 > 0),
    )
    fitted = lightgbm.LGBMClassifier(n_estimators=30, verbose=-1, n_jobs=1).fit(x, Y)
    model, declined = xm.Model(fitted, threshold=0.7), x[fitted.predict(x) == 0][:8]
    assert declined[["debt", "job", "cards"]].isna().any().all()
    rules = {"reference": x, "increments": {"debt": 100}}
    found = generate(model, declined, method=method, **rules)
    assert len(found.frame) == 8 and (fitted.predict_proba(found.frame)[:, 1] > 0.7).all()
    np.testing.assert_array_equal(found.frame.isna(), declined.isna())
    assert not (found.frame["cards"] % 1 > 0).any()
    assert evaluate(model, declined, found, **rules)["constraint_violation"].value == 0
    noisy, retrained = survival(model, declined, found, x, models=[fitted], n_draws=50)
    assert (noisy > 0).all() and retrained.all()


def test_gaps_in_an_immutable_column_or_in_the_reference_alone():
    """DiCE#224."""
    x = X.assign(debt=X["debt"].where(X.index % 10 > 0))
    model = HistGradientBoostingClassifier(max_iter=10).fit(x, Y)
    found = generate(model, x[:5], reference=x, immutable=["debt"])
    np.testing.assert_array_equal(found.frame["debt"], x["debt"][:5])
    assert (model.predict(found.frame) != model.predict(x[:5])).all()
    factuals, advice = x[1:10], x[1:10].assign(income=100 - x["income"])
    flipped = model.predict(factuals) != model.predict(advice)
    scores = evaluate(model, factuals, advice, reference=x)
    assert scores["success_rate"].samples.tolist() == flipped.tolist()
