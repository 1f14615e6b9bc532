"""Imports point one way, and the light families stay free of torch."""

import ast
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "xai_metrics"
LAYERS = {"core": 0, "data": 1, "attribution": 1, "retrain": 1, "cli": 3}
LAYERS |= dict.fromkeys(["eraser", "roar", "tda", "counterfactual", "feat"], 2)


def imported_parts(path):
    package = ".".join(path.relative_to(PACKAGE.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            base = ""
            if isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), package) + "."
            for alias in node.names:
                top, part, *_ = [*(base + alias.name).split("."), ""]
                if top == "xai_metrics" and part in LAYERS:
                    yield part


@pytest.mark.parametrize("folder", LAYERS)
def test_imports_point_one_way(folder):
    used = {part for path in (PACKAGE / folder).rglob("*.py") for part in imported_parts(path)}
    assert "core" in used
    assert {part for part in used - {folder} if LAYERS[part] >= LAYERS[folder]} == set()


def test_the_light_families_do_not_import_torch():
    code = """
import sys, xai_metrics as xm, xai_metrics.feat, xai_metrics.counterfactual
xm.tda.class_detection([[9, 1], [8, 2]], [0, 1], [0, 1]).to_frame()
xm.data.read_table
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_what_is_imported_at_the_top_of_a_module_is_a_declared_dependency():
    def plain(name):
        return re.match(r"[\w.-]+", name)[0].lower().replace("_", "-")

    project = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text())["project"]
    declared, imported = set(map(plain, project["dependencies"])), set()
    for path in PACKAGE.rglob("*.py"):
        for node in ast.parse(path.read_text(encoding="utf-8")).body:
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                imported.add(node.module.partition(".")[0])
    foreign, owners = imported - sys.stdlib_module_names - {"xai_metrics"}, packages_distributions()
    assert "numpy" in foreign
    assert {name for name in foreign if not declared & set(map(plain, owners[name]))} == set()
