"""How documents reach a step: straight from a piece of a file, or from the artifact of a download or a join."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, NotRequired, TypedDict, cast

import numpy as np
import orjson

from tokenloom.hashing import Named, without_surrogates
from tokenloom.sources.documents import Documents, Emptied, Problem, read_piece
from tokenloom.sources.labels import Labelled
from tokenloom.sources.pieces import Piece
from tokenloom.sources.reading import Reading
from tokenloom.storage import tables
from tokenloom.storage.artifacts import Artifact, Draft, read_file
from tokenloom.storage.files import Files
from tokenloom.storage.layout import DOCUMENTS
from tokenloom.storage.store import from_record

PROBLEMS = "problems.json"
# Of how rows are read. Stores hold pieces from rules 1, and only those that may be wrong have other keys now.
RULES = 2


class PieceParams(TypedDict, total=False):
    """Empty where the documents come from an artifact."""

    slices: list[Any]
    reading: dict[str, Any]
    rules: int
    sample: tuple[float, int]  # the share, and the seed
    masks: int  # the revision of how conversations and labels are read
    grouped: bool  # under holdout.by
    paths: list[str]  # of its slices, if its rows use them


class ProblemCounts(TypedDict):
    problems: int
    rules: NotRequired[int]
    passing: NotRequired[bool]  # some may be no fact about the bytes


class RowCounts(ProblemCounts):
    rows: int
    seen: NotRequired[list[str]]  # those fields of `where` and `keep_fields` that some row had
    emptied: NotRequired[list[list[Any]]]  # each an `Emptied`


Stored = Artifact[Any, RowCounts]  # a download or a join
Loaded = tuple[Piece, Reading] | Stored | None  # what a worker needs to read the documents

ESTIMATE = RowCounts(rows=1, problems=0)


@dataclass(frozen=True)
class Input:
    """The documents' share of a job: of its key, and of what it is given."""

    params: PieceParams
    inputs: list[Stored]
    load: Callable[[], Loaded]
    size: int  # about how many bytes of text

    @classmethod
    def of_piece(cls, piece: Piece, load: Callable[[], Piece], reading: Reading) -> "Input":
        params = PieceParams(slices=piece.key(), reading=reading.key())
        if _once_misread(piece, reading):
            params["rules"] = RULES
        if reading.is_chat or reading.ids_field:
            params["masks"] = 2
        if reading.uses_path:
            params["paths"] = [piece.path(each) for each in piece.wanted]
        return cls(params, [], lambda: (load(), reading), piece.size) if piece.files else cls({}, [], lambda: None, 0)

    def sampled(self, share: float, seed: int) -> "Input":
        return replace(self, params=self.params | {"sample": (share, seed)}) if share < 1 else self

    def grouped(self) -> "Input":
        return replace(self, params=self.params | {"grouped": True})

    def stored_in(self, artifact: Stored | None) -> "Input":
        return Input({}, [artifact], lambda: artifact, self.size) if artifact else self


def read_batches(
    files: Files, loaded: Loaded, barred: list[int], *, keep_surrogates: bool = False
) -> Iterator[Documents]:
    if isinstance(loaded, Artifact):
        yield from without_barred(read_documents(files, loaded, DOCUMENTS, keep_surrogates=keep_surrogates), barred)
        seen = set(loaded.meta.get("seen", []))
        yield Documents(problems=read_problems(files, loaded), seen=seen, emptied=emptied_slices(loaded.meta))
    elif loaded:
        yield from without_barred(read_piece(loaded[0].with_data(), loaded[1], keep_surrogates=keep_surrogates), barred)


def read_sample(files: Files, loaded: Loaded, barred: list[int], params: PieceParams) -> Iterator[Documents]:
    for batch in read_batches(files, loaded, barred):
        if "sample" in params:
            batch.sample(*params["sample"])
        yield batch


def _once_misread(piece: Piece, reading: Reading) -> bool:
    """Whether rules 1 could get this piece wrong with no bad row to show for it."""
    return (
        bool(reading.template)  # NaN, and integers past 64 bits
        or any(part.isdecimal() for name in reading.needed_fields() or [] for part in name.split(".")[1:])
        or any(cut.kind == "jsonl" and reading.transform for cut in piece.wanted)
        or any(cut.kind == "parquet" and cut.skip for cut in piece.wanted)
    )


def write_documents(draft: Draft, name: str, batches: Iterable[Documents], *, fields: bool) -> RowCounts:
    """Store the rows, and give the metadata of an artifact that holds them."""
    problems: list[Problem] = []
    rows, seen, emptied = 0, set[str](), list[Emptied]()
    with draft.open(name) as writer, ExitStack() as stack:
        parquet = None
        for batch in batches:
            problems += batch.problems
            seen |= batch.seen
            emptied += batch.emptied
            if batch.rows:
                table = tables.to_table(batch.columns() | _content_columns(batch, fields))
                parquet = parquet or stack.enter_context(tables.table_writer(writer, table.schema))
                parquet.write_table(table)
                rows += len(batch.rows)
    return row_counts(draft, rows, problems, seen, emptied)


def row_counts(draft: Draft, rows: int, problems: list[Problem], seen: set[str], emptied: list[Emptied]) -> RowCounts:
    counts = cast(RowCounts, {"rows": rows, **_write_problems(draft, problems)})
    if seen:
        counts["seen"] = sorted(seen)
    if emptied:
        counts["emptied"] = [list(each) for each in emptied]
    return counts


def emptied_slices(counts: RowCounts) -> list[Emptied]:
    return [Emptied(*each) for each in counts.get("emptied", [])]


def _content_columns(batch: Documents, fields: bool) -> dict[str, Any]:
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
    columns = {"text": texts, "ids": ids, "raw": raw}
    columns["form"] = list(map(_form, batch.contents))
    if fields:
        columns["fields"] = [batch.fields.get(position, b"") for position in range(len(batch.rows))]
    return {name: tables.bytes_to_arrow(values, text=name == "text") for name, values in columns.items()}


def _form(content: str | bytes) -> bytes:
    """What a content's type says beyond its bytes: that it is a conversation, or the mask of its ids."""
    return content.mask if isinstance(content, Labelled) else b"conversation" if isinstance(content, Named) else b""


def _formed(content: str | bytes, form: bytes) -> str | bytes:
    if not form:
        return content
    return Labelled.of(content, form) if isinstance(content, bytes) else Named(content)


def read_documents(files: Files, artifact: Artifact, name: str, *, keep_surrogates: bool) -> Iterator[Documents]:
    if name not in artifact.files:
        return
    parquet = tables.open_table(files, artifact.files[name])
    for group in parquet.groups:
        table = parquet.read_group(group)
        contents = [
            ids or (raw.decode("utf-8", "surrogatepass") if raw and keep_surrogates else text)
            for text, ids, raw in zip(*(table[column].to_pylist() for column in ("text", "ids", "raw")), strict=True)
        ]
        if "form" in table.column_names:
            contents = list(map(_formed, contents, table["form"].to_pylist()))
        origins, rows, reasons, sizes = (tables.to_numpy(table[c]).tolist() for c in ("origin", "row", "fate", "bytes"))
        hashes = bytearray(tables.to_numpy(table["hash"]).astype(np.dtype("<u8")).tobytes())
        kept = table["fields"].to_pylist() if "fields" in table.column_names else []
        fields = {position: value for position, value in enumerate(kept) if value}
        yield Documents(origins, rows, reasons, hashes, contents, sizes, fields=fields)


def _write_problems(draft: Draft, problems: list[Problem]) -> ProblemCounts:
    if problems:
        ordered = sorted(problems, key=lambda problem: problem[:2])
        clean = [problem._replace(reason=without_surrogates(problem.reason))._asdict() for problem in ordered]
        draft.write(PROBLEMS, orjson.dumps([{k: v for k, v in each.items() if k != "passing"} for each in clean]))
        return {"problems": len(problems), "rules": RULES, "passing": any(problem.passing for problem in problems)}
    return {"problems": 0}


def read_problems(files: Files, artifact: Artifact) -> list[Problem]:
    if PROBLEMS not in artifact.files:
        return []
    return [from_record(Problem, problem) for problem in orjson.loads(read_file(files, artifact.files[PROBLEMS]))]


def without_barred(batches: Iterable[Documents], barred: list[int]) -> Iterator[Documents]:
    for batch in batches:
        batch.bar(barred)
        yield batch
