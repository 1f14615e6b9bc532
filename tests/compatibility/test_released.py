"""What the first release stored is found again, and what it computed is computed again.

released-v1 was written by `programs.py` under that release, on Python 3.11. Never write it again.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import programs
import pytest

import xai_metrics as xm
from xai_metrics import roar
from xai_metrics.core import versions

RELEASED = Path(__file__).with_name("released-v1")
MOVED = "the numbers behind a store have moved: raise the algorithm's version in core/versions"

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
same_python = pytest.mark.skipif(
    sys.version_info[:2] != (3, 11), reason="the stored keys hold bytecode of Python 3.11"
)


def each(functions):
    return pytest.mark.parametrize("program", functions, ids=lambda program: program.__name__)


def released(program):
    return xm.load(RELEASED / f"{program.__name__}.json")


def contents(store):
    return {path: path.read_bytes() for path in store.rglob("*.*")}


@pytest.fixture
def store(tmp_path):
    return shutil.copytree(RELEASED / "store", tmp_path / "store")


@same_python
@each(programs.WITH_STORES)
def test_a_released_store_is_used_and_nothing_is_repeated(program, store):
    before = contents(store)
    pd.testing.assert_frame_equal(program(store).to_frame(), released(program).to_frame())
    assert contents(store) == before


@same_python
def test_a_released_tda_store_repeats_no_training(store):
    before = contents(store / "results")
    found, wanted = programs.tda_benchmark(store, progress=False), released(programs.tda_benchmark)
    assert contents(store / "results") == before
    for name in wanted:
        now, then = (  # an interval may be corrected
            each[name].to_frame().drop(columns=["low", "high", "caution"], errors="ignore")
            for each in (found, wanted)
        )
        pd.testing.assert_frame_equal(now, then, atol=1e-5)


def test_stored_scores_pair_with_those_of_a_processor_that_rounds_otherwise(tmp_path):
    wanted = programs.tda_benchmark(tmp_path, progress=False)["datamodeling"]
    paths = [path for path in sorted(tmp_path.glob("tda/*.json")) if "lds" in xm.load(path)]
    xm.Scores.of([replace(xm.load(paths[0])["lds"], rows="other bits")]).save(paths[0])
    found = programs.tda_benchmark(tmp_path, progress=False)["datamodeling"]
    pd.testing.assert_frame_equal(found.pairs, wanted.pairs)


@same_python
def test_the_keys_of_our_recipes_and_of_functions_that_use_our_code(monkeypatch):
    keys = json.loads((RELEASED / "keys.json").read_text())
    assert [name for name, key in programs.job_keys().items() if key != keys[name]] == ["resnet50"]
    monkeypatch.setitem(versions.VERSIONS, "roar._crop_and_flip", 1)  # its crops are other ones
    assert programs.job_keys() == keys


@each([programs.roar_table, programs.road])
def test_a_fresh_run_gives_what_was_stored(program):
    found, wanted = program(None).to_frame(), released(program).to_frame()
    pd.testing.assert_frame_equal(found, wanted, obj=MOVED)


@same_python
def test_fresh_trainings_and_rankings_are_those_that_were_stored(tmp_path):
    programs.tda_benchmark(tmp_path, progress=False)
    fresh, stored = xm.retrain.RunStore(tmp_path), xm.retrain.RunStore(RELEASED / "store")
    for key in fresh.keys():  # noqa: SIM118
        for name, array in fresh.read(key).arrays.items():
            np.testing.assert_allclose(
                array, stored.read(key).arrays[name], atol=1e-4, err_msg=MOVED
            )
    programs.roar_table(tmp_path)
    ranks = sorted(tmp_path.glob("attributions/*.ranks"))
    assert len(ranks) == 6
    for path in ranks:
        assert path.read_bytes() == (stored.path / "attributions" / path.name).read_bytes(), MOVED


@each([program for program in programs.WITHOUT_STORES if program is not programs.audit])
def test_released_scores_are_computed_again_and_pair_with_new_ones(program):
    old, new = released(program), program()
    comparison = xm.compare({"old": old, "new": new})
    for name, score in comparison.results["old"].items():
        again = comparison.results["new"][name]
        np.testing.assert_allclose(again.value, score.value, atol=1e-7)
        if score.samples is not None:
            np.testing.assert_allclose(again.samples, score.samples, atol=1e-7)
    assert "different" not in comparison.summary()[0]


def test_a_released_audit_is_computed_again():
    old, new = released(programs.audit), programs.audit()
    pd.testing.assert_frame_equal(new.to_frame(), old.to_frame())
    assert new.verdict == old.verdict


@same_python
@pytest.mark.parametrize(
    ("algorithm", "lost"),
    [
        ("attribution.Estimator", 3),
        ("attribution.explain", 5),
        ("attribution.rank_rows", 6),
        ("roar.Removal", 6),
        ("retrain.Recipe", 8),
        ("roar._one_cycle", 8),
        ("roar.impute_linear", 0),
    ],
)
def test_a_raised_version_loses_only_what_depends_on_it(algorithm, lost, store, monkeypatch):
    monkeypatch.setitem(versions.VERSIONS, algorithm, 2)
    plan = programs.roar_images(store, roar.plan)
    assert (plan.trainings, plan.trainings - plan.stored) == (8, lost)


@same_python
def test_a_new_imputation_is_not_answered_from_the_store(store, monkeypatch):
    before, keys = contents(store), programs.job_keys()
    monkeypatch.setitem(versions.VERSIONS, "roar.impute_linear", 2)
    programs.road(store)
    assert len(contents(store)) - len(before) == 7 * 2  # methods by fractions above 0
    assert [name for name, key in programs.job_keys().items() if key != keys[name]] == ["own"]


@same_python
def test_rewording_every_docstring_loses_no_training(store, tmp_path):
    package = shutil.copytree(Path(xm.__file__).parent, tmp_path / "xai_metrics")
    for path in package.rglob("*.py"):
        text = path.read_text(encoding="utf-8")
        path.write_text(re.sub(r'(?m)^( *""")(?=\w)', r"\1reworded: ", text), encoding="utf-8")
    code = """
import sys, programs
from xai_metrics import attribution, roar, tda
assert "reworded" in attribution.explain.__doc__
plans = programs.roar_images(sys.argv[1], roar.plan), programs.tda_benchmark(sys.argv[1], tda.plan_benchmark)
assert all(plan.stored == plan.trainings > 0 for plan in plans), plans
"""  # noqa: E501
    paths = {"PYTHONPATH": os.pathsep.join([str(tmp_path), str(RELEASED.parent)])}
    subprocess.run(
        [sys.executable, "-c", code, store], check=True, cwd=tmp_path, env=os.environ | paths
    )
