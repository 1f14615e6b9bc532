"""Rows of every kind, against the protocol written out with pandas and NumPy."""

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from catboost import CatBoostClassifier
from scipy import ndimage, sparse, stats
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBClassifier

from xai_metrics import roar
from xai_metrics.attribution import sobel
from xai_metrics.core.libraries import declared_categories

RNG = np.random.default_rng(0)
N = 200
TABLE = pd.DataFrame(
    {
        "income": RNG.normal(size=N),
        "branch": RNG.choice([0, 3, 7], N, p=[0.25, 0.25, 0.5]),
        "city": pd.Categorical(RNG.choice(["Oslo", "Rome", "Lima"], N, p=[0.2, 0.6, 0.2])),
        "debt": np.where(RNG.random(N) < 0.2, np.nan, RNG.normal(3, 1, N)),
    }
)
Y = 1 * (TABLE["income"] + (TABLE["branch"] == 3) - (TABLE["city"] == "Oslo") > 0).to_numpy()
MAPS = RNG.normal(size=(N, 4))
OPTIONS = {"fractions": [0.5], "repeats": 1, "progress": False}


def top(maps, count):
    return stats.rankdata(-maps.reshape(len(maps), -1), axis=1).reshape(maps.shape) <= count


def run(learner, x, maps=MAPS, y=Y, function=roar.roar, **options):
    return function(learner, (x, y), (x, y), {"m": (maps, maps)}, **OPTIONS | options)


def accuracy(curves):
    return curves.runs.query("method == 'm'")["accuracy"].item()


def trained_on(x, maps=MAPS, y=Y, **options):
    """The rows that a learner gets under the masks of `maps`."""
    seen = []
    run(lambda data, seed: seen.append(data[0]) or constant, x, maps, y, **options)
    return seen[-1]


def constant(x):
    return np.zeros(x.shape[0], int)


def filled(frame, fill):
    masks = zip(frame, top(MAPS[:, : frame.shape[1]], frame.shape[1] // 2).T, strict=True)
    return pd.DataFrame({name: frame[name].mask(mask, fill[name]) for name, mask in masks})


MEANS = {"income": TABLE["income"].mean(), "debt": TABLE["debt"].mean(), "city": "Rome"}


@pytest.mark.parametrize("kind", ["category", "str", object])
def test_categories_take_their_commonest_value_and_gaps_are_left_out(kind):
    frame = TABLE.astype({"city": kind, "branch": "category"})
    pd.testing.assert_frame_equal(trained_on(frame), filled(frame, MEANS | {"branch": 7}))


@pytest.mark.parametrize("fill", [np.nan, {"city": "Lima", "debt": 0, "income": 1, "branch": 0}])
def test_a_fill_of_categories_or_of_missing_values(fill):
    by_column = fill if isinstance(fill, dict) else dict.fromkeys(TABLE, fill)
    pd.testing.assert_frame_equal(trained_on(TABLE, fill=fill), filled(TABLE, by_column))


@pytest.mark.parametrize("form", [pd.DataFrame, pl.from_pandas])
def test_a_booster_gets_its_categories(form):
    learner = lightgbm.LGBMClassifier(n_estimators=10, min_child_samples=5, verbose=-1, n_jobs=1)
    if form is not pd.DataFrame:  # LightGBM does not read the categories of polars
        learner = HistGradientBoostingClassifier(max_iter=5)
    x = filled(TABLE.astype({"branch": float}), MEANS | {"branch": TABLE["branch"].mean()})
    curves = run(learner, form(TABLE), leak_fractions=[0.5], without_retraining=True)
    assert accuracy(curves) == learner.fit(x, Y).score(x, Y)
    fixed = curves.not_retrained.query("method == 'm'")["accuracy"].item()
    assert fixed == learner.fit(TABLE, Y).score(x, Y)


def test_a_polars_frame_stays_one():
    frame = pl.from_pandas(TABLE)
    seen = trained_on(frame)
    assert seen["city"].dtype == frame["city"].dtype
    expected = trained_on(TABLE).astype({"city": str})
    pd.testing.assert_frame_equal(seen.to_pandas().astype({"city": str}), expected)


def encoding(columns):
    encoder = make_column_transformer((OneHotEncoder(), columns), remainder="passthrough")
    return make_pipeline(encoder, LogisticRegression())


@pytest.mark.parametrize(
    "learner",
    [
        encoding(["branch"]),
        HistGradientBoostingClassifier(max_iter=5, categorical_features=[1]),
        CatBoostClassifier(5, cat_features=["branch"], verbose=0, allow_writing_files=False),
    ],
    ids=["encoder", "sklearn", "catboost"],
)
def test_codes_that_the_learner_names_take_their_commonest_value(learner):
    frame = TABLE[["income", "branch"]]
    x = filled(frame, MEANS | {"branch": 7})
    found = accuracy(run(learner, frame, MAPS[:, :2]))
    assert found == accuracy(run(learner, frame, MAPS[:, :2], fill=[MEANS["income"], 7]))
    if not isinstance(learner, CatBoostClassifier):  # it is given the repeat's seed
        assert found == learner.fit(x, Y).score(x, Y)


@pytest.mark.parametrize(
    ("learner", "columns"),
    [
        (encoding(make_column_selector(dtype_include="int")), [1]),
        (make_column_transformer((StandardScaler(), [0, 3]), remainder=OneHotEncoder()), [1, 2]),
        (lightgbm.LGBMClassifier(categorical_feature=[1]), [1]),
        (XGBClassifier(feature_types=["q", "c", "c", "q"]), [1, 2]),
        (HistGradientBoostingClassifier(), []),
    ],
)
def test_the_ways_to_name_codes(learner, columns):
    assert declared_categories(learner, TABLE) == columns


def test_codes_that_the_model_reads_and_the_key_of_their_mean(tmp_path):
    x, maps = TABLE[["income", "branch"]].to_numpy(), MAPS[:, :2]
    model = encoding([1]).fit(x, Y)
    expected = np.where(top(maps, 1), [x[:, 0].mean(), 7], x)
    np.testing.assert_allclose(trained_on(x, maps, model=model), expected)
    run(LogisticRegression(), x, maps, store=tmp_path)
    plans = (
        run(LogisticRegression(), x, maps, function=roar.plan, store=tmp_path, model=own)
        for own in (LogisticRegression().fit(x, Y), model)
    )
    assert [plan.stored for plan in plans] == [2, 0]


@pytest.mark.parametrize("form", [np.array, torch.tensor, sparse.csr_matrix, pl.DataFrame])
def test_zero_fill_in_every_form(form):
    x = RNG.normal(size=(N, 4))
    seen = trained_on(form(x), fill="zero")
    assert type(seen) is type(form(x))
    values = seen.toarray() if sparse.issparse(seen) else seen
    assert np.where(top(MAPS, 2), 0, x).tolist() == np.asarray(values).tolist()


def test_a_function_gets_polars_numbers_as_an_array():
    seen, x = [], pl.DataFrame(MAPS)
    run(LogisticRegression(), x, lambda model, x, target: seen.append(x) or x)
    assert seen[0].tolist() == MAPS.tolist()


def test_a_function_gets_sparse_rows_as_an_array_and_the_class_of_the_sparse_ones():
    x = sparse.csr_matrix(np.where(MAPS > 0, MAPS, 0) * [-1, 1, 1, 1])
    y, seen = 1 * (MAPS[:, 0] > 0), []
    model = XGBClassifier(n_estimators=3, n_jobs=1).fit(x, y)  # to which an absent value is missing
    methods = {"m": lambda model, x, target: seen.append(target) or x * np.ones(4)}
    roar.roar(LogisticRegression(), (x, y), (x, y), methods, model=model, **OPTIONS)
    assert seen[0].tolist() == model.predict(x).tolist()


def test_a_series_has_one_mean_or_a_fill_for_each_sensor():
    x, maps = RNG.normal([0, 1000], size=(2, N, 5, 2))
    x[0, 0, 0] = np.nan
    for fill, value in (("mean", np.nanmean(x)), ([1, 999], [1, 999])):
        expected = np.where(top(maps, 5), value, x)
        np.testing.assert_allclose(trained_on(x, maps, fill=fill), expected)


@pytest.mark.parametrize(("fill", "message"), [(0, r"\['city'\] are"), ([0, 0, "Bern", 0], "Bern")])
def test_a_fill_that_is_no_category_is_refused(fill, message):
    with pytest.raises(ValueError, match=message):
        trained_on(TABLE, fill=fill)


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_channels_last_is_channels_first_turned_round(channels):
    first, maps = RNG.random((2, 20, channels, 6, 5))
    last, weights = np.moveaxis(first, 1, 3), RNG.normal(size=(channels, 6, 5, 3))
    y, holes = np.tensordot(first - 0.5, weights, 3).argmax(axis=1), maps[:, 0] > 0.5
    filters = [ndimage.sobel(image, axis=0) for image in last]
    np.testing.assert_allclose(sobel(None, last), filters, atol=1e-12)
    turned = np.moveaxis(roar.impute_linear(first, holes), 1, 3)
    np.testing.assert_array_equal(roar.impute_linear(last, holes), turned)
    results = []
    for x, own, axis in ((first, maps, 1), (last, np.moveaxis(maps, 1, 3), 3)):

        def model(x, axis=axis):
            return np.tensordot(np.moveaxis(x, axis, 1) - 0.5, weights, 3)

        methods = {"whole": own, "flat": maps[:, 0], "edges": sobel}
        results.append(roar.road(model, (x, y), methods, progress=False))
    assert results[0].runs.equals(results[1].runs)
    np.testing.assert_array_equal(results[0].examples, results[1].examples)


def test_volumes_are_pictured_by_a_slice_and_refused_where_flat_images_are_needed():
    x, y = RNG.random((20, 1, 3, 4, 5)), np.arange(20) % 2
    picture = run(LogisticRegression(), x, x[:, 0], y, fractions=[0]).examples[0, 0]
    np.testing.assert_allclose(picture, 255 * (x[0, 0, 1] - x[0].min()) / np.ptp(x[0]), atol=0.5)
    with pytest.raises(ValueError, match="test holds volumes"):
        roar.road(constant, (x, y), {"m": x})
    with pytest.raises(ValueError, match="Sobel control, which needs images"):
        run(LogisticRegression(), x, sobel, y)
