"""Absurd sizes are refused at once, and what we write survives a spreadsheet."""

import csv
import hashlib

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

import xai_metrics as xm
from xai_metrics.cli.parameters import resolve
from xai_metrics.core.checks import LIMITS, check_int

X, Y, HUGE = np.arange(40.0).reshape(10, 4), np.arange(10) % 2, 10**9
RULE = {"metric": "pr", "method": "diff", "threshold": 0.2}
CALLS = {
    "steps": lambda: xm.eraser.faithfulness(np.sin, X, X, output="logits", areas=True, steps=HUGE),
    "samples": lambda: xm.attribution.paper_explainers(samples=HUGE),
    "repeats": lambda: xm.roar.roar(LogisticRegression(), (X, Y), (X, Y), {}, repeats=HUGE),
    "n_subsets": lambda: xm.tda.train_subsets(LogisticRegression(), (X, Y), (X, Y), n_subsets=HUGE),
    "permutations": lambda: xm.feat.audit(
        lambda t: t["g"], pd.DataFrame({"g": Y}), None, attr="g", permutations=HUGE, **RULE
    ),
    "epochs": lambda: xm.retrain.Recipe(lambda: None, epochs=HUGE),
    "n": lambda: xm.retrain.seeds(0, HUGE),
    "runs": lambda: resolve(["feat"], "quick", {"runs": str(HUGE)}),
}


@pytest.mark.parametrize("name", CALLS)
def test_an_absurd_count_is_refused(name):
    with pytest.raises(ValueError, match=f"^{name} must be (at most the limit|from 0 to)"):
        CALLS[name]()


def test_the_limit_itself_is_allowed():
    assert check_int(LIMITS["steps"], "steps") == 200_000
    with pytest.raises(ValueError, match="limit of 200,000, got 200,001"):
        check_int(200_001, "steps")


def test_a_deeply_nested_file_is_refused(tmp_path):
    body = "[" * 600 + "]" * 600
    digest = hashlib.sha256(body.encode()).hexdigest()
    head = f'"format":"xai_metrics.result","format_version":1,"sha256":"{digest}"'
    (tmp_path / "r.json").write_text(f'{{{head},"result":{body}}}')
    with pytest.raises(ValueError, match=r"damaged.*limit of 200 levels"):
        xm.load(tmp_path / "r.json")


def test_what_can_be_saved_can_be_loaded(tmp_path):
    nested = [xm.Table(pd.DataFrame({"a": [1]}))]
    for _ in range(40):
        nested.append(xm.Collection({"inner": nested[-1]}))
    assert xm.load(nested[30].save(tmp_path / "r.json")).to_frame()["a"].tolist() == [1]
    with pytest.raises(ValueError, match="nested deeper"):
        nested[40].save(tmp_path / "r.json")


def test_a_csv_file_keeps_its_accents_and_its_text(tmp_path):
    kept, guarded = ["Zürich", "7", "0.5", "25 to 45"], ["=1+1", "\t@A1", "007", "1-5", "12E3"]
    path = xm.Table(pd.DataFrame({"group": kept + guarded, "x": -1})).to_csv(tmp_path / "t.csv")
    assert path.read_bytes().startswith(b"\xef\xbb\xbfgroup")
    rows = list(csv.reader(path.read_text(encoding="utf-8-sig").splitlines()))[1:]
    assert rows == [[text, "-1"] for text in kept + [f"'{text}" for text in guarded]]


@pytest.mark.parametrize("name", ["verdict", "rows", "n", "section"])
def test_a_protected_column_may_have_the_name_of_one_of_ours(tmp_path, name):
    x = pd.DataFrame({name: ["women", "men"] * 50, "z": np.arange(100) % 3 > 0})
    audit = xm.feat.audit(lambda t: t["z"].to_numpy(), x, None, attr=name, **RULE)
    xm.Collection({"audit": audit, "table": pd.DataFrame({"q": [1]})}).write(tmp_path)
    table = pd.read_csv(tmp_path / "results.csv")
    assert table["n"].dropna().tolist() == [50, 50]
    assert "women" in table.to_string()
