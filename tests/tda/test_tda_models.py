"""Awkward modules against row-by-row autograd, and every kind of table against plain loops."""

import copy

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch
from scipy import sparse
from sklearn.base import clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.naive_bayes import GaussianNB
from torch import nn
from torch.utils.data import TensorDataset

import xai_metrics as xm
from xai_metrics import tda

X = np.random.default_rng(0).normal(size=(9, 6))
DATA = X, np.arange(9) % 3
EXPLAINERS = [
    tda.GradientDot(batch_size=4),  # the last batch has one row
    tda.Influence(batch_size=4),
    tda.Influence(curvature="ekfac", batch_size=4),
    tda.TRAK(dimensions=4, batch_size=4),
]


class Pooled(nn.Module):
    def __init__(self, squeeze=torch.squeeze, end=lambda z: z, inplace=False):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.head = nn.Conv1d(1, 4, 3).double(), nn.Linear(4, 3).double()
        self.squeeze, self.end, self.leak = squeeze, end, nn.LeakyReLU(0.5, inplace)

    def forward(self, x):
        features = self.leak(self.conv(self.leak(x)[:, None]))
        return self.end(self.head(self.squeeze(features.mean(2, keepdim=True))))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.head = nn.GRU(2, 4, batch_first=True), nn.Linear(4, 3)

    def forward(self, x):
        return self.head(self.rnn(x.reshape(-1, 3, 2))[0][:, -1])


class MaskedBert(nn.Module):
    def __init__(self):
        from transformers import BertConfig, BertForSequenceClassification

        super().__init__()
        sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
        config = BertConfig(vocab_size=12, num_hidden_layers=1, num_labels=3, **sizes)
        self.bert = BertForSequenceClassification(config)

    def forward(self, ids):
        return self.bert(ids, attention_mask=ids > 0).logits


def plain():
    return Pooled(squeeze=nn.Flatten())


@pytest.mark.parametrize("factory", [Pooled, Recurrent, MaskedBert])
def test_gradient_dot_is_that_of_a_loop_over_rows(factory):
    torch.manual_seed(0)
    model, rows = factory().double().eval(), []
    x = (4 * X).clip(0, 11).astype(int) if factory is MaskedBert else X
    for row, label in zip(torch.tensor(x), torch.tensor(DATA[1]), strict=True):
        loss = nn.functional.cross_entropy(model(row[None]).reshape(-1), label)
        found = torch.autograd.grad(loss, list(model.parameters()))
        rows.append(torch.cat([part.flatten() for part in found]).numpy())
    found = EXPLAINERS[0](model, (x, DATA[1]), (x, DATA[1]))
    np.testing.assert_allclose(found, np.inner(rows, rows), atol=1e-10)


@pytest.mark.parametrize("explainer", EXPLAINERS, ids=repr)
@pytest.mark.parametrize(
    "factory",
    [
        Pooled,
        lambda: Pooled(inplace=True),
        lambda: Pooled(end=lambda z: z.log_softmax(1)),
        lambda: Pooled(end=lambda z: {"logits": z}),
        lambda: xm.Model(Pooled(), output="logits"),
    ],
)
def test_the_way_that_a_model_is_written_changes_nothing(explainer, factory):
    before = X.copy()
    expected = explainer(plain(), DATA, DATA)
    np.testing.assert_allclose(explainer(factory(), DATA, DATA), expected, atol=1e-10)
    np.testing.assert_array_equal(X, before)


def test_similarity_reads_a_layer_whatever_the_model_returns():
    similarity = tda.Similarity(batch_size=4)
    found = similarity(xm.Model(Pooled(end=lambda z: (z, z), inplace=True)), DATA, DATA)
    np.testing.assert_allclose(found, similarity(plain(), DATA, DATA))
    with pytest.raises(ValueError, match="layer must run and give one tensor"):
        tda.Similarity(layer="rnn")(Recurrent(), DATA, DATA)
    with pytest.raises(ValueError, match=r"replace .squeeze\(\)"):
        similarity(Pooled(end=lambda z: z.log_softmax(1)), DATA, DATA)


def test_checkpoints_and_ensembles_take_stated_models():
    models = [plain(), Recurrent().double()]
    stated = [xm.Model(model, output="logits") for model in models]
    for explainer, given in [
        (tda.TracIn(), lambda m: [(m[0], 0.1), (m[1], 2)]),
        (tda.TRAK(), list),
    ]:
        expected = explainer(given(models), DATA, DATA)
        np.testing.assert_array_equal(explainer(given(stated), DATA, DATA), expected)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (Pooled(end=lambda z: (z, z)), "tuple of 2 items: wrap it"),
        (Pooled(end=lambda z: {"y_prob": z.softmax(-1)}), "must return logits"),
        (xm.Model(Pooled(), output="values"), "must return logits"),
    ],
)
def test_a_model_without_logits_is_refused(model, message):
    with pytest.raises(ValueError, match=message):
        tda.GradientDot()(model, DATA, DATA)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("explainer", EXPLAINERS, ids=repr)
def test_half_precision_is_explained_as_its_weights_in_single(explainer, dtype):
    model = plain().to(dtype)
    expected = explainer(copy.deepcopy(model).float(), DATA, DATA)
    np.testing.assert_array_equal(explainer(model, DATA, DATA), expected)
    assert model.head.weight.dtype == dtype


def test_tail_patch_in_bfloat16_takes_the_step_of_single_precision():
    torch.manual_seed(0)
    model, tokens = nn.Embedding(20, 20).bfloat16(), torch.arange(10)
    found = tda.tail_patch(xm.Model(model), [[1.0]], [tokens], [tokens], k=1, log=True).value
    single = copy.deepcopy(model).float()
    before = nn.functional.cross_entropy(single(tokens[:-1]).double(), tokens[1:])
    before.backward()
    torch.optim.SGD(single.parameters(), 1e-3).step()
    after = nn.functional.cross_entropy(single(tokens[:-1]).double(), tokens[1:])
    assert found == pytest.approx(9 * (before - after).item()) and found > 5e-4


@pytest.mark.parametrize(
    "call",
    [
        lambda d: tda.GradientDot()(plain(), d, d),
        lambda d: tda.Similarity()(None, d, d),
        lambda d: tda.train_subsets(LogisticRegression(), d, DATA),
        lambda d: tda.brittleness(LogisticRegression(), DATA, d, np.eye(9)),
        lambda d: tda.benchmark(LogisticRegression(), d, d, {"s": tda.Similarity()}),
    ],
)
def test_a_row_of_three_items_is_not_read_as_the_first_two(call):
    with pytest.raises(ValueError, match="could be the label"):
        call(TensorDataset(torch.tensor(X), torch.arange(9) % 2, torch.tensor(DATA[1])))


@pytest.mark.filterwarnings("ignore:The model does not show")
@pytest.mark.parametrize("shape", [(6,), (1, 2, 3)])
def test_the_default_patch_passes_over_missing_values(shape):
    x, seen = X.copy(), []
    x[0, 0] = np.nan
    data = x.reshape(9, *shape), DATA[1]

    def spy(model, train, test):
        seen.extend(test[0].reshape(-1, 6)[:, 0])
        return np.ones((len(test[1]), 9))

    learner = HistGradientBoostingClassifier(max_iter=1)
    tda.benchmark(learner, data, data, {"spy": spy}, tasks=[tda.Shortcut()])
    expected = X[1:, 0].max() + np.ptp(X[1:, 0]) if len(shape) == 1 else np.nanmax(x)
    assert seen == [expected] * 6


@pytest.mark.filterwarnings("ignore:The model does not show")
def test_a_benchmark_passes_on_and_randomizes_a_stated_model():
    def value(wrap):
        results = tda.benchmark(
            lambda data, seed: wrap(plain()),
            DATA,
            DATA,
            {"dot": tda.GradientDot()},
            tasks=[tda.RandomWeights()],
        )
        return results["random_weights"].results["dot"]["model_randomization"].value

    assert value(xm.Model) == value(lambda model: model) < 1


NUMBERS = np.random.default_rng(1).normal(size=(90, 3))
Y = (NUMBERS[:, 1] + NUMBERS[:, 2] > 0) * 1
FRAME = pd.DataFrame({"a": np.where(NUMBERS[:, 0] > 1, np.nan, NUMBERS[:, 0]), "b": NUMBERS[:, 1]})
FRAME["town"] = pd.Categorical.from_codes(np.digitize(NUMBERS[:, 2], [-1, 0]) - 1, ["v", "u"])
LIGHTGBM = lightgbm.LGBMClassifier(n_estimators=5, min_child_samples=3, verbose=-1, n_jobs=1)
TREES = HistGradientBoostingClassifier(max_iter=5, min_samples_leaf=3)
TABLES = pytest.mark.parametrize(
    ("learner", "x"),
    [
        (LIGHTGBM, FRAME),
        (LIGHTGBM, pl.from_pandas(FRAME[["a", "b"]])),
        (LIGHTGBM, sparse.csr_matrix(NUMBERS.clip(0))),
        (TREES, FRAME),
        (TREES, pl.from_pandas(FRAME)),
        (LogisticRegression(), sparse.csr_array(NUMBERS.clip(0))),
    ],
)


@TABLES
def test_ground_truth_on_a_table_is_that_of_refitting_by_hand(learner, x):
    train, test = (x[:60], Y[:60]), (x[60:64], Y[60:64])

    def margins(keep):
        rows = np.flatnonzero(keep)
        chosen = x.iloc[rows] if isinstance(x, pd.DataFrame) else x[rows]
        p = clone(learner).fit(chosen, Y[rows]).predict_proba(test[0])[range(4), test[1]]
        return np.log(p / (1 - p))

    truth, every = tda.train_subsets(learner, train, test, n_subsets=2), np.arange(60)
    np.testing.assert_allclose(truth.outputs[0], [margins(mask) for mask in truth.subsets])
    effects = tda.leave_one_out(learner, train, test, rows=every == 7)
    np.testing.assert_allclose(effects[:, 0], margins(every >= 0) - margins(every != 7), atol=1e-9)
    support = np.where(test[1][:, None] == train[1], every, -1 - every)
    broken = [margins(row < np.sort(row)[-22])[t] < 0 for t, row in enumerate(support)]
    found = tda.brittleness(learner, train, test, support, counts=[22], unflipped=60)
    assert (found.samples == 22).tolist() == broken


def patch(x):
    if isinstance(x, pd.DataFrame):
        return x.assign(a=9.0, town="new")
    if isinstance(x, pl.DataFrame):
        return x.with_columns(a=9.0)
    return x.toarray() + np.array([9, 0, 0])


@TABLES
@pytest.mark.filterwarnings("ignore:The model does not show")
def test_a_benchmark_keeps_the_type_of_a_table(learner, x):
    def check(rows):
        assert type(rows) is type(x)
        assert list(map(str, getattr(rows, "dtypes", []))) == list(
            map(str, getattr(x, "dtypes", []))
        )

    def function(data, seed):
        check(data[0])
        return clone(learner).fit(*data)

    def planted(model, train, test):
        check(train[0]), check(test[0])
        values = train[0].toarray()[:, 0] if sparse.issparse(x) else train[0]["a"].to_numpy()
        return np.tile(np.nan_to_num(values), (len(test[1]), 1))

    tasks = [tda.Datamodeling(n_subsets=3), tda.SameClass(), tda.FlippedLabels()]
    tasks += [tda.Shortcut(fraction=0.8, patch=patch), tda.ForeignRows(patch(x[80:]), label=1)]
    data = (x[:60], Y[:60]), (x[60:80], Y[60:80])
    ours, theirs = (
        tda.benchmark(f, *data, {"p": planted}, tasks=tasks) for f in (function, learner)
    )
    pd.testing.assert_frame_equal(ours.to_frame(), theirs.to_frame())
    assert ours["shortcut"].results["p"]["shortcut_detection"].value == 1
    assert ours["foreign_rows"].results["p"]["mixed_datasets"].value == 1


@pytest.mark.parametrize("form", [pl.DataFrame, pd.DataFrame, sparse.csr_array, sparse.coo_matrix])
def test_numbers_in_any_table_give_the_same_similarity_and_shortcut(form):
    def results(form):
        data = (form(NUMBERS[:60]), Y[:60]), (form(NUMBERS[60:]), Y[60:])
        np.testing.assert_allclose(
            tda.Similarity()(None, *data), cosine_similarity(NUMBERS[60:], NUMBERS[:60])
        )
        options = {"explainers": {"s": tda.Similarity()}, "tasks": [tda.Shortcut()]}
        return tda.benchmark(LogisticRegression(), *data, **options).to_frame()

    pd.testing.assert_frame_equal(results(form), results(np.asarray))


@pytest.mark.parametrize("form", [lambda frame: frame, pl.from_pandas])
def test_what_has_no_meaning_for_categories_or_missing_values_is_refused(form):
    mixed, holes = (form(FRAME), Y), (form(FRAME[["a", "b"]]), Y)
    with pytest.raises(TypeError, match=r"features of test must hold numbers.*'town'"):
        tda.Similarity()(None, mixed, mixed)
    with pytest.raises(ValueError, match="features of test must be finite"):
        tda.Similarity()(None, holes, holes)
    with pytest.raises(TypeError, match="train must hold numbers"):
        tda.GradientDot()(nn.Linear(3, 2), mixed, mixed)
    with pytest.raises(ValueError, match="patch must be given"):
        tda.benchmark(TREES, mixed, mixed, {"s": tda.Similarity()}, tasks=[tda.Shortcut()])


def test_a_benchmark_of_sparse_rows_finds_trainings_on_their_arrays_and_serves_any_estimator(
    tmp_path,
):
    x, y = np.random.default_rng(0).normal(size=(30, 3)), np.arange(30) % 2
    dense, thin = (x, y), (sparse.csr_array(x), y)
    methods, options = {"s": tda.Similarity()}, {"tasks": [tda.Datamodeling(n_subsets=3)]}
    tda.benchmark(LogisticRegression(), dense, dense, methods, store=tmp_path, **options)
    plan = tda.plan_benchmark(LogisticRegression(), thin, thin, methods, store=tmp_path, **options)
    assert plan.stored == plan.trainings > 0
    a, b = (tda.benchmark(GaussianNB(), d, d, methods, **options) for d in (dense, thin))
    name = options["tasks"][0].name
    pd.testing.assert_frame_equal(a[name].to_frame(), b[name].to_frame())
