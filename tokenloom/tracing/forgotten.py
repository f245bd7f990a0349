"""Whether a text that is about to be shown holds one that was forgotten.

`forget` records the hash of every document in the store that its bar takes, so most queries go by hashes alone. It
cannot do so for a row that was dropped before it was stored, or for a text as it was before its edits. Those are
judged here, as a build would judge them.
"""

from collections.abc import Sequence

import numpy as np

from tokenloom.curation.bars import Bars, words_of
from tokenloom.hashing import Named, document_hash
from tokenloom.sources.conversations import is_conversation, of_messages
from tokenloom.storage.barred import read_bars
from tokenloom.storage.store import Store


def are_forgotten(store: Store, texts: Sequence[str]) -> list[bool]:
    """Whether a bar takes each text. A conversation's text is its messages as JSON."""
    if not texts or not (bars := Bars(read_bars(store))):
        return [False] * len(texts)
    hashes = np.array([document_hash(text) for text in texts], np.uint64)
    taken = bars.taking(hashes, [_words(text) for text in texts])
    return [position in taken for position in range(len(texts))]


def _words(text: str) -> str:
    messages = of_messages(text, {}) if is_conversation(text) else None
    return words_of(messages) if isinstance(messages, Named) else text
