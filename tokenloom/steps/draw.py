"""For `like`: excerpts of a piece's first documents in a random order, from which a classifier learns its source."""

import heapq
from collections.abc import Iterable
from typing import cast

import numpy as np

from tokenloom.curation.characters import excerpt
from tokenloom.curation.likeness import SEEN_CHARACTERS
from tokenloom.errors import RecipeError
from tokenloom.hashing import Named
from tokenloom.messages import Conversation
from tokenloom.randomness import ranks
from tokenloom.sources.documents import Documents
from tokenloom.steps.step import Job, Step
from tokenloom.steps.text import ESTIMATE, Reader, RowCounts, Text, TextParams, write_documents
from tokenloom.storage.artifacts import Draft
from tokenloom.storage.reasons import Reason

MOST = 1500  # texts of each class

Drawn = dict[int, str]  # excerpts, by their documents' hashes


def job(text: Text) -> Job[TextParams, RowCounts]:
    return STEP.job(text.params_of_words, [], lambda: text.without_fields().reader(), ESTIMATE)


def first_drawn(texts: Drawn) -> Drawn:
    """Excerpts of the first texts in a random order. It goes by their hashes, so no order of files changes it."""
    places = ranks(np.array(list(texts), np.uint64), "like", 0).tolist()
    first = heapq.nsmallest(MOST, zip(places, texts, strict=True))
    return {value: excerpt(texts[value], SEEN_CHARACTERS) for _, value in first}


def drawn_from(batches: Iterable[Documents]) -> Drawn:
    drawn: Drawn = {}
    for batch in batches:
        for value, reason, content in zip(batch.known_as().tolist(), batch.reasons, batch.contents, strict=True):
            if reason != Reason.KEPT:
                continue
            if isinstance(content, bytes):
                raise RecipeError("rows of ids have no words, so they cannot be scored")
            drawn[value] = Conversation.of(content).judged() if isinstance(content, Named) else content
        drawn = first_drawn(drawn)
    return drawn


def _work(draft: Draft, params: TextParams, reader: Reader) -> RowCounts:
    """Each excerpt is stored under its document's hash, so that a bar finds it."""
    stored, passing = Documents(), False

    def batches() -> Iterable[Documents]:
        nonlocal passing
        for batch in reader.batches(draft.store.files):
            passing |= any(problem.passing for problem in batch.problems)
            yield batch

    for number, (value, text) in enumerate(drawn_from(batches()).items()):
        stored.add(0, number, text)
        stored.set_last_hash(value)
    return cast(RowCounts, {**write_documents(draft, [stored]), "passing": passing})


STEP = Step("draw", 1, _work, size="piece")
