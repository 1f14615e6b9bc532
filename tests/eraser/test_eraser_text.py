import math
from functools import partial

import numpy as np
import pytest
import torch
from captum.attr import LayerIntegratedGradients
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from small_models import tiny_bert

from xai_metrics import eraser
from xai_metrics.eraser import explain_words, faithfulness

TEXTS = ["the film is not good", "cats sat badly, very dullness zebra !", "fun", "a bad  bad film"]
MODEL, TOKENIZER = tiny_bert()


def per_word(texts=TEXTS):
    rng = np.random.default_rng(0)
    return [rng.normal(size=len(text.split())) for text in texts]


def table(scores):
    return np.array([score.samples for score in scores.values()])


def probabilities(*segments, model=MODEL):
    with torch.no_grad():
        return model(**TOKENIZER(*segments, return_tensors="pt")).logits.softmax(1)[0].numpy()


def retyped(text, scores, percent, stand_in, query=()):
    """The two falls, from strings typed without the words and tokenized afresh."""
    words, before = text.split(), probabilities(*query, text)
    top = set(np.argsort(-scores)[: math.ceil(len(words) * percent / 100)])
    falls = []
    for keep in (False, True):
        kept = [word if (i in top) == keep else stand_in(word) for i, word in enumerate(words)]
        after = probabilities(*[[part] for part in (*query, " ".join(kept))])
        falls.append((before - after)[before.argmax()])
    return falls


@pytest.mark.parametrize("query", [(), ("what is the film ?",)])
@pytest.mark.parametrize("fill", ["auto", "mask"])
def test_whole_words_are_deleted_or_masked(fill, query):
    def stand_in(word):
        return " [MASK]" * len(TOKENIZER.tokenize(word)) * (fill == "mask")

    options = {"fill": fill, "fractions": [0.4], "queries": list(query * 4) or None}
    wanted = [retyped(t, a, 40, stand_in, query) for t, a in zip(TEXTS, per_word(), strict=True)]
    for inputs in (tuple(TEXTS), [text.split() for text in TEXTS]):
        scores = faithfulness(MODEL, inputs, per_word(), tokenizer=TOKENIZER, **options)
        np.testing.assert_allclose(table(scores).T, wanted, atol=1e-9)


@pytest.mark.parametrize("fill", ["delete", "mask"])
def test_padding_and_batch_size_do_not_move_a_score(fill):
    plain = TOKENIZER(TEXTS)
    ragged = [np.random.default_rng(0).integers(-3, 0, len(ids)) for ids in plain["input_ids"]]
    score = partial(faithfulness, MODEL, tokenizer=TOKENIZER, fill=fill, control=True)
    wanted = score(plain, ragged)
    for width, side, batch_size in [(21, "right", None), (64, "right", 1), (64, "left", 3)]:
        options = {"padding": "max_length", "max_length": width, "padding_side": side}
        padded = TOKENIZER(TEXTS, return_tensors="pt", **options)
        dense = np.zeros((4, width))  # larger than every real attribution
        dense[padded["attention_mask"] == 1] = np.concatenate(ragged)
        for attributions in (dense, ragged):
            scores = score(padded, attributions, batch_size=batch_size)
            np.testing.assert_allclose(table(scores), table(wanted), atol=1e-12)
            assert scores["sufficiency"].rows == wanted["sufficiency"].rows


def test_special_tokens_stay_and_the_unknown_token_may_go():
    calls = []

    def model(input_ids, **_):
        calls.extend(input_ids.tolist())
        return {"logits": torch.zeros(len(input_ids), 3)}

    encoded = TOKENIZER(["zebra film"], padding="max_length", max_length=6, return_tensors="pt")
    faithfulness(model, encoded, [[9, 2, 1, 9, 9, 9]], fractions=[0.5])
    film = TOKENIZER.convert_tokens_to_ids("film")
    assert sorted(calls) == [[2, 1, 3], [2, 1, film, 3], [2, film, 3]]
    with pytest.raises(ValueError, match="special tokens"):
        faithfulness(model, dict(encoded), "random")


def test_word_ids_serve_as_groups_of_tokens():
    texts = ["cats sat badly", "dullness is not fun"]
    encoded = TOKENIZER(texts, padding=True, return_tensors="pt")
    groups = [encoded.word_ids(i) for i in range(2)]
    words = np.array([[3.0, 1, 2, 0], [1, 4, 2, 3]])
    wanted = faithfulness(MODEL, texts, [words[0, :3], words[1]], tokenizer=TOKENIZER)
    np.testing.assert_allclose(
        table(faithfulness(MODEL, encoded, words, groups=groups)), table(wanted)
    )


def test_text_past_the_models_length_is_reported_and_not_ranked():
    model, texts = tiny_bert(positions=6)[0], ["fun film", "the film is not good !"]
    with pytest.warns(UserWarning, match="1 of 2 texts were cut"):
        long = faithfulness(model, texts, [[1, 2], [1, 2, 3, 4, 9, 9]], tokenizer=TOKENIZER)
    short = faithfulness(
        model, ["fun film", "the film is not"], [[1, 2], [1, 2, 3, 4]], tokenizer=TOKENIZER
    )
    np.testing.assert_allclose(table(long), table(short))
    assert long["sufficiency"].details["truncated_rows"] == [1] and "cut" in long.summary()[0]
    with pytest.raises(ValueError, match="8 tokens, but the model reads 6"):
        faithfulness(model, TOKENIZER(texts), "random")


def test_an_empty_text_is_undefined():
    scores = faithfulness(MODEL, ["", "fun film"], [[], [1, 2]], tokenizer=TOKENIZER)
    assert np.isnan(table(scores)).tolist() == [[True, False]] * 2


def test_deleting_every_token_is_undefined():
    encoded = TOKENIZER(["fun", "fun film"], add_special_tokens=False)
    for batch_size in (1, None):
        scores = faithfulness(MODEL, encoded, "random", batch_size=batch_size)
        assert np.isnan(table(scores)).tolist() == [[True, False], [False, False]]
        assert any("leaves no token" in line for line in scores.summary())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"attributions": [row[:-1] for row in per_word()]}, r"attributions\[0\].*5 words, got 4"),
        ({"attributions": [row * np.nan for row in per_word()]}, "finite"),
        ({"attributions": per_word()[:3]}, "4 rows"),
        ({"tokenizer": None}, "tokenizer"),
        ({"fill": "mean"}, "fill"),
        ({"queries": ["why"]}, "queries"),
        ({"inputs": [*TEXTS[:3], None]}, r"inputs\[3\]"),
        ({"target": "happy"}, "target"),
    ],
)
def test_bad_text_input_is_refused(changes, message):
    arguments = {"inputs": TEXTS, "attributions": per_word(), "tokenizer": TOKENIZER}
    with pytest.raises((ValueError, TypeError), match=message):
        faithfulness(MODEL, **arguments | changes)


def test_a_saved_model_brings_its_tokenizer_and_a_loader_may_yield_texts(tmp_path):
    MODEL.save_pretrained(tmp_path), TOKENIZER.save_pretrained(tmp_path)
    model = type(MODEL).from_pretrained(tmp_path).double().train()
    loader = torch.utils.data.DataLoader([(text, 0) for text in TEXTS], 3)
    wanted = faithfulness(MODEL, TEXTS, per_word(), tokenizer=TOKENIZER, target=1)
    found = faithfulness(model, loader, per_word(), target="LABEL_1")
    np.testing.assert_allclose(table(found), table(wanted), atol=1e-6)


def test_a_pipeline_that_reads_strings():
    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(TEXTS, [0, 0, 1, 1])
    scores = faithfulness(model, ["not fun film"], [[3, 1, 2]], fractions=[0.5], target=0)
    before, removed, kept = model.predict_proba(["not fun film", "fun", "not film"])[:, 0]
    np.testing.assert_allclose(table(scores)[:, 0], [before - removed, before - kept])


def test_a_captum_layer_explainer_is_summed_over_embeddings_and_pieces():
    lig = LayerIntegratedGradients(
        lambda ids, mask: MODEL(ids, attention_mask=mask).logits, MODEL.bert.embeddings
    )
    encoded = TOKENIZER(["cats sat badly"], return_tensors="pt")
    extra = (encoded["attention_mask"],)
    a = lig.attribute(encoded["input_ids"], target=1, additional_forward_args=extra).sum(-1)[0]
    score = partial(faithfulness, MODEL, tokenizer=TOKENIZER, target=1)
    np.testing.assert_allclose(table(score(encoded, lig)), table(score(encoded, a[None])))
    words = [[a[1:3].sum(), a[3], a[4:6].sum()]]
    np.testing.assert_allclose(
        table(score(["cats sat badly"], lig)), table(score(["cats sat badly"], words))
    )


def log_odds(text):
    return np.diff(np.log(probabilities(text)))[0]


def test_explain_words_against_retyped_texts():
    explain = partial(explain_words, MODEL, ["cats sat"], tokenizer=TOKENIZER, target=1)
    whole, blank = log_odds("cats sat"), log_odds("[MASK] [MASK] [MASK]")
    occluded = [whole - log_odds("[MASK] [MASK] sat"), whole - log_odds("cats [MASK]")]
    np.testing.assert_allclose(explain(method="occlusion")[0], occluded, atol=1e-5)
    assert explain(steps=64)[0].sum() == pytest.approx(whole - blank, abs=1e-3)
    vectors = MODEL.get_input_embeddings()(torch.tensor([TOKENIZER.encode("cats sat")]))
    (gradient,) = torch.autograd.grad(MODEL(inputs_embeds=vectors).logits.diff().sum(), vectors)
    sizes = gradient.norm(dim=-1)[0].numpy()
    np.testing.assert_allclose(explain(method="gradient")[0], [sizes[1:3].sum(), sizes[3]])
    assert all(p.grad is None for p in MODEL.parameters())


def test_explain_words_can_stand_in_for_attributions():
    explain = partial(explain_words, MODEL, tokenizer=TOKENIZER, method="occlusion")
    found, wanted = (
        faithfulness(MODEL, TEXTS, a, tokenizer=TOKENIZER) for a in (explain, explain(TEXTS))
    )
    np.testing.assert_allclose(table(found), table(wanted))


def test_the_evaluator_takes_a_hugging_face_model_and_spares_special_tokens():
    encoded = TOKENIZER(TEXTS[:2], padding=True, return_tensors="pt")
    a = np.random.default_rng(0).normal(size=encoded["input_ids"].shape)
    found = eraser.Evaluator(MODEL).evaluate(encoded, {"input_ids": a})
    wanted = faithfulness(MODEL, encoded, a, fill="zero")
    np.testing.assert_allclose([scores for scores, _ in found.values()], table(wanted), atol=1e-7)


def test_words_are_drawn_as_text():
    figure = eraser.plot_words(["costs $5^$ \\bad"], {"$x^$": [[0, -1, 1]]})
    figure.canvas.draw()
    _, _, against, support = (text.get_bbox_patch() for text in figure.axes[0].texts)
    assert against.get_facecolor()[2] > against.get_facecolor()[0]
    assert support.get_facecolor()[0] > support.get_facecolor()[2]


def test_white_space_reaches_the_model_as_it_was():
    seen = []

    def model(texts):
        seen.extend(texts)
        return np.ones((len(texts), 2)) * [0.2, 0.8]

    faithfulness(model, ["a  b c\nAnswer:\td "], [[1, 5, 0, 4, 0]], fractions=[0.4])
    assert seen == ["a  b c\nAnswer:\td ", "a  c\n\td ", "  b\nAnswer:\t"]


def test_the_areas_of_a_tokenizer_without_special_tokens_are_defined():
    encoded = TOKENIZER(["fun film"], add_special_tokens=False)
    options = {"areas": True, "steps": 2, "target": 1}
    area = faithfulness(MODEL, encoded, [[2, 1]], tokenizer=TOKENIZER, **options)["deletion_area"]
    ids = encoded["input_ids"][0]
    p = [MODEL(torch.tensor([row])).logits.softmax(1)[0, 1].item() for row in (ids, ids[1:], [0])]
    assert area.value == pytest.approx((p[0] + 2 * p[1] + p[2]) / 4)
    assert "stood for an empty text" in area.notes[0]
    without = faithfulness(MODEL, encoded, [[2, 1]], **options)["deletion_area"]
    assert without.n_undefined == 1 and "fill can be a token id" in without.notes[0]


def test_another_models_tokenizer_is_noticed():
    model = tiny_bert()[0]
    model.resize_token_embeddings(1000, mean_resizing=False)
    with pytest.warns(UserWarning, match="another model's tokenizer"):
        faithfulness(model, TEXTS, "random", tokenizer=TOKENIZER)
    model.resize_token_embeddings(8)
    with pytest.raises(ValueError, match="tokenizer is not the model's"):
        faithfulness(model, TEXTS, "random", tokenizer=TOKENIZER)
