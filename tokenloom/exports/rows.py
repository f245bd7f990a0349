"""The rows of a text export: each document's content, its place, and its kept fields and signals."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tokenloom.exports import kinds
from tokenloom.exports.details import Details
from tokenloom.exports.privacy import Privacy
from tokenloom.exports.values import column_of
from tokenloom.messages import Record
from tokenloom.storage.contents import Contents
from tokenloom.storage.layout import sources_in
from tokenloom.storage.tables import Columns, bytes_to_arrow, to_arrow
from tokenloom.tracing.exact import TextBatch
from tokenloom.wording import counted

_PLACE = {"source": pa.string(), "file": pa.string(), "row": pa.int64(), "hash": pa.string()}
_HASH_DIGITS = 16


class Rows:
    """Makes tables of one version's documents."""

    def __init__(self, dataset: Contents, privacy: Privacy) -> None:
        recipe = dataset.artifact.params["recipe"]
        sources = sources_in(recipe)
        taken = [*_PLACE, *kinds.CONTENT_COLUMNS, *kinds.MODEL_INPUTS]
        self._details = Details(dataset, taken, signals=True, clean=privacy.value)
        self._options = recipe["tokenizer"].get("chat_options", {})
        self._train_on = [sources[origin["source"]].get("train_on", "assistant") for origin in dataset.origins]
        self._gave_pairs = np.zeros(len(dataset.origins), bool)  # of texts, in the tables so far
        self._sources = _strings([origin["source"] for origin in dataset.origins])
        self._files = _strings(privacy.files())
        self._counts = Counter[str]()

    def schema(self, content: dict[str, pa.DataType]) -> pa.Schema:
        return pa.schema([*content.items(), *_PLACE.items(), *self._details.schema])

    def tables(self, batch: TextBatch) -> Iterator[tuple[str, pa.Table]]:
        """A table for each kind of row in the batch, with that kind."""
        self._counts["ids"] += len(batch.ids)
        if len(plain := np.flatnonzero(~batch.conversations)):
            texts = batch.texts.take(to_arrow(plain)) if batch.conversations.any() else batch.texts
            yield kinds.TEXT, self._table(kinds.TEXT, [texts.cast(pa.string())], batch.index, plain)
        for kind, rows in self._conversations(batch).items():
            self._counts["untrained"] += sum(map(kinds.has_untrained, rows.values()))
            yield kind, self._table_of_rows(kind, rows, batch.index)

    def pairs_as_chat(self, batch: TextBatch) -> Iterator[tuple[str, pa.Table]]:
        """The batch's pairs of texts again, with messages in their columns."""
        for kind, rows in self._conversations(batch).items():
            if kind in kinds.AS_CHAT:
                chats = {position: kinds.as_chat(row) for position, row in rows.items()}
                yield kind, self._table_of_rows(kinds.AS_CHAT[kind], chats, batch.index)

    def may_be_pairs(self, index: Columns) -> NDArray[np.bool_]:
        flags: NDArray[np.bool_] = self._gave_pairs[index["origin"]]
        return flags

    def _conversations(self, batch: TextBatch) -> dict[str, dict[int, Record]]:
        """The batch's conversations as rows, by their kind and their position in the batch."""
        found: dict[str, dict[int, Record]] = defaultdict(dict)
        positions = np.flatnonzero(batch.conversations)
        texts = batch.texts.take(to_arrow(positions)).to_pylist()
        origins = batch.index["origin"][positions].tolist()
        for position, text, origin in zip(positions.tolist(), texts, origins, strict=True):
            kind, row = kinds.row_of(text, self._train_on[origin], self._options)
            if kind in kinds.AS_CHAT:
                self._gave_pairs[origin] = True
            found[kind][position] = row
        return found

    def _table_of_rows(self, kind: str, rows: dict[int, Record], index: Columns) -> pa.Table:
        content = [column_of([row[name] for row in rows.values()], type) for name, type in kinds.KINDS[kind].items()]
        return self._table(kind, content, index, np.array(list(rows)))

    def _table(self, kind: str, content: list[pa.Array], index: Columns, positions: NDArray[np.intp]) -> pa.Table:
        index = {name: column[positions] for name, column in index.items()}
        origins = to_arrow(index["origin"])
        place = [self._sources.take(origins), self._files.take(origins), to_arrow(index["row"]), _hex(index["hash"])]
        columns = [*content, *place, *self._details.columns(index)]
        return pa.Table.from_arrays(columns, schema=self.schema(kinds.KINDS[kind]))

    def doubts(self) -> Iterator[str]:
        """What a publisher should know about the rows that were made."""
        yield from (f"{loss}. Here they are null" for loss in self._details.losses)
        for name, count in self._details.cleaned.items():
            yield f'a local path or a credential was taken out of {counted(count, "value")} of "{name}"'
        if count := self._counts["ids"]:
            yield f"{counted(count, 'document')} came as ids, so the text is their decoding, with no labels"
        if count := self._counts["untrained"]:
            yield (
                f"in {counted(count, 'row')}, an assistant's message is not trained on. It has weight: 0, which TRL "
                "does not heed: for SFTTrainer to have the same masks, export as parquet"
            )


def _strings(values: list[str]) -> pa.Array:
    return bytes_to_arrow([value.encode() for value in values], text=True).cast(pa.string())


def _hex(hashes: NDArray[np.uint64]) -> pa.Array:
    """Hashes as the commands print them. Most readers of JSON would round a 64-bit number."""
    digits = hashes.astype(">u8").tobytes().hex().encode()
    offsets = np.arange(len(hashes) + 1, dtype=np.int32) * _HASH_DIGITS
    return pa.StringArray.from_buffers(len(hashes), pa.py_buffer(offsets), pa.py_buffer(digits))
