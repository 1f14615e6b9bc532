"""Explanations as other libraries give them, against those libraries called by hand."""

import copy
import warnings
from functools import partial

import lightgbm
import numpy as np
import pandas as pd
import pytest
import shap
import torch
from captum.attr import InputXGradient, IntegratedGradients, LayerGradCam, LayerIntegratedGradients
from lime.lime_image import LimeImageExplainer
from lime.lime_tabular import LimeTabularExplainer
from lime.lime_text import LimeTextExplainer
from pytorch_grad_cam import GradCAM
from scipy.special import softmax
from sklearn.compose import ColumnTransformer, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from small_models import mlp, tiny_bert
from torch import nn

from xai_metrics import attribution, eraser, roar
from xai_metrics.core.state import derive_seed

rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(120, 4)), columns=["income", "debt", "age", "years at job"])
Y = (X @ [2, -1, 0.5, 0] > 0).astype(int)
ROWS = X[:12]
PEOPLE = pd.DataFrame({"age": X["age"], "job": rng.choice(["cook", "vet", "x_y"], 120)})
PEOPLE["job_years"] = X["debt"]
HIRED = (PEOPLE["age"] + (PEOPLE["job"] == "vet") - PEOPLE["job_years"] > 0.3).astype(int)
TEXTS = ["good fun, good film", "a dull\nfilm", "not good", "dull, dull fun"]


def read(model, inputs, explanation, **options):
    """The attributions that a metric is given."""
    seen = []

    @attribution.metric(higher_is_better=True)
    def keep(case):
        seen.append(np.asarray(case.attributions))
        return np.zeros(len(seen[-1]))

    attribution.evaluate(model, inputs, {"a": explanation}, metrics=keep, **options)
    return np.concatenate(seen[::2])


def towards(values, predicted):
    return values * np.where(np.asarray(predicted) == 1, 1, -1)[:, None]


def test_shap_of_a_booster_explains_class_1_in_any_column_order():
    model = lightgbm.LGBMClassifier(n_estimators=8, verbose=-1, n_jobs=1).fit(X, Y)
    wanted = towards(model.predict(ROWS, pred_contrib=True)[:, :-1], model.predict(ROWS))
    explainer, backwards = shap.TreeExplainer(model), ROWS[ROWS.columns[::-1]]
    for form in (explainer, explainer(ROWS)):
        for ranking in ("signed", "binary"):
            np.testing.assert_allclose(
                read(model, ROWS, form, ranking=ranking, batch_size=5), wanted
            )
        np.testing.assert_allclose(read(model.booster_, backwards, form), wanted[:, ::-1])


def test_shaps_class_axis_or_a_slice_of_it_settles_the_sign():
    model = RandomForestClassifier(8, random_state=0).fit(X, Y)
    explanation = shap.TreeExplainer(model)(ROWS)
    wanted = explanation.values[np.arange(12), :, model.predict(ROWS)]
    listed = [explanation.values[..., c] for c in (0, 1)]
    for form in (explanation, explanation[..., 0], explanation[..., 1], explanation.values, listed):
        np.testing.assert_allclose(read(model, ROWS, form, batch_size=5), wanted, atol=1e-12)
    np.testing.assert_allclose(read(model, ROWS, explanation, target=1), listed[1])
    with pytest.raises(ValueError, match="model's 2 classes"):
        read(model, ROWS, np.ones((12, 4, 3)))


def test_shap_of_a_regressor_is_never_negated():
    model = LinearRegression().fit(X, X @ [2, -1, 0.5, 0])
    explainer = shap.LinearExplainer(model, X[:50])
    wanted = (ROWS - X[:50].mean()) * model.coef_
    np.testing.assert_allclose(read(model, ROWS, explainer), wanted, atol=1e-9)


def test_a_pipelines_encoded_columns_fold_back():
    encode = make_column_transformer((OneHotEncoder(), ["job"]), remainder=StandardScaler())
    model = make_pipeline(encode, LogisticRegression()).fit(PEOPLE, HIRED)
    rows, encoded = PEOPLE[:12], model[:-1].transform(PEOPLE[:50])
    explainer = shap.LinearExplainer(model[-1], encoded)
    v = explainer.shap_values(encoded[:12])
    wanted = towards(np.c_[v[:, 3], v[:, :3].sum(1), v[:, 4]], model.predict(rows))
    named = pd.DataFrame(v, columns=model[:-1].get_feature_names_out())
    for form in (explainer, explainer(encoded[:12])):
        np.testing.assert_allclose(read(model, rows, form), wanted)
    for form in (v, named, named[named.columns[::-1]]):
        np.testing.assert_allclose(read(model, rows, form, ranking="binary"), wanted)


def test_a_pipeline_that_only_reorders_its_columns():
    encode = make_column_transformer((StandardScaler(), ["age", "debt"]), remainder="passthrough")
    model = make_pipeline(encode, LogisticRegression()).fit(X, Y)
    encoded = model[:-1].transform(X[:50])
    explanation = shap.LinearExplainer(model[-1], encoded)(encoded[:12])
    wanted = towards(explanation.values[:, [2, 1, 0, 3]], model.predict(ROWS))
    np.testing.assert_allclose(read(model, ROWS, explanation), wanted)


def test_components_cannot_be_folded_back():
    model = make_pipeline(PCA(2), LogisticRegression()).fit(X, Y)
    with pytest.raises(ValueError, match=r"'pca0'.*last step of the pipeline"):
        read(model, ROWS, shap.LinearExplainer(model[-1], model[0].transform(X[:50])))


def test_shap_of_a_function_and_of_a_network():
    model = LogisticRegression().fit(X.to_numpy(), Y)
    exact = shap.KernelExplainer(model.predict_proba, X[:10])  # with four columns, it is exact
    wanted = exact(ROWS).values[np.arange(12), :, model.predict(ROWS)]
    np.testing.assert_allclose(read(model, ROWS, exact), wanted)
    network, x = mlp(4).float()[1:], torch.tensor(X.to_numpy()).float()
    deep = shap.DeepExplainer(network, x[:10])
    wanted = deep.shap_values(x[:12])[np.arange(12), :, network(x[:12]).argmax(1)]
    np.testing.assert_allclose(read(network, x[:12], deep), wanted, atol=1e-6)


def text_model():
    return make_pipeline(CountVectorizer(), LogisticRegression()).fit(TEXTS, [1, 0, 0, 1])


def test_shaps_pieces_of_text_are_summed_into_words():
    model = text_model()
    explainer = shap.Explainer(model.predict_proba, shap.maskers.Text(r"\W+"))
    explanation, predicted = explainer(TEXTS[:2]), model.predict(TEXTS[:2])
    first, second = (v[:, c] for v, c in zip(explanation.values, predicted, strict=True))
    for form in (explainer, explanation):
        np.testing.assert_allclose(read(model, TEXTS[:2], form), [first, [*second, 0]])
    with pytest.raises(ValueError, match="another text"):
        read(model, TEXTS[2:], explanation)


def test_limes_explanations_of_a_table():
    model = LogisticRegression().fit(X.to_numpy(), Y)
    explainer = LimeTabularExplainer(X.to_numpy(), feature_names=list(X), random_state=0)
    options = {"num_features": 3, "num_samples": 200}
    listed = [
        explainer.explain_instance(r, model.predict_proba, **options) for r in ROWS.to_numpy()
    ]
    weights = [[dict(each.as_map()[1]).get(j, 0) for j in range(4)] for each in listed]
    wanted = towards(np.array(weights), model.predict(ROWS.to_numpy()))
    np.testing.assert_allclose(read(model, ROWS.to_numpy(), listed, batch_size=5), wanted)
    by_name = lambda z: model.predict_proba(z[X.columns].to_numpy())  # noqa: E731
    np.testing.assert_allclose(read(by_name, ROWS[X.columns[::-1]], listed), wanted[:, ::-1])


def test_a_lime_explainer_finds_the_slopes_in_any_batch_and_is_left_alone():
    x, slopes = X.to_numpy(), np.array([2, -1, 0.5, 0])
    explainer = LimeTabularExplainer(x, "regression", discretize_continuous=False, random_state=0)
    model, state = LinearRegression().fit(x, x @ slopes), copy.deepcopy(explainer.random_state)
    found = read(model, x[:3], explainer)
    np.testing.assert_allclose(found, np.tile(slopes * x.std(0), (3, 1)), atol=0.01)
    np.testing.assert_array_equal(read(model, x[:3], explainer, batch_size=1), found)
    assert explainer.random_state.rand() == state.rand()


def test_lime_of_another_class_or_of_text_columns_is_refused():
    x = X.to_numpy()
    model, explainer = LogisticRegression().fit(x, np.arange(120) % 3), LimeTabularExplainer(x)
    listed = [explainer.explain_instance(x[0], model.predict_proba, num_samples=50)]
    with pytest.raises(ValueError, match="top_labels=1"):
        read(model, x[:1], listed, target=2)
    with pytest.raises(TypeError, match="one table of numbers"):
        read(lambda z: np.ones((len(z), 2)) * [2, 1], PEOPLE, explainer)


def test_lime_of_texts():
    model, seeded = text_model(), LimeTextExplainer(random_state=derive_seed(0, 0))
    explanation = seeded.explain_instance(TEXTS[0], model.predict_proba, num_features=10**6)
    weights = dict(explanation.as_list())
    wanted = [[weights[word] for word in ("good", "fun", "good", "film")]]
    for form in ([explanation], LimeTextExplainer()):
        np.testing.assert_allclose(read(model, TEXTS[:1], form, target=1), wanted)


def test_lime_of_images():
    def model(z):  # the contrast in the red channel's left edge
        return softmax(np.c_[np.zeros(len(z)), 9 * z[:, :, :4, 0].var((1, 2))], axis=1)

    image = np.kron(np.random.default_rng(0).random((4, 4, 3)), np.ones((20, 20, 1)))
    seeded = LimeImageExplainer(random_state=derive_seed(0, 0))
    explanation = seeded.explain_instance(image, model, top_labels=None, num_features=10**6)
    wanted = np.vectorize(dict(explanation.local_exp[1]).get)(explanation.segments)
    assert len(np.unique(wanted)) > 2
    for form in ([explanation], LimeImageExplainer()):
        np.testing.assert_allclose(read(model, image[None], form)[0, :, :, 1], wanted)
        first = read(lambda z: model(z.transpose(0, 2, 3, 1)), image.transpose(2, 0, 1)[None], form)
        np.testing.assert_allclose(first[0, 1], wanted)


def cnn(classes):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        layers = nn.Conv2d(3, 4, 4, 4), nn.ReLU(), nn.Flatten(), nn.Linear(16, classes)
        return nn.Sequential(*layers).eval(), torch.randn(6, 3, 8, 8)


def test_grad_cam_of_both_libraries():
    model, x = cnn(5)
    coarse = LayerGradCam(model, model[1]).attribute(x, target=model(x).argmax(1)).detach()
    wanted = nn.functional.interpolate(coarse, 8).expand(-1, 3, -1, -1)
    for form in (
        coarse,
        coarse[:, 0],
        LayerGradCam(model, model[1]),
        partial(LayerGradCam, layer=model[1]),
    ):
        np.testing.assert_allclose(read(model, x, form), wanted, atol=1e-7)
    cam = GradCAM(model, [model[1]])
    found = read(model, x, cam, batch_size=4)
    assert all(weight.grad is None for weight in model.parameters())
    np.testing.assert_allclose(found[:, 2], cam(x, None), atol=1e-6)
    with pytest.raises(TypeError, match="class GradCAM: build it"):
        read(model, x, GradCAM)


@pytest.mark.parametrize(
    ("row", "given", "axes"),
    [
        ((3, 8, 8), (8, 8), (1, 8, 8)),
        ((8, 8, 3), (8, 8), (8, 8, 1)),
        ((2, 4, 6, 6), (4, 6, 6), (1, 4, 6, 6)),
        ((4, 6, 6, 1), (4, 6, 6), (4, 6, 6, 1)),
        ((16, 3), (16,), (16, 1)),
        ((16, 3), (3,), (1, 3)),
    ],
)
def test_a_map_without_channels_lies_along_the_right_axes(row, given, axes):
    maps = rng.normal(size=(2, *given))
    wanted = np.broadcast_to(maps.reshape(2, *axes), (2, *row))
    np.testing.assert_array_equal(read(None, np.ones((2, *row)), maps), wanted)


@pytest.mark.parametrize(
    ("row", "given"),
    [((3, 8, 8), (8, 8, 3)), ((8, 8, 3), (3, 8, 8)), ((3, 8, 8), (5, 2, 2)), ((16, 6), (16, 3))],
)
def test_a_map_of_another_layout_is_refused(row, given):
    with pytest.raises(ValueError, match="shape of inputs"):
        read(None, np.ones((2, *row)), np.ones((2, *given)))


def test_one_global_vector_is_matched_by_name():
    importance = pd.Series([4.0, 3, 2, 1], X.columns)
    for form in (importance.to_numpy(), importance[::-1], dict(importance[::-1])):
        assert (read(None, ROWS, form, batch_size=5) == [4, 3, 2, 1]).all()
    with pytest.raises(ValueError, match="Income"):
        read(None, ROWS, importance.rename({"income": "Income"}))


def test_a_partial_of_captum_works_on_text():
    model, tokenizer = tiny_bert()
    lig = LayerIntegratedGradients(
        lambda ids, mask: model(ids, attention_mask=mask).logits, model.bert.embeddings
    )
    tokens = tokenizer(["cats sat"], return_tensors="pt")
    extra = {"additional_forward_args": (tokens["attention_mask"],), "n_steps": 4}
    a = lig.attribute(tokens["input_ids"], target=1, **extra).sum(-1)[0]
    found = read(
        model, ["cats sat"], partial(lig.attribute, n_steps=4), tokenizer=tokenizer, target=1
    )
    np.testing.assert_allclose(found, [[a[1:3].sum(), a[3]]])


def test_a_function_that_takes_either_form_keeps_each_functions_own():
    def spy(*args, **kwargs):
        calls.append((len(args), list(kwargs)))
        return np.ones((12, 4))

    calls, model = [], LogisticRegression().fit(X, Y)
    eraser.faithfulness(model, ROWS, spy)
    attribution.evaluate(model, ROWS, {"a": spy}, metrics="comprehensiveness")
    assert calls == [(1, ["target"]), (3, [])]
    with pytest.raises(TypeError, match=r"function of \(model, x, target\)"):
        eraser.faithfulness(model, ROWS, lambda x: x)


def test_shaps_ranked_outputs_are_not_taken_for_classes_in_order():
    model, x = cnn(3)
    x = x.permute(0, 2, 3, 1).numpy()

    def function(z):
        return model(torch.as_tensor(z).float().permute(0, 3, 1, 2)).softmax(1).detach().numpy()

    explainer = shap.Explainer(function, shap.maskers.Image(np.zeros((8, 8, 3)), (8, 8, 3)))
    for k in (2, 3):
        ranked = partial(explainer, max_evals=20, outputs=shap.Explanation.argsort.flip[:k])
        for form in (ranked, ranked(x)):
            np.testing.assert_allclose(read(function, x, form), ranked(x).values[..., 0])
    with pytest.raises(ValueError, match="lack some rows' target"):
        two = explainer(x, max_evals=20, outputs=shap.Explanation.argsort.flip[:2])
        read(function, x, two, target=function(x).argmin(1))


def test_an_explanation_of_other_rows_or_another_model_gets_a_warning():
    table = X.assign(job=PEOPLE["job"].astype("category"))
    booster = lightgbm.LGBMClassifier(n_estimators=8, verbose=-1, n_jobs=1).fit(table, Y)
    explanation, (network, x) = shap.TreeExplainer(booster)(table[:12]), cnn(3)
    with pytest.warns(UserWarning, match="of other rows"):
        read(booster, table[12:24], explanation)
    with pytest.warns(UserWarning, match="built on another model"):
        read(network, x, InputXGradient(cnn(4)[0]))
    with warnings.catch_warnings(action="error"):
        read(booster, table[:12][table.columns[::-1]], explanation)
        read(network, x, InputXGradient(copy.deepcopy(network)))
        read(nn.Sequential(network, nn.Softmax(1)), x, InputXGradient(network))


def test_a_partial_of_a_captum_class_takes_the_options_of_both_steps():
    model, x = cnn(3)
    options = {"n_steps": 3, "baselines": 0.5}
    wanted = IntegratedGradients(model, False).attribute(x, target=model(x).argmax(1), **options)
    found = read(model, x, partial(IntegratedGradients, multiply_by_inputs=False, **options))
    np.testing.assert_allclose(found, wanted, atol=1e-7)


def test_an_explainer_has_gradients_and_leaves_none_behind():
    def backward(model, x, target):
        model(x.requires_grad_())[range(len(x)), target].sum().backward()
        return x.grad

    model, x = cnn(3)
    model[0].bias.grad = torch.ones(4)
    with torch.no_grad():
        np.testing.assert_allclose(
            read(model, x, backward), read(model, x, attribution.Estimator())
        )
    assert model[0].weight.grad is None and model[0].bias.grad.tolist() == [1] * 4


def test_global_importances_of_other_libraries_are_never_negated():
    model = LogisticRegression().fit(X, Y)
    permuted = permutation_importance(model, X, Y, random_state=0)
    assert (read(model, ROWS, permuted) == permuted.importances_mean).all()
    sizes = shap.LinearExplainer(model, X[:50])(ROWS).abs.mean(0)
    assert (read(model, ROWS, sizes, ranking="binary") == sizes.values).all()


def test_an_altered_text_is_explained_by_its_own_words_and_padded_with_zeros():
    model, tokenizer = tiny_bert()
    lig = LayerIntegratedGradients(
        lambda ids, mask: model(ids, attention_mask=mask).logits, model.bert.embeddings
    )
    explainer, options = partial(lig.attribute, n_steps=2), {"tokenizer": tokenizer, "target": 1}
    seen, altered = [], ["dullness cats", "fun"]

    @attribution.metric(higher_is_better=True)
    def swap(case):
        seen.append(case.explain(altered))
        return case.output()

    attribution.evaluate(model, ["a film", "fun"], {"a": explainer}, metrics=swap, **options)
    np.testing.assert_allclose(seen[0], read(model, altered, explainer, **options))
    assert seen[1][1, 0] > 0 == seen[1][1, 1]


def test_shap_values_that_do_not_add_up_to_the_model_get_a_warning():
    model, other = (RandomForestClassifier(8, random_state=0).fit(X, y) for y in (Y, X["age"] > 0))
    three = LogisticRegression().fit(X, np.digitize(X["age"], [-0.5, 0.5]))
    explanation, rows = shap.LinearExplainer(three, X[:50])(X[:40]), X[:40]
    wrong = shap.TreeExplainer(other)
    for scored, form in [
        (model, wrong),
        (model, wrong(rows)[..., 1]),
        (three, explanation[..., 0]),
    ]:
        with pytest.warns(UserWarning, match="do not add up"):
            read(scored, rows, form)
    with warnings.catch_warnings(action="error"):
        read(three, rows, explanation)
        right = shap.TreeExplainer(model)(rows)
        for form in (right, right[..., 0]):
            read(model, rows, form)
        np.testing.assert_array_equal(
            read(model, rows, right[..., 1].abs), abs(right.values[..., 1])
        )
    with pytest.raises(TypeError, match="pass the explainer itself"):
        read(model, rows, wrong.shap_values)


def test_roar_warns_of_an_explanation_of_other_rows():
    model = LogisticRegression().fit(X, Y)
    backwards = shap.LinearExplainer(model, X[:50])(X[::-1])
    with pytest.warns(UserWarning, match="of other rows"):
        roar.roar(model, (X, Y), (X, Y), {"a": (backwards, backwards)}, fractions=[0.5], repeats=1)


def test_shap_of_other_raw_rows_is_not_taken_for_a_pipelines_encoded_ones():
    frame = X.iloc[:, :3].set_axis(list("abc"), axis=1)
    swap = ColumnTransformer([("last", StandardScaler(), ["c"])], remainder="passthrough")
    model = make_pipeline(swap, LogisticRegression()).fit(frame, Y)
    values, seen = np.tile([-3.0, 2, 1], (len(frame), 1)), []

    @attribution.metric(higher_is_better=True)
    def keep(case):
        seen.append(case.attributions[0].tolist())
        return np.zeros(len(frame))

    def read(data):
        explanation = shap.Explanation(values, data=data)
        attribution.evaluate(model, frame, {"a": explanation}, metrics=keep, target=1)
        return seen[-2]

    assert read(model[:-1].transform(frame)) == [2, 1, -3]
    with pytest.warns(UserWarning, match="other rows"):
        assert read(frame.to_numpy()[::-1]) == [-3, 2, 1]


def test_shap_values_without_a_sign_get_a_warning():
    model, sizes = LogisticRegression().fit(X, Y), shap.Explanation(abs(X).to_numpy())
    with pytest.warns(UserWarning, match="sizes without a sign"):
        attribution.evaluate(model, X, {"a": sizes}, metrics="sparseness")
