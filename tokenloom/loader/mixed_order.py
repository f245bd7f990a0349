"""A mixture's training order, from a sample to a part and one of its sequences, and what of it binds a resumed run."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from tokenloom.dataset import Split, span_of
from tokenloom.errors import ResumeError, UsageError
from tokenloom.hashing import json_digest
from tokenloom.loader.mixture import Mixture, max_epochs_of, stages_of
from tokenloom.loader.order import MIXED_STATE_FORMAT, SETTINGS, Order, check_state
from tokenloom.loader.schedule import Schedule, Shares
from tokenloom.loader.shuffles import epoch_keys, feistel_permutation
from tokenloom.loader.unseen import Unseen
from tokenloom.randomness import derive_key
from tokenloom.storage.contents import Span
from tokenloom.storage.shards import Numbers


@dataclass(frozen=True)
class MixedOrder:
    """A schedule that gives each sample to a part, and an `Order` for each part."""

    names: list[str]
    spans: list[Span]
    stages: Mapping[int, Shares]  # none for an evaluation, which takes part after part
    max_epochs: Mapping[str, Fraction]
    seq_len: int
    seed: int
    shuffle: str
    windows: str
    within_shards: bool
    keep_unlabelled: frozenset[str] = frozenset()  # the parts whose orders do

    @cached_property
    def parts(self) -> list[Order]:
        """The parts' orders. Each has a seed from its name, so that two of one size do not go in step."""
        found = []
        for name, span in zip(self.names, self.spans, strict=True):
            try:
                seed = derive_key("part", self.seed, name) >> 1
                keeps = name in self.keep_unlabelled
                found.append(Order(span, self.seq_len, seed, self.shuffle, self.windows, self.within_shards, keeps))
            except UsageError as error:
                raise UsageError(f'part "{name}": {error}') from None
        return found

    @property
    def count(self) -> int:
        return sum(part.count for part in self.parts)

    @cached_property
    def _schedule(self) -> Schedule:
        return Schedule(self.names, self.stages)

    def draw(self, samples: Numbers) -> tuple[Numbers, Numbers]:
        """Each sample's part, and its sequence there."""
        counts = np.array([part.count for part in self.parts])
        if not self.stages:
            positions = samples % self.count
            ends = np.cumsum(counts)
            parts = ends.searchsorted(positions, "right")
            return parts, positions - (ends - counts)[parts]
        parts, turns = self._schedule.draw(samples)
        groups = by_part(parts)
        sequences = np.empty_like(samples)
        if self.shuffle == "feistel" and groups:  # all parts in one call, whose cost is mostly for its rounds
            epochs, positions = np.divmod(turns, counts[parts])
            keys = np.concatenate([epoch_keys(self.parts[part].seed, epochs[own]) for part, own in groups])
            order = np.concatenate([own for _, own in groups])
            sequences[order] = feistel_permutation(counts[parts[order]], keys, positions[order])
        else:
            for part, own in groups:
                sequences[own] = self.parts[part].sequences(turns[own])
        return parts, sequences

    @cached_property
    def _first_to_run_out(self) -> tuple[int, str] | None:
        """The first sample that would take a part past its max_epochs, and that part's name."""
        found = []
        for number, name in enumerate(self.names):
            if name in self.max_epochs:
                most = int(self.max_epochs[name] * self.parts[number].count)
                if (sample := self._schedule.runs_out_at(number, most)) is not None:
                    found.append((sample, name))
        return min(found, default=None)

    def refuse_beyond(self, samples: int) -> None:
        if self._first_to_run_out and samples > self._first_to_run_out[0]:
            sample, name = self._first_to_run_out
            raise UsageError(
                f'part "{name}" runs out at sample {sample:,}, after max_epochs {float(self.max_epochs[name]):g}: '
                "lower its weight, raise max_epochs, or end the run there (mix.plan tells beforehand)"
            )

    def for_evaluation(self) -> "MixedOrder":
        return replace(self, stages={}, max_epochs={}, shuffle="none", seed=0, keep_unlabelled=frozenset())

    def as_saved(self, state: dict[str, Any]) -> "MixedOrder":
        """This order, with each part's packed rows as the state had them."""
        check_state(state, mixed=True)
        saved = state["parts"] if isinstance(state["parts"], dict) else {}
        parts = [(name, part) for name, part in zip(self.names, self.parts, strict=True) if name in saved]
        keep = frozenset(name for name, part in parts if part.as_saved(saved[name]).keeps_unlabelled)
        return self if keep == self.keep_unlabelled else replace(self, keep_unlabelled=keep)

    @cached_property
    def description(self) -> str:
        parts = ", ".join(
            f"{name}: {span.num_tokens:,} tokens" for name, span in zip(self.names, self.spans, strict=True)
        )
        settings = ", ".join(f"{name} {getattr(self, name)}" for name in SETTINGS)
        settings += ", with rows that have no label" * bool(self.keep_unlabelled)
        return f"a mixture of {parts} ({settings}, stages {json_digest(_written(self.stages))[:8]})"

    @cached_property
    def identity(self) -> dict[str, Any]:
        """The order's part of a saved state. A part's ref and store bind nothing: they let `explain` find it."""
        parts = {
            name: _address(part.split) | {"order": part.identity["order"]}
            for name, part in zip(self.names, self.parts, strict=True)
        }
        settings = {name: getattr(self, name) for name in SETTINGS}
        return {"format": MIXED_STATE_FORMAT, "parts": parts, "stages": _written(self.stages)} | settings

    def position(self, state: dict[str, Any]) -> int:
        """The samples consumed, if this order would have given the same ones. What comes later may differ."""
        check_state(state, mixed=True)
        for name in SETTINGS:
            _same(name, state[name], getattr(self, name))
        samples = int(state["samples"])
        saved = {first: shares for first, shares in _read(state).items() if first < samples}
        ours = {first: shares for first, shares in self.stages.items() if first < samples}
        for first in sorted({*saved, *ours}):
            if saved.get(first) != ours.get(first):
                was = _shown(saved, first)
                now = _shown(ours, first)
                raise ResumeError(
                    f"cannot resume at sample {samples:,}: from sample {first:,} the state's run had {was}, "
                    f"and this mixture has {now}. Only stages from sample {samples:,} on may differ"
                )
        used = {name for shares in saved.values() for name in shares}
        if samples and not saved:  # an evaluation's order, which takes every part
            _same("the parts", list(state["parts"]), self.names)
            used = set(self.names)
        for name in sorted(used):
            for key in ("data", "order"):
                _same(f'part "{name}" having {key}', state["parts"][name][key], self.identity["parts"][name][key])
        return samples

    @classmethod
    def of_state(cls, state: dict[str, Any], find: Callable[[str, dict[str, Any]], Span]) -> "MixedOrder":
        check_state(state, mixed=True)
        spans = [find(name, part) for name, part in state["parts"].items()]
        order = cls(list(state["parts"]), spans, _read(state), {}, **{name: state[name] for name in SETTINGS})
        order = order.as_saved(state)
        order.position(state)
        return order


AnyOrder = Order | MixedOrder


def order_of(data: Split | Mixture, seq_len: int, seed: int, shuffle: str | bool, windows: str) -> AnyOrder:
    """The order that a loader's arguments ask for."""
    if isinstance(shuffle, bool):
        shuffle = "feistel" if shuffle else "none"
    within_shards = shuffle == "affine"
    if isinstance(data, Split):
        return Order(span_of(data), seq_len, seed, shuffle, windows, within_shards)
    if not isinstance(data, Mixture):
        raise UsageError(f"the loader reads a split, such as data.train, or a Mixture, not a {type(data).__name__}")
    spans = [span_of(part) for part in data.parts.values()]
    stages = stages_of(data)
    limits = max_epochs_of(data)
    return MixedOrder(list(data.parts), spans, stages, limits, seq_len, seed, shuffle, windows, within_shards)


def by_part(parts: Numbers) -> list[tuple[int, Numbers]]:
    """Each part that occurs, and where."""
    sizes = np.bincount(parts)
    order = np.argsort(parts.astype(np.min_scalar_type(len(sizes))), kind="stable")  # narrow, so it is a radix sort
    return [(part, own) for part, own in enumerate(np.split(order, np.cumsum(sizes)[:-1])) if len(own)]


def _address(span: Span) -> dict[str, Any]:
    """What a saved state says of a part, so that it can be found again."""
    address: dict[str, Any] = {"split": span.name, "data": span.fingerprint}
    if span.owner:
        address |= {"ref": span.owner.ref, "store": span.owner.store.files.describe()}
    if isinstance(span, Unseen):
        address["without"] = [_address(each) for each in span.trained]
    return address


def _same(what: str, saved: object, now: object) -> None:
    if saved != now:
        raise ResumeError(f"cannot resume: the state was saved with {what} {saved}, and this loader has {now}")


def _written(stages: Mapping[int, Shares]) -> list[Any]:
    """The stages as JSON, for a saved state."""
    return [[first, {name: str(share) for name, share in shares.items()}] for first, shares in stages.items()]


def _read(state: dict[str, Any]) -> dict[int, Shares]:
    """The stages of a saved state."""
    try:
        stages = {int(first): {name: Fraction(n) for name, n in shares.items()} for first, shares in state["stages"]}
        if all(state["parts"][name]["data"] for shares in stages.values() for name in shares):
            return dict(stages)
    except (AttributeError, KeyError, TypeError, ValueError):
        pass
    raise ResumeError("this is not a loader's state: its stages cannot be read")


def _shown(stages: Mapping[int, Shares], sample: int) -> str:
    """The shares at a sample, for a message."""
    if not stages:
        return "an evaluation's order"
    shares = stages[max(first for first in stages if first <= sample)]
    return ", ".join(f"{name} {float(share):.6g}" for name, share in shares.items())
