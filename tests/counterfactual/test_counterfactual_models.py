"""Each kind of model and table, and missing values, against the model's own answers."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import xai_metrics as xm
from xai_metrics.counterfactual import evaluate, generate, plot_changes
from xai_metrics.counterfactual.dice import _DiceModel
from xai_metrics.counterfactual.neighbours import nearest
from xai_metrics.counterfactual.problem import Problem
from xai_metrics.counterfactual.space import Space, distances

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
every_method = pytest.mark.parametrize(
    "method", ["nearest_unlike", "growing_spheres", "wachter", "face", "onb_style"]
)

rng = np.random.default_rng(0)
X = pd.DataFrame({"income": rng.normal(size=300), "debt": rng.normal(size=300)})
Y = (2 * (X["income"] - X["debt"]) + rng.logistic(size=300) > 0).astype(int)
FACTUALS, PROPOSED = X[:40], X[:40].assign(income=X["income"] + 1)
MIXED = X.assign(
    debt=X["debt"].where(X.index % 5 > 0), job=pd.Categorical(rng.choice(["c", "a", "b"], 300))
)
MIXED_Y = (Y.astype(bool) & MIXED["debt"].notna() | (MIXED["job"] == "a")).astype(int)
TUNED = FixedThresholdClassifier(LogisticRegression(), threshold=0.9).fit(X, Y)


def success(model, factuals=FACTUALS, proposed=PROPOSED, reference=X):
    return evaluate(model, factuals, proposed, reference=reference)["success_rate"].samples.tolist()


def flips(decide, factuals=FACTUALS, proposed=PROPOSED):
    flipped = np.asarray(decide(factuals)) != np.asarray(decide(proposed))
    assert 0 < flipped.mean() < 1
    return flipped.tolist()


def bureau(rows):
    return 600 + 80 * (rows["income"] - rows["debt"])


class BarePredict:
    def predict(self, rows):
        return expit(rows["income"])


DECIDERS = {
    "tuned": (TUNED, TUNED.predict),
    "stated": (xm.Model(TUNED, threshold=0.3), lambda x: TUNED.predict_proba(x)[:, 1] > 0.3),
    "score": (xm.Model(bureau, output="values", threshold=620), lambda x: bureau(x) > 620),
    "regressor": (
        xm.Model(LinearRegression().fit(X, bureau(X)), threshold=620),
        lambda x: bureau(x) > 620,
    ),
    "predict": (xm.Model(BarePredict(), output="probabilities"), lambda x: x["income"] > 0),
}
every_decider = pytest.mark.parametrize(("model", "decide"), DECIDERS.values(), ids=list(DECIDERS))


@every_decider
def test_the_models_own_rule_or_the_stated_one_decides(model, decide):
    assert success(model) == flips(decide)


@every_decider
@every_method
def test_generators_cross_that_same_boundary(model, decide, method):
    found = generate(model, X[:6], reference=X, method=method)
    assert (np.asarray(decide(found.frame)) != np.asarray(decide(X[:6]))).all()


@every_decider
def test_dice_is_shown_one_half_at_that_boundary(model, decide):
    view = _DiceModel(Problem(model, X[:1], X))
    accepted = view.predict_proba(view.frame(X.to_numpy()))[:, 1] > 0.5
    assert accepted.tolist() == (np.asarray(decide(X)) != np.asarray(decide(X))[0]).tolist()


def test_a_regressor_without_a_cutoff_is_refused():
    for model in (LinearRegression().fit(X, bureau(X)), xm.Model(bureau, output="values")):
        with pytest.raises(ValueError, match="cutoff"):
            success(model)
        with pytest.raises(ValueError, match="cutoff"):
            generate(model, FACTUALS, reference=X)


def test_a_classifier_whose_predict_gives_fractions_is_refused():
    model = BarePredict()
    model.classes_ = np.array([0, 1])
    with pytest.raises(ValueError, match="fractions"):
        success(model)


def test_a_guessed_logit_is_noted_and_refused_only_if_reference_contradicts_it_too():
    declined = X[X["income"] < -1]
    with pytest.warns(UserWarning, match="guess"):
        scores = evaluate(lambda x: 3 * x["income"], declined, declined, reference=X)
        found = generate(lambda x: 3 * x["income"], declined, reference=X)
        with pytest.raises(ValueError, match="every decision would be the same"):
            success(bureau)
        with pytest.raises(ValueError, match="every decision would be the same"):
            generate(bureau, FACTUALS, reference=X)
    assert scores["success_rate"].value == 0 and "guess" in scores["success_rate"].notes[0]
    assert "guess" in found.summary()[1]


def test_boosters_get_categories_and_missing_values(booster):
    model, decide = booster(MIXED, MIXED_Y)
    factuals, proposed = MIXED[:60], MIXED[60:120]
    assert success(model, factuals.iloc[:, ::-1], proposed, MIXED) == flips(
        decide, factuals, proposed
    )
    found = generate(model, factuals[:10], reference=MIXED)
    assert (decide(found.frame) != decide(factuals[:10])).all()


def test_a_boosters_integer_codes_are_categories():
    catboost = pytest.importorskip("catboost")
    x = X.assign(branch=np.arange(300) % 4)
    options = {"verbose": 0, "thread_count": 1, "allow_writing_files": False}
    model = catboost.CatBoostClassifier(10, cat_features=["branch"], **options)
    model.fit(x, x["branch"] == 1)
    found = generate(model, x[:1], reference=x, method="wachter")
    assert found.frame["branch"].tolist() == [1]
    assert evaluate(model, x[:1], found, reference=x)["l1"].value == 1


def test_codes_that_a_pipeline_encodes_are_categories_unless_their_order_is_used():
    x = X.assign(branch=np.arange(300) % 4)
    encoder = make_column_transformer((OneHotEncoder(), ["branch"]), ("passthrough", ["income"]))
    model = make_pipeline(encoder, LogisticRegression()).fit(x, x["branch"] == 1)
    wider = x.assign(age=30)[["age", "branch", "debt", "income"]]

    def scores(model=model, **rules):
        return evaluate(model, wider[:1], wider[:1].assign(branch=1), reference=wider, **rules)

    assert scores()["l1"].value == 1 and scores().record["settings"]["categorical"] == ["branch"]
    assert scores(increasing="branch")["l1"].value == pytest.approx(1 / 3)
    assert scores(ranges={"branch": (0, 2)})["constraint_violation"].value == 0
    assert scores(ranges={"branch": [0, 2]})["constraint_violation"].value == 1
    with pytest.warns(UserWarning, match="different categorical"):
        xm.compare({"known": scores(), "hidden": scores(lambda rows: model.predict(rows))})


@every_method
def test_polars_frames_reach_the_model_as_polars(method):
    pl = pytest.importorskip("polars")
    extra = {"loans": pl.Series([None, 1, 2] * 100), "town": pl.Series(["x", None, "y"] * 100)}
    x = pl.from_pandas(MIXED).with_columns(**extra, owner=pl.Series([True, None] * 150))

    def model(rows):
        if method != "wachter":  # whose slopes need fractions
            assert rows.schema == x.schema
        assert not rows["debt"].is_nan().any()
        return rows["income"] - rows["debt"].fill_null(0)

    stated = xm.Model(model, output="logits")
    found = generate(stated, x[:6], reference=x, method=method)
    assert success(stated, x[:6], found, x) == [1] * 6
    assert success(stated, x[:30], x[30:60].select(x.columns[::-1]), x) == flips(
        lambda rows: model(rows) > 0, x[:30], x[30:60]
    )
    assert success(stated, x[:2], [x[:0], pl.from_pandas(found.frame[1:2])], x) == [0, 1]


@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_matrix, torch.tensor])
def test_sparse_matrices_and_tensors_reach_a_function_as_they_came(form):
    fitted = LogisticRegression().fit(X.to_numpy(), Y)
    tables = [form(rows.to_numpy()) for rows in (FACTUALS, PROPOSED, X)]

    def model(rows):
        assert type(rows) is type(tables[0])
        return fitted.predict(rows)

    expected = flips(lambda rows: fitted.predict(rows.to_numpy()))
    assert success(model, *tables) == expected
    assert success(fitted, *tables) == expected
    assert success(fitted) == expected


def test_a_module_gets_floats_for_whole_numbers():
    net = torch.nn.Linear(1, 2)
    net.load_state_dict({"weight": torch.tensor([[0.0], [1]]), "bias": torch.tensor([2.5, 0])})
    rows = np.arange(6)[:, None]
    assert success(net, rows[:2], rows[2:4], rows) == [0, 1]


def test_datasets_and_loaders_are_refused():
    dataset = torch.utils.data.TensorDataset(torch.tensor(X.to_numpy()))
    for rows in (dataset, torch.utils.data.DataLoader(dataset)):
        with pytest.raises(
            TypeError, match=f"reference must be a table, got {type(rows).__name__}"
        ):
            success(TUNED, reference=rows)


GAPS = pd.DataFrame(
    {"income": [0.0, 10, 5, 5, 2], "debt": [np.nan, 1, 5, np.nan, 2], "job": [None, *"abab"]}
)


def earns(rows):
    return rows["income"] >= 5


def test_distances_with_missing_values_by_hand():
    factuals = GAPS.iloc[[0, 0, 4, 4, 4, 4]]
    proposed = pd.DataFrame(
        [
            (5, np.nan, None),  # missing on both sides
            (5, 3, "a"),  # two values are filled in
            (7, np.nan, "b"),  # one is removed
            (7, 4, None),  # a category is removed, and debt moves by half its range
            (np.nan, 4, "b"),  # income is never missing, so this is a failure
            (np.nan, np.nan, None),
        ],
        columns=GAPS.columns,
    )

    def score(name, **options):
        return evaluate(earns, factuals, proposed, reference=GAPS, k=1, **options)[name].samples

    np.testing.assert_array_equal(score("validity"), [1, 1, 1, 1, np.nan, np.nan])
    np.testing.assert_allclose(score("l1")[:4], [0.5, 2.5, 1.5, 2])
    np.testing.assert_allclose(score("l2_squared")[:4], [0.25, 2.25, 1.25, 1.5])
    np.testing.assert_allclose(score("l1", scaling=None)[:4], [5, 7, 6, 8])
    for scaling in ("minmax", None):
        assert score("l0", scaling=scaling)[:4].tolist() == [1, 3, 2, 3]
    assert score("redundancy")[:4].tolist() == [0, 2, 1, 2]
    assert score("l1", scaling="mad")[3] == pytest.approx(5 / 3 + 2 / 1 + 1)
    deviations = np.std([0, 10, 5, 5, 2]), np.std([1, 5, 2])
    assert score("l1", scaling="standard")[3] == pytest.approx(
        np.divide([5, 2], deviations).sum() + 1
    )
    for rules, broken in [
        ({"immutable": ["debt", "job"]}, [0, 2, 1, 2]),
        ({"increasing": "debt"}, [0, 1, 1, 0]),
        ({"ranges": {"debt": (0, 4), "job": ["a"]}}, [0, 0, 1, 1]),
    ]:
        assert score("constraint_violation", **rules)[:4].tolist() == broken


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([None, "a", "b"], object),
        ([np.nan, "a", "b"], object),
        ([None, "a", "b"], "string"),
        ([None, "a", "b"], "category"),
        ([None, True, False], "boolean"),
        ([None, True, False], object),
        ([None, 1, 2], "Int64"),
        ([None, 1, 2], "float32"),
    ],
)
def test_missing_values_reach_the_model_as_they_were(values, dtype):
    x = pd.DataFrame({"income": [0.0, 6, 7], "other": pd.Series(values, dtype=dtype)})
    seen = []
    evaluate(lambda rows: seen.append(rows) or earns(rows), x[:1], x[1:2], reference=x, k=1)
    pd.testing.assert_frame_equal(seen[0], x[:2])
    assert repr(seen[0]["other"][0]) == repr(x["other"][0])


def test_neighbours_with_missing_values_against_a_loop():
    rows = np.random.default_rng(1).normal(size=(700, 3))
    rows[:, 2] = np.arange(700) % 4
    rows[::3, 1] = rows[::5, 2] = rows[0, 0] = np.nan
    space = Space.fit(rows[1:20], rows[20:], scaling=None, categorical=[2])
    query, found, _ = nearest(space, space.factuals, 4)

    def squared(a, b):
        gaps = [a[0] - b[0], a[1] - b[1], float(a[2] != b[2])]
        for j in np.flatnonzero(np.isnan(a + b)):
            gaps[j] = float(np.isnan(a[j]) != np.isnan(b[j]))
        return np.square(gaps).sum()

    table = np.array([[squared(a, b) for b in rows[20:]] for a in rows[1:20]])
    np.testing.assert_allclose(distances(space, space.factuals, space.reference) ** 2, table)
    np.testing.assert_array_equal(np.sort(found.reshape(19, 4)), np.sort(table.argsort()[:, :4]))
    assert query.tolist() == np.repeat(range(19), 4).tolist()


@every_method
def test_generators_neither_fill_nor_remove_a_value(method, tmp_path):
    x = MIXED.assign(job=MIXED["job"].where(X.index % 4 > 0), unknown=np.nan)
    fitted = HistGradientBoostingClassifier(max_iter=20).fit(x.drop(columns="unknown"), Y)

    def model(rows):
        return fitted.predict_proba(rows.drop(columns="unknown"))

    found = generate(model, x[:11], reference=x, method=method, count=2)
    found = xm.load(found.save(tmp_path / "found.json"))
    before = x.iloc[found.factual_index]
    assert len(set(found.factual_index)) == 11
    np.testing.assert_array_equal(found.frame.isna(), before.isna())
    assert (model(found.frame).argmax(axis=1) != model(before).argmax(axis=1)).all()
    assert evaluate(model, x[:11], found, reference=x)["validity"].value == 1


def test_dice_refuses_missing_values():
    with pytest.raises(ValueError, match="takes no missing values"):
        generate(earns, GAPS[:1], reference=GAPS, method="dice")


def test_the_picture_names_a_missing_value():
    ax = plot_changes(GAPS[:1], {"mine": GAPS[:1].assign(debt=3.0)})
    assert [text.get_text() for text in ax.texts] == ["0", "(missing)", "(missing)", "3"]


def test_compare_notices_another_model_cutoff_or_reference():
    def scores(model=TUNED, proposed=PROPOSED, reference=X):
        return evaluate(model, FACTUALS, proposed, reference=reference)

    same = {"a": scores(), "b": scores(xm.Model(TUNED), -PROPOSED, X.iloc[::-1, ::-1])}
    assert "different" not in xm.compare(same).summary()[0]
    for other, words in [
        (scores(LogisticRegression().fit(X, Y)), "models"),
        (scores(xm.Model(TUNED, threshold=0.9)), "threshold"),
        (scores(reference=2 * X), "reference"),
    ]:
        with pytest.warns(UserWarning, match=f"different {words},"):
            xm.compare({"a": scores(), "b": other})


def test_a_classifier_that_does_not_name_its_three_classes():
    class Bands:
        def predict(self, rows):
            return np.digitize(rows["income"], [0, 1])

        def predict_proba(self, rows):
            return np.eye(3)[self.predict(rows)]

    low = X[X["income"] < 0][:3]
    scores = evaluate(Bands(), low, low.assign(income=[-1, 0.5, 2]), reference=X, target=2)
    assert scores["success_rate"].samples.tolist() == [0, 0, 1]


def test_a_model_that_takes_no_missing_values_is_told_apart():
    x = pd.DataFrame({"a": [-1.0, -2, 1, 2], "b": [0.0, 1, 0, 1]})
    for model in (LogisticRegression().fit(x, x["a"] > 0), lambda rows: rows.to_numpy()):
        with pytest.raises(
            ValueError, match=r"factuals.*have missing values, which model does not"
        ):
            generate(model, x.assign(b=np.nan), reference=x)


def test_results_are_unlike_only_if_their_categories_are():
    table = X.assign(branch=np.arange(300) % 3)
    encoder = make_column_transformer((OneHotEncoder(), ["branch"]), remainder="passthrough")
    model = make_pipeline(encoder, LogisticRegression()).fit(table, Y)

    def scored(model, **options):
        rows = {"reference": table, "factual_index": np.arange(20)}
        return evaluate(model, table[:20], table[20:40], **rows, **options)

    found, named = scored(model), scored(model, categorical=["branch"])
    assert found.record["settings"] == named.record["settings"]
    function = scored(model.predict_proba, categorical=["branch"])
    xm.compare({"function": function, "named": named})  # a warning is an error here
    with pytest.warns(UserWarning, match="different categorical"):
        xm.compare({"found": found, "numbers": scored(lambda rows: model.predict_proba(rows))})
