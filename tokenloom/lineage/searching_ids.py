"""Searches a split's ids, a block on each core, for tokenizers whose ids spell the text.

Shards are read by range, so that a search fills no cache. Each is checked against its hash as its blocks go by.
"""

from collections.abc import Callable, Iterator
from functools import partial
from hashlib import sha256
from typing import NamedTuple

import numpy as np

from tokenloom.curation.phrases import Phrase
from tokenloom.lineage import scanning
from tokenloom.lineage.decoding import unframed
from tokenloom.lineage.occurrences import Findings, Quote, Scope, match_at
from tokenloom.lineage.scanning import Hits, Ids, Scanner, Stretches, on_all_cores, spelled
from tokenloom.storage.artifacts import damage
from tokenloom.storage.contents import Contents, Span
from tokenloom.storage.tables import Columns
from tokenloom.tokenizing.spelling import Spelling
from tokenloom.tracing.places import ids_by_range

_NOT_TEXT = b"\xff"  # which no UTF-8 has


class _Scanned(NamedTuple):
    findings: Findings
    shard: int
    ids: Ids  # the block's own
    ends_shard: bool


class IdSearch:
    """A search for one phrase in a version's ids."""

    def __init__(
        self, dataset: Contents, phrase: Phrase, scope: Scope, spelling: Spelling, controls: list[int]
    ) -> None:
        """`controls` are the ids that stand for no text. A snippet shows them, and no phrase is found in them."""
        self._tokenizer, self._scope = dataset.tokenizer, scope
        tokens = spelling.tokens + [_NOT_TEXT] * (self._tokenizer["vocab_size"] - len(spelling.tokens))
        self._shown = Spelling(tokens)
        searched = tokens.copy()
        for number in controls:
            searched[number] = _NOT_TEXT
        self._scanner = Scanner(phrase, Spelling(searched))

    def search(self, split: Span, limit: int) -> Findings:
        total, digest = Findings(), sha256()
        for scanned in on_all_cores(self._jobs(split, lambda: limit - len(total.matches))):
            total.add(scanned.findings, limit)
            digest.update(scanned.ids.data)
            if scanned.ends_shard:
                file = split.shards.all[scanned.shard].ids
                if digest.hexdigest() != file.sha256:
                    raise damage(split.shards.node.files, file.path, "is damaged: it does not match its checksum")
                digest = sha256()
        return total

    def _jobs(self, split: Span, still_wanted: Callable[[], int]) -> Iterator[Callable[[], _Scanned]]:
        shards = split.shards
        for shard in range(len(shards.all)):
            index = shards.index(shard, ("hash", "origin", "row", "length"))
            if not self._scope.of_source(index).any():
                continue
            index["start"] = shards.document_starts(shard, index["length"])
            index["end"] = index["start"] + index["length"]
            first, end = shards.starts[shard : shard + 2].tolist()
            for low in range(first, end, scanning.BLOCK):
                block = range(low, min(low + scanning.BLOCK, end))
                rows = slice(index["end"].searchsorted(block.start, "right"), index["start"].searchsorted(block.stop))
                documents = {name: column[rows] for name, column in index.items()}
                yield partial(self._scan, split, shard, block, documents, still_wanted)

    def _scan(self, split: Span, shard: int, block: range, index: Columns, still_wanted: Callable[[], int]) -> _Scanned:
        bounds = range(index["start"][0], index["end"][-1])
        base, ids = self._scanner.surroundings(partial(self._read, split), block, bounds)
        own = range(block.start - base, block.stop - base)

        chosen, barred = self._scope.of_source(index), self._scope.barred(index)
        documents = Stretches(index["start"] - base, index["end"] - base)
        starts, ends = unframed(ids, documents, self._tokenizer["begin"], self._tokenizer["end"])
        searched = np.flatnonzero(chosen & ~barred & (starts < ends))
        bodies = Stretches(starts[searched], ends[searched])
        count, hits = self._scanner.scan(ids, bodies, own, still_wanted())

        findings = Findings(count, int(np.count_nonzero(chosen & barred & (index["start"] >= block.start))))
        for number in range(len(hits.tokens)):
            document, start = int(searched[hits.bodies[number]]), base + int(hits.tokens[number])
            findings.matches.append(match_at(split, index, document, start, self._quote(ids, bodies, hits, number)))
        return _Scanned(findings, shard, ids[own.start : own.stop], block.stop == split.shards.starts[shard + 1])

    def _read(self, split: Span, start: int, end: int) -> Ids:
        parts = []
        for path, ids in ids_by_range(split, start, end):
            if ids.max() >= len(self._shown.tokens):
                raise damage(split.shards.node.files, path, "is damaged: it has an id that the vocabulary lacks")
            parts.append(ids)
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _quote(self, ids: Ids, bodies: Stretches, hits: Hits, number: int) -> Quote:
        body, token, skip, last_token, take = (int(column[number]) for column in hits)
        low = max(int(bodies.starts[body]), token - scanning.MARGIN)
        high = min(int(bodies.ends[body]), last_token + scanning.MARGIN)
        data, edges = spelled(self._shown, ids[low:high])
        start, end = edges[token - low] + skip, edges[last_token - low] + take
        return Quote(*(str(part.data, "utf-8", "replace") for part in (data[:start], data[start:end], data[end:])))
