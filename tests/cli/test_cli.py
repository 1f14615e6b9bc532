import json
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest
import torch

import xai_metrics as xm
from xai_metrics.cli import parameters
from xai_metrics.cli.main import main
from xai_metrics.cli.parameters import FAMILIES, PROFILES, declared, profile_parameters
from xai_metrics.cli.preflight import reserved

PARAMETERS = """
out_dir: str = "."  # where
fail: bool = {fail}  # whether
label: str = "a"  # what
wait: float = 0.0  # how long
device: str = "cpu"  # on what
disk: str = "0 bytes"  # how much
"""
PLAN = """
if label == {family!r}:
    import a_package_that_is_missing
print("Disk needed: about", disk)
"""
BODY = """
import pathlib, time, pandas as pd, xai_metrics as xm
pathlib.Path(out_dir, "started").touch()
time.sleep(wait)
if fail:
    raise KeyError("planned")
xm.Collection({"table": pd.DataFrame({"label": [label]})}).write(out_dir)
"""


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """Small notebooks in place of the real ones; that of roar fails by default."""
    folder = tmp_path / "nbs" / "replication"
    folder.mkdir(parents=True)
    for family in FAMILIES:
        source = PARAMETERS.format(fail=family == "roar")
        cells = [nbformat.v4.new_code_cell(source, metadata={"tags": ["parameters"]})]
        plan = nbformat.v4.new_code_cell(PLAN.format(family=family), metadata={"tags": ["plan"]})
        cells += [plan, nbformat.v4.new_code_cell(BODY)]
        kernel = {"name": "python3", "display_name": "python3", "language": "python"}
        notebook = nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})
        nbformat.write(notebook, folder / f"{family}.ipynb")
    (tmp_path / "settings.ini").write_text("".join(f"[{family}.quick]\n" for family in FAMILIES))
    monkeypatch.setattr(parameters, "bundled", lambda name: tmp_path / name)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("family", FAMILIES)
def test_profiles_fit_their_notebook(family):
    known = declared(family)
    assert {"out_dir", "seed", "data_dir"} <= known.keys()
    assert all(parameter.help for parameter in known.values())
    quick, *larger = (profile_parameters(family, profile) for profile in PROFILES)
    assert all(known[name].default == value for name, value in quick.items())
    assert all(larger)
    cells = nbformat.read(parameters.notebook_path(family), 4).cells
    assert any("plan" in cell.metadata.get("tags", ()) for cell in cells)


@pytest.mark.parametrize("family", FAMILIES)
def test_parameters_are_read_as_python_reads_them(family):
    """Papermill skips a line with a second equals sign, and cuts a default at a hash sign."""
    cells = nbformat.read(parameters.notebook_path(family), 4).cells
    (cell,) = (cell for cell in cells if "parameters" in cell.metadata.get("tags", ()))
    defaults = {}
    exec(cell.source, {}, defaults)
    defaults.pop("__annotations__", None)
    assert {name: parameter.default for name, parameter in declared(family).items()} == defaults


@pytest.mark.parametrize(
    ("option", "message"),
    [
        (["lable", "x"], "Did you mean label?"),
        (["fail", "maybe"], "fail of eraser must be true or false, got 'maybe'"),
        (["wait", "nan"], "wait of eraser must be float"),
        (["out_dir", "x"], "--out"),
    ],
)
def test_parameters_are_checked_before_anything_runs(toy, capsys, option, message):
    assert main(["replicate", "-p", *option]) == 2
    assert message in capsys.readouterr().err
    assert not Path("runs").exists()


def test_a_failed_family_is_named_and_the_others_are_kept(toy, capsys):
    label, out = '"; raise SystemExit # é\\', Path("out {x}")
    assert main(["replicate", "roar", "feat", "--out", str(out), "-p", "label", label]) == 1
    error = capsys.readouterr().err
    assert "KeyError: 'planned'" in error and str(out / "roar" / "roar.unfinished.ipynb") in error
    assert (out / "roar" / "roar.unfinished.ipynb").exists()
    assert xm.load(out / "feat" / "results.json")["table"].to_frame()["label"][0] == label
    assert "planned" in (out / "report.html").read_text()

    assert main(["replicate", "roar", "--out", str(out), "-p", "fail", "false"]) == 0
    report = (out / "report.html").read_text()
    assert "roar: " in report and "feat: " in report and "planned" not in report


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-p", "label", "feat"], r"feat cannot start: .*a_package_that.*\[replications\]"),
        (["-p", "disk", "9,000.0 TB", "--dry-run"], "about 18,000,000.0 GB is needed"),
    ],
)
def test_no_family_starts_unless_all_can(toy, capsys, options, message):
    assert main(["replicate", "eraser", "feat", *options]) == 1
    assert re.search(message, capsys.readouterr().err)
    assert not Path("runs/eraser").exists()


def test_the_gpu_is_named_in_the_plan_and_the_record(toy, capsys, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Mock 9000")
    command = ["replicate", "feat", "-p", "device", "auto"]
    assert main([*command, "--dry-run"]) == 0
    assert "Device: Mock 9000" in capsys.readouterr().out
    assert main(command) == 0
    assert xm.load("runs/feat/results.json").record["settings"]["device"] == "Mock 9000"


def test_a_run_keeps_others_out_until_ctrl_c_stops_all_of_it(toy, capsys):
    code = (
        "import pathlib, signal, sys; from xai_metrics.cli import parameters, main;"
        "signal.signal(signal.SIGINT, signal.default_int_handler);"
        "parameters.bundled = pathlib.Path;"
        "sys.exit(main.main(['replicate', 'eraser', 'feat', '-p', 'wait', '600']))"
    )
    with subprocess.Popen([sys.executable, "-c", code]) as process:
        try:
            while process.poll() is None and not Path("runs/eraser/started").exists():
                time.sleep(0.1)
            assert main(["replicate", "feat"]) == 2
            assert "another run of feat is using runs" in capsys.readouterr().err
            process.send_signal(signal.SIGINT)
            assert process.wait(120) == 130
        finally:
            process.kill()
    assert not Path("runs/feat").exists()
    with reserved(Path("runs"), FAMILIES):  # raises if a lock outlived the run
        pass


def test_copy_never_overwrites(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["copy", "feat"]) == 0
    assert json.loads(Path("feat.ipynb").read_text())["cells"]
    Path("feat.ipynb").write_text("my edits")
    assert main(["copy", "feat"]) == 2
    assert Path("feat.ipynb").read_text() == "my edits"
