import tempfile
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from xai_metrics.roar.masks import count_of
from xai_metrics.roar.rankings import Rankings
from xai_metrics.roar.splits import Split


def ranked(folder, maps, fractions=(), unit="value", shape=None):
    x = np.zeros(shape or maps.shape, np.float32)
    rankings = Rankings(Split((x, np.zeros(len(x))), "train"), {"m": maps}, unit, 0)
    rankings.locate(Path(folder), fractions, None)
    rankings.compute(lambda: None, None, False)
    return rankings.files


@given(st.sampled_from([1, 7, 255, 256, 257, 700]), st.integers(0, 100), st.integers(1, 1000))
def test_exactly_the_top_floor_of_the_fraction_is_marked(n, percent, distinct):
    maps = np.random.default_rng(n).integers(distinct, size=(3, n))
    with tempfile.TemporaryDirectory() as folder:
        top = ranked(folder, maps)["m"].top(np.array([2, 0, 1]), count_of(percent / 100, n))
    for row, marked in zip(maps[[2, 0, 1]], top, strict=True):
        assert sorted(row[marked]) == sorted(row)[n - int(Fraction(percent, 100) * n) :]


def test_rows_are_read_alike_without_preadv(tmp_path, monkeypatch):
    maps, rows = np.random.default_rng(0).random((5, 9)), np.array([3, 4, 0])
    monkeypatch.delattr("os.preadv", raising=False)
    top = ranked(tmp_path, maps)["m"].top(rows, 1)
    np.testing.assert_array_equal(top, maps[rows] == maps[rows].max(axis=1, keepdims=True))


@pytest.mark.parametrize(("side", "size"), [(256, 2), (257, 1)])
def test_large_images_are_compact_and_still_exact(tmp_path, side, size):
    maps = np.random.default_rng(0).random((2, side, side))
    file, n = ranked(tmp_path, maps, [1 / 3])["m"], side**2
    assert file.path.stat().st_size == 2 * (size * n + 4)
    for fraction in (0.01, 0.1, 1 / 3, 0.77, 0.99):
        for count in (count_of(fraction, n), n - count_of(fraction, n)):
            expected = maps[1] >= np.sort(maps[1], axis=None)[-count]
            np.testing.assert_array_equal(file.top(np.array([1]), count)[0], expected)


def test_tied_zeros_lose_only_their_share_where_grad_cam_loses_all(tmp_path):
    maps = np.zeros((400, 8, 8))
    maps[:, 0] = 1
    files, rows = ranked(tmp_path, maps), np.arange(400)
    for fraction, count in ((0.2, 12), (0.5, 32), (0.8, 51)):
        top = files["m"].top(rows, count_of(fraction, 64))
        assert (top.sum(axis=(1, 2)) == count).all() and top[:, 0].all()
        assert abs(top[:, 1:].mean(axis=0) - (count - 8) / 56).max() < 0.1
    assert abs(files["random"].top(rows, 32).mean(axis=0) - 0.5).max() < 0.1


def test_a_value_can_go_without_its_pixel_unless_pixels_are_ranked(tmp_path):
    maps = np.zeros((1, 3, 2, 2))
    maps[0, :, 0, 0], maps[0, :, 1, 1] = [9, -8, 0], [1, 2, 3]
    values = ranked(tmp_path, maps)["m"].top(np.arange(1), 3)[0]
    assert np.argwhere(values).tolist() == [[0, 0, 0], [1, 1, 1], [2, 1, 1]]
    pixels = ranked(tmp_path, maps, unit="pixel")["m"].top(np.arange(1), 1)[0]
    assert pixels.tolist() == [[[False, False], [False, True]]]
