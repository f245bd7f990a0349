"""The public face of a split. The package's own modules work on its `Span`, which is no part of the promise."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.errors import at_least
from tokenloom.storage.eval_batches import EvalBatches
from tokenloom.storage.span import Span

if TYPE_CHECKING:
    import pyarrow as pa


class Split:
    """The training or validation tokens of a version, or one source's part of the validation tokens."""

    def __init__(self, span: Span) -> None:
        self._span = span
        self.name: str = span.name
        self.dtype: str = span.dtype
        self.num_tokens: int = span.num_tokens
        self.num_documents: int = span.num_documents

    def __repr__(self) -> str:
        return f"<Split {self.name}: {self.num_tokens:,} tokens, {self.num_documents:,} documents>"

    @property
    def fingerprint(self) -> str:
        return self._span.fingerprint

    def tokens(self, start: int = 0, end: int | None = None) -> NDArray[Any]:
        """The ids at [start, end), as a new array. Like a slice, it stops at the split's end."""
        end = self.num_tokens if end is None else end
        at_least(0, start=start)
        at_least(min(start, self.num_tokens), end=end)
        return self._span.read(int(start), int(end))

    def documents(self, start: int = 0, end: int | None = None) -> "pa.Table":
        """The documents that overlap the tokens [start, end), in order: source, file, row, hash, start, length, cut."""
        from tokenloom.storage.tables import bytes_to_arrow, to_arrow, to_table

        at_least(0, start=start, end=end or 0)
        origins = self._span.contents().origins
        parts = list(self._span.indexes(("origin", "row", "hash", "length", "whole"), start, end))
        empty = {"origin": "u4", "row": "i8", "hash": "u8", "start": "i8", "length": "i8", "whole": "u4"}
        column = {
            name: np.concatenate([np.empty(0, kind), *(part[name] for part in parts)]) for name, kind in empty.items()
        }
        names = {
            key: bytes_to_arrow([origin[key].encode() for origin in origins], text=True).take(
                to_arrow(column["origin"])
            )
            for key in ("source", "file")
        }
        numbers = {name: column[name] for name in ("row", "hash", "start", "length")}
        return to_table(
            names | numbers | {"cut": to_arrow((column["length"] < column["whole"]).view("u1")).cast("bool")}
        )

    def source(self, name: str) -> "Split":
        """One source's part of the validation split."""
        return Split(self._span.source(name))

    def eval_batches(self, seq_len: int, batch_size: int, count: int) -> EvalBatches:
        """The first `count` whole batches of consecutive blocks, as torch tensors, with their fingerprint."""
        at_least(2, seq_len=seq_len)
        at_least(1, batch_size=batch_size, count=count)
        whole = min(count, self.num_tokens // (seq_len * batch_size))
        ids = self.tokens(0, whole * batch_size * seq_len).astype(np.int64)
        return EvalBatches(ids.reshape(whole, batch_size, seq_len), count)


def span_of(split: Split) -> Span:
    return split._span
