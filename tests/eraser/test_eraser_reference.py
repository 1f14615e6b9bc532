"""The outputs of PyHealth and of the official ERASER scorer."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from small_models import reference_case

from xai_metrics import eraser

REMOVAL = [
    "binary_both_classes", "binary_default", "binary_threshold", "multi_key", "multiclass_mean",
    "multiclass_zero", "multilabel_top_label", "token_ids",
]  # fmt: skip
METRICS = ("comprehensiveness", "sufficiency")


def sample_filter(kind, threshold=0.5):
    if kind in ("default", "threshold"):
        return eraser.threshold_sample_filter(threshold)
    return lambda p, _: torch.where(p >= threshold, 1, 0 if kind == "min_probability" else -1)


def rows(value, chosen):
    if isinstance(value, dict):
        return {key: rows(item, chosen) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(rows(item, chosen) for item in value)
    return None if value is None else value[chosen]


def test_no_case_is_left_out(shared):
    names = {path.stem for path in (shared / "reference" / "eraser").glob("*.json")}
    assert names == {*REMOVAL, "rationales_single_document"}


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("name", REMOVAL)
def test_evaluator(shared, name, dtype):
    case, model, inputs, attributions = reference_case(shared, name, getattr(torch, dtype))
    settings, expected = case["settings"], case["expected"]
    options = {key: settings[key] for key in ("percentages", "ablation_strategy")}
    options["sample_filter"] = sample_filter(**settings["sample_filter"])
    evaluator = eraser.Evaluator(model, **options)

    def close(got, wanted):
        np.testing.assert_allclose(got, wanted, rtol=0, atol=case["atol"][dtype])

    close(
        eraser.get_model_predictions(model, inputs, case["model"]["task"])[0],
        expected["probabilities"],
    )
    means = evaluator.evaluate(inputs, attributions)
    each = evaluator.evaluate(inputs, attributions, return_per_percentage=True)
    size = settings["loader_batch_size"]
    cuts = [slice(i, i + size) for i in range(0, len(expected["valid_mask"]), size)]
    answers = (rows(attributions, cut) for cut in cuts)
    method = SimpleNamespace(attribute=lambda **_: next(answers))
    whole = eraser.evaluate_attribution(model, [rows(inputs, c) for c in cuts], method, **options)
    for metric in METRICS:
        assert means[metric][1].tolist() == expected["valid_mask"]
        assert list(each[metric]) == settings["percentages"]
        close(means[metric][0], expected[metric]["scores"])
        close(torch.stack(list(each[metric].values())), expected[metric]["per_percentage"])
        close(whole[metric], expected[metric]["dataset_mean"])


@pytest.mark.parametrize("name", [name for name in REMOVAL if name != "multi_key"])
def test_faithfulness_on_the_rows_that_pyhealth_scores(shared, name):
    case, model, inputs, attributions = reference_case(shared, name, torch.float64)
    (key, values), task = next(iter(inputs.items())), case["model"]["task"]
    scores = eraser.faithfulness(
        model,
        {key: values[1] if isinstance(values, tuple) else values},
        attributions,
        fractions=np.array(case["settings"]["percentages"]) / 100,
        fill=case["settings"]["ablation_strategy"],
        ranking="binary" if task == "binary" else "signed",
        target=1 if name == "binary_threshold" else None,
        multilabel=task == "multilabel",
        batch_size=2,
    )
    valid = case["expected"]["valid_mask"]
    for metric in METRICS:
        wanted = np.array(case["expected"][metric]["scores"])
        np.testing.assert_allclose(scores[metric].samples[valid], wanted[valid], rtol=0, atol=1e-9)


def flat(value, path=()):
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {k: v for key, item in items for k, v in flat(item, (*path, key)).items()}


@pytest.mark.parametrize("layout", ["docs.jsonl", "docs"])
def test_score_files(shared, tmp_path, layout):
    case = json.loads((shared / "reference/eraser/rationales_single_document.json").read_text())
    files = {"test.jsonl": "annotations", "results.jsonl": "predictions"}
    if layout == "docs":
        (tmp_path / "docs").mkdir()
        for document in case["documents"]:
            (tmp_path / "docs" / document["docid"]).write_text(document["document"] + "\n")
    else:
        files[layout] = "documents"
    for name, key in files.items():
        (tmp_path / name).write_text("".join(json.dumps(line) + "\n" for line in case[key]))
    scores = eraser.score_files(tmp_path, "test", tmp_path / "results.jsonl", **case["settings"])
    scores = json.loads(json.dumps(scores))
    assert flat(scores) == pytest.approx(flat(case["expected"]), abs=case["atol"]["float64"])
