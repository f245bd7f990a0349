"""Pass after pass over one loader, as trainers make them: they take `len` batches or fewer, and never one more."""

import copy
import json
import pickle
from itertools import islice

import pytest
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from tests.loader.runs import counting, indices
from tokenloom.errors import UsageError
from tokenloom.loader import Loader, Mixture, Sequences

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork", "ignore:.*set_vital")


@pytest.fixture
def split(tmp_path):
    return counting(tmp_path, 97)  # 24 sequences of 4


def order(split, start, stop):
    return indices(Loader(split, 4, 1, sample_offset=start), stop - start)


def real(batches, steps=None):
    return [index for index in indices(batches, steps) if index >= 0]


def behind(loader, workers=2, **options):
    return DataLoader(loader, batch_size=None, num_workers=workers, **options)


@pytest.mark.parametrize("batch_size", [5, 6, 30])
@pytest.mark.parametrize("epochs", [1, 2])
def test_each_pass_takes_the_next_epochs(split, batch_size, epochs):
    loader, size = Loader(split, 4, batch_size, epochs=epochs), 24 * epochs
    for number, steps in enumerate([len(loader), None, None, len(loader)]):
        assert real(loader, steps) == order(split, number * size, (number + 1) * size)
        assert loader.state_dict()["samples"] == (number + 1) * size
    assert real(map(loader.batch_at, range(4 * len(loader)))) == order(split, 0, 4 * size)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"persistent_workers": True},
        pytest.param({"persistent_workers": True, "multiprocessing_context": "spawn"}, marks=pytest.mark.slow),
    ],
    ids=["new", "persistent", "spawned"],
)
def test_each_pass_takes_the_next_epochs_behind_workers(split, options):
    loader = Loader(split, 4, 5, epochs=1)
    batches = behind(loader, **options)
    seen = real(batches) + real(batches, len(loader)) + real(loader) + real(batches)
    seen += real(behind(loader, 3)) + real(batches)
    assert seen == order(split, 0, 6 * 24)


def test_a_worker_with_no_batch_does_not_hold_up_the_next_pass(split):
    batches = behind(Loader(split, 4, 30, epochs=1))
    assert real(batches) + real(batches) == order(split, 0, 48)


@pytest.mark.parametrize("persistent", [False, True])
def test_a_pass_after_one_that_was_broken_off_behind_workers_needs_its_last_batch(split, persistent):
    loader = Loader(split, 4, 8)
    batches = behind(loader, persistent_workers=persistent)
    first = list(islice(batches, 10))
    for again in (batches, loader):
        with pytest.raises(UsageError, match="broken off"):
            next(iter(again))
    loader.load_state_dict(loader.state_dict(after=first[-1]))
    assert indices(first) + indices(batches, 10) == order(split, 0, 160)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(("steps", "left"), [(2, 14), (5, 0), (None, 24)], ids=["within", "last batch", "after"])
def test_a_resumed_loop_finishes_its_pass_and_takes_the_next(split, workers, steps, left):
    before, after = (Loader(split, 4, 5, epochs=1) for _ in range(2))
    seen = real(before) + real(before, steps)
    after.load_state_dict(json.loads(json.dumps(before.state_dict())))
    batches = behind(after, workers)
    assert len(rest := real(batches)) == left
    assert seen + rest + real(batches) == order(split, 0, len(seen) + left + 24)


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("steps", [2, 5, None])
def test_stateful_data_loader_resumes_in_a_later_pass(split, workers, steps):
    before, after = (
        StatefulDataLoader(Loader(split, 4, 5, epochs=1), batch_size=None, num_workers=workers) for _ in range(2)
    )
    seen = real(before) + real(before, steps)
    after.load_state_dict(before.state_dict())
    assert seen + real(after) + real(after) == order(split, 0, 72 if steps else 96)


@pytest.mark.parametrize("workers", [0, 2])
def test_set_epoch_skips_ahead_between_passes_only(split, workers):
    loader = Loader(split, 4, 5, epochs=1)
    batches = behind(loader, workers)
    for epoch, expected in [(2, 2), (3, 3), (0, 4)]:
        loader.set_epoch(epoch)
        assert real(batches) == order(split, 24 * expected, 24 * expected + 24)
    for samples, epoch, stop in [(10, 0, 24), (34, 1, 48), (24, 0, 24), (24, 1, 48)]:
        loader.load_state_dict(Loader(split, 4, 5, epochs=1).state_dict() | {"samples": samples})
        loader.set_epoch(epoch)
        assert real(batches) == order(split, samples, stop)


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda loader: pickle.loads(pickle.dumps(loader))])
def test_a_copy_has_passes_of_its_own(split, duplicate):
    loader = Loader(split, 4, 6, epochs=1)
    real(behind(loader, 1))
    other = duplicate(loader)
    assert real(behind(other, 1)) == real(loader) == order(split, 24, 48)


@pytest.mark.parametrize("workers", [0, 1])
def test_sequences_heed_set_epoch(split, workers):
    rows = Sequences(split, 4)
    batches = DataLoader(rows, 24, num_workers=workers, persistent_workers=bool(workers))
    for epoch in (0, 1, 2, 1):
        rows.set_epoch(epoch)
        assert [batch["input_ids"][:, 0].tolist() for batch in batches] == [
            [4 * index for index in order(split, 24 * epoch, 24 * epoch + 24)]
        ]


def test_a_later_pass_keeps_to_max_epochs(split):
    mix = Mixture({"all": split}, {"all": 1}, max_epochs=1.5)
    loader = Loader(mix, 4, 6, samples=24)
    assert len(indices(loader)) == 24
    for later_pass in (lambda: indices(loader), lambda: Sequences(mix, 4, samples=24).set_epoch(1)):
        with pytest.raises(UsageError, match="runs out at sample 36"):
            later_pass()


def test_held_out_sequences_are_the_same_in_every_epoch(project):
    data = project.dataset(project.jsonl("a.jsonl", [f"text {number}" for number in range(60)]), holdout=0.5)
    rows = Sequences(data.validation, 4, samples=9)
    first = [row["input_ids"].tolist() for row in rows]
    rows.set_epoch(1)
    assert [row["input_ids"].tolist() for row in rows] == first


def test_an_unfinished_run_goes_on(split):
    loader = Loader(split, 4, 6, epochs=1)
    assert indices(loader, 3) + indices(loader) == indices(Loader(split, 4, 6, epochs=1))


@pytest.mark.parametrize("wrap", [False, True])
@pytest.mark.parametrize("workers", [0, 2])
def test_every_evaluation_starts_at_the_beginning(split, wrap, workers):
    loader = Loader(split, 4, 6).for_evaluation(wrap=wrap)
    next(iter(loader))
    batches = DataLoader(loader, batch_size=None, num_workers=workers)
    for steps in (2, 4, 4, 1, 4):
        assert indices(batches, steps) == list(range(6 * steps))


def test_evaluations_at_once_do_not_share_their_batches(split):
    loader = Loader(split, 4, 6).for_evaluation()
    one, other = zip(*zip(loader, loader, strict=True), strict=True)
    assert indices(one) == indices(other) == list(range(24))


def test_a_loaded_state_holds_for_one_evaluation(split):
    before, after = (Loader(split, 4, 6).for_evaluation() for _ in range(2))
    indices(before, 3)
    after.load_state_dict(before.state_dict())
    iter(after)  # a trainer may make an iterator that it never uses
    assert indices(after) == list(range(18, 24))
    assert indices(after) == list(range(24))
