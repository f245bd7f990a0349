"""Searches a split's exact texts, for tokenizers whose ids do not spell them.

The texts' bytes are scanned as if they were ids. Only for the occurrences that are listed are the tokens worked out.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tokenloom.curation.characters import Numbers
from tokenloom.curation.phrases import Phrase
from tokenloom.lineage import scanning
from tokenloom.lineage.occurrences import CONTEXT, Findings, Match, Quote, Scope, match_at
from tokenloom.lineage.scanning import Ids, Scanner, Stretches, on_all_cores
from tokenloom.messages import Conversation, texts_in
from tokenloom.storage.contents import Contents, Span
from tokenloom.tokenizing.edges import edges_by_prefixes
from tokenloom.tokenizing.encoder import stored_encoder
from tokenloom.tokenizing.spelling import Spelling
from tokenloom.tracing.exact import TextBatch, text_batches


class _Occurrences(NamedTuple):
    """Those in one text, in characters."""

    starts: list[int]
    ends: list[int]


class TextSearch:
    def __init__(self, dataset: Contents, phrase: Phrase, scope: Scope) -> None:
        self._scope, self._encoder = scope, stored_encoder(dataset)
        self._scanner = Scanner(phrase, Spelling([bytes([value]) for value in range(256)]))

    def search(self, split: Span, limit: int) -> Findings:
        total = Findings()
        batches = text_batches(split, choose=self._scope.of_source)
        jobs = (partial(self._scan, split, batch, lambda: limit - len(total.matches)) for batch in batches)
        for findings in on_all_cores(jobs):
            total.add(findings, limit)
        return total

    def _scan(self, split: Span, batch: TextBatch, still_wanted: Callable[[], int]) -> Findings:
        documents = [self._searched_texts(batch, number, text) for number, text in enumerate(batch.texts.to_pylist())]
        encoded = [text.encode() for texts in documents for text in texts]
        text_edges = np.cumsum([0, *map(len, encoded)])
        findings = Findings(barred=batch.barred)

        listed: list[tuple[int, int]] = []
        for starts, ends in self._find(b"".join(encoded), text_edges):
            findings.count += len(starts)
            room = max(0, still_wanted() - len(listed))
            listed += zip(starts[:room].tolist(), ends[:room].tolist(), strict=True)

        first_texts = np.cumsum([0, *map(len, documents)])
        by_document: dict[int, dict[int, list[tuple[int, int]]]] = {}
        for start, end in listed:
            text = int(text_edges.searchsorted(start, "right")) - 1
            document, base = int(first_texts.searchsorted(text, "right")) - 1, int(text_edges[text])
            by_document.setdefault(document, {}).setdefault(text, []).append((start - base, end - base))
        for document, by_text in by_document.items():
            found = {text - first_texts[document]: _in_characters(encoded[text], by_text[text]) for text in by_text}
            findings.matches += self._matches(split, batch, document, documents[document], found)
        return findings

    def _searched_texts(self, batch: TextBatch, document: int, text: str) -> list[str]:
        """A plain document as far as the split holds it, or each text of a conversation."""
        if batch.conversations[document]:
            conversation = Conversation.of(text)
            said = [each for message in conversation.messages for each in message.said()]
            return (
                ["".join(said)] if "pair" in conversation.rest else [*said, *texts_in(conversation.rest.get("tools"))]
            )
        length = int(batch.index["length"][document])
        if length == batch.index["whole"][document]:
            return [text]
        spec = self._encoder.spec
        kept = length - len(spec.begin) - len(spec.end)
        given = batch.ids.get(document)
        ids = self._encode([text])[0] if given is None else self._unframed(given)
        held = bisect_left(
            range(len(text)), kept, key=lambda at: self._tokens_at(text, ids, [at], given is not None)[0]
        )
        return [text[:held]]

    def _find(self, data: bytes, text_edges: Numbers) -> Iterator[tuple[Numbers, Numbers]]:
        """Each occurrence's first byte and the one after its last, a block at a time."""
        row = np.frombuffer(data, np.uint8)
        for low in range(0, len(row), scanning.BLOCK):
            block = range(low, min(low + scanning.BLOCK, len(row)))
            edges = text_edges[text_edges.searchsorted(low, "right") - 1 : text_edges.searchsorted(block.stop) + 1]
            base, ids = self._scanner.surroundings(lambda start, end: row[start:end], block, range(edges[0], edges[-1]))
            bodies = Stretches(edges[:-1] - base, edges[1:] - base)
            hits = self._scanner.scan(ids, bodies, range(block.start - base, block.stop - base))
            yield base + hits.tokens, base + hits.last_tokens + 1

    def _matches(
        self, split: Span, batch: TextBatch, document: int, texts: list[str], found: dict[int, _Occurrences]
    ) -> Iterator[Match]:
        first = int(batch.index["start"][document])
        ids = split.read(first, first + int(batch.index["length"][document]))
        if batch.conversations[document]:
            tokens = self._tokens_in_conversation(texts, ids, found)
        else:
            skipped = len(self._encoder.spec.begin)
            within = self._tokens_at(texts[0], self._unframed(ids), found[0].starts, document in batch.ids)
            tokens = {0: [skipped + token for token in within]}
        for number, (starts, ends) in found.items():
            text = texts[number]
            for start, end, token in zip(starts, ends, tokens[number], strict=True):
                quote = Quote(text[max(0, start - CONTEXT) : start], text[start:end], text[end : end + CONTEXT])
                yield match_at(split, batch.index, document, first + min(max(token, 0), len(ids) - 1), quote)

    def _tokens_in_conversation(
        self, texts: list[str], ids: Ids, found: dict[int, _Occurrences]
    ) -> dict[int, list[int]]:
        """Each text's own ids are looked for among the conversation's. One that is not there gets the first token."""
        tokens, position = {}, 0
        for number, own in enumerate(self._encode(texts[: max(found) + 1])):
            place = _place_of(own, ids, position)
            if place is not None:
                position = max(0, place + len(own) - 1)
            if number in found:
                within = self._tokens_at(texts[number], own, found[number].starts, False)
                tokens[number] = [0 if place is None else place + token for token in within]
        return tokens

    def _tokens_at(self, text: str, ids: Ids, characters: list[int], was_given_as_ids: bool) -> list[int]:
        """The token in which each of these characters lies. They are in order."""
        decode = self._encoder.engine.decode
        if was_given_as_ids:  # so the text is what they decode to, and encoding it may give others
            row = ids.tolist()
            return [bisect_left(range(len(row)), at + 1, key=lambda n: len(decode(row[: n + 1]))) for at in characters]
        cuts = [0, *(at for at in characters for _ in range(2))]  # an empty part at each, whose first token is asked
        parts = [text[low:high] for low, high in pairwise(cuts)]
        return edges_by_prefixes(parts, ids, self._encode, decode)[::2]

    def _encode(self, texts: list[str]) -> list[Ids]:
        return self._encoder.engine.encode(texts, special=self._encoder.spec.special_text == "special")

    def _unframed(self, ids: Ids) -> Ids:
        return self._encoder._unframed(ids.astype("<u4").tobytes())


def _in_characters(data: bytes, occurrences: list[tuple[int, int]]) -> _Occurrences:
    """From occurrences in bytes of a text's UTF-8."""
    characters, counted, last = {}, 0, 0
    for at in sorted({at for occurrence in occurrences for at in occurrence}):
        counted += len(data[last:at].decode())
        characters[at], last = counted, at
    return _Occurrences([characters[start] for start, _ in occurrences], [characters[end] for _, end in occurrences])


def _place_of(own: Ids, ids: Ids, position: int) -> int | None:
    """Where a text's ids begin among others, from a position on. Those at its ends may have merged with a neighbour."""
    row = _as_text(ids)
    for trimmed in range(min(3, (len(own) + 1) // 2)):
        if (at := row.find(_as_text(own[trimmed : len(own) - trimmed]), position)) >= 0:
            return at - trimmed
    return None


def _as_text(ids: Ids) -> str:
    """A character for each id, so that `str.find` can look for a row of them."""
    return (ids.astype("<u4") % 0x110000).tobytes().decode("utf-32-le", "surrogatepass")
