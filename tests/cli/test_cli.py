import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import pytest

import xai_metrics as xm
from xai_metrics.cli import parameters
from xai_metrics.cli.main import main
from xai_metrics.cli.parameters import FAMILIES, PROFILES, declared, profile_parameters

PARAMETERS = """
out_dir: str = "."  # where
fail: bool = {fail}  # whether
label: str = "a"  # what
wait: float = 0.0  # how long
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
        cells.append(nbformat.v4.new_code_cell(BODY))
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
    quick, standard, paper = (profile_parameters(family, profile) for profile in PROFILES)
    assert all(known[name].default == value for name, value in quick.items())
    assert standard and paper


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


def test_ctrl_c_stops_the_whole_run(toy):
    code = (
        "import pathlib, signal, sys; from xai_metrics.cli import parameters, main;"
        "signal.signal(signal.SIGINT, signal.default_int_handler);"
        "parameters.bundled = pathlib.Path;"
        "sys.exit(main.main(['replicate', '-p', 'wait', '600']))"
    )
    with subprocess.Popen([sys.executable, "-c", code]) as process:
        try:
            while process.poll() is None and not Path("runs/eraser/started").exists():
                time.sleep(0.1)
            process.send_signal(signal.SIGINT)
            assert process.wait(120) == 130
        finally:
            process.kill()
    assert not Path("runs/roar").exists()


def test_copy_never_overwrites(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["copy", "feat"]) == 0
    assert json.loads(Path("feat.ipynb").read_text())["cells"]
    Path("feat.ipynb").write_text("my edits")
    assert main(["copy", "feat"]) == 2
    assert Path("feat.ipynb").read_text() == "my edits"
