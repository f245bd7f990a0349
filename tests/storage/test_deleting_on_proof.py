"""What a store's repeated faults, and a bar at the worst moment, must never cost."""

import os
import time

import pytest

from tests import faulty
from tests.corpus import prose
from tests.faulty import LISTINGS, READS, Disk
from tests.project import Project, work
from tests.reference import texts
from tokenloom import lineage
from tokenloom.errors import StoreError
from tokenloom.storage import leases
from tokenloom.storage.store import Store

ROWS = prose(8)
NO_ATOMIC_CREATE = "cannot create a file only if it is absent"


@pytest.fixture
def on_disk(tmp_path):
    """Gives a project whose store is a faulty disk, and that disk."""

    def make(scheme="memory"):
        disk = Disk(scheme=scheme)
        project = Project(tmp_path, disk.url)
        project.jsonl("a.jsonl", ROWS)
        return project, disk

    with faulty.mounted():
        yield make


def spoil(act):
    return bytes(len(act()))


@pytest.mark.parametrize(
    ("fault", "times"), [pytest.param(faulty.shorten, 3, marks=pytest.mark.slow), (spoil, 2), (spoil, 1000)]
)
def test_bad_reads_never_make_a_build_delete(on_disk, fault, times):
    project, disk = on_disk()
    project.build("a.jsonl")
    before = disk.contents("data/", "artifacts/")
    disk.strike(fault, READS, range(times), "data/")
    if times < 1000:
        assert texts(project.dataset({"path": "a.jsonl", "tokens": 6}, name="other").train) == [ROWS[0][:5]]
    else:
        assert "is damaged" in project.refusal(StoreError, {"path": "a.jsonl", "tokens": 6}, name="other")
    assert len(disk.struck) >= 2
    disk.mend()
    assert before.keys() <= disk.contents("data/", "artifacts/").keys()
    assert lineage.verify("corpus", store=disk.url)["problems"] == []
    assert work(project.build("a.jsonl")) == []


@pytest.mark.parametrize("fault", [faulty.fail, faulty.not_found])
@pytest.mark.parametrize("first", [0, 1], ids=["from the first look", "from the second"])
def test_gc_deletes_nothing_while_a_datasets_folder_cannot_be_listed(on_disk, fault, first):
    project, disk = on_disk("plain")
    project.build("a.jsonl")
    before = disk.contents("")
    disk.strike(fault, LISTINGS, range(first, 1000), "datasets/corpus")
    with pytest.raises(StoreError, match=disk.url):
        lineage.gc(delete=True, store=disk.url)
    assert disk.contents("") == before


@pytest.mark.parametrize("error", [FileNotFoundError, OSError])
@pytest.mark.parametrize("look", [0, 1])
def test_gc_deletes_nothing_when_a_local_listing_fails_once(project, monkeypatch, error, look):
    project.build(project.jsonl("a.jsonl", ROWS))
    before, scandir, looks = project.stored("data/*/*"), os.scandir, []

    def failing(path):
        if path == project.store / "datasets/corpus":
            looks.append(path)
            if len(looks) == look + 1:
                raise error("stale file handle")
        return scandir(path)

    monkeypatch.setattr(os, "scandir", failing)
    assert project.cli("gc", "--delete").code == (error is OSError)
    assert len(looks) > look and project.stored("data/*/*") == before


def test_forgets_dry_run_gives_the_same_answer_and_writes_nothing(project):
    assert project.cli("forget", "--text", ROWS[2], "--dry-run").code == 0 and not project.store.exists()
    project.build(project.jsonl("a.jsonl", ROWS))
    before = project.stored("**/*")
    assert "Would bar" in project.cli("forget", "--text", ROWS[2], "--dry-run").out
    preview = lineage.forget(text=ROWS[2], dry_run=True)
    assert project.stored("**/*") == before and not project.build("a.jsonl")["published"]
    assert preview == lineage.forget(text=ROWS[2]) and preview["versions"] == ["corpus@v1"]


@pytest.mark.parametrize("fields", [{}, {"fresh_from": "corpus@*"}])
@pytest.mark.parametrize(("held", "listing_fails"), [(True, False), (True, True), (False, False)])
def test_a_bar_just_before_the_record_is_written_withdraws_the_version(on_disk, fields, held, listing_fails):
    project, disk = on_disk()
    text, answers = ROWS[2] if held else "in no source", []

    def forget(act):
        answers.append(lineage.forget(text=text, store=disk.url))
        disk.strike(faulty.fail, faulty.LISTINGS, [0] * listing_fails, "barred")

    disk.strike(forget, {"mkdir"}, [0], "datasets/")
    report = project.build("a.jsonl", **fields)
    assert answers[0]["versions"] == []
    assert project.refs() == [report["ref"]] == ["corpus@v2" if held else "corpus@v1"]
    assert texts(project.load().train) == [row for row in ROWS if row != text]


@pytest.mark.parametrize("scheme", ["memory", "plain"])
def test_only_a_store_with_no_atomic_create_is_warned_of(on_disk, scheme):
    project, disk = on_disk(scheme)
    assert [NO_ATOMIC_CREATE in line for line in project.build("a.jsonl")["warnings"]] == [True] * (scheme == "plain")
    assert disk.contents("leases/") == {}


@pytest.mark.slow
def test_an_s3_server_that_ignores_the_condition_is_warned_of(tmp_path, s3, monkeypatch):
    from s3fs import S3FileSystem

    project, call = Project(tmp_path, s3.url), S3FileSystem._call_s3
    assert project.build(project.jsonl("a.jsonl", ROWS))["warnings"] == []
    monkeypatch.setattr(S3FileSystem, "_call_s3", lambda *given, IfNoneMatch=None, **named: call(*given, **named))
    (warning,) = project.build(project.jsonl("a.jsonl", ROWS[1:]))["warnings"]
    assert NO_ATOMIC_CREATE in warning and project.refs() == ["corpus@v1", "corpus@v2"]


def test_a_record_that_another_writer_replaced_is_noticed(on_disk):
    project, disk = on_disk("plain")
    rival, elsewhere = on_disk("plain")
    rival.build(rival.jsonl("b.jsonl", ROWS[:2]))
    disk.strike(lambda act: (act(), disk.files.update(elsewhere.files)), {"create"}, [0], "datasets/")
    assert project.build("a.jsonl")["ref"] == "corpus@v2"
    assert [texts(project.load(ref).train) for ref in project.refs()] == [ROWS[:2], ROWS]


def test_a_killed_builds_claim_is_passed_in_time_and_freed_by_gc(on_disk, monkeypatch):
    project, disk = on_disk("plain")
    disk.strike(faulty.fail, {"delete"}, [0], "leases/claims/")
    with leases.claiming(Store(disk.url), "datasets/corpus/v1.json"):
        pass
    monkeypatch.setattr(leases, "_CLAIM_SECONDS", 0.01)
    assert project.build("a.jsonl")["ref"] == "corpus@v1"
    ((claim, data),) = disk.contents("leases/").items()
    disk.files[claim] = (data, time.time() - leases.LIFETIME - 1)
    lineage.gc(delete=True, store=disk.url)
    assert disk.contents("leases/") == {}
