"""The rules that every metric keeps."""

import copy
import inspect
import pickle
import pkgutil
import random
import sys
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import xai_metrics as xm
from xai_metrics.attribution.metrics import BUILT_IN
from xai_metrics.core.result import Result

FAMILIES = {
    path.stem.removeprefix("cases_"): import_module(path.stem)
    for path in sorted(Path(__file__).parent.glob("cases_*.py"))
}
CASES = [case for module in FAMILIES.values() for case in module.CASES]
PACKAGES = {name for name in xm.__all__ if inspect.ismodule(getattr(xm, name))}
REFUSED = (ValueError, TypeError)


def each(field=None):
    cases = [case for case in CASES if field is None or getattr(case, field)]
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


def run(case, **changes):
    return case.function(**(case.arguments() | changes))


def contents(value):
    """Every number and label in an argument or a result, as a flat list of arrays."""
    if isinstance(value, torch.nn.Module):
        modes = np.array([part.training for part in value.modules()])
        gradients = np.array([p.grad is None for p in value.parameters()])
        return [modes, gradients, *contents(value.state_dict())]
    if isinstance(value, xm.Score):
        return contents([value.value, value.n, value.n_undefined, value.samples])
    if isinstance(value, Mapping):
        return contents([[key, item] for key, item in value.items()])
    if isinstance(value, Result):
        return contents(value.to_frame())
    if isinstance(value, pd.MultiIndex):
        return contents(value.to_frame(index=False))
    if isinstance(value, pd.DataFrame):
        return contents([value.index, value.columns, *(column for _, column in value.items())])
    if isinstance(value, list | tuple):
        return [array for item in value for array in contents(item)]
    if isinstance(value, torch.Tensor):
        return [value.detach().numpy().copy()]
    if hasattr(value, "__array__") or isinstance(value, str | int | float):
        return [np.array(value)]
    if hasattr(value, "get_params"):
        return contents(vars(value))
    return []


def assert_same(a, b, rtol=0, atol=0):
    assert len(a) == len(b) > 0
    for left, right in zip(a, b, strict=True):
        if left.dtype.kind == "f":
            np.testing.assert_allclose(left, right, rtol=rtol, atol=atol)
        else:
            np.testing.assert_array_equal(left.astype(str), right.astype(str))


def random_state():
    numpy_state = np.random.get_state()  # noqa: NPY002
    return pickle.dumps([random.getstate(), numpy_state, torch.get_rng_state().tolist()])


def spoil(value, bad):
    """A copy with one number replaced by `bad`."""
    if isinstance(value, Mapping):
        key = next(iter(value))
        return {**value, key: spoil(value[key], bad)}
    if isinstance(value, tuple | list):
        return type(value)([spoil(value[0], bad), *value[1:]])
    if isinstance(value, int | float):
        return bad
    value = copy.deepcopy(value)
    if isinstance(value, pd.DataFrame):
        value.iloc[0, value.columns.get_loc(value.select_dtypes("floating").columns[0])] = bad
    elif isinstance(value, pd.Series):
        value = value.astype(float)
        value.iloc[0] = bad
    else:
        value = value.float() if isinstance(value, torch.Tensor) else value.astype(float)
        value[(0,) * value.ndim] = bad
    return value


def cut(value, stop, only_first=False):
    if isinstance(value, Mapping):
        return {key: cut(item, stop, only_first) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(v if i and only_first else cut(v, stop) for i, v in enumerate(value))
    return value[:stop]


STABILITY = {  # the metrics that a fixed map must win, and whose result must say so
    "max_sensitivity",
    "average_sensitivity",
    "local_lipschitz",
    "relative_input_stability",
    "relative_output_stability",
}


def the_score(case, result):
    if isinstance(case.score, tuple):
        method, metric = case.score
        return result.results[method][metric]
    return result[case.score] if case.score else result


def test_every_marked_metric_is_public_and_has_joined():
    for module in pkgutil.walk_packages(xm.__path__, "xai_metrics."):
        import_module(module.name)
    assert set(FAMILIES["attribution"].METRICS) == set(BUILT_IN.values())


@pytest.mark.parametrize("metric", FAMILIES["attribution"].METRICS)
def test_a_constant_attribution_does_not_beat_the_control(metric):
    first_column = xm.Model(lambda x: x[:, 0], output="probabilities")
    x = np.ones((2000, 4))
    explanations, regions = {"constant": x}, [1, 0, 0, 0]
    if metric in FAMILIES["attribution"].EXPLAINING:
        arguments = FAMILIES["attribution"].network(metric)
        first_column, x, regions = arguments["model"], arguments["inputs"], None
        explanations = {"constant": lambda model, x, target: torch.ones_like(x)}
    result = xm.attribution.evaluate(
        first_column, x, explanations, metrics=metric, fill=0, regions=regions
    )
    wins = "better" in set(result.pairs["finding"])
    caveat = result.results["constant"][metric.__name__].details.get("caveat", "")
    assert wins == (metric.__name__ in STABILITY) or "rescaled" in caveat or "blank" in caveat
    assert ("fixed map" in caveat) == (metric.__name__ in STABILITY)


@pytest.mark.parametrize("family", sorted(PACKAGES - {"data", "retrain"}))
def test_every_public_function_has_joined(family):
    package = getattr(xm, family)
    joined = {inspect.unwrap(case.function) for case in FAMILIES[family].CASES}
    absent = {
        name
        for name in package.__all__
        if inspect.isfunction(function := inspect.unwrap(getattr(package, name)))
        and function not in joined
    }
    assert absent <= set(FAMILIES[family].NOT_METRICS)


@each()
def test_inputs_model_and_random_state_are_left_alone(case):
    arguments = case.arguments()
    before, state = contents(arguments), random_state()
    case.function(**arguments)
    assert random_state() == state
    assert_same(contents(arguments), before)


@each()
def test_the_same_seed_gives_the_same_result(case):
    first = contents(run(case))
    arguments = case.arguments()
    random.random(), np.random.random(), torch.rand(1)  # noqa: NPY002
    assert_same(contents(case.function(**arguments)), first)
    for changes in case.same:
        assert_same(contents(run(case, **changes)), first, **case.tolerance)


@each("finite")
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_nan_and_infinity_are_refused_by_name(case, bad):
    for name in case.finite:
        spoiled = spoil(case.arguments()[name], bad)
        with pytest.raises(REFUSED, match=rf"\b{name}\b"):
            run(case, **{name: spoiled})


@each("aligned")
def test_empty_and_misaligned_input_is_refused_by_name(case):
    arguments = case.arguments()
    any_name = r"\b(" + "|".join(case.aligned) + r")\b"
    with pytest.raises(REFUSED, match=any_name):
        run(case, **{name: cut(arguments[name], 0) for name in case.aligned})
    for name in case.aligned if len(case.aligned) > 1 else ():
        with pytest.raises(REFUSED, match=any_name):
            run(case, **{name: cut(arguments[name], -1, only_first=True)})


@each("bad_options")
def test_bad_options_are_refused_by_name(case):
    for name, value in case.bad_options:
        with pytest.raises(REFUSED, match=rf"\b{name}\b"):
            run(case, **{name: value})


@each("tied")
def test_ties_score_chance(case):
    changes, expected = case.tied()
    np.testing.assert_allclose(the_score(case, run(case, **changes)).value, expected, atol=1e-9)


@each("undefined")
def test_what_is_undefined_is_nan_and_counted(case):
    score = the_score(case, run(case, **case.undefined()))
    assert score.n_undefined > 0
    if score.samples is None:
        assert np.isnan(score.value)
    else:
        assert (len(score.samples), np.isnan(score.samples).sum()) == (score.n, score.n_undefined)


@each()
def test_a_result_survives_saving_and_can_be_shown(case, tmp_path):
    result = run(case)
    if not isinstance(result, Result):
        assert len(contents(result)) > 0
        return
    loaded = xm.load(result.save(tmp_path / "result.json"))
    assert type(loaded) is type(result)
    assert_same(contents(loaded), contents(result))
    pd.testing.assert_frame_equal(loaded.to_frame(), result.to_frame())
    assert loaded.summary() == result.summary()
    assert loaded.record["versions"]["python"].startswith(f"3.{sys.version_info.minor}.")
    assert "<table" in loaded._repr_html_()
    assert loaded.plot().has_data()
