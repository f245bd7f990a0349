"""The second stage: for a range of keys, who had each first, and so which documents must go."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tokenloom.curation.minhash import Likeness
from tokenloom.steps import search
from tokenloom.steps.search import runs
from tokenloom.steps.search.keys import NO_SIDE, Holder, Kind, entry_type
from tokenloom.steps.search.runs import KeyRange, Run, Shard
from tokenloom.steps.search.verdicts import FINDING, Finding, best, findings
from tokenloom.steps.step import Job
from tokenloom.storage.artifacts import Draft
from tokenloom.storage.rows import Rows
from tokenloom.storage.store import Record


class Rule(NamedTuple):
    dedupe: bool
    near: Likeness | None
    validation_only: bool  # of the source that is searched

    def key(self) -> Record:
        near = self.near and [*self.near.banding, self.near.least]
        return {"dedupe": self.dedupe, "near": near, "validation_only": self.validation_only}


def job(own: Sequence[Run], earlier: Sequence[Run], keys: KeyRange, rule: Rule) -> Job[Record, Record]:
    """The job for one range of keys. It writes its findings as a run whose keys are the documents' places."""
    own_inputs, own_shards = runs.shards_of(own, keys)
    earlier_inputs, earlier_shards = runs.shards_of(earlier, keys)
    params = {"keys": list(keys), "own": len(own_inputs), **rule.key()}
    work = partial(_work, own_shards, earlier_shards, keys, rule)
    return search.job("firsts", params, [*own_inputs, *earlier_inputs], work)


def _work(own: list[list[Shard]], earlier: list[list[Shard]], keys: KeyRange, rule: Rule, draft: Draft) -> Record:
    files, kind = draft.store.files, entry_type(rule.near)
    found = []
    carried = np.empty(0, kind)  # the first holders of a key that goes on in the next chunk
    for chunk in filter(len, runs.scan(files, own, keys, kind)):
        entries = runs.joined([carried, chunk], kind) if len(carried) else chunk
        before = runs.probe(files, earlier, entries["key"][runs.starts_a_key(entries["key"])], kind)

        # Most keys have one holder, and need no more thought.
        alone = runs.starts_a_key(entries["key"])
        alone[:-1] &= alone[1:].copy()
        alone[entries["key"].searchsorted(before["key"])] = False
        shared = entries.compress(~alone)

        judged = [*_by_text(_of(shared, Kind.TEXT), _of(before, Kind.TEXT), rule)]
        if rule.near:
            judged += _by_band(_of(shared, Kind.BAND), _of(before, Kind.BAND), rule.near)
        found.append(best(runs.joined(judged, FINDING)))
        carried = _first_of_last_key(entries)
    return runs.write(draft, [best(runs.joined(found, FINDING))])


def _by_text(own: Rows, before: Rows, rule: Rule) -> Iterator[Rows]:
    """The findings that go by documents' hashes."""

    def found(finding: Finding, which: NDArray[np.bool_]) -> Rows:
        return findings(finding, own["place"][which], own["hash"][which])

    def held_by(*holders: Holder) -> NDArray[np.bool_]:
        return _first_holders(own, _held_by(before, *holders))[0]

    yield found(Finding.TRAINED_ON, held_by(Holder.TRAINED))
    if not rule.validation_only:
        yield found(Finding.VALIDATION_COPY, held_by(Holder.VALIDATION_ONLY))
    if rule.dedupe:
        repeated = ~runs.starts_a_key(own["key"])
        yield found(Finding.COPY, repeated | held_by(Holder.VALIDATION_ONLY, Holder.SETTLED))

    # A text's side is the one on which an earlier version held it out, or else the first on which it turned up.
    first_sides = own["side"].copy()
    for holders in (own, _held_by(before, Holder.SETTLED), _held_by(before, Holder.HELD_OUT)):
        held, firsts = _first_holders(own, holders.compress(holders["side"] != NO_SIDE))
        first_sides[held] = firsts["side"]
    yield found(Finding.OTHER_SIDE, (own["side"] != NO_SIDE) & (own["side"] != first_sides))


def _by_band(own: Rows, before: Rows, near: Likeness) -> Iterator[Rows]:
    """The findings that go by the bands of their sketches.

    A band only names a candidate. Texts that share a menu or a licence share bands too, so the sketches decide.
    """

    def found(finding: Finding, candidates: Rows, firsts: Rows) -> Rows:
        alike = near.holds(candidates["sketch"], firsts["sketch"])
        return findings(finding, candidates["place"][alike], firsts["hash"][alike])

    held, firsts = _first_holders(own, _held_by(before, Holder.TRAINED))
    yield found(Finding.NEARLY_TRAINED_ON, own.compress(held), firsts)

    held, firsts = _first_holders(own, _held_by(before, Holder.SETTLED))
    yield found(Finding.NEAR_COPY, own.compress(held), firsts)
    repeats = own.compress(~held & ~runs.starts_a_key(own["key"]))
    yield found(Finding.NEAR_COPY, repeats, _first_holders(repeats, own)[1])

    held, firsts = _first_holders(own, _held_by(before, Holder.HELD_OUT))
    candidates = own.compress(held)
    astray = (candidates["side"] != NO_SIDE) & (candidates["side"] != firsts["side"])
    yield found(Finding.OTHER_SIDE, candidates.compress(astray), firsts.compress(astray))


def _of(entries: Rows, kind: Kind) -> Rows:
    return entries.compress(entries["kind"] == kind)


def _held_by(entries: Rows, *holders: Holder) -> Rows:
    return entries.compress(np.isin(entries["holder"], holders))


def _first_holders(own: Rows, holders: Rows) -> tuple[NDArray[np.bool_], Rows]:
    """Which entries have a key that is among the holders', and for each of those the first with it."""
    if not len(holders):
        return np.zeros(len(own), np.bool_), holders
    at = np.minimum(holders["key"].searchsorted(own["key"]), len(holders) - 1)
    held = holders["key"][at] == own["key"]
    return held, holders.take(at[held])


def _first_of_last_key(entries: Rows) -> Rows:
    """All that the later entries of the last key are compared with: the first of each kind, with a side and without."""
    last = entries[entries["key"].searchsorted(entries["key"][-1]) :]
    _, firsts = np.unique(2 * last["kind"] + (last["side"] == NO_SIDE), return_index=True)
    return last.take(np.sort(firsts))
