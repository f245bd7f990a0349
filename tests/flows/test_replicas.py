"""Dask workers that have another file than the flow at the same path, or other libraries; and cluster objects.

A path through /proc/self/cwd leads each process into its own folder, which needs no root.
"""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.corpus import prose
from tests.curation.plain import article
from tests.project import work
from tests.servers.dask import DaskCluster
from tokenloom.errors import TokenloomError, UsageError
from tokenloom.flows import build, build_without_server
from tokenloom.sources.inputs import local_file
from tokenloom.storage.store import Store
from tokenloom.tasks import cluster_worker, replicas
from tokenloom.tasks.cluster import Cluster

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not os.path.isdir("/proc/self/cwd"), reason="it needs /proc")]

HERE = "/proc/self/cwd"
DIFFERS = r"is not the same on the Dask worker tcp://127.0.0.1:\d+ as where the build began"
NAMES = ["a.jsonl", "a.jsonl.gz", "a.parquet", "a.csv", "a.npy"]
ROWS = [f"{text} seed" for text in prose(60)]


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with DaskCluster(tmp_path_factory.mktemp("dask"), {}) as cluster:
        yield cluster.scale_up_to(1)


@pytest.fixture
def theirs(running, project, tmp_path, monkeypatch, small_pieces):
    """The worker's folder. The flow's is the project's."""
    monkeypatch.chdir(project.folder)
    (folder := project.folder / "theirs").mkdir()
    running.client.run(os.chdir, folder)
    return folder


def write(project, name, rows):
    """Write a file, and give a source that reads its name in each host's own folder."""
    source = {"path": f"{HERE}/{Path(name).name}"}
    if name.endswith(".parquet"):
        project.parquet(name, [{"text": row, "site": "s"} for row in rows], row_group_size=10, compression="none")
    elif name.endswith(".csv"):
        project.write(name, "text\n" + "".join(f'"{row}"\n' for row in rows))
    elif name.endswith(".npy"):
        np.save(project.folder / name, np.array([value for row in rows for value in [*row.encode(), 256]], np.uint16))
        source["split_at_id"] = 256
    else:
        project.jsonl(name, rows)
    return source


def edited(rows):
    """Of the same size, and the same but for the last row."""
    return [*rows[:-1], rows[-1].replace("seed", "SEED")]


def fingerprint(recipe, store, **options):
    return build_without_server(recipe, store, workers=1, **options)["fingerprint"]


@pytest.mark.parametrize("name", NAMES)
def test_a_replica_that_differs_is_refused_and_an_equal_one_is_read(project, running, theirs, tmp_path, name):
    recipe = project.recipe(write(project, name, ROWS))
    wanted = fingerprint(recipe, tmp_path / "local")
    write(project, f"theirs/{name}", edited(ROWS))
    status = os.stat(name)
    os.utime(theirs / name, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(TokenloomError, match=f"{name} {DIFFERS}"):
        fingerprint(recipe, project.store, dask=running.address)
    assert project.refs() == []
    shutil.copyfile(name, theirs / name)
    assert fingerprint(recipe, project.store, dask=running.address) == wanted


@pytest.mark.parametrize("other", [edited(ROWS), ROWS[:20], None], ids=["edited", "short", "damaged"])
@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_a_piece_that_was_cut_elsewhere_is_compared_by_its_own_digest(
    project, running, theirs, tmp_path, monkeypatch, name, other
):
    recipe = project.recipe(write(project, name, ROWS) | {"on_bad_row": "skip"})
    wanted = fingerprint(recipe, tmp_path / "local")
    Store.create(project.store)
    shutil.copytree(tmp_path / "local" / "memos", project.store / "memos", dirs_exist_ok=True)  # how it was cut
    monkeypatch.setattr("tokenloom.tasks.cluster.whole_digest", None)  # so the flow must not read the file
    if other:
        write(project, f"theirs/{name}", other)
    else:
        (theirs / name).write_bytes(b"x" * os.path.getsize(name))
    with pytest.raises(TokenloomError, match=f"{name} {DIFFERS}"):
        fingerprint(recipe, project.store, dask=running.address)
    shutil.copyfile(name, theirs / name)
    assert fingerprint(recipe, project.store, dask=running.address) == wanted


def test_a_replica_gives_further_fields_of_rows_that_are_stored(project, running, theirs):
    source = write(project, "a.parquet", ROWS) | {"edit": ["emails"]}
    shutil.copyfile("a.parquet", theirs / "a.parquet")
    for fields in ([], ["site"]):
        build_without_server(project.recipe(source | {"keep_fields": fields}), project.store, dask=running.address)
    assert set(project.load().train.documents()["site"].to_pylist()) == {"s"}


def test_a_benchmark_is_compared_too_and_no_fallback_hides_a_difference(project, running, theirs):
    rows = [article(number) for number in range(4)]
    source = write(project, "a.jsonl", rows) | {"fallback": "spare", "tokens": 1000}
    quiz = write(project, "quiz.jsonl", rows[:1]) | {"name": "quiz"}
    spare = {"name": "spare", "path": project.jsonl("spare.jsonl", ROWS)}
    recipe = project.recipe(source, decontaminate=[quiz], reserves=[spare])
    write(project, "theirs/quiz.jsonl", [rows[0].swapcase()])
    with pytest.raises(TokenloomError, match=f"quiz.jsonl {DIFFERS}"):
        build_without_server(recipe, project.store, dask=running.address)
    shutil.copyfile("quiz.jsonl", theirs / "quiz.jsonl")
    with pytest.raises(TokenloomError, match=r"cannot read .*a.jsonl .*every worker needs the local files"):
        build_without_server(recipe, project.store, dask=running.address)
    shutil.copyfile("a.jsonl", theirs / "a.jsonl")
    report = build_without_server(recipe, project.store, dask=running.address)
    assert report["sources"][0]["dropped"]["contaminated:quiz"] == 1


def test_a_replica_that_changes_after_its_proof_is_refused(project):
    file = local_file(project.write("a.txt", "one"))
    digests = {file: replicas.whole_digest(file)}
    project.write("a.txt", "one")  # the same bytes under another stamp
    replicas.Call.of(file.check_unchanged).run("w", digests)
    with pytest.raises(TokenloomError, match="is not the same on the Dask worker w"):
        replicas.Call.of(Rewriting(file)).run("w", digests)


class Rewriting:
    def __init__(self, file):
        self.file = file

    def __call__(self):
        Path(self.file.url).write_text("two")
        self.file.check_unchanged()


def test_the_flow_reads_no_file_that_the_workers_share(project, running, theirs, monkeypatch):
    monkeypatch.setattr("tokenloom.tasks.cluster.whole_digest", None)
    assert fingerprint(project.recipe(project.jsonl("a.jsonl.gz", ROWS)), project.store, dask=running.address)


@pytest.mark.parametrize("name", ["Unicode", "Python", "py3langid", "resiliparse"])
def test_a_worker_with_another_version_of_what_is_in_keys_is_refused(project, running, monkeypatch, name):
    own = cluster_worker.installed()
    monkeypatch.setattr(cluster_worker, "installed", lambda: own | {name: "0.1"})
    with pytest.raises(TokenloomError, match=f"the Dask worker .* has {name} {own[name]} and the flow has 0.1"):
        Cluster(running.address, Store.create(project.store))


def test_an_adaptive_cluster_starts_from_no_worker_and_is_left_open(project, tmp_path):
    from distributed import Client, LocalCluster

    recipe = project.recipe(project.jsonl("a.jsonl", ROWS))
    wanted = fingerprint(recipe, tmp_path / "local")
    quiet = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, threads_per_worker=1, **quiet) as cluster:
        cluster.adapt(minimum=0, maximum=3, interval="100ms", wait_count=600)
        assert fingerprint(recipe, project.store, dask=cluster) == wanted
        with Client(cluster, set_as_default=False) as client:
            workers = Cluster(client, Store.create(project.store))
            workers.close()
            assert workers.count == 3  # or too little work would wait for it to grow
            assert work(build_without_server(recipe, tmp_path / "again", dask=client))
            assert client.submit(abs, -1).result() == 1
            for given in (cluster, client):  # Prefect hands the object on, and records none of its insides
                assert build.validate_parameters({"recipe": recipe, "dask": given})["dask"] is given
                assert build.serialize_parameters({"dask": given}) == {"dask": f"<{type(given).__name__}>"}
    for closed in (cluster, client):
        with pytest.raises(UsageError, match="that was given as dask is closed"):
            build_without_server(recipe, project.store, dask=closed)
    with pytest.raises(UsageError, match="dask takes a scheduler's address, a cluster or a Client"):
        build_without_server(recipe, project.store, dask=8786)
