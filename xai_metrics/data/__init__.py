"""Datasets, and readers of users' files."""

from typing import TYPE_CHECKING

from xai_metrics.core.lazy import on_first_use

if TYPE_CHECKING:
    from xai_metrics.data.images import load_images
    from xai_metrics.data.reading import read_table
    from xai_metrics.data.tables import load_table
    from xai_metrics.data.text import load_rationales
    from xai_metrics.data.user_model import load_model

__all__ = ["load_images", "load_model", "load_rationales", "load_table", "read_table"]

# Reading a table must not import torch.
__getattr__, __dir__ = on_first_use(__name__)
