"""Searches a split's exact texts, for tokenizers whose ids do not spell them.

The texts' bytes are scanned as if they were ids. Only for the occurrences that are listed are the tokens worked out.
"""

from bisect import bisect_left, bisect_right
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
    """Where the phrase starts and ends in one text, in characters."""

    starts: list[int]
    ends: list[int]


class TextSearch:
    """A search for one phrase in a version's exact texts."""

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
        texts = enumerate(batch.texts.to_pylist())
        documents = [self._searched_texts(split, batch, number, text) for number, text in texts]
        encoded = [text.encode() for texts in documents for text in texts]
        text_edges = np.cumsum([0, *map(len, encoded)])
        count, listed = self._find(b"".join(encoded), text_edges, still_wanted())
        findings = Findings(count, batch.barred)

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

    def _searched_texts(self, split: Span, batch: TextBatch, document: int, text: str) -> list[str]:
        """A plain document as far as the split holds it, or each text of a conversation."""
        if batch.conversations[document]:
            conversation = Conversation.of(text)
            said = [each for message in conversation.messages for each in message.said()]
            if "pair" in conversation.rest:  # a prompt and its completion, with nothing between them
                return ["".join(said)]
            return [*said, *texts_in(conversation.rest.get("tools"))]
        if batch.index["length"][document] == batch.index["whole"][document]:
            return [text]
        kept = self._unframed(_ids_of(split, batch, document))
        if document in batch.ids:
            return [self._encoder.engine.decode(kept.tolist())]
        (whole,) = self._encode([text])
        held = bisect_left(range(len(text)), len(kept), key=lambda at: self._tokens_at(text, whole, [at])[0])
        return [text[:held]]

    def _find(self, data: bytes, text_edges: Numbers, limit: int) -> tuple[int, list[tuple[int, int]]]:
        """How many occurrences there are, and the bytes at which the first `limit` start and end."""
        total, listed = 0, list[tuple[int, int]]()
        row = np.frombuffer(data, np.uint8)
        for low in range(0, len(row), scanning.BLOCK):
            block = range(low, min(low + scanning.BLOCK, len(row)))
            edges = text_edges[text_edges.searchsorted(low, "right") - 1 : text_edges.searchsorted(block.stop) + 1]
            base, ids = self._scanner.surroundings(lambda start, end: row[start:end], block, range(edges[0], edges[-1]))
            bodies = Stretches(edges[:-1] - base, edges[1:] - base)
            own = range(block.start - base, block.stop - base)
            count, hits = self._scanner.scan(ids, bodies, own, limit - len(listed))
            total += count
            listed += zip((base + hits.tokens).tolist(), (base + hits.last_tokens + 1).tolist(), strict=True)
        return total, listed

    def _matches(
        self, split: Span, batch: TextBatch, document: int, texts: list[str], found: dict[int, _Occurrences]
    ) -> Iterator[Match]:
        first, ids = int(batch.index["start"][document]), _ids_of(split, batch, document)
        if batch.conversations[document]:
            tokens = self._tokens_in_conversation(texts, ids, found)
        else:
            body, starts = self._unframed(ids), found[0].starts
            within = (
                self._tokens_decoded(body, starts) if document in batch.ids else self._tokens_at(texts[0], body, starts)
            )
            tokens = {0: [len(self._encoder.spec.begin) + token for token in within]}
        for number, (starts, ends) in found.items():
            text = texts[number]
            for start, end, token in zip(starts, ends, tokens[number], strict=True):
                quote = Quote(text[max(0, start - CONTEXT) : start], text[start:end], text[end : end + CONTEXT])
                yield match_at(split, batch.index, document, first + min(max(token, 0), len(ids) - 1), quote)

    def _tokens_in_conversation(
        self, texts: list[str], ids: Ids, found: dict[int, _Occurrences]
    ) -> dict[int, list[int]]:
        """Each text's own ids are looked for among the conversation's. One that is not there gets the first token."""
        tokens, row, position = {}, _as_text(ids), 0
        for number, own in enumerate(self._encode(texts[: max(found) + 1])):
            place = _place_of(_as_text(own), row, position)
            if place is not None:
                position = max(0, place + len(own) - 1)
            if number in found:
                within = self._tokens_at(texts[number], own, found[number].starts)
                tokens[number] = [0 if place is None else place + token for token in within]
        return tokens

    def _tokens_at(self, text: str, ids: Ids, characters: list[int]) -> list[int]:
        """The token in which each of these characters lies. They are in order."""
        cuts = [0, *(at for at in characters for _ in range(2))]  # an empty part at each, whose first token is asked
        parts = [text[low:high] for low, high in pairwise(cuts)]
        return edges_by_prefixes(parts, ids, self._encode, self._encoder.engine.decode)[::2]

    def _tokens_decoded(self, ids: Ids, characters: list[int]) -> list[int]:
        """The same for a row that was given as ids. Its text is what they decode to, which may encode to others."""
        row, decode = ids.tolist(), self._encoder.engine.decode
        return [bisect_right(range(len(row)), at, key=lambda last: len(decode(row[: last + 1]))) for at in characters]

    def _encode(self, texts: list[str]) -> list[Ids]:
        return self._encoder.engine.encode(texts, special=self._encoder.spec.special_text == "special")

    def _unframed(self, ids: Ids) -> Ids:
        spec = self._encoder.spec
        return ids[len(spec.begin) : len(ids) - len(spec.end)]


def _ids_of(split: Span, batch: TextBatch, document: int) -> Ids:
    start = int(batch.index["start"][document])
    return split.read(start, start + int(batch.index["length"][document]))


def _in_characters(data: bytes, occurrences: list[tuple[int, int]]) -> _Occurrences:
    """Converts the starts and ends of occurrences from bytes of a text's UTF-8 to its characters."""
    characters, counted, last = {}, 0, 0
    for at in sorted({at for occurrence in occurrences for at in occurrence}):
        counted += len(data[last:at].decode())
        characters[at] = counted
        last = at
    return _Occurrences([characters[start] for start, _ in occurrences], [characters[end] for _, end in occurrences])


def _place_of(own: str, row: str, position: int) -> int | None:
    """Where a text's ids begin among others, from a position on. Those at its ends may have merged with a neighbour."""
    for trimmed in range(min(3, (len(own) + 1) // 2)):
        if (at := row.find(own[trimmed : len(own) - trimmed], position)) >= 0:
            return at - trimmed
    return None


def _as_text(ids: Ids) -> str:
    """A character for each id, so that `str.find` can look for a row of them."""
    code_points = ids.astype("<u4") % 0x110000
    return str(code_points.tobytes(), "utf-32-le", "surrogatepass")
