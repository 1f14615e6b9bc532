"""Remove and retrain (ROAR, KAR), remove and debias (ROAD), and a check for mask leakage."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from xai_metrics.roar.curves import Curves, LeakWarning

if TYPE_CHECKING:
    from xai_metrics.roar.debiased import road
    from xai_metrics.roar.imputation import impute_linear
    from xai_metrics.roar.paper import (
        beside_published,
        cnn_recipe,
        published,
        resnet50_recipe,
        sixteen_features,
    )
    from xai_metrics.roar.protocol import explained_model, plan, roar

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
# Imported on first use, so that loading a saved result does not import torch.
_MODULES = {
    "explained_model": "protocol",
    "impute_linear": "imputation",
    "plan": "protocol",
    "road": "debiased",
    "roar": "protocol",
}


def __getattr__(name: str) -> Any:
    if name in __all__:
        return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'paper')}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
