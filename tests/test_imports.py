"""Imports point one way and form no circle, and heavy libraries are left alone."""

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
LAYERS = {"core": 0, "data": 1, "retrain": 1, "attribution": 2, "validation": 4, "cli": 5}
FAMILY = 3  # the layer of every other package
FILES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}
PACKAGES = sorted({name.split(".")[1] for name in FILES if name.count(".") > 1})


def imported_names(path):
    """Every dotted name that a file imports: at its top, in a function, or only for types."""
    package = ".".join(path.relative_to(PACKAGE.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)


def imported_modules(path):
    """Our own modules that a file imports, or takes a name from."""
    modules = {name if name in FILES else name.rpartition(".")[0] for name in imported_names(path)}
    return modules & FILES.keys()


IMPORTS = {name: imported_modules(path) - {name} for name, path in FILES.items()}


def reached_from(module):
    reached, waiting = set(), [module]
    while waiting:
        new = IMPORTS[waiting.pop()] - reached
        reached |= new
        waiting += new
    return reached


@pytest.mark.parametrize("package", PACKAGES)
def test_imports_point_one_way(package):
    paths = (PACKAGE / package).rglob("*.py")
    modules = set().union(*map(imported_modules, paths)) - {"xai_metrics"}
    used = {module.split(".")[1] for module in modules}
    assert "core" in used
    layer = LAYERS.get(package, FAMILY)
    assert {other for other in used - {package} if LAYERS.get(other, FAMILY) >= layer} == set()


def test_no_files_import_each_other_in_a_circle():
    in_a_circle = sorted(module for module in IMPORTS if module in reached_from(module))
    assert not in_a_circle, " ".join(in_a_circle)


def test_optional_libraries_are_not_imported_unasked():
    code = f"""
import importlib, sys, numpy as np, pandas as pd, xai_metrics as xm
from sklearn.linear_model import LogisticRegression
for name in {sorted(FILES)}:
    importlib.import_module(name)
x = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["a", "b"])
x["group"], y = np.arange(40) % 2, (x["a"] > 0).astype(int)
model = LogisticRegression().fit(x, y)
xm.eraser.faithfulness(model, x, x * model.coef_).to_frame()
xm.feat.audit(model, x, y, attr="group", metric="fpr", method="diff", threshold=0.1).to_frame()
xm.counterfactual.evaluate(model, x, x.assign(a=-x["a"]), reference=x).to_frame()
imported = {{"shap", "lime", "polars", "lightgbm", "xgboost", "catboost"}} & sys.modules.keys()
assert not imported, imported
"""
    subprocess.run([sys.executable, "-c", code], check=True)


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
