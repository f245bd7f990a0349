"""The search for copies, as the graph sees it: look up a wave of pieces, and settle those that are kept.

`steps/search/` has the jobs. What came before is held as a few sorted runs, which are made only if a search needs them.
"""

import copy
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

from tokenloom.curation.minhash import SIZE, Likeness
from tokenloom.hashing import Sides, json_digest
from tokenloom.recipe.model import Recipe, Source
from tokenloom.steps.fresh import Freshness
from tokenloom.steps.search import firsts, keys, runs, verdicts
from tokenloom.steps.search.keys import Holder, Piece, SettledPiece
from tokenloom.steps.search.runs import ALL_KEYS, KeyRange, Run
from tokenloom.steps.search.verdicts import Verdicts
from tokenloom.steps.step import Job
from tokenloom.storage.artifacts import Artifact, lookup
from tokenloom.storage.layout import SplitName
from tokenloom.tasks.runner import Runner

Jobs = Sequence[Job[Any, Any]]
Make = Callable[[Jobs], list[Artifact]]

_GROWTH = 4  # each run of earlier keys is more than so many times the size of all that follow it
_FOUND_RUNS = 4  # findings are few, so it is cheaper to merge them than for each group to read each range's
_INDEX_BYTES = 12  # the least that a document takes in a shard's index: its hash and its checksum
_SKETCH_BYTES = 4 * SIZE


def likeness_of(recipe: Recipe) -> Likeness | None:
    near = recipe.near_dedupe
    if not near:
        return None
    return Likeness.of(None if near is True else near.threshold)


@dataclass
class _Batch:
    """Holders of keys that were added together."""

    digest: str  # of it and of all the batches before it
    jobs: Jobs  # that write its keys
    runs: list[Run] | None = None  # of it and of all before it, once a search has needed them
    lock: threading.Lock = field(default_factory=threading.Lock)


class _Earlier(NamedTuple):
    """The holders of keys so far, in the order in which they came."""

    kind: Any  # of their entries
    batches: tuple[_Batch, ...] = ()

    @property
    def digest(self) -> str:
        return self.batches[-1].digest if self.batches else ""

    def plus(self, jobs: Jobs) -> "_Earlier":
        if not jobs:
            return self
        batch = _Batch(json_digest([self.digest, [job.id for job in jobs]]), jobs)
        return _Earlier(self.kind, (*self.batches, batch))

    def runs(self, make: Make) -> list[Run]:
        found: list[Run] = []
        for batch in self.batches:
            with batch.lock:  # sources that do not depend on each other are read at the same time
                if batch.runs is None:
                    added = _merged(make, [Run([each]) for each in make(batch.jobs)], 1, self.kind)
                    batch.runs = _stacked(make, [*found, *added], self.kind)
            found = batch.runs
        return found


class Search:
    """Knows who has had which keys so far: the `fresh_from` versions, and then whatever is settled."""

    def __init__(self, run: Runner, recipe: Recipe, fresh: Freshness, *, identified: bool) -> None:
        self._grouped = identified or bool(recipe.holdout.by)  # a text's own hash may not be what decides its side
        self._run, self._recipe, self._near = run, recipe, likeness_of(recipe)
        self._holders = _Earlier(keys.entry_type(self._near)).plus(_version_jobs(fresh, self._near))
        self._values = _Earlier(keys.ENTRY)  # of `holdout.by`, in validation-only sources

    @property
    def in_turn(self) -> bool:
        """Whether any source's documents depend on those of the sources before it, and not only on validation's."""
        return bool(self._recipe.dedupe or self._near or self._grouped)

    def branch(self) -> Self:
        """A search that starts from the same holders. What it settles does not show here."""
        return copy.copy(self)

    def settle(self, source: Source, pieces: Sequence[SettledPiece]) -> None:
        """Let these pieces' documents come before all that are looked up from now on."""
        if not (self.in_turn or source.validation_only):
            return
        holder = Holder.VALIDATION_ONLY if source.validation_only else Holder.SETTLED
        groups = keys.grouped(pieces, partial(keys.most_entries, near=self._near))
        jobs = [keys.settled_job(group, holder, self._near, dedupe=self._recipe.dedupe) for group in groups]
        self._holders = self._holders.plus(jobs)
        if source.validation_only and self._grouped:
            self._values = self._values.plus([keys.values_job(group) for group in groups])

    def look(self, source: Source, pieces: Sequence[Piece], title: str = "") -> list[Verdicts]:
        """For each piece of a wave, which of its documents must go because another had a key of theirs first."""
        if not (self.in_turn or self._holders.batches):
            return [Verdicts() for _ in pieces]
        make = partial(self._run.make_all, title=title or source.name, source=source.name)
        holdout = self._recipe.holdout
        sides = None if source.validation_only else Sides.of(holdout.fraction, holdout.test_fraction)
        rule = firsts.Rule(self._recipe.dedupe, self._near, source.validation_only)
        groups = keys.grouped(pieces, partial(keys.most_entries, near=self._near))

        inputs = keys.inputs_of(pieces)
        before = [self._holders.digest, self._values.digest]
        wave = json_digest([rule.key(), sides and list(sides), before, [each.digest for each in inputs]])
        jobs = [verdicts.job(wave, number, group) for number, group in enumerate(groups)]
        if any(map(self._run.made, inputs)) or not self._are_stored(jobs):
            values = self._values.runs(make) if sides else []
            own = make([keys.own_job(number, group, sides, self._near, values) for number, group in enumerate(groups)])
            found = self._find(make, own, rule)
            jobs = [verdicts.job(wave, number, group, own[number], found) for number, group in enumerate(groups)]
        return [each for artifact in make(jobs) for each in verdicts.of_pieces(artifact)]

    def _are_stored(self, jobs: Jobs) -> bool:
        store = self._run.store
        return all(store.files.each(lambda job: lookup(store, job.id), jobs))

    def _find(self, make: Make, groups: list[Artifact], rule: firsts.Rule) -> list[Run]:
        """From each group's keys to the findings, sorted by place."""
        earlier = self._holders.runs(make)
        own = _merged(make, [Run([each]) for each in groups], runs.FAN_IN, self._holders.kind)

        # Earlier keys only pass through a job, and only the blocks that its own keys fall in.
        own_size = sum(run.size for run in own)
        read_size = sum(min(run.size, own_size * runs.BLOCK) for run in earlier)
        ranges = runs.ranges_for(own_size + read_size // 4)
        found = make([firsts.job(own, earlier, each, rule) for each in ranges])

        places = verdicts.places_of(0, len(groups))
        return _merged(make, [Run([each], [places]) for each in found], _FOUND_RUNS, verdicts.FINDING, places)


def _version_jobs(fresh: Freshness, near: Likeness | None) -> Jobs:
    """The keys of what the `fresh_from` versions trained on and held out."""
    train: SplitName = "train"
    indexes = [*((train, file) for file in fresh.indexes), *reversed(fresh.held_out)]
    index_groups = keys.grouped(indexes, lambda pair: pair[1].size // _INDEX_BYTES)
    jobs = [keys.version_texts_job(group, near) for group in index_groups]
    if near:
        sketch_groups = keys.grouped(fresh.sketches, lambda file: file.size // _SKETCH_BYTES * near.bands)
        jobs += [keys.version_bands_job(group, near) for group in sketch_groups]
    return jobs


def _merged(make: Make, many: list[Run], most: int, kind: Any, span: KeyRange = ALL_KEYS) -> list[Run]:
    """The same entries in the same order, in no more than so many runs."""
    many = [run for run in many if run.size]
    while len(many) > most:
        count = -(-len(many) // runs.FAN_IN)
        sets = [many[len(many) * number // count : len(many) * (number + 1) // count] for number in range(count)]
        ranges = [runs.ranges_for(sum(run.size for run in each), span) for each in sets]
        jobs = [runs.merge_job(each, part, kind) for each, parts in zip(sets, ranges, strict=True) for part in parts]
        shards = iter(make(jobs))
        many = [Run([next(shards) for _ in parts], parts) for parts in ranges]
    return many


def _stacked(make: Make, many: list[Run], kind: Any) -> list[Run]:
    """Merge the last runs until they are much smaller than the one before, so that there are few of any number."""
    start, size = len(many), 0
    while start and (not size or many[start - 1].size <= _GROWTH * size):
        start -= 1
        size += many[start].size
    return [*many[:start], *_merged(make, many[start:], 1, kind)]
