"""Feature attributions: one call to evaluate them, metrics to do it with, and explainers."""

from typing import TYPE_CHECKING

from xai_metrics.core.lazy import on_first_use

if TYPE_CHECKING:
    from xai_metrics.attribution.cases import Case
    from xai_metrics.attribution.concentration import complexity, sparseness
    from xai_metrics.attribution.contributions import completeness, infidelity
    from xai_metrics.attribution.correlations import (
        datamodeling_score,
        faithfulness_correlation,
        faithfulness_estimate,
        monotonicity_correlation,
        sensitivity_n,
    )
    from xai_metrics.attribution.costs import plan
    from xai_metrics.attribution.estimators import Estimator, paper_explainers, sobel
    from xai_metrics.attribution.evaluation import evaluate
    from xai_metrics.attribution.explainers import explain
    from xai_metrics.attribution.flips import flip_rate
    from xai_metrics.attribution.highlights import plot_sources
    from xai_metrics.attribution.localization import (
        focus,
        localization_auc,
        mass_accuracy,
        pointing_game,
        rank_accuracy,
        top_k_intersection,
    )
    from xai_metrics.attribution.metrics import metric
    from xai_metrics.attribution.overlap import agreement
    from xai_metrics.attribution.pooling import pool_tokens
    from xai_metrics.attribution.prompts import Prompts
    from xai_metrics.attribution.removal import (
        comprehensiveness,
        deletion_area,
        insertion_area,
        sufficiency,
        top_k_drop,
    )
    from xai_metrics.attribution.robustness import (
        average_sensitivity,
        local_lipschitz,
        max_sensitivity,
        relative_input_stability,
        relative_output_stability,
    )
    from xai_metrics.attribution.sanity import (
        efficient_randomization,
        parameter_randomization,
        random_logit,
    )
    from xai_metrics.attribution.series import window_groups
    from xai_metrics.attribution.sources import explain_sources
    from xai_metrics.attribution.trust import reliability
    from xai_metrics.attribution.units import patch_groups

__all__ = [
    "Case",
    "Prompts",
    "datamodeling_score",
    "explain_sources",
    "plot_sources",
    "pool_tokens",
    "top_k_drop",
    "Estimator",
    "agreement",
    "average_sensitivity",
    "completeness",
    "complexity",
    "comprehensiveness",
    "deletion_area",
    "efficient_randomization",
    "evaluate",
    "explain",
    "faithfulness_correlation",
    "faithfulness_estimate",
    "flip_rate",
    "focus",
    "infidelity",
    "insertion_area",
    "local_lipschitz",
    "localization_auc",
    "mass_accuracy",
    "max_sensitivity",
    "metric",
    "monotonicity_correlation",
    "paper_explainers",
    "parameter_randomization",
    "patch_groups",
    "plan",
    "pointing_game",
    "random_logit",
    "rank_accuracy",
    "relative_input_stability",
    "relative_output_stability",
    "reliability",
    "sensitivity_n",
    "sobel",
    "sparseness",
    "sufficiency",
    "top_k_intersection",
    "window_groups",
]

# The estimators need torch, and the rest does not.
__getattr__, __dir__ = on_first_use(__name__)
