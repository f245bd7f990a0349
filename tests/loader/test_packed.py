"""Rows of whole documents, and masks in every kind of window."""

import json
from collections import Counter
from hashlib import sha256
from itertools import islice, pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.chats import chat_source, chats, masked_documents, with_template
from tests.corpus import prose
from tests.loader.runs import in_step, ranks
from tests.loader.test_batches import as_on_a_device  # noqa: F401
from tokenloom.errors import ResumeError, UsageError
from tokenloom.loader import Loader, Mixture, Sequences
from tokenloom.loader.packing import pack


def best_fit(lengths, size):
    rooms = []
    for length in sorted(lengths, reverse=True):
        fitting = [room for room in rooms if room >= length]
        room = rooms.pop(rooms.index(min(fitting))) if fitting else size
        rooms.append(room - length)
    return sorted(rooms)


@settings(max_examples=200)
@given(
    st.lists(st.integers(1, 40), min_size=1, max_size=80), st.integers(1, 24), st.sampled_from(["split", "cut", "drop"])
)
def test_the_rows_are_those_of_best_fit_one_document_at_a_time(lengths, size, long):
    starts = np.cumsum([0, *lengths]).tolist()
    reach = {"split": lambda n: n, "cut": lambda n: 1, "drop": lambda n: n <= size}[long]
    expected = [
        (at + offset, min(size, n - offset))
        for at, n in zip(starts, lengths, strict=False)
        for offset in range(0, reach(n), size)
    ]
    packing = pack(np.array(lengths, np.uint32), size, long)
    assert sorted(zip(packing.starts.tolist(), packing.sizes.tolist(), strict=True)) == expected
    rooms = [size - sum(packing.sizes[low:high].tolist()) for low, high in pairwise(packing.firsts)]
    assert sorted(rooms) == best_fit([n for _, n in expected], size)
    assert packing.counts["long_documents"] == sum(n > size for n in lengths)


def test_the_packing_is_pinned():
    packing = pack(np.array([len(text) for text in prose(3000)], np.uint32), 128, "split")
    assert sha256(packing.firsts.tobytes() + packing.starts.tobytes()).hexdigest()[:16] == "6d40e9d0a08d32c9"


@pytest.fixture
def data(project):
    sources = [chat_source(project, chats(40)), project.jsonl("a.jsonl", prose(30))]
    return project.dataset(*sources, **with_template(project), order="shuffle", holdout=0.2, shard_tokens=700)


def pieces_of(batches, shift):
    """Each document of some packed batches, with the labels of its tokens from the second."""
    found = []
    for batch in batches:
        ids, labels, positions = (
            each.flatten().tolist() for each in (batch.input_ids, batch.labels, batch.position_ids)
        )
        for start, end in pairwise(batch.cu_seqlens.tolist()):
            assert positions[start:end] == list(range(end - start)) and labels[end - 1 if shift else start] == -100
            if any(ids[start:end]):
                found.append((tuple(ids[start:end]), tuple(labels[start + 1 - shift : end - shift])))
            else:
                assert set(labels[start:end]) == {-100}
    return Counter(found)


@pytest.mark.parametrize("labels", ["aligned", "shifted"])
@pytest.mark.parametrize("long", ["split", "cut", "drop"])
def test_every_document_comes_once_an_epoch_with_its_mask_and_no_label_across(data, labels, long):
    for split in (data.train, data.train.source("web")):
        expected, documents = Counter(), masked_documents(split)
        for ids, mask in documents:
            targets = [token if flag else -100 for token, flag in zip(ids, mask, strict=True)]
            reach = len(ids) if long == "split" else long == "cut" or len(ids) <= 300
            expected.update(
                (tuple(ids[at : at + 300]), tuple(targets[at + 1 : at + 300])) for at in range(0, reach, 300)
            )
        loaders = ranks(split, 300, 6, 2, windows="packed", labels=labels, long_documents=long, epochs=1)
        assert pieces_of(in_step(loaders), labels == "shifted") == expected
        counts, kept = loaders[0].packing, sum(len(ids) * count for (ids, _), count in expected.items())
        assert counts["long_documents"] == sum(len(ids) > 300 for ids, _ in documents) > 0
        assert (counts["tokens_left_out"], counts["fill"]) == (
            split.num_tokens - kept,
            pytest.approx(kept / 300 / counts["rows"]),
        )


@pytest.mark.parametrize("windows", ["shared", "disjoint"])
@pytest.mark.parametrize("labels", ["aligned", "shifted"])
def test_masks_reach_the_labels_of_windows_mixtures_and_evaluations(data, windows, labels, as_on_a_device):  # noqa: F811
    mix = Mixture({"all": data.train, "chat": data.train.source("web")}, {"all": 1, "chat": 2})
    stride, shift, options = 32 + (windows == "disjoint"), labels == "shifted", {"windows": windows, "labels": labels}
    for mixture, loader in [
        (mix, Loader(mix, 32, 7, samples=200, **options)),
        (mix.validation(), Loader(mix.validation(), 32, 7, **options).for_evaluation()),
    ]:
        targets = [np.where(part.mask(), part.tokens().astype(int), -100).tolist() for part in mixture.parts.values()]
        for batch in loader:
            for part, index, found in zip(
                batch.parts.tolist(), batch.indices.tolist(), batch.labels.tolist(), strict=True
            ):
                assert found == (targets[part][index * stride + shift :][:32] if index >= 0 else [-100] * 32)
        as_on_a_device()


def test_packed_rows_resume_mix_and_are_explained(project, data):
    mix = Mixture({name: data.train.source(name) for name in data.sources}, {"web": 2, "web1": 1})
    for reads in (data.train, mix):
        loader = Loader(reads, 900, 4, windows="packed", seed=2)
        batch, state = list(islice(loader, 3))[-1], loader.state_dict()
        others = ranks(reads, 900, 4, 2, windows="packed", seed=2)
        for other in others:
            other.load_state_dict(state)
        assert [row for each in in_step(others, 1) for row in each.input_ids.tolist()] == next(
            iter(loader)
        ).input_ids.tolist()
        rows = loader.explain(batch)
        assert (
            project.cli("explain", "corpus", "--state", project.write("s.json", json.dumps(state)), "--json").json()[
                "rows"
            ]
            == rows
        )
        for row, ids in zip(rows, batch.input_ids.tolist(), strict=True):
            held = [
                token for d in row["documents"] for token in data.train.tokens(d["start"], d["start"] + d["length"])
            ]
            assert ids == held + [0] * (900 - len(held))
        with pytest.raises(ResumeError, match="windows"):
            Loader(reads, 900, 4, windows="packed", seed=2, long_documents="cut").load_state_dict(state)
    assert (
        Sequences.collate([Sequences(mix, 900, samples=9, windows="packed", seed=2)[8]])["labels"][0].tolist()
        == batch.labels[0].tolist()
    )
    with pytest.raises(UsageError, match='needs windows="packed"'):
        Loader(data.train, 32, 1, long_documents="drop")


def test_a_row_with_no_label_is_left_out_and_counted(project):
    pairs = [{"prompt": f"{number}" * 101, "completion": "yes"} for number in range(8)]
    source = {"path": project.jsonl("a.jsonl", pairs), "prompt_field": "prompt", "completion_field": "completion"}
    train = project.dataset(source).train
    loader = Loader(train, 64, 1, windows="packed", epochs=1)
    assert [batch.labels[batch.labels >= 0].tolist() for batch in loader] == [[*b"yes", 256]] * 8
    counts = {"rows": 8, "fill": 41 / 64, "long_documents": 8, "rows_with_no_label": 8, "tokens_left_out": 8 * 64}
    assert loader.packing == counts
    with pytest.raises(UsageError, match="no packed row of 64 with a label"):
        Loader(train, 64, 1, windows="packed", long_documents="cut")


@pytest.mark.parametrize("seq_len", [2, 7, 16, 50])
def test_every_row_has_a_label_and_no_label_is_lost(data, seq_len):
    for split in (data.train, *map(data.train.source, data.sources)):
        loader = Loader(split, seq_len, 64, windows="packed", epochs=1)
        counts = [count for batch in loader for count in (batch.labels >= 0)[batch.indices >= 0].sum(1).tolist()]
        predicted = [flag for _, mask in masked_documents(split) for at, flag in enumerate(mask) if at % seq_len]
        assert min(counts) > 0 and sum(counts) == sum(predicted)
