"""What a report's first table says of each kind of result."""

import re
from html import unescape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import xai_metrics as xm
from xai_metrics import attribution, tda
from xai_metrics.attribution import evaluation  # noqa: F401 (its metrics register themselves)
from xai_metrics.attribution.metrics import BUILT_IN
from xai_metrics.core.glossary import GLOSSARY
from xai_metrics.core.result import Result

ROOT = Path(__file__).parents[2]
SHORT = {"higher_is_better": True, "rows": ""}
NOISE = np.random.default_rng(0).normal(size=(5, 60))


def score(mean, noise, name="flip_rate", higher=True, **fields):
    return xm.Score.of(name, mean + NOISE[noise], higher_is_better=higher, rows="", **fields)


def compared(higher=True, name="flip_rate", **means):
    scores = {m: score(mean, i, name, higher) for i, (m, mean) in enumerate(means.items())}
    return xm.compare(scores, control="random")


@pytest.fixture
def page(tmp_path, monkeypatch):
    monkeypatch.setattr(Result, "png", lambda self: None)

    def write(results, **options):
        return xm.report(results, tmp_path / "r.html", **options).read_text(encoding="utf-8")

    return write


def first_table(html):
    table = html[html.index("<table") : html.index("</table>")]
    return " ".join(unescape(re.sub("<[^>]*>", " ", table)).split())


@pytest.mark.parametrize(
    ("options", "finding", "control"),
    [
        ({"a": 1, "b": 3, "random": 0}, "Best: b.", "Beats random."),
        ({"a": 3, "b": 3.2, "random": 0}, "Best: b, not clearly ahead of a.", "Beats random."),
        ({"a": 1, "b": 3, "random": 0, "higher": False}, "Best: a.", "Worse than random."),
        ({"a": -3, "b": 0, "random": 0}, "Best: b.", "Within chance of random."),
        ({"a": np.nan, "b": 2, "random": 0}, "Best: b, not clearly ahead of a.", "Beats random."),
    ],
)
def test_the_best_method_and_the_control(options, finding, control):
    line = compared(**options)._headline()
    assert (line.finding, line.control) == (finding, control)


def test_no_method_is_best_in_a_tie_or_across_models():
    tied = xm.compare({"a": score(0, 0), "b": score(0, 0)})
    assert tied._headline().finding == "No method ranks first alone."
    scores = {n: score(i, 0, record={"model": [float(i)]}) for i, n in enumerate("ab", 1)}
    with pytest.warns(UserWarning, match="different models"):
        line = xm.compare(scores)._headline()
    assert "none is best" in line.finding and "different models" in line.warnings[0]


def test_nested_collections_are_summed_up_and_every_link_lands(page):
    wins, loses = compared(a=1, b=3, random=0), compared(name="lds", a=-9, b=-3, random=0)
    inner = xm.Collection({"loses": loses, "few": xm.Score.of("s", [1, 2], **SHORT)})
    members = {f"run {i}": wins for i in range(4)} | {"inner": inner}
    html = page({"all": xm.Collection(members)})
    assert "Best: b, first in 5 of 5 scores" in first_table(html)
    assert "Beats random in 4 of 5; worse in lds. ⚠ [inner] Caution: with only 2" in first_table(
        html
    )
    links, ids = re.findall('href="#(.*?)"', html), re.findall(' id="(.*?)"', html)
    assert "section-1-5" in links and set(links) <= set(ids) and len(set(ids)) == len(ids)


def test_a_method_without_a_rival_is_never_the_best():
    gain, alone = score(2, 0, "sufficiency_gain"), compared(c=5, random=0)
    assert gain._headline().control == alone._headline().control == "Beats random."
    rivals = xm.compare({"a": score(0, 0), "b": score(3, 1)})
    line = xm.Collection({"gain": gain, "alone": alone, "rivals": rivals})._headline()
    assert (line.finding, line.control) == ("Best: b.", "")


def test_a_new_kind_of_result_needs_only_its_attributes(page):
    class Mine(Result):
        verdict, reason, notes = "fail", "Fail: too slow.", ("Few rows.",)

        def to_frame(self):
            return pd.DataFrame({"seconds": [9]})

    assert first_table(page({"Speed": Mine()})).endswith("Speed fail Too slow. ⚠ Few rows.")


def test_one_fail_among_passes_decides_a_collection():
    checks = {str(limit): xm.require(score(0, 0), at_most=limit) for limit in (9, -9, 8)}
    line = xm.Collection(checks)._headline()
    assert (line.verdict, line.finding) == ("fail", checks["-9"].reason)


def test_an_authors_text_and_what_was_run(page, tmp_path):
    text = "Approved <b>with</b> conditions.\n\nSee *below*."
    html = page({"Conclusion": text}, about={"Model": "<v2>"})
    assert "<p>Approved &lt;b&gt;with&lt;/b&gt; conditions.</p><p>See *below*.</p>" in html
    assert re.search(r"Model:</b> &lt;v2&gt; · <b>Date:</b> \d{4}-\d\d-\d\d", html)
    assert xm.load(xm.Collection({"c": text}).save(tmp_path / "c.json"))["c"].text == text


def test_metrics_are_defined_and_pairs_are_folded(page):
    html = page({"r": compared(a=1, random=0)})
    assert GLOSSARY["flip_rate"] in html and "<details><summary>Paired differences" in html
    assert "<dl>" not in page({"own": pd.DataFrame({"recall": [1.0]})})


def test_every_published_metric_has_a_sentence():
    names = {*BUILT_IN, *attribution.agreement([[1, 2]], [[1, 2]], k=1)}
    for family in ("eraser", "tda", "counterfactual"):
        text = (ROOT / "results" / f"{family}.json").read_text()
        names |= set(re.findall(r'"name":"(\w+)","value":', text))
    assert {"lds", "ynn", "token_f1", "focus"} <= names <= GLOSSARY.keys()


def test_a_ceiling_is_no_warning_but_a_left_out_row_is():
    wrong = np.arange(300) % 10 == 0
    detection = tda.mislabeling_detection(wrong + np.arange(300) / 99, wrong)
    assert detection.notes and not detection._headline().warnings
    assert score(np.r_[np.nan, [0] * 59], 0)._headline().warnings == (
        "flip_rate is undefined for 1 of 60 rows.",
    )


def test_roars_line_follows_its_areas_and_a_corrected_p_value_has_one_name(page):
    curves = next(r for r in xm.load(ROOT / "results/roar.json").values() if hasattr(r, "leaks"))
    best, html = curves.areas().iloc[0], page({"ROAR": curves})
    assert f"Best: {best['method']}" in first_table(html)
    assert ("Beats random." in first_table(html)) == (best["area"] > 0 and best["p_value"] < 0.05)
    assert curves.leak_findings()[0][:40] in first_table(html)
    audit = xm.load(ROOT / "tests/compatibility/results-v1/audit.json")
    for shown in (html, audit._repr_html_()):
        assert "<th>p_holm</th>" in shown and "<th>p_value</th>" not in shown


def test_the_unit_of_a_language_models_score_is_no_warning(page):
    def model(prompts, answers):
        return np.log([0.9 if "key" in text else 0.2 + len(text) / 999 for text in prompts])

    sources = [["key", "b" * (i + 1), "c", "d"] for i in range(48)]
    prompts = attribution.Prompts(sources, ["?"] * 48, ["yes"] * 48, tokenizer=None)
    given = {"mine": [[4, 3, 2, 1]] * 48}
    result = attribution.evaluate(model, prompts, given, metrics=["comprehensiveness"])
    scores = result.results["mine"]
    fall = scores["comprehensiveness"]
    groups = xm.by_group(fall, ["a", "b"] * 24)
    for each in (result, scores, fall, groups, xm.require(fall, at_least=0)):
        html = page({"Answers": each})
        assert "in nats" in html and "⚠" not in html
