"""Scoring subsets of a context on distilgpt2, against a plain loop. It downloads the model."""

import time
from functools import partial

import numpy as np
import torch
from harness import RUNS, row, write_results
from transformers import AutoModelForCausalLM, AutoTokenizer

from xai_metrics import attribution

NAME = "distilbert/distilgpt2"
SUBSETS, SENTENCES = 64, 20
QUESTION, ANSWER = "Where is the third crate stored?", " It is stored in room 21 of the depot."


def context(n: int) -> list[str]:
    return [f"Crate number {i + 1} is stored in room {7 * (i + 1)} of the depot." for i in range(n)]


def loaded():
    return AutoModelForCausalLM.from_pretrained(NAME).eval(), AutoTokenizer.from_pretrained(NAME)


@torch.no_grad()
def plain_loop(model, tokenizer, texts: list[str], **options) -> list[float]:
    """One unpadded pass for each prompt, with no cache, and a softmax at the answer only."""
    answer, found = tokenizer(ANSWER)["input_ids"], []
    for text in texts:
        ids = torch.tensor([tokenizer(text)["input_ids"] + answer[:-1]])
        logits = model(ids, use_cache=False, **options).logits[0, -len(answer) :]
        found.append(logits.log_softmax(dim=1)[range(len(answer)), answer].sum().item())
    return found


def scored(model, prompts, subsets: int) -> float:
    metric = partial(attribution.datamodeling_score, n_subsets=subsets)
    result = attribution.evaluate(model, prompts, {"a": [range(SENTENCES)]}, metrics=metric)
    return result.results["a"]["datamodeling_score"].value


def speed(subsets: int = SUBSETS, runs: int = RUNS) -> list[dict]:
    model, tokenizer = loaded()
    prompts = attribution.Prompts([context(SENTENCES)], [QUESTION], [ANSWER], tokenizer=tokenizer)
    texts, inside = [], []

    def by_loop(given, answers):
        texts.extend(given)
        return plain_loop(model, tokenizer, given)

    # The loop gets the very prompts that we score. This also warms both up.
    assert np.isclose(scored(by_loop, prompts, subsets), scored(model, prompts, subsets), atol=1e-3)
    model.register_forward_pre_hook(lambda *_: inside.append(-time.process_time()))
    model.register_forward_hook(lambda *_: inside.append(time.process_time()))
    kept = len(tokenizer(ANSWER)["input_ids"])
    sides = [
        partial(scored, model, prompts, subsets),
        partial(plain_loop, model, tokenizer, texts),
        partial(plain_loop, model, tokenizer, texts, logits_to_keep=kept),
    ]
    seconds, shares = np.zeros((runs, len(sides))), np.zeros((runs, len(sides)))
    for run, side in np.ndindex(seconds.shape):  # in turn, so that all meet the same load
        inside.clear()
        start = time.process_time()
        sides[side]()
        seconds[run, side] = time.process_time() - start
        shares[run, side] = sum(inside) / seconds[run, side]
    ours, loop, tuned = np.median(seconds, axis=0)
    case = f"distilgpt2, {subsets} subsets of {SENTENCES} sentences and the whole; median of {runs}"
    return [
        row(
            "Speed of scoring subsets of a context, against a plain loop",
            loop / ours,
            "x",
            at_least=1.5,
            method=f"{case}: a whole evaluate takes {ours:.2f} CPU seconds, and the loop "
            f"{loop:.2f}. The loop has no padding, no cache, and a softmax at the answer only",
        ),
        row(
            "The same, against a loop that also asks for the answer's logits only",
            tuned / ours,
            "x",
            method=f"{tuned:.2f} CPU seconds with logits_to_keep, which is most of our gain",
        ),
        row(
            "Share of that time that is spent in the model",
            100 * np.median(shares[:, 0]),
            "%",
            at_least=90,
            method=f"{case}; the rest is prompts, tokens, the softmax and the statistics",
        ),
    ]


def peak_mib(sentences: int, side: str, vocabularies: int = 1) -> float:
    """Peak MiB of torch's tensors, beyond the weights, while one prompt is scored."""
    model, tokenizer = loaded()
    model.resize_token_embeddings(vocabularies * len(tokenizer), mean_resizing=False)
    prompts = attribution.Prompts([context(sentences)], [QUESTION], [ANSWER], tokenizer=tokenizer)
    with torch.profiler.profile(profile_memory=True) as profile:
        if side == "ours":
            prompts.log_probabilities(model)
        else:
            plain_loop(model, tokenizer, [prompts.text(0)])
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    return np.cumsum([e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())]).max() / 2**20


def memory() -> list[dict]:
    tokenizer, sizes = AutoTokenizer.from_pretrained(NAME), (5, 70)
    short, long = (len(tokenizer(" ".join(context(n)))["input_ids"]) for n in sizes)
    ours, loop = ([peak_mib(n, side) for n in sizes] for side in ("ours", "loop"))
    logits = (long - short) * len(tokenizer) * 4 / 2**20
    name = "Growth of memory with the prompt, as a share of its length times the vocabulary"
    method = (
        f"peak of torch's tensors from {short} to {long} tokens of context: {ours[0]:.0f} to "
        f"{ours[1]:.0f} MiB, which is the layers' own work; the loop's, {loop[0]:.0f} to "
        f"{loop[1]:.0f} MiB"
    )
    wider = [peak_mib(n, "ours", vocabularies=2) for n in sizes]
    return [
        row(name, 100 * (ours[1] - ours[0]) / logits, "%", at_most=50, method=method),
        row(
            "That growth with twice the vocabulary, as a ratio",
            (wider[1] - wider[0]) / (ours[1] - ours[0]),
            "x",
            at_most=1.05,
            method=f"{wider[0]:.0f} to {wider[1]:.0f} MiB for the same two prompts",
        ),
    ]


if __name__ == "__main__":
    write_results("prompts", speed() + memory())
