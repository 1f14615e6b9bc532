import numpy as np
import pytest
from scipy import stats

from xai_metrics import roar

RNG = np.random.default_rng(0)
X, MAPS = RNG.random((2, 128, 3, 5, 6))
WEIGHTS = RNG.normal(size=(90, 4))


def model(x):
    return (x.reshape(len(x), -1) - 0.5) @ WEIGHTS[: x[0].size]


Y = model(X).argmax(axis=1)


def accuracy(curves):
    return curves.to_frame().query("method == 'm'")["accuracy"].tolist()


@pytest.mark.parametrize(("order", "sign"), [("most", -1), ("least", 1)])
def test_colour_images_against_the_protocol_written_out(order, sign):
    """Quantus raises IndexError on these."""
    ranks = stats.rankdata(sign * MAPS.sum(axis=1).reshape(128, -1), axis=1).reshape(128, 5, 6)
    filled = [roar.impute_linear(X, ranks <= count, seed=3) for count in (0, 7, 27)]
    expected = [(model(x).argmax(axis=1) == Y).mean() for x in filled]
    for maps in (MAPS, MAPS.sum(axis=1), MAPS.sum(axis=1, keepdims=True)):
        curves = roar.road(
            model, (X, Y), {"m": maps}, fractions=(0, 0.25, 0.9), order=order, seed=3
        )
        assert accuracy(curves) == expected
    assert curves.higher_is_better == (order == "least")
    assert curves.examples.shape == (2, 3, 5, 6, 3)


def test_grey_images_with_or_without_a_channel_axis():
    grey, y = X[:, :1], model(X[:, :1]).argmax(axis=1)
    results = [
        accuracy(roar.road(model, (x, y), {"m": maps}, fractions=[0.5]))
        for x in (grey, grey[:, 0])
        for maps in (MAPS[:, :1], MAPS[:, 0])
    ]
    assert results == results[:1] * 4 and results[0][0] < 1


@pytest.mark.parametrize("batch_size", [64, 128, 50])
def test_every_batch_counts_where_quantus_scores_only_the_first(batch_size):
    labels = np.r_[Y[:64], (Y[64:] + 1) % 4]
    curves = roar.road(model, (X, labels), {"m": MAPS}, fractions=[0], batch_size=batch_size)
    assert accuracy(curves) == [0.5]
    expected = stats.binomtest(64, 128).proportion_ci(method="wilson")
    assert tuple(curves.means().iloc[0][["low", "high"]]) == pytest.approx(expected)


def test_a_table_gets_an_explanation_and_not_an_index_error():
    table = X.reshape(128, -1)
    with pytest.raises(ValueError, match="needs images, but test is a table"):
        roar.road(model, (table, Y), {"m": table})


def test_a_store_follows_the_model_and_the_settings(tmp_path):
    base = {"model": model, "test": (X, Y), "attributions": {"m": MAPS}, "fractions": [0.5]}
    for change in ({}, {}, {"noise": 1.0}, {"order": "least"}, {"model": lambda x: -model(x)}):
        assert roar.road(**base | change, store=tmp_path).runs.equals(
            roar.road(**base | change).runs
        )
    for path in (tmp_path / "attributions").glob("*.npz"):
        path.write_bytes(path.read_bytes()[:40])
    with pytest.warns(UserWarning, match="damaged"):
        assert roar.road(**base, store=tmp_path).runs.equals(roar.road(**base).runs)
