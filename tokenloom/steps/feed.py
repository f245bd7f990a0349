"""How documents reach a step: straight from a piece of a file, or from the artifact of a download or a join."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
import orjson

from tokenloom.hashing import without_surrogates
from tokenloom.sources.documents import Documents, Problem, read_piece
from tokenloom.sources.pieces import Piece
from tokenloom.sources.reading import Reading
from tokenloom.storage import tables
from tokenloom.storage.artifacts import Artifact, Draft, read_file
from tokenloom.storage.files import Files
from tokenloom.storage.layout import DOCUMENTS
from tokenloom.storage.store import Record

PROBLEMS = "problems.json"
# Of how rows are read. Stores hold pieces from rules 1, and only those that may be wrong have other keys now.
RULES = 2


@dataclass(frozen=True)
class Supply:
    """What a worker needs to read the documents."""

    source: tuple[Piece, Reading] | Artifact | None

    def batches(self, files: Files, *, keep_surrogates: bool = False) -> Iterator[Documents]:
        if isinstance(self.source, Artifact):
            yield from read_documents(files, self.source, DOCUMENTS, keep_surrogates=keep_surrogates)
            yield Documents(problems=read_problems(files, self.source))
        elif self.source:
            yield from read_piece(*self.source, keep_surrogates=keep_surrogates)


@dataclass(frozen=True)
class Feed:
    """The documents' part of a job: its share of the key, and of the payload."""

    params: Record
    inputs: list[Artifact]
    supply: Callable[[], Supply]

    @classmethod
    def of_piece(cls, piece: Piece, load: Callable[[], Piece], reading: Reading) -> "Feed":
        params: Record = {"slices": piece.key(), "reading": reading.key()}
        if _once_misread(piece, reading):
            params["rules"] = RULES
        return cls(params, [], lambda: Supply((load(), reading)))

    @classmethod
    def of_artifact(cls, artifact: Artifact | None) -> "Feed":
        return cls({}, [artifact] if artifact else [], lambda: Supply(artifact))


def _once_misread(piece: Piece, reading: Reading) -> bool:
    """Whether rules 1 could get this piece wrong with no bad row to show for it."""
    return (
        bool(reading.template)  # NaN, and integers past 64 bits
        or any(part.isdecimal() for name in reading.needed_fields() or [] for part in name.split(".")[1:])
        or any(cut.kind == "jsonl" and reading.transform for cut in piece.wanted)
        or any(cut.kind == "parquet" and cut.skip for cut in piece.wanted)
    )


def write_documents(draft: Draft, name: str, batches: Iterable[Documents]) -> Record:
    """Store the rows, and give the metadata of an artifact that holds them."""
    problems: list[Problem] = []
    rows = 0
    with draft.open(name) as writer, ExitStack() as stack:
        parquet = None
        for batch in batches:
            problems += batch.problems
            if batch.rows:
                table = tables.to_table(batch.columns() | _content_columns(batch))
                parquet = parquet or stack.enter_context(tables.table_writer(writer, table.schema))
                parquet.write_table(table)
                rows += len(batch.rows)
    return {"rows": rows, **write_problems(draft, problems)}


def _content_columns(batch: Documents) -> Record:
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
    return {name: tables.bytes_to_arrow(values, text=name == "text") for name, values in columns.items()}


def read_documents(files: Files, artifact: Artifact, name: str, *, keep_surrogates: bool) -> Iterator[Documents]:
    if name not in artifact.files:
        return
    parquet = tables.open_table(files, artifact.files[name])
    for group in range(parquet.num_row_groups):
        table = parquet.read_row_group(group, use_threads=False)
        contents = [
            ids or (raw.decode("utf-8", "surrogatepass") if raw and keep_surrogates else text)
            for text, ids, raw in zip(*(table[column].to_pylist() for column in ("text", "ids", "raw")), strict=True)
        ]
        origins, rows, reasons, sizes = (tables.to_numpy(table[c]).tolist() for c in ("origin", "row", "fate", "bytes"))
        hashes = bytearray(tables.to_numpy(table["hash"]).astype(np.dtype("<u8")).tobytes())
        yield Documents(origins, rows, reasons, hashes, contents, sizes)


def write_problems(draft: Draft, problems: list[Problem]) -> Record:
    if problems:
        ordered = sorted(problems, key=lambda problem: problem[:2])
        clean = [problem._replace(reason=without_surrogates(problem.reason))._asdict() for problem in ordered]
        draft.write(PROBLEMS, orjson.dumps([{k: v for k, v in each.items() if k != "passing"} for each in clean]))
        return {"problems": len(problems), "rules": RULES, "passing": any(problem.passing for problem in problems)}
    return {"problems": 0}


def read_problems(files: Files, artifact: Artifact) -> list[Problem]:
    if PROBLEMS not in artifact.files:
        return []
    return [Problem(**problem) for problem in orjson.loads(read_file(files, artifact.files[PROBLEMS]))]


def without_barred(batches: Iterable[Documents], barred: list[int]) -> Iterator[Documents]:
    for batch in batches:
        batch.bar(barred)
        yield batch
