"""The order is the same however it is dealt, and a job that makes shards reads only what they need."""

from itertools import accumulate, groupby
from unittest.mock import Mock, patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tokenloom
from tests.chats import chat_source, chats, with_template
from tests.corpus import prose
from tests.reference import documents
from tokenloom import lineage
from tokenloom.flows import build_without_server
from tokenloom.randomness import derive_key, permutation
from tokenloom.steps import deal, mix, order
from tokenloom.steps.step import perform
from tokenloom.storage import spilling
from tokenloom.storage.artifacts import all_artifact_ids, read_manifest
from tokenloom.storage.store import Store

BLOCK, WINDOW = 16, 100


def plain_shuffle(sources, seed):
    """Each window's blocks, as (source, first document, documents, tokens), with everything in memory."""
    dealt = []
    for number, lengths in enumerate(sources):
        starts = list(accumulate(lengths, initial=0))
        numbers = [start // BLOCK for start in starts]
        groups = [list(group) for _, group in groupby(range(len(lengths)), numbers.__getitem__)]
        blocks = [(number, group[0], len(group), sum(lengths[at] for at in group)) for group in groups]
        tokens = 0
        for at in permutation(len(blocks), derive_key("blocks", seed, number)):
            tokens += blocks[at][3]
            dealt.append(((tokens - blocks[at][3] / 2) / starts[-1], blocks[at]))
    windows, start = {}, 0
    for _, block in sorted(dealt, key=lambda each: each[0]):
        windows.setdefault(start // WINDOW, []).append(block)
        start += block[3]
    return list(windows.values())


def sizes_of(lengths, chunk):
    tally = order.Tally()
    blocks = [tally.add(np.array(lengths[at : at + chunk], np.uint32)) for at in range(0, len(lengths), chunk)]
    return order.Sizes(tally.documents, tally.tokens, np.array(tally.marks, np.int64), blocks)


@given(
    sources=st.lists(st.lists(st.integers(1, 20) | st.sampled_from([BLOCK, 350]), max_size=80), min_size=1, max_size=4),
    seed=st.integers(0, 9),
    chunk=st.integers(1, 30),
    held=st.sampled_from([500, 1 << 20]),
)
def test_the_shuffle_is_the_same_through_temporary_files(sources, seed, chunk, held):
    sources = [*sources, sources[0]]  # equal sources tie
    with patch.multiple(order, BLOCK_TOKENS=BLOCK, WINDOW_TOKENS=WINDOW), patch.object(spilling, "HELD_BYTES", held):
        windows = order.ORDERS["shuffle"].windows([sizes_of(lengths, chunk) for lengths in sources], seed)
        found = [window[["source", "first", "count", "tokens"]].tolist() for window in windows]
    assert found == plain_shuffle(sources, seed)


@pytest.fixture
def small_hands(monkeypatch):
    """A mix job for each shard."""
    monkeypatch.setattr("tokenloom.steps.order.BLOCK_TOKENS", 256)
    monkeypatch.setattr("tokenloom.steps.order.WINDOW_TOKENS", 1024)
    monkeypatch.setattr("tokenloom.steps.order.MARK_DOCUMENTS", 16)
    monkeypatch.setattr("tokenloom.steps.deal._HAND_SHARDS", 1)


@pytest.mark.parametrize("kind", ["shuffle", "concat", "round_robin"])
def test_many_hands_give_the_documents_of_one(project, small_pieces, small_hands, kind):
    repeated = {"on_short": "repeat", "max_repeats": 100}
    sources = [
        {"path": project.jsonl("a.jsonl", [*prose(100, "a"), "long " * 900]), "take": "random", "tokens": 9001},
        {"path": project.jsonl("b.jsonl", prose(120, "b")), "tokens": 25_000} | repeated,
        {"path": [project.jsonl(f"{name}.jsonl", [name]) for name in "cde"], "tokens": 301} | repeated,
    ]
    whole, dealt = (project.dataset(*sources, order=kind, holdout=0.1, shard_tokens=size) for size in ("1M", 1500))
    assert len(project.stored("artifacts/mix/*.json")) > 20
    for split in ("train", "validation"):
        assert documents(getattr(dealt, split)) == documents(getattr(whole, split))
        assert getattr(dealt, split).documents() == getattr(whole, split).documents()


def test_many_hands_give_the_masks_of_one(project, small_pieces, small_hands):
    sources = [chat_source(project, chats(60)), project.jsonl("web.jsonl", prose(40))]
    fields = with_template(project) | {"order": "shuffle"}
    whole, dealt = (project.dataset(*sources, **fields, shard_tokens=size).train for size in ("1M", 700))
    assert len(project.stored("artifacts/mask/*.json")) > 5
    assert dealt.mask().tolist() == whole.mask().tolist()


def test_a_mix_job_is_told_of_few_pieces_however_many_there_are(project, small_pieces, small_hands, monkeypatch):
    """All else that it reads is the ranges of its documents' rows."""
    project.build(project.jsonl("a.jsonl", prose(1500)), order="shuffle", shard_tokens=2000)
    store = Store.open(project.store)
    (dealt,) = [read_manifest(store, name) for name in all_artifact_ids(store, "deal")]
    assert len(all_artifact_ids(store, "holdout")) > 30

    monkeypatch.setattr(store.files, "read", read := Mock(wraps=store.files.read))
    for job in mix.jobs([dealt]):
        read.reset_mock()
        perform(job.step, store, job.params, job.given()).draft.abandon()
        assert {call.args[0] for call in read.call_args_list} == {job.given().path}
        (share,) = deal.read_hand(store.files, job.given())["shares"]
        assert len(share["listing"]["pieces"]) <= 24  # three windows of four blocks, each in at most two pieces


def test_large_indexes_give_the_same_dataset_and_answers(project, small_hands, monkeypatch):
    """They go through temporary files, as do their hashes."""
    one, two = project.jsonl("a.jsonl", prose(300)), project.jsonl("b.jsonl", prose(400)[100:])

    def answers(store):
        monkeypatch.setenv("TOKENLOOM_STORE", str(store))
        for path, fraction in ((one, 0.2), (two, 0.4)):
            recipe = project.recipe(path, order="shuffle", holdout=fraction, shard_tokens=9000)
            build_without_server(recipe, workers=1)
        fingerprints = [tokenloom.load(ref).fingerprint for ref in ("corpus@v1", "corpus@v2")]
        return fingerprints, lineage.diff("corpus@v1", "corpus@v2"), lineage.verify("corpus")["ok"]

    expected = answers(project.folder / "plain")
    monkeypatch.setattr("tokenloom.storage.tables._HELD_BYTES", 100)
    monkeypatch.setattr(spilling, "HELD_BYTES", 400)
    assert answers(project.folder / "spilled") == expected
    assert expected[1]["leaks"] and expected[2]
