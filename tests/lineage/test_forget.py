import json
import shlex

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.corpus import prose
from tests.project import Project, work
from tests.reference import text_hash, texts
from tokenloom import lineage
from tokenloom.tasks.runner import Runner

SECRET = "a private matter"
ROWS = [*prose(70), SECRET, *prose(100, "more")]
OTHER_TOKENIZER = {"name": "bytes", "eos": False}


def holding(project):
    """The stored files with its text or its ids, found without the store's indexes."""
    forms = [SECRET.encode(), np.frombuffer(SECRET.encode(), np.uint8).astype("<u2").tobytes()]

    def content(path):
        return repr(pq.read_table(path).to_pydict()).encode() if path.suffix == ".parquet" else path.read_bytes()

    return {path for path in project.store.rglob("*") if path.is_file() and any(f in content(path) for f in forms)}


def makers(project, files):
    manifests = [json.loads(path.read_bytes()) for path in project.stored("artifacts/*/*.json")]
    held = [m["id"] for m in manifests if files & {project.store / file["path"] for file in m["files"].values()}]
    return sorted(name for name in held if not name.startswith("fingerprint"))


def follow(project, commands):
    assert [project.cli(*shlex.split(command)[1:]).code for command in commands] == [0] * len(commands)


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("joined", [False, True])
def test_it_is_listed_left_out_never_stored_again_and_removed(project, http, small_pieces, remote, joined):
    project.jsonl("a.jsonl", ROWS)
    source = {"path": http.url("a.jsonl") if remote else "a.jsonl", "tokens": 9000}
    source |= {"join_rows": 2} if joined else {}
    document = "\n".join(ROWS[70:72]) if joined else SECRET
    first = project.build(source)
    project.build(project.jsonl("b.jsonl", prose(5)), name="other")
    before = holding(project)
    answer = lineage.forget(text=document)
    assert (answer["versions"], answer["intermediates"]) == (["corpus@v1"], makers(project, before))
    assert answer["hash"] == f"{text_hash(document):016x}"
    report = project.build(source)
    assert report["splits"]["train"]["tokens"] == 9000 and report["sources"][0]["dropped"]["barred"] == 1
    assert len(work(report, "tokenize")) == 1 < len(work(first, "tokenize"))
    assert document not in texts(project.load().train)
    assert work(project.build(source, name="anew", tokenizer=OTHER_TOKENIZER), "tokenize")
    assert holding(project) == before
    follow(project, answer["to_remove"])
    assert holding(project) == set() and lineage.forget(text=document)["to_remove"] == []
    assert [lineage.verify(ref)["ok"] for ref in project.refs()] == [True] * 3
    assert not project.build(source)["published"]
    assert holding(project) == set()


def test_a_joined_document_is_removed_from_every_piece_that_it_crossed(project, http, small_pieces):
    project.jsonl("a.jsonl", ROWS + prose(100, "last"))
    source = {"path": http.url("a.jsonl"), "join_rows": 200}
    answer = lineage.forget(text=texts(project.dataset(source).train)[0])
    assert set(answer["intermediates"]) >= set(makers(project, holding(project)))
    project.build(source)
    follow(project, answer["to_remove"])
    assert holding(project) == set()


def test_a_piece_gives_it_up_though_its_version_stays(project):
    project.build({"path": project.jsonl("a.jsonl", ROWS), "tokens": 100})
    answer = lineage.forget(text=SECRET)
    assert answer["versions"] == [] and holding(project)
    follow(project, answer["to_remove"])
    assert holding(project) == set() and lineage.verify("corpus")["ok"]


@pytest.mark.parametrize("text", [SECRET, "in no file"])
def test_forgetting_a_text_that_no_dataset_holds_makes_only_its_own_piece_again(project, text):
    source = {"path": project.jsonl("a.jsonl", ROWS), "tokens": 100}
    project.build(source)
    assert lineage.forget(text=text)["versions"] == []
    again = project.build(source)
    assert (len(work(again, "tokenize")), again["published"]) == (ROWS.count(text), False)
    assert work(project.build(source)) == []
    assert texts(project.dataset("a.jsonl").train) == [row for row in ROWS if row != text]


def test_a_removed_versions_shard_is_listed_until_gc(project):
    project.build(project.jsonl("a.jsonl", ROWS))
    lineage.forget(file=project.folder / "a.jsonl", row=70)
    lineage.gc(delete=True)
    lineage.remove("corpus")
    assert lineage.forget(text=SECRET)["intermediates"] == makers(project, holding(project)) != []


@pytest.mark.parametrize("moment", ["tokenize", "mix", "fingerprint"])
def test_a_document_barred_during_a_build_is_not_published(project, monkeypatch, moment):
    run = Runner.run

    def run_then_forget(self, task):
        result = run(self, task)
        if task.name == moment:
            lineage.forget(text=SECRET)
        return result

    monkeypatch.setattr(Runner, "run", run_then_forget)
    assert texts(project.dataset(project.jsonl("a.jsonl", ROWS)).train) == [row for row in ROWS if row != SECRET]
    assert project.refs() == ["corpus@v1"]
    lineage.gc(delete=True)
    assert holding(project) == set()


def test_the_commands_name_the_store_that_was_given(project, tmp_path):
    other = Project(tmp_path / "else where")
    for each in (project, other):
        each.build(each.jsonl("a.jsonl", ROWS))
    follow(project, project.cli("forget", "--text", SECRET, "--store", other.store, "--json").json()["to_remove"])
    assert (project.refs(), other.refs(), holding(other)) == (["corpus@v1"], [], set())
