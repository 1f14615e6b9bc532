"""The drop-in classes: each known defect of PyHealth has the right value or an error."""

import copy
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from small_models import Keyed, Spy, mlp
from torch import nn
from torch.utils.data import DataLoader

from xai_metrics import eraser
from xai_metrics.eraser import ComprehensivenessMetric, Evaluator, SampleClass, SufficiencyMetric

X, A = torch.tensor(np.random.default_rng(0).normal(size=(2, 20, 12)))
BATCH = {"x": X}, {"x": A}
BINARY, MULTICLASS = Keyed(mlp(classes=1), "binary"), Keyed(mlp(), "multiclass")


def seen(metric, inputs, attributions, *args, **options):
    """The ablated inputs that a model gets, one per percentage."""
    spy = Spy()
    metric(spy, *args, **options).compute({"x": inputs}, {"x": attributions})
    return [call["x"] for call in spy.seen[1:]]


def test_a_negative_rows_score_does_not_depend_on_the_other_percentages():
    alone, second = (
        ComprehensivenessMetric(BINARY, percentages).compute(*BATCH, return_per_percentage=True)[20]
        for percentages in ([20], [10, 20])
    )
    negative = BINARY.inner(X)[:, 0] < 0
    assert negative.any() and (alone[negative] != 0).all() and torch.equal(alone, second)


@pytest.mark.parametrize("task", ["binary", None])
def test_both_binary_classes_are_scored_as_faithfulness_scores_them(task):
    results = Evaluator(Keyed(BINARY.inner, task)).evaluate(*BATCH)
    wanted = eraser.faithfulness(BINARY.inner, X, A, ranking="binary")
    for name, (scores, valid) in results.items():
        assert valid.all()
        np.testing.assert_allclose(scores, wanted[name].samples, atol=1e-12)


def test_a_regression_is_refused():
    with pytest.raises(ValueError, match="regression"):
        Evaluator(Keyed(BINARY.inner, "regression"))


@pytest.mark.parametrize("strategy", ["zero", "mean", "noise"])
def test_codes_stay_integers_and_one_always_survives(strategy):
    ablated = seen(
        ComprehensivenessMetric, torch.tensor([[3, 4, 5]]), [[0, 2, 1]], [1, 100], strategy
    )
    assert [(a.dtype, a.tolist()) for a in ablated] == [
        (torch.int64, [[3, 0, 5]]),
        (torch.int64, [[3, 0, 0]]),
    ]


@pytest.mark.parametrize("model", [BINARY, MULTICLASS])
def test_predicted_class_is_used(model):
    scores, _ = SufficiencyMetric(model).compute(*BATCH, predicted_class=torch.zeros(20).long())
    ranking = "binary" if model is BINARY else "signed"
    wanted = eraser.faithfulness(model.inner, X, A, target=0, ranking=ranking)
    np.testing.assert_allclose(scores, wanted["sufficiency"].samples, atol=1e-12)
    with pytest.raises(ValueError, match="predicted_class"):
        SufficiencyMetric(model).compute(*BATCH, predicted_class=torch.full((20,), 3))


@pytest.mark.parametrize(
    ("attributions", "percentages", "counts"),
    [
        ([3, 2, 1] + [0] * 97, [1, 5, 10, 20, 50], [1, 5, 10, 20, 50]),
        (range(4), [0, 30, 100], [0, 2, 4]),
        (range(11), [20], [3]),
    ],
)
def test_the_count_is_the_ceiling(attributions, percentages, counts):
    a = torch.tensor([list(attributions)]).float()
    ablated = seen(ComprehensivenessMetric, torch.ones_like(a), a, percentages)
    assert [int((x == 0).sum()) for x in ablated] == counts


@pytest.mark.parametrize("width", [10, 100])
def test_padding_is_neither_counted_nor_changed(width):
    real, a = torch.arange(width)[None] < 10, torch.linspace(-1, -2, width)[None]
    assert [int((x[real] == 0).sum()) for x in seen(ComprehensivenessMetric, real * 7, a)] == [
        1,
        1,
        1,
        2,
        5,
    ]
    for x, mask in seen_pairs(SufficiencyMetric, (torch.ones(1, width), real), a):
        assert torch.equal(mask, real) and (x[~real] == 1).all() and x[real].sum() == 5
    series = (None, real[..., None] * torch.ones(2))
    (ablated,) = seen(ComprehensivenessMetric, series, a[..., None].expand(-1, -1, 2), [50])
    assert ablated[0] is None and ablated[1].sum() == 10
    (counted,) = seen(ComprehensivenessMetric, real * 7, a, [5], rank_padding=True)
    assert (counted[real] == 0).sum() == math.ceil(width / 20)


def seen_pairs(metric, inputs, attributions, schema=None):
    calls = []

    def model(x):
        calls.append(x)
        return {"logit": torch.zeros(1, 2)}

    if schema:
        processors = {"x": SimpleNamespace(schema=lambda: schema)}
        model.dataset = SimpleNamespace(input_processors=processors)
    metric(model, [50]).compute({"x": inputs}, {"x": attributions})
    assert len(calls) == 2
    return calls[1:]


@pytest.mark.parametrize(
    ("form", "place", "schema"),
    [
        (tuple, 1, None),
        (list, 1, None),
        (tuple, 0, ("value", "mask")),
        (tuple, 0, ("value", "time")),
    ],
)
def test_only_the_values_of_a_pair_are_ablated(form, place, schema):
    (pair,) = seen_pairs(ComprehensivenessMetric, form(torch.ones(2, 1, 2)), [[1, 0]], schema)
    assert type(pair) is form
    assert pair[place].tolist() == [[0, 1]] and pair[1 - place].tolist() == [[1, 1]]


def test_a_tuple_of_one_is_ablated():
    ((values,),) = seen_pairs(ComprehensivenessMetric, (torch.ones(1, 2),), [[1, 0]])
    assert values.tolist() == [[0, 1]]


def test_zero_replaces_a_missing_value():
    (x,) = seen(ComprehensivenessMetric, torch.tensor([[math.nan, 2.0]]), [[1, 0]], [50])
    assert x.tolist() == [[0, 2]]


def test_kept_conventions_per_key_batch_mean_and_zero_for_ignored_rows():
    spy, ones = Spy(), torch.ones(1, 4)
    ComprehensivenessMetric(spy, [1]).compute({"a": ones, "b": ones}, {"a": ones * 9, "b": ones})
    assert [int(x.sum()) for x in spy.seen[1].values()] == [3, 3]
    torch.testing.assert_close(seen(ComprehensivenessMetric, X, A, [100], "mean")[0][3], X.mean(0))
    evaluator = Evaluator(BINARY, sample_filter=eraser.threshold_sample_filter(0.5))
    scores, valid = evaluator.evaluate(*BATCH)["sufficiency"]
    assert torch.equal(valid, BINARY.inner(X)[:, 0] >= 0) and torch.equal(scores != 0, valid)


def test_noise_is_added_and_seeded():
    x, state = X + 100, torch.get_rng_state()
    first, again, other = (
        seen(SufficiencyMetric, x, A, [50], "noise", seed=s)[0] for s in (0, 0, 1)
    )
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert ((first != x).sum(1) == 6).all() and torch.equal(state, torch.get_rng_state())
    noise = (first - x)[first != x]
    assert abs(noise.mean()) < 0.3 and noise.std() == pytest.approx(x.std().item(), rel=0.2)


def test_get_model_predictions_returns_every_class_of_every_row():
    y_prob, target, classes = eraser.get_model_predictions(
        MULTICLASS, {"x": X}, "multiclass", lambda p, _: torch.zeros(len(p))
    )
    torch.testing.assert_close(y_prob, MULTICLASS.inner(X).softmax(1))
    assert torch.equal(target, y_prob.argmax(1)) and (classes == SampleClass.IGNORE).all()
    y_prob, _, classes = eraser.get_model_predictions(BINARY, {"x": X}, "binary")
    assert y_prob.shape == (20, 1) and torch.equal(
        classes == SampleClass.NEGATIVE, y_prob[:, 0] < 0.5
    )


@pytest.mark.parametrize(
    ("inputs", "attributions", "message"),
    [
        ({"x": X}, {"x": A.index_fill(1, torch.tensor(3), math.nan)}, "attributions.*finite"),
        ({"x": X}, {"X": A}, "attributions has the keys"),
        ({"x": X}, {"x": A[:, :1]}, "attributions.*shape"),
        ({"x": X}, {"x": A[:1]}, "attributions.*shape"),
        ({"x": X}, {}, "attributions"),
        ({"x": X[:0]}, {"x": A[:0]}, "empty"),
        ({"x": X * math.nan}, {"x": A}, "model must give probabilities"),
    ],
)
def test_bad_batches_are_refused(inputs, attributions, message):
    with pytest.raises(ValueError, match=message):
        Evaluator(MULTICLASS).evaluate(inputs, attributions)


@pytest.mark.parametrize(
    ("name", "value"),
    [("ablation_strategy", "blur"), ("seed", -1)]
    + [("percentages", bad) for bad in ([], [150], [-5], [10, 10])],
)
def test_bad_settings_are_refused_at_construction(name, value):
    with pytest.raises(ValueError, match=name):
        Evaluator(MULTICLASS, **{name: value})


def test_unknown_metrics_bad_filters_and_fractions_do_not_pass_in_silence():
    with pytest.raises(ValueError, match="metrics"):
        Evaluator(MULTICLASS).evaluate(*BATCH, metrics=["sufficency"])
    with pytest.raises(ValueError, match="sample_filter"):
        Evaluator(MULTICLASS, sample_filter=lambda p, _: p).evaluate(*BATCH)
    with pytest.warns(UserWarning, match="below one percent"):
        Evaluator(MULTICLASS, [0.1, 0.5])


def test_any_type_of_attribution_works_on_a_float32_model():
    metric, ranks = SufficiencyMetric(copy.deepcopy(MULTICLASS).float()), A.argsort(1)
    wanted, _ = metric.compute({"x": X.float()}, {"x": ranks.float()})
    for a in (ranks, ranks.numpy(), ranks.half(), ranks.bfloat16(), ranks.double(), ranks.byte()):
        assert torch.equal(metric.compute({"x": X.float()}, {"x": a})[0], wanted)


def test_train_mode_changes_neither_the_scores_nor_the_model():
    model = Keyed(nn.Sequential(nn.BatchNorm1d(12), nn.Dropout(), mlp()).double(), "multiclass")
    evaluator = Evaluator(model)
    trained = evaluator.evaluate(*BATCH)["sufficiency"][0]
    assert model.training and model.inner[0].num_batches_tracked == 0
    model.eval()
    assert torch.equal(evaluator.evaluate(*BATCH)["sufficiency"][0], trained)


def test_positive_threshold_is_deprecated_and_loses_to_a_filter():
    with pytest.warns(DeprecationWarning, match="positive_threshold"):
        old = Evaluator(BINARY, positive_threshold=0.55)
    assert torch.equal(
        old.evaluate(*BATCH)["sufficiency"][1], BINARY.inner(X)[:, 0].sigmoid() >= 0.55
    )
    with pytest.warns(UserWarning, match="ignored"):
        both = Evaluator(BINARY, sample_filter=eraser.default_sample_filter, positive_threshold=1)
    assert both.evaluate(*BATCH)["sufficiency"][1].all()


def test_only_debug_prints(capsys):
    Evaluator(BINARY).evaluate(*BATCH, return_per_percentage=True)
    assert capsys.readouterr().out == ""
    found = Evaluator(BINARY, [10]).evaluate(*BATCH, return_per_percentage=True, debug=True)
    assert f"score {found['sufficiency'][10][19]:.4f}" in capsys.readouterr().out


def test_a_datasets_mean_ignores_the_batch_size_even_with_ties():
    rows, method = [{"x": row} for row in X], SimpleNamespace(attribute=lambda x: {"x": x.sign()})
    first, second = (
        eraser.evaluate_attribution(BINARY, DataLoader(rows, n), method) for n in (3, 20)
    )
    assert first == pytest.approx(second, abs=1e-12)
    with pytest.warns(UserWarning, match="ignored all 20"):
        nothing = eraser.evaluate_attribution(
            BINARY, DataLoader(rows, 8), method, sample_filter=lambda p, _: p * 0
        )
    assert math.isnan(nothing["sufficiency"])


def test_a_subclass_joins_an_evaluator():
    class Unchanged(eraser.RemovalBasedMetric):
        def _create_ablated_inputs(self, inputs, masks):
            assert masks["x"].dtype == torch.float32 and (masks["x"].sum(1) == 6).all()
            return inputs

    class Doubled(SufficiencyMetric):
        def compute(self, *args, **kwargs):
            scores, valid = super().compute(*args, **kwargs)
            return 2 * scores, valid

    evaluator = Evaluator(MULTICLASS)
    evaluator.metrics |= {"unchanged": Unchanged(MULTICLASS, [50]), "doubled": Doubled(MULTICLASS)}
    found = evaluator.evaluate(*BATCH, metrics=list(evaluator.metrics))
    assert not found["unchanged"][0].any()
    assert torch.equal(found["doubled"][0], 2 * found["sufficiency"][0])
