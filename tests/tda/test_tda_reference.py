"""The values that quanda and dattri returned."""

import json

import numpy as np
import pytest
import torch
from sklearn.neighbors import NearestCentroid

from xai_metrics import tda

CHECKS = {
    "brittleness": 1,
    "class_subclass_cardinality": 8,
    "fact_tracing": 4,
    "lds_margin": 2,
    "lds_ties_loo": 4,
    "mislabeling": 2,
    "model_randomization": 2,
    "shortcut_mixed": 6,
}


def kept(given, settings):
    if "test_predictions" not in given:
        return None
    marked = settings.get("marked_class")
    return tda.filter_rows(
        given["test_predictions"],
        given["test_labels"],
        correct=settings.get("only_correct", False),
        predicted_as=marked if settings.get("only_predicted_marked") else None,
        not_labelled=marked if settings.get("only_other_label") else None,
    )


def compute(metric, given, settings, scale):
    a = given.get("attributions", given.get("self_influence")) * scale
    keep, k = kept(given, settings), settings.get("k")
    correlation = {"correlation": settings.get("correlation")}
    match metric:
        case "lds":
            outputs = given.get("subset_outputs")
            if settings["output"] == "margin":
                outputs = tda.margin(given["subset_logits"], given["test_labels"])
            return tda.lds(a, tda.to_mask(given["subsets"], a.shape[1]), outputs, **correlation)
        case "loo_correlation":
            return tda.loo_correlation(a, given["loo_effects"], **correlation)
        case "class_detection":
            labels = given["train_labels"], given["test_labels"]
            return tda.class_detection(a, *labels, k=k, keep=keep)
        case "subclass_detection":
            labels = given["train_subclasses"], given["test_subclasses"]
            return tda.subclass_detection(a, *labels, k=k, keep=keep)
        case "top_k_cardinality":
            return tda.top_k_cardinality(a, k=k)
        case "mislabeling_curve_auc":
            return tda.mislabeling_detection(a, given["mislabeled"])
        case "mislabeling_roc_auc":
            return tda.mislabeling_detection(a, given["mislabeled"], area="roc")
        case "shortcut_detection" | "mixed_datasets":
            return getattr(tda, metric)(a, given["marked"], keep=keep)
        case "model_randomization":
            return tda.model_randomization(a, given["randomized_attributions"], **correlation)
        case "mrr":
            return tda.mrr(a, given["relevant"])
        case "hit_rate_at_k":
            return tda.hit_rate(a, given["relevant"], k=k)
        case "tail_patch":
            logits = torch.tensor(given["bigram_logits"])
            model = torch.nn.Embedding.from_pretrained(logits, freeze=False)
            tokens = given["train_tokens"], given["test_tokens"]
            return tda.tail_patch(model, a, *tokens, **settings)
        case "brittleness":
            data = [(given[f"{s}_features"], given[f"{s}_labels"]) for s in ("train", "test")]
            return tda.brittleness(NearestCentroid(), *data, a, counts=settings["removal_counts"])
    raise AssertionError(f"no metric for {metric}")


@pytest.mark.parametrize("scale", [1, 1e-6])
@pytest.mark.parametrize(("name", "i"), [(n, i) for n, c in CHECKS.items() for i in range(c)])
def test_the_peers_value(shared, name, i, scale):
    case = json.loads((shared / "reference" / "tda" / f"{name}.json").read_text())
    given, check = {k: np.array(v) for k, v in case["inputs"].items()}, case["checks"][i]
    score = compute(check["metric"], given, check["settings"], scale)
    keep = kept(given, check["settings"])
    for key, expected in check["expected"].items():
        if key == "per_test":
            found = score.samples if keep is None else score.samples[keep]
        else:
            found = {"score": lambda: score.value, "curve": lambda: score.curve["found"]}[key]()
        np.testing.assert_allclose(found, np.array(expected, float), rtol=0, atol=check["atol"])


def test_every_reference_check_is_run(shared):
    files = (shared / "reference" / "tda").glob("*.json")
    assert {f.stem: len(json.loads(f.read_text())["checks"]) for f in files} == CHECKS
