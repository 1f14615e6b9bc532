import json

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, sparse
from scipy.sparse.linalg import spsolve

from xai_metrics.roar import impute_linear


def direct(image, removed):
    """The definition, solved by SuperLU."""
    height, width = removed.shape

    def near(n):
        return sparse.eye(n, k=1) + sparse.eye(n, k=-1)

    sides = sparse.kron(near(height), sparse.eye(width)) + sparse.kron(
        sparse.eye(height), near(width)
    )
    weights = sides / 6 + sparse.kron(near(height), near(width)) / 12
    laplace = (sparse.diags(np.ravel(weights.sum(axis=1))) - weights).tocsr()
    out, flat = removed.ravel(), image.reshape(len(image), -1).T.astype(float)
    if out.any():
        solution = spsolve(laplace[out][:, out].tocsc(), -laplace[out][:, ~out] @ flat[~out])
        flat[out] = solution.reshape(out.sum(), -1)
    return flat.T.reshape(image.shape)


@pytest.mark.parametrize("name", ["gray_5x5_scattered", "rgb_6x8_corner_block"])
def test_reference_cases(shared, name):
    case = json.loads((shared / f"reference/roar/imputation_{name}.json").read_text())
    filled = impute_linear([case["image"]], [case["removed"]], noise=case["noise"])
    np.testing.assert_allclose(filled[0], case["output"], atol=case["atol"], rtol=0)


@given(st.integers(1, 4), st.integers(1, 9), st.integers(1, 9), st.floats(0, 1), st.integers(0, 99))
def test_small_images_of_any_shape(channels, height, width, share, seed):
    rng = np.random.default_rng(seed)
    image, removed = rng.random((channels, height, width)), rng.random((height, width)) < share
    removed.flat[rng.integers(removed.size)] = False
    filled = impute_linear(image[None], removed[None], noise=0)[0]
    np.testing.assert_allclose(filled, direct(image, removed), atol=1e-10)


def masks(height, width):
    noise = np.random.default_rng(0).random((height, width))
    smooth, (i, j) = ndimage.gaussian_filter(noise, 8), np.indices((height, width))
    yield from (noise < share for share in (0.1, 0.3, 0.5, 0.8, 0.99))
    yield smooth < np.quantile(smooth, 0.7)
    yield (i + j) > 0
    yield (i % 2 == 1) | (j % 2 == 1)
    yield (i % 7 > 0) & (j > 0)


@pytest.mark.parametrize("shape", [(120, 131), (37, 400)])
@pytest.mark.parametrize("which", range(9))
def test_large_images_on_every_solver_path(shape, which):
    removed = list(masks(*shape))[which]
    image = np.random.default_rng(1).random((3, *shape))
    image[1] = 0
    filled = impute_linear(image[None], removed[None], noise=0)[0]
    np.testing.assert_allclose(filled, direct(image, removed), atol=1e-5, rtol=0)


def test_a_large_black_image_stays_black():
    removed = np.random.default_rng(0).random((1, 150, 150)) < 0.9
    assert not impute_linear(np.zeros((1, 150, 150)), removed, noise=0).any()


def test_noise_is_absolute_and_only_on_removed_pixels():
    images = np.full((2, 3, 40, 40), 100.0)
    removed = np.tile(np.random.default_rng(0).random((40, 40)) < 0.5, (2, 1, 1))
    change = (impute_linear(images, removed, noise=0.01) - images).transpose(0, 2, 3, 1)
    assert not change[~removed].any()
    assert change[removed].std() == pytest.approx(0.01, rel=0.05)
    assert not np.allclose(change[0], change[1])


def test_bytes_tensors_and_layouts_agree():
    rng = np.random.default_rng(0)
    images, removed = (
        rng.integers(256, size=(2, 6, 7, 3), dtype=np.uint8),
        rng.random((2, 6, 7)) < 0.5,
    )
    images = images.transpose(0, 3, 1, 2)
    expected = [direct(*pair) for pair in zip(images, removed, strict=True)]
    for given_as in (images, torch.tensor(images).float(), images.tolist()):
        np.testing.assert_allclose(impute_linear(given_as, removed, noise=0), expected, rtol=1e-6)


def test_a_fully_removed_image_is_refused_where_grad_cam_gives_zeros():
    removed = np.ones((2, 4, 4), bool)
    removed[0, 0, 0] = False
    with pytest.raises(ValueError, match="all of image 1"):
        impute_linear(np.ones((2, 3, 4, 4)), removed)
