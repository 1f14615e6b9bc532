"""Dict rows in each container give what the same rows give as arrays."""

import datasets
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.naive_bayes import MultinomialNB
from transformers import DistilBertConfig, DistilBertForSequenceClassification

import xai_metrics as xm
from xai_metrics import tda

pytestmark = pytest.mark.filterwarnings("ignore:The model does not show")

RNG = np.random.default_rng(0)
Y = np.arange(36) % 4
TOKENS = [[int(y) + 1, *RNG.integers(1, 8, RNG.integers(1, 4)).tolist()] for y in Y]
FOREIGN = [[8, 8], [8], [8, 8, 8], [8, 1]]


def rows(tokens):
    return [{"input_ids": ids} for ids in tokens]


def labelled(tokens, y):
    return [{"input_ids": ids, "label": int(label)} for ids, label in zip(tokens, y, strict=True)]


def from_rows(data):
    return [row["input_ids"] for row in data], [row["label"] for row in data]


# How to make each container, its type, and how a learner that expects it would read it.
FORMS = {
    "list": (labelled, list, from_rows),
    "Dataset": (
        lambda t, y: datasets.Dataset.from_list(labelled(t, y)),
        datasets.Dataset,
        from_rows,
    ),
    "columns": (
        lambda t, y: {"input_ids": t, "labels": y},
        dict,
        lambda d: (d["input_ids"], d["labels"]),
    ),
    "pair": (lambda t, y: ({"input_ids": t}, y), tuple, lambda d: (d[0]["input_ids"], d[1])),
}


def bags(x):
    """Token counts, of lists of tokens or of dict rows. Counts stay as they are."""
    if getattr(x, "ndim", 1) == 2:
        return x
    tokens = (row["input_ids"] if isinstance(row, dict) else row for row in x)
    return np.stack([np.bincount(ids, minlength=10) for ids in tokens])


def learner_of(kind, read):
    def learner(data, seed):
        assert type(data) is kind
        x, y = read(data)
        model = MultinomialNB().fit(bags(x), y)
        return xm.Model(lambda batch: model.predict_proba(bags(batch)), output="probabilities")

    return learner


def overlap(model, train, test):
    return bags(test[0]) @ bags(train[0]).T


def append(batch):
    for row in batch:
        row["input_ids"].append(9)
    return [dict(row) for row in batch]


def everything(make, learner, patch, foreign):
    data = make(TOKENS[:28], Y[:28]), make(TOKENS[28:], Y[28:])
    matrix = bags(TOKENS[28:]) @ bags(TOKENS[:28]).T
    tasks = [tda.Datamodeling(n_subsets=3, fraction=0.8), tda.SameClass(), tda.FlippedLabels()]
    tasks += [tda.MergedClasses(), tda.Shortcut(patch=patch, fraction=1), tda.ForeignRows(foreign)]
    explainers = {"overlap": overlap, "loss": tda.TrainingLoss()}
    return [
        tda.train_subsets(learner, *data, n_subsets=2, fraction=0.8, output="neg_log_loss"),
        tda.brittleness(learner, *data, matrix, counts=[0, 6]),
        tda.removal_curves(learner, *data, matrix.sum(axis=0), fractions=[0.2], repeats=2),
        tda.benchmark(learner, *data, explainers, tasks=tasks),
    ]


@pytest.fixture(scope="module")
def of_arrays():
    learner = learner_of(tuple, lambda data: data)
    return everything(lambda t, y: (bags(t), y), learner, lambda x: x + bags([[9]]), bags(FOREIGN))


@pytest.mark.parametrize("form", FORMS)
def test_a_function_learner_gets_its_own_rows_everywhere(form, of_arrays):
    make, kind, read = FORMS[form]
    foreign = rows(FOREIGN) if form == "pair" else make(FOREIGN, Y[:4])
    found = everything(make, learner_of(kind, read), append, foreign)
    for ours, expected in zip(found, of_arrays, strict=True):
        pd.testing.assert_frame_equal(ours.to_frame(), expected.to_frame())
    assert not any(9 in ids for ids in TOKENS)


def test_a_utility_of_rows_without_labels():
    def output(model, test):
        return model / sum(len(row["input_ids"]) for row in test)

    def learner(data, seed):
        return sum(len(row["input_ids"]) for row in data)

    lengths, data = np.array([len(ids) for ids in TOKENS]), rows(TOKENS)
    found = tda.removal_curves(learner, data, data[:3], lengths, fractions=[0.5], output=output)
    expected = np.sort(lengths)[:18].sum() / lengths[:3].sum()
    assert found.results["values"]["best_removed"].value == pytest.approx(expected)


def test_labels_of_each_token_reach_a_function_learner_unpadded():
    def learner(data, seed):
        assert all(row["labels"] == row["input_ids"] for row in data)
        return lambda x: sum(row["labels"][0] for row in data)

    def output(model, test):
        return [model(None) * len(row["labels"]) for row in test]

    def first(model, train, test):
        return np.tile([row["input_ids"][0] for row in train[0]], (len(test[1]), 1))

    data = [{"input_ids": ids, "labels": ids} for ids in TOKENS]
    tasks = [tda.Datamodeling(n_subsets=5, output=output)]
    found = tda.benchmark(learner, data, data[:3], {"first": first}, tasks=tasks)
    assert found["datamodeling"].results["first"]["lds"].value == pytest.approx(1)


def bert():
    sizes = {"dim": 8, "n_layers": 1, "n_heads": 2, "hidden_dim": 8, "initializer_range": 0.5}
    sizes |= {"dropout": 0.0, "attention_dropout": 0.0, "seq_classif_dropout": 0.0}
    return DistilBertForSequenceClassification(
        DistilBertConfig(vocab_size=10, num_labels=4, **sizes)
    )


def test_a_recipe_on_a_dataset_scores_as_on_padded_tokens():
    def padded(tokens):
        return np.array([ids + [0] * (5 - len(ids)) for ids in tokens])

    def results(make, patch, foreign):
        recipe = xm.retrain.Recipe(bert, epochs=1, batch_size=36, lr=0.01, precision="float64")
        tasks = [tda.RandomWeights(), tda.Shortcut(patch=patch), tda.ForeignRows(foreign)]
        data = make(TOKENS, Y)
        return tda.benchmark(recipe, data, data, {"s": tda.Similarity()}, tasks=tasks).to_frame()

    def extended(x):
        return padded([[*ids[ids > 0], 9] for ids in x])

    expected = results(lambda tokens, y: (padded(tokens), y), extended, padded(FOREIGN))
    pd.testing.assert_frame_equal(results(FORMS["Dataset"][0], append, rows(FOREIGN)), expected)


@pytest.mark.parametrize("layer", [None, "distilbert.transformer.layer.0.ffn"])
def test_the_baselines_on_a_transformer_do_not_depend_on_padding(layer):
    torch.manual_seed(0)
    model = bert().eval()
    data = labelled(TOKENS[:8], Y[:8])
    one, all_ = (tda.Similarity(layer=layer, batch_size=b)(model, data, data) for b in (1, 8))
    np.testing.assert_allclose(one, all_, atol=1e-5)
    losses = [
        model(torch.tensor([t]), labels=torch.tensor([y])).loss.item()
        for t, y in zip(TOKENS[:8], Y[:8], strict=True)
    ]
    np.testing.assert_allclose(tda.TrainingLoss().self_influence(model, data), losses, atol=1e-5)
    assert tda.KNNShapley(k=1)(model, data, data).sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (tda.Shortcut(), "patch must be given"),
        (tda.Shortcut(patch=lambda x: bags(x)), "patch must return dict rows"),
        (tda.Shortcut(patch=lambda x: x[:1]), "patch must return rows of shape"),
        (tda.ForeignRows(FOREIGN), "x must be dict rows"),
        (tda.ForeignRows([{"text": "a"}] * 4), "x must be rows with train's fields"),
    ],
)
def test_refused(task, message):
    data = labelled(TOKENS, Y)
    with pytest.raises((TypeError, ValueError), match=message):
        tda.benchmark(learner_of(list, from_rows), data, data, {"o": overlap}, tasks=[task])
