"""A language model on a GPU gives the numbers that it gives on the CPU."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from language_models import ANSWERS, QUESTIONS, SOURCES, tiny_lm

from xai_metrics import attribution

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("kind", ["gpt2", "t5"])
def test_sources_are_explained_and_scored(kind):
    model, tokenizer = tiny_lm(kind)
    prompts = attribution.Prompts(SOURCES, QUESTIONS, ANSWERS, tokenizer=tokenizer)
    on_gpu, methods = copy.deepcopy(model).cuda(), {}
    for method in ("leave_one_out", "attention", "gradient"):
        methods[method] = attribution.explain_sources(model, prompts, method=method)
        found = attribution.explain_sources(on_gpu, prompts, method=method)
        assert np.hstack(found) == pytest.approx(np.hstack(methods[method]), abs=1e-3, rel=1e-3)
    here, there = (
        attribution.evaluate(each, prompts, methods, metrics="top_k_drop").to_frame()["value"]
        for each in (model, on_gpu)
    )
    pd.testing.assert_series_equal(here, there, atol=1e-3)
    for dtype in (torch.bfloat16, torch.half):
        halved = prompts.log_probabilities(copy.deepcopy(on_gpu).to(dtype))
        assert halved == pytest.approx(prompts.log_probabilities(model), rel=0.03)


@pytest.mark.filterwarnings("ignore:.*max_new_tokens")
def test_answers_are_generated():
    model, tokenizer = tiny_lm()
    prompts = attribution.Prompts(SOURCES, QUESTIONS, tokenizer=tokenizer, max_new_tokens=2)
    assert prompts.answered(model).answers == prompts.answered(model.cuda()).answers
