"""Builds on a real Dask scheduler with two workers. They reach S3 directly, so `s3.proxy` sees the flow alone."""

import os
import pickle
import shutil
import signal
import socket
from pathlib import Path

import pytest

import tokenloom
from tests.corpus import prose
from tests.curation.plain import article
from tests.faults.trial import Command
from tests.pages import crawl, page, paragraphs
from tests.project import Project, compressed, jsonl_bytes, work
from tests.reference import texts
from tests.servers.dask import DaskCluster
from tests.servers.s3 import credentials
from tests.sources.test_user_code import SCORER
from tests.trap import Trap
from tokenloom.errors import SourceError, TokenloomError
from tokenloom.flows import build_without_server
from tokenloom.storage.store import Store
from tokenloom.tasks.cluster import Cluster
from tokenloom.waiting import spawn

pytestmark = pytest.mark.slow

FIELDS = {"order": "shuffle", "holdout": 0.1}


@pytest.fixture(scope="module")
def running(s3_server, tmp_path_factory):
    environment = credentials("writer") | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{s3_server.port}"}
    with DaskCluster(tmp_path_factory.mktemp("dask"), environment) as cluster:
        yield cluster


@pytest.fixture
def cluster(running):
    return running.scale_up_to(2)


@pytest.fixture
def gated(project):
    """A recipe that stalls midway, its fingerprint, and the trap that holds it."""
    rows = prose(300)
    for start in range(0, 300, 60):
        project.jsonl(f"parts/{start:03}.jsonl", rows[start : start + 60])
    fingerprint = Project(project.folder.parent, project.folder / "local").build("parts", **FIELDS)["fingerprint"]
    trap = Trap(project, rows[150])
    yield project.recipe({"path": "parts", "transform": trap.transform}, **FIELDS), fingerprint, trap
    trap.release()


def test_living_workers_run_the_model_and_the_code_of_the_key(project, cluster):
    project.write("scorer.py", SCORER)
    source = {"path": project.jsonl("a.jsonl", ["a", "b", "B"]), "signals": "scorer:score", "quality": "good = 1"}

    def kept(model, version):
        project.write("model.txt", model)
        recipe = project.recipe(source | {"signals_version": version})
        build_without_server(recipe, store=project.store, dask=cluster.address)
        return texts(project.load().train)

    for version, model in enumerate("abab"):  # more loads than workers, so one of them loads twice
        assert kept(model, version) == [model]
    project.write("scorer.py", SCORER.replace("text == WANTED", "text == WANTED.upper()"))
    assert kept("b", 3) == ["B"]


def test_local_compressed_and_s3_sources_give_the_local_fingerprint(project, s3, cluster, small_pieces):
    recipe = project.recipe(
        project.jsonl("a.jsonl", prose(150, "a")),
        {"path": project.jsonl("b.jsonl.gz", prose(150, "b")), "tokens": 7000},
        s3.put("in/c.jsonl.zst", compressed(".zst", jsonl_bytes(prose(60, "c")))),
        order="shuffle",
        holdout=0.1,
        shard_tokens=10_000,
    )
    local = build_without_server(recipe, project.store, workers=1)
    spread = build_without_server(recipe, f"{s3.url}/store", dask=cluster.address)
    assert spread["fingerprint"] == local["fingerprint"]
    assert work(spread, "documents") and len(work(spread, "tokenize")) > 6 and len(work(spread, "pack")) > 2
    assert project.cli("verify", "corpus", "--store", f"{s3.url}/store").code == 0
    assert not work(build_without_server(recipe, f"{s3.url}/store", dask=cluster.address))


def test_a_cluster_chooses_the_documents_that_one_process_does(project, s3, cluster, small_pieces):
    rows = [f"{article(n % 30)} ({n})" if n % 7 else "too short" for n in range(45)]
    recipe = project.recipe(
        {"path": project.jsonl("a.jsonl", rows), "quality": ["gopher", "repetition"]},
        near_dedupe=True,
        decontaminate=[{"name": "quiz", "path": project.jsonl("quiz.jsonl", [article(3)])}],
        **FIELDS,
    )
    local = build_without_server(recipe, project.store, workers=1)
    spread = build_without_server(recipe, f"{s3.url}/store", dask=cluster.address)
    dropped = spread["sources"][0]["dropped"]
    assert (spread["fingerprint"], dropped) == (local["fingerprint"], local["sources"][0]["dropped"])
    assert all(dropped[reason] for reason in ("quality:gopher.words", "contaminated:quiz", "near_duplicate"))
    assert len(work(spread, "measure")) > 6 and work(spread, "search")


def test_the_command_line_records_a_cluster_build_in_prefect(project, s3, cluster):
    sources = [project.jsonl("a.jsonl.gz", prose(99, "a")), s3.put("in/b.jsonl", jsonl_bytes(prose(99, "b")))]
    recipe = project.recipe(project.jsonl("c.jsonl", prose(99, "c")), *sources, order="shuffle")
    store = f"{s3.url}/store"
    spread = project.run("build", recipe, "--store", store, "--dask", cluster.address, "--json").json()
    assert spread["fingerprint"] == build_without_server(recipe, project.store, workers=1)["fingerprint"]
    (run,) = [key for key in s3.keys(".json") if key.startswith("store/runs/")]
    assert b'"flow_run":{"id"' in s3.get(run)
    assert s3.keys(".ids") and not any(s3.proxy.count(f"PUT /{s3.name}/{key} ") for key in s3.keys(".ids"))


def test_tokens_pass_through_neither_the_flow_nor_the_scheduler(project, s3, cluster, monkeypatch):
    submit, sent, answered = type(cluster.client).submit, [], []

    def watched(client, *arguments, **options):
        sent.append(len(pickle.dumps(arguments)))
        future = submit(client, *arguments, **options)
        answered.append(len(pickle.dumps(future.result())))
        return future

    monkeypatch.setattr(type(cluster.client), "submit", watched)
    path = project.jsonl("a.jsonl", [text * 200 for text in prose(100)])
    report = build_without_server(project.recipe(path), s3.url, dask=cluster.address)
    assert report["splits"]["train"]["tokens"] > 1_000_000
    assert len(sent) == 9  # the tokenizer, cut, tokenize, holdout, select, deal, mix, pack and fingerprint
    assert max(sent) < 10_000 and max(answered) < 10_000
    (ids,), (shard,) = s3.keys(".ids"), s3.keys(".bin")
    assert not any(s3.proxy.count(f"{verb} /{s3.name}/{key}") for verb in ("GET", "PUT") for key in (ids, shard))
    project.cli("verify", "corpus", "--store", s3.url)
    assert s3.proxy.count(f"GET /{s3.name}/{shard}")  # so the proxy would have shown a read


def test_a_worker_killed_midway_changes_nothing(project, s3, cluster, gated):
    recipe, fingerprint, trap = gated
    build = spawn(lambda: build_without_server(recipe, s3.url, dask=cluster.address))
    cluster.kill_worker(trap.caught(has_ended=build.done))
    trap.release()
    assert build.result(90)["fingerprint"] == fingerprint
    assert len(cluster.client.nthreads()) == 1
    assert project.cli("verify", "corpus", "--store", s3.url).code == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stop_does_not_wait_for_the_workers(project, s3, cluster, gated, number):
    recipe, fingerprint, trap = gated
    arguments = ["build", recipe, "--store", s3.url, "--dask", cluster.address, "--no-server"]
    build = Command(arguments, project.folder, {})
    try:
        build.caught_in(trap)
        build.stop(number)  # the held task never ends by itself
    finally:
        build.end()
    assert build.wait() == 128 + number and "run the same command again" in build.err
    trap.release()
    resumed = build_without_server(recipe, s3.url, dask=cluster.address)
    assert resumed["fingerprint"] == fingerprint


def test_a_connection_that_ends_with_a_message_unsent_prints_no_traceback(project, cluster):
    script = f"""
import time
from tokenloom.storage.store import Store
from tokenloom.tasks.cluster import Cluster
workers = Cluster({cluster.address!r}, Store.create({str(project.store)!r}))
stream = workers._client.scheduler_comm
workers._client.loop.add_callback(lambda: (stream.send(dict(op="heartbeat-client")), stream.comm.abort()))
while not stream.stopped.is_set():
    time.sleep(0.001)
workers.close()
"""
    done = project.python("-c", script)
    assert done.code == 0 and "Traceback" not in done.err, done.err


def test_errors_of_the_work_arrive_as_they_are(project, cluster):
    with pytest.raises(SourceError, match="line 2 is not JSON"):
        build_without_server(project.recipe(project.write("a.jsonl", '{"text": "a"}\n{\n')), dask=cluster.address)
    workers = Cluster(cluster.address, Store.create(project.store))
    try:
        with pytest.raises(FileNotFoundError):  # not mistaken for a fault of the cluster
            workers.run(os.stat, project.folder / "absent")
    finally:
        workers.close()


@pytest.mark.parametrize("form", ["tcp://127.0.0.1:{}", "nonsense://127.0.0.1:{}"])
def test_an_unreachable_scheduler_is_named(project, monkeypatch, form):
    monkeypatch.setattr("tokenloom.tasks.cluster._CONNECT_SECONDS", 1)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = form.format(closed.getsockname()[1])
        outcome = project.cli("build", project.recipe(project.jsonl("a.jsonl", ["a"])), "--dask", address)
    assert outcome.code == 1 and f"cannot reach the Dask scheduler at {address}" in outcome.err


def test_a_store_that_workers_do_not_share_is_refused(project, cluster):
    recipe = project.recipe(project.jsonl("a.jsonl", ["a"]))
    cluster.client.run(Store.create, "memory://unshared")  # each has its own, under the same name
    outcome = project.cli("build", recipe, "--store", "memory://unshared", "--dask", cluster.address)
    assert outcome.code == 1 and "does not see the store memory://unshared" in outcome.err


def test_no_workers_wrong_credentials_and_a_lost_scheduler_are_named(project, s3, gated, tmp_path, monkeypatch):
    recipe, _, trap = gated
    monkeypatch.setattr("tokenloom.tasks.cluster._WORKER_SECONDS", 1)
    monkeypatch.setattr("tokenloom.tasks.cluster._CONNECT_SECONDS", 3)
    with DaskCluster(tmp_path, credentials("stranger")) as other:
        with pytest.raises(TokenloomError, match="has had no worker"):
            build_without_server(recipe, s3.url, dask=other.address)
        other.scale_up_to(1).client.close()
        with pytest.raises(TokenloomError, match=r"does not see the store s3://.*check your credentials"):
            build_without_server(recipe, s3.url, dask=other.address)
        build = spawn(lambda: build_without_server(recipe, project.store, dask=other.address))
        trap.caught(has_ended=lambda: build.done() and repr(build.exception()))
        other.scheduler.kill()
        with pytest.raises(TokenloomError, match=r"(?s)Dask cluster at .* lost a task.*Finished pieces are kept"):
            build.result(60)


@pytest.mark.parametrize("fault", ["has other Tokenloom code", "does not see the store s3://"])
def test_a_worker_that_joins_late_is_checked_like_the_first(project, s3, gated, tmp_path, fault):
    recipe, _, trap = gated
    other = shutil.copytree(Path(tokenloom.__file__).parent, tmp_path / "other" / "tokenloom")
    with (other / "errors.py").open("a") as module:
        module.write("# edited\n")
    environment = {"PYTHONPATH": str(other.parent)} if "code" in fault else credentials("stranger")
    with DaskCluster(tmp_path, {}) as cluster:
        build = spawn(lambda: build_without_server(recipe, s3.url, dask=cluster.scale_up_to(1).address))
        first = trap.caught(has_ended=build.done)
        cluster.add_worker(**environment)
        cluster.kill_worker(first)
        trap.release()
        with pytest.raises(TokenloomError, match=rf"the Dask worker tcp://127.0.0.1:\d+ {fault}"):
            build.result(90)
    assert project.cli("ls", "--json", "--store", s3.url).json()["versions"] == []


def test_a_cluster_cleans_and_scores_pages_as_one_process_does_and_a_copy_has_it_all(
    project, s3, cluster, small_pieces
):
    source = {
        "path": project.write("a.warc.gz", crawl([page(paragraphs(n, "en" if n % 4 else "de", 2)) for n in range(30)])),
        "edit": ["web_lines", {"replace": "river", "with": "stream"}],
        "language": "en",
        "scores": {"mine": {"like": project.jsonl("good.jsonl", [paragraphs(n)[0] for n in range(50, 70)])}},
        "take": "best",
        "rank_by": "mine",
        "tokens": 5000,
    }
    recipe = project.recipe(source, **FIELDS)
    local = build_without_server(recipe, project.store, workers=1)
    spread = build_without_server(recipe, f"{s3.url}/store", dask=cluster.address)
    assert spread["fingerprint"] == local["fingerprint"] and spread["sources"][0]["dropped"]["not_taken"]

    assert project.cli("copy", "corpus", project.folder / "copy", "--store", f"{s3.url}/store").code == 0
    assert not work(build_without_server(recipe, project.folder / "copy", workers=1))
