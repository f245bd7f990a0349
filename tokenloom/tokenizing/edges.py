"""Where a text's parts lie among its ids, for any tokenizer: where the ids of the text up to an edge first differ.

Only the text since a nearby anchor is encoded for each edge, so the work grows as the text does.
"""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[Any]
Encode = Callable[[list[str]], list[Ids]]
Decode = Callable[[list[int]], str]

_AT_ONCE = 8  # edges, which share an anchor
_LEAD = 256  # characters that are encoded before an anchor, since a tokenizer treats the start of a text apart


class _Anchor(NamedTuple):
    """A place where a token is known to begin."""

    character: int
    token: int


def edges_by_prefixes(parts: Sequence[str], ids: Ids, encode: Encode, decode: Decode) -> list[int]:
    """The first token of every second part, and the one after its last."""
    text = "".join(parts)
    cuts = list(accumulate(map(len, parts)))[: len(parts) // 2 * 2]
    anchor, edges = _Anchor(0, 0), list[int]()
    for first in range(0, len(cuts), _AT_ONCE):
        group = cuts[first : first + _AT_ONCE]
        is_last = first + _AT_ONCE >= len(cuts)
        spaces = [] if is_last else [_word_end(text, anchor.character, cut) for cut in group[-2:]]
        found = _prefixes(text, anchor, [*group, *spaces], encode)
        for base, prefix in found[: len(group)]:
            edges.append(base + _edge(prefix, ids[base:], decode, is_end=len(edges) % 2 == 1))
        for cut, (base, prefix) in zip([*group, *spaces], found, strict=True):
            if np.array_equal(prefix, ids[base : base + len(prefix)]):
                anchor = max(anchor, _Anchor(cut, base + len(prefix)))
    return edges


def _word_end(text: str, start: int, end: int) -> int:
    return start + len(text[start:end].rstrip())


def _prefixes(text: str, anchor: _Anchor, cuts: list[int], encode: Encode) -> list[tuple[int, Ids]]:
    """The last ids of the text up to each cut, and how many come before them."""
    if not anchor.character:
        return [(0, ids) for ids in encode([text[:cut] for cut in cuts])]
    start = max(0, anchor.character - _LEAD)
    lead, *encoded = encode([text[start:cut] for cut in (anchor.character, *cuts)])
    found = []
    for cut, ids in zip(cuts, encoded, strict=True):
        if np.array_equal(ids[: len(lead)], lead):
            found.append((anchor.token, ids[len(lead) :]))
        else:  # here a token spans the anchor
            found.append((0, encode([text[:cut]])[0]))
    return found


def _edge(prefix: Ids, ids: Ids, decode: Decode, *, is_end: bool) -> int:
    differing = np.flatnonzero(prefix[: len(ids)] != ids[: len(prefix)])
    edge = same = int(differing[0]) if len(differing) else min(len(prefix), len(ids))
    if same < len(prefix):  # tokens have merged across the edge, so go by their text
        size = len(decode(prefix[same:].tolist()))
        while edge < len(ids) and len(decode(ids[same : edge + 1].tolist())) <= size:
            edge += 1
        edge += is_end and len(decode(ids[same:edge].tolist())) < size
    return min(edge, len(ids))
