"""Training-data attribution: does a method find the training rows that caused a prediction?"""

from typing import TYPE_CHECKING

from xai_metrics.core.lazy import on_first_use
from xai_metrics.tda.baselines import RandomScores, Similarity
from xai_metrics.tda.benchmarking import benchmark, plan_benchmark
from xai_metrics.tda.correlation import loo_correlation, model_randomization
from xai_metrics.tda.datamodeling import lds, margin
from xai_metrics.tda.detection import mislabeling_detection, mixed_datasets, shortcut_detection
from xai_metrics.tda.filters import filter_rows, to_mask
from xai_metrics.tda.refitting import SubsetOutputs, leave_one_out, train_subsets
from xai_metrics.tda.removal import brittleness
from xai_metrics.tda.retrieval import (
    class_detection,
    hit_rate,
    mrr,
    recall,
    subclass_detection,
    top_k_cardinality,
)
from xai_metrics.tda.tasks import (
    Datamodeling,
    FlippedLabels,
    ForeignRows,
    MergedClasses,
    RandomWeights,
    SameClass,
    Shortcut,
)

if TYPE_CHECKING:
    from xai_metrics.tda.adapters import Dattri, Kronfluence
    from xai_metrics.tda.baselines import TrainingLoss
    from xai_metrics.tda.explainers import TRAK, GradientCosine, GradientDot, Influence, TracIn
    from xai_metrics.tda.linear import LinearInfluence
    from xai_metrics.tda.neighbours import KNNShapley
    from xai_metrics.tda.patching import tail_patch
    from xai_metrics.tda.recipes import reference_recipe
    from xai_metrics.tda.valuation import removal_curves

__all__ = [
    "TRAK",
    "Datamodeling",
    "Dattri",
    "FlippedLabels",
    "ForeignRows",
    "GradientCosine",
    "GradientDot",
    "Influence",
    "Kronfluence",
    "KNNShapley",
    "LinearInfluence",
    "MergedClasses",
    "RandomScores",
    "RandomWeights",
    "SameClass",
    "Shortcut",
    "Similarity",
    "SubsetOutputs",
    "TracIn",
    "TrainingLoss",
    "benchmark",
    "brittleness",
    "class_detection",
    "filter_rows",
    "hit_rate",
    "lds",
    "leave_one_out",
    "loo_correlation",
    "margin",
    "mislabeling_detection",
    "mixed_datasets",
    "model_randomization",
    "mrr",
    "plan_benchmark",
    "recall",
    "reference_recipe",
    "removal_curves",
    "shortcut_detection",
    "subclass_detection",
    "tail_patch",
    "to_mask",
    "top_k_cardinality",
    "train_subsets",
]

# Most of these need torch, and the array metrics do not. The others stay out of stores' keys.
__getattr__, __dir__ = on_first_use(__name__)
