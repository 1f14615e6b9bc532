"""Explainers to evaluate, and a control to beat."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from xai_metrics.attribution.estimators import Estimator, explain, paper_explainers, sobel

__all__ = ["Estimator", "explain", "paper_explainers", "sobel"]


def __getattr__(name: str) -> Any:
    if name in __all__:  # on first use, because these need torch and ranking does not
        return getattr(import_module(f"{__name__}.estimators"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
