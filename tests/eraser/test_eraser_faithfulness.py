import math
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from captum.attr import InputXGradient, IntegratedGradients, LayerIntegratedGradients, Saliency
from hypothesis import given
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from small_models import Spy, mlp
from torch.utils.data import DataLoader, TensorDataset

import xai_metrics as xm
from xai_metrics.eraser import faithfulness, patch_groups


def draw(*shape, seed=0):
    return torch.tensor(np.random.default_rng(seed).normal(size=shape))


def table(scores):
    return np.array([score.samples for score in scores.values()])


def same(a, b):
    np.testing.assert_allclose(table(a), table(b), rtol=0, atol=1e-12)


def by_hand(model, x, attributions, percents, groups, mask, baseline):
    """One row and one cut at a time, with Python's own sort."""
    result = np.zeros((2, len(x)))
    for i, row in enumerate(x):
        before = model(row[None]).softmax(1)[0].detach()
        members = {}
        for j in np.flatnonzero(mask[i]):
            members.setdefault(groups[j], []).append(j)
        order = sorted(members.values(), key=lambda js: -attributions[i, js].sum())
        for percent in percents:
            k = -(-percent * len(order) // 100)
            for side, gone in enumerate((order[:k], order[k:])):
                changed = row.clone()
                for js in gone:
                    changed[js] = baseline[js]
                fall = before - model(changed[None]).softmax(1)[0].detach()
                result[side, i] += fall[before.argmax()] / len(percents)
    return result


@given(st.integers(0, 999), st.sets(st.integers(0, 100), min_size=1, max_size=3), st.integers(1, 5))
def test_equals_a_plain_loop(seed, percents, batch_size):
    rng, model = np.random.default_rng(seed), mlp()
    x, attributions, baseline = draw(4, 12, seed=seed), draw(4, 12, seed=seed + 1), draw(12)
    groups, mask = rng.integers(0, 50 if seed % 2 else 7, 12), rng.random((4, 12)) < 0.8
    mask[:, 0] = True
    options = {"groups": groups, "mask": mask, "fill": baseline, "batch_size": batch_size}
    scores = faithfulness(model, x, attributions, fractions=[p / 100 for p in percents], **options)
    wanted = by_hand(model, x, attributions, percents, groups, mask, baseline)
    np.testing.assert_allclose(table(scores), wanted, atol=1e-12)


@pytest.mark.parametrize(("n", "fraction", "k"), [(30, 0.1, 3), (100, 0.07, 7), (4, 0.3, 2)])
def test_ties_remove_exactly_the_stated_count(n, fraction, k):
    spy = Spy()
    faithfulness(spy, np.ones((5, n)), np.zeros((5, n)), fractions=[fraction])
    assert [set((seen == 0).sum(1)) for seen in spy.seen] == [{0}, {k}, {n - k}]


def test_a_constant_attribution_scores_chance_even_if_the_first_column_matters():
    options = {"fractions": [0.25], "output": "probabilities", "control": True}
    scores = faithfulness(lambda x: x[:, 0], np.ones((4000, 4)), np.ones((4000, 4)), **options)
    assert scores["comprehensiveness"].value == pytest.approx(0.25, abs=0.025)
    assert scores["comprehensiveness_gain"].value == pytest.approx(0, abs=0.035)


def test_curves_and_areas_of_an_additive_model():
    weights = np.array([0.4, 0.3, 0.2, 0.1])
    options = {"fractions": [0.5, 0.25], "areas": True, "output": "probabilities"}
    scores = faithfulness(lambda x: x @ weights, np.ones((1, 4)), [weights], **options)
    np.testing.assert_allclose(scores["comprehensiveness"].curve, [[0.25, 0.4], [0.5, 0.7]])
    assert scores["deletion_area"].value == pytest.approx((0.5 + 0.6 + 0.3 + 0.1) / 4)
    assert scores["insertion_area"].value == pytest.approx((0.4 + 0.7 + 0.9 + 0.5) / 4)
    assert [score.higher_is_better for score in scores.values()] == [True, False, False, True]


def test_the_control_is_the_random_ranking_and_pairs_with_it():
    model, x = mlp(), draw(30, 12)
    explained = faithfulness(model, x, IntegratedGradients(model), control=True, seed=3)
    random = faithfulness(model, x, "random", batch_size=7, seed=3)
    gain = random["sufficiency"].samples - explained["sufficiency"].samples
    np.testing.assert_allclose(explained["sufficiency_gain"].samples, gain, atol=1e-12)
    curves = explained["sufficiency"].curve["random"], random["sufficiency"].curve["sufficiency"]
    np.testing.assert_allclose(*curves)
    assert explained["comprehensiveness_gain"].interval()[0] > 0
    assert explained["sufficiency"].rows == random["sufficiency"].rows
    with pytest.raises(ValueError, match="rows"):
        xm.compare({"a": random, "b": faithfulness(model, x + 1, "random")})


def test_one_ranking_runs_across_inputs():
    model, x, a = mlp(), draw(6, 12), draw(6, 12, seed=1)
    whole = faithfulness(model, x, a)

    def joined(left, right, label=None):
        return {"logit": model(torch.cat([left, right], dim=1))}

    same(faithfulness(joined, (x[:, :2], x[:, 2:]), (a[:, :2], a[:, 2:])), whole)
    inputs = {"left": x[:, :2], "right": x[:, 2:], "label": torch.arange(6)}
    same(faithfulness(joined, inputs, {"right": a[:, 2:], "left": a[:, :2]}), whole)
    only_right = faithfulness(model, x, a, mask=np.arange(12) >= 2)
    same(faithfulness(joined, inputs, {"right": a[:, 2:]}), only_right)
    for wrong in ({"rihgt": a[:, 2:]}, "random", a, {}):
        with pytest.raises(ValueError, match="attributions"):
            faithfulness(joined, inputs, wrong)


def test_patches_take_all_channels_and_accept_maps_or_one_number_per_patch():
    spy, x, groups = Spy(), torch.ones(2, 3, 4, 4), patch_groups((3, 4, 4), 2)
    per_patch = np.array([[0, 3, 1, 2], [5, 1, 2, 3.0]])
    maps = per_patch[:, groups]
    first = faithfulness(spy, x, per_patch, groups=groups, fractions=[0.25])
    assert (spy.seen[1].numpy() == (groups != np.array([1, 0])[:, None, None, None])).all()
    for form in (maps, maps[:, None], maps[:, None].repeat(3, 1)):
        other = Spy()
        same(faithfulness(other, x, form, groups=groups, fractions=[0.25]), first)
        assert torch.equal(other.seen[1], spy.seen[1])


@pytest.mark.parametrize("shape", [(6, 1), (1, 12), (6,), (11,), (6, 11), (7, 12), (12, 6)])
def test_a_tables_attributions_are_never_stretched(shape):
    spy = Spy()
    with pytest.raises(ValueError, match="attributions"):
        faithfulness(spy, draw(6, 12), draw(*shape))
    assert not spy.seen


def test_absolute_ranking_and_a_chosen_target():
    model, x, a = mlp(), draw(6, 12), draw(6, 12, seed=1)
    same(faithfulness(model, x, a, ranking="absolute"), faithfulness(model, x, a.abs()))
    same(faithfulness(model, x, a, target=model(x).argmax(1)), faithfulness(model, x, a))
    falls = [table(faithfulness(model, x, a, target=c)) for c in range(3)]
    assert np.abs(falls).min() > 0
    np.testing.assert_allclose(sum(falls), 0, atol=1e-12)


def test_noise_is_added_at_the_references_scale_and_the_mean_is_the_references():
    spy, x, reference = Spy(), np.full((3000, 2), 100.0), np.array([[1.0, 0], [3, 10]])
    faithfulness(spy, x, x, fill="noise", reference=reference, fractions=[1])
    np.testing.assert_allclose(spy.seen[1].mean(0), 100, atol=0.3)
    np.testing.assert_allclose(spy.seen[1].std(0), [1, 5], rtol=0.05)
    faithfulness(spy, x.astype(int), x, fill="mean", reference=reference + 0.5, fractions=[1])
    assert (spy.seen[-1] == [2.5, 5.5]).all()
    with pytest.raises(ValueError, match="fill"):
        faithfulness(spy, torch.ones(2, 2).long(), x[:2], fill="mean", reference=reference + 0.5)


@pytest.mark.parametrize("fill", ["zero", "noise"])
def test_masked_padding_does_not_move_a_score(fill):
    x, a = draw(5, 6), draw(5, 6, seed=1).round()
    wide, wide_a = (torch.nn.functional.pad(v, (3, 4)) for v in (x, a))
    options = {"fill": fill, "control": True}
    padded = faithfulness(Spy(), wide, wide_a, mask=lambda rows: rows != 0, batch_size=2, **options)
    same(padded, faithfulness(Spy(), x, a, **options))


def test_a_loader_and_an_explainer_give_what_arrays_give():
    model, x = mlp(), draw(10, 12)
    ig = IntegratedGradients(model)
    a = ig.attribute(x, target=model(x).argmax(1))
    wanted, loader = faithfulness(model, x, a), DataLoader(TensorDataset(x, torch.arange(10)), 4)
    for inputs in (loader, x.numpy()):
        for attributions in (a, ig, *[partial(ig.attribute, n_steps=50)] * (inputs is loader)):
            scores = faithfulness(model, inputs, attributions)
            same(scores, wanted)
            assert scores["sufficiency"].rows == wanted["sufficiency"].rows
    assert all(p.grad is None for p in model.parameters()) and not x.requires_grad
    for inputs, attributions, options, message in [
        (loader, a[:9], {}, "attributions"),
        (loader, torch.cat([a, a]), {}, "attributions"),
        (loader, a, {"fill": "mean"}, "reference"),
        (DataLoader(x, 4, shuffle=True), a, {}, "shuffle=False"),
        (DataLoader(TensorDataset(x, x, x), 4), a, {}, "3 items"),
        (iter([]), a, {}, "empty"),
    ]:
        with pytest.raises(ValueError, match=message):
            faithfulness(model, inputs, attributions, **options)


def test_a_loader_is_read_one_batch_at_a_time():
    spy, calls = Spy(), []

    def batches():
        for seed in range(3):
            calls.append(len(spy.seen))
            yield draw(4, 12, seed=seed)

    faithfulness(spy, batches(), "random", fractions=[0.5], batch_size=3)
    assert calls == [0, 6, 12] and max(map(len, spy.seen)) == 3


def test_one_output_is_explained_for_the_class_that_each_row_follows():
    model, x = mlp(classes=1), draw(30, 12)
    sign = model(x).sign().detach()
    assert 0 < (sign > 0).sum() < 30
    a = InputXGradient(model).attribute(x.clone().requires_grad_()).detach()
    wanted = faithfulness(model, x, a * sign)
    same(faithfulness(model, x, a, ranking="binary"), wanted)
    same(faithfulness(model, x, InputXGradient(model)), wanted)
    assert "ranking='binary'" in wanted.summary()[0]
    sizes = Saliency(model).attribute(x.clone().requires_grad_())
    for form in (Saliency, Saliency(model), partial(Saliency(model).attribute)):
        same(faithfulness(model, x, form), faithfulness(model, x, sizes))
    with pytest.warns(UserWarning, match="ranking='absolute'"):
        faithfulness(model, x, lambda inputs, target: Saliency(model).attribute(inputs))


def test_a_model_that_works_in_place_cannot_change_the_inputs():
    x = draw(4, 12)
    faithfulness(torch.nn.Sequential(torch.nn.ReLU(inplace=True), mlp()), x, "random")
    assert torch.equal(x, draw(4, 12))


def test_a_pipeline_on_a_frame_with_text_columns():
    rng = np.random.default_rng(0)
    jobs = rng.choice(["cook", "nurse"], 40, p=[0.8, 0.2])
    people = pd.DataFrame({"age": rng.integers(20, 60, 40), "job": jobs, "owner": jobs == "x"})
    people["town"] = pd.Categorical(rng.choice(["a", "b"], 40))
    columns = make_column_transformer((OneHotEncoder(), ["job", "town"]), remainder="passthrough")
    model = make_pipeline(columns, LogisticRegression()).fit(
        people, np.where(people.age > 40, "y", "n")
    )
    a = pd.DataFrame({"town": 0, "job": 2, "owner": 1, "age": 3}, index=people.index)
    options = {"fractions": [0.5], "target": "y"}
    scores = faithfulness(model, people, a, fill="mean", **options)
    without = people.assign(age=people.age.mean(), job="cook")
    wanted = (model.predict_proba(people) - model.predict_proba(without))[:, 1]
    np.testing.assert_allclose(scores["comprehensiveness"].samples, wanted, atol=1e-12)
    row = {"town": people.town.mode()[0], "job": "cook", "owner": False, "age": people.age.mean()}
    same(faithfulness(model, people, a, fill=row, batch_size=7, **options), scores)
    for changes, message in [
        ({}, r"fill.*\['job', 'town'\]"),
        ({"fill": row | {"town": "c"}}, "not a category"),
        ({"fill": "mean", "target": "maybe"}, "target"),
        ({"fill": "mean", "attributions": a.sample(frac=1, random_state=0)}, "another order"),
        ({"fill": "mean", "attributions": a.rename(columns={"age": "Age"})}, "Age"),
    ]:
        with pytest.raises(ValueError, match=message):
            faithfulness(**{"model": model, "inputs": people, "attributions": a} | changes)


def test_missing_values_reach_a_model_that_takes_them_and_can_be_the_fill():
    x = draw(60, 2).numpy()
    x[:10, 0] = math.nan
    model = HistGradientBoostingClassifier(max_iter=5, min_samples_leaf=2).fit(x, 1 + (x[:, 0] > 0))
    for fill, value in [("zero", 0), (math.nan, math.nan), ("mean", np.nanmean(x[:, 0]))]:
        scores = faithfulness(model, x, [[1, 0]] * 60, fill=fill, fractions=[0.5], target=2)
        after = model.predict_proba(np.c_[np.full(60, value), x[:, 1]])
        wanted = (model.predict_proba(x) - after)[:, 1]
        np.testing.assert_allclose(scores["comprehensiveness"].samples, wanted)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.int64])
def test_the_model_gets_the_type_it_was_given(dtype):
    spy = Spy()
    faithfulness(spy, torch.ones(2, 4, dtype=dtype), draw(2, 4), fractions=[0.5])
    assert [(seen.dtype, int(seen.sum())) for seen in spy.seen] == [(dtype, n) for n in (8, 4, 4)]


@pytest.mark.gpu
def test_a_gpu_gives_what_the_cpu_gives():
    model, x = mlp(), draw(8, 12)
    wanted = faithfulness(model, x, IntegratedGradients(model))
    model.cuda()
    for inputs in (x, x.cuda()):
        found = faithfulness(model, inputs, IntegratedGradients(model))
        np.testing.assert_allclose(table(found), table(wanted), atol=1e-9)


@pytest.mark.parametrize("n", [127, 128, 255, 256, 32767, 32768])
def test_counts_hold_where_the_ranks_change_their_integer_type(n):
    for protected in (0, 1):
        spy, mask = Spy(), np.arange(n) >= protected
        faithfulness(spy, np.ones((1, n)), "random", fractions=[1, 1e-6], mask=mask)
        free = n - protected
        assert [int((seen == 0).sum()) for seen in spy.seen] == [0, free, 1, free - 1]
        assert all((seen[:, :protected] == 1).all() for seen in spy.seen)


class TwoInputs(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.net = mlp(8, 2)

    def forward(self, u, v, scale=1.0):
        return self.net(torch.cat([u, scale * v], dim=1))


def test_the_order_of_a_dict_does_not_change_what_captum_explains():
    model, u, v = TwoInputs().double(), draw(20, 4), draw(20, 4, seed=1)
    explainer = IntegratedGradients(model)
    expected = faithfulness(model, (u, v), explainer)
    same(faithfulness(model, {"v": v, "u": u}, explainer), expected)
    with pytest.raises(TypeError, match="by position"):
        faithfulness(model, {"u": u, "v": v, "scale": 2.0}, explainer)


def test_captums_target_is_neither_overridden_nor_negated():
    model, x = mlp(4, 2).double(), draw(9, 4)
    explainer = IntegratedGradients(model)
    for form in (explainer, partial(explainer.attribute, n_steps=4)):
        with pytest.raises(ValueError, match="ranking='binary' is for attributions of class 1"):
            faithfulness(model, x, form, ranking="binary")
    with pytest.raises(ValueError, match="must not fix the explainer's target"):
        faithfulness(model, x, partial(explainer.attribute, target=0))


def test_the_embedding_axis_of_codes_is_summed():
    layers = torch.nn.Embedding(9, 3), torch.nn.Flatten(), torch.nn.Linear(18, 3)
    model, codes = torch.nn.Sequential(*layers), torch.arange(30).reshape(5, 6) % 8 + 1
    explainer = LayerIntegratedGradients(model, layers[0])
    summed = explainer.attribute(codes, target=model(codes).argmax(1)).sum(-1)
    same(faithfulness(model, codes, explainer), faithfulness(model, codes, summed))


def test_indexes_that_contradict_the_positions_are_refused():
    x = pd.DataFrame(draw(20, 3).numpy(), columns=list("abc"))
    y = (x["a"] > 0).astype(int)
    model, shuffled = LogisticRegression().fit(x, y), x.sample(frac=1, random_state=0)
    with pytest.raises(ValueError, match="attributions has the rows of inputs in another order"):
        faithfulness(model, shuffled, x)
    with pytest.raises(ValueError, match="attributions has another index"):
        faithfulness(model, x[:10], x[10:])
    with pytest.raises(ValueError, match="target has the rows of inputs in another order"):
        faithfulness(model, shuffled, shuffled, target=y)
    part, lost = shuffled[:10], shuffled[:10].reset_index(drop=True)
    expected = faithfulness(model, part, part, target=y[part.index])
    same(faithfulness(model, part, lost, target=y[part.index]), expected)
    same(faithfulness(model, lost, lost, target=y[part.index]), expected)


def test_a_reference_that_would_do_nothing_is_refused():
    with pytest.raises(ValueError, match="reference is used only by"):
        faithfulness(mlp(4, 2).double(), draw(9, 4), "random", reference=draw(9, 4))


def test_channels_last_is_not_taken_for_a_narrow_image():
    with pytest.raises(ValueError, match="seems to end in channels"):
        patch_groups((12, 8, 8, 3), 2)
    x, model = draw(4, 3, 8, 8), torch.nn.Sequential(torch.nn.Flatten(), mlp(192, 3)).double()
    last, groups = x.permute(0, 2, 3, 1), patch_groups((8, 8), 2)
    same(
        faithfulness(lambda z: model(z.permute(0, 3, 1, 2)), last, last, groups=groups[..., None]),
        faithfulness(model, x, x, groups=groups),
    )


def test_compare_warns_of_unlike_settings():
    model, x = mlp(4, 2).double(), draw(9, 4)
    results = {"a": faithfulness(model, x, x), "b": faithfulness(model, x, x, fractions=[0.5])}
    with pytest.warns(UserWarning, match="different fractions, so"):
        assert "different fractions" in xm.compare(results).summary()[0]
    results["b"] = faithfulness(model, x, x, ranking="absolute", seed=1)
    assert "different" not in xm.compare(results).summary()[0]
