"""Pass after pass over one loader, as trainers make them: they take `len` batches or fewer, and never one more."""

import pytest
from torch.utils.data import DataLoader

from tests.loader.runs import counting, indices
from tokenloom.loader import Loader

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")


@pytest.fixture
def split(tmp_path):
    return counting(tmp_path, 97)  # 24 sequences of 4


@pytest.mark.parametrize("batch_size", [5, 6, 30])
@pytest.mark.parametrize("epochs", [1, 2])
def test_a_run_starts_again_after_its_last_batch(split, batch_size, epochs):
    loader, whole = Loader(split, 4, batch_size, epochs=epochs), indices(Loader(split, 4, batch_size, epochs=epochs))
    for _ in range(3):
        assert indices(loader, len(loader)) == whole
        assert loader.state_dict()["samples"] == 24 * epochs
    assert indices(DataLoader(loader, batch_size=None, num_workers=1)) == whole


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
