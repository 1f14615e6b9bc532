"""Fairness of a model, or of its decisions, towards the groups of a protected attribute."""

from typing import TYPE_CHECKING

from xai_metrics.core.lazy import on_first_use
from xai_metrics.feat.auditing import audit
from xai_metrics.feat.perturbation import Perturbation
from xai_metrics.feat.verdict import Audit

if TYPE_CHECKING:
    from xai_metrics.feat.disparities import Disparity, disparity

__all__ = ["Audit", "Disparity", "Perturbation", "audit", "disparity"]

__getattr__, __dir__ = on_first_use(__name__)
