"""Datasets, and readers of users' files."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from xai_metrics.data.images import load_images
    from xai_metrics.data.reading import read_table
    from xai_metrics.data.tables import load_table
    from xai_metrics.data.text import load_rationales
    from xai_metrics.data.user_model import load_model

__all__ = ["load_images", "load_model", "load_rationales", "load_table", "read_table"]

# Imported on first use, so that reading a table does not import torch.
_MODULES = {
    "load_images": "images",
    "load_model": "user_model",
    "load_rationales": "text",
    "load_table": "tables",
    "read_table": "reading",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
