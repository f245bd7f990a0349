"""A source's documents through the build's own readers, with no store, and what a stream's item holds."""

import os
import uuid
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenloom.errors import SourceError, UsageError
from tokenloom.hashing import Named
from tokenloom.recipe.files import checked_source
from tokenloom.recipe.model import Source
from tokenloom.sources.documents import Problem, lacks_field, read_piece
from tokenloom.sources.fields import field_of
from tokenloom.sources.formats import passed_over
from tokenloom.sources.inputs import InputFile
from tokenloom.sources.locations import all_text, check_options, list_files
from tokenloom.sources.pieces import Piece, cut_files
from tokenloom.sources.reading import Reading
from tokenloom.sources.slices import Slice
from tokenloom.storage.reasons import Reason
from tokenloom.storage.store import Store

_NEED_A_BUILD = ("tokens", "weight", "join_rows", "fallback", "validation_only", "on_short", "on_error",
                 "max_bad_share", "sample", "quality", "signals", "take", "edit", "language", "scores",
                 "keep_fields",
                 "messages_field", "prompt_field", "labels_field")  # fmt: skip
Ids = NDArray[np.int64]
Document = str | Mapping[str, Any] | Sequence[int] | NDArray[Any]  # a text, a list of ids, or a row with either


class Rows:
    """A source's documents.

    Can be iterated again, from the start. `dropped` counts the last pass's other rows by reason.
    """

    def __init__(self, source: Source, files: list[InputFile], reading: Reading) -> None:
        self._source, self._files, self._reading = source, files, reading
        self.dropped: Counter[str] = Counter()

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self.dropped.clear()
        self._first_fault, self._seen = "", set[str]()
        found, skip = False, self._source.skip_docs
        for file in self._files:
            for slices in cut_files([file], self._reading, skip):
                if skipped := sum(part.skip for part in slices):
                    self.dropped["skipped"] += skipped
                    skip -= skipped
                if members := {part.member: part.passed_over for part in slices if part.passed_over}:
                    warnings.warn(f"in {file.label}, {passed_over(sum(members.values()), [*members])}", stacklevel=2)
                for part in Piece([file], slices).wanted:
                    for document in self._documents(file, part):
                        found = True
                        yield document
        if self._first_fault and not found:
            raise SourceError(f"no row can be read: {self._first_fault}")
        for name in self._reading.where_fields:
            if name not in self._seen:
                raise SourceError(lacks_field(self._reading, name, self._files))

    def _documents(self, file: InputFile, part: Slice) -> Iterator[dict[str, Any]]:
        name = part.label_in(file)
        # Lone surrogates stay until `encode`, so that `partition` finds the hash that a build would.
        for batch in read_piece(Piece([file], [part]), self._reading, keep_surrogates=True):
            self._seen |= batch.seen
            bad = {problem.row: problem for problem in batch.problems if problem.kind != "fieldless"}
            for row, reason, content in zip(batch.rows, batch.reasons, batch.contents, strict=True):
                number = part.first_row + row
                if reason == Reason.KEPT:
                    yield {**_content(content), "file": name, "row": number}
                    continue
                self.dropped[Reason(reason).name.lower()] += 1
                if row in bad:
                    line = bad[row].line or (part.lined and number + 1)
                    self._refuse(f"{name} line {line}" if line else f"{name} row {number}", bad[row])
            for problem in batch.problems:
                if problem.kind == "fieldless":
                    self._refuse(name, problem)

    def _refuse(self, place: str, problem: Problem) -> None:
        fault = f"{place} {problem.reason}"
        if self._source.on_bad_row == "fail" or problem.kind == "fatal":
            raise SourceError(fault + ' (on_bad_row="skip" passes such rows)' * (problem.kind == "bad"))
        self._first_fault = self._first_fault or fault
        warnings.warn(f"skipped: {fault}", stacklevel=4)


def _content(content: str | bytes) -> dict[str, Any]:
    if isinstance(content, Named):
        raise UsageError("the transform gave messages, and conversations need a build: a stream has no masks")
    return {"text": content} if isinstance(content, str) else {"ids": np.frombuffer(content, "<u4")}


def rows(source: Source | str | os.PathLike[str] | list[str], **options: Any) -> Rows:
    """Each document as `{"text" or "ids", "file", "row"}`. `options` are a recipe's keys for a source."""
    given = source.model_dump(exclude_unset=True) if isinstance(source, Source) else {"name": "stream", "path": source}
    checked, folder = checked_source(given | options), os.getcwd()
    if unusable := [key for key in _NEED_A_BUILD if getattr(checked, key) != Source.model_fields[key].default]:
        raise UsageError(f"a stream has no {unusable[0]}: that needs a build")
    nowhere = Store(f"memory://tokenloom-stream/{uuid.uuid4().hex}")  # for the hub's listing
    configs: list[str | None] = [*checked.config] or [None]
    listings = [list_files(checked, config, folder, nowhere) for config in configs]
    for warning in (warning for listing in listings for warning in listing.warnings()):
        warnings.warn(warning, stacklevel=2)
    files = [file for listing in listings for file in listing.files]
    check_options(checked, files)
    if checked.document_start and not all_text(checked, files):
        raise UsageError("a stream takes document_start for text files alone: joining rows needs a build")
    return Rows(checked, files, Reading.of(checked, folder))


def content_of(document: Document, text_field: str) -> str | Ids | Reason:
    """Its text, its ids, or why it has neither. A row's ids are in "ids", and count only if it has no text field."""
    value: Any = document
    if isinstance(document, Mapping):
        value = field_of(dict(document), text_field)
        if value is not Reason.MISSING or "ids" not in document:
            return value if isinstance(value, str | Reason) else Reason.BAD_ROW
        value = document["ids"]
    if isinstance(document, str):
        return document
    try:
        ids = np.asarray(value)
    except ValueError:
        return Reason.BAD_ROW
    if ids.ndim != 1 or (ids.size and ids.dtype.kind not in "iu"):
        return Reason.NULL if value is None else Reason.BAD_ROW
    return ids.astype(np.int64, copy=False)
