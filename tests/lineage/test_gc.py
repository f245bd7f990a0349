import os
import threading
import time

import pytest

from tests.corpus import prose
from tests.project import Project, work
from tests.reference import texts
from tokenloom import lineage
from tokenloom.errors import StoppedError, StoreError
from tokenloom.storage import leases
from tokenloom.storage.artifacts import all_artifact_ids
from tokenloom.storage.store import Store


@pytest.fixture(params=["local", pytest.param("s3", marks=pytest.mark.slow)])
def anywhere(request, tmp_path):
    return Project(tmp_path, request.getfixturevalue("s3").url if request.param == "s3" else None)


def sizes(project):
    return {path: entry.size for path, entry in Store(project.store).files.listing("data").items()}


def leave_garbage(project):
    project.cli("rm", project.build(project.jsonl("old.jsonl", prose(20, "old")), name="old")["ref"])


def test_a_dry_run_tells_exactly_what_delete_frees(anywhere):
    leave_garbage(anywhere)
    source = anywhere.jsonl("a.jsonl", prose(20))
    anywhere.build(source)
    files, before = Store(anywhere.store).files.listing(""), sizes(anywhere)
    assert "dry run" in anywhere.cli("gc").out
    planned = anywhere.cli("gc", "--json").json()
    assert Store(anywhere.store).files.listing("") == files
    assert anywhere.cli("gc", "--delete", "--json").json() == planned | {"deleted": True}
    assert planned["kept_bytes"] == sum(sizes(anywhere).values())
    assert planned["bytes"] == sum(before.values()) - planned["kept_bytes"]
    assert planned["bytes_by_step"]["pack"] == 2 * sum(len(text.encode()) + 1 for text in prose(20, "old"))
    assert anywhere.cli("gc", "--json").json()["files"] == 0
    assert work(anywhere.build(source)) == []


@pytest.mark.parametrize("options", [{"tokens": 6000}, {"join_rows": 7}])
def test_a_repeat_after_gc_does_no_work(project, http, small_pieces, options):
    project.jsonl("a.jsonl", prose(200))
    source = {"path": http.url("a.jsonl"), **options}
    project.build(source, holdout=0.1)
    lineage.gc(delete=True)
    assert work(project.build(source, holdout=0.1)) == []


def test_shared_shards_stay_while_one_version_needs_them(project):
    project.build(project.jsonl("a.jsonl", prose(20)), shard_tokens=300)
    project.build(project.jsonl("b.jsonl", prose(30)), shard_tokens=300)
    assert lineage.gc(keep_last=1, delete=True)["bytes_by_step"]["pack"] <= 600  # only the last shard differed
    assert texts(project.load().train) == prose(30)


@pytest.mark.parametrize(
    ("anywhere", "from_garbage"),
    [("local", False), ("local", True), pytest.param("s3", True, marks=pytest.mark.slow)],
    indirect=["anywhere"],
)
def test_gc_at_every_boundary_costs_a_build_nothing(anywhere, monkeypatch, from_garbage):
    """With `from_garbage`, a sweep first runs as the build looks up a removed version's pieces."""
    source, store, swept = anywhere.jsonl("a.jsonl", prose(20)), str(anywhere.store), []
    if from_garbage:
        anywhere.cli("rm", anywhere.build(source)["ref"])
    add, note, turn = Store.add, leases.Lease.note, threading.Lock()

    def sweep():
        with turn:
            swept.append(lineage.gc(delete=True, store=store))

    def note_then_gc(lease, artifact_ids):
        note(lease, artifact_ids := list(artifact_ids))
        if swept or artifact_ids[0].startswith("tokenize/") or not from_garbage:
            sweep()

    monkeypatch.setattr(leases.Lease, "note", note_then_gc)
    monkeypatch.setattr(Store, "add", lambda *arguments: (sweep() if swept else None, add(*arguments))[1])
    report = anywhere.build(source)
    assert report["warnings"] == [] and len(swept) >= 9
    assert any(found["artifacts"] for found in swept) == from_garbage
    assert bool(work(report, "tokenize")) != from_garbage
    assert texts(anywhere.load().train) == prose(20)
    assert work(anywhere.build(source)) == []


def test_a_build_waits_for_a_sweep(project):
    store, stop = Store.create(), threading.Event()
    stop.set()
    sweep, build = leases.Lease(store, "sweeps"), leases.Lease(store, "builds", stop)
    with pytest.raises(StoppedError, match="waiting for gc"):
        build.note(["pack/0"])
    sweep.release()
    build.note(["pack/0"])
    build.release()


def test_a_lease_protects_only_until_it_expires(project):
    leave_garbage(project)
    lease = leases.Lease(Store(), "builds")
    lease.note(all_artifact_ids(Store()))
    assert lineage.gc(delete=True)["files"] == 0
    for path in project.stored("leases/*/*"):
        os.utime(path, (time.time() - leases.LIFETIME - 1,) * 2)
    assert lineage.gc(delete=True)["bytes_by_step"]["pack"]
    assert project.stored("leases/*/*") == {}
    lease.release()


@pytest.mark.skipif(not os.path.exists("/proc/self/ns/pid"), reason="only Linux tells that a lease's process is gone")
def test_a_dead_builds_files_go_at_once(project):
    script = (
        "import os, tokenloom.flows as flows\n"
        "replace = os.replace\n"
        "os.replace = lambda old, new: os._exit(9) if str(new).endswith('.bin') else replace(old, new)\n"
        "flows.build_without_server('recipe.yaml', workers=1)"
    )
    project.recipe(project.jsonl("a.jsonl", prose(3)))
    assert project.python("-c", script).code == 9
    assert project.stored("leases/builds/*") and project.stored("scratch/*")
    lineage.gc(delete=True)
    assert sizes(project) == project.stored("scratch/*") == {}


def test_a_sweep_that_slept_stops_even_if_it_has_renewed_since(project, monkeypatch):
    leave_garbage(project)
    before, clock = sizes(project), leases.Lease.clock

    def after_a_sleep(lease):
        lease._renewed_here -= leases.LIFETIME
        lease.renew()
        return clock(lease)

    monkeypatch.setattr(leases.Lease, "clock", after_a_sleep)
    with pytest.raises(StoreError, match="held up"):
        lineage.gc(delete=True)
    assert sizes(project) == before


@pytest.mark.parametrize("pattern", ["data", "data/*", "artifacts", "artifacts/*"])
def test_nothing_behind_a_link_is_deleted(project, pattern):
    leave_garbage(project)
    for folder in list(project.store.glob(pattern)):
        folder.symlink_to(folder.rename(project.folder / folder.name))
    outside = set(project.folder.rglob("*"))
    lineage.gc(delete=True)
    assert set(project.folder.rglob("*")) == outside


def test_foreign_files_stay(project):
    leave_garbage(project)
    folders = ["", "data", "data/0", "scratch", "artifacts/pack", "leases/builds", "barred", "datasets/old"]
    foreign = [project.store / folder / "notes.json" for folder in folders]
    for path in foreign:
        path.parent.mkdir(exist_ok=True)
        path.write_text("{}")
        os.utime(path, (0, 0))
    assert lineage.gc(delete=True)["files"]
    assert all(path.exists() for path in foreign)


@pytest.mark.parametrize("fault", ["link", "manifest"])
def test_gc_refuses_when_it_cannot_tell_what_a_version_needs(project, fault):
    project.build(project.jsonl("a.jsonl", prose(5)))
    before, folder = sizes(project), project.store / "datasets/corpus"
    if fault == "link":
        folder.symlink_to(folder.rename(project.folder / "corpus"))
    else:
        next(project.store.glob("artifacts/fingerprint/*")).write_text("{")
    with pytest.raises(StoreError, match=fault):
        lineage.gc(delete=True)
    assert sizes(project) == before
