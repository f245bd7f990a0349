"""What `search` answers, and what its two ways of searching share. Later releases may add fields, and keep these."""

from dataclasses import dataclass, field
from typing import NamedTuple, TypedDict

import numpy as np

from tokenloom.curation.characters import Flags
from tokenloom.storage.barred import barred_hashes
from tokenloom.storage.contents import Contents, Span
from tokenloom.storage.tables import Columns
from tokenloom.tracing.places import line_of

CONTEXT = 60  # characters of a snippet, on each side of the occurrence


class Match(TypedDict):
    """One occurrence of a phrase."""

    split: str
    source: str
    file: str
    row: int  # from 0
    line: int | None  # from 1, in formats whose rows are lines
    hash: str  # of its document
    start: int  # the token of the split in which it begins
    text: str  # as the document has it
    snippet: str  # the same, with what stands around it in the document


class Search(TypedDict):
    ref: str
    phrase: str
    ignore_case: bool
    count: int  # of all occurrences, listed or not
    counts: dict[str, int]  # the same, for each split that was searched
    barred: int  # documents that were not searched, since they are barred
    matches: list[Match]  # the first occurrences, in the order of the splits and their tokens


class Quote(NamedTuple):
    before: str
    text: str
    after: str


@dataclass
class Findings:
    """What a search has found in a block of ids, in a batch of texts, or in all so far."""

    count: int = 0
    barred: int = 0
    matches: list[Match] = field(default_factory=list)

    def add(self, more: "Findings", limit: int) -> None:
        self.count += more.count
        self.barred += more.barred
        self.matches += more.matches[: limit - len(self.matches)]


class Scope:
    """Which of a version's documents are searched."""

    def __init__(self, dataset: Contents, source: str | None) -> None:
        self._origins = np.array([source in (None, origin["source"]) for origin in dataset.origins], bool)
        self._barred = np.array(barred_hashes(dataset.store), np.uint64)

    def of_source(self, index: Columns) -> Flags:
        chosen: Flags = self._origins[index["origin"]]
        return chosen

    def barred(self, index: Columns) -> Flags:
        return np.isin(index["hash"], self._barred)


def match_at(split: Span, index: Columns, document: int, start: int, quote: Quote) -> Match:
    origin = split.contents().origins[index["origin"][document]]
    row = int(index["row"][document])
    return Match(
        split=split.name,
        source=origin["source"],
        file=origin["file"],
        row=row,
        line=line_of(origin, row),
        hash=f"{int(index['hash'][document]):016x}",
        start=start,
        text=quote.text,
        snippet=quote.before[-CONTEXT:] + quote.text + quote.after[:CONTEXT],
    )
