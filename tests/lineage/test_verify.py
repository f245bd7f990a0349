import pytest

from tests.corpus import prose
from tests.reference import is_held_out, text_hash
from tokenloom import lineage


def test_a_document_in_both_splits_fails(project, monkeypatch):
    monkeypatch.setattr("tokenloom.steps.holdout.sides_in", lambda index, _: index["row"] == 20)
    project.build(project.jsonl("a.jsonl", [*prose(20), prose(20)[13]]), holdout=0.1, shard_tokens=200)
    (problem,) = lineage.verify("corpus")["problems"]
    assert f"{text_hash(prose(20)[13]):016x}" in problem and "both train and validation" in problem
    assert project.cli("verify", "corpus").code == 1


@pytest.mark.parametrize("held_out", [False, True])
def test_a_document_that_is_not_fresh_fails_even_after_rm_and_gc(project, monkeypatch, held_out):
    stale = next(text for text in prose(20, "old") if is_held_out(text, 0.5) == held_out)
    project.build(project.jsonl("old.jsonl", [stale]), name="old")
    source = project.jsonl("a.jsonl", [*prose(20), stale])
    project.build(source, name="sound", fresh_from=["old@v1"], holdout=0.5)
    monkeypatch.setattr("tokenloom.flows.searching._version_jobs", lambda *_: [])
    project.build(project.jsonl("b.jsonl", [*prose(21), stale]), fresh_from=["old@v1"], holdout=0.5)
    lineage.remove("old")
    lineage.gc(delete=True)
    assert lineage.verify("sound")["ok"]
    (problem,) = lineage.verify("corpus")["problems"]
    assert f"{text_hash(stale):016x}" in problem and "old@v1 trained on" in problem
