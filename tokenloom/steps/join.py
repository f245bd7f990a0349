"""Joins rows into documents, by count or from one `document_start` to the next.

A document may cross pieces and files, so each join leaves its unfinished rows to the next, and a last one with no
piece finishes them. Its rows carry their source's origin and row numbers, not the piece's. Text files have
found their own document starts as they were cut, so nothing is joined to their documents.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple, NotRequired, TypedDict, cast

import numpy as np

from tokenloom import limits
from tokenloom.curation.bars import Bars
from tokenloom.hashing import Named
from tokenloom.sources.documents import BATCH_BYTES, Documents
from tokenloom.sources.fields import GROUP_BYTES
from tokenloom.sources.slices import TOO_LARGE, BadRow
from tokenloom.steps.bars import BarFilter, Barred
from tokenloom.steps.step import Job, Step
from tokenloom.steps.text import ESTIMATE, Reader, RowCounts, Stored, Text, TextParams, write_documents
from tokenloom.storage import tables
from tokenloom.storage.artifacts import Draft, File
from tokenloom.storage.files import Files
from tokenloom.storage.layout import JOINED, UNFINISHED
from tokenloom.storage.reasons import Reason

# A row's place in the document that it became part of, in characters.
_JOINED = np.dtype(
    [("origin", "u4"), ("row", "i8"), ("hash", "u8"), ("document", "u8"), ("start", "i8"), ("end", "i8")]
)


class Rule(TypedDict):
    join_rows: int | None
    document_start: str | None
    grouped: bool  # under holdout.by, a document ends where that field changes


class Params(TextParams, Rule):
    places: list[tuple[int, int]]  # each slice's origin and first row. With none, it is the last join
    whole: list[bool]  # which slices hold documents already
    unfinished: str | None  # the digest of the rows that the join before it left
    bars: str | None  # their digest


class Result(RowCounts):
    barred: NotRequired[Barred]  # rows as well as documents


class _Given(NamedTuple):
    rows: Reader
    unfinished: File | None
    bars: Bars


class _Row(NamedTuple):
    origin: int
    row: int
    reason: int
    hash: int
    content: str | bytes
    size: int
    fields: bytes


def job(
    text: Text, rule: Rule, places: list[tuple[int, int]], before: Stored | None, bars: Bars
) -> Job[Params, Result]:
    unfinished = before.files.get(UNFINISHED) if before else None
    params = Params(
        **text.params,
        **rule,
        places=places,
        whole=[bool(rule["document_start"]) and each.format == "text" for each in text.piece.wanted],
        unfinished=unfinished.sha256 if unfinished else None,
        bars=bars.digest if bars else None,
    )
    return STEP.job(params, text.inputs, lambda: _Given(text.reader(), unfinished, bars), cast(Result, ESTIMATE))


class _Joiner:
    """Takes rows in order, and adds the documents that they finish to `out`."""

    def __init__(self, rule: Rule, unfinished: list[_Row], bar_filter: BarFilter) -> None:
        self._rule, self._bar_filter = rule, bar_filter
        self._starts = re.compile(rule["document_start"]).match if rule["document_start"] else None
        self.open = unfinished
        self._open_bytes = sum(row.size for row in unfinished)
        self.out = Documents()
        self.joined: list[tuple[int, ...]] = []  # each a `_JOINED`

    def take(self, row: _Row) -> None:
        is_blank_line = row.reason == Reason.BLANK and self._starts and self.open
        if isinstance(row.content, Named):
            self._refuse(row, "is a conversation, which cannot be joined")
        elif isinstance(row.content, bytes):
            self._refuse(row, "is ids, which cannot be joined")
        elif row.reason != Reason.KEPT and not is_blank_line:
            self._pass_on(row)
        else:
            self._join(row, row.content)

    def take_whole(self, row: _Row) -> None:
        self.finish()
        self._pass_on(row)

    def finish(self) -> None:
        rows = self._close()
        if not rows:
            return
        lines = [str(row.content) for row in rows]
        if self._starts:
            lines = [line.removesuffix("\n") for line in lines]
        text = "\n".join(lines) + ("\n" if self._starts else "")
        self.out.add(rows[0].origin, rows[0].row, text, fields=rows[0].fields)
        document = int.from_bytes(self.out.hashes[-8:], "little")
        start = 0
        for row, line in zip(rows, lines, strict=True):
            end = start + len(line)
            self.joined.append((row.origin, row.row, row.hash, document, start, end))
            start = end + 1
        if self._bar_filter.barred and (bar := self._bar_of_any(rows)):
            self._bar_filter.barred[f"{document:016x}"] = bar
            self.out.bar(len(self.out.rows) - 1)

    def _bar_of_any(self, rows: list[_Row]) -> str | None:
        bars = (self._bar_filter.barred.get(f"{row.hash:016x}") for row in rows)
        return next(filter(None, bars), None)

    def _join(self, row: _Row, text: str) -> None:
        starts_document = self._starts and self._starts(text.partition("\n")[0])
        if starts_document or self._is_of_another_group(row):
            self.finish()
        self.open.append(row)
        self._open_bytes += row.size
        if self._open_bytes > limits.DOCUMENT_BYTES:
            self._refuse(self._close()[0], f"starts a join that {TOO_LARGE}")
        if len(self.open) == self._rule["join_rows"]:
            self.finish()

    def _close(self) -> list[_Row]:
        rows, self.open = self.open, []
        self._open_bytes = 0
        return rows

    def _is_of_another_group(self, row: _Row) -> bool:
        group = row.fields[:GROUP_BYTES]
        if not (self._rule["grouped"] and self.open and any(group)):
            return False
        return group != self.open[0].fields[:GROUP_BYTES]

    def _pass_on(self, row: _Row) -> None:
        content = row.content if row.reason == Reason.KEPT else Reason(row.reason)
        self.out.add(row.origin, row.row, content, fields=row.fields)
        if row.reason == Reason.WHERE:  # `find` knows it by its own text
            self.out.set_last_hash(row.hash)

    def _refuse(self, row: _Row, reason: str) -> None:
        self.out.add(row.origin, row.row, BadRow(reason, fatal=True))


def _work(draft: Draft, params: Params, given: _Given) -> Result:
    files, bar_filter = draft.store.files, BarFilter(given.bars)
    unfinished = _read_unfinished(files, given.unfinished) if given.unfinished else []
    bar_filter.find(_as_batch(unfinished))
    joiner = _Joiner(params, unfinished, bar_filter)
    batches = _join_all(joiner, given.rows.batches(files, keep_surrogates=True), params, bar_filter)
    result = cast(Result, write_documents(draft, map(bar_filter.clean, batches)))
    if joiner.open:
        _write_unfinished(draft, joiner.open)
    if joiner.joined:
        joined = np.array(joiner.joined, _JOINED)
        with draft.open(JOINED) as writer:
            tables.write_table(writer, {name: joined[name] for name in _JOINED.names or ()})
    if bar_filter.barred:
        result["barred"] = bar_filter.barred
    return result


def _join_all(
    joiner: _Joiner, batches: Iterator[Documents], params: Params, bar_filter: BarFilter
) -> Iterator[Documents]:
    places = params["places"]
    for batch in batches:
        bar_filter.find(batch)  # a barred row takes its document with it
        hashes = np.frombuffer(batch.hashes, "<u8").tolist()
        for at, number in enumerate(batch.origins):
            origin, first_row = places[number]
            fields = batch.fields.get(at, b"")
            row = _Row(
                origin,
                first_row + batch.rows[at],
                batch.reasons[at],
                hashes[at],
                batch.contents[at],
                batch.sizes[at],
                fields,
            )
            if params["whole"][number]:
                joiner.take_whole(row)
            else:
                joiner.take(row)
        joiner.out.seen |= batch.seen
        joiner.out.emptied += batch.emptied
        joiner.out.problems += [problem.placed(places) for problem in batch.problems]
        if joiner.out.size >= BATCH_BYTES:
            yield joiner.out
            joiner.out = Documents()
    if not places:
        joiner.finish()
    yield joiner.out


def _as_batch(rows: list[_Row]) -> Documents:
    hashes = bytearray(np.array([row.hash for row in rows], "<u8").tobytes())
    return Documents(reasons=[row.reason for row in rows], hashes=hashes, contents=[row.content for row in rows])


def _write_unfinished(draft: Draft, rows: list[_Row]) -> None:
    texts = [str(row.content).encode("utf-8", "surrogatepass") for row in rows]
    columns = {
        "origin": np.array([row.origin for row in rows], np.uint32),
        "row": np.array([row.row for row in rows], np.int64),
        "fate": np.array([row.reason for row in rows], np.uint8),
        "hash": np.array([row.hash for row in rows], np.uint64),
        "text": tables.bytes_to_arrow(texts, text=False),
        "bytes": np.array([row.size for row in rows], np.uint32),
        "fields": tables.bytes_to_arrow([row.fields for row in rows], text=False),
    }
    with draft.open(UNFINISHED) as writer:
        tables.write_table(writer, columns)


def _read_unfinished(files: Files, file: File) -> list[_Row]:
    columns = [column.to_pylist() for column in tables.open_table(files, file).read().columns]
    return [
        _Row(origin, row, reason, value, text.decode("utf-8", "surrogatepass"), size, fields)
        for origin, row, reason, value, text, size, fields in zip(*columns, strict=True)
    ]


STEP = Step("join", 3, _work)
