"""The jobs that the first release got wrong have new keys, and no others."""

import numpy as np
import pytest
from torch import nn

from xai_metrics.retrain import Job, Recipe, job_key
from xai_metrics.retrain.corrections import Corrections

X = np.random.default_rng(0).normal(size=(6, 3))


def has_new_key(job):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Corrections, "__call__", lambda self, job: [])
        before = job_key(job)
    return job_key(job) != before


@pytest.mark.parametrize(
    ("y", "options", "stale"),
    [
        (X[:, 0], {"loss": nn.MSELoss()}, True),
        (X[:, 0], {"loss": lambda o, t: 2 * nn.functional.l1_loss(o, t), "stack": 2}, True),
        (X[:, :1], {"loss": nn.MSELoss()}, False),
        (X[:, 0], {"loss": nn.MSELoss(), "batch_size": 1}, False),
        (X[:, 0], {"loss": lambda o, t: nn.functional.mse_loss(o[:, 0], t)}, False),
    ],
)
def test_broadcast_targets(y, options, stale):
    recipe = Recipe(lambda: nn.Linear(3, 1), **options)
    assert has_new_key(Job(recipe, (X, y), (X, y), output="raw")) == stale


@pytest.mark.parametrize("causal", [False, True])
def test_padding_without_a_mask(causal):
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 9, "hidden_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1}
    tokens = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 1}
    config = transformers.AutoConfig.for_model("gpt2" if causal else "bert", **sizes, **tokens)
    build = transformers.AutoModelForSequenceClassification.from_config
    recipe = Recipe(lambda: build(config))
    full, right, left = (
        (np.array([[2, 3, 4], [5, 6, 7], last]), np.array([0, 1, 0]))
        for last in ([2, 2, 2], [2, 2, 0], [0, 2, 2])
    )
    assert not has_new_key(Job(recipe, full, full))
    assert not has_new_key(Job(recipe, left, full, rows=[0, 1]))
    assert has_new_key(Job(recipe, left, full)) and has_new_key(Job(recipe, full, left))
    assert has_new_key(Job(recipe, right, full)) != causal
