"""Perturbation against VerifyML's recorded runs, and on the inputs that break VerifyML."""

# ruff: noqa: NPY002
import json
from urllib.parse import unquote
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.container import BarContainer
from scipy.special import expit
from scipy.stats import chi2
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import confusion_matrix
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.svm import LinearSVC

from xai_metrics.feat import Perturbation, audit

CASES = ["fnr_diff", "fpr_ratio", "mae_diff", "mse_ratio", "pr_diff_at_threshold", "pr_ratio"]


class Linear(RegressorMixin, BaseEstimator):
    def predict(self, scores):
        return scores


class Logistic(ClassifierMixin, BaseEstimator):
    def predict_proba(self, scores):
        return np.column_stack([expit(-scores), expit(scores)])


@pytest.fixture(autouse=True)
def leave_no_trace():
    state = np.random.get_state()
    yield
    np.random.set_state(state)
    plt.close("all")


def reference(shared, name):
    case = json.loads((shared / "reference" / "feat" / f"{name}.json").read_text())

    def score(x):
        return case["model"]["intercept"] + sum(
            f["coef"] * (x[f["column"]] == f["equals"] if "equals" in f else x[f["column"]])
            for f in case["model"]["features"]
        ).to_numpy(float)

    model = Logistic() if case["model"]["kind"] == "logistic" else Linear()
    x = pd.DataFrame(case["rows"], columns=case["columns"])
    return case, (x, pd.Series(case["truth"]), model, FunctionTransformer(score))


def drawn_bars():
    """For each series: lengths below and above the bars, read back from the figure."""
    found = []
    for bars in (c for c in plt.gca().containers if isinstance(c, BarContainer)):
        ends = np.array(bars.errorbar.lines[2][0].get_segments())[:, :, 1]
        found.append({"below": bars.datavalues - ends[:, 0], "above": ends[:, 1] - bars.datavalues})
    return dict(zip(["original", "perturbed"], found, strict=True))


@pytest.mark.parametrize("keyword", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_reference(shared, name, keyword):
    case, arguments = reference(shared, name)
    settings, expected = case["settings"], case["expected"]
    alpha = settings.pop("alpha")
    test = Perturbation(**settings, seed=case["numpy_seed"] if keyword else None)
    np.random.seed(0 if keyword else case["numpy_seed"])
    assert test.run(*arguments) is expected["passed"] is test.passed
    for side in ("original", "perturbed"):
        metrics = getattr(test, f"metric_dict_{side}")
        assert list(metrics) == list(expected[f"metric_dict_{side}"])
        assert metrics == pytest.approx(expected[f"metric_dict_{side}"], abs=1e-9)
        assert getattr(test, f"size_list_{side}") == expected[f"size_list_{side}"]
    pd.testing.assert_frame_equal(
        test.result, pd.DataFrame(**expected["result"]), rtol=0, atol=1e-9
    )
    shuffled = Perturbation.perturb_df(test.attr, arguments[0], seed=case["numpy_seed"])
    assert shuffled[test.attr].tolist() == case["shuffled_attr"]
    assert test.plot(alpha) is None
    assert list(test.plots) == [expected["plot_title"]]
    for side, bars in drawn_bars().items():
        for end, lengths in (expected["ci"][side] or {}).items():
            np.testing.assert_allclose(bars[end], lengths, rtol=0, atol=1e-9)


def test_every_reference_case_is_run(shared):
    assert sorted(p.stem for p in (shared / "reference" / "feat").glob("*.json")) == CASES


@pytest.mark.parametrize("name", CASES)
def test_audit_observes_what_verifyml_does(shared, name):
    case, (x, y, model, encoder) = reference(shared, name)
    settings = {k: v for k, v in case["settings"].items() if k != "alpha"}
    observed = audit(model, x, y, encoder=encoder, **settings).to_frame()["observed"]
    expected = list(case["expected"]["metric_dict_original"].values())
    np.testing.assert_allclose(observed, expected, rtol=0, atol=1e-9)


def pipeline(learner, **options):
    encoder = make_column_transformer(
        (OneHotEncoder(), ["sex"]), remainder="passthrough", **options
    )
    return make_pipeline(encoder, learner)


@pytest.fixture(scope="module")
def loans():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"sex": rng.choice(["F", "M"], 300), "income": rng.normal(size=300)})
    y = (x["income"] + (x["sex"] == "M") + rng.normal(size=300) > 0.5).astype(int)
    return x, y, pipeline(LogisticRegression()).fit(x, y)


@pytest.fixture(params=["Perturbation", "audit"])
def rates(request):
    """The groups' false positive rates by either entry point."""

    def measure(x, y, model, encoder=None, attr="sex", metric="fpr", **options):
        options |= {"attr": attr, "metric": metric, "method": "diff", "threshold": 0.1, "seed": 0}
        if request.param == "audit":
            return audit(model, x, y, encoder=encoder, **options).to_frame()["observed"].tolist()
        test = Perturbation(**options)
        test.run(x, y, model, encoder)
        return list(test.metric_dict_original.values())

    return measure


def sklearn_fpr(x, y, predicted, labels=(0, 1)):
    groups = [(x["sex"] == value).to_numpy() for value in "FM"]
    matrices = [
        confusion_matrix(y[g], predicted[g], labels=labels, normalize="true") for g in groups
    ]
    return pytest.approx([matrix[0, 1] for matrix in matrices])


def test_forms_of_input_that_agree(loans, rates):
    x, y, model = loans
    expected = sklearn_fpr(x, y, model.predict(x))
    for truth in (
        y.tolist(),
        y.astype(bool),
        y.to_numpy()[:, None],
        y.to_frame(),
        y.astype("Int64"),
    ):
        assert rates(x, truth, model) == expected
    order = np.random.default_rng(1).permutation(300)
    assert rates(x.iloc[order], y.iloc[order], model) == expected
    assert rates(x.iloc[order], y.iloc[::-1], model) == expected
    assert rates(x.set_axis(order // 2), y.set_axis(order // 2), model) == expected
    assert rates(x.astype({"sex": pd.CategoricalDtype(["X", "M", "F"])}), y, model) == expected
    assert rates(x, y, model, FunctionTransformer()) == expected
    sparse = pipeline(LogisticRegression(), sparse_threshold=1).fit(x, y)
    assert rates(x, y, sparse[1], sparse[0]) == expected
    coded = x.assign(sex=x["sex"].map({"F": 2, "M": 10}))
    assert rates(coded, y, pipeline(LogisticRegression()).fit(coded, y)) == expected


@pytest.mark.parametrize("index", [np.arange(300)[::-1], np.arange(300) // 2, np.arange(300) + 300])
def test_misaligned_indexes_are_refused(loans, rates, index):
    x, y, model = loans
    with pytest.raises(ValueError, match="different indexes"):
        rates(x.set_axis(index), y, model)


@pytest.mark.parametrize("labels", [(-1, 1), (1, 2), ("no", "yes"), (0.0, 1.0), (False, True)])
def test_any_two_labels(loans, rates, labels):
    x, y, model = loans
    named = y.map(dict(enumerate(labels)))
    other = pipeline(LogisticRegression()).fit(x, named)
    expected = sklearn_fpr(x, y, model.predict(x))
    assert rates(x, named, other) == expected
    assert rates(x, named, other.predict, positive=labels[1]) == expected
    assert rates(x, named, other, positive=labels[0]) == sklearn_fpr(x, y, model.predict(x), (1, 0))


def test_bad_outcomes_are_refused(loans, rates):
    x, y, model = loans
    for truth, message in [
        (2 * y - 1, "two labels"),
        (y + 1, "two labels"),
        (y.map({0: "no", 1: "yes"}), "two labels"),
        (np.arange(300) % 3, "two labels"),
        (pd.concat([y, y], ignore_index=True), "one value per row: 300, got 600"),
        (y.where(y.index != 4), "missing|NaN"),
    ]:
        with pytest.raises(ValueError, match=message):
            rates(x, truth, model)
    with pytest.raises(ValueError, match="positive="):
        rates(x, y + 1, model.predict_proba)
    with pytest.raises(ValueError, match="which label its scores are for"):
        rates(x, y + 1, model.predict_proba, positive=1)
    with pytest.raises(ValueError, match="could be either"):
        rates(x, y, lambda rows: model.predict_proba(rows)[:, 1])


def test_bad_models_and_options_are_refused(loans, rates):
    x, y, model = loans
    for bad, message in [
        (pipeline(LogisticRegression()).fit(x, np.arange(300) % 3), "two classes"),
        (pipeline(LinearRegression()).fit(x, y), "needs a classifier"),
        (lambda rows: np.full(len(rows), np.nan), "finite"),
        (lambda rows: y + 1.0, "two labels"),
        (lambda rows: np.zeros(5), "300 rows"),
        (lambda rows: np.full(len(rows), 2), "two labels"),
    ]:
        with pytest.raises(ValueError, match=message):
            rates(x, y, bad)
    with pytest.raises(ValueError, match="proba_threshold"):
        rates(x, y, model, proba_threshold=50)
    with pytest.raises(ValueError, match="positive"):
        rates(x, y, model, positive="yes")
    with pytest.raises(ValueError, match="two groups"):
        rates(x.assign(sex="F"), y, model)
    with pytest.raises(ValueError, match=r"continuous.*bins"):
        rates(x, y, model, attr="income")
    with pytest.raises(TypeError, match="DataFrame"):
        rates(x.to_numpy(), y, model)


@pytest.mark.parametrize("values", [["a", "a", "b", "b", None], [1.0, 1.0, 2.0, 2.0, np.nan]])
def test_a_missing_attribute_value_is_named(rates, values):
    with pytest.raises(ValueError, match="'sex' is missing in 1 of 5 rows, first at position 4"):
        rates(pd.DataFrame({"sex": values}), [0, 1, 0, 1, 0], lambda rows: np.zeros(len(rows)))


def test_a_group_of_one_class_has_a_rate(rates):
    x = pd.DataFrame({"sex": list("aabb"), "score": [0, 0, 0, 1]})
    assert rates(x, [0, 0, 0, 1], lambda rows: rows["score"]) == [0, 0]


def test_models_that_verifyml_cannot_call(loans, rates):
    x, y, model = loans

    class Untagged:
        def predict_proba(self, rows):
            return model.predict_proba(rows)

    assert rates(x, y, Untagged()) == sklearn_fpr(x, y, model.predict(x))
    machine = pipeline(LinearSVC()).fit(x, y)
    assert rates(x, y, machine) == sklearn_fpr(x, y, machine.predict(x))
    with pytest.raises(ValueError, match="only labels"):
        rates(x, y, machine, proba_threshold=0.7)
    encoder = FunctionTransformer(lambda rows: rows["sex"].cat.codes.to_numpy() - 0.5)
    assert rates(x.astype({"sex": "category"}), y, Logistic(), encoder) == [0, 1]


def test_torch_logits(loans, rates):
    import torch

    x, y, _ = loans
    net = torch.nn.Linear(1, 1)
    net.load_state_dict({"weight": torch.ones(1, 1), "bias": torch.zeros(1)})
    found = rates(x, y, net, lambda rows: rows[["income"]].to_numpy())
    assert found == sklearn_fpr(x, y, (x["income"] > 0).astype(int))
    assert net.training


def test_the_error_of_a_classifier_is_that_of_its_labels(loans, rates):
    x, y, model = loans
    expected = (model.predict(x) != y).groupby(x["sex"]).mean().tolist()
    assert rates(x, y, model, metric="mse") == pytest.approx(expected)


@pytest.mark.parametrize("truth", [[0, 0, 0, 0], [1, 1, 0, 0]])
def test_an_undefined_ratio_fails_with_a_warning(truth):
    test = Perturbation("g", "fpr", "ratio", 1.25, seed=0)
    with pytest.warns(RuntimeWarning, match="undefined for .*g_a"):
        assert not test.run(pd.DataFrame({"g": list("aabb")}), truth, lambda rows: np.zeros(4))
    assert test.result["ratio"].isna().all()


def test_small_errors_stay_visible_and_bars_use_their_own_metric(loans):
    x = loans[0]
    test = Perturbation("sex", "mse", "diff", 1, seed=0)
    test.run(x, (x["sex"] == "M") * 1e-3 + x["income"] * 1e-4, lambda rows: np.zeros(300))
    np.testing.assert_allclose(test.result.iloc[:, 0], [*test.metric_dict_original.values()], 5e-3)
    test.plot(save_plots=False)
    n, mse = np.array(test.size_list_perturbed), test.result.iloc[:, 1]
    np.testing.assert_allclose(
        drawn_bars()["perturbed"]["above"], mse * n / chi2.ppf(0.025, n) - mse
    )
    assert test.plots == {}


def test_the_interface_of_verifyml(loans):
    x, y, model = loans
    plots = {}
    test = Perturbation("sex", "fpr", "ratio", 1.5, 0.4, plots, "Name", "Words")
    assert (test.proba_threshold, test.test_name, test.test_desc) == (0.4, "Name", "Words")
    with pytest.raises(TypeError, match="run first"):
        test.plot()
    np.random.seed(0)
    assert not test.get_result(x, y, model, None).equals(test.get_result(x, y, model, None))
    assert test.result is None and test.passed is None
    scored = test.add_predictions_to_df(x, model, None)
    assert scored["prediction"].tolist() == (model.predict_proba(x)[:, 1] > 0.4).tolist()
    assert list(x) == ["sex", "income"]
    test.run(x_test=x, y_test=y, model=model, encoder=None)
    test.plot()
    prefix, svg = plots["False Positive Rates across sex subgroups"].split(",", 1)
    assert prefix == "data:image/svg+xml" and not set('"#<>') & set(svg)
    assert ElementTree.fromstring(unquote(svg)).tag.endswith("svg")
    assert tuple(plt.gcf().get_size_inches()) == (12, 6) and plt.ylim()[0] == 0
    with pytest.raises(KeyError, match="not a column"):
        test.run(x[["income"]], y, model, None)
    assert test.passed is None
    for metric, method in [("tpr", "diff"), ("pr", "chi2")]:
        with pytest.raises(AttributeError, match="must be one of"):
            Perturbation("sex", metric, method, 1)
    assert "subtrahend" in Perturbation("sex", "pr", "diff", 1).test_desc


def test_a_seed_leaves_numpy_alone(loans):
    np.random.seed(3)
    Perturbation("sex", "pr", "diff", 0.1, seed=0).run(*loans)
    assert np.random.random() == np.random.RandomState(3).random()


def test_a_million_rows(rates):
    x = pd.DataFrame({"sex": np.arange(10**6) % 2, "score": np.arange(10**6) % 4 == 0})
    assert rates(x, np.zeros(10**6), lambda rows: rows["score"]) == [0.5, 0]
