"""Shared work, the plan, stores, executors, fills, controls, reliability and output for papers."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch
from captum.attr import InputXGradient
from pretend_gpu import pretend_gpu
from scipy import ndimage
from small_models import mlp
from torch.utils.data import DataLoader

import xai_metrics as xm
from xai_metrics import attribution, eraser, retrain
from xai_metrics.attribution import evaluate

X, A = np.random.default_rng(0).normal(size=(2, 24, 12))
W = np.random.default_rng(1).normal(size=12)
ROBUSTNESS = ["max_sensitivity", "average_sensitivity", "local_lipschitz"]
ROBUSTNESS += ["relative_input_stability", "relative_output_stability"]


class Counted:
    """A model and an explainer that count their rows. What they count is no part of a key."""

    def __init__(self, limit=np.inf):
        self.passes, self.explained, self.limit = 0, 0, limit
        self.model = xm.Model(self, output="values")

    def __call__(self, x):
        self.passes += len(x)
        return np.tanh(x) @ W

    def explain(self, model, x, target):
        if self.explained >= self.limit:
            raise KeyboardInterrupt
        self.explained += len(x)
        return np.tanh(x) * W

    def cache_key(self):
        return 1


def assert_same(a, b):
    pd.testing.assert_frame_equal(a.to_frame(), b.to_frame(), rtol=1e-9)
    assert a.summary() == b.summary()
    for method, scores in a.results.items():
        for name, score in scores.items():
            other = b.results[method][name]
            np.testing.assert_allclose(score.samples, other.samples, atol=1e-12)
            assert (score.rows, score.record["settings"]) == (other.rows, other.record["settings"])
            np.testing.assert_allclose(score.record["model"], other.record["model"])
            if score.curve is not None:
                pd.testing.assert_frame_equal(score.curve, other.curve)


@pytest.mark.parametrize("n_methods", [1, 5])
def test_methods_share_one_set_of_removals(n_methods):
    counted, methods = Counted(), {str(i): A + i for i in range(n_methods)}
    metrics = ["faithfulness_correlation", "infidelity", "completeness"]
    metrics += ["faithfulness_estimate", "monotonicity_correlation"]
    evaluate(counted.model, X, methods, metrics=metrics, batch_size=10)
    assert counted.passes == 24 * (1 + 100 + 1 + 12)


def test_the_five_robustness_scores_share_one_set_of_neighbours():
    counted = Counted()
    evaluate(counted.model, X, {"a": counted.explain}, metrics=ROBUSTNESS)
    assert (counted.passes, counted.explained) == (24 * 21, 24 * 21)


def test_the_plan_counts_what_the_run_does_without_doing_it():
    planning, running = Counted(), Counted()
    table = attribution.plan(planning.model, X, {"a": planning.explain}, batch_size=8).to_frame()
    evaluate(running.model, X, {"a": running.explain}, batch_size=8)
    assert (24 * table["per_row"][:2]).tolist() == [running.passes, running.explained]
    assert (planning.passes, planning.explained) == (2 * 8, 8)
    with pytest.raises(TypeError, match="fil is not an option"):
        attribution.plan(planning.model, X, {"a": A}, fil=0)


def test_a_stopped_run_resumes_and_a_changed_one_does_not(tmp_path):
    def run(counted, x=X, more=(), **options):
        options = {"metrics": ["deletion_area", ROBUSTNESS[0]], "batch_size": 8} | options
        return evaluate(counted.model, x, {"a": counted.explain, **dict(more)}, **options)

    with pytest.raises(KeyboardInterrupt):
        run(Counted(limit=8 * 21 + 8), store=tmp_path)
    assert_same(run(resumed := Counted(), store=tmp_path), run(Counted()))
    assert resumed.explained == 16 * 21
    run(again := Counted(), more={"b": lambda model, x, target: x}, store=tmp_path)
    assert again.explained == 0

    later = X.copy()
    later[-1] += 1  # it moves the mean that fills the first batch
    wider = partial(attribution.max_sensitivity, radius=0.2)
    changes = [{"x": later}, {"seed": 1}, {"fill": 0}, {"metrics": wider}, {"reference": A}]
    for change in [*changes, {"ranking": "absolute"}, {"mask": np.arange(12) > 0}]:
        run(fresh := Counted(), store=tmp_path, **change)
        assert fresh.explained == 24 * 21, change


def test_other_weights_code_or_attributions_are_not_found_in_a_store(tmp_path):
    def value(model, explanation):
        options = {"metrics": "comprehensiveness"}
        stored, plain = (
            evaluate(model, X, {"a": explanation}, store=store, **options).to_frame()
            for store in (tmp_path, None)
        )
        pd.testing.assert_frame_equal(stored, plain)
        return stored["value"].sum()

    explanations = [A, A[::-1], lambda model, x, target: x, lambda model, x, target: x.abs()]
    explanations += [retrain.versioned(InputXGradient, "1")]
    found = {value(mlp(seed=seed), each) for seed in (0, 1) for each in explanations}
    assert len(found) == 10


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_an_executor_gives_the_same_result(tmp_path):
    model, x = mlp(), torch.tensor(X)
    metrics = ["insertion_area", "faithfulness_correlation", "parameter_randomization"]
    options = {"metrics": [*metrics, ROBUSTNESS[-1]], "reference": X, "batch_size": 9}
    methods = {"a": InputXGradient, "b": lambda model, x, target: x * x}
    here = evaluate(model, x, methods, **options)
    with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as pool:
        assert_same(evaluate(model, x, methods, executor=pool, store=tmp_path, **options), here)
        assert_same(evaluate(model, DataLoader(x, 9), methods, executor=pool, **options), here)
    assert len(retrain.RunStore(tmp_path).keys()) == 3 * 3


def test_every_metric_gives_the_same_on_a_device():
    x, methods = torch.tensor(X[:4]).reshape(4, 6, 2), {"a": InputXGradient}
    options = {"regions": np.arange(6) < 2, "time_axis": 1, "fill": "interpolate"}
    expected = evaluate(mlp(), x, methods, controls="edges", **options)
    with pretend_gpu():
        assert_same(evaluate(mlp().cuda(), x, methods, controls="edges", **options), expected)


def seen_without(x, maps, **options):
    """The rows that a model sees without the top quarter of their features."""
    seen = []
    model = xm.Model(lambda rows: seen.append(rows) or np.zeros(len(rows)), output="values")
    quarter = partial(attribution.comprehensiveness, fractions=[0.25])
    evaluate(model, x, {"a": maps}, metrics=quarter, **options)
    return seen[1]


@pytest.mark.parametrize("axis", [1, 2])
def test_interpolation_equals_numpys(axis):
    x, maps = (each[:2].reshape(2, 6, 2) for each in (X, A))
    kept, steps = np.argsort(np.argsort(-maps.reshape(2, -1))).reshape(x.shape) >= 3, np.arange(6)
    expected = x.copy()
    for row, channel in np.ndindex(2, 2):
        known = kept[row, :, channel]
        expected[row, :, channel] = np.interp(steps, steps[known], x[row, known, channel])
    x, maps, expected = (np.swapaxes(each, 1, axis) for each in (x, maps, expected))
    np.testing.assert_allclose(seen_without(x, maps, fill="interpolate", time_axis=axis), expected)
    with pytest.raises(ValueError, match="time_axis must say"):
        seen_without(x, maps, fill="interpolate")


def test_blur_keeps_to_its_image_and_channel_and_a_sample_is_a_real_row():
    x, maps = np.random.default_rng(0).random((2, 2, 3, 10, 20))
    found = seen_without(x, maps, fill="blur")
    gone = found != x
    blurred = [[ndimage.gaussian_filter(plane, (1, 2)) for plane in image] for image in x]
    assert gone.mean() == 0.25
    np.testing.assert_allclose(found[gone], np.array(blurred)[gone])
    with pytest.raises(ValueError, match="inputs is a table"):
        eraser.faithfulness(mlp(), X, A, fill="blur")

    reference = pd.DataFrame({"job": list("abc"), "p": [1.0, 2, 3], "q": 0, "r": 0})
    rows = pd.concat([reference.assign(job="z")] * 20, ignore_index=True)
    found = seen_without(rows, [1, 0, 0, 0], fill="sample", reference=reference)
    assert set(found["job"]) == set("abc") and found["p"].equals(rows["p"])


def test_the_edge_control_is_scipys_and_smooth_noise_is_as_smooth_as_its_map():
    rng, maps = np.random.default_rng(0), {}
    x = rng.random((6, 3, 24, 24))
    smooth = ndimage.gaussian_filter(rng.normal(size=(6, 24, 24)), (0, 2, 2), mode="wrap")

    @attribution.metric(higher_is_better=True)
    def keep(case):
        maps[len(maps)] = case.attributions
        return np.zeros(6)

    controls = ["edges", "centre", "smooth noise"]
    result = evaluate(None, x, {"mine": smooth}, metrics=keep, controls=controls)
    assert list(result.results) == ["mine", "edges", "centre", "noise like mine", "random"]
    sizes = [ndimage.generic_gradient_magnitude(plane, ndimage.sobel) for plane in x[0]]
    np.testing.assert_allclose(maps[1][0, 0], sum(sizes))

    def alike(a, b):
        return np.corrcoef(a.ravel(), b.ravel())[0, 1]

    own, noise = (alike(each[..., 1:], each[..., :-1]) for each in (maps[0], maps[3]))
    assert noise == pytest.approx(own, abs=0.01) and abs(alike(maps[0], maps[3])) < 0.3
    with pytest.raises(ValueError, match="controls='edges' needs one input of images"):
        evaluate(None, X, {"a": A}, controls="edges")


def test_reliability_tells_a_sound_metric_from_a_blind_one():
    @attribution.metric(higher_is_better=True)
    def never_moves(case):
        return np.ones(len(case.inputs))

    @attribution.metric(higher_is_better=False)
    def backwards(case):
        return attribution.faithfulness_estimate(case)

    model, exact = xm.Model(lambda x: x @ W, output="values"), (X - X.mean(axis=0)) * W
    methods = {"exact": exact, "rough": exact + 0.5 * A}
    metrics = ["faithfulness_estimate", never_moves, backwards]
    table = attribution.reliability(model, X, methods, metrics=metrics, fills=[0.01]).to_frame()
    verdicts = table.groupby("metric")["verdict"].agg(list)
    assert verdicts["faithfulness_estimate"] == ["yes"] * 6
    assert verdicts["never_moves"] == ["not shown"] * 5
    assert verdicts["backwards"] == ["no"] * 4 + ["yes"]
    assert (table.loc[table["metric"] == "never_moves", "value"] == 0.5).all()


def test_reliability_sees_an_order_that_the_fill_decides():
    model = xm.Model(lambda x: x @ W, output="values")
    methods = {"from 0": X * W, "from 3": (X - 3) * W}
    result = attribution.reliability(model, X, methods, metrics="infidelity", fill=0, fills=[3])
    assert result.to_frame().iloc[-1][["verdict", "value"]].tolist() == ["no", 0]
    assert "keeps order across fills: no" in result.summary()[0]


def test_a_band_is_the_interval_of_the_rows_at_that_point():
    model = mlp()
    steps = partial(attribution.deletion_area, steps=4)
    result = evaluate(model, X, {"a": A}, metrics=steps, batch_size=7)
    score = result.results["a"]["deletion_area"]
    with torch.no_grad():
        before = model(torch.tensor(X)).softmax(dim=1).max(dim=1).values.numpy()
    wanted = xm.Score.of("p", before, higher_is_better=True, rows="", bounds=(0, 1)).interval()
    np.testing.assert_allclose(score.details["band"].iloc[0, 1:], wanted)
    ax = result.plot_curves()
    assert (len(ax.lines), len(ax.collections)) == (2, 2)
    plt.close("all")


NAMES = [r"50% $a_b$ & {c} #1 ~^\input{x}", "[b]\n*<|>--"]


def card():
    model = xm.Model(lambda x: x @ W, output="values")
    methods = dict(zip(NAMES, [X * W, -X * W * (np.arange(24) > 0)[:, None]], strict=True))
    metrics = ["faithfulness_estimate", "infidelity"]
    return evaluate(model, X, methods, metrics=metrics, fill=0)


def test_the_scorecard_and_the_table_mark_what_the_tests_found():
    result = card()
    ax = result.scorecard()
    ax.figure.canvas.draw()  # a name that were read as a formula would fail here
    marks = [re.sub(r"[-\d.e]", "", text.get_text()) for text in ax.texts]
    assert marks[:3] == ["*", "†°", ""] and "‡" in ax.get_yticklabels()[1].get_text()
    marks = [re.sub(r"[-\d.e]", "", t.get_text()) for t in result.scorecard(against=NAMES[0]).texts]
    assert marks == ["", "†°", "†", "", "†", "†"]
    plt.close("all")

    head, _, best, worst, *_ = result.to_latex(digits=2).splitlines()[2:]
    assert head == r" & faithfulness\_estimate $\uparrow$ & infidelity $\downarrow$$^\ddagger$ \\"
    escaped = r"50\% \$a\_b\$ \& \{c\} \#1 \textasciitilde{}\textasciicircum{}\textbackslash{}input"
    assert best.startswith(escaped) and r"& ${\mathbf{1.00}}^{*}$ &" in best
    assert worst.startswith("{[}b{]} {*}") and r"${-1.00}^{\dagger\circ}$" in worst
    with pytest.raises(ValueError, match="against must be one of"):
        result.to_latex(against="nobody")


def test_a_report_of_many_metrics_leads_with_the_scorecard(tmp_path):
    result = evaluate(xm.Model(lambda x: x @ W, output="values"), X, {"a": A})
    page = xm.report({"mine": result}, tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.index("<img") < page.index("comprehensiveness (higher is better)")
