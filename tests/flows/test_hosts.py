"""A crawl built by Dask workers that share nothing with the flow but a network, an S3 store and the recipe's code."""

import os

from tests.pages import crawl, page, paragraphs
from tests.project import work
from tests.servers.dask import DaskCluster
from tests.servers.hosts import Gateway, Network
from tests.trap import Trap
from tokenloom.flows import build_without_server
from tokenloom.waiting import spawn

HOLDING = """
import trapping

def edit(text):
    trapping.text({"text": text.splitlines()[0]})
    return text
"""


def write_crawl(project):
    """Two files. The second has copies and near-copies of pages in the first."""
    first = [paragraphs(number) for number in range(8)]
    near = [[*each[:-1], f"{each[-1]} Thanks."] for each in first[2:4]]
    second = [*(paragraphs(number) for number in range(8, 14)), *first[:2], *near]
    project.write("crawl/a.warc.gz", crawl(map(page, first)))
    return project.write("crawl/b.warc.gz", crawl(map(page, second)))


def test_a_crawl_has_the_local_fingerprint_while_hosts_come_and_go(project, s3, s3_server, tmp_path, monkeypatch):
    monkeypatch.setattr("tokenloom.sources.pieces.PIECE_BYTES", 8192)
    path = write_crawl(project)
    project.write("holding.py", HOLDING)
    trap = Trap(project, paragraphs(5)[0])
    source = {"path": "crawl/*.warc.gz", "extract": "main", "edit": ["holding:edit"]}
    recipe = project.recipe(source, dedupe=True, near_dedupe=True, order="shuffle", holdout=0.2)

    with Network(tmp_path, project.folder / "crawl") as network, Gateway(network, s3_server.port) as gateway:
        own_folders = dict.fromkeys(["TMPDIR", "TOKENLOOM_CACHE", "DASK_TEMPORARY_DIRECTORY"], str(network.temporary))
        with DaskCluster(tmp_path, own_folders | {"AWS_ENDPOINT_URL": gateway.url}, network.ip) as cluster:
            for _ in range(2):
                cluster.start_worker(network.add_host())
            cluster.client.wait_for_workers(2, timeout=90)
            seen = cluster.client.run(os.stat, path).values()
            assert len({os.stat(path).st_ino, *(each.st_ino for each in seen)}) == 3
            pids = cluster.client.run(os.getpid)

            build = spawn(lambda: build_without_server(recipe, s3.url, dask=cluster.address))
            held = trap.caught(has_ended=lambda: build.done() and repr(build.exception()))
            late = cluster.add_worker(network.add_host())
            # The other one leaves in good order, so that the held piece can go only to the late one.
            cluster.client.retire_workers([address for address, pid in pids.items() if pid != held])
            cluster.kill_worker(held)
            assert trap.caught(2, has_ended=lambda: build.done() and repr(build.exception())) == late
            trap.release()
            spread = build.result(200)
        assert gateway.count(f"PUT /{s3.name}/")

    local = build_without_server(recipe, project.store, workers=1)
    dropped = spread["sources"][0]["dropped"]
    assert (spread["fingerprint"], dropped) == (local["fingerprint"], local["sources"][0]["dropped"])
    assert (dropped["duplicate"], dropped["near_duplicate"]) == (2, 2)
    assert len(work(spread, "documents")) > 3
    assert project.cli("verify", "corpus", "--store", s3.url).code == 0
