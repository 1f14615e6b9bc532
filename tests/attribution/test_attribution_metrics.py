"""The metrics against closed forms, SciPy and scikit-learn, on tables, images, series and text."""

from functools import partial
from itertools import combinations, permutations

import lightgbm
import numpy as np
import pandas as pd
import pytest
import shap
import torch
from captum.attr import InputXGradient, Saliency
from catboost import CatBoostClassifier
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from small_models import mlp, tiny_bert
from xgboost import XGBClassifier

import xai_metrics as xm
from xai_metrics import attribution, eraser
from xai_metrics.attribution import agreement, evaluate

X, A = np.random.default_rng(0).normal(size=(2, 24, 12))
W = np.random.default_rng(1).normal(size=12)
LINEAR = xm.Model(lambda x: np.asarray(x).reshape(len(x), -1) @ W, output="values")
CORRELATIONS = ["faithfulness_correlation", "sensitivity_n", "faithfulness_estimate"]
CORRELATIONS += ["monotonicity_correlation"]
TEXTS = ["the film is good", "bad", "a very dull film , not fun", "good fun cat", "what a bad cat"]


def samples(model, x, explanation, metric, options=None, **arguments):
    function = partial(getattr(attribution, metric), **options or {})
    result = evaluate(model, x, {"it": explanation}, metrics=function, **arguments)
    return result.results["it"][metric].samples


def assert_exact(scores):
    for name in CORRELATIONS:
        np.testing.assert_allclose(scores[name].samples, 1, err_msg=name)
    for name in ("infidelity", "completeness"):
        np.testing.assert_allclose(scores[name].samples, 0, atol=1e-9, err_msg=name)


@pytest.mark.parametrize(
    "shape, options",
    [
        ((12,), {}),
        ((12,), {"groups": [0, 0, 1, 2, 3, 3, 3, 4, 5, 6, 7, 8]}),
        ((12,), {"mask": np.random.default_rng(2).random((24, 12)) < 0.8, "batch_size": 7}),
        ((2, 2, 3), {"groups": attribution.patch_groups((2, 3))}),
        ((6, 2), {"groups": attribution.window_groups((24, 6, 2), 2, time_axis=1)}),
    ],
)
def test_a_linear_models_exact_attributions_are_perfect(shape, options):
    x, exact = X.reshape(-1, *shape), (X * W).reshape(-1, *shape)
    assert_exact(evaluate(LINEAR, x, {"exact": exact}, fill=0, **options).results["exact"])


def test_exact_attributions_of_two_inputs_and_of_words_are_perfect():
    model = xm.Model(lambda a, b: np.hstack([a, b]) @ W, output="values")
    inputs, exact = (tuple(np.hsplit(each, [5])) for each in (X, X * W))
    assert_exact(evaluate(model, inputs, {"exact": exact}, fill=0).results["exact"])

    words = CountVectorizer(token_pattern=r"\S+")
    reader = make_pipeline(words, LogisticRegression()).fit(TEXTS, [1, 0, 0, 1, 0])
    worth = dict(zip(words.get_feature_names_out(), np.sin(np.arange(99)), strict=False))
    reader[-1].coef_[0] = list(worth.values())
    texts = [text for text in TEXTS if " " in text]
    exact = [[worth[word] for word in text.split()] for text in texts]
    model = xm.Model(reader, output="logits")
    assert_exact(evaluate(model, texts, {"exact": exact}, ranking="binary").results["exact"])


def test_the_correlation_of_a_transformer_equals_a_plain_loop_at_any_padding():
    (model, tokenizer), rng, expected = tiny_bert(), np.random.default_rng(0), []
    maps = [rng.normal(size=len(text.split())) for text in TEXTS]
    for words, scores in zip(map(str.split, TEXTS), maps, strict=True):
        pairs = list(combinations(range(len(words)), 2)) if len(words) > 2 else []
        kept = [" ".join(np.delete(words, pair)) for pair in pairs]
        with torch.no_grad():
            logits = [model(**tokenizer(t, return_tensors="pt")).logits[0, 1] for t in kept]
        sums = [scores[list(pair)].sum() for pair in pairs]
        expected.append(stats.spearmanr(sums, -np.array(logits))[0] if pairs else np.nan)
    options = {"k": 2, "correlation": "spearman"}
    run = partial(samples, model, TEXTS, maps, "faithfulness_correlation", tokenizer=tokenizer)
    np.testing.assert_allclose(run(options, target=1), expected)
    few = {"k": 2, "n_subsets": 4}  # drawn at random
    alone = run(few, target=1)
    together = samples(
        model, TEXTS[:1], maps[:1], "faithfulness_correlation", few, tokenizer=tokenizer, target=1
    )
    np.testing.assert_allclose(alone[:1], together)


def test_equal_rows_get_other_subsets_so_that_the_interval_holds_their_luck():
    rows, maps = np.ones((400, 12)), np.tile(A[0], (400, 1))
    run = partial(samples, LINEAR, metric="faithfulness_correlation", fill=0)
    every = run(rows[:1], maps[:1], options={"k": 4, "n_subsets": 495})[0]
    drawn = run(rows, maps, options={"k": 4})
    assert every == pytest.approx(stats.pearsonr(A[0], W)[0])
    assert drawn.std() > 0.03 and drawn.mean() == pytest.approx(every, abs=0.02)


@pytest.mark.parametrize("metric", CORRELATIONS)
def test_a_constant_map_is_undefined_and_sizes_meet_sizes(metric):
    assert np.isnan(samples(LINEAR, X, np.full(X.shape, 0.1), metric)).all()
    if metric == "faithfulness_estimate":
        assert np.isnan(samples(LINEAR, X, np.full(X.shape, 0.1), metric, {"step": 5})).all()
        found = samples(LINEAR, X, abs(X * W), metric, fill=0, ranking="absolute")
        np.testing.assert_allclose(found, 1)


def test_tree_shap_is_read_on_the_log_odds_that_it_explains():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 4)), columns=list("abcd"))
    stumps = lightgbm.LGBMClassifier(n_estimators=20, max_depth=1, verbose=-1, n_jobs=1)
    stumps.fit(frame, frame.sum(axis=1) > 0)
    baseline = frame[:1]
    explainer = {"SHAP": shap.TreeExplainer(stumps, baseline)}
    run = partial(evaluate, inputs=frame[1:30], explanations=explainer, fill=baseline.iloc[0])
    chosen = ["infidelity", "completeness"]
    on_logits = run(xm.Model(stumps, output="logits"), metrics=chosen)
    assert all(score.value < 1e-6 for score in on_logits.results["SHAP"].values())
    assert not any("log-odds" in line for line in on_logits.summary())
    assert any("log-odds" in line for line in run(stumps, metrics=chosen).summary())


@pytest.mark.parametrize("make", [SVC, LogisticRegression])
def test_flip_rate_follows_the_models_own_decision(make):
    model = make().fit(X, np.where(X @ W > 0, "yes", "no"))
    maps = X * W * np.sign(X @ W)[:, None]
    top = np.argsort(-maps)[:, :2]
    cut = X.copy()
    np.put_along_axis(cut, top, X.mean(axis=0)[top], axis=1)
    expected = model.predict(cut) != model.predict(X)
    assert 0 < expected.mean() < 1
    np.testing.assert_array_equal(samples(model, X, maps, "flip_rate", {"k": 2}), expected)
    if make is SVC:  # it gives no probability
        assert "flip_rate" in evaluate(model, X, {"a": A}).results["a"]


def test_flip_rate_of_text_and_of_a_multilabel_model():
    model, tokenizer = tiny_bert()

    def decide(texts):
        with torch.no_grad():
            return [model(**tokenizer(t, return_tensors="pt")).logits.argmax() for t in texts]

    first_word = [-np.arange(len(text.split())) for text in TEXTS]
    expected = np.not_equal(decide(TEXTS), decide([t.partition(" ")[2] for t in TEXTS]))
    found = samples(model, TEXTS, first_word, "flip_rate", {"k": 1}, tokenizer=tokenizer)
    np.testing.assert_array_equal(found, expected)

    labels, x = xm.Model(lambda x: x - 1.0, output="logits"), np.array([[3.0, 2], [0.5, 0]])
    found = samples(labels, x, x, "flip_rate", {"k": 1}, fill=0, multilabel=True)
    assert found.tolist() == [1, 0]


def test_noise_is_scaled_per_column_and_leaves_categories_valid():
    rng, seen = np.random.default_rng(0), []
    frame = pd.DataFrame(
        {
            "salary": rng.normal(5e4, 1e4, 200),
            "rate": np.where(rng.random(200) < 0.2, np.nan, rng.random(200)),
            "age": pd.array([None, *rng.integers(20, 70, 199)], dtype="Int64"),
            "job": pd.Categorical(rng.choice(list("abc"), 200)),
            "region": rng.integers(0, 5, 200),
            "owner": rng.random(200) < 0.5,
        }
    )
    model = lightgbm.LGBMClassifier(n_estimators=3, verbose=-1, n_jobs=1)
    model.fit(frame, frame["salary"] > 5e4, categorical_feature=["job", "region"])

    def spy(model, x, target):
        seen.append(x)
        return np.ones(x.shape)

    samples(model, frame, spy, "max_sensitivity", {"radius": 0.5, "n_draws": 2})
    for moved in seen[1:]:
        pd.testing.assert_frame_equal(moved.iloc[:, 3:], frame.iloc[:, 3:])
        pd.testing.assert_frame_equal(moved.isna(), frame.isna())
        before, after = (each.iloc[:, :3].astype(float) for each in (frame, moved))
        shares = (after - before).abs().max() / before.std(ddof=0)
        assert ((shares > 0.45) & (shares <= 0.5 + 1e-6)).all()
    assert len(seen) == 3


def test_neighbours_of_sparse_rows_stay_sparse_and_of_pixels_leave_the_input_alone():
    x = sparse.csr_matrix(X * (A > 0))

    def support(model, x, target):
        return (x != 0).toarray().astype(float)

    model = xm.Model(lambda x: x @ W, output="values")
    assert not samples(model, x, support, "max_sensitivity").any()
    pixels = np.random.default_rng(0).integers(0, 256, (4, 3, 2, 2), dtype=np.uint8)
    itself = samples(LINEAR, pixels, lambda model, x, target: x, "local_lipschitz")
    np.testing.assert_allclose(itself, 1)


def test_fresh_noise_has_the_sensitivity_root_two_and_a_blank_map_none():
    def fresh(model, x, target):
        return np.random.normal(size=x.shape)  # noqa: NPY002

    x, model = np.tile(X, 50), xm.Model(lambda x: x[:, 0], output="values")
    assert samples(model, x, fresh, "average_sensitivity").mean() == pytest.approx(2**0.5, abs=0.03)
    assert np.isnan(samples(model, x, lambda model, x, target: 0 * x, "max_sensitivity")).all()


@pytest.mark.parametrize("metric", ["parameter_randomization", "efficient_randomization"])
def test_sanity_checks_refuse_what_would_be_compared_with_itself(metric):
    model = mlp()
    bound = Saliency(model)
    closure = {"closure": lambda model, x, target: bound.attribute(x, target)}
    for explanations, reason in [
        ({"stored": A}, "not stored attributions"),
        ({"bound": bound}, "tied to one model"),
        (closure, "called the original model"),
    ]:
        with pytest.raises(ValueError, match=reason):
            evaluate(model, X, explanations, metrics=metric)
        result = evaluate(
            model, X[:3], {k: v[:3] if k == "stored" else v for k, v in explanations.items()}
        )
        assert metric not in result.results["random"]
        assert any("parameter_randomization" in s and reason in s for s in result.summary())


def test_the_cascade_reaches_every_parameter_of_a_transformer():
    (model, tokenizer), changed = tiny_bert(), []
    for parameter in model.parameters():
        parameter.data += 0.01  # as if trained, so that no bias or scale is at its first value
    original = {name: value.clone() for name, value in model.named_parameters()}

    def explainer(model, x, target):
        changed.append({k for k, v in model.named_parameters() if not v.equal(original[k])})
        options = {"tokenizer": tokenizer, "target": target, "progress": False}
        return eraser.explain_words(model, x, method="gradient", **options)

    check = partial(attribution.parameter_randomization, steps=4)
    result = evaluate(model, TEXTS[2:], {"g": explainer}, metrics=check, tokenizer=tokenizer)
    none, every, *steps = changed
    assert not none and every == set(original)
    assert "classifier.weight" in steps[0] and steps[0] < steps[1] < steps[2] < every
    assert len(result.results["g"]["parameter_randomization"].curve) == 4
    assert all(value.equal(original[name]) for name, value in model.named_parameters())


def test_a_model_without_layers_is_checked_against_one_of_shuffled_labels():
    model, blank = (LogisticRegression().fit(X, y > 0) for y in (X @ W, A[:, 0]))
    options = {"randomized_model": blank}
    found = samples(
        model, X, lambda model, x, target: model.coef_[0], "parameter_randomization", options
    )
    np.testing.assert_allclose(found, stats.spearmanr(abs(model.coef_[0]), abs(blank.coef_[0]))[0])


def test_the_other_class_is_never_the_target_and_any_of_the_rest():
    asked = []

    def spy(model, x, target):
        asked.append(target.numpy())
        return InputXGradient(model).attribute(x.requires_grad_(), target)

    samples(mlp(classes=4), np.tile(X, (4, 1)), spy, "random_logit", target=2)
    assert set(asked[0]) == {2} and set(asked[1]) == {0, 1, 3}


@given(st.integers(0, 999))
def test_localization_equals_scikit_learn_and_the_mean_over_tie_orders(seed):
    rng = np.random.default_rng(seed)
    maps, marked = rng.integers(-1, 2, (1, 5)), rng.permutation([1, 1, 0, 0, 0])
    chosen = ["localization_auc", "pointing_game", "rank_accuracy"]
    scores = evaluate(None, None, {"a": maps}, regions=marked, metrics=chosen).results["a"]
    orders = [sorted(order, key=lambda j: -maps[0, j]) for order in permutations(range(5))]
    hits = [np.mean([marked[order[:k]].mean() for order in orders]) for k in (1, 2)]
    expected = [roc_auc_score(marked, maps[0]), *hits]
    np.testing.assert_allclose([score.value for score in scores.values()], expected)


@pytest.mark.parametrize("last", [False, True])
def test_boxes_and_every_form_of_mask_agree(last):
    maps = np.random.default_rng(0).normal(size=(3, 3, 6, 8))
    masks = np.zeros((3, 6, 8), bool)
    masks[0, 1:3, 2:7] = masks[1, :2, :2] = masks[1, 4:, 5:] = True
    boxes = [[(2, 1, 7, 3)], torch.tensor([[0, 0, 2.2, 1.9], [5, 4, 8, 6]]), []]
    pooled = abs(maps.sum(axis=1))
    expected = (pooled * masks).sum(axis=(1, 2)) / pooled.sum(axis=(1, 2))
    expected[2] = np.nan
    maps, lifted = (np.moveaxis(maps, 1, 3), masks[..., None]) if last else (maps, masks[:, None])
    for regions in (masks, lifted, list(masks), torch.tensor(masks), boxes):
        found = samples(None, None, maps, "mass_accuracy", regions=regions, batch_size=2)
        np.testing.assert_allclose(found, expected)
    assert samples(None, None, maps, "mass_accuracy", regions=masks[0])[0] == found[0]


@pytest.mark.parametrize(
    "regions, message",
    [
        (np.ones((3, 5, 5)), "shaped like a row"),
        (np.ones((2, 6, 8)), "must have 3 rows"),
        (np.full((3, 6, 8), 0.5), "mask of booleans"),
        ([(0, 0, 9, 2)] * 3, "8 wide and 6 high"),
        ([(0.1, 0.1, 0.5, 0.5)] * 3, "in the pixels"),
        (["age"], "not columns"),
    ],
)
def test_regions_that_do_not_fit_are_refused(regions, message):
    with pytest.raises(ValueError, match=f"regions.*{message}"):
        samples(None, None, np.ones((3, 3, 6, 8)), "pointing_game", regions=regions)


def test_regions_of_columns_words_and_steps():
    frame = pd.DataFrame(X[:2, :3], columns=list("abc"))
    maps = pd.DataFrame({"c": [1, 0], "a": [3, 1], "b": [0, 1]})
    assert samples(None, frame, maps, "mass_accuracy", regions=["a"]).tolist() == [0.75, 0.5]
    words = samples(
        None, ["a b c", "d"], [[1, -2, 1], [-1]], "rank_accuracy", regions=[[1, 1, 0], [1]]
    )
    assert words.tolist() == [0.5, 1]
    steps = samples(None, None, np.ones((2, 4, 3)), "focus", regions=np.eye(2, 4), time_axis=1)
    assert steps.tolist() == [0.25, 0.25]


def test_the_control_localizes_by_chance_whatever_the_groups():
    options = {"regions": np.arange(8) < 2, "groups": [0, 1, 2, 2, 2, 2, 2, 2]}
    result = evaluate(None, None, {"a": np.ones((4000, 8))}, metrics="pointing_game", **options)
    assert result.results["a"]["pointing_game"].value == 0.25
    # Two of three groups lie in the region.
    assert result.results["random"]["pointing_game"].value == pytest.approx(2 / 3, abs=0.03)


@given(st.integers(0, 999), st.integers(1, 4))
def test_agreement_is_the_mean_over_both_tie_orders(seed, k):
    a, b = np.random.default_rng(seed).integers(-2, 3, (2, 4))
    found = []
    for one in (np.array(sorted(p, key=lambda j: -abs(a[j]))) for p in permutations(range(4))):
        for two in (np.array(sorted(p, key=lambda j: -abs(b[j]))) for p in permutations(range(4))):
            alike = (np.sign(a) == np.sign(b))[one[:k]]
            both, level = np.isin(one[:k], two[:k]), one[:k] == two[:k]
            found.append([both, level, both & alike, level & alike])
    values = [score.value for score in agreement(a, b, k=k).values()]
    np.testing.assert_allclose(values[:4], np.mean(found, axis=(0, 2)))


@pytest.mark.parametrize("d", [9, 201])
def test_pairwise_agreement_counts_ties_half(d):
    a, b = np.random.default_rng(0).integers(0, 5, (2, 3, d))
    a[2] = 0
    signs = [np.sign(each[:, :, None] - each[:, None]) for each in (a, b)]
    expected = 0.5 + (signs[0] * signs[1]).sum(axis=(1, 2)) / (2 * d * (d - 1))
    np.testing.assert_allclose(agreement(a, b, k=1)["pairwise_rank_agreement"].samples, expected)


def test_agreement_matches_names_and_takes_texts():
    frame = pd.DataFrame(A, columns=list("abcdefghijkl"))
    explanation = shap.Explanation(A, np.zeros(24), feature_names=list(frame))
    assert {s.value for s in agreement(explanation, frame.iloc[:, ::-1], k=3).values()} == {1}
    with pytest.raises(ValueError, match="name each of the columns"):
        agreement(frame, frame.rename(columns={"a": "z"}), k=3)
    with pytest.raises(ValueError, match="several classes"):
        agreement(shap.Explanation(np.ones((24, 12, 2)), np.zeros((24, 2))), A, k=3)
    texts = agreement([[3, 2, 1], [1]], [[1, 2, 3], [1]], k=2)
    np.testing.assert_array_equal(texts["feature_agreement"].samples, [0.5, np.nan])


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("piped", [False, True])
def test_the_log_odds_of_xgboosts_and_catboosts_classifiers(classes, piped):
    y = np.argmax(X[:, :classes], axis=1)
    quiet = {"verbose": 0, "thread_count": 1, "allow_writing_files": False}
    for booster in (XGBClassifier(n_estimators=3, n_jobs=1), CatBoostClassifier(3, **quiet)):
        model = (make_pipeline(StandardScaler(), booster) if piped else booster).fit(X, y)

        @attribution.metric(higher_is_better=True)
        def logit(case, model=model):
            followed = model.predict_proba(X)[np.arange(24), case.target]
            np.testing.assert_allclose(case.output(scale="probability"), followed, rtol=1e-5)
            assert abs(case.output() - followed).max() > 0.05
            return case.output()

        evaluate(xm.Model(model, output="logits"), X, {"a": A}, metrics=logit)


@pytest.mark.parametrize("metric", ["flip_rate", "faithfulness_correlation"])
def test_reasons_for_the_other_class_and_a_fill_of_the_declined_get_a_warning(metric):
    x = np.random.default_rng(0).normal(size=(200, 12))
    model = LogisticRegression().fit(x, x @ W > 0)
    declined = x[~model.predict(x)]
    with pytest.warns(UserWarning, match="ranking='binary'"):
        samples(model, declined, declined * model.coef_, metric, reference=x)
    with pytest.warns(UserWarning, match="rows got the same decision"):
        samples(model, declined, declined * model.coef_, metric, ranking="binary")


def test_agreement_warns_of_explanations_of_other_rows():
    with pytest.warns(UserWarning, match="other rows"):
        scores = agreement(shap.Explanation(A, data=X), shap.Explanation(A, data=X[::-1]), k=3)
    assert any("other rows" in line for line in scores.summary())


def test_a_model_of_labels_says_how_it_read_the_sign_and_needs_0_and_1_to_turn_it():
    model = xm.Model(lambda x: np.where(x @ W > 0, 1, -1), output="labels")
    result = evaluate(model, X, {"a": X * W}, metrics="flip_rate")
    assert any("sign was not checked" in line for line in result.summary())
    with pytest.raises(ValueError, match="labels are 0 and 1"):
        evaluate(model, X, {"a": X * W}, metrics="flip_rate", ranking="binary")


def test_a_map_that_is_the_same_for_the_random_model_is_pointed_out():
    result = evaluate(
        mlp(), X, {"a": lambda model, x, target: x}, metrics="parameter_randomization"
    )
    assert any("['a'] gave the very same map" in line for line in result.summary())


def test_a_lead_in_every_row_is_significant_whatever_its_tail():
    lead = np.append(np.full(29, 0.1) + np.arange(29) / 100, 500)
    scores = {
        name: xm.Score.of("s", values, higher_is_better=True, rows="")
        for name, values in {"a": lead, "b": 0 * lead}.items()
    }
    result = xm.compare(scores)
    assert result.pairs["p_value"][0] == pytest.approx(stats.binomtest(30, 30).pvalue)
    assert result.pairs["caution"][0] == "rows that all score the same"
    assert any("rests on the signs" in line for line in result.summary())
