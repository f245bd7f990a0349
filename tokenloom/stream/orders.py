"""The order of a stream's items."""

import itertools
import pickle
import random
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import xxhash

from tokenloom.errors import SourceError, UsageError, at_least

T = TypeVar("T")

_END: Any = object()
_COMPARED = 256  # items, at the start of the first two passes


def round_robin(*sources: Iterable[T], restart: bool = False) -> Iterator[T]:
    """One item from each source in turn, each item once.

    With `restart`, a source that runs out starts again, until every one has been read through. A source that can be
    iterated only once is then kept in memory.
    """
    if not sources:
        raise UsageError("round_robin needs at least one source")

    def turns() -> Iterator[T]:
        active = {number: _passes(source, number, restart) for number, source in enumerate(sources)}
        unfinished = set(active)
        while True:
            for number, items in list(active.items()):
                item, last = next(items)
                yield item
                if last:
                    unfinished.discard(number)
                    if not unfinished:
                        return
                    if not restart:
                        del active[number]

    return turns()


def _passes(source: Iterable[T], number: int, restart: bool) -> Iterator[tuple[T, bool]]:
    """Each item, and whether it ends a pass."""
    while True:
        items = iter(source)
        if restart and items is source:
            items, source = itertools.tee(items)
        if (item := next(items, _END)) is _END:
            raise SourceError(f"source {number} of round_robin is empty")
        for following in items:
            yield item, False
            item = following
        yield item, True


def shuffle(items: Iterable[T], buffer_size: int, seed: int = 0) -> Iterator[T]:
    """A shuffle in bounded memory: each new item takes the place of a random one in the buffer."""
    at_least(0, buffer_size=buffer_size, seed=seed)

    def shuffled() -> Iterator[T]:
        generator, rest = random.Random(int(seed)), iter(items)
        slots = list(itertools.islice(rest, buffer_size))
        for item in rest:
            slot = _below(generator, buffer_size)
            yield slots[slot]
            slots[slot] = item
        for last in range(len(slots) - 1, 0, -1):
            slot = _below(generator, last + 1)
            slots[last], slots[slot] = slots[slot], slots[last]
        yield from slots

    return shuffled() if buffer_size > 1 else iter(items)


def _below(generator: random.Random, count: int) -> int:
    """A random number below `count`.

    It comes from the Mersenne Twister's raw bits, because Python may change how `randrange` and `shuffle` use them.
    """
    while (value := generator.getrandbits(int(count).bit_length())) >= count:
        pass
    return value


def endless(one_pass: Callable[[int], Iterable[T]], seed: int = 0) -> Iterator[T]:
    """`one_pass(seed)`, then `one_pass(seed + 1)`, and so on. Nothing is carried from one pass to the next."""
    at_least(0, seed=seed)

    def passes() -> Iterator[T]:
        starts: list[list[bytes | None]] = [[], []]
        for number in itertools.count():
            count = 0
            for count, item in enumerate(one_pass(seed + number), 1):
                if number < len(starts) and count <= _COMPARED:
                    starts[number].append(_digest(item))
                yield item
            if not count:
                raise SourceError(
                    f"pass {number} gave nothing: the data is too short for a batch, or can be read only once"
                )
            if number == 1 and starts[0] == starts[1] and None not in starts[0]:
                warnings.warn("the passes begin identically: give the seed to shuffle to change them", stacklevel=2)

    return passes()


def _digest(item: object) -> bytes | None:
    """Items are arrays, rows or tuples of them, which `==` cannot compare."""
    try:
        return xxhash.xxh3_128_digest(pickle.dumps(item))
    except (pickle.PicklingError, TypeError, AttributeError):
        return None
