"""The shapes of the answers. Later releases may add fields, and keep these."""

from typing import Any, Literal, TypedDict


class Place(TypedDict):
    """A document within a split."""

    ref: str
    split: str
    start: int
    length: int
    cut: bool
    hash: str
    source: str
    file: str
    row: int  # from 0
    line: int | None  # from 1, in formats whose rows are lines


class Document(Place):
    text: str  # all of it, even where the split holds a cut of it
    text_from: Literal["download", "joined rows", "original file", "decoded ids"]


class Row(TypedDict):
    """One sequence of a batch: the tokens [start, end), and the documents that they come from."""

    rank: int
    sequence: int
    start: int
    end: int
    documents: list[Document]


class Step(TypedDict):
    ref: str
    split: str
    step: int
    rows: list[Row]


class Found(TypedDict):
    hashes: list[str]
    matches: list[Place]


class Forgotten(TypedDict):
    hash: str
    versions: list[str]
    intermediates: list[str]
    to_remove: list[str]  # commands


class Change(TypedDict):
    key: str
    a: Any
    b: Any


class Amount(TypedDict):
    documents: int
    tokens: int


class SourceDiff(TypedDict):
    name: str
    split: str
    added: Amount
    removed: Amount
    shared: Amount  # as B holds them


class Leak(TypedDict):
    trained_in: str
    held_out_in: str
    documents: int
    hashes: list[str]  # the first thousand


class Diff(TypedDict):
    a: str
    b: str
    same_content: bool
    recipe: list[Change]
    tokenizer: list[Change]
    sources: list[SourceDiff]
    leaks: list[Leak]


class Node(TypedDict):
    id: str
    kind: str  # version, file, or a step's name
    inputs: list[str]
    source: str | None  # the first of `sources`
    sources: list[str]  # a file or a piece may serve several
    params: dict[str, Any]
    counts: dict[str, int]
    libraries: dict[str, str]
    created: str | None
    run: dict[str, Any] | None  # id, host, started, and flow_run: Prefect's id and name, if a server recorded it


class Graph(TypedDict):
    ref: str
    nodes: list[Node]  # the version first


class Dependent(TypedDict):
    ref: str
    through: str  # a file, an artifact, or "fresh_from <ref>"


class Dependents(TypedDict):
    of: str
    versions: list[Dependent]


class Lengths(TypedDict):
    """Of the training documents, in tokens, as the split holds them."""

    mean: float
    quantiles: dict[str, int]  # min, p10, p25, p50, p75, p90, p99, max
    histogram: list[dict[str, int]]  # from, to (both included) and documents; each bin is twice as wide as the last


class Duplicates(TypedDict):
    dropped: int  # by dedupe
    distinct: int  # different texts in train
    copies: int  # training documents beyond the first of each text, a source's repeats included


class Share(TypedDict):
    name: str
    asked_tokens: int | None  # None takes all, or stands for a reserve
    asked_share: float | None  # None unless every training source has a budget
    tokens: int
    share: float
    bytes_per_token: float | None


class Sample(Document):
    characters: int  # of the whole text; `text` is its beginning


class Card(TypedDict):
    """The summary that `build --json` prints, and from `mixture` on what the indexes add to it."""

    ref: str
    fingerprint: str
    dtype: str
    created: str
    store: str
    tokenizer: dict[str, Any]
    splits: dict[str, dict[str, Any]]
    sources: list[dict[str, Any]]
    skipped_rows: str | None
    recipe: dict[str, Any]
    mixture: list[Share]
    dropped: dict[str, int]
    duplicates: Duplicates
    lengths: Lengths
    bytes_per_token: float | None  # None where the sources hold ids and no text
    samples: list[Sample]
