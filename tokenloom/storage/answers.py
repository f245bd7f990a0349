"""What the store's own operations answer, and `--json` prints. Later releases may add fields, and keep these."""

from typing import NotRequired, TypedDict

from tokenloom.storage.layout import BenchmarkSummary, Counts, SourceSummary, TokenizerRecord
from tokenloom.storage.store import Record


class SplitSummary(Counts):
    shards: int
    fingerprint: str
    trained_tokens: int  # all of them, unless the dataset has masks


class Summary(TypedDict):
    ref: str
    fingerprint: str
    dtype: str
    created: str
    store: str
    tokenizer: TokenizerRecord
    splits: dict[str, SplitSummary]
    sources: list[SourceSummary]
    skipped_rows: str | None  # where their report is
    recipe: Record
    benchmarks: list[BenchmarkSummary]


class Verdict(TypedDict):
    ref: str
    ok: bool
    files: int
    bytes: int
    problems: list[str]


class Collected(TypedDict):
    deleted: bool  # false for a dry run
    versions: list[str]
    artifacts: int
    files: int
    bytes: int
    bytes_by_step: dict[str, int]
    kept_bytes: int


class Copied(TypedDict):
    ref: str  # in the other store
    source_ref: str
    store: str
    fingerprint: str
    published: bool  # false if it was there already
    files: int  # that were sent this time
    bytes: int
    barred: list[str]  # the hashes of the forgotten documents whose bars went with it


class Pulled(TypedDict):
    """With `--release`, it has only `ref` and `released`."""

    ref: str
    files: NotRequired[int]
    bytes: NotRequired[int]
    cache: NotRequired[str]
    released: NotRequired[bool]
