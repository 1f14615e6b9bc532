"""Scores for counterfactual explanations of models on tables, and reference generators."""

from xai_metrics.counterfactual.changes import plot_changes
from xai_metrics.counterfactual.generators import Counterfactuals, generate
from xai_metrics.counterfactual.ranks import mean_ranks
from xai_metrics.counterfactual.scores import evaluate
from xai_metrics.counterfactual.survival import robustness

__all__ = ["Counterfactuals", "evaluate", "generate", "mean_ranks", "plot_changes", "robustness"]
