"""Edges from nearby anchors equal those from whole prefixes, and cost what the text does."""

import random
from pathlib import Path

import pytest

from tests.chats import SMOL
from tests.corpus import AWKWARD, prose
from tests.reference import hub_file
from tokenloom.tokenizing import edges
from tokenloom.tokenizing.engines import open_engine


@pytest.mark.parametrize("model", [SMOL, "google-t5/t5-small", "FacebookAI/xlm-roberta-base"])
@pytest.mark.parametrize(("header", "end"), [("\nAssistant: ", "\n"), ("[/INST]", "</s>")])
def test_edges_are_those_of_whole_prefixes_for_linear_work(model, header, end, monkeypatch):
    tokenizer, encoded = open_engine("tokenizers", Path(hub_file(model, "tokenizer.json")).read_bytes()), []

    def encode(texts):
        encoded.extend(map(len, texts))
        return tokenizer.encode(texts, special=True)

    def found(parts):
        (ids,) = encode(["".join(parts)])
        encoded.clear()
        return edges.edges_by_prefixes(parts, ids, encode, tokenizer.decode)

    chance, said = random.Random(0), [text[:60] for text in [*AWKWARD, *prose(20)]]
    parts = [part for _ in range(600) for part in (f"User: {chance.choice(said)}{header}", chance.choice(said) + end)]
    first = found(parts)[:120]
    assert sum(encoded) < 20 * len("".join(parts))
    monkeypatch.setattr(edges, "_AT_ONCE", 120)  # so that no anchor is ever set
    assert found(parts[:121]) == first
