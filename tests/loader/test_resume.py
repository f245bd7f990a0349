import json
from itertools import islice
from operator import attrgetter

import pytest
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from tests.loader.runs import counting, in_step, indices, ranks
from tokenloom.errors import ResumeError, UsageError
from tokenloom.loader import Loader

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork", "ignore:.*set_vital")


@pytest.fixture
def split(tmp_path):
    return counting(tmp_path, 30, 2, 25, 11, 9, 20)  # 24 sequences of 4


@pytest.mark.parametrize("shuffle", ["feistel", "blocks", "affine", "none"])
def test_a_run_resumes_at_every_step_with_other_ranks_and_batches(split, shuffle):
    whole = Loader(split, 4, 6, epochs=2, shuffle=shuffle)
    expected = [index for index in indices(whole) if index >= 0]
    for step in range(len(whole) + 1):
        before = ranks(split, 4, 6, 2, epochs=2, shuffle=shuffle)
        seen = indices(in_step(before, step))
        assert before[0].state_dict() == before[1].state_dict()
        after = ranks(split, 4, 15, 3, epochs=2, shuffle=shuffle)
        for loader in after:
            loader.load_state_dict(json.loads(json.dumps(before[0].state_dict())))
        assert [index for index in seen + indices(in_step(after)) if index >= 0] == expected


def test_any_step_is_at_hand(split):
    loader = Loader(split, 4, 5, rank=1, world_size=2)
    assert indices(map(loader.batch_at, range(30))) == indices(loader, 30)
    loader.load_state_dict(loader.state_dict() | {"samples": 10**16})
    assert indices(loader, 2) == indices(map(loader.batch_at, [10**15, 10**15 + 1]))
    with pytest.raises(UsageError, match="has 5 steps"):
        Loader(split, 4, 5, epochs=1).batch_at(5)


def test_a_state_loaded_in_the_middle_of_a_loop_takes_effect(split):
    loader = Loader(split, 4, 5)
    batches, start = iter(loader), loader.state_dict()
    first = indices(batches, 3)
    loader.load_state_dict(start)
    assert indices(batches, 3) == first


@pytest.mark.parametrize(
    ("name", "saved", "now"),
    [("seed", 11, 12), ("seq_len", 4, 5), ("shuffle", "feistel", "blocks"), ("windows", "shared", "disjoint")],
)
def test_another_order_is_refused_with_both_values(split, name, saved, now):
    old, new = (Loader(split, **{"seq_len": 4, "batch_size": 2, name: value}) for value in (saved, now))
    with pytest.raises(ResumeError, match=f"{name} {saved}.*{name} {now}"):
        new.load_state_dict(old.state_dict())


def test_other_data_of_the_same_size_is_refused_with_both_fingerprints(tmp_path):
    old, moved, new = (counting(tmp_path / name, 50, first=first) for name, first in zip("abc", (0, 0, 1), strict=True))
    state = Loader(old, 4, 2).state_dict()
    Loader(moved, 4, 2).load_state_dict(state)
    with pytest.raises(ResumeError, match=f"{old.fingerprint}.*{new.fingerprint}"):
        Loader(new, 4, 2).load_state_dict(state)


@pytest.mark.parametrize("shuffle", ["feistel", "blocks", "affine", "none"])
def test_the_same_tokens_in_other_shards_are_other_data_and_under_two_shuffles_another_order(project, shuffle):
    path = project.jsonl("a.jsonl", [f"text {number:04}" for number in range(300)])
    old, new = (project.dataset(path, shard_tokens=size).train for size in (1001, 1011))
    assert old.tokens().tolist() == new.tokens().tolist()
    state, loader = Loader(old, 100, 2, shuffle=shuffle).state_dict(), Loader(new, 100, 2, shuffle=shuffle)
    with pytest.raises(ResumeError, match=f"data {old.fingerprint}.*data {new.fingerprint}.*shard_tokens"):
        loader.load_state_dict(state)
    state["data"] = new.fingerprint
    if shuffle in ("blocks", "affine"):
        with pytest.raises(ResumeError, match=r"saved with order .* cut elsewhere"):
            loader.load_state_dict(state)
    else:
        loader.load_state_dict(state)


def test_what_is_not_this_loaders_state_is_refused(split):
    loader = Loader(split, 4, 2)
    for state in ({}, None, loader.state_dict() | {"format": 99}, loader.state_dict() | {"samples": -1}):
        with pytest.raises(UsageError):
            loader.load_state_dict(state)
    with pytest.raises(ResumeError, match=r"shuffle none.*shuffle feistel"):
        loader.state_dict(after=loader.for_evaluation().batch_at(0))


@pytest.mark.parametrize(
    ("workers", "start"), [(0, None), (1, "fork"), (3, "fork"), pytest.param(2, "spawn", marks=pytest.mark.slow)]
)
def test_workers_change_nothing_and_prefetched_batches_are_not_consumed(project, workers, start):
    train = project.dataset(project.jsonl("a.jsonl", [f"text {number}" for number in range(60)])).train
    plain, loader, resumed = (Loader(train, 8, 3, rank=1, world_size=2, epochs=2, documents=True) for _ in range(3))
    expected = list(plain)
    loader.load_state_dict(plain.state_dict(after=expected[1]))
    found = list(DataLoader(loader, batch_size=None, num_workers=workers, multiprocessing_context=start))
    for name in ("indices", "input_ids", "labels", "position_ids", "cu_seqlens"):
        assert [getattr(b, name).tolist() for b in found] == [getattr(b, name).tolist() for b in expected[2:]]
    resumed.load_state_dict(loader.state_dict(after=found[2]))
    assert indices(resumed) == indices(expected[5:])
    if workers:
        with pytest.raises(ResumeError, match="after=batch"):
            loader.state_dict()


def test_a_stale_state_is_refused_even_if_workers_turn_batches_into_something_else(split):
    loader = Loader(split, 4, 2)
    next(iter(DataLoader(loader, batch_size=None, num_workers=1, collate_fn=attrgetter("input_ids"))))
    with pytest.raises(ResumeError, match="after=batch"):
        loader.state_dict()


@pytest.mark.parametrize("workers", [0, 2, 3])
def test_stateful_data_loader_resumes_again_and_again(split, workers):
    seen, state = [], None
    for steps in (0, 1, 4, 4, None):
        batches = StatefulDataLoader(Loader(split, 4, 5, epochs=2), batch_size=None, num_workers=workers)
        if state:
            batches.load_state_dict(state)
        seen += indices(islice(batches, steps))
        state = batches.state_dict()
    assert seen == indices(Loader(split, 4, 5, epochs=2))


def test_a_workers_state_fits_only_that_worker(split):
    loader = Loader(split, 4, 2)
    with pytest.raises(ResumeError, match=r"worker \[1, 2\]"):
        loader.load_state_dict(loader.state_dict() | {"worker": [1, 2]})
