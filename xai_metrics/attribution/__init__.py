"""Explainers to evaluate, and a control to beat."""

from typing import TYPE_CHECKING

from xai_metrics.core.lazy import on_first_use

if TYPE_CHECKING:
    from xai_metrics.attribution.estimators import Estimator, explain, paper_explainers, sobel

__all__ = ["Estimator", "explain", "paper_explainers", "sobel"]

# These need torch, and ranking does not.
__getattr__, __dir__ = on_first_use(
    __name__, estimators=["Estimator", "explain", "paper_explainers", "sobel"]
)
