"""The table of export formats. Each is a module of this package, with the functions of `Format`."""

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from tokenloom.exports.destination import Destination
    from tokenloom.storage.contents import Contents, Span

FORMATS = ("nanogpt", "llmc", "megatron", "datatrove", "olmo", "pt", "parquet")


class Format(Protocol):
    def check(self, data: "Contents") -> None:
        """Raise a UsageError if the format cannot hold this version."""

    def write(self, data: "Contents", split: "Span", out: "Destination") -> None:
        """Open the split's files, the one that its reader looks for last."""
