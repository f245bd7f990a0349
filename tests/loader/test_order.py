from hashlib import blake2b

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tokenloom
from tests.loader.runs import counting, in_step, indices, ranks
from tests.reference import splitmix
from tokenloom.errors import SourceError, UsageError
from tokenloom.loader import Loader
from tokenloom.loader.shuffles import SHUFFLES

SIZES = (101, 3, 57, 1, 90, 64, 33, 70, 20)


@pytest.mark.parametrize("windows", ["shared", "disjoint"])
@pytest.mark.parametrize("shuffle", SHUFFLES)
def test_any_number_of_ranks_gives_one_order_with_each_sequence_once_an_epoch(tmp_path, shuffle, windows):
    split, stride = counting(tmp_path, *SIZES), 4 + (windows == "disjoint")
    edges = np.cumsum([0, *SIZES]).tolist() if shuffle == "affine" else [0, sum(SIZES)]
    starts = [start for n in range(len(edges) - 1) for start in range(edges[n], edges[n + 1] - 4, stride)]
    options = {"shuffle": shuffle, "windows": windows, "epochs": 2, "labels": "shifted", "seed": 5}
    count, expected = len(starts), indices(Loader(split, 4, 24, **options))
    assert sorted(expected[:count]) == sorted(expected[count : 2 * count]) == list(range(count))
    assert (expected[:count] == expected[count : 2 * count]) == (shuffle == "none")
    assert expected[2 * count :] == [-1] * (-2 * count % 24)
    for world in (1, 2, 3, 8):
        loaders = ranks(split, 4, 24, world, **options)
        batches = in_step(loaders)
        assert indices(batches) == expected
        assert {len(loader) for loader in loaders} == {len(expected) // 24}
        for batch in batches:
            for index, inputs, labels in zip(batch.indices, batch.input_ids, batch.labels, strict=True):
                window = list(range(starts[index], starts[index] + 5))
                wanted = (window[:-1], window[1:]) if index >= 0 else ([0] * 4, [-100] * 4)
                assert (inputs.tolist(), labels.tolist()) == wanted


@pytest.mark.parametrize("shuffle", SHUFFLES)
@given(sizes=st.lists(st.integers(0, 600), min_size=1, max_size=12).filter(sum), seed=st.integers(0, 2**70))
def test_every_shuffle_is_a_bijection(shuffle, sizes, seed):
    count = sum(sizes)
    found = SHUFFLES[shuffle](seed, np.cumsum([0, *sizes]), *np.divmod(np.arange(2 * count), count))
    assert (np.sort(found.reshape(2, count)) == np.arange(count)).all()


def plain_feistel(count, seed, epoch, value):
    key = splitmix(splitmix(epoch) ^ int.from_bytes(blake2b(b"feistel/%d" % seed, digest_size=8).digest(), "little"))
    bits = max(6, (count - 1).bit_length())
    while True:
        for number in range(1, 9):
            low_bits = (bits + 1 - number % 2) // 2
            high, low = divmod(value, 2**low_bits)
            mixed = splitmix(splitmix((key + number * 0x9E3779B97F4A7C15) % 2**64) ^ low)
            value = low << bits - low_bits | high ^ mixed >> 64 - bits + low_bits
        if value < count:
            return value


@pytest.mark.parametrize("count", [50, 100, 1025, 2**32 + 7, 10**15])
def test_the_vectorised_network_equals_one_in_exact_integers(count):
    positions = [*range(20), count - 1]
    found = SHUFFLES["feistel"](9, np.array([0, count]), np.full(21, 3), np.array(positions))
    assert found.tolist() == [plain_feistel(count, 9, 3, position) for position in positions]


@pytest.mark.parametrize("count", [50, 1025, 40_000])
def test_rounds_that_are_looked_up_equal_those_in_exact_integers(count):
    """So many positions at once, of three epochs, have their rounds in tables."""
    epochs, positions = np.divmod(np.arange(1000) * count // 400, count)
    found = SHUFFLES["feistel"](9, np.array([0, count]), epochs, positions)
    pairs = zip(epochs.tolist(), positions.tolist(), strict=True)
    assert found.tolist() == [plain_feistel(count, 9, epoch, position) for epoch, position in pairs]


@pytest.mark.parametrize(
    ("shuffle", "golden"),
    [
        ("feistel", [30, 101, 103, 28, 14, 81, 70, 25, 66, 79, 107, 102]),
        ("blocks", [56, 27, 44, 43, 45, 46, 28, 46, 58, 37, 56, 44]),
    ],
)
def test_the_order_never_changes(tmp_path, shuffle, golden):
    """Saved runs depend on these numbers: the start of the first epoch, and of the second."""
    order = indices(Loader(counting(tmp_path, *SIZES), 4, 109, seed=7, shuffle=shuffle), 2)
    assert order[:6] + order[109:115] == golden


@pytest.mark.parametrize("seed", range(4))
def test_batches_from_a_corpus_sorted_by_topic_are_as_mixed_as_a_true_shuffles(tmp_path, seed):
    count = 64 * 300

    def statistics(order):
        topics = (order * 16 // count).reshape(-1, 64)
        unevenness = ((topics[:, :, None] == np.arange(16)).sum(1) - 4) ** 2
        neighbours = np.corrcoef(order[1:], order[:-1])[0, 1]
        return unevenness.mean(), neighbours, len(np.unique(np.diff(order) % count)), (np.diff(order) % 2).mean()

    generator, split = np.random.default_rng(0), counting(tmp_path, count + 1)
    true = np.array([statistics(generator.permutation(count)) for _ in range(40)])

    def deviations(shuffle):
        found = statistics(np.array(indices(Loader(split, 1, 64, seed=seed, epochs=1, shuffle=shuffle))))
        return (abs(found - true.mean(0)) / true.std(0)).max()

    assert deviations("feistel") < 4 < deviations("affine")


def test_blocks_reads_four_shards_at_a_time(tmp_path):
    order = indices(Loader(counting(tmp_path, *[100] * 12, 1), 2, 50, shuffle="blocks", epochs=1))
    shards = [index // 50 for index in order]
    first, last = ({s: places.index(s) for s in range(12)} for places in (shards, shards[::-1]))
    assert max(sum(first[s] <= at < 600 - last[s] for s in range(12)) for at in range(600)) == 4


@pytest.mark.parametrize(
    "bad",
    [
        {"seq_len": 0},
        {"batch_size": 1.5},
        {"seed": -1},
        {"epochs": 0},
        {"sample_offset": -1},
        {"rank": 1},
        {"world_size": 2},
        {"shuffle": "random"},
        {"labels": "next"},
        {"windows": "apart"},
    ],
)
def test_a_bad_argument_is_named(tmp_path, bad):
    with pytest.raises(UsageError, match=next(iter(bad))):
        Loader(counting(tmp_path, 50), **{"seq_len": 4, "batch_size": 2} | bad)


def test_a_split_without_a_sequence_or_an_index_is_refused(tmp_path):
    with pytest.raises(UsageError, match="has 4 tokens"):
        Loader(counting(tmp_path, 4), 4, 1)
    with pytest.raises(UsageError, match="no document index"):
        Loader(counting(tmp_path, 9), 4, 1, documents=True)


def test_a_launched_rank_does_not_take_itself_for_the_only_one(tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(UsageError, match="init_process_group"):
        Loader(counting(tmp_path, 50), 4, 1)
    assert Loader(counting(tmp_path, 50), 4, 1, world_size=1).rank == 0


def test_plain_files_are_read_once_each_or_refused_by_name(project):
    literal = project.write("a[1].bin", b"\1\0\2\0")
    project.write("empty.bin", b"")
    assert tokenloom.load_raw([literal, project.folder / "*.bin"]).tokens().tolist() == [1, 2]
    with pytest.raises(SourceError, match=r"odd\.bin has 3 bytes"):
        tokenloom.load_raw(project.write("odd.bin", b"abc"))
    with pytest.raises(SourceError, match=r'\.ids" matches no file'):
        tokenloom.load_raw([literal, project.folder / "*.ids"])
    for arguments in ([literal, ">u2"], [literal, "int64"], [literal, "ids"], [[]]):
        with pytest.raises(UsageError):
            tokenloom.load_raw(*arguments)
