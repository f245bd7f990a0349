"""The loader on an S3 store gives what it gives on a local one, and explains nothing without its store."""

import pytest
from torch.utils.data import DataLoader

import tokenloom
from tests.corpus import prose
from tests.project import Project
from tokenloom import lineage
from tokenloom.dataset import span_of
from tokenloom.errors import StoreUnreachableError
from tokenloom.loader import Loader


@pytest.fixture
def splits(project, s3):
    """The same training tokens, on a disk and on S3, where they are read with no right to write."""
    local = project.dataset(project.jsonl("a.jsonl", prose(200)), shard_tokens=1000)
    s3.mirror(project.store)
    s3.sign_in("reader")
    return local.train, tokenloom.load("corpus", store=s3.url).train


def rows(batches):
    return [(batch.input_ids.tolist(), batch.labels.tolist()) for batch in batches]


@pytest.mark.slow
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_share_the_cache_with_their_parent(splits, s3, start):
    local, remote = (Loader(split, 32, 8, epochs=1, documents=True) for split in splits)
    splits[1].tokens(0, 1)
    fetching = Loader(splits[1], 32, 8, shuffle="none")
    next(iter(fetching))  # the workers start while this process is fetching ahead
    workers = DataLoader(remote, batch_size=None, num_workers=2, multiprocessing_context=start, timeout=60)
    assert rows(workers) == rows(local)
    assert {s3.fetches(key) for key in s3.keys(".bin")} == {1}


@pytest.mark.slow
def test_shards_are_fetched_before_they_are_needed(splits, s3):
    local, remote = (iter(Loader(split, 32, 8, shuffle="none")) for split in splits)
    assert rows([next(remote)]) == rows([next(local)])
    span_of(splits[1]).shards._fetcher.join()
    assert 3 <= sum(map(s3.fetches, s3.keys(".bin"))) < len(s3.keys(".bin")) / 2
    s3.proxy.cut()
    assert rows(next(remote) for _ in range(10)) == rows(next(local) for _ in range(10))


@pytest.mark.slow
def test_a_split_larger_than_the_cache_is_read_in_blocks(splits, s3, monkeypatch):
    monkeypatch.setenv("TOKENLOOM_CACHE_SIZE", "20kB")
    with pytest.warns(UserWarning, match="blocks"):
        Loader(splits[1], 32, 8)
    local, remote = (Loader(split, 32, 8, epochs=1, shuffle="blocks") for split in splits)
    assert rows(remote) == rows(local)
    assert sum(map(s3.fetches, s3.keys(".bin"))) < 3 * len(s3.keys(".bin"))


def test_a_pulled_version_is_not_explained_while_its_store_is_gone(project):
    """A folder that is not mounted lists no bars, and the node still has the forgotten text's ids."""
    project.build(project.jsonl("a.jsonl", ["a secret of some length", "another text"]))
    assert project.cli("pull", "corpus").code == 0
    loader = Loader(project.load("corpus@v1").train, 8, 2, shuffle="none")
    lineage.forget(text="a secret of some length")
    batch = loader.batch_at(0)
    assert loader.explain(batch)[0]["documents"][0]["text_from"] == "barred"
    project.store.rename(project.folder / "elsewhere")
    with pytest.raises(StoreUnreachableError, match="which texts are barred"):
        loader.explain(batch)


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["cut", "stall"])
def test_explaining_does_not_wait_for_a_store_out_of_reach(splits, s3, tmp_path, monkeypatch, fault):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    assert Project(tmp_path, store=s3.url).cli("pull", "corpus").code == 0
    loader = Loader(tokenloom.load("corpus@v1", store=s3.url).train, 32, 2)
    getattr(s3.proxy, fault)()
    monkeypatch.setattr("tokenloom.storage.barred._PATIENCE", 0.2)
    batch = loader.batch_at(0)
    with pytest.raises(StoreUnreachableError, match="which texts are barred"):
        loader.explain(batch)
