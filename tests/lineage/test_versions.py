import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.corpus import prose
from tests.reference import texts
from tokenloom import lineage
from tokenloom.errors import RefError
from tokenloom.lineage import upkeep
from tokenloom.storage import garbage, leases


@pytest.fixture
def three(project):
    for label in "abc":
        project.build(project.jsonl("a.jsonl", prose(5, label)))


@pytest.mark.filterwarnings("ignore:.*was tagged")
def test_a_tag_moves_and_goes_with_its_version(project, three):
    for ref, label in [("corpus@v1", "a"), ("corpus@v2", "b")]:
        assert project.cli("tag", ref, "stable", "--json").json()["ref"] == ref
        assert texts(project.load("corpus@stable").train) == prose(5, label)
    assert project.cli("rm", "corpus@stable", "--json").json() == {"ref": "corpus@v2"}
    assert "no corpus@stable" in project.cli("show", "corpus@stable").err
    assert "was removed" in project.cli("rm", "corpus@v2").err


@pytest.mark.parametrize("tag", ["v2", "latest", "deadbeef", "../x", ""])
def test_a_tag_cannot_read_as_something_else(project, three, tag):
    outcome = project.cli("tag", "corpus", tag)
    assert outcome.code == 2 and "cannot be a tag" in outcome.err


def test_keep_last_spares_tagged_versions_and_other_names(project, three):
    project.build(project.jsonl("b.jsonl", prose(5)), name="other")
    project.cli("tag", "corpus@v1", "stable")
    assert project.cli("gc", "--keep-last", 0, "--delete").code == 2
    assert project.cli("gc", "--keep-last", 1, "--json").json()["versions"] == ["corpus@v2"]
    assert len(project.refs()) == 4
    project.cli("gc", "--keep-last", 1, "--delete")
    assert project.refs() == ["corpus@v1", "corpus@v3", "other@v1"]
    assert [project.cli("verify", ref).code for ref in project.refs()] == [0, 0, 0]


def test_gc_spares_a_version_that_is_being_tagged(project, three, monkeypatch):
    set_tag, swept = upkeep.set_tag, []

    def gc_then_tag(*arguments):
        swept.extend(lineage.gc(keep_last=1, delete=True)["versions"])
        set_tag(*arguments)

    monkeypatch.setattr(upkeep, "set_tag", gc_then_tag)
    assert (lineage.tag("corpus@v1", "stable"), swept) == ("corpus@v1", ["corpus@v2"])
    assert texts(project.load("corpus@stable").train) == prose(5, "a")
    assert project.stored("leases/*/*") == {}


def test_a_tag_that_comes_too_late_for_gc_fails_and_stays_where_it_was(project, three, monkeypatch):
    lineage.tag("corpus@v2", "stable")
    sweep, live_leases, waiting, tagging = garbage._sweep, leases.live_leases, threading.Event(), []

    def tag_then_sweep(*arguments):
        tagging.append(threads.submit(lineage.tag, "corpus@v1", "stable"))
        assert waiting.wait(30)
        sweep(*arguments)

    monkeypatch.setattr(leases, "live_leases", lambda *arguments: (live_leases(*arguments), waiting.set())[0])
    monkeypatch.setattr(garbage, "_sweep", tag_then_sweep)
    with ThreadPoolExecutor() as threads:
        assert lineage.gc(keep_last=1, delete=True)["versions"] == ["corpus@v1"]
    with pytest.raises(RefError, match="corpus@v1 was removed"):
        tagging[0].result()
    assert project.load("corpus@stable").ref == "corpus@v2"


def test_ls_of_a_mistyped_name_suggests_the_nearest(project, three):
    assert len(project.cli("ls", "corpus", "--json").json()["versions"]) == 3
    outcome = project.cli("ls", "corpsu")
    assert outcome.code == 1 and 'did you mean "corpus"' in outcome.err


def test_a_number_is_never_used_again(project, three):
    for _ in range(3):
        project.cli("rm", "corpus")
    project.cli("gc", "--delete")
    assert project.refs() == []
    assert project.build("a.jsonl")["ref"] == "corpus@v4"
    assert texts(project.load().train) == prose(5, "c")


def test_training_hashes_outlive_rm_and_gc(project):
    project.build(project.jsonl("a.jsonl", prose(20)), fresh_from=["corpus@*"], shard_tokens=300)
    project.cli("rm", "corpus@v1")
    assert project.cli("gc", "--delete", "--json").json()["bytes_by_step"]["pack"]
    assert texts(project.dataset(project.jsonl("a.jsonl", prose(30)), fresh_from=["corpus@*"]).train) == prose(30)[20:]
    assert project.cli("verify", "corpus@v2").code == 0
