"""A mixture's validation holds nothing that the mixture trains on."""

import json
import pickle

import pytest

from tests.corpus import prose
from tests.loader.test_batches import check_edges
from tests.project import Project
from tests.reference import documents
from tokenloom.errors import UsageError
from tokenloom.loader import Loader, Mixture


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("unseen"))
    paths = [project.jsonl(f"{name}.jsonl", prose(100, name)) for name in "ab"]
    return project, *(project.dataset(*paths, holdout=share, shard_tokens=150) for share in (0.15, 0.4))


def mixed(**parts):
    return Mixture(parts, dict.fromkeys(parts, 1))


def ids(split):
    return [each.ids for each in documents(split)]


def test_documents_that_another_version_trains_on_are_left_out(built):
    _, small, large = built
    held, trained = mixed(small=small.train, large=large.train).validation(), ids(small.train) + ids(large.train)
    expected = [each for each in ids(large.validation) if each not in trained]
    part = held.parts["large"]
    assert 0 < len(expected) == part.num_documents < large.validation.num_documents
    assert ids(part) == expected == ids(part.source("web")) + ids(part.source("web1"))
    assert part.tokens().tolist() == [token for each in expected for token in each]
    check_edges(part, expected, "aligned", world=2)
    assert held.parts["small"].fingerprint == small.validation.fingerprint


def test_only_the_sources_that_are_mixed_count_as_trained_on(built):
    _, small, large = built
    held = mixed(one=small.train.source("web"), other=large.train.source("web1")).validation()
    assert held.parts["other"].fingerprint == large.validation.source("web1").fingerprint


@pytest.mark.parametrize("windows", ["shared", "packed"])
def test_what_is_left_can_be_sent_and_explained(built, windows):
    project, small, large = built
    loader = Loader(mixed(large=large.train, small=small.train).validation(), 64, 4, windows=windows).for_evaluation()
    batch = next(iter(loader))
    assert next(iter(pickle.loads(pickle.dumps(loader)))).input_ids.tolist() == batch.input_ids.tolist()
    rows, state = loader.explain(batch), project.write("state.json", json.dumps(loader.state_dict()))
    assert project.cli("explain", "--state", state, "--json").json()["rows"] == rows
    assert all((*each["text"].encode(), 256) in ids(small.validation) for row in rows for each in row["documents"])


def test_a_part_with_nothing_left_is_refused(built):
    _, small, _ = built
    with pytest.raises(UsageError, match=r'part "a": all \d+ of its held-out .* validation of corpus@v1'):
        mixed(a=small.train, b=small.validation).validation()
