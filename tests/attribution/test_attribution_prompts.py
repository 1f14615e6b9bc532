"""Prompts: their text, their answers' log-probabilities, and the engine on them."""

import copy
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import compress

import numpy as np
import pandas as pd
import pytest
import torch
import transformers as hf
from language_models import (
    ANSWERS,
    KINDS,
    QUESTIONS,
    SOURCES,
    plain_log_probability,
    tiny_lm,
    token_log_probabilities,
)
from scipy.stats import spearmanr
from small_models import tiny_bert
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

import xai_metrics as xm
from xai_metrics import attribution, eraser
from xai_metrics.attribution import Prompts, evaluate, explain_sources

# One tokenizer serves the chat tests and the plain ones, so its chat template is often unused.
pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning:test_attribution_prompts", "ignore:The tokenizer's chat template"
)
lm = cache(tiny_lm)
SCORES = [[3.0, 1, 4, 2], [1.0], [2.0, 5, 1, 4, 3]]


def prompts_of(tokenizer, **options):
    return Prompts(SOURCES, QUESTIONS, ANSWERS, tokenizer=tokenizer, **options)


def plain_falls(model, tokenizer, top):
    """Each row's fall without its `top` sources of highest score."""
    falls = []
    for sources, question, answer, scores in zip(SOURCES, QUESTIONS, ANSWERS, SCORES, strict=True):
        kept = list(compress(sources, np.argsort(np.argsort(np.negative(scores))) >= top))
        plain = partial(plain_log_probability, model, tokenizer, question=question, answer=answer)
        falls.append(plain(sources) - plain(kept))
    return falls


def falls(model, prompts, top, **options):
    metric = partial(attribution.top_k_drop, k=top)
    result = evaluate(model, prompts, {"a": SCORES}, metrics=metric, **options)
    return result.results["a"]["top_k_drop"].samples


class Reader:
    """A function whose log-probability rises with each word that it knows."""

    def __init__(self, **weights):
        self.weights, self.seen = weights, []

    def __call__(self, prompts, answers):
        self.seen += prompts
        return [sum(self.weights.get(w, 0) for w in prompt.split()) - 99.0 for prompt in prompts]


def words(*texts):
    return Prompts(texts, ["?"] * len(texts), ["!"] * len(texts), tokenizer=None, split="words")


@pytest.mark.parametrize("kind", KINDS)
def test_log_probabilities_equal_a_plain_loop_at_any_batch_size_and_padding(kind):
    model, tokenizer = tiny_lm(kind)
    rows = zip(SOURCES, QUESTIONS, ANSWERS, strict=True)
    whole = [plain_log_probability(model, tokenizer, *row) for row in rows]
    expected = plain_falls(model, tokenizer, 2)
    assert max(map(abs, expected)) > 0.1
    for size, tokenizer.padding_side in [(1, "right"), (2, "left"), (None, "left")]:
        found = prompts_of(tokenizer).log_probabilities(model, batch_size=size)
        assert found == pytest.approx(whole, abs=1e-4)
        found = falls(model, prompts_of(tokenizer), 2, batch_size=size)
        assert found == pytest.approx(expected, abs=1e-4)


@pytest.mark.hub
@pytest.mark.parametrize(
    ("name", "auto"),
    [
        ("distilbert/distilgpt2", "AutoModelForCausalLM"),
        ("google/flan-t5-small", "AutoModelForSeq2SeqLM"),
    ],
)
def test_pretrained_models_equal_a_plain_loop(name, auto):
    try:
        model, tokenizer = (
            getattr(hf, auto).from_pretrained(name),
            hf.AutoTokenizer.from_pretrained(name),
        )
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    rows = zip(SOURCES, QUESTIONS, ANSWERS, strict=True)
    whole = [plain_log_probability(model, tokenizer, *row) for row in rows]
    for size, tokenizer.padding_side in [(1, "right"), (2, "left"), (None, "right")]:
        found = prompts_of(tokenizer).log_probabilities(model, batch_size=size)
        assert found == pytest.approx(whole, abs=1e-3)


@pytest.mark.parametrize("kind", ["gpt2", "t5"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.half])
def test_half_precision_is_summed_in_single(kind, dtype):
    model, tokenizer = lm(kind)
    model, prompts = copy.deepcopy(model).to(dtype), prompts_of(tokenizer)
    rows = zip(SOURCES, QUESTIONS, ANSWERS, strict=True)
    whole = [plain_log_probability(model, tokenizer, *row) for row in rows]
    # Rounding a sum of this size to half precision would be off by up to 0.25.
    with pytest.warns(UserWarning, match=f"The model is in {dtype}"):
        assert prompts.log_probabilities(model, batch_size=1) == pytest.approx(whole, abs=0.02)
        assert prompts.log_probabilities(model) == pytest.approx(whole, rel=0.005)
        for method in ("attention", "gradient"):
            assert all((row > 0).all() for row in explain_sources(model, prompts, method=method))


def test_an_unused_chat_template_is_pointed_out():
    model, tokenizer = lm("gpt2")
    with pytest.warns(UserWarning, match="chat template is not used"):
        prompts_of(tokenizer).log_probabilities(model)


def test_logits_are_made_only_for_the_answer():
    (model, tokenizer), shapes = lm("gpt2"), []
    prompts = Prompts([SOURCES[0] * 2], QUESTIONS[:1], [" Ann has"], tokenizer=tokenizer)
    with model.lm_head.register_forward_hook(lambda *call: shapes.append(call[2].shape)):
        prompts.log_probabilities(model)
    assert shapes == [(1, len(tokenizer(" Ann has")["input_ids"]), 320)]


def test_a_model_that_does_not_call_its_output_layer():
    model, tokenizer = tiny_lm()
    expected = prompts_of(tokenizer).log_probabilities(model)
    model.get_output_embeddings = torch.nn.Identity
    assert prompts_of(tokenizer).log_probabilities(model) == pytest.approx(expected, abs=1e-4)


def test_threads_that_share_a_model_get_their_own_answers():
    model, tokenizer = lm("gpt2")
    rows = [prompts_of(tokenizer)[i % 3] for i in range(30)]
    expected = [row.log_probabilities(model)[0] for row in rows[:3]] * 10
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda row: row.log_probabilities(model)[0], rows))
    assert found == pytest.approx(expected)


@pytest.mark.parametrize("kind", KINDS)
def test_a_span_scores_its_tokens_given_those_before(kind):
    model, tokenizer = lm(kind)
    count = lambda text: len(tokenizer(text, add_special_tokens=False)["input_ids"])  # noqa: E731
    for span in ("in Rome", (9, 17)):
        prompts = Prompts(SOURCES[1:2], ["?"], ANSWERS[1:2], tokenizer=tokenizer, spans=[span])
        each = token_log_probabilities(model, tokenizer, prompts.text(0), ANSWERS[1])
        expected = each[count(" Bo lives") : count(" Bo lives in Rome")].sum()
        assert prompts.log_probabilities(model)[0] == pytest.approx(expected, abs=1e-4)


def test_a_chat_template_gets_its_special_tokens_once():
    model, tokenizer = lm("gemma2")
    system = {"role": "system", "content": "Be {brief, please}."}
    template = [system, {"role": "user", "content": "{context}\n{question}"}]
    asked = [system, {"role": "user", "content": f"{SOURCES[1][0]}\n{QUESTIONS[1]}"}]
    ids = tokenizer.apply_chat_template(asked, add_generation_prompt=True, return_dict=True)
    expected = token_log_probabilities(model, tokenizer, ids["input_ids"], ANSWERS[1]).sum()
    written = tokenizer.apply_chat_template(template, add_generation_prompt=True, tokenize=False)
    for each in (template, written):
        found = prompts_of(tokenizer, template=each).log_probabilities(model)[1]
        assert found == pytest.approx(expected, abs=1e-4)


def test_an_empty_prompt_is_the_start_token():
    model, tokenizer = lm("gpt2")
    prompts = Prompts([[]], [""], [" Oslo"], tokenizer=tokenizer, template="{context}")
    expected = token_log_probabilities(model, tokenizer, [1], " Oslo").sum()
    assert prompts.log_probabilities(model)[0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("kind", ["gpt2", "t5"])
def test_answers_are_generated_once_and_greedily(kind, monkeypatch):
    model, tokenizer = tiny_lm(kind)
    model.generation_config.update(do_sample=True, suppress_tokens=[0, 1, *range(100, 259)])
    prompts, calls = Prompts(SOURCES, QUESTIONS, tokenizer=tokenizer, max_new_tokens=3), []
    ids = tokenizer(prompts.text(2), return_tensors="pt")["input_ids"]
    expected = tokenizer.decode(model.generate(ids, do_sample=False, max_new_tokens=3)[0, -3:])
    model.generation_config.forced_eos_token_id = 2  # as BART's is
    with pytest.warns(UserWarning, match="3 of 3 answers.*max_new_tokens=3"):
        answered = prompts.answered(model)
    assert answered.answers[2] == expected and prompts.answers is None

    generate = model.generate
    monkeypatch.setattr(model, "generate", lambda **kw: calls.append(1) or generate(**kw))
    methods = {"a": SCORES, "b": partial(explain_sources, method="leave_one_out")}
    with pytest.warns(UserWarning, match="max_new_tokens"):
        result = evaluate(model, prompts, methods, metrics="top_k_drop")
    assert len(calls) == 3
    assert result.results["a"]["top_k_drop"].samples == pytest.approx(falls(model, answered, 1))


def test_generation_stops_at_the_end_token_and_at_the_models_length():
    model, tokenizer = tiny_lm(positions=12)
    model.generation_config.suppress_tokens = [0, 1, *range(100, 320)]
    prompts = Prompts(["It is May."], [""], tokenizer=tokenizer)
    with pytest.warns(UserWarning, match="model's length"):
        (answer,) = prompts.answered(model).answers
    assert len(tokenizer(prompts.text(0))["input_ids"]) + len(answer) == 13
    stop = answer.replace(answer[0], "")[0]
    model.generation_config.eos_token_id = [2, tokenizer.convert_tokens_to_ids(stop)]
    assert prompts.answered(model).answers == [answer.partition(stop)[0]]
    model.generation_config.eos_token_id = tokenizer.convert_tokens_to_ids(answer[0])
    with pytest.raises(ValueError, match="empty answer to row 0"):
        prompts.answered(model)


def test_the_question_the_template_and_the_white_space_are_never_touched():
    text, reader = " One {question}.\n\nTwo? Three!\n", Reader()
    template = 'Read {"a": 1}: {context}|{question}'
    prompts = Prompts([text], ["Why {context}?"], ["So"], tokenizer=None, template=template)
    evaluate(reader, prompts, {"a": [[1, 2, 3]]})
    assert reader.seen[0] == f'Read {{"a": 1}}: {text}|Why {{context}}?'
    assert len(set(reader.seen)) == len(reader.seen) == 8
    assert all(
        p.startswith('Read {"a": 1}: ') and p.endswith("|Why {context}?") for p in reader.seen
    )
    assert Prompts([text], [""], tokenizer=None, separator="-").text(0).count("-") == 2


@pytest.mark.parametrize(
    "sentences",
    [
        ["Mr. Li met Dr. A. Roy, e.g. On 3.5 days.", "It cost $4.", "(So it did.)", "Why?!"],
        ["He said 'Go.'", "1999 was wet... but mild.", "Yes"],
        ["今天下雨。", "我们在家！"],  # noqa: RUF001
        [],
    ],
)
def test_a_text_is_split_into_sentences(sentences):
    text = ("" if "下" in "".join(sentences) else " ").join(sentences)
    prompts = Prompts([text], [""], tokenizer=None, template="{context}")
    assert prompts.sources == [sentences] and prompts.text(0) == text


def test_a_log_probability_falls_in_nats():
    def model(prompts, answers):
        return np.log([0.9 if "key" in prompt else 0.001 for prompt in prompts])

    scores = eraser.faithfulness(model, words("key b c d"), [[1, 0, 0, 0]], fractions=[0.25])
    assert scores["comprehensiveness"].value == pytest.approx(np.log(900))
    assert scores["sufficiency"].value == 0 and scores["sufficiency"].bounds is None
    assert scores.record["settings"]["units"] == "sources"


def test_every_removal_metric_on_rows_of_unequal_length():
    reader = Reader(a=1, b=2, c=4, d=8, e=16)
    prompts, exact = words("a b c d e", "", "d a c b"), [[1, 2, 4, 8, 16], [], [8, 1, 4, 2]]
    result = evaluate(
        reader, prompts, {"exact": exact}, regions=[[0, 0, 0, 0, 1], [], [0, 1, 0, 0]]
    )
    expected = {
        "top_k_drop": [16, 8],
        "comprehensiveness": [(4 * 16 + 28) / 5, (4 * 8 + 12) / 5],
        "sufficiency": [(4 * 15 + 3) / 5, (4 * 7 + 3) / 5],
        "deletion_area": [(31 / 2 + 15 + 7 + 3 + 1) / 5 - 99, (15 / 2 + 7 + 3 + 1) / 4 - 99],
        "insertion_area": [(16 + 24 + 28 + 30 + 31 / 2) / 5 - 99, (8 + 12 + 14 + 15 / 2) / 4 - 99],
        "pointing_game": [1, 0],
    }
    expected |= {name: [0, 0] for name in ("infidelity", "completeness")}
    for name in result.results["exact"]:
        if name.endswith(("_correlation", "_estimate", "_n", "_score")):
            expected[name] = [1, 1]
    assert len(expected) == 13
    for name, (first, last) in expected.items():
        found = result.results["exact"][name].samples
        assert found == pytest.approx([first, np.nan, last], nan_ok=True), name
    cutoff = xm.Model(reader, output="values", threshold=-90)
    flips = evaluate(cutoff, prompts, {"a": exact}, metrics=partial(attribution.flip_rate, k=1))
    assert flips.results["a"]["flip_rate"].samples == pytest.approx([0, np.nan, 1], nan_ok=True)


def test_the_datamodeling_score_is_scipys_spearman_over_the_subsets_that_were_scored():
    weights, own = np.random.default_rng(0).random((2, 30))
    names = [f"w{i}" for i in range(30)]
    reader = Reader(**dict(zip(names, weights, strict=True)))
    result = evaluate(reader, words(names), {"a": [own]}, metrics="datamodeling_score")
    kept = np.array([np.isin(names, prompt.split()) for prompt in reader.seen[1:]])
    assert len(kept) == 100 and abs(kept.mean() - 0.5) < 0.03 and kept.sum(axis=1).std() > 2
    expected = spearmanr(kept @ own, kept @ weights).statistic
    assert result.results["a"]["datamodeling_score"].value == pytest.approx(expected)


@pytest.mark.parametrize("n", [7, 9])
def test_the_surrogate_of_a_long_row_is_never_scored_on_a_subset_that_it_has_seen(n):
    prompts, fitted, scored = words(list("abcdefghi"[:n])), Reader(a=3, c=1), Reader(a=3, c=1)
    found = explain_sources(fitted, prompts)
    assert found[0] == pytest.approx([3, 0, 1, *[0] * (n - 3)], abs=0.06)
    evaluate(scored, prompts, {"a": found}, metrics=["datamodeling_score", "top_k_drop"])
    assert set(fitted.seen) & set(scored.seen) <= {prompts.text(0)} < set(scored.seen)


def test_a_store_resumes_and_knows_other_prompts(tmp_path):
    (model, tokenizer), calls = lm("gpt2"), []
    methods = {"a": partial(explain_sources, method="leave_one_out")}

    def run(prompts):
        calls.clear()
        result = evaluate(model, prompts, methods, metrics="top_k_drop", store=tmp_path)
        return result.results["a"]["top_k_drop"]

    def count(layer, _):
        calls.extend([1] * (layer is model))

    with torch.nn.modules.module.register_module_forward_pre_hook(count):
        first, again = run(prompts_of(tokenizer)), run(prompts_of(tokenizer))
        assert len(calls) == 1 and again.samples.tolist() == first.samples.tolist()
        for change in ({"separator": "\n"}, {"spans": ["Os", "Rome", "blue"]}):
            other = run(prompts_of(tokenizer, **change))
            assert other.samples[0] != first.samples[0]
            with pytest.raises(ValueError, match="rows"):
                xm.compare({"first": first, "other": other})
        assert run(prompts_of(lm("gemma2")[1])).samples[0] != first.samples[0]


def test_results_are_saved_and_do_not_depend_on_the_executor(tmp_path):
    model, tokenizer = lm("t5")
    prompts = Prompts(SOURCES * 3, QUESTIONS * 3, ANSWERS * 3, tokenizer=tokenizer)
    run = partial(evaluate, model, prompts, {"a": SCORES * 3}, metrics="datamodeling_score")
    run().save(tmp_path / "result.json")
    with ThreadPoolExecutor(2) as pool:
        found = run(executor=pool).to_frame()
    pd.testing.assert_frame_equal(xm.load(tmp_path / "result.json").to_frame(), found)


def test_the_plan_counts_each_subset_once():
    table = attribution.plan(Reader(a=1), words("a b c"), {"a": [[1, 2, 3]]}).to_frame()
    assert table["per_row"][0] == 8


def test_a_metric_and_an_explainer_of_ones_own_get_prompts():
    @attribution.metric(higher_is_better=True)
    def without_context(case):
        bare = Prompts([[]], case.inputs.questions, case.inputs.answers, tokenizer=None)
        return case.output() - case.output(bare)

    def lengths(model, prompts, target):
        return [list(map(len, row)) for row in prompts.sources]

    result = evaluate(Reader(a=1, b=2), words("a b"), {"n": lengths}, metrics=without_context)
    assert result.results["n"]["without_context"].value == 3


def test_the_model_is_left_as_it_was_and_can_be_randomised():
    model, tokenizer = tiny_lm()
    expected = falls(model, prompts_of(tokenizer), 1)
    assert falls(model.train(), prompts_of(tokenizer), 1).tolist() == expected.tolist()
    methods = {
        m: partial(explain_sources, method=m) for m in ("similarity", "attention", "gradient")
    }
    metric = partial(attribution.parameter_randomization, steps=2)
    result = evaluate(model, prompts_of(tokenizer)[::2], methods, metrics=metric)
    similar = {name: result.results[name]["parameter_randomization"].value for name in methods}
    assert similar["similarity"] == pytest.approx(1) and similar["gradient"] < 1
    assert model.training and model.config._attn_implementation == "sdpa"
    assert not any(part._forward_hooks or part._forward_pre_hooks for part in model.modules())
    assert all(weight.grad is None for weight in model.parameters())


def test_a_pipeline_is_its_model():
    model, tokenizer = lm("gpt2")
    pipeline = hf.pipeline(
        "text-generation", copy.deepcopy(model), tokenizer=tokenizer, device="cpu"
    )
    prompts = prompts_of(tokenizer)
    assert prompts.log_probabilities(pipeline) == pytest.approx(prompts.log_probabilities(model))


@pytest.mark.parametrize("kind", ["gpt2", "bart"])
def test_a_prompt_that_is_too_long_is_refused_before_any_pass(kind):
    model, tokenizer = tiny_lm(kind, positions=24)
    model.register_forward_pre_hook(lambda *_: pytest.fail("the model ran"))
    sources = [SOURCES[1]] * 9 + [SOURCES[0] * 3]
    for answers in (["a"] * 10, None):
        prompts = Prompts(sources, ["?"] * 10, answers, tokenizer=tokenizer)
        with pytest.raises(ValueError, match=r"row 9 .* the model reads 24.*Nothing is cut"):
            eraser.faithfulness(model, prompts, "random")
    with pytest.raises(ValueError, match=r"row 0 .* the model reads 24"):
        Prompts(["a"], ["?"], ["z" * 30], tokenizer=tokenizer).log_probabilities(model)


@pytest.mark.parametrize("kind", ["gpt2", "t5"])
def test_a_language_model_with_plain_texts_is_sent_to_prompts(kind):
    model, tokenizer = lm(kind)
    with pytest.raises(ValueError, match=r"generates text.*attribution\.Prompts"):
        eraser.explain_words(model, ["a b c"], tokenizer=tokenizer, method="occlusion")
    with pytest.raises(ValueError, match=r"generates text.*attribution\.Prompts"):
        eraser.faithfulness(model, ["a b c"], "random", tokenizer=tokenizer)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sources": "One. Two."}, "sources must be a list"),
        ({"sources": []}, "sources must not be empty"),
        ({"sources": [["a", None]]}, r"sources\[0\]\[1\] must be a string"),
        ({"sources": [np.nan]}, r"sources\[0\] must be a text"),
        ({"questions": "Why?"}, "questions must be a list"),
        ({"answers": ["a", "b"]}, "answers must have 1 rows"),
        ({"answers": [""]}, r"answers\[0\] must not be empty"),
        ({"answers": [None]}, r"answers\[0\] must be a string"),
        ({"answers": None, "spans": ["a"]}, "spans needs answers"),
        ({"spans": ["no"]}, "exactly once"),
        ({"spans": [(2, 99)]}, r"spans\[0\] must hold some text"),
        ({"spans": [3]}, r"spans\[0\] must be a part"),
        ({"template": "{question}"}, "context"),
        ({"template": "{context} {query}"}, "question"),
        ({"template": [{"role": "user", "content": "{context}"}]}, "no chat template"),
        ({"tokenizer": "gpt2"}, "tokenizer must be"),
        ({"split": "lines"}, "split"),
        ({"max_new_tokens": 0}, "max_new_tokens"),
    ],
)
def test_bad_prompts_are_refused_by_name(change, message):
    good = {"sources": ["One."], "questions": ["Why?"], "answers": ["no, no"], "tokenizer": None}
    with pytest.raises((TypeError, ValueError), match=message):
        Prompts(**good | change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        *(({name: [0]}, f"{name} does not go") for name in ("target", "groups", "mask", "queries")),
        ({"fill": "mask"}, "fill must be 'auto' or 'delete'"),
        ({"tokenizer": len}, "tokenizer is not that of the Prompts"),
        ({"metrics": "max_sensitivity"}, "max_sensitivity cannot be scored.*not text"),
        ({"metrics": "flip_rate"}, "flip_rate cannot be scored.*no decision"),
        ({"metrics": "random_logit"}, "random_logit cannot be scored"),
        ({"explanations": {"a": [[1, 2, 3]]}}, "2 sources, got 3"),
        ({"explanations": {"a": attribution.paper_explainers(["IG"])["IG"]}}, "cannot explain"),
        ({"regions": [[1]]}, "2 sources, got 1"),
        ({"model": lambda prompt, answer: -1.0}, "a list of prompts"),
        ({"model": lambda prompts, answers: [0.9]}, "above 0"),
        ({"model": lambda prompts, answers: [-np.inf]}, "finite"),
        ({"model": xm.Model(Reader(), output="logits")}, "output must be 'values'"),
        ({"inputs": Prompts(["a"], ["?"], tokenizer=None)}, "answers is needed"),
        ({"inputs": Prompts(["a"], ["?"], ["b"], tokenizer=None, spans=["b"])}, "spans needs"),
        ({"inputs": [words("a b")]}, "one Prompts"),
    ],
)
def test_what_cannot_apply_is_refused_by_name(change, message):
    good = {"model": Reader(), "inputs": words("a b"), "explanations": {"a": explain_sources}}
    with pytest.raises((TypeError, ValueError), match=message):
        evaluate(**good | change)


def test_a_model_that_is_not_the_prompts_is_refused():
    (bert, pieces), (model, tokenizer) = tiny_bert(), lm("gpt2")
    for wrong, own, message in [
        (bert, pieces, "causal or encoder-decoder"),
        (hf.BertForMaskedLM(bert.config), pieces, "causal or encoder-decoder"),
        (hf.BertLMHeadModel(bert.config), pieces, "is_decoder=False"),
        (model, None, "tokenizer is needed"),
        (
            hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=9, n_embd=4, n_layer=1, n_head=1)),
            tokenizer,
            "not the model's",
        ),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            prompts_of(own).log_probabilities(wrong)


@pytest.mark.parametrize("n", [3, 4, 5, 6])
@pytest.mark.parametrize("needs", [all, any])
def test_the_surrogate_of_a_short_row_gives_an_idle_source_nothing(n, needs):
    def model(prompts, answers):
        return [-1 if needs(w in p for w in "abcde"[: n - 1]) else -5 for p in prompts]

    (found,) = explain_sources(model, words([*"abcde"[: n - 1], "z"]))
    assert found == pytest.approx([*[4 / 2 ** (n - 2)] * (n - 1), 0], abs=0.05)


def test_fewer_subsets_than_sources_give_a_warning():
    with pytest.warns(UserWarning, match="n_subsets=4 is no more than a row's 6 sources"):
        explain_sources(Reader(a=1), words(list("abcdef")), n_subsets=4)


@pytest.mark.parametrize(
    ("end", "answer", "advice"),
    [
        ("A:", "Oslo", "a leading space"),
        ("A: ", "Oslo", "end the template without a space"),
        ("A:\n", " Oslo", "without a leading space"),
    ],
)
def test_spacing_that_the_model_would_not_write_gives_a_warning(end, answer, advice):
    model, tokenizer = lm("gpt2")
    template = "{context} {question} " + end
    prompts = Prompts(SOURCES[:1], ["Where?"], [answer], tokenizer=tokenizer, template=template)
    with pytest.warns(UserWarning, match=advice):
        result = evaluate(model, prompts, {"a": SCORES[:1]}, metrics="top_k_drop")
    assert sum(advice in line for line in result.summary()) == 1
    prompts.log_probabilities(lm("t5")[0])  # its decoder starts afresh


@pytest.mark.parametrize(("end", "answer"), [("A:\n", "Oslo"), ('A: "', "Oslo"), ("A:", "東京")])
def test_an_answer_that_needs_no_space_gives_no_warning(end, answer):
    model, tokenizer = lm("gpt2")
    prompts = Prompts(["Hi."], [""], [answer], tokenizer=tokenizer, template="{context}" + end)
    assert prompts.log_probabilities(model) < 0


def test_a_tokenizer_that_adds_the_space_or_lacks_the_word():
    vocabulary = {"<unk>": 0, "▁": 1, "▁A:": 2, "▁Oslo": 3}
    pieces = Tokenizer(models.WordLevel(vocabulary, unk_token="<unk>"))
    pieces.normalizer = normalizers.Prepend("▁")
    pieces.pre_tokenizer, pieces.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=pieces, unk_token="<unk>")
    model = hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=4, n_embd=4, n_layer=1, n_head=1))
    asked = partial(Prompts, ["A:"], [""], tokenizer=tokenizer, template="{context}")
    asked(["Oslo"]).log_probabilities(model)
    for answer, message in [(" Oslo", "without a leading space"), ("Rome", "unknown token")]:
        with pytest.warns(UserWarning, match=message):
            asked([answer]).log_probabilities(model)


@pytest.mark.parametrize("size", [319, 400])
def test_a_tokenizer_of_another_size_gives_a_warning(size):
    model = hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=size, n_embd=4, n_layer=1, n_head=1))
    prompts = Prompts(["a"], ["?"], [" a"], tokenizer=lm("gpt2")[1])
    with pytest.warns(UserWarning, match="another model's tokenizer"):
        result = evaluate(model, prompts, {"a": [[1]]}, metrics="top_k_drop")
    assert sum("another model's" in line for line in result.summary()) == 1


@pytest.mark.parametrize("field", ["{answer}", "{{question}}", '{{"city": 1}}'])
def test_a_field_that_is_not_filled_gives_a_warning(field):
    with pytest.warns(UserWarning, match="braces the model will read"):
        prompts_of(None, template="{context} {question} " + field)


def test_an_answer_continues_a_last_message_of_the_assistant():
    asked = {"role": "user", "content": "{context} {question}"}
    prompts = prompts_of(lm("gpt2")[1], template=[asked, {"role": "assistant", "content": "So:"}])
    assert prompts.text(1) == "<s>[user] Bo lives in Rome. And Bo?</s>[assistant] So:"


def test_numbers_of_sources_are_no_marks():
    with pytest.raises(ValueError, match="True or False"):
        words("a b c").text(0, keep=[2, 0, 1])
