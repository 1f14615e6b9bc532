"""`evaluate`, `metric` and `Case`, through public names only."""

import inspect
import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from captum.attr import InputXGradient, NoiseTunnel
from captum.metrics import infidelity
from hypothesis import given
from hypothesis import strategies as st
from pretend_gpu import pretend_gpu
from sklearn.linear_model import LogisticRegression
from small_models import Spy, mlp, plain_loop, tiny_bert

import xai_metrics as xm
from xai_metrics import attribution, eraser
from xai_metrics.attribution import Estimator, evaluate

X, A = np.random.default_rng(0).normal(size=(2, 24, 12))
W = np.random.default_rng(1).normal(size=12)
LINEAR = xm.Model(lambda x: np.asarray(x) @ W, output="values")
QUARTER = partial(attribution.comprehensiveness, fractions=[0.25])


def samples(comparison, method, metric="comprehensiveness"):
    return comparison.results[method][metric].samples


@attribution.metric(higher_is_better=False, bounds=(0, np.inf))
def sensitivity_per_change(case, *, radius=0.1, n_draws=3):
    ratios = []
    for draw in range(n_draws):
        moved = case.inputs + radius * case.noise(draw)
        change = abs(case.explain(moved) - case.attributions).sum(1)
        ratios.append(change / abs(case.output(moved) - case.output()))
    return sum(ratios) / n_draws


def test_a_metric_that_calls_model_and_explainer_is_one_short_function():
    assert len(inspect.getsourcelines(sensitivity_per_change)[0]) < 15
    double = xm.Model(lambda x: 2 * x[:, 0], output="values")
    methods = {"sixfold": lambda model, x, target: 6 * x}
    for x in (X[:, :1], torch.tensor(X[:, :1])):
        result = evaluate(double, x, methods, metrics=[sensitivity_per_change], batch_size=5)
        np.testing.assert_allclose(samples(result, "sixfold", "sensitivity_per_change"), 3)
        assert list(result.ranking["method"]) == ["sixfold", "random"]
        assert (
            result.results["sixfold"]["sensitivity_per_change"].record["settings"]["radius"] == 0.1
        )


def test_a_users_infidelity_equals_captums():
    model, x, shift = mlp(), torch.tensor(X), torch.tensor(W / 10)

    @attribution.metric(higher_is_better=False)
    def mine(case):
        change = case.output() - case.output(case.inputs - shift)
        return ((case.attributions * shift).sum(1) - change) ** 2

    wanted = infidelity(
        model, lambda z: (shift.expand_as(z), z - shift), x, torch.tensor(A),
        target=model(x).argmax(1), n_perturb_samples=1,
    )  # fmt: skip
    result = evaluate(model, x, {"a": A}, metrics=mine, batch_size=7)
    np.testing.assert_allclose(samples(result, "a", "mine"), wanted, atol=1e-12)


@given(st.integers(1, 30), st.integers(0, 99))
def test_no_score_depends_on_the_batch_size_or_the_other_methods(batch_size, seed):
    model, x = mlp(), torch.tensor(X[:6])
    methods = {"smooth": Estimator(ensemble="smoothgrad", samples=2)}
    options = {"metrics": [QUARTER, partial(sensitivity_per_change, n_draws=1)], "seed": seed}
    alone = evaluate(model, x, methods, **options)
    among = evaluate(model, x, {"x": InputXGradient} | methods, batch_size=batch_size, **options)
    for method, scores in alone.results.items():
        for name, score in scores.items():
            np.testing.assert_allclose(samples(among, method, name), score.samples, atol=1e-9)


def test_an_explainer_that_samples_does_not_depend_on_the_other_methods():
    model = mlp()
    noisy = partial(NoiseTunnel(InputXGradient(model)).attribute, nt_samples=1)
    result = evaluate(model, X, {"a": noisy, "b": noisy}, metrics=QUARTER)
    np.testing.assert_array_equal(samples(result, "a"), samples(result, "b"))


def test_evaluate_gives_what_faithfulness_gives_and_pairs_with_it():
    model = mlp()
    four = ["comprehensiveness", "sufficiency", "deletion_area", "insertion_area"]
    result = evaluate(model, X, {"a": A}, metrics=four)
    for method, given_as in (("a", A), ("random", "random")):
        scores = eraser.faithfulness(model, X, given_as, fill="mean", areas=True)
        for name, score in scores.items():
            np.testing.assert_array_equal(samples(result, method, name), score.samples)
        with warnings.catch_warnings(action="error"):
            xm.compare({"evaluate": result.results[method], "faithfulness": scores})
    with pytest.warns(UserWarning, match="different fill"):
        xm.compare(
            {"mean": result.results["a"], "zero": eraser.faithfulness(model, X, A, areas=True)}
        )


def test_methods_share_the_untouched_pass_and_metrics_the_removals():
    spy = Spy()
    metrics = [partial(attribution.comprehensiveness, fractions=[0.5])]
    metrics += [partial(attribution.deletion_area, steps=2)]
    evaluate(spy, X, {"a": A, "b": -A}, metrics=metrics)
    assert len(spy.seen) == 1 + 3 * 2


def test_auto_fills_a_table_with_the_references_mean_and_an_image_with_zero():
    result = evaluate(LINEAR, X, {"a": A}, metrics=QUARTER, reference=X + 5)
    wanted = plain_loop(lambda z: z @ W[:, None], X, A, 3, (X + 5).mean(0))
    np.testing.assert_allclose(samples(result, "a"), wanted)
    spy = Spy()
    evaluate(spy, np.ones((2, 1, 2, 2)), {"a": np.ones((2, 2, 2))}, metrics=QUARTER)
    assert spy.seen[1].sum() == 6


def test_values_are_scored_in_their_units_and_by_size_under_absolute():
    exact = X * W
    signed = eraser.faithfulness(LINEAR, X, exact, fractions=[1 / 12])
    sizes = eraser.faithfulness(LINEAR, X, exact, fractions=[1 / 12], ranking="absolute")
    np.testing.assert_allclose(signed["comprehensiveness"].samples, exact.max(1))
    np.testing.assert_allclose(sizes["comprehensiveness"].samples, abs(exact).max(1))
    assert sizes["comprehensiveness"].interval()[1] > 1


def test_a_metric_needs_only_what_it_reads():
    @attribution.metric(higher_is_better=True)
    def peak(case):
        return np.where(case.attributions[:, 0] > 0, case.attributions.max(axis=1), np.nan)

    score = evaluate(None, None, {"a": A}, metrics=[peak]).results["a"]["peak"]
    assert score.n_undefined == (A[:, 0] <= 0).sum() > 0
    assert score.value == pytest.approx(A[A[:, 0] > 0].max(1).mean())
    with pytest.raises(ValueError, match="model is needed"):
        evaluate(None, X, {"a": A}, metrics="comprehensiveness")


def test_a_metric_cannot_change_the_inputs_or_what_the_next_one_sees():
    @attribution.metric(higher_is_better=True)
    def vandal(case):
        for array in (case.inputs, case.attributions, case.output(), case.target):
            array *= 0
        return case.output()

    x, a = X.copy(), A.copy()
    result = evaluate(LINEAR, x, {"a": a}, metrics=[vandal, QUARTER], fill=0)
    np.testing.assert_allclose(samples(result, "a", "vandal"), X @ W)
    np.testing.assert_allclose(samples(result, "a"), plain_loop(lambda z: z @ W[:, None], X, A, 3))
    assert (x == X).all() and (a == A).all()


def test_a_case_of_texts():
    model, tokenizer = tiny_bert()

    @attribution.metric(higher_is_better=True)
    def emphasis(case):
        assert case.attributions.shape == (2, 3)
        return case.output([f"{text} !" for text in case.inputs]) - case.output()

    texts, methods = ["cats sat badly", "fun"], {"a": [[1, 2, 3], [1]]}
    result = evaluate(model, texts, methods, metrics=emphasis, tokenizer=tokenizer, target=1)
    logit = lambda text: model(**tokenizer(text, return_tensors="pt")).logits[0, 1].item()  # noqa: E731
    wanted = [logit(f"{text} !") - logit(text) for text in texts]
    np.testing.assert_allclose(samples(result, "a", "emphasis"), wanted)


@attribution.metric(higher_is_better=True)
def per_batch(case):
    return case.output().mean()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"explanations": A}, "explanations must be a dict"),
        ({"explanations": {}}, "at least one method"),
        ({"explanations": {"random": A}}, "control's name"),
        ({"explanations": {"a": A, "b": A[:, :5]}}, r"explanations\['b'\]"),
        ({"explanations": {"a": None}}, "got None"),
        ({"metrics": ["comprehensivness"]}, "metrics must be one of"),
        ({"metrics": [np.mean]}, "attribution.metric"),
        ({"metrics": [QUARTER, "comprehensiveness"]}, "one metric twice"),
        ({"metrics": [partial(attribution.sufficiency, fraction=0.1)]}, "fraction"),
        ({"metrics": [partial(attribution.deletion_area, steps=10**9)]}, "steps"),
        ({"metrics": [per_batch]}, "one value per row"),
        ({"metrics": [sensitivity_per_change]}, "must be an explainer, not stored"),
        ({"model": xm.Model(lambda x: x[:, :2], output="values")}, "target must pick one"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises((TypeError, ValueError), match=message):
        evaluate(**{"model": LINEAR, "inputs": X, "explanations": {"a": A}} | changes)


def lender(centre=0.0, spread=1.0):
    x = pd.DataFrame(
        np.random.default_rng(0).normal(centre, spread, (600, 4)), columns=list("abcd")
    )
    model = LogisticRegression(max_iter=999).fit(x, (x - centre) @ [2, 1, 0.5, 0] > 0)
    return model, x, x[~model.predict(x)]


def test_the_wrong_sign_gets_a_warning_and_the_right_one_none():
    model, x, declined = lender()
    exact = declined * model.coef_[0]
    with pytest.warns(UserWarning, match=r"explanations\['a'\].*ranking='binary'"):
        result = evaluate(model, declined, {"a": exact}, reference=x)
    assert any(line.startswith("a: ") and "wrong sign" in line for line in result.summary())
    with warnings.catch_warnings(action="error"):
        evaluate(model, declined, {"a": exact}, reference=x, ranking="binary")
        evaluate(model, declined, {"a": -exact, "sizes": abs(exact)}, reference=x)


def test_a_zero_fill_outside_a_columns_range_gets_a_warning():
    model, _, declined = lender(70, 10)
    with pytest.warns(UserWarning, match=r"outside the range of 4 .*'a'.*fill='mean'"):
        eraser.faithfulness(model, declined, "random")
    with warnings.catch_warnings(action="error"):
        eraser.faithfulness(model, declined, "random", fill=0)
        eraser.faithfulness(mlp(), np.random.default_rng(0).random((50, 12)), "random")


def test_compare_notices_another_model_baseline_or_unit():
    model, x, _ = lender()
    other = LogisticRegression(C=0.5).fit(x, model.predict(x))
    score = partial(eraser.faithfulness, attributions="random")
    with pytest.warns(UserWarning, match="different models"):
        summary = xm.compare({"a": score(model, x), "b": score(other, x)}).summary()
    assert not any("better" in line for line in summary)
    with pytest.warns(UserWarning, match="different fill"):
        xm.compare({"a": score(model, x, fill=np.zeros(4)), "b": score(model, x, fill=np.ones(4))})
    with warnings.catch_warnings(action="error"):
        function = score(lambda z: model.predict_proba(z), x, fill=np.ones(4), batch_size=7)
        xm.compare({"a": score(model, x, fill=np.ones(4)), "b": function})
    bert, tokenizer = tiny_bert()
    texts = ["cats sat badly", "dullness is not fun"]
    words, tokens = (score(bert, form, tokenizer=tokenizer) for form in (texts, tokenizer(texts)))
    with pytest.warns(UserWarning, match="different units"):
        xm.compare({"words": words, "tokens": tokens})


def on_a_device(model, x):
    mask = np.arange(12) > np.arange(len(x))[:, None] % 3
    methods, metrics = {"a": A, "x": InputXGradient}, [QUARTER, "sufficiency"]
    return evaluate(model, x, methods, metrics=metrics, fill="noise", mask=mask).to_frame()


@pytest.mark.parametrize("where", ["model", "model and rows"])
def test_a_batch_is_uploaded_once_whatever_the_number_of_removals(where):
    model, uploads = mlp(), []
    wanted = on_a_device(model, X)
    with pretend_gpu() as mode:
        model.cuda()
        x = X if where == "model" else torch.tensor(X).cuda()
        pd.testing.assert_frame_equal(on_a_device(model, x), wanted)
        for steps in (2, 12):
            mode.uploads.clear()
            eraser.faithfulness(model, x, A, areas=True, steps=steps)
            uploads.append(len(mode.uploads))
    assert uploads == [3 if where == "model" else 2] * 2  # the rows, the fill and the ranks


@pytest.mark.gpu
def test_a_gpu_gives_what_the_cpu_gives():
    wanted = on_a_device(mlp(), X)
    for x in (X, torch.tensor(X).cuda()):
        pd.testing.assert_frame_equal(on_a_device(mlp().cuda(), x), wanted, atol=1e-9)
