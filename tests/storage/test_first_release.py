"""The first release's own code, taken from git, on a store that it shares with today's."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.chats import chat_source, chats, with_template
from tests.project import work
from tests.servers.programs import required
from tests.storage.later import all_files, give_a_feature
from tokenloom import lineage

pytestmark = pytest.mark.slow

COMMIT = "ba33426"
WEB = [f"web document {number % 90}" for number in range(120)]
LOAD = """
import json, sys, tokenloom
data = tokenloom.load(sys.argv[1])
print(json.dumps([data.fingerprint, data.train.tokens().tolist(), data.validation.documents().to_pylist()]))
"""


@pytest.fixture(scope="module")
def code(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    command = [required(shutil.which("git"), "git is not installed"), "archive", "-o", folder / "code.tar", COMMIT]
    taken = subprocess.run([*command, "tokenloom"], cwd=Path(__file__).parents[2], capture_output=True)
    required(taken.returncode == 0, f"this checkout lacks commit {COMMIT}: fetch the whole history")
    shutil.unpack_archive(folder / "code.tar", folder, filter="data")
    return folder


class Release:
    def __init__(self, project, code):
        self._project, self._code = project, code
        assert self.python("import tokenloom; print(tokenloom.__file__)").out.startswith(str(code))

    def python(self, script, *arguments):
        return self._project.python("-c", script, *arguments, PYTHONPATH=self._code)

    def run(self, *arguments):
        return self._project.run(*arguments, PYTHONPATH=self._code)

    def json(self, *arguments):
        return self.run(*arguments, "--json").json()


@pytest.fixture
def release(project, code):
    return Release(project, code)


@pytest.fixture
def recipe(project, http):
    """It goes through every step: a download, a join, copies, a cut, several pieces and several shards."""
    project.jsonl("far.jsonl", [f"far document {number}" for number in range(60)])
    sources = [
        {"path": [project.jsonl("a.jsonl", WEB[:70]), project.jsonl("b.jsonl.gz", WEB[70:])], "tokens": 1000},
        {"path": http.url("far.jsonl")},
        {"path": project.jsonl("lines.jsonl", [f"line {number}" for number in range(40)]), "join_rows": 2},
    ]
    return sources, {"dedupe": True, "holdout": 0.2, "order": "shuffle", "shard_tokens": 512}


def test_it_reads_what_is_built_today(project, release, recipe):
    sources, fields = recipe
    built = project.build(*sources, **fields)
    assert {"download", "join", "copies", "holdout", "select"} < {step["step"] for step in built["steps"]}
    data = project.load()
    expected = [data.fingerprint, data.train.tokens().tolist(), data.validation.documents().to_pylist()]

    assert release.python(LOAD, "corpus").json() == expected
    assert release.json("verify", "corpus") == lineage.verify("corpus") | {"ok": True}
    for source in data.sources:
        token = next(row["start"] for row in data.train.documents().to_pylist() if row["source"] == source)
        assert release.json("explain", "corpus", "--token", token) == lineage.explain("corpus", token)
    for theirs, ours in zip(release.json("show", "corpus")["mixture"], lineage.card("corpus")["mixture"], strict=True):
        assert theirs.items() <= ours.items()
    nodes = [
        {node["id"] for node in graph["nodes"]}
        for graph in (release.json("lineage", "corpus"), lineage.upstream("corpus"))
    ]
    assert nodes[0] == nodes[1]


def test_its_gc_keeps_all_that_a_build_of_today_needs(project, release, recipe):
    sources, fields = recipe
    project.build(*sources, **fields)
    project.build(project.jsonl("gone.jsonl", ["gone"]), name="gone")
    lineage.remove("gone")
    foreseen = lineage.gc()

    assert release.json("gc", "--delete") == foreseen | {"deleted": True}
    assert foreseen["files"] > 0
    assert lineage.verify("corpus")["ok"]
    assert work(project.build(*sources, **fields)) == []


@pytest.mark.parametrize("first", ["release", "today"])
def test_either_builds_on_the_other_and_tokenizes_nothing_again(project, release, recipe, first):
    sources, fields = recipe
    builds = {
        "release": lambda: release.json("build", project.recipe(*sources, **fields), "--no-server", "--workers", 1),
        "today": lambda: project.build(*sources, **fields),
    }
    earlier = builds.pop(first)()
    later = builds.popitem()[1]()
    assert (later["ref"], later["fingerprint"]) == ("corpus@v1", earlier["fingerprint"])
    assert work(later, "download") + work(later, "join") + work(later, "tokenize") == []


@pytest.mark.parametrize("feature", ["masks", "test", "a later release's"])
def test_it_neither_misreads_nor_deletes_a_dataset_with_a_feature(project, release, feature):
    for name in ("plain", "corpus", "gone"):
        project.build(project.jsonl(f"{name}.jsonl", [f"{name} {text}" for text in WEB]), name=name)
    lineage.remove("gone")
    if feature == "masks":
        project.build(chat_source(project, chats(3)), **with_template(project))
    elif feature == "test":
        project.build("corpus.jsonl", holdout={"test_fraction": 0.2})
    else:
        give_a_feature(project, "corpus@v1")
    before = all_files(project)

    for refused in (release.python(LOAD, "corpus"), release.run("gc", "--delete")):
        assert (refused.code, refused.out) == (1, "")
        assert "has format 2" in refused.err and "upgrade Tokenloom" in refused.err
    assert all_files(project) == before
    assert release.json("ls") == project.cli("ls", "--json").json()
    assert release.python(LOAD, "plain").json()[1] == project.load("plain").train.tokens().tolist()
