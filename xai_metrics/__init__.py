"""How good is this explanation, and how sure are we?"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

from xai_metrics.core.collection import Collection, Table
from xai_metrics.core.comparison import compare
from xai_metrics.core.groups import by_group
from xai_metrics.core.models import Model
from xai_metrics.core.report import report
from xai_metrics.core.requirements import require
from xai_metrics.core.scores import Score, Scores
from xai_metrics.core.storage import load

if TYPE_CHECKING:
    from xai_metrics import attribution, counterfactual, data, eraser, feat, retrain, roar, tda

__version__ = "0.1.0"
__all__ = [
    "Collection",
    "Model",
    "Score",
    "Scores",
    "Table",
    "attribution",
    "by_group",
    "compare",
    "counterfactual",
    "data",
    "eraser",
    "feat",
    "load",
    "report",
    "require",
    "retrain",
    "roar",
    "tda",
]


def __getattr__(name: str) -> ModuleType:
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
