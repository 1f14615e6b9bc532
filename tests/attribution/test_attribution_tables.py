"""The tables and the wrapped models that people have, against the model called by hand."""

from decimal import Decimal
from functools import partial, wraps

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import StackingClassifier, VotingClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import KBinsDiscretizer, OneHotEncoder
from small_models import plain_loop

import xai_metrics as xm
from xai_metrics import attribution, eraser

rng = np.random.default_rng(0)
X = pd.DataFrame({"branch": rng.choice([1, 4, 9], 90, p=[0.2, 0.5, 0.3]), "pay": rng.random(90)})
Y = ((X["branch"] == 9) + X["pay"] > 0.8).astype(int)
NUMBERS, MAPS = rng.normal(size=(2, 30, 4))


def fall(model, x, maps=(2, 1), **options):
    options = {"fill": "mean", "fractions": [0.5], "target": 1} | options
    return eraser.faithfulness(model, x, np.array(maps), **options)["comprehensiveness"].samples


def by_hand(model, x, **filled):
    return (model.predict_proba(x) - model.predict_proba(x.assign(**filled)))[:, 1]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: model,
        lambda model: GridSearchCV(model, {}, cv=2),
        lambda model: FixedThresholdClassifier(model, threshold=0.7),
        lambda model: CalibratedClassifierCV(model, cv=2),
        lambda model: VotingClassifier([("a", model)], voting="soft"),
        lambda model: StackingClassifier([("a", model)], cv=2),
    ],
)
@pytest.mark.parametrize("columns", [["branch"], [0], slice("branch", "branch")])
def test_codes_take_their_commonest_value_inside_any_wrapper(wrap, columns):
    encode = make_column_transformer((OneHotEncoder(), columns), remainder="passthrough")
    model = wrap(make_pipeline(encode, LogisticRegression())).fit(X, Y)
    np.testing.assert_allclose(fall(model, X), by_hand(model, X, branch=4))


def test_a_quantity_that_is_binned_and_then_encoded_takes_its_mean():
    binned = make_pipeline(
        KBinsDiscretizer(3, encode="ordinal", strategy="uniform"), OneHotEncoder()
    )
    model = make_pipeline(make_column_transformer((binned, ["pay"])), LogisticRegression()).fit(
        X, Y
    )
    np.testing.assert_allclose(fall(model, X, (1, 2)), by_hand(model, X, pay=X["pay"].mean()))


def boosted(kind, y, **options):
    options |= {"iterations": 9, "verbose": 0, "thread_count": 1, "allow_writing_files": False}
    return kind(**options).fit(X, y)


def reloaded(model, path):
    model.save_model(path)
    return catboost.CatBoost().load_model(path)


def test_catboost_keeps_its_codes_its_cutoff_and_its_units_when_reloaded(tmp_path):
    model = boosted(catboost.CatBoostClassifier, Y, cat_features=["branch"])
    model.set_probability_threshold(0.7)
    raw, sign = reloaded(model, tmp_path / "a"), 2 * model.predict(X) - 1
    assert (model.predict(X) != model.predict_proba(X).argmax(1)).any()
    for form in (model, raw, xm.Model(raw, output="probabilities")):
        np.testing.assert_allclose(fall(form, X, target=None), sign * by_hand(model, X, branch=4))
    counts = boosted(catboost.CatBoostRegressor, 3 * Y, loss_function="Poisson")
    wanted = counts.predict(X) - counts.predict(X.assign(branch=X["branch"].mean()))
    for form in (counts, reloaded(counts, tmp_path / "b")):
        np.testing.assert_allclose(fall(form, X, target=None), wanted)


def test_the_references_commonest_level_may_be_absent_from_the_rows():
    table = X.assign(branch=X["branch"].map("b{}".format))
    train, rows = (t.astype({"branch": "category"}) for t in (table, table[X["branch"] != 4]))
    model = lightgbm.LGBMClassifier(n_estimators=9, min_data_per_group=5, verbose=-1, n_jobs=1)
    wanted = by_hand(model.fit(train, Y), rows, branch=pd.Categorical(["b4"] * len(rows)))
    np.testing.assert_allclose(fall(model, rows, reference=train.assign(outcome=Y)), wanted)


def test_decimals_are_quantities_and_truth_values_may_be_missing():
    model = xm.Model(lambda rows: rows["pay"].astype(float), output="values")
    rows = pd.DataFrame({"pay": map(Decimal, "116"), "flag": pd.array([True, None, False])})
    rows["other"] = True
    np.testing.assert_allclose(
        fall(model, rows, (3, 2, 1), target=None), np.array([1, 1, 6]) - 8 / 3
    )


def test_the_mean_of_one_row_gets_a_warning():
    with pytest.warns(UserWarning, match="pass reference="):
        fall(LogisticRegression().fit(X, Y), X[:1])


def test_a_case_matches_altered_frames_by_name_and_holds_a_metric_to_its_bounds():
    @attribution.metric(higher_is_better=False, bounds=(0, 1))
    def gap(case, *, offset=0):
        same = case.explain(case.inputs[["pay", "branch"]])
        return offset + (case.attributions > 1).any() * abs(same - case.attributions).max(1)

    arguments = LogisticRegression().fit(X, Y), X, {"a": lambda model, x, target: x.to_numpy()}
    assert attribution.evaluate(*arguments, metrics=gap).results["a"]["gap"].value == 0
    with pytest.raises(ValueError, match=r"gap has the bounds \(0, 1\), got 2"):
        attribution.evaluate(*arguments, metrics=partial(gap, offset=2))


def three_classes(x):
    return softmax(np.asarray(x, dtype=float)[:, :3], axis=1)


def plain(model, x=NUMBERS, maps=MAPS, **options):
    return eraser.faithfulness(model, x, maps, fractions=[0.25], **options)[
        "comprehensiveness"
    ].samples


WANTED = plain_loop(three_classes, NUMBERS, MAPS, 1)


@pytest.mark.parametrize(
    "rule", [lambda p: p, lambda p: p.argmax(1) + 1, lambda p: np.array(list("abc"))[p.argmax(1)]]
)
def test_a_predict_that_names_no_column_leaves_the_most_probable_class(rule):
    class Wrapper:
        feature_names = task = "text-classification"
        predict_proba = staticmethod(three_classes)

        def predict(self, x):
            return rule(three_classes(x))

    with pytest.warns(UserWarning, match="most probable"):
        np.testing.assert_allclose(plain(Wrapper()), WANTED)


def test_an_input_of_one_number_per_row_is_no_global_vector():
    def joined(first, rest):
        return three_classes(np.c_[first, rest])

    for maps in ((MAPS[:, 0], MAPS[:, 1:]), lambda inputs, target: inputs):
        wanted = WANTED if isinstance(maps, tuple) else plain(three_classes, maps=NUMBERS)
        np.testing.assert_allclose(
            plain(joined, (NUMBERS[:, 0], NUMBERS[:, 1:]), maps, batch_size=3), wanted
        )


def test_one_number_per_group_is_not_taken_for_a_pipelines_columns():
    model = make_pipeline(SelectKBest(k=3), LogisticRegression()).fit(NUMBERS, NUMBERS[:, 3] > 0)
    options = {"maps": MAPS[:, :3], "groups": [0, 0, 1, 2]}
    np.testing.assert_allclose(
        plain(model, **options), plain(lambda x: model.predict_proba(x), **options)
    )


def test_a_decorated_explainer_and_rows_of_objects():
    @wraps(lambda model, inputs, target: None)
    def bound(inputs, target):
        return MAPS

    np.testing.assert_allclose(plain(three_classes, maps=bound), WANTED)
    rows = np.c_[NUMBERS[:, :3].astype(object), ["a"] * 30]
    np.testing.assert_allclose(
        plain(lambda x: three_classes(x[:, :3]), rows, fill=[0, 0, 0, "b"]), WANTED
    )


def test_a_loader_that_draws_gives_no_batch_twice():
    def model(x):
        sums.append(x.sum())
        return three_classes(x)

    sums, batches = [], (np.random.rand(4, 4) for _ in range(3))  # noqa: NPY002
    plain(model, batches, "random")
    assert len(set(sums)) == len(sums) == 9


@pytest.mark.parametrize("labels", [(-1, 1), ("yes", "no"), (1, 2)])
def test_a_cutoff_is_honoured_whatever_the_two_labels_are_called(labels):
    fitted = LogisticRegression(C=100).fit(X, Y)

    class Wrapper:
        predict_proba = fitted.predict_proba

        def predict(self, x):
            return np.where(fitted.predict_proba(x)[:, 1] > 0.8, labels[1], labels[0])

    approved = Wrapper().predict(X) == labels[1]
    assert (approved != fitted.predict(X)).any()
    wanted = np.where(approved, 1, -1) * by_hand(fitted, X, branch=X["branch"].mean())
    np.testing.assert_allclose(fall(Wrapper(), X, target=None), wanted)
    options = {"attr": "branch", "metric": "pr", "method": "diff", "threshold": 0.1}
    observed = xm.feat.audit(Wrapper(), X, None, permutations=19, **options).to_frame()["observed"]
    np.testing.assert_allclose(observed, pd.Series(approved).groupby(X["branch"]).mean())
