"""The two promises: programs keep working, and stored files keep opening.

Each file in results-v1 was written by the first release that had its kind. Never write it again.
"""

import json
import subprocess
import sys
from io import StringIO
from pathlib import Path

import pandas as pd
import pytest
from surface import RECORD, surface

import xai_metrics as xm
from xai_metrics.core import storage

STORED = sorted(Path(__file__).parent.glob("results-v*/*.json"))


def test_the_public_surface_is_kept_and_recorded():
    today, recorded = surface(), json.loads(RECORD.read_text())
    assert {name: today.get(name) for name in recorded} == recorded, "a promise is broken"
    assert today.keys() == recorded.keys(), (
        "record new names: python tests/compatibility/surface.py"
    )


@pytest.mark.parametrize("path", STORED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_stored_result_opens_whole(path, tmp_path):
    result = xm.load(path)
    table = pd.read_csv(StringIO(result.to_csv(tmp_path / "table.csv").read_text()))
    stored = pd.read_csv(path.with_suffix(".csv"))
    if isinstance(result, xm.Score | xm.Scores):  # their intervals are computed, not stored
        assert table["low"].notna().equals(stored["low"].notna())
        table = table.drop(columns=["low", "high", "caution"], errors="ignore")
        stored = stored.drop(columns=["low", "high"])
    pd.testing.assert_frame_equal(table, stored)
    assert xm.report({"stored": result}, tmp_path / "report.html").exists()


def test_every_kind_of_stored_object_has_a_file():
    surface()  # imports every family
    text = "".join(path.read_text() for path in STORED)
    assert [kind for kind in storage._KINDS if f'["{kind}",' not in text] == []


def test_stored_results_open_in_a_new_process_without_torch():
    code = """
import sys, xai_metrics as xm
for path in sys.argv[1:]:
    xm.load(path).summary()
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code, *STORED], check=True)
