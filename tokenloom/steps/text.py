"""How a piece's documents reach a step: straight from its file, or from the table that a costly stage stored."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np
import orjson

from tokenloom.curation.extraction import extractor_version
from tokenloom.hashing import Named, without_surrogates
from tokenloom.sources.documents import Documents, Emptied, Past, Problem, Sample, read_piece
from tokenloom.sources.labels import Labelled
from tokenloom.sources.pieces import Piece
from tokenloom.sources.reading import Reading
from tokenloom.storage import tables
from tokenloom.storage.artifacts import Artifact, Draft, read_file
from tokenloom.storage.files import Files
from tokenloom.storage.layout import DOCUMENTS, FIELDS
from tokenloom.storage.store import from_record

_PROBLEMS = "problems.json"
_NO_PAST = Past(identity=0)


class TextParams(TypedDict, total=False):
    """The documents' share of a job's key."""

    slices: list[Any]  # these three, if they are read from the file
    reading: dict[str, Any]
    paths: list[str]  # of the slices, if the rows use them
    extractors: list[str]  # their versions, if the slices hold HTML
    table: str  # the SHA-256 of their stored table, if that is all that the job depends on
    sample: tuple[float, int]


class RowCounts(TypedDict):
    """What a job that reads all of a piece's rows says of them."""

    rows: int
    problems: int
    passing: NotRequired[bool]  # some problems may not recur, so the next build tries again
    seen: NotRequired[list[str]]  # those fields of `where` and `keep_fields` that some row had
    emptied: NotRequired[list[list[Any]]]  # each an `Emptied`


Stored = Artifact[Any, Any]  # of the documents step, a join or an edit. Its result has the `RowCounts`

ESTIMATE = RowCounts(rows=1, problems=0)


@dataclass(frozen=True)
class Text:
    """Where a piece's documents are, and how to read them. The flow hands it from step to step."""

    piece: Piece
    load: Callable[[], Piece]  # gives the piece with its bytes, which may mean fetching them
    reading: Reading
    stored: Stored | None = None  # their table. Without one, they are read from the file
    sample: Sample | None = None

    def stored_in(self, artifact: Stored) -> "Text":
        return replace(self, stored=artifact)

    def sampled(self, sample: Sample) -> "Text":
        return replace(self, sample=sample) if sample.share < 1 else self

    def without_fields(self) -> "Text":
        return replace(self, reading=replace(self.reading, keep_fields=(), holdout_by=None))

    @property
    def is_remote(self) -> bool:
        return any(file.remote for file in self.piece.files)

    @property
    def extractors(self) -> list[str]:
        """The extractors that its slices need. There are none unless it has pages."""
        return sorted(set(filter(None, (self.reading.extractor_for(each.format) for each in self.piece.wanted))))

    @property
    def inputs(self) -> list[Stored]:
        return [self.stored] if self.stored else []

    @property
    def params(self) -> TextParams:
        """All that the documents depend on, beside `inputs`."""
        params = TextParams()
        if self.piece.files and not self.stored:
            params["slices"] = self.piece.key()
            params["reading"] = self.reading.key()
            if self.extractors:
                params["extractors"] = list(map(extractor_version, self.extractors))
            if self.reading.uses_path:
                params["paths"] = [self.piece.path(each) for each in self.piece.wanted]
        if self.sample:
            params["sample"] = (self.sample.share, self.sample.seed)
        return params

    @property
    def params_of_words(self) -> TextParams:
        """All that the texts depend on. What is learnt from them alone is then not learnt again for other fields."""
        params = self.without_fields().params
        if self.stored:
            table = self.stored.files.get(DOCUMENTS)  # a plan's estimate has none
            params["table"] = table.sha256 if table else self.stored.id
        return params

    def reader(self) -> "Reader":
        """What a worker is given."""
        if self.stored or not self.piece.files:
            return Reader(self.stored, self.sample)
        return Reader((self.load(), self.reading), self.sample)


class Reader(NamedTuple):
    """Reads a piece's documents on a worker."""

    place: tuple[Piece, Reading] | Stored | None  # None for the last join, which has no piece
    sample: Sample | None = None

    def batches(self, files: Files, *, keep_surrogates: bool = False) -> Iterator[Documents]:
        batches: Iterable[Documents] = ()
        if isinstance(self.place, Artifact):
            batches = _read_stored(files, self.place, keep_surrogates)
        elif self.place:
            piece, reading = self.place
            batches = read_piece(piece.with_data(), reading, keep_surrogates=keep_surrogates, sample=self.sample)
        for batch in batches:
            if self.sample:
                batch.sample(self.sample)
            yield batch


@dataclass
class Tally:
    """What the batches of a piece say beside their documents, gathered for its artifact."""

    rows: int = 0
    problems: list[Problem] = field(default_factory=list)
    seen: set[str] = field(default_factory=set)
    emptied: list[Emptied] = field(default_factory=list)
    fields: dict[int, bytes] = field(default_factory=dict)  # by position in the piece
    hashes: list[int] = field(default_factory=list)  # of the rows that have fields

    def add(self, batch: Documents) -> None:
        self.fields |= {self.rows + position: value for position, value in batch.fields.items()}
        self.rows += len(batch.rows)
        self.hashes += batch.known_as()[list(batch.fields)].tolist() if batch.fields else []
        self.problems += batch.problems
        self.seen |= batch.seen
        self.emptied += batch.emptied

    def write(self, draft: Draft, *, fields_are_text: bool = False) -> RowCounts:
        """Write the problems and the fields, and give the counts."""
        counts = RowCounts(rows=self.rows, problems=len(self.problems))
        if self.problems:
            _write_problems(draft, self.problems)
            counts["passing"] = any(problem.passing for problem in self.problems)
        if self.seen:
            counts["seen"] = sorted(self.seen)
        if self.emptied:
            counts["emptied"] = [list(each) for each in self.emptied]
        if self.fields:
            positions = np.array(list(self.fields), np.int64)
            hashes = np.array(self.hashes, np.uint64)
            values = tables.bytes_to_arrow(list(self.fields.values()), text=fields_are_text)
            with draft.open(FIELDS) as writer:
                tables.write_table(writer, {"position": positions, "hash": hashes, "fields": values})
        return counts


def write_documents(draft: Draft, batches: Iterable[Documents]) -> RowCounts:
    """Store the rows. Their fields go in a file of their own, so that other fields leave the table as it is."""
    tally = Tally()
    with draft.open(DOCUMENTS) as writer, ExitStack() as stack:
        parquet = None
        for batch in batches:
            tally.add(batch)
            if batch.rows:
                table = tables.to_table(batch.columns() | _content_columns(batch) | _past_columns(batch))
                parquet = parquet or stack.enter_context(tables.table_writer(writer, table.schema))
                parquet.write_table(table)
    return tally.write(draft)


def _content_columns(batch: Documents) -> dict[str, Any]:
    texts, ids, raw = ([b""] * len(batch.rows) for _ in range(3))
    for position, content in enumerate(batch.contents):
        if isinstance(content, bytes):
            ids[position] = content
            continue
        try:
            texts[position] = content.encode()
        except UnicodeEncodeError:  # Parquet text cannot hold lone surrogates, and a join must hash without them
            texts[position] = without_surrogates(content).encode()
            raw[position] = content.encode("utf-8", "surrogatepass")
    columns = {"text": texts, "ids": ids, "raw": raw, "form": list(map(_form, batch.contents))}
    return {name: tables.bytes_to_arrow(values, text=name == "text") for name, values in columns.items()}


def _past_columns(batch: Documents) -> dict[str, Any]:
    pasts = [batch.pasts.get(position, _NO_PAST) for position in range(len(batch.rows))]
    return {
        "identity": np.array([past.identity for past in pasts], np.uint64),
        "code": tables.bytes_to_arrow([past.code for past in pasts], text=False),
        "record": tables.bytes_to_arrow([past.record for past in pasts], text=False),
    }


def _form(content: str | bytes) -> bytes:
    """What a content's type says beyond its bytes: that it is a conversation, or the mask of its ids."""
    if isinstance(content, Labelled):
        return content.mask
    return b"conversation" if isinstance(content, Named) else b""


def _content(text: str, ids: bytes, raw: bytes, form: bytes, keep_surrogates: bool) -> str | bytes:
    if ids:
        return Labelled.of(ids, form) if form else ids
    if raw and keep_surrogates:
        text = raw.decode("utf-8", "surrogatepass")
    return Named(text) if form else text


def _read_stored(files: Files, artifact: Stored, keep_surrogates: bool) -> Iterator[Documents]:
    fields, first = _read_fields(files, artifact), 0
    parquet = tables.open_table(files, artifact.files[DOCUMENTS]) if DOCUMENTS in artifact.files else None
    for table in map(parquet.read_group, parquet.groups) if parquet else ():
        stored = zip(*(table[name].to_pylist() for name in ("text", "ids", "raw", "form")), strict=True)
        pasts = map(Past, *(table[name].to_pylist() for name in Past._fields))
        yield Documents(
            origins=tables.to_numpy(table["origin"]).tolist(),
            rows=tables.to_numpy(table["row"]).tolist(),
            reasons=tables.to_numpy(table["fate"]).tolist(),
            hashes=bytearray(tables.to_numpy(table["hash"]).astype("<u8").tobytes()),
            contents=[_content(text, ids, raw, form, keep_surrogates) for text, ids, raw, form in stored],
            sizes=tables.to_numpy(table["bytes"]).tolist(),
            fields={at: fields[first + at] for at in range(table.num_rows) if first + at in fields},
            pasts={at: past for at, past in enumerate(pasts) if past.identity},
        )
        first += table.num_rows
    seen = set(artifact.meta.get("seen", []))
    yield Documents(problems=read_problems(files, artifact), seen=seen, emptied=emptied_slices(artifact.meta))


def _read_fields(files: Files, artifact: Stored) -> dict[int, bytes]:
    if FIELDS not in artifact.files:
        return {}
    table = tables.open_table(files, artifact.files[FIELDS]).read()
    return dict(zip(table["position"].to_pylist(), table["fields"].to_pylist(), strict=True))


def emptied_slices(counts: RowCounts) -> list[Emptied]:
    return [Emptied(*each) for each in counts.get("emptied", [])]


def _write_problems(draft: Draft, problems: list[Problem]) -> None:
    records = []
    for problem in sorted(problems, key=lambda each: (each.origin, each.row)):
        record = problem._replace(reason=without_surrogates(problem.reason))._asdict()
        del record["passing"]  # once it is stored, it is a fact about this artifact
        records.append(record)
    draft.write(_PROBLEMS, orjson.dumps(records))


def read_problems(files: Files, artifact: Artifact) -> list[Problem]:
    if _PROBLEMS not in artifact.files:
        return []
    return [from_record(Problem, problem) for problem in orjson.loads(read_file(files, artifact.files[_PROBLEMS]))]
