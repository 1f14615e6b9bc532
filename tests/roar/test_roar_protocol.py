import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier
from torch.utils.data import TensorDataset

import xai_metrics as xm
from xai_metrics import roar
from xai_metrics.attribution import paper_explainers, sobel
from xai_metrics.data import load_images
from xai_metrics.roar.areas import row_variances, tabulate

RIDGE = RidgeClassifier(alpha=1e-8)


def problem(shape=(6,), n=120, seed=0):
    rng = np.random.default_rng(seed)
    x, maps = rng.normal(size=(2, 2 * n, *shape))
    x[n:] += 0.3  # so that the test set's mean would be the wrong fill
    y = (x.reshape(2 * n, -1)[:, :3].sum(axis=1) > 0).astype(int)
    return (x[:n], y[:n]), (x[n:], y[n:]), {"m": (maps[:n], maps[n:])}


def by_hand(x, maps, count, fill, keep):
    top = stats.rankdata(-maps.reshape(len(x), -1), axis=1).reshape(maps.shape) <= count
    return np.where(top != keep, fill, x).reshape(len(x), -1)


@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize(
    ("shape", "unit", "axes"),
    [
        ((6,), "value", 0),
        ((4, 5), "pixel", None),
        ((3, 2, 4), "value", (0, 2, 3)),
        ((3, 2, 4), "pixel", (0, 2, 3)),
        ((2, 2, 3, 2), "value", (0, 2, 3, 4)),
        ((2, 2, 3, 2), "pixel", (0, 2, 3, 4)),
        ((5, 6, 3), "value", (0, 1, 2)),
        ((5, 6, 4), "pixel", (0, 1, 2)),
        ((2, 5, 5, 3), "pixel", (0, 1, 2, 3)),
    ],
)
def test_against_the_protocol_written_out(shape, unit, axes, keep):
    train, test, methods = problem(shape)
    options = {"fractions": (0, 0.3, 0.9, 1), "repeats": 1, "without_retraining": True}
    curves = roar.roar(RIDGE, train, test, methods, unit=unit, keep=keep, **options)
    maps, fill = methods["m"], train[0].mean(axes, keepdims=True)
    if unit == "pixel" and len(shape) > 2:
        maps = [part.sum(axis=-1 if 1 in axes else 1, keepdims=True) for part in maps]
    clean = RidgeClassifier(alpha=1e-8).fit(train[0].reshape(120, -1), train[1])
    for t in options["fractions"]:
        count = int(t * maps[0][0].size)
        a, b = (
            by_hand(x, m, count, fill, keep) for (x, _), m in zip((train, test), maps, strict=True)
        )
        expected = RidgeClassifier(alpha=1e-8).fit(a, train[1]).score(b, test[1])
        point = f"method == 'm' and fraction == {t}"
        assert curves.to_frame().query(point)["accuracy"].item() == expected
        assert curves.not_retrained.query(point)["accuracy"].item() == clean.score(b, test[1])


def test_sixteen_features_show_the_papers_finding():
    options = {"fractions": (0, 0.25, 0.75, 0.875), "repeats": 1, "without_retraining": True}
    runs = [roar.roar(RIDGE, *roar.sixteen_features(n=1000, seed=s), **options) for s in range(6)]
    retrained, fixed = (
        pd.concat(getattr(run, part) for run in runs)
        .groupby(["method", "fraction"])["accuracy"]
        .mean()
        for part in ("runs", "not_retrained")
    )
    assert retrained["inverted", 0.75] > retrained["inverted", 0] - 0.01 > 0.97
    assert retrained["inverted", 0.875] < 0.9 and fixed["inverted", 0.25] < 0.9
    assert retrained["true", 0.25] == pytest.approx(0.5, abs=0.03)


def test_every_repeat_trains_with_its_own_seed_and_clean_data_once():
    seen = []

    def learner(data, seed):
        seen.append(seed)
        return RidgeClassifier().fit(*data)

    options = {"fractions": (0, 0.5), "repeats": 3}
    frame = roar.roar(learner, *problem(), **options).to_frame()
    assert list(frame) == ["method", "fraction", "repeat", "accuracy"] and len(frame) == 12
    assert (len(seen), len(set(seen))) == (9, 3)
    assert roar.plan(learner, *problem(), **options).trainings == 9


def test_frames_text_labels_and_datasets_give_the_same_numbers():
    train, test, methods = problem()
    options, names = {"fractions": (0, 0.5), "repeats": 1}, list("abcdef")
    expected = roar.roar(RIDGE, train, test, methods, **options).to_frame()
    frames = [
        (pd.DataFrame(x, columns=names), pd.Series(y).map({0: "no", 1: "yes"}))
        for x, y in (train, test)
    ]
    shuffled = {"m": [pd.DataFrame(m, columns=names)[names[::-1]] for m in methods["m"]]}
    by_name = make_pipeline(make_column_transformer((StandardScaler(), names)), RIDGE)
    pd.testing.assert_frame_equal(
        roar.roar(by_name, *frames, shuffled, **options).to_frame(), expected
    )
    sets = [TensorDataset(*map(torch.tensor, split)) for split in (train, test)]
    pd.testing.assert_frame_equal(roar.roar(RIDGE, *sets, methods, **options).to_frame(), expected)


def test_a_mask_that_spells_the_label_is_caught_and_an_honest_one_is_not():
    train, test, methods = problem(n=300)
    methods["cheat"] = tuple(np.eye(6)[y] for _, y in (train, test))
    learner = DecisionTreeClassifier(max_depth=4)
    with pytest.warns(roar.LeakWarning, match="cheat") as caught:
        curves = roar.roar(
            learner, train, test, methods, fractions=[0.2], leak_fractions=[0.2], repeats=2
        )
    leaks = curves.leaks().set_index("method")
    assert len(caught) == 1 and leaks["masks_alone"]["cheat"] == 1
    assert leaks["explains_result"].to_dict() == {"random": False, "m": False, "cheat": True}


def test_a_learner_that_repeats_itself_exactly_still_gets_an_interval():
    train, test, _ = problem()
    flat = {"flat": (np.ones((120, 6)),) * 2}
    curves = roar.roar(RIDGE, train, test, flat, fractions=[0.5], repeats=2)
    area = curves.areas().iloc[0]
    assert (curves.means()["std"] == 0).all() and area["high"] - area["low"] > 0.1


@pytest.mark.parametrize("seed_noise", [0, 0.03])
def test_the_interval_covers_a_true_area_of_zero(seed_noise):
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        skill = 0.6 + seed_noise * rng.normal(size=(2, 1, 3, 1))
        correct = dict(zip(["random", "m"], rng.random((2, 1, 1, 300)) < skill, strict=True))
        runs, by_rows = tabulate(correct, [0.5]), row_variances(correct, [0.5])
        area = roar.Curves("ROAR", runs, 300, 0.5, by_rows).areas().iloc[0]
        covered.append(area["low"] < 0 < area["high"])
    assert 0.91 <= np.mean(covered) <= 0.99


@pytest.mark.parametrize(("protocol", "sign"), [("ROAR", 1), ("KAR", -1)])
def test_areas_and_bands_against_scipy(protocol, sign):
    rng, fractions = np.random.default_rng(0), [0.1, 0.2, 0.9]
    twice = [0, 1, 0, 1]  # the repeats are symmetric, so there is no skewness to correct
    shares = {"random": 0.8, "m": 0.4}
    correct = {name: rng.random((3, 2, 50))[:, twice] < p for name, p in shares.items()}
    gaps = sign * np.trapezoid(1.0 * correct["random"] - correct["m"], fractions, axis=0) / 0.8
    runs, by_rows = tabulate(correct, fractions), row_variances(correct, fractions)
    curves = roar.Curves(protocol, runs, 50, 0.5, by_rows)
    by_repeat = gaps.mean() + 1.04 * (gaps.mean(axis=1) - gaps.mean())  # the margin for 4 units
    welch = stats.ttest_ind(by_repeat, gaps.mean(axis=0) - gaps.mean(), equal_var=False)
    area = curves.areas(0.9).iloc[0]
    assert (area["area"], area["p_value"]) == pytest.approx((gaps.mean(), welch.pvalue))
    assert (area["low"], area["high"]) == pytest.approx(welch.confidence_interval(0.9))
    hits = correct["m"][2]
    by_repeats = stats.ttest_1samp(hits.mean(axis=1), 0).confidence_interval()
    share = (hits.mean() + stats.norm.ppf(0.975) ** 2 / 100, 1 + stats.norm.ppf(0.975) ** 2 / 50)
    by_rows = np.sort(np.roots([share[1], -2 * share[0], hits.mean() ** 2]))  # Wilson's equation
    reach = np.hypot(by_repeats - hits.mean(), by_rows - hits.mean())
    band = curves.means().iloc[-1][["low", "high"]]
    assert tuple(band) == pytest.approx(hits.mean() + reach * [-1, 1])
    assert ("m is better" if sign > 0 else "m is worse") in curves.summary()[1]


def test_one_repeat_gives_no_verdict():
    curves = roar.roar(RIDGE, *problem(), repeats=1)
    assert curves.areas()["low"].isna().all() and "too few repeats" in curves.summary()[1]


class Counting:
    """An explainer that counts its rows, and can be interrupted."""

    def __init__(self, stop=np.inf, sign=1):
        self.rows, self.stop, self.sign = 0, stop, sign

    def cache_key(self):
        return self.sign

    def __call__(self, model, x, target):
        if self.rows >= self.stop:
            raise KeyboardInterrupt
        self.rows += len(x)
        return self.sign * x * model.coef_ * (2 * target[:, None] - 1)


def test_an_interrupted_pass_resumes_and_then_serves_every_fraction(tmp_path):
    train, test, _ = problem()

    def run(explainer, **changes):
        options = {"fractions": [0.5], "repeats": 1, "batch_size": 20, "store": tmp_path} | changes
        return roar.roar(RIDGE, train, test, {"m": explainer}, **options).to_frame()

    expected = run(Counting(), store=None)
    with pytest.raises(KeyboardInterrupt):
        run(Counting(stop=60))
    pd.testing.assert_frame_equal(run(rest := Counting()), expected)
    assert rest.rows == 240 - 60
    run(none := Counting(), fractions=[1 / 3, 0.71], keep=True)
    assert none.rows == 0
    for path in (tmp_path / "attributions").glob("*.ranks"):
        path.write_bytes(b"\xff" + path.read_bytes()[1:])
    with pytest.warns(UserWarning, match="damaged at row 0"):
        again = run(redone := Counting(), fractions=[0.5, 0.9])
    assert redone.rows == 40
    pd.testing.assert_frame_equal(again, run(Counting(), fractions=[0.5, 0.9], store=None))


def test_a_store_is_never_reused_for_anything_else(tmp_path):
    train, test, methods = problem((3, 2, 4))
    base = {"learner": RIDGE, "train": train, "test": test, "attributions": methods}
    base |= {"fractions": [0.5], "repeats": 1, "without_retraining": True}
    first = roar.roar(**base, store=tmp_path)
    for change in (
        {"attributions": {"m": tuple(-m for m in methods["m"])}},
        {"attributions": {"m": (methods["m"][0], -methods["m"][1])}},
        {"attributions": {"m": lambda model, x, target: x}},
        {"attributions": {"m": lambda model, x, target: -x}},
        {"train": (train[0] + 1, train[1])},
        {"test": (test[0], 1 - test[1])},
        {"learner": RidgeClassifier(alpha=1e4)},
        *({"unit": "pixel"}, {"keep": True}, {"fill": 2.0}, {"fill": [0, 5, 1]}, {"seed": 1}),
    ):
        stored, fresh = (roar.roar(**base | change, store=store) for store in (tmp_path, None))
        pd.testing.assert_frame_equal(stored.runs, fresh.runs)
        pd.testing.assert_frame_equal(stored.not_retrained, fresh.not_retrained)
        assert not stored.runs.equals(first.runs)


def test_the_plan_is_what_then_happens(tmp_path):
    data, store = load_images("digits", n_train=60, n_test=30), tmp_path / "store"
    task = roar.cnn_recipe(data, epochs=1), data.train, data.test
    options = {"fractions": (0, 0.5), "repeats": 2, "leak_fractions": [0.5], "store": store}
    methods = paper_explainers(["Sobel", "GB"])
    before = roar.plan(*task, methods, **options)
    assert (before.trainings, before.stored) == (1 + 2 + 3 * 2 * 2, 0) and not store.exists()
    curves = roar.roar(*task, methods, **options)
    assert roar.plan(*task, methods, **options) == xm.retrain.Plan(15, 15, 0)
    assert roar.plan(*task, paper_explainers(["GB", "Sobel", "IG"]), **options).stored == 15
    own = roar.explained_model(*task[:2], store=store)
    assert roar.roar(*task, methods, model=own, **options).runs.equals(curves.runs)
    assert curves.examples.shape == (3, 2, 8, 8) and len(curves.plot_examples().axes) == 6


def test_worker_processes_read_the_same_masks():
    options = {"fractions": [0.5], "repeats": 1}
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        parallel = roar.roar(RIDGE, *problem(), executor=pool, **options)
    assert parallel.runs.equals(roar.roar(RIDGE, *problem(), **options).runs)


def test_names_stay_text(tmp_path):
    train, test, methods = problem((4, 4))
    names = ["<script>x</script>", "=1+1", r"_$\bad$"]
    curves = roar.roar(
        RIDGE, train, test, dict.fromkeys(names, methods["m"]), fractions=[0.5], repeats=2
    )
    assert "<script>x" not in curves._repr_html_()
    assert "\n=1+1" not in curves.to_csv(tmp_path / "a.csv").read_text()
    assert len(curves.plot().get_legend().get_texts()) == 4
    curves.plot_examples().canvas.draw()


class Jittered(TensorDataset):
    def __getitem__(self, row):
        return self.tensors[0][row] + torch.rand(1), self.tensors[1][row]


def never(data, seed):
    raise AssertionError("bad input must be refused before training")


TRAIN, TEST, METHODS = problem()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"attributions": {"random": METHODS["m"]}}, "control's name"),
        ({"attributions": {"m": METHODS["m"][0]}}, "pair"),
        ({"attributions": {"m": (TRAIN[0][:, :5], TEST[0])}}, "must have rows of the shape"),
        ({"attributions": {"edges": sobel}}, "needs images"),
        ({"attributions": paper_explainers(["IG"]), "learner": RIDGE}, "torch model"),
        ({"unit": "pixel"}, "needs images"),
        ({"test": (TEST[0][:, :5], TEST[1])}, "like train's"),
        ({"test": (TEST[0], TEST[1].astype(str))}, "test's labels"),
        ({"train": (pd.DataFrame(TRAIN[0]).assign(city="Oslo"), TRAIN[1])}, "train"),
        ({"train": (np.zeros((120, 8, 3, 3)), TRAIN[1])}, "channels first"),
        ({"train": (np.full((120, 6), np.inf), TRAIN[1])}, "train must be finite"),
        ({"test": (np.full((120, 6), -np.inf), TEST[1])}, "test must be finite"),
        ({"attributions": {"m": lambda inputs, target: inputs}}, r"\['m'\] is tied to one model"),
        ({"train": Jittered(*map(torch.tensor, TRAIN))}, "random transforms"),
        ({"learner": LinearRegression()}, "needs a classifier"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        roar.roar(
            **{"learner": never, "train": TRAIN, "test": TEST, "attributions": METHODS} | changes
        )
