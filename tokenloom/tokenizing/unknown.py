"""How much of a source became the unknown token. It is counted from stored ids, so a cached piece counts too."""

import numpy as np

from tokenloom.storage.artifacts import Artifact, read_file
from tokenloom.storage.layout import IDS
from tokenloom.storage.store import Store
from tokenloom.tokenizing.encoder import Spec
from tokenloom.tokenizing.special import Unknown

_WARN_SHARE = 0.001


def unknown_warnings(store: Store, tokenizer: Artifact, unknown: Unknown | None, pieces: list[Artifact]) -> list[str]:
    if not unknown or not (total := sum(piece.meta["tokens"] for piece in pieces)):
        return []
    spec = Spec(**tokenizer.meta)
    framing = (spec.begin + spec.end).count(unknown.id) * sum(piece.meta["documents"] for piece in pieces)
    count = sum(_count(store, piece, unknown.id, spec.dtype) for piece in pieces) - framing
    if count <= _WARN_SHARE * total:
        return []
    return [
        f"{count / total:.2%} of the tokens read ({count:,} of {total:,}) are the unknown token {unknown.token}, "
        "and their text is lost: choose a tokenizer that can spell it, such as gpt2"
    ]


def _count(store: Store, piece: Artifact, token: int, dtype: str) -> int:
    key = ["occurrences", piece.files[IDS].sha256, dtype, token]
    if not (memo := store.recall(key)):
        ids = np.frombuffer(read_file(store.files, piece.files[IDS]), np.dtype(dtype).newbyteorder("<"))
        store.remember(key, memo := {"count": int(np.count_nonzero(ids == token))})
    return int(memo["count"])
