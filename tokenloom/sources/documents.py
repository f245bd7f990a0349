"""A piece's rows in order: each a document with its hash, or the reason why it is none."""

import itertools
import json
from codecs import readbuffer_encode
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenloom import limits
from tokenloom.errors import OutdatedError, SourceError, suggestion
from tokenloom.hashing import Named, document_hash, hash_bytes, hash_each, without_surrogates
from tokenloom.randomness import ranks
from tokenloom.sources import formats
from tokenloom.sources.fields import Content, carried, extractor, field_names, has_field, records_in, without_nulls
from tokenloom.sources.inputs import InputFile
from tokenloom.sources.pieces import Piece, cut_files, reading_errors
from tokenloom.sources.reading import PATH, Reading
from tokenloom.sources.slices import TOO_LARGE, BadRow, Row, Rows, Slice
from tokenloom.storage.reasons import Reason

if TYPE_CHECKING:
    from tokenloom.sources.where import Judge

BATCH_BYTES = 4 << 20  # between smaller ones, parsing and hashing push the tokenizer's tables out of the cache
ROW_BYTES = 64  # counted toward a batch's size for each row, so that empty rows fill one too
_WHERE_ROWS = 4096  # judged at once
_RUN_ROWS = 256  # taken at once where each is plain text; more would leave the processor's cache


class Problem(NamedTuple):
    """A row that fails the build, or goes to its report, if it lies within the source's extent."""

    origin: int
    row: int
    reason: str
    line: int | None = None
    kind: str = "bad"  # bad; fatal, if it cannot be skipped; page, if it always is; fieldless, if no row has the field
    passing: bool = False

    def placed(self, places: list[tuple[int, int]]) -> "Problem":
        """Numbered within its source, given the origin and first row of each slice of its piece."""
        origin, first_row = places[self.origin]
        return self._replace(origin=origin, row=first_row + self.row)


class Emptied(NamedTuple):
    """A slice of which `where` kept no row."""

    origin: int  # among its piece's slices, also after a join
    nulls: list[str]  # the fields of `where` that are null in all its rows
    undecided: bool  # whether the condition was null for any, and not just false


class Sample(NamedTuple):
    """A source's `sample`: the share of its documents to keep, chosen by their identities."""

    share: float
    seed: int

    def passes_over(self, identities: NDArray[np.uint64]) -> NDArray[np.bool_]:
        return ranks(identities, "sample", self.seed) >= int(self.share * 2**64)


class Past(NamedTuple):
    """What a document keeps of the row's text that it was extracted or edited from."""

    identity: int  # that text's hash. It decides the side and the sample, so that another edit moves nothing
    code: bytes = b""  # the marks of its code blocks
    record: bytes = b""  # a page's `url` and `id`, as JSON


@dataclass
class Documents:
    """A batch of rows, by column. A row is known by its origin, which is a slice or a file, and its number there."""

    origins: list[int] = field(default_factory=list)
    rows: list[int] = field(default_factory=list)
    reasons: list[int] = field(default_factory=list)
    hashes: bytearray = field(default_factory=bytearray)  # little-endian uint64
    contents: list[str | bytes] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)  # in bytes
    problems: list[Problem] = field(default_factory=list)
    size: int = 0
    fields: dict[int, bytes] = field(default_factory=dict)  # by position, what is `carried` of the row
    pasts: dict[int, Past] = field(default_factory=dict)  # by position
    seen: set[str] = field(default_factory=set)  # those of the reading's optional fields that some row had
    emptied: list[Emptied] = field(default_factory=list)

    def add(
        self, origin: int, row: int, content: Content, *, keep_surrogates: bool = False, fields: bytes = b""
    ) -> None:
        if fields:
            self.fields[len(self.rows)] = fields
        if isinstance(content, str) and content and not content.isspace():
            try:
                data = readbuffer_encode(content)[0]  # unlike encode, it leaves the UTF-8 for the tokenizer to reuse
            except UnicodeEncodeError:
                data = content.encode("utf-8", "ignore")
                content = content if keep_surrogates else without_surrogates(content)
        elif isinstance(content, bytes) and content:
            data = content
        else:
            return self._drop(origin, row, content)
        if len(data) > limits.DOCUMENT_BYTES:
            return self._drop(origin, row, BadRow(TOO_LARGE))
        self.origins.append(origin)
        self.rows.append(row)
        self.reasons.append(0)
        self.hashes += hash_bytes(data.partition(b"\n")[0] if type(content) is Named else data)
        self.contents.append(content)
        self.sizes.append(len(data))
        self.size += len(data) + ROW_BYTES
        return None

    def add_texts(self, origin: int, rows: Sequence[int], texts: list[Any]) -> bool:
        """`add` for each, at half the cost, or False and nothing added unless all are plain documents.

        It is False too if the batch would end among them. Batches are a stored table's row groups,
        so its digest depends on where they end.
        """
        if set(map(type, texts)) != {str} or not all(texts) or any(map(str.isspace, texts)):
            return False
        try:
            data, sizes = zip(*map(readbuffer_encode, texts), strict=True)
        except UnicodeEncodeError:
            return False
        size = self.size + sum(sizes) + ROW_BYTES * len(texts)
        if size >= BATCH_BYTES or max(sizes) > limits.DOCUMENT_BYTES:
            return False
        self.origins += [origin] * len(texts)
        self.rows += rows
        self.reasons += [0] * len(texts)
        self.hashes += hash_each(data)
        self.contents += texts
        self.sizes += sizes
        self.size = size
        return True

    def name_last(self, content: Content) -> None:
        """Give a rejected row its text's hash, so that `find` can say why it is not there."""
        if isinstance(content, str) and content and not content.isspace():
            self.set_last_hash(document_hash(content))

    def set_last_hash(self, value: int) -> None:
        self.hashes[-8:] = value.to_bytes(8, "little")

    def withdraw(self, position: int, reason: Reason) -> None:
        self.reasons[position], self.contents[position] = reason, ""

    def refuse(self, position: int, why: str) -> None:
        """Make a document a bad row."""
        self.problems.append(Problem(self.origins[position], self.rows[position], why))
        self.withdraw(position, Reason.BAD_ROW)

    def bar(self, position: int) -> None:
        """Keep a barred row's text and fields out of whatever is stored."""
        self.fields.pop(position, None)
        self.pasts.pop(position, None)
        if self.reasons[position] == Reason.KEPT:
            self.withdraw(position, Reason.BARRED)

    def known_as(self) -> NDArray[np.uint64]:
        """The rows' hashes. One that gave no text goes by its fields, so that a bar can still name it."""
        hashes = np.frombuffer(self.hashes, "<u8").copy()
        for position, values in self.fields.items():
            if not hashes[position]:
                hashes[position] = int.from_bytes(hash_bytes(values), "little")
        return hashes

    def identities(self) -> NDArray[np.uint64]:
        """What decides each row's side: the hash of its text before any extraction and edit."""
        hashes = np.frombuffer(self.hashes, "<u8").copy()
        hashes[list(self.pasts)] = np.array([past.identity for past in self.pasts.values()], np.uint64)
        return hashes

    def sample(self, sample: Sample) -> None:
        passed = sample.passes_over(self.identities())
        for position in np.flatnonzero(passed & (np.array(self.reasons) == Reason.KEPT)).tolist():
            self.withdraw(position, Reason.NOT_SAMPLED)

    def edit(self, position: int, content: str) -> None:
        """Give a document another text. It keeps its identity."""
        own = slice(8 * position, 8 * position + 8)
        self.pasts.setdefault(position, Past(int.from_bytes(self.hashes[own], "little")))
        edited = Documents()
        edited.add(self.origins[position], self.rows[position], content)
        self.problems += edited.problems
        if edited.reasons[0] != Reason.KEPT:
            return self.withdraw(position, Reason(edited.reasons[0]))
        self.hashes[own] = edited.hashes
        self.contents[position], self.sizes[position] = edited.contents[0], edited.sizes[0]
        return None

    def columns(self) -> dict[str, NDArray[Any]]:
        return {
            "origin": np.array(self.origins, np.uint32),
            "row": np.array(self.rows, np.int64),
            "fate": np.array(self.reasons, np.uint8),
            "hash": np.frombuffer(self.hashes, "<u8"),
            "bytes": np.array(self.sizes, np.uint32),
        }

    def _drop(self, origin: int, row: int, why: Content) -> None:
        reason = why if isinstance(why, Reason) else Reason.BLANK
        if isinstance(why, BadRow):
            reason = Reason.BAD_ROW
            kind = "fatal" if why.fatal else "page" if why.of_a_page else "bad"
            self.problems.append(Problem(origin, row, why.reason, why.line, kind, why.passing))
        self.origins.append(origin)
        self.rows.append(row)
        self.reasons.append(reason)
        self.hashes += bytes(8)
        self.contents.append(why if isinstance(why, str) else "")
        self.sizes.append(0)
        self.size += ROW_BYTES


def _after_skip(rows: Rows, skip: int) -> Rows:
    """The rows after the first `skip`. A fault that may hide rows is never skipped."""
    faults = [(number, row) for number, row in itertools.islice(rows, skip) if isinstance(row, BadRow) and row.fatal]
    return itertools.chain(faults, rows)


def _any_has(run: list[tuple[int, Row]], name: str) -> bool:
    return any(has_field(row, name) for _, row in run if isinstance(row, dict))


def _judge(where: str, slice_: Slice, file: InputFile) -> "Judge":
    from tokenloom.sources.where import Judge  # other sources do without DuckDB

    return Judge(where, slice_, file)


def completed(rows: Rows, slice_: Slice, reading: Reading, path: str) -> Rows:
    """The rows with their file's path, if that is used, and without the nulls that a table adds to conversations."""
    tabled = reading.is_chat and slice_.kind in ("parquet", "arrow")

    def complete(row: dict[str, Any]) -> dict[str, Any]:
        lists = {key: without_nulls(value) for key, value in row.items() if tabled and isinstance(value, list | dict)}
        return row | lists | ({PATH: path} if reading.uses_path else {})

    if not (tabled or reading.uses_path):
        return rows
    return ((number, complete(row) if isinstance(row, dict) else row) for number, row in rows)


def read_piece(
    piece: Piece, reading: Reading, *, keep_surrogates: bool = False, every: int = 1, sample: Sample | None = None
) -> Iterator[Documents]:
    """The rows that skip_docs leaves, or one of `every` so many, in batches. Origins count the wanted slices.

    Pages outside the `sample` are not extracted.
    """
    extract = extractor(reading)
    is_plain = not (reading.transform or reading.template or reading.ids_field or reading.is_chat)
    text_field = reading.text_field if is_plain else None
    batch = Documents()
    for origin, slice_ in enumerate(piece.wanted):
        file = piece.files[slice_.file]
        watching = slice_.first_row == 0  # for a file in which no row has the field
        first_missing, seen, records = None, dict[str, None](), None
        judge = _judge(reading.where, slice_, file) if reading.where else None
        of_pages = reading.extractor_for(slice_.format)
        with reading_errors(file):
            rows = _after_skip(formats.read(slice_, file, reading), slice_.skip)
            rows = rows if every == 1 else itertools.islice(rows, 0, None, every)
            rows = completed(rows, slice_, reading, piece.path(slice_))
            while run := list(itertools.islice(rows, _WHERE_ROWS if reading.where else _RUN_ROWS)):
                verdicts = judge.verdicts(run) if judge else {}
                batch.seen |= {name for name in set(reading.optional_fields) - batch.seen if _any_has(run, name)}
                if text_field and not (watching or reading.optional_fields or verdicts or of_pages):
                    texts = [row.get(text_field) if type(row) is dict else None for _, row in run]
                    if batch.add_texts(origin, [number for number, _ in run], texts):
                        continue
                for number, row in run:
                    verdict = verdicts.get(number, True)
                    kept = carried(row, reading) if reading.carries_fields and type(row) is dict else b""
                    if isinstance(kept, BadRow):
                        if verdict is True:
                            verdict = kept
                        kept = b""
                    past = None
                    if verdict is not True:
                        content: Content = verdict or Reason.WHERE
                    elif not isinstance(row, dict):
                        content = row
                    elif of_pages:
                        content, past = _from_page(row, reading, of_pages, extract, sample)
                    else:
                        content = extract(row)
                    if watching and verdict is True and isinstance(row, dict):
                        watching = content is Reason.MISSING
                        first_missing = number if first_missing is None else first_missing
                        seen |= dict.fromkeys(field_names(row) if watching and len(seen) < 40 else ())
                        records = records or (records_in(row) if watching else None)
                    batch.add(origin, number, content, keep_surrogates=keep_surrogates, fields=kept)
                    if past:
                        batch.pasts[len(batch.rows) - 1] = past
                    if verdict is False and not (reading.transform or of_pages) and isinstance(row, dict):
                        batch.name_last(extract(row))
                    if batch.size >= BATCH_BYTES:
                        yield batch
                        batch = Documents()
        if judge and not judge.kept_any:
            batch.emptied.append(Emptied(origin, sorted(judge.nulls), judge.undecided))
        if watching and first_missing is not None:
            reason = without_surrogates(reading.lacks(list(seen), records))
            batch.problems.append(Problem(origin, first_missing, reason, kind="fieldless"))
    yield batch


def _from_page(
    row: dict[str, Any],
    reading: Reading,
    extractor_name: str,
    content_of: Callable[[dict[str, Any]], Content],
    sample: Sample | None,
) -> tuple[Content, Past | None]:
    """Put a row's text in the place of its HTML, and then make its document as of any row."""
    from tokenloom.sources.extracting import extract_apart

    html = extractor(Reading(text_field=reading.text_field))(row)
    if not isinstance(html, str) or not html or html.isspace():
        return html, None
    data = html.encode("utf-8", "ignore")  # without lone surrogates, as any text is hashed
    record = {name: value for name in ("url", "id") if isinstance(value := row.get(name), str)}
    past = Past(document_hash(data), record=json.dumps(record).encode() if record else b"")
    if sample and sample.passes_over(np.array([past.identity], np.uint64))[0]:
        return Reason.NOT_SAMPLED, past
    extracted = extract_apart(data, extractor_name)
    if isinstance(extracted, BadRow):
        return extracted, past
    if not extracted.text.strip():
        return Reason.BLANK, past
    return content_of(row | {reading.text_field: extracted.text}), past._replace(code=extracted.code)


def with_fields(batches: Iterable[Documents], piece: Piece, reading: Reading) -> Iterator[Documents]:
    """Documents that were made from this piece before, with the fields that `reading` carries. No text is made."""
    rows = _rows_for_fields(piece, reading)
    for batch in batches:
        for position, place in enumerate(zip(batch.origins, batch.rows, strict=True)):
            found, row = next(rows, (None, None))
            if found != place:
                raise OutdatedError(f"{piece.files[0].label} no longer reads as it did")
            if not isinstance(row, dict):
                continue
            batch.seen |= {name for name in reading.optional_fields if name not in batch.seen and has_field(row, name)}
            reason, kept = batch.reasons[position], carried(row, reading)
            if isinstance(kept, BadRow):
                if reason not in (Reason.WHERE, Reason.BAD_ROW):
                    batch.refuse(position, kept.reason)
            elif reason != Reason.BARRED:
                batch.fields[position] = kept
        yield batch
    next(rows, None)  # a reader checks its file once it has given the last row


def _rows_for_fields(piece: Piece, reading: Reading) -> Iterator[tuple[tuple[int, int], Row]]:
    """A piece's rows, each with its origin and number. Of Parquet, only the columns with the fields are read."""
    narrow = replace(reading, transform=None, template=None, text_field=reading.optional_fields[-1])
    for origin, slice_ in enumerate(piece.wanted):
        file = piece.files[slice_.file]
        with reading_errors(file):
            rows = formats.read(slice_, file, narrow if slice_.kind == "parquet" else reading)
            for number, row in completed(_after_skip(rows, slice_.skip), slice_, reading, piece.path(slice_)):
                yield (origin, number), row


def lacks_field(reading: Reading, name: str, files: list[InputFile], key: str = "") -> str:
    """Words for an optional field that no row has."""
    key = key or next(option for option, names in reading.naming.items() if name in names)
    names = [*fields_of(files[0], reading), PATH] if files else []
    hint = next((f' (did you mean "{each}"?)' for each in names if each.lower() == name.lower()), "")
    hint = hint or suggestion(name, names) or " (text stands in single quotes)" * (f'"{name}"' in (reading.where or ""))
    return f'{key} names "{name}", and no row has such a field{hint}; the fields are: {", ".join(names) or "none"}'


def fields_of(file: InputFile, reading: Reading) -> list[str]:
    """The fields of a file's first rows, for an error. Of a table, a build reads only the columns that it needs."""
    whole = replace(
        reading,
        text_field="",
        template=None,
        transform=None,
        ids_field=None,
        messages_field=None,
        prompt_field=(),
        labels_field=None,
    )
    names: dict[str, None] = {}
    with suppress(SourceError), closing(cut_files([file], whole, 0, 1 << 20)) as pieces, reading_errors(file):
        for slice_ in Piece([file], next(pieces, [])).wanted:
            for _, row in itertools.islice(formats.read(slice_, file, whole), 1000):
                names |= dict.fromkeys(field_names(row) if isinstance(row, dict) else ())
    return [without_surrogates(name[:60]) for name in names][:60]
