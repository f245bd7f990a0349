import hashlib
import struct
from itertools import groupby, islice

import numpy as np
import pytest
import torch

import tokenloom
from tests import reference
from tests.loader.runs import counting, in_step, indices, ranks
from tokenloom.errors import UsageError
from tokenloom.loader import Loader, Mixture
from tokenloom.loader.batcher import Batcher

TEXTS = {name: [f"{name}{number}" + "x" * (number * 7 % 23) for number in range(80)] for name in ("web", "web1")}


@pytest.fixture
def data(project):
    paths = [project.jsonl(f"{name}.jsonl", rows) for name, rows in TEXTS.items()]
    return project.dataset(*paths, holdout={"fraction": 0.3}, shard_tokens=200)


def held_out(*names):
    return [d.ids for name in names for d in reference.split_source(TEXTS[name], fraction=0.3)[1]]


def check_edges(split, documents, labels, seq_len=12, world=1):
    ids = [token for document in documents for token in document]
    owner = [number for number, document in enumerate(documents) for _ in document]
    for batch in in_step(ranks(split, seq_len, 5 * world, world, epochs=2, documents=True, labels=labels)):
        lengths = []
        for row, index in enumerate(batch.indices.tolist()):
            if index < 0:
                lengths.append(seq_len)
                assert batch.labels[row].tolist() == [-100] * seq_len
                continue
            start = index * seq_len
            parts = [len(list(run)) for _, run in groupby(owner[start : start + seq_len])]
            lengths += parts
            targets = [start + offset + (labels == "shifted") for offset in range(seq_len)]
            assert batch.input_ids[row].tolist() == ids[start : start + seq_len]
            assert batch.labels[row].tolist() == [ids[t] if t and owner[t] == owner[t - 1] else -100 for t in targets]
            assert batch.position_ids[row].tolist() == [position for part in parts for position in range(part)]
        assert batch.cu_seqlens.tolist() == np.cumsum([0, *lengths]).tolist()
        assert (batch.cu_seqlens.dtype, batch.max_seqlen) == (torch.int32, max(lengths))


@pytest.mark.parametrize("labels", ["aligned", "shifted"])
def test_positions_and_masks_follow_document_edges(data, labels):
    check_edges(data.validation, held_out("web", "web1"), labels)
    check_edges(data.validation.source("web1"), held_out("web1"), labels)


@pytest.mark.parametrize("labels", ["aligned", "shifted"])
@pytest.mark.parametrize("seq_len", [1, 700])
def test_edges_hold_for_any_row_length_over_many_plans_and_on_ranks_with_only_padding(
    project, monkeypatch, labels, seq_len
):
    monkeypatch.setattr("tokenloom.loader.batcher._PLANNED_SAMPLES", 10)
    rows = ["x" * (1 + number**3 % 1999 * seq_len // 700) for number in range(32)]
    split = project.dataset(project.jsonl("a.jsonl", rows), shard_tokens=max(10, seq_len // 2)).train
    check_edges(split, [[*row.encode(), 256] for row in rows], labels, seq_len, world=8 if seq_len > 1 else 3)


def test_edges_come_from_the_index_even_for_a_document_longer_than_a_shard(project):
    documents = [[1, 256, 2, 256], [7] * 450 + [256], [3, 256], [4, 256, 256, 5] * 9 + [256]]
    path = project.jsonl("ids.jsonl", [{"ids": ids} for ids in documents])
    check_edges(project.dataset({"path": path, "ids_field": "ids"}, shard_tokens=100).train, documents, "shifted")


def test_evaluation_counts_each_sequence_once_overall_and_per_source(data):
    for names in (["web", "web1"], ["web"], ["web1"]):
        split = data.validation if len(names) == 2 else data.validation.source(*names)
        ids = [token for document in held_out(*names) for token in document]
        count = (len(ids) - 1) // 16
        for world in (1, 2, 3, 8):
            batches = in_step([each.for_evaluation() for each in ranks(split, 16, 24, world, labels="shifted", seed=3)])
            assert indices(batches) == [*range(count), *[-1] * (-count % 24)]
            assert torch.cat([b.labels[b.labels != -100] for b in batches]).tolist() == ids[1 : count * 16 + 1]
    with pytest.raises(UsageError, match='did you mean "web'):
        data.validation.source("wbe")


def test_eval_batches_are_the_first_blocks_with_their_fingerprint(tmp_path):
    split = counting(tmp_path, 7, 33)
    batches = split.eval_batches(4, 2, 3)
    assert torch.equal(torch.stack(list(batches)), torch.arange(24).reshape(3, 2, 4))
    assert batches.fingerprint == hashlib.sha256(struct.pack("<24q", *range(24))).hexdigest()
    assert batches.shapes == [(2, 4)] * 3
    with pytest.warns(UserWarning, match="only 5"):
        assert len(split.eval_batches(4, 2, 9)) == 5
    for arguments in ((1, 2, 3), (4, 0, 3), (4, 2, 0), (41, 1, 1)):
        with pytest.raises(UsageError):
            split.eval_batches(*arguments)


@pytest.mark.parametrize("labels", ["aligned", "shifted"])
def test_a_batch_is_the_callers_to_keep_and_change(tmp_path, labels):
    first, *_ = islice(Loader(counting(tmp_path, 99), 4, 2, shuffle=False, labels=labels), 9)
    first.labels.fill_(-1)
    assert torch.equal(first.input_ids, torch.arange(8).reshape(2, 4))
    assert {first.input_ids.dtype, first.labels.dtype, first.indices.dtype} == {torch.int64}


@pytest.mark.parametrize("dtype", ["uint16", "uint32"])
@pytest.mark.parametrize("files", [1, 3])
def test_batches_that_are_kept_hold_their_own_rows_of_one_file_or_several(tmp_path, files, dtype):
    """Rows of a single mapped file are copied in another way. The last row ends where the file does."""
    ids = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, 6 * 40 + 1, dtype)
    for number, share in enumerate(np.array_split(ids, files)):
        share.tofile(tmp_path / f"{number}.bin")
    batches = list(islice(Loader(tokenloom.load_raw(tmp_path / "*.bin", dtype), 6, 8, labels="shifted"), 60))
    for batch in batches:
        windows = ids[6 * batch.indices.numpy()[:, None] + np.arange(7)]
        assert np.array_equal(batch.input_ids, windows[:, :-1]) and np.array_equal(batch.labels, windows[:, 1:])


@pytest.mark.parametrize("shift", [0, 1])
@pytest.mark.parametrize("bits", [16, 32])
def test_widening_keeps_ids_whose_top_bit_is_set(bits, shift, tmp_path, as_on_a_device):
    row = [0, 2 ** (bits - 1) - 1, 2 ** (bits - 1), 2**bits - 1, 2**bits - 2]
    np.array([row, row], f"<u{bits // 8}").tofile(tmp_path / "a.bin")
    split = tokenloom.load_raw(tmp_path / "a.bin", f"uint{bits}")
    loader = Loader(split, 4, 2, windows="disjoint", labels=["aligned", "shifted"][shift])
    for batch in (loader.batch_at(0), as_on_a_device() or loader.batch_at(0)):
        inputs, labels = batch.input_ids, batch.labels
        assert (inputs.tolist(), labels.tolist()) == ([row[:4]] * 2, [row[shift : shift + 4]] * 2)
        assert inputs.is_contiguous() and labels.is_contiguous() and inputs.data_ptr() != labels.data_ptr()


@pytest.fixture
def as_on_a_device(monkeypatch):
    """Once called, batches on the host take the way of those for a device, three to a copy."""

    def switch():
        monkeypatch.setattr(Batcher, "_widens_on_host", False)
        monkeypatch.setattr("tokenloom.loader.batcher._SENT_TOKENS", 3 * 7 * 32)

    return switch


@pytest.mark.parametrize("labels", ["aligned", "shifted"])
def test_batches_that_cross_together_equal_those_made_one_by_one(data, labels, as_on_a_device):
    mix = Mixture({name: data.train.source(name) for name in data.sources}, {"web": 2, "web1": 1})
    loader, same = (Loader(mix, 32, 7, labels=labels, documents=True, samples=7 * 20 + 3) for _ in range(2))
    one_by_one, together = list(loader), as_on_a_device() or list(same)
    assert together[0].labels.untyped_storage().data_ptr() == together[2].labels.untyped_storage().data_ptr()
    for batch, expected in zip(together, one_by_one, strict=True):
        for name, value in vars(expected).items():
            found = getattr(batch, name)
            assert (
                torch.equal(found, value) and found.dtype == value.dtype if torch.is_tensor(value) else found == value
            )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device, so the CUDA path is not tested")
@pytest.mark.parametrize("labels", ["aligned", "shifted"])
@pytest.mark.parametrize("default", ["cpu", "cuda"])
def test_cuda_batches_equal_the_cpus_under_load(data, labels, default):
    options = {"labels": labels, "documents": True, "epochs": 40}
    load, found = torch.randn(4096, 4096, device="cuda"), []
    with torch.device(default):
        for batch in Loader(data.train, 32, 7, device="cuda", **options):
            load = (load @ load).tanh()
            found.append(batch)
    for batch, expected in zip(found, Loader(data.train, 32, 7, **options), strict=True):
        for name in ("input_ids", "labels", "indices", "position_ids", "cu_seqlens"):
            assert getattr(batch, name).is_cuda and torch.equal(getattr(batch, name).cpu(), getattr(expected, name))


def test_torchs_default_device_moves_no_batch(data):
    loader = Loader(data.train, 8, 2, documents=True)
    with torch.device("meta"):
        batch = loader.batch_at(0)
    for name in ("input_ids", "labels", "indices", "position_ids", "cu_seqlens"):
        assert torch.equal(getattr(batch, name), getattr(loader.batch_at(0), name))


def test_reading_imports_nothing_that_builds(project, data):
    script = """
import sys, tokenloom
data = tokenloom.load("corpus")
data.train.tokens(0, 9), data.train.documents()
assert "torch" not in sys.modules
from tokenloom.loader import Loader
next(iter(Loader(data.train, 8, 2, documents=True)))
print(sorted({"prefect", "datasets", "tokenizers", "tiktoken", "transformers"} & set(sys.modules)))
"""
    done = project.python("-c", script)
    assert done.out == "[]\n", done.err
