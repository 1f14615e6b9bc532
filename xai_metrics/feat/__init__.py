"""Fairness of a model towards the groups of a protected attribute."""

from xai_metrics.feat.auditing import audit
from xai_metrics.feat.perturbation import Perturbation
from xai_metrics.feat.verdict import Audit

__all__ = ["Audit", "Perturbation", "audit"]
