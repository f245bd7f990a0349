"""Versioned token datasets for language-model training.

Names are imported on first use, so that a training node loads only what reading needs.
"""

from typing import TYPE_CHECKING, Any

from tokenloom.errors import TokenloomError
from tokenloom.lazy import imported

if TYPE_CHECKING:
    from tokenloom.recipe.model import Recipe, Source
    from tokenloom.storage.dataset import Dataset, Split, load, load_raw

__version__ = "0.1.0"
__all__ = ["Dataset", "Recipe", "Source", "Split", "TokenloomError", "load", "load_raw"]

_HOMES = {
    "recipe.model": ["Recipe", "Source"],
    "storage.dataset": ["Dataset", "Split", "load", "load_raw"],
}


def __getattr__(name: str) -> Any:
    return imported(__name__, _HOMES, name)
