"""What a dataset artifact holds, and how its fingerprint follows from that."""

from collections.abc import Mapping
from typing import Literal, NotRequired, TypedDict

import orjson

from tokenloom.hashing import json_digest
from tokenloom.storage.artifacts import Artifact, File, read_file
from tokenloom.storage.files import Files
from tokenloom.storage.store import Record

SplitName = Literal["train", "validation", "test"]
SPLITS: tuple[SplitName, ...] = ("train", "validation", "test")  # a dataset has the last only with the feature
STORED_SIDES: tuple[SplitName, ...] = ("train", "test", "validation")  # their order in a holdout's rows
TEST = "test"
CODE_STEP = "code"  # whose artifact has the source of a recipe's own functions
ORIGINS = "origins.json"  # the input files, which the indexes name by number
SKIPPED_ROWS = "skipped.jsonl"
TOKENIZER = "tokenizer.json"
TEMPLATE = "chat_template.json"
MASKS = "masks"  # the feature of a dataset whose shards each have a .mask file
DOCUMENTS = "documents.parquet"  # a piece's stored text
UNFINISHED = "unfinished.parquet"  # the rows that a join leaves to the next
JOINED = "joined.parquet"  # where a join's rows lie in its documents
INDEX = "index.parquet"  # of a tokenized piece
IDS = "tokens.ids"  # of a tokenized piece
ROWS = "kept.rows"  # of a holdout
STANDINGS = "standings.parquet"  # of a holdout under take: best, for the same documents
DROPPED = "dropped.parquet"  # of a holdout
PIECES = "pieces.json"  # of a selection
FIELDS = "fields.parquet"  # what keep_fields keeps, of a tokenized piece or of its kept documents
MEASURES = "measures.parquet"  # of a measured piece
SKETCHES = "sketches.parquet"  # of the documents that a group of pieces keeps
BANDS = "bands.rows"  # of a screened piece, in older stores
MODEL = "model.bin"  # behind a score
ITEMS = "items.parquet"  # of a benchmark


class Counts(TypedDict):
    tokens: int
    documents: int


class SideCounts(Counts):
    bytes: int


class ShardCounts(Counts):
    """A shard's counts. Its documents are those that start in it."""

    skip: int  # tokens of its first document that lie in earlier shards


class SplitRecord(Counts):
    shards: list[ShardCounts]
    fingerprint: str
    trained_tokens: NotRequired[int]  # where there are masks


class TokenizerSpec(TypedDict):
    engine: str
    digest: str
    vocab_size: int
    begin: list[int]
    end: list[int]
    special_text: str


class TokenizerRecord(TokenizerSpec):
    name: str
    revision: str | None
    library: str
    chat_template: NotRequired[str]  # its digest


class ExtentSummary(TypedDict):
    """A source, or one of its configs. A hub source's pin adds fields."""

    config: str | None
    tokens: int
    holdout: NotRequired[str]  # in place of its source's `selection`: an artifact with all its pieces upstream
    read: dict[str, SideCounts]


class EditSummary(TypedDict):
    """What one edit did, in all the pieces that were read."""

    edit: str
    documents: int  # that it changed
    characters: int  # that it removed, less those that it added


class ScoreSummary(TypedDict):
    name: str
    sha256: str  # of its model
    accuracy: NotRequired[float]  # under `like`, on examples and documents that it did not see
    examples: NotRequired[int]


class SourceSummary(Counts):
    name: str
    budget: int | None
    validation: Counts
    test: NotRequired[Counts]
    dropped: dict[str, int]
    used_as: str
    reason: str | None
    errors: list[str]
    parts: list[ExtentSummary]
    trained_tokens: NotRequired[int]  # of its training tokens, where the dataset has masks
    left_out: NotRequired[dict[str, int]]  # how many of its conversations lost their reasoning, system or tools
    edits: NotRequired[list[EditSummary]]
    scores: NotRequired[list[ScoreSummary]]
    cut_off: NotRequired[float | None]  # under take: best, the last document's rank_by, on every side
    selection: NotRequired[str]  # its artifact's id. Store format 1 has none


class BenchmarkSummary(TypedDict):
    name: str
    ngram: int
    items: int
    unchecked: int  # items of fewer than five words
    files: list[str]
    artifact: str
    revision: NotRequired[str]  # of a hub data set


class FieldsRecord(TypedDict):
    names: list[str]
    firsts: list[int]  # the first place in each of the dataset's files of fields


class DatasetParams(TypedDict):
    tokenizer_revision: str | None
    fresh_from: list[str]
    recipe: Record
    library: str
    origins: str  # their digest
    sources: list[SourceSummary]
    benchmarks: NotRequired[list[BenchmarkSummary]]
    identified: NotRequired[bool]  # some sides went by texts as they were before extraction or edits


class DatasetResult(TypedDict):
    fingerprint: str
    provenance: str
    dtype: str
    tokenizer: TokenizerRecord
    splits: dict[str, SplitRecord]
    sources: list[SourceSummary]
    fields: NotRequired[FieldsRecord]


DatasetArtifact = Artifact[DatasetParams, DatasetResult]


class OriginSlice(TypedDict):
    kind: str
    digest: str
    first_row: int
    at: list[int] | None
    documents: list[str]  # the artifacts that store its text


class Origin(TypedDict):
    """An input file, or a member of an archive. A remote file's pin adds fields."""

    source: str
    file: str
    path: str
    size: int | None
    lined: bool
    slices: list[OriginSlice]
    revision: NotRequired[str]  # of a hub data set
    below: NotRequired[str]  # its path below its source's root, if its rows use that


class BadRowReport(TypedDict):
    source: str
    file: str
    row: int
    line: int | None
    reason: str


def sources_in(recipe: Record) -> dict[str, Record]:
    """A stored recipe's sources and then its reserves, by name."""
    return {source["name"]: source for source in [*recipe["sources"], *recipe.get("reserves", [])]}


def splits_of(dataset: DatasetArtifact) -> list[SplitName]:
    return [name for name in SPLITS if name in dataset.meta["splits"]]


def shard_name(split: str, number: int) -> str:
    """With `.bin` it names the shard's ids, with `.parquet` its document index, and with `.mask` its mask."""
    return f"{split}-{number:05}"


def split_files(dataset: DatasetArtifact, split: str, suffix: str) -> list[File]:
    count = len(dataset.meta["splits"][split]["shards"])
    return [dataset.files[shard_name(split, number) + suffix] for number in range(count)]


def sketches_name(number: int) -> str:
    return f"sketches-{number:05}.parquet"


def sketch_files(artifact: Artifact) -> list[File]:
    """A dataset's files of sketches, which it has under `near_dedupe`. Only `fresh_from` and `diff` read them."""
    return [file for name, file in artifact.files.items() if name.startswith("sketches-")]


def loaded_files(dataset: Artifact) -> list[File]:
    """All that reading a dataset may need, each once."""
    sketches = set(sketch_files(dataset))
    return [file for file in dict.fromkeys(dataset.files.values()) if file not in sketches]


def read_origins(files: Files, dataset: Artifact) -> list[Origin]:
    origins: list[Origin] = orjson.loads(read_file(files, dataset.files[ORIGINS]))
    return origins


def split_masks(dataset: Artifact, split: str) -> list[File] | None:
    return split_files(dataset, split, ".mask") if MASKS in dataset.features else None


def split_fingerprint(shards: list[File], masks: list[File] | None, hashes_sha256: str, lengths_sha256: str) -> str:
    content = {"shards": [file.sha256 for file in shards], "hashes": hashes_sha256, "lengths": lengths_sha256}
    return json_digest(content if masks is None else content | {"masks": [file.sha256 for file in masks]})


def dataset_fingerprint(tokenizer: Mapping[str, object], dtype: str, splits: dict[str, str]) -> str:
    meaning = {key: tokenizer[key] for key in ("digest", "begin", "end", "special_text")}
    return json_digest({"tokenizer": meaning, "dtype": dtype, "splits": splits})
