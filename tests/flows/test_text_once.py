"""What is costly to make or to learn of a text is done once, whatever rules, fields or tokenizers follow."""

import json

import numpy as np
import pytest

from tests.corpus import prose
from tests.project import work
from tests.reference import texts
from tokenloom import lineage
from tokenloom.flows import screening
from tokenloom.steps.measure import Measure

ROWS = [{"body": text, "url": f"https://site{n % 9}.example/{n}", "site": n % 9} for n, text in enumerate(prose(240))]
GLUE = """
from pathlib import Path

def note(name, count):
    with Path(__file__).with_name(name).open("a") as calls:
        calls.write("." * count)

def text(row):
    note("transformed", 1)
    return row["body"].upper()

def scores(texts):
    note("scored", len(texts))
    return {"length": [len(text) for text in texts]}
"""
RULES = {"signals": "glue:scores", "quality": ["words > 0", "length > 0"]}


def calls(project, name):
    return len((project.folder / name).read_text())


@pytest.mark.parametrize("joined", [{}, {"join_rows": 3}], ids=["rows", "joined"])
@pytest.mark.parametrize("place", ["local", "remote", "parquet"])
def test_a_transform_and_a_score_run_once_for_each_row(project, http, small_pieces, place, joined):
    project.write("glue.py", GLUE)
    name = project.parquet("a.parquet", ROWS) if place == "parquet" else project.jsonl("a.jsonl", ROWS)
    source = {"path": http.url("a.jsonl") if place == "remote" else name, "transform": "glue:text", **RULES, **joined}
    with_fields = source | {"keep_fields": ["url"]}

    project.build(source)
    project.build(source, near_dedupe=True)
    other = project.build(source, near_dedupe=True, tokenizer={"name": "bytes", "eos": False})
    assert work(other, "tokenize") and not work(other, "measure")
    project.build(with_fields, near_dedupe=True)
    size = joined.get("join_rows", 1)
    assert (calls(project, "transformed"), calls(project, "scored")) == (len(ROWS), len(ROWS) // size)

    data = project.load().train
    firsts = {"\n".join(row["body"].upper() for row in ROWS[n : n + size]): ROWS[n] for n in range(0, len(ROWS), size)}
    assert data.documents()["url"].to_pylist() == [firsts[text]["url"] for text in texts(data)]
    assert len(firsts) == data.documents().num_rows


def test_fields_beside_a_transform_give_what_they_give_without_one(project, small_pieces):
    project.write("glue.py", "def text(row):\n    return row['body']\n")
    deep = json.loads("[" * 80 + "]" * 80)
    rows = [*ROWS[:100], {"body": "its field is too deep", "url": deep}, {"body": " "}, *ROWS[100:]]
    source = {"path": project.jsonl("a.jsonl", rows), "keep_fields": ["url"], "on_bad_row": "skip", "skip_docs": 3}
    source["where"] = "site IS NULL OR site <> 4"
    holdout = {"fraction": 0.3, "by": "site"}
    plain = project.build(source | {"text_field": "body"}, holdout=holdout, name="plain")
    made = project.build(source | {"transform": "glue:text"}, holdout=holdout, name="made")
    assert made["fingerprint"] == plain["fingerprint"]
    assert made["sources"][0]["dropped"] == plain["sources"][0]["dropped"]
    assert made["sources"][0]["dropped"]["bad_row"] == 1
    assert project.load("made").train.documents()["url"] == project.load("plain").train.documents()["url"]


def test_other_fields_store_no_second_copy_of_the_text(project, small_pieces):
    project.write("glue.py", GLUE)
    source = {"path": project.jsonl("a.jsonl", ROWS), "transform": "glue:text"}

    def tables():
        manifests = [json.loads(path.read_bytes()) for path in project.stored("artifacts/documents/*.json")]
        return {each["files"]["documents.parquet"]["path"] for each in manifests}

    project.build(source)
    before = tables()
    assert work(project.build(source | {"keep_fields": ["url"]}), "documents")
    assert tables() == before


def test_a_plain_file_stores_no_text_and_other_fields_measure_nothing_again(project, small_pieces):
    project.write("glue.py", GLUE)
    source = {"path": project.jsonl("a.jsonl", ROWS), "text_field": "body", **RULES}
    project.build(source)
    again = project.build(source | {"keep_fields": ["url"]}, holdout={"fraction": 0.2, "by": "site"})
    assert not work(again, "measure") and calls(project, "scored") == len(ROWS)
    assert project.stored("artifacts/documents/*") == {}


def test_explain_shows_the_stored_text_of_a_transform(project):
    project.write("glue.py", GLUE)
    project.build({"path": project.jsonl("a.jsonl", ROWS), "transform": "glue:text"})
    (project.folder / "a.jsonl").unlink()
    document = lineage.explain("corpus", 0)
    assert (document["text"], document["text_from"]) == (ROWS[document["row"]]["body"].upper(), "stored text")


def letters(files, texts):
    return {"letters": np.array([len(text) for text in texts], np.float64)}


def test_any_number_of_measures_give_signals(project, monkeypatch):
    project.write("glue.py", GLUE)
    source = {"path": project.jsonl("a.jsonl", ROWS), "text_field": "body", **RULES}
    project.build(source)
    measures = screening._signal_measures
    monkeypatch.setattr(screening, "_signal_measures", lambda *args: [*measures(*args), Measure("third", [], letters)])
    limit = sorted(len(row["body"]) for row in ROWS)[100]
    report = project.build(source | {"quality": [f"letters > {limit} AND length = letters"]})
    assert len(work(report, "measure")) == 1
    assert sorted(texts(project.load().train)) == sorted(row["body"] for row in ROWS if len(row["body"]) > limit)


def test_reading_ahead_allows_for_a_template_that_makes_much_text(project, small_pieces):
    source = {"path": project.jsonl("a.jsonl", prose(600)), "template": "long " * 600 + "{text}", "tokens": 100_000}
    built = project.build(source)
    used = [node for node in lineage.upstream("corpus")["nodes"] if node["kind"] == "tokenize"]
    assert len(work(built, "tokenize")) == len(used)
    lineage.gc(delete=True)
    assert work(project.build(source)) == []
