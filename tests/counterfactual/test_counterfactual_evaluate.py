import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist
from scipy.stats import median_abs_deviation, rankdata
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, OneHotEncoder, RobustScaler, StandardScaler

import xai_metrics as xm
from xai_metrics.counterfactual import evaluate, mean_ranks, plot_changes
from xai_metrics.counterfactual.neighbours import distinct, nearest
from xai_metrics.counterfactual.space import Space


def people(n, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "age": rng.integers(18, 80, n),
            "income": rng.normal(50, 15, n),
            "job": rng.choice(["cook", "nurse", "pilot"], n),
            "owner": rng.random(n) < 0.5,
            "zone": pd.Categorical(rng.choice([10, 20, 30], n), [30, 20, 10], ordered=True),
        }
    )


PEOPLE = people(200)
POOR = PEOPLE[PEOPLE["income"] < 50][:4]
RICH = POOR.assign(income=70.0)


def lender(frame):
    return frame["income"] >= 50


def score(counterfactuals=RICH, factuals=POOR, model=lender, **options):
    return evaluate(model, factuals, counterfactuals, **{"reference": PEOPLE} | options)


@given(st.integers(0, 1000))
def test_every_score_against_a_row_by_row_calculation(seed):
    reference, factuals, proposed = people(80, seed), people(5, seed + 1), people(5, seed + 2)
    proposed["age"] = factuals["age"]
    numbers, names = ["age", "income"], ["job", "owner", "zone"]
    encoder = make_column_transformer(
        (MinMaxScaler(), numbers), (OneHotEncoder(sparse_output=False), names)
    )
    labels = np.where(lender(reference) | (reference["job"] == "pilot"), "yes", "no")
    model = make_pipeline(encoder, LogisticRegression(C=100)).fit(reference, labels)
    scores = evaluate(model, factuals, proposed, reference=reference, immutable="owner")
    weights = np.array([1, 1] + [np.sqrt(0.5)] * 8)
    search = NearestNeighbors().fit(encoder.transform(reference) * weights)
    near = search.kneighbors(encoder.transform(proposed) * weights)[1]
    before, after, around = (model.predict(rows) for rows in (factuals, proposed, reference))
    assert scores["success_rate"].samples.tolist() == (before != after).tolist()
    for i in np.flatnonzero(before != after):
        a, b = factuals.iloc[i], proposed.iloc[i]
        gaps = [abs(a[c] - b[c]) / np.ptp(reference[c]) for c in numbers]
        gaps = np.array(gaps + [a[c] != b[c] for c in names])
        undone = pd.DataFrame([{**b, c: a[c]} for c in factuals if a[c] != b[c]])
        expected = {
            "l0": len(undone),
            "l1": gaps.sum(),
            "l2_squared": gaps @ gaps,
            "linf": gaps.max(),
            "constraint_violation": float(a["owner"] != b["owner"]),
            "redundancy": (model.predict(undone) == after[i]).sum(),
            "ynn": (around[near[i]] == after[i]).mean(),
        }
        assert {name: scores[name].samples[i] for name in expected} == pytest.approx(expected)


def test_scalings_are_scikit_learns_and_scipys():
    gap, column = 70 - POOR["income"], PEOPLE[["income"]]
    scales = {
        "minmax": MinMaxScaler().fit(column).data_range_,
        "standard": StandardScaler().fit(column).scale_,
        "mad": median_abs_deviation(column),
        None: [1],
    }
    for scaling, scale in scales.items():
        np.testing.assert_allclose(score(scaling=scaling)["l1"].samples, gap / scale[0])


@pytest.mark.parametrize("scaling", ["minmax", "standard", "mad"])
def test_a_constant_column_is_not_scaled(scaling):
    scores = evaluate(
        lambda x: x[:, 0] > 1, [[0.1]], [[2.1]], reference=[[0.1]] * 7, scaling=scaling
    )
    assert scores["l1"].value == pytest.approx(2)


@pytest.mark.parametrize(
    ("values", "after"),
    [
        ([0.5, 0, 3e5], 0.2),  # an outlier stretches the range
        ([500_000, 0, 9e7], 500_001),  # one whole step
        ([1.7e9, 1.6e9, 1.8e9], 1.7e9 + 3600.5),  # a large offset
        ([2e-9, 0, 9e-9], 4e-9),  # small units
    ],
)
def test_small_real_changes_count(values, after):
    rows = np.array(values)[:, None]
    scores = evaluate(
        lambda x: x[:, 0] == after, rows[:1], [[after]], reference=rows, k=1, immutable=[0]
    )
    assert (scores["l0"].value, scores["constraint_violation"].value) == (1, 1)


@pytest.mark.parametrize("scaler", [MinMaxScaler(), StandardScaler(), RobustScaler()])
def test_a_trip_through_a_float32_scaler_moves_nothing(scaler):
    rng = np.random.default_rng(0)
    rows = rng.lognormal(size=(2000, 4)) * [1, 1e5, 1e-4, 30] + [0, 0, 0, -100]
    rows[::3, 1] = 0
    back = scaler.inverse_transform(scaler.fit(rows).transform(rows.astype("float32")))
    assert back.dtype == np.float32
    assert not Space.fit(rows, rows).moved(rows, back.astype(float)).any()


def test_directions_and_ranges():
    factuals = POOR.assign(age=40, job="cook", zone=pd.Categorical([20] * 4, dtype=POOR.zone.dtype))
    rich = factuals.assign(income=70.0)

    def broken(proposed, **rules):
        return score(proposed, factuals, **rules)["constraint_violation"].samples.tolist()

    ages = rich.assign(age=[39, 40, 41, 66])
    assert broken(ages, increasing="age") == [1, 0, 0, 0]
    assert broken(ages, decreasing=["age"]) == [0, 0, 1, 1]
    assert broken(ages, ranges={"age": (39, 65)}) == [0, 0, 0, 1]
    assert broken(ages, ranges={"age": (41, None)}, increasing="age") == [1, 0, 0, 0]
    assert broken(rich.assign(income=70.000001), ranges={"income": (None, 70)}) == [0] * 4
    jobs = rich.assign(job=["cook", "nurse", "pilot", "judge"])
    assert broken(jobs, ranges={"job": ["nurse"]}) == [0, 0, 1, 1]
    assert broken(rich.assign(zone=[30, 20, 10, "10"]), increasing="zone") == [1, 0, 0, 0]
    with pytest.raises(ValueError, match="no order"):
        broken(rich, increasing="job")
    with pytest.raises(ValueError, match="must list some of the categories"):
        broken(rich, ranges={"job": ["Nurse"]})


def test_targets_among_three_named_classes():
    iris = load_iris(as_frame=True)
    x, y = iris.data, iris.target_names[iris.target]
    model = LogisticRegression(max_iter=500).fit(x, y)
    factuals, proposed = x.iloc[[0, 1, 110], ::-1], x.iloc[[60, 120, 2]]

    def success(target):
        return evaluate(model, factuals, proposed, reference=x, target=target)["success_rate"]

    np.testing.assert_array_equal(success(None).samples, [1, 1, 1])
    np.testing.assert_array_equal(success("versicolor").samples, [1, 0, 0])
    np.testing.assert_array_equal(success(["virginica"] * 2 + ["setosa"]).samples, [0, 1, 1])
    np.testing.assert_array_equal(success("virginica").samples, [0, 1, np.nan])
    assert "already in their target class" in success("virginica").notes[0]
    with pytest.raises(ValueError, match="target must be among"):
        success("rose")


def test_every_kind_of_model_and_table_agrees():
    x, y = load_iris(return_X_y=True)
    fitted = LogisticRegression(max_iter=500).fit(x, y)
    module = torch.nn.Linear(4, 3).double()
    module.load_state_dict(
        {"weight": torch.tensor(fitted.coef_), "bias": torch.tensor(fitted.intercept_)}
    )
    expected = evaluate(fitted, x[:9], x[60::10], reference=x).to_frame()
    assert expected["value"][0] == 1
    forms = (
        np.array,
        np.ndarray.tolist,
        torch.tensor,
        lambda a: pd.DataFrame(a, columns=[*"dcba"]),
    )
    for form in forms:
        for model in (fitted, module, lambda rows: fitted.predict_proba(np.asarray(rows))):
            scores = evaluate(model, form(x[:9]), form(x[60::10]), reference=form(x))
            pd.testing.assert_frame_equal(scores.to_frame(), expected)


@pytest.mark.parametrize("convert", [lambda f: f, pd.DataFrame.convert_dtypes])
def test_the_model_gets_the_users_dtypes(convert):
    table = convert(PEOPLE.astype({"income": "float32", "job": object}))

    def model(frame):
        pd.testing.assert_series_equal(frame.dtypes, table.dtypes)
        return (frame["income"] >= 50).to_numpy(dtype=bool)

    proposed = RICH.assign(age=30.0, owner=1).astype(object)
    assert score(proposed, table.loc[POOR.index], model, reference=table)["success_rate"].value == 1


def test_a_model_that_writes_to_its_input_spoils_nothing():
    def model(frame):
        answer = lender(frame)
        frame.iloc[:, 1] = 0.0
        return answer

    pd.testing.assert_frame_equal(score(model=model).to_frame(), score().to_frame())


def test_category_codes_can_be_declared():
    table = PEOPLE.astype({"zone": int})
    factuals = table.loc[POOR.index].assign(zone=10)
    proposed = factuals.assign(income=50.0, zone=[10, 20, 30, 40])
    scores = score(proposed, factuals, reference=table, categorical="zone")
    assert np.floor(scores["l1"].samples).tolist() == [0, 1, 1, 1]


@given(st.lists(st.integers(0, 5), min_size=3, max_size=3), st.integers(0, 99))
def test_groups_in_every_form_and_diversity_against_scipy(sizes, seed):
    rng = np.random.default_rng(seed)
    groups = [rng.uniform(1, 2, (size, 2)) for size in sizes]
    owners = np.repeat(range(3), sizes)
    order = rng.permutation(len(owners))
    cube = np.array([np.vstack([g, np.full((5 - len(g), 2), np.nan)]) for g in groups])
    options = {"reference": np.zeros((5, 2)), "scaling": None}
    expected = [pdist(g, "cityblock").mean() if len(g) > 1 else np.nan for g in groups]
    forms = [(groups, None), (cube, None), (np.vstack(groups)[order], owners[order])]
    for proposed, index in forms:
        scores = evaluate(
            lambda x: x[:, 0] > 0, np.zeros((3, 2)), proposed, factual_index=index, **options
        )
        np.testing.assert_allclose(scores["diversity"].samples, expected)
        means = [g.sum(axis=1).mean() if len(g) else np.nan for g in groups]
        np.testing.assert_allclose(scores["l1"].samples, means)
        assert scores["l1"].details["n_covered"] == np.count_nonzero(sizes)


@pytest.mark.parametrize("form", [lambda row: row[::-1], lambda row: dict(row[::-1]), list])
def test_a_list_of_rows_with_none_for_a_failure(form):
    rows, expected = [form(row) for _, row in RICH.iterrows()], score()["l1"].samples
    np.testing.assert_array_equal(score(rows)["l1"].samples, expected)
    np.testing.assert_array_equal(score([None, *rows[1:]])["l1"].samples, [np.nan, *expected[1:]])


def test_a_list_of_tensors_that_need_gradients():
    rows = [torch.tensor([value], requires_grad=True) for value in (2.0, 3.0)]
    for proposed in (rows, [None, rows[1]], [row[None] for row in rows]):
        scores = evaluate(lambda x: x[:, 0] > 1, [[0], [0]], proposed, reference=[[0], [1]], k=1)
        assert scores["l1"].samples[1] == 3


def test_decimals_are_numbers():
    tables = [t.assign(income=t["income"].map(Decimal)) for t in (RICH, POOR, PEOPLE)]
    scores = score(*tables[:2], reference=tables[2])
    np.testing.assert_allclose(scores["l1"].samples, score()["l1"].samples)


def test_the_model_is_called_twice():
    calls = []
    factuals = people(200, 1).assign(income=30.0)
    score(people(200, 2), factuals, lambda frame: calls.append(len(frame)) or lender(frame))
    assert len(calls) == 2


def test_each_score_knows_its_direction():
    higher = {name for name, value in score().items() if value.higher_is_better}
    assert higher == {"success_rate", "ynn", "validity", "diversity", "count_diversity"}


def test_giving_up_on_hard_rows_wins_nothing():
    factuals = people(20).assign(income=np.linspace(0, 49, 20))
    thorough = score(factuals.assign(income=50.0), factuals)
    quitter = score(factuals.assign(income=[np.nan] * 15 + [55.0] * 5), factuals)
    assert quitter["l1"].value < thorough["l1"].value
    assert "5 of 20" in quitter["l1"].notes[0]
    results = {"thorough": thorough, "quitter": quitter}
    comparison = xm.compare(results)
    assert comparison.pairs.set_index("metric").loc["l1", "n"] == 5
    assert comparison.to_frame().set_index(["metric", "method"])["rank"]["l1", "thorough"] == 1
    assert mean_ranks({"one": results})["l1"].to_dict() == {"thorough": 1, "quitter": 2}


@pytest.mark.filterwarnings("error:The methods were scored with different")
def test_only_the_same_factuals_can_be_compared():
    xm.compare({"a": score(), "b": score(factuals=POOR.iloc[:, ::-1].reset_index(drop=True))})
    other = {"a": score(), "b": score(RICH[::-1], POOR[::-1])}
    with pytest.raises(ValueError, match="different rows"):
        xm.compare(other)
    with pytest.raises(ValueError, match="same factuals"):
        mean_ranks({"one": other})


def test_mean_ranks_are_scipys_when_all_is_solved():
    incomes = np.array([[60.0, 70, 60], [90, 55, 80]])
    results = {
        str(row): {str(j): score(POOR.assign(income=value)) for j, value in enumerate(row)}
        for row in incomes
    }
    ranks = mean_ranks(results)
    np.testing.assert_allclose(ranks["l1"], rankdata(incomes, axis=1).mean(axis=0))
    assert ranks["diversity"].isna().all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"counterfactuals": RICH.drop(columns="job")},
            r"counterfactuals lacks the columns \['job",
        ),
        ({"reference": PEOPLE.drop(columns="age")}, "reference lacks"),
        ({"counterfactuals": RICH[:3]}, "pass factual_index"),
        ({"counterfactuals": [RICH, RICH]}, "an entry for each of the 4"),
        ({"counterfactuals": RICH.assign(age=np.inf)}, "counterfactuals must be finite"),
        ({"counterfactuals": RICH.assign(age="old")}, "must hold numbers in 'age'"),
        ({"counterfactuals": RICH.assign(job=1)}, "categorical column 'job'"),
        ({"counterfactuals": RICH.assign(owner=0.4)}, "categorical column 'owner'"),
        ({"counterfactuals": None}, "counterfactuals must be a table"),
        ({"factuals": POOR.iloc[0]}, "iloc"),
        ({"factuals": POOR.assign(age=pd.Timestamp("2020"))}, "convert them"),
        ({"factuals": POOR.assign(age="40")}, "same units"),
        ({"factuals": POOR[["age", "age", "income"]]}, "repeats"),
        ({"factual_index": POOR.index + 10}, "not index labels"),
        ({"factual_index": [True, False, True, True]}, "factual_index must hold positions"),
        ({"immutable": [True, False]}, "immutable names"),
        ({"model": torch.nn.Linear(5, 2)}, r"must hold numbers.*\['job'"),
        ({"model": lambda frame: np.zeros(2, int)}, "once per row"),
    ],
)
def test_bad_input_is_explained(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        score(**changes)


def brute_weights(space, queries, k):
    squared = (space.gaps(queries[:, None], space.reference[None]) ** 2).sum(axis=2)
    last = np.sort(squared, axis=1)[:, [k - 1]]
    tied = np.isclose(squared, last, rtol=1e-9, atol=0)
    inside = (squared < last) & ~tied
    return (inside + tied * (k - inside.sum(1, keepdims=True)) / tied.sum(1, keepdims=True)) / k


@given(
    st.sampled_from([1, 7, 60, 1500, 30_000]),
    st.sampled_from([1, 5, 40]),
    st.sampled_from([2, 4, 30]),
    st.sampled_from(["ties", "smooth", "wide", "far", "huge"]),
)
def test_neighbours_against_brute_force(n, k, levels, kind):
    rng = np.random.default_rng(n + k)
    rows = rng.integers(0, 4, (n + 9, 4)).astype(float)
    rows[:, 3] = rng.integers(0, levels, n + 9)
    if kind != "ties":
        rows[:, 1] = rng.normal(size=n + 9)
    rows[:, 0] *= {"wide": 1e6, "huge": 1e30}.get(kind, 1)
    rows[:2, 1] += 1e5 * (kind == "far")
    space = Space.fit(rows[:9], rows[9:], scaling=None, categorical=[3])
    k = min(k, n)
    query, found, weights = nearest(space, space.factuals, k)
    actual = np.zeros((9, n))
    actual[query, found] = weights
    expected = brute_weights(space, space.factuals, k)
    _, first, twin = np.unique(space.reference, axis=0, return_index=True, return_inverse=True)
    merged = np.zeros((9, n))
    np.add.at(merged.T, first[twin.ravel()], expected.T)
    np.testing.assert_allclose(actual, merged, atol=1e-12)


def test_neighbours_are_scikit_learns_over_several_blocks():
    rows = np.random.default_rng(0).normal(size=(5600, 6))
    query, found, _ = nearest(Space.fit(rows[:600], rows[600:], scaling=None), rows[:600], 5)
    expected = NearestNeighbors().fit(rows[600:]).kneighbors(rows[:600])[1]
    assert query.tolist() == np.repeat(range(600), 5).tolist()
    np.testing.assert_array_equal(np.sort(found.reshape(600, 5)), np.sort(expected))


def test_rows_that_differ_only_in_a_small_column_are_distinct():
    kept, counts = distinct(np.array([[1e30, 0], [1e30, 1], [1e30, 0], [1e30, 1], [1e30, 2]]))
    assert (kept.tolist(), counts.tolist()) == ([0, 1, 4], [2, 2, 1])


def test_tied_neighbours_score_their_expected_share():
    reference = [[4], [6], [6], [6]]
    for rows in (reference, reference[::-1]):
        scores = evaluate(lambda x: x[:, 0] >= 5, [[0]], [[5]], reference=rows, k=1)
        assert scores["ynn"].value == 0.75


def test_the_picture_shows_only_changes_and_keeps_text_as_text():
    proposed = {r"$\x$": RICH.assign(job=r"$\y$"), "none": [None] * 4}
    ax = plot_changes(POOR, proposed, row=1)
    ax.figure.canvas.draw()
    assert len(ax.texts) == 5 + 2
    assert "none found" in ax.get_xticklabels()[2].get_text()


def test_torch_is_not_imported():
    code = "import sys, xai_metrics.counterfactual; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_tuple_on_an_ordered_category_is_a_range():
    start, middle = (rows.assign(zone=zone) for rows, zone in ((POOR, 30), (RICH, 20)))

    def broken(after, **rules):
        before = start.astype({"zone": PEOPLE["zone"].dtype})
        return evaluate(lender, before, after, reference=PEOPLE, **rules)["constraint_violation"]

    assert broken(middle, ranges={"zone": (30, 10)}).value == 0
    assert broken(middle, ranges={"zone": [30, 10]}).value == 1
    assert broken(middle, increasing="zone").value == 0
    assert broken(RICH.assign(zone=99), increasing="zone").value == 1


def test_an_identifier_and_a_mistyped_target_are_named():
    table = PEOPLE.assign(loan=[f"L{i}" for i in range(200)])
    with pytest.warns(UserWarning, match="'loan' looks like an identifier"):
        evaluate(lender, table[:4], table[4:8], reference=table)

    def in_words(rows):
        return np.where(lender(rows), "approved", "declined")

    with pytest.warns(UserWarning, match=r"target \['Approved'\] is not among"):
        evaluate(in_words, POOR, RICH, reference=PEOPLE, target="Approved")
