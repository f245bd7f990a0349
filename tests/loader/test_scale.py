import multiprocessing
import resource
import struct
from concurrent.futures import ProcessPoolExecutor

import pytest

import tokenloom
from tokenloom.loader import Loader


@pytest.mark.parametrize("sizes", [[2**32 + 4096], [2**30] * 4 + [4096]])
def test_offsets_are_right_past_32_bits(tmp_path, sizes):
    marks, start = {2**31 - 1: 1, 2**31: 2, 2**32 - 1: 3, 2**32: 4, 2**32 + 4095: 65535}, 0
    for number, size in enumerate(sizes):
        with open(tmp_path / f"{number}.bin", "wb") as sparse:
            sparse.truncate(2 * size)
            for place in [place for place in marks if start <= place < start + size]:
                sparse.seek(2 * (place - start))
                sparse.write(struct.pack("<H", marks[place]))
        start += size
    split = tokenloom.load_raw(tmp_path / "*.bin")
    assert split.num_tokens == 2**32 + 4096
    for seq_len in (1, 1000):
        loader = Loader(split, seq_len, 1, shuffle="none", labels="shifted")
        assert loader.num_sequences == (2**32 + 4095) // seq_len
        for place in list(marks)[:-1]:
            batch = loader.batch_at(step := place // seq_len)
            expected = [marks.get(step * seq_len + offset, 0) for offset in range(seq_len + 1)]
            assert (batch.input_ids.tolist(), batch.labels.tolist()) == ([expected[:-1]], [expected[1:]])
            assert batch.indices.tolist() == [step]
    assert split.tokens(2**32 - 2, 2**32 + 2).tolist() == [0, 3, 4, 0]
    assert split.tokens(2**32 + 4095).tolist() == [65535]
    assert 2**31 < Loader(split, 1, 64).batch_at(2**33).indices.max() < split.num_tokens


def read_with_few_open_files(folder, shards):
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    split = tokenloom.load_raw(folder / "*.bin", "uint32")
    for shuffle in ("feistel", "blocks"):
        loader = Loader(split, 8, 500, shuffle=shuffle, epochs=1)
        rows = [row for batch in loader for row in batch.input_ids[batch.indices >= 0].tolist()]
        assert [token for row in sorted(rows) for token in row] == list(range((3 * shards - 1) // 8 * 8))
    assert loader.state_dict()["samples"] == len(rows)


@pytest.mark.parametrize("shards", [2000, pytest.param(100_000, marks=pytest.mark.slow)])
def test_many_shards_need_few_open_files(tmp_path, shards):
    """In a new process, since the datasets of earlier tests may still hold files open in this one."""
    for number in range(shards):
        (tmp_path / f"{number:06}.bin").write_bytes(struct.pack("<3I", *range(3 * number, 3 * number + 3)))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(read_with_few_open_files, tmp_path, shards).result()
