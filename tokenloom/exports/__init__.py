"""A version's tokens in the formats that other trainers read."""

from typing import TYPE_CHECKING, Any

from tokenloom.exports.formats import FORMATS
from tokenloom.lazy import imported

if TYPE_CHECKING:
    from tokenloom.exports.run import export

__all__ = ["FORMATS", "export"]


def __getattr__(name: str) -> Any:
    # On first use, so that the command line can list the formats without numpy.
    return imported(__name__, {"run": ["export"]}, name)
