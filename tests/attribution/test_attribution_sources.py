"""Explainers of sources, Captum's results, pooling, and the picture."""

import copy
from functools import cache

import numpy as np
import pytest
import torch
import transformers as hf
from captum import attr
from language_models import ANSWERS, KINDS, QUESTIONS, SOURCES, plain_log_probability, tiny_lm
from small_models import tiny_bert

from xai_metrics import attribution, eraser
from xai_metrics.attribution import Prompts, explain_sources, plot_sources, pool_tokens

lm = cache(tiny_lm)


def one_row(tokenizer, **options):
    return Prompts(SOURCES[2:], QUESTIONS[2:], ANSWERS[2:], tokenizer=tokenizer, **options)


def by_source(tokenizer, values):
    """Sums over the tokens of `one_row`, found by tokenising ever longer contexts."""
    lead = int(tokenizer("a")["input_ids"][0] == tokenizer.bos_token_id)
    contexts = [" ".join(SOURCES[2][:n]) for n in range(6)]
    ends = lead + np.array([len(tokenizer.tokenize(context)) for context in contexts])
    return np.diff(np.cumsum([0, *values.tolist()])[ends])


def read_by_evaluate(model, prompts, explanation):
    seen = []

    @attribution.metric(higher_is_better=True)
    def look(case):
        seen.append(case.attributions[0])
        return [0]

    attribution.evaluate(model, prompts, {"a": explanation}, metrics=look)
    return seen[0]


@pytest.mark.parametrize("kind", KINDS)
def test_explainers_equal_plain_passes(kind):
    model, tokenizer = lm(kind)
    prompts, sources = one_row(tokenizer), SOURCES[2]
    contexts = [sources, *(sources[:i] + sources[i + 1 :] for i in range(5))]
    whole, *rest = (
        plain_log_probability(model, tokenizer, c, QUESTIONS[2], ANSWERS[2]) for c in contexts
    )
    (found,) = explain_sources(model, prompts, method="leave_one_out")
    assert found == pytest.approx(whole - np.array(rest), abs=1e-4)

    eager = type(model)._from_config(copy.deepcopy(model.config), attn_implementation="eager")
    eager.eval().load_state_dict(model.state_dict())
    ids, apart = tokenizer(prompts.text(0))["input_ids"], model.config.is_encoder_decoder
    answer = tokenizer(ANSWERS[2], add_special_tokens=False)["input_ids"]
    vectors = eager.get_input_embeddings()(torch.tensor([ids if apart else ids + answer[:-1]]))
    labels = {"labels": torch.tensor([tokenizer(ANSWERS[2])["input_ids"][:-1]])} if apart else {}
    output = eager(inputs_embeds=vectors, output_attentions=True, **labels)
    last = slice(-len(answer), None)
    total = output.logits[0, last].log_softmax(dim=1)[range(len(answer)), answer].sum()
    slopes = torch.autograd.grad(total, vectors)[0][0].norm(dim=1)
    paid = torch.cat(output.cross_attentions if apart else output.attentions)[:, :, last]
    for method, values in [("gradient", slopes), ("attention", paid.mean(dim=(0, 1, 2)))]:
        (found,) = explain_sources(model, prompts, method=method)
        assert found == pytest.approx(by_source(tokenizer, values), rel=1e-3), method


def test_the_surrogate_of_a_row_depends_on_the_seed_alone():
    model, tokenizer = lm("gpt2")
    prompts = Prompts(SOURCES, QUESTIONS, ANSWERS, tokenizer=tokenizer)
    together = explain_sources(model, prompts, n_subsets=8)
    assert list(map(len, together)) == [4, 1, 5]
    (alone,) = explain_sources(model, prompts[2], n_subsets=8, batch_size=1)
    assert alone == pytest.approx(together[2], abs=1e-3)
    assert alone != pytest.approx(explain_sources(model, prompts[2], n_subsets=8, seed=1)[0])
    (single,) = explain_sources(model, prompts[1], method="leave_one_out")
    assert together[1] == pytest.approx(single, rel=0.02)


def test_similarity_is_to_the_span():
    model, tokenizer = lm("gpt2")
    answers, found = [" It snows, and the car is blue."], []
    for span in ("snows", "blue"):
        prompts = Prompts(SOURCES[2:], ["?"], answers, tokenizer=tokenizer, spans=[span])
        found.append(explain_sources(model, prompts, method="similarity")[0].argmax())
    assert found == [4, 1]
    vectors = [[1, 0], [2, 0], [0, 1], [1, 1], [-1, 0], [0, 0]]
    (own,) = explain_sources(model, prompts, method="similarity", embed=lambda texts: vectors)
    assert own == pytest.approx([1, 0, 0.5**0.5, -1, 0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "lime"}, "method"),
        ({"method": "attention"}, "needs a Hugging Face model"),
        ({"n_subsets": 1}, "n_subsets"),
        ({"embed": len}, "embed goes with"),
        ({"target": 1}, "target"),
    ],
)
def test_bad_options_are_refused_by_name(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        explain_sources(lambda prompts, answers: [-1], one_row(None), **options)


def test_captums_ablation_of_sources_is_leave_one_out():
    model, tokenizer = lm("gpt2")

    def text(question, *sources):
        return f"{' '.join(filter(None, sources))}\n\n{question}"

    ablation = attr.LLMAttribution(attr.FeatureAblation(model), tokenizer)
    given = attr.TextTemplateInput(text, [QUESTIONS[2], *SOURCES[2]])
    result = ablation.attribute(given, target=ANSWERS[2], use_cached_outputs=False)
    for prompts in (one_row(tokenizer), one_row(tokenizer, spans=["blue"])):
        (ours,) = explain_sources(model, prompts, method="leave_one_out")
        for explanation in ([result], result, lambda model, prompts, target: [result]):
            assert read_by_evaluate(model, prompts, explanation) == pytest.approx(ours, abs=1e-4)
    assert plot_sources(prompts, {"Captum": [result]}).axes

    for inputs, explanation, message in [
        (
            Prompts(SOURCES[2:], ["?"], [" It is"], tokenizer=tokenizer),
            result,
            "explains the answer",
        ),
        (Prompts(SOURCES[:1], ["?"], ANSWERS[2:], tokenizer=tokenizer), result, "lacks the source"),
        (prompts, [result] * 2, "must have 1 rows"),
        (prompts, ablation, "the results of Captum's LLMAttribution"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            eraser.faithfulness(model, inputs, explanation)


@pytest.mark.parametrize("skipped", [None, [1]])
def test_captums_tokens_are_summed_into_sources(skipped):
    model, tokenizer = lm("gemma2")
    prompts, layer = (
        one_row(tokenizer),
        attr.LayerGradientXActivation(model, model.model.embed_tokens),
    )
    given = attr.TextTokenInput(prompts.text(0), tokenizer, skip_tokens=skipped)
    method = attr.LLMGradientAttribution(layer, tokenizer)
    result = method.attribute(given, target=ANSWERS[2])
    values = np.concatenate([[0] * bool(skipped), result.seq_attr.detach()])
    found = read_by_evaluate(model, prompts, [result])
    assert found == pytest.approx(by_source(tokenizer, values), abs=1e-5)


def test_tokens_of_the_question_and_the_template_belong_to_no_source():
    tokenizer = lm("gemma2")[1]
    template = [
        {"role": "system", "content": "a a"},
        {"role": "user", "content": "{context}{question}"},
    ]
    prompts = Prompts([[" a", "", "a a", "a"]], ["\na"], tokenizer=tokenizer, template=template)
    tokens = tokenizer.tokenize(prompts.text(0))
    first = len(tokenizer.tokenize(prompts.text(0).partition("[user]")[0] + "[user]"))
    assert tokens[first : first + 5] == ["Ġa", "Ġ", "Ġa", "Ġa", "Ġa"]
    (found,) = pool_tokens([np.arange(len(tokens)) - first + 1], prompts)
    assert found.tolist() == [1, 0, 3 + 4, 5]


@pytest.mark.parametrize("side", ["left", "right"])
def test_pool_tokens_follows_the_tokenizers_word_ids(side):
    tokenizer, texts, queries = tiny_bert()[1], ["cats sat badly", "fun"], ["what ?", "a"]
    tokenizer.padding_side = side
    encoded = tokenizer(queries, texts, padding=True)
    values = np.random.default_rng(0).normal(size=np.shape(encoded["input_ids"]))
    for how in ("sum", "mean", "max"):
        found = pool_tokens(
            torch.tensor(values), texts, tokenizer=tokenizer, queries=queries, how=how
        )
        for i, row in enumerate(found):
            owners = np.where(np.equal(encoded.sequence_ids(i), 1), encoded.word_ids(i), None)
            words = range(len(texts[i].split()))
            assert row == pytest.approx([getattr(np, how)(values[i, owners == w]) for w in words])
    with pytest.raises(ValueError, match=r"attributions\[0\].*7 tokens"):
        pool_tokens(values, texts, tokenizer=tokenizer)


def test_attention_of_words_is_that_of_the_classifying_token():
    (bert, pieces), (gpt2, pairs) = tiny_bert(), lm("gpt2")
    decoder = hf.GPT2ForSequenceClassification(copy.deepcopy(gpt2.config)).eval()
    for model, tokenizer, place in [(bert, pieces, 0), (decoder, pairs, -1)]:
        (found,) = eraser.explain_words(
            model, ["cats sat"], method="attention", tokenizer=tokenizer
        )
        assert model.config._attn_implementation == "sdpa"
        model.set_attn_implementation("eager")
        encoded = tokenizer("cats sat", return_tensors="pt")
        paid = torch.cat(model(**encoded, output_attentions=True).attentions).mean(dim=(0, 1))
        owners = np.array(encoded.word_ids())
        expected = [paid[place].detach().numpy()[owners == word].sum() for word in (0, 1)]
        assert found == pytest.approx(expected, rel=1e-5)


def test_the_picture_draws_users_text_as_it_is():
    odd = [r"$\frac{$ costs $5", "<b>_x</b> " + "long" * 40, ""]
    prompts = Prompts([odd, []], ["$a$?", ""], [r"$\nonsense$", "none"], tokenizer=None)
    figure = plot_sources(prompts, {"$m$": [[1, -1, 0], []]})
    figure.canvas.draw()
    texts = {each.get_text(): each for each in figure.axes[0].texts}
    assert {r"$\frac{$", "<b>_x</b>", "$a$?", r"$\nonsense$", "$m$"} <= texts.keys()
    assert all(figure.bbox.contains(*each.get_window_extent().max) for each in texts.values())
    red, blue = (figure.axes[0].patches[i].get_facecolor() for i in (0, -1))
    assert red[0] > red[2] and blue[2] > blue[0]
    with pytest.raises(ValueError, match="3 sources, got 2"):
        plot_sources(prompts, {"a": [[1, 2], []]})


def test_the_picture_says_how_large_its_darkest_colour_is():
    prompts = Prompts([["a", "b"]], ["?"], ["!"], tokenizer=None)
    figure = plot_sources(prompts, {"m": [[0.001, -0.002]]})
    assert "m (darkest: 0.002)" in " ".join(each.get_text() for each in figure.axes[0].texts)


def test_captums_results_in_the_wrong_order_or_place_are_refused_for_that():
    prompts = Prompts([["a", "b"]], ["?"], ["c"], tokenizer=None)
    result = attr.LLMAttributionResult(
        input_tokens=["b", "a"], output_tokens=["c"], seq_attr=[1, 2]
    )
    with pytest.raises(ValueError, match="in the order of the prompts"):
        plot_sources(prompts, {"Captum": [result]})
    with pytest.raises(TypeError, match="as they are"):
        pool_tokens([result], prompts)
