"""Transformers, recurrent networks, other losses and saved checkpoints, against plain autograd."""

import copy
from functools import partial

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import save_model
from sklearn.datasets import load_digits
from sklearn.metrics.pairwise import cosine_similarity
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss

import xai_metrics as xm
from xai_metrics import retrain, tda

pytestmark = pytest.mark.filterwarnings("ignore:curvature='ekfac' covers")

rng = np.random.default_rng(0)
TOKENS = [rng.integers(1, 11, n).tolist() for n in (4, 2, 3, 4, 5, 3, 2)]
CLASSES = [{"input_ids": ids, "label": i % 2} for i, ids in enumerate(TOKENS)]
TEXTS = [{"input_ids": ids, "labels": ids} for ids in TOKENS]
VALUES = [{"input_ids": ids, "label": len(ids) / 3} for ids in TOKENS]
X = rng.normal(size=(12, 3))


def bert(kind=transformers.BertForSequenceClassification, **options):
    sizes = {"hidden_size": 4, "intermediate_size": 6, "num_attention_heads": 1}
    options |= {"vocab_size": 12, "num_hidden_layers": 1, "max_position_embeddings": 6}
    return kind(transformers.BertConfig(initializer_range=0.5, **sizes, **options))


def gpt(kind=transformers.GPT2LMHeadModel):
    sizes = {"vocab_size": 12, "n_positions": 6, "n_embd": 4, "n_layer": 1, "n_head": 1}
    ends = dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"], 11)
    return kind(transformers.GPT2Config(initializer_range=0.5, **sizes, **ends))


class Reader(nn.Module):
    """An LSTM, or torch's own transformer with its positions first."""

    def __init__(self, recurrent):
        super().__init__()
        self.words, self.head = nn.Embedding(12, 4), nn.Linear(4, 2)
        self.body = nn.LSTM(4, 4) if recurrent else nn.TransformerEncoderLayer(4, 1, 6)

    def forward(self, input_ids, attention_mask):
        x = self.words(input_ids.T)
        if isinstance(self.body, nn.LSTM):
            x = self.body(x)[0]
        else:
            x = self.body(x, src_key_padding_mask=attention_mask == 0)
        return self.head((x * attention_mask.T[..., None]).sum(0)).squeeze()


def next_token(logits, labels):
    return cross_entropy(logits[:, :-1].mT, labels[:, 1:])


NETWORKS = {
    "bert": (bert, CLASSES, None),
    "gpt classifier": (partial(gpt, transformers.GPT2ForSequenceClassification), CLASSES, None),
    "lstm": (partial(Reader, True), CLASSES, None),
    "torch transformer": (partial(Reader, False), CLASSES, None),
    "language model": (gpt, TEXTS, next_token),
    "regressor": (partial(bert, num_labels=1), VALUES, lambda out, y: mse_loss(out[:, 0], y)),
}


def build(factory, seed=0):
    torch.manual_seed(seed)
    return factory().double().eval()


def autograd(model, rows, loss, parameters=None):
    """Each row's gradient, from the row alone and without padding."""
    found = []
    for row in rows:
        ids, y = torch.tensor([row["input_ids"]]), np.array([row.get("label", row.get("labels"))])
        out = model(input_ids=ids, attention_mask=torch.ones_like(ids))
        out = torch.atleast_2d(getattr(out, "logits", out))
        value = (loss or cross_entropy)(out, torch.tensor(y))
        wanted = parameters or list(model.parameters())
        parts = torch.autograd.grad(value, wanted, materialize_grads=True)
        found.append(torch.cat([part.flatten() for part in parts]).numpy())
    return np.array(found)


@pytest.mark.parametrize("name", NETWORKS)
def test_dot_cosine_and_tracin_are_those_of_each_row_alone(name):
    factory, rows, loss = NETWORKS[name]
    model, earlier, options = build(factory), build(factory, 1), {"loss": loss, "batch_size": 3}
    g, h = autograd(model, rows, loss), autograd(earlier, rows, loss)
    found = tda.GradientDot(**options)(model, rows, rows[:2])
    np.testing.assert_allclose(found, g[:2] @ g.T, rtol=1e-5, atol=1e-7)
    found = tda.GradientCosine(**options)(model, rows, rows[:2])
    np.testing.assert_allclose(found, cosine_similarity(g[:2], g), atol=1e-6)
    found = tda.TracIn(**options).self_influence([(earlier.state_dict(), 0.5), (model, 2)], rows)
    np.testing.assert_allclose(found, 0.5 * (h * h).sum(1) + 2 * (g * g).sum(1), rtol=1e-5)


@pytest.mark.parametrize("name", NETWORKS)
def test_ekfac_covers_every_linear_layer_whatever_the_padding(name):
    factory, rows, loss = NETWORKS[name]
    model, ekfac = build(factory), partial(tda.Influence, curvature="ekfac", loss=loss)
    kinds = nn.Linear, transformers.pytorch_utils.Conv1D
    layers = [m for n, m in model.named_modules() if type(m) in kinds and n != "lm_head"]  # tied
    g = autograd(model, rows, loss, [p for layer in layers for p in layer.parameters()])
    with pytest.warns(UserWarning, match="leaves out Embedding"):
        drowned = ekfac(damping=1e12)(model, rows, rows[:2]) * 7e12
    np.testing.assert_allclose(drowned, g[:2] @ g.T, rtol=1e-5, atol=1e-7)
    alone, padded = (ekfac(batch_size=n).self_influence(model, rows) for n in (1, 7))
    np.testing.assert_allclose(alone, padded, rtol=1e-5)


def test_ekfac_of_a_sequence_layer_is_its_formula():
    x, y = torch.tensor(rng.normal(size=(9, 4, 3))), torch.tensor(rng.normal(size=(9, 4, 2)))
    model = build(lambda: nn.Linear(3, 2, bias=False))
    delta = (model(x) - y).detach() / 4  # the slope of the mean of 8 squares
    u, v = (torch.linalg.eigh(torch.einsum("nti,ntj->ij", f, f))[1] for f in (delta, x))
    g = (u.T @ delta.mT @ x @ v).flatten(1)
    eigenvalues = g.square().mean(0)
    expected = g / (eigenvalues + 0.1 * eigenvalues.mean()) @ g.T / 9
    found = tda.Influence(curvature="ekfac", loss=mse_loss, batch_size=4)(model, (x, y), (x, y))
    np.testing.assert_allclose(found, expected)


def test_trak_with_a_loss_is_its_formula():
    model = build(lambda: nn.Linear(3, 1, bias=False))
    y = X[:, 0] ** 2
    g = 2 * (X @ model.weight.detach().numpy()[0] - y)[:, None] * X
    found = tda.TRAK(dimensions=16, loss=nn.MSELoss())(
        xm.Model(model, output="values"), *[(X, y)] * 2
    )
    np.testing.assert_allclose(found, g @ np.linalg.pinv(g), atol=1e-8)


def test_a_loss_that_is_cross_entropy_gives_the_exact_influence_of_none():
    model = build(bert)
    expected = tda.Influence()(model, CLASSES, CLASSES)
    found = tda.Influence(loss=cross_entropy, batch_size=3)(model, CLASSES, CLASSES)
    np.testing.assert_allclose(found, expected, atol=1e-10)


def test_a_transformer_in_half_precision_is_explained_as_its_weights():
    model = build(bert).bfloat16()
    g = autograd(copy.deepcopy(model).float(), CLASSES, None)
    np.testing.assert_allclose(
        tda.GradientDot().self_influence(model, CLASSES), (g * g).sum(1), 1e-3
    )


def test_the_default_damping_leaves_the_curvature_its_say():
    x, y = load_digits(n_class=4, return_X_y=True)
    x = (x / 8 - 0.6).astype("f4")
    train, test = (x[:200], y[:200]), (x[200:240], y[200:240])
    recipe = retrain.Recipe(
        lambda: nn.Sequential(nn.Linear(64, 8), nn.ReLU(), nn.Linear(8, 4)),
        **{"optimizer": "sgd", "lr": 0.05, "momentum": 0.9, "epochs": 30, "batch_size": 100},
        stack=60,
    )
    model = retrain.fit(retrain.Job(recipe, train), progress=False)
    truth = tda.train_subsets(recipe, train, test, n_subsets=60, progress=False)
    for curvature in ("exact", "ekfac"):
        default, drowned = (
            tda.lds(explainer(model, train, test), truth.subsets, truth.outputs).value
            for explainer in (tda.Influence(curvature=curvature, damping=d) for d in (None, 0.1))
        )
        assert default > drowned + 0.03


def test_a_linear_model_keeps_the_released_damping():
    model, data = build(lambda: nn.Linear(3, 2)), (X, np.arange(12) % 2)
    expected = tda.Influence(damping=0.1)(model, data, data)
    np.testing.assert_array_equal(tda.Influence()(model, data, data), expected)


@pytest.mark.parametrize(
    ("explainer", "rows", "message"),
    [
        (tda.GradientDot(), TEXTS, "give the explainer a loss"),
        (tda.GradientDot(loss=lambda out, y: out.sum(2)), TEXTS, "one number for one row"),
        (tda.GradientDot(loss=next_token), [{"input_ids": [1, 2], "labels": [-100] * 2}], "finite"),
        (tda.Influence(loss=next_token), TEXTS, "use curvature='ekfac'"),
    ],
)
def test_a_language_model_that_cannot_be_explained_so_is_refused(explainer, rows, message):
    with pytest.raises(ValueError, match=message):
        explainer(build(gpt), rows, rows)


def test_a_loss_must_be_a_function():
    with pytest.raises(TypeError, match="loss must be a function"):
        tda.TracIn(loss=nn.MSELoss)


def test_a_checkpoint_gives_the_same_however_it_was_saved(tmp_path):
    model, earlier = build(gpt), build(gpt, 1)
    torch.save({"epoch": 1, "model_state_dict": earlier.state_dict()}, tmp_path / "run.pt")
    save_model(earlier, tmp_path / "tied.safetensors")
    earlier.save_pretrained(tmp_path / "folder")
    tracin, before = tda.TracIn(loss=next_token), copy.deepcopy(model.state_dict())
    expected = tracin.self_influence([(earlier, 0.5)], TEXTS[:3])
    for name in ("run.pt", "tied.safetensors", "folder"):
        found = tracin.self_influence([(str(tmp_path / name), 0.5), (model, 0)], TEXTS[:3])
        np.testing.assert_allclose(found, expected)
    torch.testing.assert_close(model.state_dict(), before)


def test_checkpoints_that_cannot_be_right_are_refused(tmp_path):
    model, data = nn.Linear(3, 2), (X, np.arange(12) % 2)
    torch.save(model, tmp_path / "pickled.pt")
    (tmp_path / "empty.pt").touch()
    for given, error, message in [
        ([model.state_dict()], TypeError, "a list with one"),
        ([model.state_dict(), model.state_dict(), model], ValueError, "share their tensors"),
        ([tmp_path / "absent.pt", model], FileNotFoundError, "absent.pt"),
        ([tmp_path / "pickled.pt", model], ValueError, "load it yourself"),
        ([tmp_path / "empty.pt", model], ValueError, "empty.pt, which does not load.*cut off"),
        ([nn.Linear(3, 3).state_dict(), model], ValueError, "size mismatch"),
    ]:
        with pytest.raises(error, match=message):
            tda.TracIn()(given, data, data)


@pytest.mark.filterwarnings("ignore:The model does not show")
def test_a_function_learner_hands_the_benchmark_its_own_checkpoints(tmp_path):
    def learner(data, seed):
        model = nn.Linear(3, 2)
        for epoch in range(1, 5):
            nn.init.constant_(model.bias, epoch + data[1].sum())
            torch.save(model.state_dict(), tmp_path / f"{epoch}.pt")
        model.checkpoints = [(tmp_path / f"{epoch}.pt", 1 / epoch) for epoch in range(1, 5)]
        return model

    def spy(models, train, test):
        seen.append([(m.bias[0].item() - train[1].sum(), rate) for m, rate in models])
        return tda.TracIn()(models, train, test)

    seen, data, spy.checkpoints = [], (X, np.arange(12) % 2), 2
    tasks = [tda.SameClass(), tda.FlippedLabels()]
    tda.benchmark(learner, data, data, {"spy": spy}, tasks=tasks, progress=False)
    assert seen == [[(2, 1 / 2), (4, 1 / 4)]] * 2
    with pytest.raises(ValueError, match=r"set model\.checkpoints"):
        tda.benchmark(lambda data, seed: nn.Linear(3, 2), data, data, {"spy": spy})


def test_tail_patch_takes_only_a_causal_model():
    patch = partial(tda.tail_patch, attributions=[[1.0]], k=1, log=True, progress=False)
    patch = partial(patch, train_tokens=TOKENS[:1], test_tokens=TOKENS[:1])
    assert patch(build(gpt)).value > 0
    fresh = bert(transformers.BertForMaskedLM)
    for weight in fresh.parameters():
        weight.data *= 0.04 if weight.ndim > 1 else 1  # as small as a new BERT's weights
    with pytest.raises(ValueError, match="must be a causal language model"):
        patch(fresh)


@pytest.mark.parametrize("kind", ["IFAttributorCG", "TracInAttributor", "TRAKAttributor"])
def test_the_adapter_calls_each_of_dattris_attributors_in_its_own_way(kind):
    """The methods have the signatures of dattri 0.3.0. tda/peers runs the library itself."""

    def rows(loader):
        return torch.cat([x for x, _ in loader])

    def cache(self, loader):
        self.train = loader

    methods = {"cache": cache, "attribute": lambda self, train, test: rows(train) @ rows(test).T}
    if kind == "TracInAttributor":
        methods["cache"] = lambda self: None
    if kind == "TRAKAttributor":
        methods["attribute"] = lambda self, test: rows(self.train) @ rows(test).T
    explainer = tda.Dattri(lambda model: type(kind, (), methods)(), batch_size=5)
    model, train = nn.Linear(3, 2).double(), (X, np.arange(12) % 2)
    np.testing.assert_allclose(explainer(model, train, (X[:2], [0, 1])), X[:2] @ X.T)
