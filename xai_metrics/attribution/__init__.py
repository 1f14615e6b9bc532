"""Feature attributions: one call to evaluate them, metrics to do it with, and explainers."""

from typing import TYPE_CHECKING

from xai_metrics.core.lazy import on_first_use

if TYPE_CHECKING:
    from xai_metrics.attribution.cases import Case
    from xai_metrics.attribution.estimators import Estimator, paper_explainers, sobel
    from xai_metrics.attribution.evaluation import evaluate
    from xai_metrics.attribution.explainers import explain
    from xai_metrics.attribution.metrics import metric
    from xai_metrics.attribution.removal import (
        comprehensiveness,
        deletion_area,
        insertion_area,
        sufficiency,
    )

__all__ = [
    "Case",
    "Estimator",
    "comprehensiveness",
    "deletion_area",
    "evaluate",
    "explain",
    "insertion_area",
    "metric",
    "paper_explainers",
    "sobel",
    "sufficiency",
]

# The estimators need torch, and the rest does not.
__getattr__, __dir__ = on_first_use(__name__)
