"""The shapes of the answers. Later releases may add fields, and keep these."""

from typing import Any, Literal, NotRequired, TypedDict

from tokenloom.storage.answers import Summary as Summary
from tokenloom.tracing.answers import Document as Document
from tokenloom.tracing.answers import Measured as Measured
from tokenloom.tracing.answers import Place as Place
from tokenloom.tracing.answers import Row as Row


class Step(TypedDict):
    ref: str
    split: str
    step: int
    rows: list[Row]


class Match(TypedDict):
    """The earlier document of which one is a copy, or the benchmark's item that it overlaps."""

    source: str  # or the benchmark's name
    file: str
    row: int
    line: int | None
    hash: NotRequired[str]
    benchmark: NotRequired[str]
    ref: NotRequired[str]  # its version, under fresh_from or in `joined`


class Failure(TypedDict):
    """What a document's signals fell short of."""

    rule: str  # in SQL
    values: dict[str, float | str | None]  # of the signals in the rule, or under take: best of rank_by


class DroppedRow(Measured):
    ref: str
    source: str
    file: str
    row: int
    line: int | None
    hash: str | None  # None where the row gave no document
    reason: str
    text: NotRequired[str | None]  # None where neither the store nor a local file has it
    fields: NotRequired[dict[str, Any]]
    matches: NotRequired[Match]
    url: NotRequired[str]  # these two, of a page that reached extraction
    record: NotRequired[str]
    fault: NotRequired[str]  # of a bad row
    failed: NotRequired[Failure]  # under language, quality or take: best
    barred: NotRequired[bool]  # then it has no text, fields or signals


class Dropped(TypedDict):
    ref: str
    counts: dict[str, int]  # of all such rows, by reason
    documents: list[DroppedRow]
    warnings: list[str]  # of values that `where` or `order_by` needed, and that gc has freed


class ItemPlace(TypedDict):
    file: str
    row: int
    line: int | None


class OverlapMatch(Place):
    item: ItemPlace


class Overlap(TypedDict):
    ref: str
    items: int
    items_found: int
    items_unchecked: int  # those of fewer than five words
    matches: list[OverlapMatch]  # one for each document and item
    warnings: list[str]  # such as of files that were passed over


class Found(TypedDict):
    hashes: list[str]
    matches: list[Place]
    dropped: list[DroppedRow]  # where a build read it, and left it out
    joined: NotRequired[list[Match]]  # where rows were joined, each version's last document to start before the row


class Stretch(TypedDict):
    text: str
    tokens: int
    trained: bool


class PeekedDocument(Place, Measured):
    stretches: list[Stretch]
    before_edits: NotRequired[str | None]


class Peek(TypedDict):
    ref: str
    documents: list[PeekedDocument]
    warnings: list[str]  # of values that `where` or `order_by` needed, and that gc has freed


class Forgotten(TypedDict):
    hash: str
    by: Literal["words", "hash"]  # whether the bar takes whatever holds most of the text, or only the very text
    documents: list[Match]  # that it takes, of those that the versions read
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


class NearLeak(Leak):
    matches: list[str]  # for each of those hashes, that of a near-copy that was trained on


class Diff(TypedDict):
    a: str
    b: str
    same_content: bool
    recipe: list[Change]
    tokenizer: list[Change]
    sources: list[SourceDiff]
    leaks: list[Leak]
    near_leaks: list[NearLeak] | None  # None if they could not be looked for
    without_sketches: list[str]  # the versions that are the reason
    trained: list[Change]  # each source's trained tokens where they differ, if either version has masks
    dropped: list[Change]  # the rows that each source lost for each reason, where that differs


class FlowRun(TypedDict):
    id: str
    name: str


class Run(TypedDict):
    """The run that made an artifact. Only its id is known once its record is gone."""

    id: str
    flow_run: FlowRun | None  # Prefect's, if a server recorded it
    host: NotRequired[str]
    started: NotRequired[str]


class Node(TypedDict):
    id: str
    kind: str  # version, file, or a step's name
    inputs: list[str]
    source: str | None  # the first of `sources`
    sources: list[str]  # a file or a piece may serve several
    params: dict[str, Any]  # each step's own
    counts: dict[str, int]
    libraries: dict[str, str]
    created: str | None
    run: Run | None


class Graph(TypedDict):
    ref: str
    nodes: list[Node]  # the version first


class Dependent(TypedDict):
    ref: str
    through: str  # a file, an artifact, or "fresh_from <ref>"
    used_as: NotRequired[str]  # of a file that is no source's


class Dependents(TypedDict):
    of: str
    versions: list[Dependent]


class Lengths(TypedDict):
    """The lengths of the training documents, in tokens, as the split holds them."""

    mean: float
    quantiles: dict[str, int]  # min, p10, p25, p50, p75, p90, p99, max
    histogram: list[dict[str, int]]  # from, to (both included) and documents; each bin is twice as wide as the last


class Duplicates(TypedDict):
    dropped: int  # by dedupe
    near_dropped: int  # by near_dedupe
    distinct: int  # different texts in train
    copies: int  # training documents beyond the first of each text, a source's repeats included


class Share(TypedDict):
    name: str
    asked_tokens: int | None  # None takes all, or stands for a reserve
    asked_share: float | None  # None unless every training source has a budget
    tokens: int
    share: float
    bytes_per_token: float | None
    lengths: Lengths


class Sample(Document):
    characters: int  # of the whole text; `text` is its beginning


class Stage(TypedDict):
    reason: str
    dropped: int
    left: int


class Funnel(TypedDict):
    rows: int  # that were read
    stages: list[Stage]  # in the order in which they apply
    documents: int  # that were kept, each once


class Spread(TypedDict):
    """How one signal is spread in one source, over kept and dropped documents alike."""

    source: str
    name: str
    documents: int  # that have a value: all that were measured, or some from all over the source
    sampled: bool  # whether those are only some
    deciles: list[float]  # nine values, at or below which lie 10% to 90% of them. Text has none


class Signal(Spread):
    thresholds: list[float]
    histogram: list[dict[str, Any]]  # from, to (for text, value) and documents; and tail, outside the even bins


class Quote(TypedDict):
    file: str
    row: int
    line: int | None
    hash: str
    value: float
    text: str | None  # its beginning. None where neither the store nor a local file has it
    characters: int  # of the whole text


class Threshold(TypedDict):
    """A number at which a rule parts documents, and the nearest on each side."""

    source: str
    signal: str  # or, under take: best, rank_by
    threshold: float
    reason: str  # of those that fall short
    passed: Quote | None  # it is trained on, unless `take` then left it out
    failed: Quote | None


class Card(Summary):
    """The summary that `build --json` prints, and what the indexes add to it."""

    mixture: list[Share]
    dropped: dict[str, int]
    funnel: Funnel
    signals: list[Signal]  # those in use, and the recipe's own
    other_signals: list[Spread]  # the built-in ones that were measured and that no rule uses
    thresholds: list[Threshold]
    duplicates: Duplicates
    lengths: Lengths
    bytes_per_token: float | None  # None where the sources hold ids and no text
    samples: list[Sample]
