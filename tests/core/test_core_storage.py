import copy
import csv
import datetime
import json
import os
import pickle
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xai_metrics as xm
from xai_metrics.core.storage import decode, encode

HOSTILE = ["<script>x</script>", "=1+1", "$\\oops$", '"><img src=x>', "@SUM(A1)", "{{ 7 * 7 }}"]


def score(seed=0):
    samples = [*np.random.default_rng(seed).random(5), np.nan]
    return xm.Score.of("m", samples, higher_is_better=True, rows="six")


def through_json(value):
    return decode(json.loads(json.dumps(encode(value), allow_nan=False)))


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary()
nested = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(scalars, inner)
)


@given(nested)
def test_plain_values_come_back_exactly(value):
    assert repr(through_json(value)) == repr(value)


def test_frames_keep_their_types():
    frame = pd.DataFrame(
        {
            "text": ["a", None],
            "mixed": [1, ("x", 2)],
            "single": np.float32([0.1, np.inf]),
            "nullable": pd.array([1, None], "Int64"),
            "bins": pd.cut([1, 5], [0, 2, 6]),
            "when": pd.to_datetime(["2020-01-02", None]),
            "day": [datetime.date(2020, 1, 2), None],
            3: [True, False],
        }
    ).set_axis(pd.MultiIndex.from_tuples([("f", 1), ("m", 2)], names=["sex", None]))
    pd.testing.assert_frame_equal(through_json(frame), frame, check_exact=True)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:-40], "damaged"),
        (lambda text: "", "damaged"),
        (lambda text: text.replace('"n":6', '"n":7'), "checksum"),
        (lambda text: text.replace('"format_version":1', '"format_version":2'), "newer"),
        (lambda text: "[1]", "not a result"),
    ],
)
def test_a_damaged_or_newer_file_is_refused_by_name(tmp_path, damage, message):
    path = score().save(tmp_path / "mine.json")
    path.write_text(damage(path.read_text()))
    with pytest.raises(ValueError, match=rf"mine\.json.*{message}"):
        xm.load(path)


def test_a_file_cannot_name_code_to_run():
    with pytest.raises(ValueError, match="unknown kind"):
        decode({"object": ["os.system", {"command": "true"}]})


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    path = score(0).save(tmp_path / "result.json")

    def full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        score(1).save(path)
    assert xm.load(path).value == score(0).value
    assert list(tmp_path.iterdir()) == [path]


def test_scores_are_read_only_and_can_be_copied():
    scores = xm.Scores.of([score()])
    with pytest.raises(TypeError):
        scores["m"] = score()
    with pytest.raises(ValueError, match="read-only"):
        scores["m"].samples[0] = 1
    for twin in (copy.deepcopy(scores), pickle.loads(pickle.dumps(scores))):
        assert twin["m"].value == scores["m"].value


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.sources, self.text = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text.append(data)


@pytest.mark.parametrize("name", HOSTILE)
def test_users_text_stays_text(tmp_path, name):
    comparison = xm.compare({name: score(0), "random": score(1)}, control="random")
    table = pd.DataFrame({name: [name]}, index=pd.Index([name], name="group"))
    results = xm.Collection({name: comparison, "table": table})
    for html in (
        xm.report(results, tmp_path / "r.html", title=name).read_text(),
        results._repr_html_(),
    ):
        page = Page(html)
        assert "script" not in page.tags and name in page.text
        assert all(source.startswith(("data:", "#")) for source in page.sources)
    results.write(tmp_path)
    with open(tmp_path / "results.csv", newline="") as file:
        cells = [cell for row in csv.reader(file) for cell in row]
    assert (f"'{name}" if name[0] in "=@" else name) in cells
    assert not any(cell.startswith(("=", "@")) for cell in cells)
    assert name in xm.load(tmp_path / "results.json")[name].results
