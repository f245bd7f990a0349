"""Joins rows into documents, by count or from one `document_start` to the next.

A document may cross pieces and files, so each join leaves its unfinished rows to the next, and a last one with no
piece finishes them. Its rows carry their source's origin and row numbers, not the piece's. Text files have
found their own document starts as they were cut, so nothing is joined to their documents.
"""

import re
from collections.abc import Iterator
from typing import NotRequired, TypedDict

from tokenloom import limits
from tokenloom.hashing import Named
from tokenloom.sources.documents import BATCH_BYTES, ROW_BYTES, Documents
from tokenloom.sources.fields import GROUP_BYTES
from tokenloom.sources.pieces import Piece
from tokenloom.sources.slices import TOO_LARGE, BadRow
from tokenloom.steps.documents import (
    ESTIMATE,
    Input,
    Loaded,
    PieceParams,
    RowCounts,
    Stored,
    read_batches,
    read_documents,
    without_barred,
    write_documents,
)
from tokenloom.steps.step import Job, Step
from tokenloom.storage.artifacts import Draft
from tokenloom.storage.layout import DOCUMENTS, UNFINISHED
from tokenloom.storage.reasons import Reason


class Rule(TypedDict):
    join_rows: int | None
    document_start: str | None
    fields: NotRequired[bool]  # a document has those of its first row
    grouped: NotRequired[bool]  # under holdout.by, it ends where that field changes


class Params(PieceParams, Rule):
    places: list[tuple[int, int]]  # each slice's origin and first row. With none, it is the last join
    whole: list[bool]  # which slices hold documents already
    unfinished: str | None  # the digest of the rows that the join before it left


def job(
    rows: Input, piece: Piece, places: list[tuple[int, int]], rule: Rule, before: Stored | None, barred: list[int]
) -> Job[Params, RowCounts]:
    left = before.files.get(UNFINISHED) if before else None
    whole = [bool(rule["document_start"]) and cut.format == "text" for cut in piece.wanted]
    params = Params(**rows.params, **rule, places=places, whole=whole, unfinished=left.sha256 if left else None)
    return STEP.job(params, rows.inputs, lambda: (rows.load(), before, barred), ESTIMATE)


class _Joiner:
    def __init__(self, params: Rule) -> None:
        self._count = params["join_rows"]
        self._starts = re.compile(params["document_start"]).match if params["document_start"] else None
        self._grouped = "grouped" in params
        self.open = Documents()
        self.out = Documents()

    def take(self, origin: int, row: int, reason: int, content: str | bytes, fields: bytes) -> None:
        if isinstance(content, Named):
            self.out.add(origin, row, BadRow("is a conversation, which cannot be joined", fatal=True))
        elif isinstance(content, bytes):
            self.out.add(origin, row, BadRow("is ids, which cannot be joined", fatal=True))
        elif reason != Reason.KEPT and not (reason == Reason.BLANK and self._starts and self.open.rows):
            self.out.add(origin, row, Reason(reason), fields=fields)
        else:
            if (self._starts and self._starts(content.partition("\n")[0])) or self._is_of_another_group(fields):
                self.finish()
            self.open.add(origin, row, content, keep_surrogates=True, fields=fields)
            if self.open.size - ROW_BYTES * len(self.open.rows) > limits.DOCUMENT_BYTES:
                self.out.add(
                    self.open.origins[0], self.open.rows[0], BadRow(f"starts a join that {TOO_LARGE}", fatal=True)
                )
                self.open = Documents()
            if len(self.open.rows) == self._count:
                self.finish()

    def _is_of_another_group(self, fields: bytes) -> bool:
        group = fields[:GROUP_BYTES]
        return self._grouped and any(group) and group != self.open.fields.get(0, b"")[:GROUP_BYTES]

    def take_whole(self, origin: int, row: int, reason: int, content: str | bytes, fields: bytes) -> None:
        self.finish()
        self.out.add(origin, row, content if reason == Reason.KEPT else Reason(reason), fields=fields)

    def finish(self) -> None:
        if self.open.rows:
            lines = [str(line) for line in self.open.contents]
            text = "".join(line.removesuffix("\n") + "\n" for line in lines) if self._starts else "\n".join(lines)
            self.out.add(self.open.origins[0], self.open.rows[0], text, fields=self.open.fields.get(0, b""))
            self.open = Documents()


def _work(draft: Draft, params: Params, given: tuple[Loaded, Stored | None, list[int]]) -> RowCounts:
    loaded, before, barred = given
    files, places, joiner = draft.store.files, params["places"], _Joiner(params)
    for left in read_documents(files, before, UNFINISHED, keep_surrogates=True) if before else ():
        for at, (origin, row, content) in enumerate(zip(left.origins, left.rows, left.contents, strict=True)):
            joiner.open.add(origin, row, content, keep_surrogates=True, fields=left.fields.get(at, b""))

    def joined() -> Iterator[Documents]:
        for batch in read_batches(files, loaded, [], keep_surrogates=True):
            rows = zip(batch.origins, batch.rows, batch.reasons, batch.contents, strict=True)
            for at, (origin, row, reason, content) in enumerate(rows):
                take = joiner.take_whole if params["whole"][origin] else joiner.take
                take(places[origin][0], places[origin][1] + row, reason, content, batch.fields.get(at, b""))
                if reason == Reason.WHERE:  # `find` knows it by its own text
                    joiner.out.hashes[-8:] = batch.hashes[8 * at : 8 * at + 8]
            joiner.out.seen |= batch.seen
            joiner.out.emptied += batch.emptied
            joiner.out.problems += [problem.placed(places) for problem in batch.problems]
            if joiner.out.size >= BATCH_BYTES:
                yield joiner.out
                joiner.out = Documents()
        if not places:
            joiner.finish()
        yield joiner.out

    meta = write_documents(draft, DOCUMENTS, without_barred(joined(), barred), fields="fields" in params)
    write_documents(draft, UNFINISHED, [joiner.open], fields="fields" in params)
    return meta


STEP = Step("join", 2, _work)
