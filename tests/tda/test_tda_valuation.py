"""Values per training row, utilities per subset, and what removal does."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.base import clone
from sklearn.datasets import load_diabetes
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import get_scorer, roc_auc_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

import xai_metrics as xm
from xai_metrics import retrain, tda

RNG = np.random.default_rng(0)
X = RNG.normal(size=(160, 3))
SIGNAL = X[:, 0] + X[:, 1] + 0.7 * RNG.normal(size=160)
Y = (SIGNAL > 0) * 1
DATA, REAL = (((X[:100], y[:100]), (X[100:], y[100:])) for y in (Y, SIGNAL))
SEVERAL = [(x, np.c_[y, y**2]) for x, y in REAL]
VALUES, MASKS = RNG.normal(size=100), RNG.random((40, 100)) < 0.5
UTILITIES = MASKS @ VALUES + 3 * RNG.normal(size=40)
SIMILAR = {"s": tda.Similarity()}


def test_the_lds_of_values_is_one_correlation_with_an_interval_over_subsets(tmp_path):
    score = tda.lds(VALUES, MASKS, UTILITIES)
    assert score.value == pytest.approx(stats.spearmanr(MASKS @ VALUES, UTILITIES).statistic)
    assert 0.5 < score.interval()[0] < score.value < score.interval()[1] < 1
    for same in (
        tda.lds(VALUES[None], MASKS, UTILITIES[:, None]),
        tda.lds(pd.Series(VALUES), MASKS, UTILITIES[None, :, None]),
        tda.lds(VALUES.tolist(), MASKS, UTILITIES.tolist()),
        xm.load(score.save(tmp_path / "lds.json")),
    ):
        assert (same.value, same.interval()) == (score.value, score.interval())
    both = {"true": score, "other": tda.lds(VALUES[::-1], MASKS, UTILITIES)}
    assert xm.compare(both).pairs["finding"].tolist() == ["better"]


def test_the_interval_of_values_covers():
    rng, truth = np.random.default_rng(1), 6 / np.pi * np.arcsin(0.5**0.5 / 2)

    def covers():
        masks = rng.random((50, 100)) < 0.5
        noise = np.linalg.norm(VALUES) / 2 * rng.normal(size=50)
        low, high = tda.lds(VALUES, masks, masks @ VALUES + noise).interval()
        return low < truth < high

    assert 0.92 < np.mean([covers() for _ in range(300)]) < 0.99


def test_one_kept_row_of_many_says_why_it_has_no_interval():
    score = tda.lds([VALUES, VALUES], MASKS, np.c_[UTILITIES, UTILITIES], keep=[True, False])
    assert np.isnan(score.interval()).all()
    assert "no interval" in score.notes[-1]


@pytest.mark.parametrize(
    ("learner", "data", "output", "scorer"),
    [
        (GaussianNB(), DATA, "accuracy", "accuracy"),
        (GaussianNB(), DATA, lambda model, test: model.score(*test), "accuracy"),
        (LogisticRegression(), DATA, "neg_log_loss", "neg_log_loss"),
        (Ridge(), REAL, "neg_mean_squared_error", "neg_mean_squared_error"),
        (Ridge(), SEVERAL, "neg_mean_squared_error", "neg_mean_squared_error"),
    ],
)
def test_a_utility_is_scikit_learns_score(learner, data, output, scorer):
    (x, y), test = data
    truth = tda.train_subsets(learner, *data, n_subsets=3, output=output)
    expected = [get_scorer(scorer)(clone(learner).fit(x[m], y[m]), *test) for m in truth.subsets]
    np.testing.assert_allclose(truth.outputs, np.reshape(expected, (1, 3, 1)))
    assert tda.lds(VALUES, truth.subsets, truth.outputs).n == 1


def auc(model, test):
    return roc_auc_score(test[1], model.predict_proba(test[0])[:, 1])


@pytest.mark.parametrize(
    ("learner", "data", "output", "scorer"),
    [
        (GaussianNB(), DATA, "accuracy", get_scorer("accuracy")),
        (GaussianNB(), DATA, lambda m, test: m.score(*test), get_scorer("accuracy")),
        (Ridge(), REAL, "neg_mean_squared_error", get_scorer("neg_mean_squared_error")),
    ],
)
def test_the_curves_are_those_of_refitting_by_hand(learner, data, output, scorer):
    (x, y), test = data
    options = {"fractions": [0.4, 0.1], "repeats": 2, "output": output}
    found = tda.removal_curves(learner, *data, {"m": VALUES, "flat": np.ones(100)}, **options)
    for name, order in {
        "best_removed": (-VALUES).argsort(),
        "worst_removed": VALUES.argsort(),
    }.items():
        fits = (clone(learner).fit(x[order[count:]], y[order[count:]]) for count in (0, 10, 40))
        expected, score = [scorer(model, *test) for model in fits], found.results["m"][name]
        np.testing.assert_allclose(score.curve, np.c_[[0, 0.1, 0.4], expected])
        assert score.value == pytest.approx(np.mean(expected[1:]))
        assert score.higher_is_better == (name == "worst_removed")
        assert found.results["flat"][name].value == found.results["random"][name].value


def test_the_jackknife_of_a_mean_gives_the_interval_of_its_rows():
    def interval(output):
        options = {"fractions": [0.3], "repeats": 2, "output": output}
        found = tda.removal_curves(
            GaussianNB(), DATA[0], (X[100:120], Y[100:120]), VALUES, **options
        )
        return found.results["values"]["best_removed"].interval()

    rows = interval(lambda model, test: model.predict(test[0]) == test[1])
    assert interval(lambda model, test: model.score(*test)) == pytest.approx(rows)


def test_good_values_beat_the_control_and_the_result_is_kept(tmp_path):
    wrong = np.arange(100) < 30
    train, values = (X[:100], Y[:100] ^ wrong), (2 * (Y[:100] ^ wrong) - 1) * SIGNAL[:100]
    options = {"fractions": [0.3], "output": "neg_log_loss", "store": tmp_path}
    found = tda.removal_curves(GaussianNB(), train, DATA[1], {"good": values}, **options)
    assert found.pairs.set_index("metric").loc["best_removed", "finding"] == "better"
    assert len(retrain.RunStore(tmp_path).keys()) == 5 * (1 + 2 + 1)
    again = tda.removal_curves(GaussianNB(), train, DATA[1], {"same": 2 * values}, **options)
    assert len(retrain.RunStore(tmp_path).keys()) == 20
    loaded = xm.load(again.save(tmp_path / "curves.json"))
    score, same = found.results["random"]["best_removed"], loaded.results["random"]["best_removed"]
    assert score.interval() == same.interval()
    assert len(loaded.plot_curves().collections) == 2


def test_a_store_tells_utility_functions_apart(tmp_path):
    def value(output):
        found = curves(fractions=[0.3], repeats=2, output=output, store=tmp_path)
        assert "24 groups" in " ".join(found.summary())
        return found.results["values"]["best_removed"].value

    assert value(lambda model, test: test[1].mean()) == pytest.approx(Y[100:].mean())
    assert value(lambda model, test: test[1].std()) == pytest.approx(Y[100:].std())


def test_removal_that_leaves_one_class():
    arguments = LogisticRegression(), *DATA, Y[:100]
    found = tda.removal_curves(*arguments, fractions=[0.7], repeats=2).results["values"]
    assert found["best_removed"].value == pytest.approx(np.mean(Y[100:] == 0))
    assert found["worst_removed"].value == pytest.approx(np.mean(Y[100:] == 1))
    for output in ("margin", auc):
        with pytest.raises(ValueError, match="fractions must leave two classes"):
            tda.removal_curves(*arguments, fractions=[0.7], output=output)


def test_default_brittleness_prefers_good_attributions_to_random_ones():
    train, test = DATA[0], (X[100:112], Y[100:112])
    good = (test[0] @ train[0].T) * np.where(test[1][:, None] == train[1], 1, -1)
    both = {"good": good, "random": tda.RandomScores()(None, train, test)}
    scores = {
        k: tda.brittleness(GaussianNB(), train, test, a, counts=[0, 10, 30])
        for k, a in both.items()
    }
    assert scores["good"].value < scores["random"].value
    assert scores["random"].samples.max() == 50


def test_brittleness_when_a_count_removes_a_class():
    test = X[100:106], LogisticRegression().fit(*DATA[0]).predict(X[100:106])
    same = np.where(test[1][:, None] == Y[:100], 1, -1) * np.c_[[1, 1, 1, 1, -1, -1]]
    score = tda.brittleness(LogisticRegression(), DATA[0], test, same, counts=[0, 80])
    assert score.samples.tolist() == [80, 80, 80, 80, 160, 160]


def test_a_regressors_support_goes_with_its_squared_error_and_the_other_output_says_so():
    x, y = load_diabetes(return_X_y=True)
    data = (20 * x[:200], y[:200]), (20 * x[200:240], y[200:240])

    def scores(output):
        both = {"loss": tda.LinearInfluence(), "raises": tda.LinearInfluence(output="prediction")}
        tasks = [tda.Datamodeling(n_subsets=24, output=output)]
        found = tda.benchmark(Ridge(), *data, both, tasks=tasks)["datamodeling"]
        return [found.results[name]["lds"].value for name in both], " ".join(found.summary())

    (support, _), summary = scores("neg_squared_error")
    assert support > 0.8
    assert "raises the prediction" not in summary
    (support, raises), summary = scores("prediction")
    assert support < 0.3 < 0.8 < raises
    assert "raises the prediction" in summary
    truth = tda.train_subsets(Ridge(), *data, n_subsets=2, output="prediction")
    assert "raises the prediction" in truth.summary()[0]


def test_a_benchmark_of_several_targets_is_that_of_train_subsets():
    def output(model, test):
        return -np.square(model.predict(test[0]) - test[1]).sum(axis=1)

    tasks, explain = [tda.Datamodeling(n_subsets=5, output=output)], tda.LinearInfluence()
    found = tda.benchmark(Ridge(), *SEVERAL, {"m": explain}, tasks=tasks)
    truth = tda.train_subsets(Ridge(), *SEVERAL, n_subsets=5, output=output)
    expected = tda.lds(explain(Ridge().fit(*SEVERAL[0]), *SEVERAL), truth.subsets, truth.outputs)
    assert found["datamodeling"].results["m"]["lds"].value == pytest.approx(expected.value)


def in_place(rows):
    for number in range(len(rows)):
        rows[number] += " zzq"
    return rows


@pytest.mark.filterwarnings("ignore:The model does not show")
@pytest.mark.parametrize("form", [list, pd.Series])
@pytest.mark.parametrize("patch", [lambda rows: [text + " zzq" for text in rows], in_place])
def test_texts_are_patched_whole(form, patch):
    def marked(model, train, test):
        assert all(text.endswith(" zzq") for text in test[0])
        return np.tile([text.endswith(" zzq") for text in train[0]], (len(test[1]), 1))

    data = form([f"w{i}" for i in range(20)]), np.arange(20) % 2
    learner = make_pipeline(CountVectorizer(), LogisticRegression())
    found = tda.benchmark(learner, data, data, {"m": marked}, tasks=[tda.Shortcut(patch=patch)])
    assert found["shortcut"].results["m"]["shortcut_detection"].value == 1


@pytest.mark.filterwarnings("ignore:The model does not show")
def test_a_patch_of_a_frame_may_return_plain_rows():
    def found(patch):
        data = [(pd.DataFrame(x, columns=list("abc")), y) for x, y in DATA]
        return tda.benchmark(GaussianNB(), *data, SIMILAR, tasks=[tda.Shortcut(patch=patch)])

    plain, framed = found(lambda x: (x + 5).to_numpy().tolist()), found(lambda x: x + 5)
    pd.testing.assert_frame_equal(plain.to_frame(), framed.to_frame())


def curves(values=VALUES, **options):
    return tda.removal_curves(GaussianNB(), *DATA, values, **options)


ADVICE = r"tasks=\[tda.Datamodeling\(output='prediction'\)\]"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tda.lds(VALUES, MASKS, np.ones((40, 7))), "one utility per subset"),
        (lambda: tda.lds(VALUES[1:], MASKS, UTILITIES), "attributions must be"),
        (lambda: tda.lds(VALUES, MASKS, UTILITIES[1:]), "outputs must be"),
        (lambda: curves({"m": np.ones((60, 100))}), r"values\['m'\].*mean\(axis=0\)"),
        (lambda: curves({"random": VALUES}), "'random' is added"),
        (lambda: curves(fractions=[0.001]), "fractions must"),
        (lambda: curves(output="prediction"), "must be a utility"),
        (lambda: tda.train_subsets(Ridge(), *REAL, output="accuracy"), "neg_mean_squared_error"),
        (lambda: tda.train_subsets(lambda data, seed: None, *REAL), "output='prediction'"),
        (lambda: tda.benchmark(Ridge(), *REAL, SIMILAR), ADVICE),
        (lambda: tda.benchmark(Ridge(), *DATA, SIMILAR, tasks=[tda.FlippedLabels()]), ADVICE),
        (lambda: tda.benchmark(Ridge(), *SEVERAL, SIMILAR, tasks=[tda.SameClass()]), ADVICE),
        (
            lambda: tda.benchmark(
                GaussianNB(), *DATA, SIMILAR, tasks=[tda.Datamodeling(output="prediction")]
            ),
            r"Datamodeling\(output='margin'\)",
        ),
    ],
)
def test_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
