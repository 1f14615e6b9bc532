import numpy as np
import pytest
import torch
from captum.attr import InputXGradient
from scipy import ndimage
from torch import nn
from torchvision.models.resnet import Bottleneck

from xai_metrics.attribution import Estimator, explain, paper_explainers, sobel
from xai_metrics.core.state import isolated_rng

X = np.random.default_rng(0).random((5, 3, 6, 6))


@pytest.fixture
def model():
    """Has ResNet's in-place ReLU, which one block calls three times."""
    with isolated_rng(0):
        layers = nn.Conv2d(3, 8, 3), Bottleneck(8, 2), nn.Flatten(), nn.Linear(128, 4)
        return nn.Sequential(*layers).double().eval()


def gradient(model, x, target=None):
    x = torch.tensor(x, requires_grad=True)
    logits = model(x)
    target = logits.argmax(1) if target is None else target
    return torch.autograd.grad(logits[range(len(x)), target].sum(), x)[0].numpy()


def test_the_gradient_is_signed_and_of_the_predicted_logit(model):
    np.testing.assert_allclose(Estimator()(model, X), gradient(model, X))
    np.testing.assert_allclose(Estimator(squared=True)(model, X, 2), gradient(model, X, 2) ** 2)


def test_integrated_gradients_add_up_to_the_change_from_black(model):
    maps = Estimator("integrated_gradients", steps=300)(model, X, 1)
    change = (model(torch.tensor(X)) - model(torch.zeros(X.shape).double()))[:, 1].detach()
    np.testing.assert_allclose(maps.sum(axis=(1, 2, 3)), change, atol=5e-4)


def test_guided_backprop_matches_its_definition(model):
    class Guided(nn.Module):
        def forward(self, x):
            out = x.relu()
            out.register_hook(torch.relu)
            return out

    maps, plain = Estimator("guided_backprop")(model, X), gradient(model, X)
    model[1].relu = Guided()
    np.testing.assert_allclose(maps, gradient(model, X), atol=1e-12)
    assert not np.allclose(maps, plain)


def test_ensembles_match_closed_forms():
    class Quadratic(nn.Module):  # the gradient is the noisy input itself
        def forward(self, x):
            return torch.stack([(x**2).sum(1) / 2, -torch.ones(len(x))], 1)

    x = np.array([[0.0, 1, 2], [0, 5, 10]])
    names = ["SG-GRAD", "SG-SQ-GRAD", "VAR-GRAD"]
    maps = explain(Quadratic(), x, paper_explainers(names, samples=1500))
    variance = np.broadcast_to((0.15 * np.array([[2], [10]])) ** 2, x.shape)
    assert (abs(maps["SG-GRAD"] - x) < 4 * np.sqrt(variance / 1500)).all()
    np.testing.assert_allclose(maps["VAR-GRAD"], variance, rtol=0.15)
    np.testing.assert_allclose(maps["SG-SQ-GRAD"], x**2 + variance, rtol=0.15)


def test_the_ensembles_of_a_base_share_their_passes(model):
    calls = []
    model.register_forward_hook(lambda *_: calls.append(1))
    together = explain(model, X, paper_explainers(samples=3, steps=2))
    assert len(together) == 13
    assert len(calls) == 1 + (1 + 3) * (1 + 2 + 1)
    alone = explain(model, X[3:], paper_explainers(["VAR-IG"], samples=3, steps=2), rows=[3, 4])
    np.testing.assert_allclose(alone["VAR-IG"], together["VAR-IG"][3:], atol=1e-14)


def test_sobel_is_scipys_filter_on_each_image():
    expected = [ndimage.sobel(image.transpose(1, 2, 0), axis=0).transpose(2, 0, 1) for image in X]
    np.testing.assert_allclose(sobel(None, X), expected, atol=1e-12)


def test_a_captum_class_is_an_explainer(model):
    np.testing.assert_allclose(
        explain(model, X, {"a": InputXGradient})["a"], X * gradient(model, X)
    )


def test_one_logit_is_explained_towards_the_predicted_class():
    model = nn.Linear(2, 1, bias=False)
    model.weight.data = torch.tensor([[1.0, 2.0]])
    with torch.no_grad():
        assert Estimator()(model, [[1.0, 1], [-1, -1]]).tolist() == [[1, 2], [-1, -2]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: Estimator("lime"), "base"),
        (lambda m: Estimator(ensemble="vargrad", samples=1), "samples"),
        (lambda m: paper_explainers(["SG"]), "names"),
        (lambda m: Estimator()(m, X, 4), "target"),
        (lambda m: Estimator()(np.sum, X), "torch model"),
        (lambda m: explain(m, X, {"bad": lambda m, x, t: x * np.nan}), "bad"),
    ],
)
def test_refusals(model, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(model)
