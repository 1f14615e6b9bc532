"""Dict rows in every container, through retraining, the store and the benchmark."""

import copy
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import datasets
import numpy as np
import pytest
import torch
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.pipeline import make_pipeline
from torch import nn
from torch.utils.data import StackDataset
from transformers import BatchEncoding, DistilBertConfig, DistilBertForSequenceClassification

from xai_metrics import retrain, tda

pytestmark = pytest.mark.filterwarnings("ignore:The model does not show")
QUIET = {"progress": False}

rng = np.random.default_rng(0)
Y = [i % 2 for i in range(12)]
IDS = [[1 + y, *rng.integers(3, 9, 1 + i % 4).tolist()] for i, y in enumerate(Y)]
ROWS = [
    {"text": f"row {i}", "input_ids": ids, "attention_mask": [1] * len(ids), "label": y}
    for i, (ids, y) in enumerate(zip(IDS, Y, strict=True))
]
PADDED = torch.tensor([ids + [0] * (5 - len(ids)) for ids in IDS])
FORMS = {
    "list": lambda: copy.deepcopy(ROWS),
    "dataset": lambda: datasets.Dataset.from_list(ROWS),
    "dataset of tensors": lambda: datasets.Dataset.from_list(ROWS).with_format("torch"),
    "torch dataset": lambda: StackDataset(input_ids=IDS, labels=Y),
    "columns": lambda: {"input_ids": PADDED, "attention_mask": PADDED > 0, "labels": np.array(Y)},
    "encoding and labels": lambda: (BatchEncoding({"input_ids": IDS}), torch.tensor(Y)),
    "items of dict and label": lambda: [({"input_ids": i}, y) for i, y in zip(IDS, Y, strict=True)],
    "padded array": lambda: (PADDED, Y),
}


def bert():
    sizes = {"vocab_size": 10, "dim": 4, "n_layers": 1, "n_heads": 1, "hidden_dim": 4}
    config = DistilBertConfig(**sizes, max_position_embeddings=6, initializer_range=0.5)
    config.dropout = config.attention_dropout = config.seq_classif_dropout = 0
    return DistilBertForSequenceClassification(config)


MODEL = retrain.Recipe(bert).build().eval()


def untrained(data, seed):
    return copy.deepcopy(MODEL)


@pytest.mark.parametrize("form", FORMS)
def test_each_container_gives_what_the_model_gives_each_row_alone(form):
    data, features = FORMS[form](), []
    model = copy.deepcopy(MODEL)
    model.classifier.register_forward_pre_hook(lambda _, x: features.append(x[0].detach()))
    logits = torch.cat([model(torch.tensor([ids])).logits for ids in IDS]).detach()
    truth = tda.train_subsets(untrained, data, data, n_subsets=2, **QUIET)
    np.testing.assert_allclose(truth.outputs[0, 0], tda.margin(logits, Y), atol=1e-5)
    found = tda.Similarity(batch_size=5)(MODEL, data, data)
    np.testing.assert_allclose(found, cosine_similarity(torch.cat(features)), atol=1e-5)
    found = tda.Influence(batch_size=5)(MODEL, data, data)
    np.testing.assert_allclose(found, tda.Influence(batch_size=1)(MODEL, ROWS, ROWS), atol=1e-5)


@pytest.mark.parametrize("form", ["list", "dataset", "columns", "padded array"])
def test_a_recipe_takes_the_step_of_a_loop_over_unpadded_rows(form):
    recipe = retrain.Recipe(bert, optimizer="sgd", lr=0.5, epochs=1, precision="float64")
    model, found = recipe.build(), retrain.fit(retrain.Job(recipe, FORMS[form]()), **QUIET)
    for ids, y in zip(IDS, Y, strict=True):
        (model(torch.tensor([ids]), labels=torch.tensor([y])).loss / 12).backward()
    torch.optim.SGD(model.parameters(), 0.5).step()
    torch.testing.assert_close(found.state_dict(), model.state_dict())


def as_lists(data):
    """Tokens and labels, by the calls that a learner would make on its own container."""
    if isinstance(data, tuple):
        return data[0].input_ids, data[1].tolist()
    if isinstance(data, dict):
        return [ids[ids > 0].tolist() for ids in data["input_ids"]], data["labels"].tolist()
    return [np.array(r["input_ids"]).tolist() for r in data], [int(r["label"]) for r in data]


@pytest.mark.parametrize("form", ["list", "dataset of tensors", "columns", "encoding and labels"])
def test_a_function_learner_gets_its_own_container_in_every_task(form):
    data, seen = FORMS[form](), []

    def learner(rows, seed):
        assert type(rows) is type(data)
        assert form != "dataset of tensors" or torch.is_tensor(rows[0]["input_ids"])
        seen.append(as_lists(rows))
        return copy.deepcopy(MODEL)

    def patch(rows):
        for row in rows:
            row["input_ids"][0] = 9
        return rows

    def chosen(mask):
        return tuple([part[i] for i in np.flatnonzero(mask)] for part in (IDS, Y))

    truth = tda.train_subsets(learner, data, data, n_subsets=2, **QUIET)
    assert seen == [chosen(mask) for mask in truth.subsets]
    seen.clear()
    tda.brittleness(learner, data, data, np.tile(np.arange(12), (12, 1)), counts=[2], **QUIET)
    assert seen == [chosen(np.arange(12) < 10)]
    seen.clear()
    tasks = [tda.Datamodeling(n_subsets=2), tda.FlippedLabels(), tda.Shortcut(patch=patch)]
    tda.benchmark(learner, data, data, {"s": tda.Similarity()}, tasks=tasks, **QUIET)
    assert seen[:2] == [chosen(mask) for mask in truth.subsets]
    changes = [(sum(i[0] == 9 for i in ids), np.not_equal(y, Y).sum()) for ids, y in seen[2:]]
    assert sorted(changes) == [(0, 0), (0, 1), (3, 0)]
    assert as_lists(data) == (IDS, Y)


def test_rows_that_only_the_users_functions_read_need_no_label(tmp_path):
    rows = [{"prompt": "a" * i} for i in range(1, 7)]

    def output(letters, test):
        return [letters + len(row["prompt"]) for row in test]

    truth = tda.train_subsets(
        lambda data, seed: sum(len(row["prompt"]) for row in data),
        *(rows, rows[:2]),
        **{"n_subsets": 3, "output": output, "store": tmp_path, **QUIET},
    )
    assert (truth.outputs[0] == (truth.subsets @ np.arange(1, 7))[:, None] + [1, 2]).all()


def test_an_estimator_gets_the_dicts_without_their_label():
    rows = [{"first": str(ids[0]), "length": len(ids)} for ids in IDS]
    labelled = [row | {"label": y} for row, y in zip(rows, Y, strict=True)]
    learner = make_pipeline(DictVectorizer(), LogisticRegression())
    found, expected = (
        tda.train_subsets(learner, data, data, n_subsets=2, **QUIET).outputs
        for data in (labelled, (rows, Y))
    )
    np.testing.assert_array_equal(found, expected)


def test_keys_follow_the_content_of_every_row(tmp_path):
    def key(data):
        return retrain.job_key(retrain.Job(untrained, data, output=None))

    many = [{"input_ids": [i, 1], "label": 0} for i in range(520)]
    edited = copy.deepcopy(many)
    edited[1]["input_ids"][1] = 2  # not among 256 evenly spread rows
    made = datasets.Dataset.from_list(many)
    made.save_to_disk(tmp_path)
    assert key(made) == key(datasets.load_from_disk(tmp_path))
    assert key(many) == key(pickle.loads(pickle.dumps(many)))
    others = many, edited, made, made.with_format("numpy"), datasets.Dataset.from_list(edited)
    pairs = [({"input_ids": IDS}, y) for y in (Y, Y[::-1])]
    assert len({key(data) for data in (*others, *pairs)}) == 7


def test_a_benchmark_of_a_dataset_resumes_on_workers(tmp_path):
    def arguments():
        data, explainers = FORMS["dataset"](), {"exact": tda.Influence()}
        return retrain.Recipe(bert, epochs=1), data, data.select(range(4)), explainers

    options = {"tasks": [tda.Datamodeling(n_subsets=3)], "store": tmp_path}
    with ThreadPoolExecutor(1) as pool:
        first = tda.benchmark(*arguments(), **options, executor=pool, **QUIET)
        truth = tda.train_subsets(*arguments()[:3], n_subsets=3, executor=pool, **QUIET)
    plan = tda.plan_benchmark(*arguments(), **options)
    assert plan.stored == plan.trainings == 4
    random = tda.lds(tda.RandomScores()(None, *arguments()[1:3]), truth.subsets, truth.outputs)
    assert first["datamodeling"].results["random"]["lds"].value == random.value


class NoMask(nn.EmbeddingBag):
    def forward(self, input_ids):
        return super().forward(input_ids)


@pytest.mark.parametrize(
    ("model", "data", "error", "message"),
    [
        (NoMask(10, 2), ROWS, ValueError, "need an 'attention_mask'"),
        (MODEL, [{"text": "a", "label": 0}], TypeError, "tokenize any text"),
        (MODEL, [{"input_ids": [1], "target": 0}], ValueError, "label under one of"),
        (MODEL, [ROWS[0], {"input_ids": [1], "label": 0}], ValueError, "the same fields"),
        (MODEL, {"input_ids": IDS, "labels": Y[1:]}, ValueError, "columns of one length"),
        (MODEL, ({"input_ids": IDS}, Y[1:]), ValueError, "12 rows of x but 11 labels"),
        (MODEL, datasets.DatasetDict(train=FORMS["dataset"]()), TypeError, "one of its splits"),
    ],
)
def test_rows_that_would_be_misread_are_refused(model, data, error, message):
    with pytest.raises(error, match=message):
        tda.GradientDot()(model, data, data)


def test_dict_rows_are_not_stacked():
    with pytest.raises(retrain.RetrainError, match="stack=1"):
        tda.train_subsets(retrain.Recipe(bert, stack=2), ROWS, ROWS, n_subsets=2, **QUIET)


def test_reading_dict_rows_imports_neither_datasets_nor_torch():
    code = """
import sys
from xai_metrics.core.rows import RowReader
assert len(list(RowReader([{"x": [1], "label": 0}] * 3).batches(2, "train"))) == 2
assert not {"datasets", "torch"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("stack", [1, 2])
@pytest.mark.parametrize("loss", [nn.MSELoss(), lambda out, y: nn.functional.huber_loss(out, y)])
def test_flat_regression_targets_train_as_a_column_does(loss, stack):
    x = np.random.default_rng(1).normal(size=(20, 3))
    recipe = retrain.Recipe(lambda: nn.Linear(3, 1), loss=loss, lr=0.2, epochs=20, stack=stack)
    flat, column = (
        retrain.fit(retrain.Job(recipe, (x, y)), **QUIET).weight for y in (x[:, 0], x[:, :1])
    )
    assert torch.equal(flat, column) and flat[0, 0] > 0.7
