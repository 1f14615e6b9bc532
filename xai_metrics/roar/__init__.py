"""Remove and retrain (ROAR, KAR), remove and debias (ROAD), and a check for mask leakage."""

from typing import TYPE_CHECKING

from xai_metrics.core.lazy import on_first_use
from xai_metrics.roar.curves import Curves
from xai_metrics.roar.leaks import LeakWarning

if TYPE_CHECKING:
    from xai_metrics.roar.debiased import road
    from xai_metrics.roar.explained import explained_model
    from xai_metrics.roar.imputation import impute_linear
    from xai_metrics.roar.paper import (
        beside_published,
        cnn_recipe,
        published,
        resnet50_recipe,
        sixteen_features,
    )
    from xai_metrics.roar.protocol import plan, roar

__all__ = [
    "Curves",
    "LeakWarning",
    "beside_published",
    "cnn_recipe",
    "explained_model",
    "impute_linear",
    "plan",
    "published",
    "resnet50_recipe",
    "road",
    "roar",
    "sixteen_features",
]

# Loading a saved result must not import torch.
__getattr__, __dir__ = on_first_use(__name__)
