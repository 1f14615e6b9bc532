"""What a run needs: a device, a disk, packages and data."""

import ast
import hashlib
import re
import runpy
import shutil
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import nbformat
import pytest
import torch

from xai_metrics.cli.main import main
from xai_metrics.cli.parameters import FAMILIES, notebook_path, profile_parameters
from xai_metrics.cli.preflight import Placement, check_disk, place
from xai_metrics.data import images, tables, text
from xai_metrics.retrain import executors
from xai_metrics.retrain.engine import Plan

ROOT = Path(__file__).parents[2]
WITH_A_DEVICE = {"eraser", "roar", "tda"}


def gpus(monkeypatch, count):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: count > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "Mock 9000")


def cluster(monkeypatch, count):
    """An executor whose workers have `count` GPUs, whatever the driver has."""

    class Workers(ThreadPoolExecutor):
        def submit(self, function, *arguments):
            def on_worker():
                with pytest.MonkeyPatch.context() as patch:
                    gpus(patch, count)
                    return function(*arguments)

            return super().submit(on_worker)

    monkeypatch.setattr(executors, "connect", lambda scheduler: Workers(1))


@pytest.mark.parametrize("profile", ["gpu", "paper"])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_large_profiles_use_the_cpu_only_if_asked(monkeypatch, family, profile):
    gpus(monkeypatch, 0)
    given = profile_parameters(family, profile)
    if family in WITH_A_DEVICE:
        for override in ({}, {"device": "auto"}):
            with pytest.raises(ValueError, match=r"580 or newer.*-p device cpu"):
                place(family, profile, given | override)
        given["device"] = "cpu"
    assert place(family, profile, given) == Placement("CPU", {})


def test_every_family_that_lacks_its_gpu_is_named(monkeypatch, tmp_path, capsys):
    gpus(monkeypatch, 0)
    assert main(["replicate", *WITH_A_DEVICE, "--profile", "paper", "--out", str(tmp_path)]) == 1
    assert set(re.findall(r"(\w+) cannot start: a GPU", capsys.readouterr().err)) == WITH_A_DEVICE
    assert not any(path.is_dir() for path in tmp_path.iterdir())


def test_the_smaller_profiles_take_what_there_is(monkeypatch):
    gpus(monkeypatch, 0)
    assert place("roar", "standard", {"device": "auto"}).words == "CPU"
    with pytest.raises(ValueError, match="a GPU is needed"):
        place("roar", "standard", {"device": "cuda"})
    gpus(monkeypatch, 1)
    assert place("roar", "standard", {"device": "auto"}).words == "Mock 9000"
    with pytest.raises(ValueError, match="finds 1 CUDA"):
        place("roar", "standard", {"device": "cuda:1"})


def test_on_a_cluster_it_is_the_workers_that_need_a_gpu(monkeypatch):
    given = {"device": "cuda", "scheduler": "local:2"}
    gpus(monkeypatch, 0)
    cluster(monkeypatch, 1)
    expected = Placement("Mock 9000 on the workers, CPU in the driver", {"device": "auto"})
    assert place("tda", "gpu", given) == expected
    gpus(monkeypatch, 1)
    assert place("tda", "gpu", given) == Placement("Mock 9000", {})
    cluster(monkeypatch, 0)
    with pytest.raises(ValueError, match="none on the workers of local:2"):
        place("tda", "gpu", given)


def test_a_scheduler_is_checked_on_the_cpu_too():
    with pytest.raises(ValueError, match="scheduler must be"):
        place("tda", "standard", {"device": "cpu", "scheduler": "local"})


@pytest.mark.parametrize("size", [600, 6_000, 6_000_000, 213 * 10**9, 2_800 * 10**12])
def test_stores_on_one_disk_share_its_room(monkeypatch, tmp_path, size):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=1.5 * size))
    plan = Plan(trainings=1, stored=0, disk=size)
    roar, tda = (tmp_path / "roar/store", f"{plan}\n{plan}"), (tmp_path / "tda/store", str(plan))
    check_disk([roar, (tmp_path / "feat/store", "No retraining, and no run store.")])
    with pytest.raises(ValueError, match=r"roar.store and .*tda.store"):
        check_disk([roar, tda])


def test_one_extra_holds_all_that_the_notebooks_import():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    assert "xai_metrics[text,cluster]" in extras["replications"]
    required = project["dependencies"] + extras["replications"] + extras["text"]
    modules = {re.match(r"[\w-]+", name)[0].replace("-", "_") for name in required} | {"sklearn"}
    imported = set()
    for family in FAMILIES:
        cells = nbformat.read(notebook_path(family), 4).cells
        code = "\n".join(cell.source for cell in cells if cell.cell_type == "code")
        for node in ast.walk(ast.parse(code)):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.partition(".")[0])
    assert {"dice_ml", "safetensors"} <= imported
    assert imported - sys.stdlib_module_names <= modules


def test_the_fresh_run_serves_our_addresses_and_owns_up_to_its_stand_ins(shared):
    layouts = SimpleNamespace(**runpy.run_path(ROOT / "tools/fresh/layouts.py"))
    published = {entry.source.url: entry.source.sha256 for entry in tables._ENTRIES.values()}
    for file in layouts.tables(shared / "data/tables"):
        same = hashlib.sha256(file.content).hexdigest() == published.pop(f"https://{file.address}")
        assert same != bool(file.differs)
    assert not published
    assert text._SST.url == f"https://{layouts.SST}"
    assert images._IMAGENET_SAMPLE.url == f"https://{layouts.SAMPLE}/{layouts.SAMPLE_COMMIT}.tar.gz"
