"""The reference explainers against autograd, Captum and exact leave-one-out."""

import copy

import numpy as np
import pytest
import torch
from captum.influence import TracInCP
from scipy.special import log_softmax
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.preprocessing import scale
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import TensorDataset

from xai_metrics import tda

rng = np.random.default_rng(0)
TRAIN, TEST = ((rng.normal(size=(n, 6)), rng.integers(0, 3, n)) for n in (23, 5))


class Awkward(nn.Module):
    """A layer used twice, tied weights, an unused layer, a frozen one and a sequence axis."""

    def __init__(self):
        super().__init__()
        self.twice, self.tied, self.unused = nn.Linear(6, 6), nn.Linear(6, 6), nn.Linear(2, 2)
        self.frozen, self.steps = nn.Linear(6, 6).requires_grad_(False), nn.Linear(3, 3)
        self.head = nn.Linear(6, 3, bias=False)

    def forward(self, x):
        x = self.twice(self.twice(self.frozen(x)).tanh())
        x = self.tied(x).tanh() @ self.tied.weight
        return self.head(self.steps(x.reshape(-1, 2, 3)).flatten(1))


def mlp():
    return nn.Sequential(nn.Linear(6, 5), nn.ReLU(inplace=True), nn.Dropout(0.5), nn.Linear(5, 3))


def convolutional():
    body = nn.Conv1d(1, 2, 3), nn.BatchNorm1d(2), nn.Tanh(), nn.Flatten()
    return nn.Sequential(nn.Unflatten(1, (1, 6)), *body, nn.Linear(8, 3))


def build(factory, seed=0):
    torch.manual_seed(seed)
    return factory().double()


def gradients(model, data, loss=cross_entropy):
    model, rows = copy.deepcopy(model).eval(), []
    parameters = [p for p in model.parameters() if p.requires_grad]
    for x, y in zip(*map(torch.tensor, data), strict=True):
        found = torch.autograd.grad(
            loss(model(x[None]), y[None]), parameters, materialize_grads=True
        )
        rows.append(torch.cat([part.flatten() for part in found]).numpy())
    return np.array(rows)


@pytest.mark.parametrize("factory", [mlp, convolutional, Awkward])
def test_dot_and_cosine_are_those_of_autograd(factory):
    model = build(factory)
    before, train, test = (
        copy.deepcopy(model.state_dict()),
        gradients(model, TRAIN),
        gradients(model, TEST),
    )
    dot = tda.GradientDot(batch_size=4)
    with torch.no_grad():
        np.testing.assert_allclose(dot(model, TRAIN, TEST), test @ train.T, atol=1e-12)
    np.testing.assert_allclose(dot.self_influence(model, TRAIN), (train**2).sum(axis=1))
    cosine = tda.GradientCosine()(model, TensorDataset(*map(torch.tensor, TRAIN)), TEST)
    np.testing.assert_allclose(cosine, cosine_similarity(test, train), atol=1e-12)
    assert model.training and all(p.grad is None for p in model.parameters())
    torch.testing.assert_close(model.state_dict(), before)


def test_test_rows_in_several_groups_give_the_same(monkeypatch):
    model = build(convolutional)
    expected = tda.GradientDot()(model, TRAIN, TEST)
    monkeypatch.setattr("xai_metrics.tda.gradients.VALUES", 12)
    np.testing.assert_allclose(tda.GradientDot(batch_size=1)(model, TRAIN, TEST), expected)


def test_tracin_is_captums():
    def plain():
        return nn.Sequential(nn.Linear(6, 5), nn.Tanh(), nn.Linear(5, 3))

    checkpoints = [(build(plain, seed), rate) for seed, rate in enumerate([0.1, 0.03])]

    def load(model, number):
        model.load_state_dict(checkpoints[int(number)][0].state_dict())
        return checkpoints[int(number)][1]

    dataset, loss = TensorDataset(*map(torch.tensor, TRAIN)), nn.CrossEntropyLoss(reduction="none")
    captum = TracInCP(build(plain), dataset, ["0", "1"], load, loss_fn=loss, batch_size=8)
    expected = captum.influence(tuple(map(torch.tensor, TEST)))
    np.testing.assert_allclose(tda.TracIn()(checkpoints, TRAIN, TEST), expected, atol=1e-7)
    found = tda.TracIn().self_influence(checkpoints, TRAIN)
    np.testing.assert_allclose(found, captum.self_influence(), atol=1e-7)


@pytest.mark.parametrize("outputs", [1, 3])
def test_exact_influence_uses_the_hessian_of_autograd(outputs):
    model = build(lambda: nn.Linear(6, outputs))
    train, test = ((x, y % max(2, outputs)) for x, y in (TRAIN, TEST))

    def loss(logits, y):
        return cross_entropy(nn.functional.pad(logits, (int(outputs == 1), 0)), y)

    def total(theta):
        logits = torch.tensor(train[0]) @ theta[:-outputs].reshape(outputs, 6).T + theta[-outputs:]
        return loss(logits, torch.tensor(train[1]))

    theta = nn.utils.parameters_to_vector(model.parameters())
    hessian = torch.autograd.functional.hessian(total, theta).numpy() + 0.05 * np.eye(len(theta))
    solved = np.linalg.solve(hessian, gradients(model, train, loss).T) / 23
    found = tda.Influence(damping=0.05, batch_size=7)(model, train, test)
    np.testing.assert_allclose(found, gradients(model, test, loss) @ solved, atol=1e-12)


def test_ekfac_becomes_gradient_dot_under_heavy_damping():
    model = build(mlp)
    found = tda.Influence(damping=1e9, curvature="ekfac")(model, TRAIN, TEST) * 23e9
    np.testing.assert_allclose(found, tda.GradientDot()(model, TRAIN, TEST), atol=1e-6)


@pytest.mark.parametrize("factory", [mlp, convolutional])
def test_trak_with_more_dimensions_than_parameters_is_its_formula(factory):
    def margin(logits, y):
        return logits[0, y[0]] - logits[0, torch.arange(3) != y[0]].logsumexp(0)

    train = np.random.default_rng(1).normal(size=(300, 6)), np.arange(300) % 3
    models, kernels, errors = [build(factory, seed).eval() for seed in range(2)], [], []
    for model in models:
        phi = gradients(model, train, margin)
        kernels.append(gradients(model, TEST, margin) @ np.linalg.pinv(phi, 1e-9))
        p = model(torch.tensor(train[0])).softmax(1).detach().numpy()
        errors.append(1 - p[np.arange(300), train[1]])
    expected = np.mean(kernels, axis=0) * np.mean(errors, axis=0)
    np.testing.assert_allclose(tda.TRAK(dimensions=128)(models, train, TEST), expected, atol=1e-6)


KERNELS = [tda.Influence(), tda.Influence(curvature="ekfac"), tda.TRAK(dimensions=8)]


@pytest.mark.parametrize("explainer", [*KERNELS, tda.GradientCosine(), tda.Similarity()], ids=repr)
def test_self_influence_is_the_diagonal_at_any_batch_size(explainer):
    model = build(convolutional)
    small = type(explainer)(**vars(explainer) | {"batch_size": 3})
    expected = explainer(model, TRAIN, TRAIN).diagonal()
    np.testing.assert_allclose(small.self_influence(model, TRAIN), expected)


def test_similarity_is_the_cosine_of_the_chosen_layer():
    model = build(mlp)
    first = [model[0](torch.tensor(x)).detach() for x, _ in (TEST, TRAIN)]
    found = tda.Similarity(layer="0")(model, TRAIN, TEST), tda.Similarity()(model, TRAIN, TEST)
    np.testing.assert_allclose(found[0], cosine_similarity(*first))
    np.testing.assert_allclose(found[1], cosine_similarity(*(f.relu() for f in first)))


def test_confident_rows_keep_a_gradient_in_single_precision():
    model = nn.Linear(1, 2, bias=False)
    model.weight.data = torch.tensor([[1.0], [0.0]])
    x = np.float32([20, 25, 30])
    found = tda.GradientDot().self_influence(model, (x[:, None], [0, 0, 0]))
    np.testing.assert_allclose(found, 2 * (x * np.exp(-x.astype(float))) ** 2, rtol=1e-5)


@pytest.fixture(scope="module")
def convex():
    """Logistic regression at its optimum, and what leaving each row out does to the test loss."""
    x, y = load_wine(return_X_y=True)
    x, held = scale(x)[:, :4], np.arange(len(y)) % 3 == 0
    train, test, n = (x[~held], y[~held]), (x[held], y[held]), int((~held).sum())
    learner = LogisticRegression(
        C=1 / (0.01 * n), fit_intercept=False, tol=1e-10, solver="newton-cg"
    )

    def likelihood(model, test):
        return log_softmax(model.decision_function(test[0]), axis=1)[range(len(test[1])), test[1]]

    model = nn.Linear(4, 3, bias=False).double()
    model.weight.data = torch.tensor(learner.fit(*train).coef_)
    return model, train, test, tda.leave_one_out(learner, train, test, output=likelihood)


@pytest.mark.parametrize(
    ("explainer", "low", "high"),
    [
        (tda.Influence(damping=0.01), 0.99, 1),
        (tda.Influence(damping=0.01, curvature="ekfac"), 0.9, 1),
        (tda.TRAK(), 0.75, 1),
        (tda.TracIn(), 0.75, 0.98),
        (tda.GradientDot(), 0.75, 0.98),
        (tda.GradientCosine(), 0.3, 0.75),
        (tda.Similarity(), -0.3, 0.3),
        (tda.RandomScores(), -0.05, 0.05),
    ],
    ids=repr,
)
def test_against_exact_leave_one_out(convex, explainer, low, high):
    *arguments, effects = convex
    assert low < tda.loo_correlation(explainer(*arguments), effects).value < high


def test_influence_has_the_size_of_the_true_effect(convex):
    *arguments, effects = convex
    assert np.median(effects / tda.Influence(damping=0.01)(*arguments)) == pytest.approx(1, abs=0.1)


def test_bad_input_is_refused_by_name():
    model, dot = build(mlp), tda.GradientDot()
    with pytest.raises(TypeError, match="model must be a torch module"):
        dot(LogisticRegression(), TRAIN, TEST)
    with pytest.raises(ValueError, match="labels must be classes from 0 to 2"):
        dot(model, TRAIN, (TEST[0], TEST[1] + 3))
    with pytest.raises(ValueError, match="test must be finite"):
        dot(model, TRAIN, (TEST[0] * np.nan, TEST[1]))
    with pytest.raises(ValueError, match="logits come from"):
        tda.Influence()(nn.Sequential(model, nn.Tanh()), TRAIN, TEST)
    with pytest.raises(ValueError, match="damping"):
        tda.Influence(damping=0)
    with pytest.raises(ValueError, match="layer must be one of"):
        tda.Similarity(layer="x")(model, TRAIN, TEST)


@pytest.mark.parametrize("name", ["logistic", "mlp", "lenet", "resnet9"])
def test_the_reference_models_can_be_explained(name):
    model = tda.reference_recipe(name, (3, 16, 16), 4).build().double()
    data = np.random.default_rng(0).normal(size=(2, 3, 16, 16)), np.array([0, 3])
    expected = (gradients(model, data) ** 2).sum(axis=1)
    np.testing.assert_allclose(tda.GradientDot().self_influence(model, data), expected)
