"""ERASER: does the model rely on what an explanation points to, and would people agree?"""

from typing import TYPE_CHECKING

from xai_metrics.core.lazy import on_first_use
from xai_metrics.eraser.agreement import rationale_agreement
from xai_metrics.attribution.units import patch_groups
from xai_metrics.eraser.words import explain_words
from xai_metrics.eraser.metrics import faithfulness
from xai_metrics.eraser.official import score_files
from xai_metrics.eraser.pictures import plot_heatmaps, plot_words

if TYPE_CHECKING:
    from xai_metrics.eraser.pyhealth.evaluator import Evaluator, evaluate_attribution
    from xai_metrics.eraser.pyhealth.predictions import (
        SampleClass,
        SampleFilterFn,
        default_sample_filter,
        get_model_predictions,
        threshold_sample_filter,
    )
    from xai_metrics.eraser.pyhealth.removal import (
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

# PyHealth's names need torch.
__getattr__, __dir__ = on_first_use(__name__)
