"""Every `match` and `defect` case of the peers' reference values."""

import json
from functools import partial
from math import comb

import numpy as np
import pytest
import torch
from captum.attr import InputXGradient, Saliency
from torch import nn

from xai_metrics import attribution

EXPLAINERS = {"gradient": partial(Saliency, abs=False), "gradient_x_input": InputXGradient}
FILES = {  # with the number of their cases that we must pass
    "agreement": 18,
    "complexity": 2,
    "edges": 12,
    "faithfulness_image": 21,
    "faithfulness_table": 26,
    "localisation": 13,
    "randomisation_image": 16,
    "randomisation_table": 14,
    "robustness_image": 18,
    "robustness_table": 18,
}


def network(layers):
    plain = {"tanh": nn.Tanh, "avgpool2": partial(nn.AvgPool2d, 2), "flatten": nn.Flatten}
    modules = []
    for layer in layers:
        if layer["type"] in plain:
            modules.append(plain[layer["type"]]())
            continue
        weight, bias = (torch.tensor(layer[k], dtype=torch.float64) for k in ("weight", "bias"))
        kind = nn.Linear if weight.ndim == 2 else partial(nn.Conv2d, kernel_size=3, padding=1)
        modules.append(kind(weight.shape[1], weight.shape[0]))
        modules[-1].weight.data, modules[-1].bias.data = weight, bias
    return nn.Sequential(*modules)


def score(name, options, explanation, model=None, x=None, **arguments):
    metric = partial(getattr(attribution, name), **options)
    result = attribution.evaluate(model, x, {"it": explanation}, metrics=metric, **arguments)
    return result.results["it"][name]


def faithfulness(name, settings, given):
    model, x, maps = network(given["model"]), np.array(given["x"]), np.array(given["attributions"])
    options = {"scale": "output" if settings["output"] == "logit" else "probability"}
    options |= {key: settings[key] for key in ("rescale", "step") if key in settings}
    fill, subsets, d = settings.get("fill", 0), settings.get("subsets"), x[0].size
    if fill == "fill_draws":
        fill, options["fills"] = 0, np.reshape(given["fill_draws"], (-1, *x.shape[1:]))
    if fill == "row_min":
        fill = x.min(axis=tuple(range(1, x.ndim)), keepdims=True)
    run = partial(score, name, explanation=maps, model=model, x=x, fill=fill)
    if "sizes" in settings:
        assert comb(d, d // 2) <= 100  # so that the default takes every subset
        each = np.array([run(options | {"sizes": [k]}).samples for k in settings["sizes"]])
        together = run(options | {"sizes": settings["sizes"]})
        np.testing.assert_allclose(together.curve["correlation"], each.mean(axis=1))
        np.testing.assert_allclose(together.samples, each.mean(axis=0))
        return each.T
    if settings.get("perturbation") == "noise":
        options["noise"] = np.array(given["noise"])
    elif subsets == "all":
        options["k"] = settings["size"]
    elif subsets or "perturbation" in settings:
        options["subsets"] = subsets if isinstance(subsets, list) else given["subsets"]
    return run(options).samples


def robustness(name, settings, given):
    options = {key: settings[key] for key in ("form", "changed_class") if key in settings}
    options["noise"] = np.array(given["noise"])
    explainer, x = EXPLAINERS[settings["explainer"]], np.array(given["x"])
    return score(name, options, explainer, network(given["model"]), x).samples


def randomisation(name, settings, given):
    run = partial(score, name, explanation=EXPLAINERS[settings["explainer"]])
    model, x = network(given["model"]), np.array(given["x"])
    if name == "random_logit":
        options = {"other": settings["other_class"], "correlation": settings["similarity"]}
        return run(options, model=model, x=x).samples
    options = {key: settings[key] for key in ("order", "absolute", "bins") if key in settings}
    options["randomized_model"] = network(given["randomised_model"])
    if name == "efficient_randomization":
        return run(options, model=model, x=x).samples
    scores = [run(options, model=model, x=row[None]) for row in x]
    if settings["order"] != "independent":
        assert all(each.value == each.curve["similarity"].iloc[-1] for each in scores)
    return np.array([each.curve["similarity"] for each in scores])


def without_model(name, settings, given):
    maps = np.array(given["attributions"])
    if "other_attributions" in given:
        options = {"k": 1} | settings
        return attribution.agreement(maps, given["other_attributions"], **options)[name].samples
    if name == "focus":
        tiles = np.reshape(settings["quadrants"], (-1, 2, 2))
        return score(name, {}, maps, regions=np.kron(tiles, np.ones((3, 3)))).samples
    regions = np.array(given["masks"]) if "masks" in given else None
    return score(name, settings, maps, regions=regions).samples


@pytest.mark.parametrize("file", FILES)
def test_the_peers_values(shared, file):
    given = json.loads((shared / "reference" / "attribution" / f"{file}.json").read_text())
    groups = {f.__name__: f for f in (faithfulness, robustness, randomisation)}
    compute = groups.get(file.partition("_")[0], without_model)
    cases = [case for case in given["cases"] if case["kind"] != "variant"]
    assert len(cases) == FILES[file]
    for case in cases:
        expected = np.array(case["expected" if case["kind"] == "defect" else "peer_output"], float)
        expected = abs(expected) if case["metric"] == "completeness" else expected
        tolerance = {"rtol": case.get("rtol", 1e-7), "atol": case.get("atol", 1e-9)}
        found = compute(case["metric"], case["settings"], given | case)
        np.testing.assert_allclose(found, expected, err_msg=case["id"], **tolerance)
