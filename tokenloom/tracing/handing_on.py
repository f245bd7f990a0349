"""A version as a source. Each of its splits is read as one file, whose rows are its documents."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.errors import RecipeError, RefError, SourceError, TextError
from tokenloom.hashing import json_digest
from tokenloom.messages import records_of, stored
from tokenloom.sources.conversations import leaving_out
from tokenloom.sources.fields import DECODED, READY
from tokenloom.sources.locations import Listing
from tokenloom.sources.pieces import RowFile
from tokenloom.sources.reading import PATH, Reading
from tokenloom.sources.slices import Cutting, Row, Slice, slice_rows
from tokenloom.storage.barred import barred_hashes
from tokenloom.storage.contents import Contents, Span, open_ref
from tokenloom.storage.fields import fields_at
from tokenloom.storage.layout import SPLITS, sources_in
from tokenloom.storage.lookups import places_of
from tokenloom.storage.parents import SCHEME, ParentSplit
from tokenloom.storage.reasons import Reason
from tokenloom.storage.signals import Signals, signal_names
from tokenloom.storage.store import Store
from tokenloom.tracing.exact import TextBatch, text_batches

if TYPE_CHECKING:  # workers do without pydantic
    from tokenloom.recipe.model import Source

_ORDER = ("validation", "test", "train")  # so that a budget, which ends in the last, leaves the others whole
_OWN_FIELDS = ("text", "messages", "tools", DECODED, "source", "file", "row", "hash", PATH)


@dataclass(frozen=True)
class SplitFile(RowFile):
    """One split of a parent, as an input file."""

    store: Store = field(compare=False)
    part: ParentSplit

    remote = True  # its text is costly to make, so the store keeps it

    @property
    def side(self) -> int:
        return SPLITS.index(self.part.split)

    def pin(self) -> dict[str, Any]:
        return {"path": self.label, "size": self.size}

    def check_unchanged(self) -> None:
        """A version never changes."""

    def slices(self, cutting: Cutting) -> Iterator[Slice]:
        try:
            span = open_ref(self.store, self.part.ref).splits[self.part.split]
            for slice_ in slice_rows(_Rows(span, cutting.reading).all(), cutting):
                slice_.format = "jsonl"  # whose rows these are like
                yield slice_
        except (RefError, TextError) as error:
            raise SourceError(str(error)) from None


def open_parent(store: Store, source: "Source", child: str) -> Contents:
    """The version that a source's path names. `child` is the name of the recipe."""
    ref = source.path[0].removeprefix(SCHEME)
    if ref in (child, f"{child}@latest"):
        raise RecipeError(f'source "{source.name}" would read its own result at each build: name a version, {child}@v1')
    if "/" in ref:
        raise RecipeError(
            f'source "{source.name}": {SCHEME} takes a ref in the store of the build, such as web@v3. '
            "Choose a split with split, and bring a version from another store with tokenloom copy"
        )
    try:
        return open_ref(store, ref)
    except RefError as error:
        raise SourceError(str(error)) from None


def list_splits(parent: Contents, source: "Source") -> Listing:
    """The files of a source that reads a version. `split: train` is the default, and gives all its splits."""
    if source.split not in parent.splits:
        raise SourceError(f'{parent.ref} has no split "{source.split}"; it has {", ".join(parent.splits)}')
    stamp = json_digest([parent.version.fingerprint, parent.version.provenance, barred_hashes(parent.store)])
    listing = Listing([], {"version": parent.ref})
    for split in _ORDER if source.split == "train" else [source.split]:
        if split in parent.splits and parent.splits[split].num_documents:
            extents = [extent for each in parent.artifact.meta["sources"] for extent in each["parts"]]
            size = sum(extent["read"][split]["bytes"] for extent in extents)
            part = ParentSplit(parent.ref, split)
            listing.files.append(SplitFile(part.url, size, stamp, parent.store, part, below=split))
    if not listing.files:
        raise SourceError(f"the {source.split} split of {parent.ref} is empty")
    return listing


def kept_fields(parent: Contents) -> dict[str, str]:
    """The parent's kept fields, by their names in the rows.

    One that is named like a row's own field, or like a signal, has `fields.` before it.
    """
    if "fields" not in parent.artifact.meta:
        return {}
    taken = {*_OWN_FIELDS, *signal_names(parent)}
    return {f"fields.{name}" if name in taken else name: name for name in parent.artifact.meta["fields"]["names"]}


class _Rows:
    """A split's documents as rows, each once."""

    def __init__(self, span: Span, reading: Reading) -> None:
        self._span, self._reading = span, reading
        self._parent = parent = span.contents()
        self._sources = sources_in(parent.artifact.params["recipe"])
        self._kept = kept_fields(parent)
        named = {*reading.optional_fields, *(reading.needed_fields() or ())} - {*_OWN_FIELDS, *self._kept}
        self._signals: Signals | None = None
        if reading.transform:  # which may look at any of them
            self._signals = Signals(parent)
        elif named:
            self._signals = Signals(parent, named)

    def all(self) -> Iterator[tuple[int, Row, int]]:
        """Each row, with its number in the split and its size."""
        for batch in text_batches(self._span, once=True):
            barred = [(number, Reason.BARRED, 0) for number in batch.barred_numbers.tolist()]
            yield from sorted([*self._of(batch), *barred], key=lambda each: each[0])

    def _of(self, batch: TextBatch) -> Iterator[tuple[int, Row, int]]:
        index = {name: column.tolist() for name, column in batch.index.items()}
        learnt = self._learnt(places_of(batch.index["origin"], batch.index["row"]))
        for position, text in enumerate(batch.texts.to_pylist()):
            origin = self._parent.origins[index["origin"][position]]
            row = learnt[position] | {
                "source": origin["source"],
                "file": origin["file"],
                "row": index["row"][position],
                "hash": f"{index['hash'][position]:016x}",
            }
            if batch.conversations[position]:
                row |= self._conversation(text, self._sources[origin["source"]].get("train_on"))
            elif position in batch.ids:
                ready = self._ids(batch.ids[position], index["start"][position], index["length"][position])
                row |= {DECODED: text, READY: ready}
            else:
                row["text"] = text
                if self._reading.text_field == DECODED:  # which is for rows of ids, and must not lose the others
                    row[DECODED] = text
            yield index["number"][position], row, len(text)

    def _learnt(self, places: NDArray[np.int64]) -> list[dict[str, Any]]:
        """Each document's kept fields, and those of its signals that the source names."""
        rows: list[dict[str, Any]] = [{} for _ in places]
        if self._signals:
            for name, column in self._signals.columns(places).items():
                for row, value in zip(rows, column.to_pylist(), strict=True):
                    row[name] = value
            if self._signals.freed:
                raise SourceError(min(self._signals.freed))
        if self._kept:
            for row, fields in zip(rows, fields_at(self._parent, places), strict=True):
                row |= {name: fields.get(own_name) for name, own_name in self._kept.items()}
        return rows

    def _conversation(self, text: str, train_on: str | None) -> dict[str, Any]:
        """The fields of a conversation's row.

        It carries its source's `train_on` along, so that the same turns are trained on under any template.
        """
        records, rest = records_of(text)
        if train_on:
            rest["train_on"] = train_on
        records = leaving_out(records, rest, self._reading.leave_out)
        return {"messages": records, "tools": rest.get("tools"), READY: (str(stored(records, rest)),)}

    def _ids(self, ids: NDArray[Any], start: int, length: int) -> tuple[bytes, bytes]:
        """A row's ids, and their mask if the version has masks.

        A cut row then gives only the part that is in the split, since the rest has no mask.
        """
        if not self._span.shards.have_masks:
            return ids.tobytes(), b""
        begin = self._parent.tokenizer["begin"]
        added = 0 if ids[: len(begin)].tolist() == begin else len(begin)
        mask = self._span.mask(start, start + length)[added : added + len(ids)]
        return ids[: len(mask)].tobytes(), mask.tobytes()
