"""The five quick replications, end to end and with no data folder."""

import json
import re

import pytest

import xai_metrics as xm
from xai_metrics.cli.main import main
from xai_metrics.cli.parameters import FAMILIES, declared


def dry_run(family, out, capsys):
    """The number of trainings in the plan, and of those already stored."""
    capsys.readouterr()
    assert main(["replicate", family, "--out", str(out), "--dry-run"]) == 0
    counts = re.search(r"Trainings: ([\d,]+) \(([\d,]+) already", capsys.readouterr().out)
    return tuple(int(count.replace(",", "")) for count in counts.groups())


@pytest.mark.parametrize("family", FAMILIES)
def test_quick_profile(family, tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("XAI_METRICS_DATA", raising=False)
    monkeypatch.setenv("XAI_METRICS_CACHE", str(tmp_path / "cache"))
    out, retrains = tmp_path / "out", "dry_run" in declared(family)
    if retrains:
        trainings, stored = dry_run(family, out, capsys)
        assert trainings > 0 == stored and not out.exists()

    assert main(["replicate", family, "--out", str(out)]) == 0

    folder = out / family
    cells = json.loads((folder / f"{family}.ipynb").read_text())["cells"]
    assert all(cell["execution_count"] for cell in cells if cell["cell_type"] == "code")
    results = xm.load(folder / "results.json")
    assert results.summary() and results.record["settings"]["profile"] == "quick"
    assert (folder / "results.csv").exists() and list(folder.glob("*.png"))
    assert "chance" in (out / "report.html").read_text()
    assert not (tmp_path / "cache").exists()
    if retrains:
        assert dry_run(family, out, capsys) == (trainings, trainings)
