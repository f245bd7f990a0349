"""Exports, read by the projects whose formats they are. `make test-peers` runs these in an environment of their own."""

import numpy as np
import pytest

from tests.exports.sample import awkward, ids_by_document
from tokenloom.exports import export

LENGTH = 16


@pytest.fixture(params=[False, True], ids=["uint16", "uint32"])
def data(project, request):
    return awkward(project, wide=request.param)


def windows(split, length):
    return split.tokens(0, split.num_tokens // length * length).reshape(-1, length).tolist()


def test_megatron_reads_each_document(data, tmp_path):
    from megatron.core.datasets.indexed_dataset import IndexedDataset

    export("corpus", tmp_path / "out", "megatron")
    for split in (data.train, data.validation):
        read = IndexedDataset(str(tmp_path / "out" / split.name))
        assert [read[number].tolist() for number in range(len(read))] == ids_by_document(split)
        assert read.document_indices.tolist() == list(range(split.num_documents + 1))


def test_datatrove_reads_each_window_and_document_end(data, tmp_path):
    from datatrove.pipeline.tokens.merger import load_doc_ends
    from datatrove.utils.dataset import DatatroveFolderDataset

    export("corpus", tmp_path / "out", "datatrove")
    for split in (data.train, data.validation):
        folder = tmp_path / "out" / split.name
        read = DatatroveFolderDataset(str(folder), seq_len=LENGTH, token_size=np.dtype(data.dtype).itemsize)
        assert [read[number]["input_ids"].tolist() for number in range(len(read))] == windows(split, LENGTH + 1)
        with open(folder / f"{split.name}.ds.index", "rb") as index:
            assert np.diff([0, *load_doc_ends(index)]).tolist() == [len(ids) for ids in ids_by_document(split)]


def test_olmo_reads_each_window_and_document(data, tmp_path):
    from olmo_core.data import NumpyFSLDataset
    from olmo_core.data.utils import iter_document_indices

    export("corpus", tmp_path / "out", "olmo")
    dtype, ids = np.dtype(data.dtype).type, {"pad_token_id": data.eos_id, "eos_token_id": data.eos_id}
    for split in (data.train, data.validation):
        path = str(tmp_path / "out" / f"{split.name}.npy")
        read = NumpyFSLDataset(path, sequence_length=LENGTH, vocab_size=data.vocab_size, dtype=dtype, **ids)
        assert [read[number]["input_ids"].tolist() for number in range(len(read))] == windows(split, LENGTH)
        spans = iter_document_indices(path, use_array_if_local=False, dtype=dtype)
        assert [split.tokens(start, end).tolist() for start, end in spans] == ids_by_document(split)


def test_transformers_loads_the_tokenizer_that_nanotron_is_told_of(data, tmp_path):
    from transformers import AutoTokenizer

    export("corpus", tmp_path / "out", "datatrove")
    name, _ = (tmp_path / "out/train/train.ds.metadata").read_text().splitlines()[0].split("|")
    tokenizer = AutoTokenizer.from_pretrained(name)
    assert len(tokenizer.get_vocab()) == data.vocab_size
    text, ids = ("long more3", [69_999, 5]) if data.dtype == "uint32" else ("é <0x41>", list("é <0x41>".encode()))
    assert tokenizer.encode(text) == ids
    if data.dtype == "uint16":
        assert (tokenizer.decode(ids), tokenizer.eos_token_id) == (text, data.eos_id)
