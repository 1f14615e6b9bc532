"""ERASER: does the model rely on what an explanation points to, and would people agree?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from xai_metrics.eraser.agreement import rationale_agreement
from xai_metrics.eraser.engine import patch_groups
from xai_metrics.eraser.explainers import explain_words
from xai_metrics.eraser.metrics import faithfulness
from xai_metrics.eraser.official import score_files
from xai_metrics.eraser.pictures import plot_heatmaps, plot_words

if TYPE_CHECKING:
    from xai_metrics.eraser.evaluator import Evaluator, evaluate_attribution
    from xai_metrics.eraser.predictions import (
        SampleClass,
        SampleFilterFn,
        default_sample_filter,
        get_model_predictions,
        threshold_sample_filter,
    )
    from xai_metrics.eraser.removal import (
        ComprehensivenessMetric,
        RemovalBasedMetric,
        SufficiencyMetric,
    )

__all__ = [
    "ComprehensivenessMetric",
    "Evaluator",
    "RemovalBasedMetric",
    "SampleClass",
    "SampleFilterFn",
    "SufficiencyMetric",
    "default_sample_filter",
    "evaluate_attribution",
    "explain_words",
    "faithfulness",
    "get_model_predictions",
    "patch_groups",
    "plot_heatmaps",
    "plot_words",
    "rationale_agreement",
    "score_files",
    "threshold_sample_filter",
]

# PyHealth's names need torch, so they are imported on first use.
_MODULES = {
    "ComprehensivenessMetric": "removal",
    "Evaluator": "evaluator",
    "RemovalBasedMetric": "removal",
    "SampleClass": "predictions",
    "SampleFilterFn": "predictions",
    "SufficiencyMetric": "removal",
    "default_sample_filter": "predictions",
    "evaluate_attribution": "evaluator",
    "get_model_predictions": "predictions",
    "threshold_sample_filter": "predictions",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
