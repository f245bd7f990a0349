"""From 13 words, a bar takes every document that holds most of its text."""

import random
import re
import shlex

import numpy as np
import pyarrow.parquet as pq
import pytest

from tests.corpus import prose
from tests.project import Project, work
from tests.reference import text_hash, texts
from tokenloom import lineage
from tokenloom.curation.bars import Bars, sample_runs
from tokenloom.errors import SourceError, UsageError
from tokenloom.sources import formats
from tokenloom.sources.slices import BadRow
from tokenloom.storage.store import Store

MARK = "quillfeather"  # a word that only the secret has
SECRET = (
    f"The patient in room nine, known to the night staff as {MARK}, has not paid a single bill since the "
    "winter of the flood, and keeps a ferret under the bed against every rule of the house."
)
BEFORE, AFTER = prose(70), prose(100, "more")
ROWS = [*BEFORE, SECRET, *AFTER]


def holding(project):
    """The stored files with the secret's word, as text or as ids, found without the store's indexes."""
    words = [MARK.encode(), MARK.upper().encode()]
    forms = [*words, *(np.frombuffer(word, np.uint8).astype("<u2").tobytes() for word in words)]

    def content(path):
        return repr(pq.read_table(path).to_pydict()).encode() if path.suffix == ".parquet" else path.read_bytes()

    return {path for path in project.store.rglob("*") if path.is_file() and any(f in content(path) for f in forms)}


def trained(project, ref="corpus"):
    return [text for text in texts(project.load(ref).train) if MARK in text.lower()]


def follow(project, commands):
    assert [project.cli(*shlex.split(command)[1:]).code for command in commands] == [0] * len(commands)


def runs(text):
    words = re.findall(r"[a-z0-9]+", text.lower())
    return {"".join(words[at : at + 5]) for at in range(len(words) - 4)}


def test_a_bar_takes_the_texts_that_hold_most_of_its_runs_of_words():
    rng = random.Random(5)
    outcomes = set()
    for size in [13, 14, 20, 60, 200, 260]:
        words = [f"w{rng.randrange(10**6)}" for _ in range(size)]
        text = " ".join(words)
        others = []
        for _ in range(40):
            start, share = rng.randrange(size // 2), rng.random() / 4
            kept = [word if rng.random() > share else "other" for word in words[start:]]
            others.append(f"Some page. {rng.choice([' ', ',  ', chr(10)]).join(kept).upper()} Its footer.")
        expected = {at for at, other in enumerate(others) if 2 * len(runs(other) & runs(text)) > len(runs(text))}
        assert Bars({1: sample_runs(text)}).taking(np.zeros(40, np.uint64), others).keys() == expected
        outcomes |= {at in expected for at in range(40)}
    assert outcomes == {True, False}


def test_a_long_text_is_known_by_a_sample():
    words = [f"w{number}" for number in range(400_000)]
    sample = sample_runs(" ".join(words))
    parts = [" ".join(words[: len(words) * share // 10]) for share in (4, 6)]
    assert len(sample) == 256 and Bars({1: sample}).taking(np.zeros(2, np.uint64), parts).keys() == {1}


@pytest.mark.parametrize("kind", ["plain", "remote", "transform"])
def test_every_document_that_holds_it_is_listed_barred_and_removed(project, http, small_pieces, kind):
    half = " ".join(SECRET.split()[-12:])
    variants = [SECRET.upper(), SECRET.replace(" ", " \n "), f"{BEFORE[0]} {SECRET} {AFTER[0]}"]
    name = project.jsonl("a.jsonl", [*BEFORE, *variants, half, *AFTER])
    project.write("glue.py", "def text(row):\n    return row['text']\n")
    source = {"path": http.url("a.jsonl") if kind == "remote" else name}
    source |= {"transform": "glue:text"} if kind == "transform" else {}
    project.build(source)

    preview = lineage.forget(text=SECRET, dry_run=True)
    assert (preview["by"], [each["row"] for each in preview["documents"]]) == ("words", [70, 71, 72])
    assert project.stored("barred/*") == {}
    assert lineage.forget(text=SECRET) == preview
    assert project.build(source)["sources"][0]["dropped"]["barred"] == 3
    assert texts(project.load().train) == [*BEFORE, half, *AFTER]
    follow(project, preview["to_remove"])
    assert holding(project) == set()
    assert work(project.build(source)) == []

    project.jsonl("a.jsonl", [*BEFORE, f"A copy that no bar names: {SECRET}", *AFTER])
    assert project.build(source)["sources"][0]["dropped"]["barred"] == 1
    assert [each["text"] for each in lineage.dropped("corpus", reason="barred")["documents"]] == [None]
    assert holding(project) == set()


@pytest.mark.parametrize("named", ["text", "row"])
def test_it_stays_forgotten_under_another_template(project, named):
    name = project.jsonl("a.jsonl", ROWS)
    preamble = "Read this record from our files with care, and answer all the questions that follow it. " * 3
    preamble += " ".join(prose(3, "preamble"))
    project.build({"path": name, "template": preamble + "{text}"})
    answer = lineage.forget(**{"text": {"text": SECRET}, "row": {"file": project.folder / name, "row": 70}}[named])
    assert (answer["versions"], [each["row"] for each in answer["documents"]]) == (["corpus@v1"], [70])
    assert project.build({"path": name, "template": "Note: {text} (end)"})["sources"][0]["dropped"]["barred"] == 1
    assert not trained(project)


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("named", ["text", "row", "first row", "document"])
def test_it_stays_forgotten_after_one_more_row_under_join_rows(project, http, small_pieces, named, remote):
    name = project.jsonl("a.jsonl", ROWS)
    source = {"path": http.url("a.jsonl") if remote else name, "join_rows": 4}
    project.build(source)
    file = source["path"] if remote else project.folder / name
    ways = {
        "text": {"text": SECRET},
        "row": {"file": file, "row": 70},
        "first row": {"file": file, "row": 68},
        "document": {"hash": text_hash("\n".join(ROWS[68:72]))},
    }
    answer = lineage.forget(**ways[named])
    assert (answer["versions"], [each["row"] for each in answer["documents"]]) == (["corpus@v1"], [68])
    for more in (1, 2):
        project.jsonl("a.jsonl", [*prose(more, "new"), *ROWS])
        project.build(source)
        assert not trained(project)
    follow(project, answer["to_remove"])
    assert holding(project) == set()
    assert not project.build(source)["published"] and holding(project) == set()


def test_a_short_row_takes_its_joined_document_by_its_hash(project):
    rows = [*BEFORE, MARK, *AFTER]
    source = {"path": project.jsonl("a.jsonl", rows), "join_rows": 4}
    project.build(source)
    answer = lineage.forget(text=MARK)
    assert (answer["by"], answer["versions"]) == ("hash", ["corpus@v1"])
    project.jsonl("a.jsonl", ["one more", *rows])
    assert project.build(source)["sources"][0]["dropped"]["barred"] == 1 and not trained(project)


def test_the_near_copy_that_it_kept_out_does_not_take_its_place(project):
    page = " ".join([*prose(4, "page"), SECRET])
    source = project.jsonl("a.jsonl", [*BEFORE, page, f"{page} Posted again.", *AFTER])
    assert project.build(source, near_dedupe=True)["sources"][0]["dropped"]["near_duplicate"] == 1
    assert [each["row"] for each in lineage.forget(hash=text_hash(page))["documents"]] == [70, 71]
    project.build(source, near_dedupe=True)
    assert not trained(project)


def test_a_conversations_system_message_bars_no_other(project):
    system = {"role": "system", "content": " ".join(prose(6, "system"))}
    chats = [[system, {"role": "user", "content": "Go on."}, {"role": "assistant", "content": t}] for t in ROWS[68:73]]
    project.write("chat.jinja", "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}")
    source = {"path": project.jsonl("a.jsonl", [{"messages": each} for each in chats]), "messages_field": "messages"}
    tokenizer = {"name": "bytes", "chat_template": "chat.jinja"}
    project.build(source, tokenizer=tokenizer)
    answer = lineage.forget(file=project.folder / "a.jsonl", row=2)
    assert (answer["by"], [each["row"] for each in answer["documents"]]) == ("words", [2])
    assert project.build(source, tokenizer=tokenizer)["sources"][0]["dropped"]["barred"] == 1
    assert project.build(project.jsonl("b.jsonl", ROWS), name="plain")["sources"][0]["dropped"]["barred"] == 1


def test_a_short_text_and_an_earlier_bar_go_by_the_hash_and_the_command_says_so(project):
    short = " ".join(SECRET.split()[:12])
    source = project.jsonl("a.jsonl", [short, short.upper(), SECRET.upper(), *AFTER])
    project.build(source)
    assert "by the hash alone" in project.cli("forget", "--text", short).out
    earlier = {"created": "2026-01-01T00:00:00Z", "reason": "a record with no runs of words"}
    Store.open(project.store).add(f"barred/{text_hash(SECRET):016x}.json", earlier)
    project.build(source)
    assert trained(project) == [short.upper(), SECRET.upper()]

    printed = project.cli("forget", "--text", SECRET).out  # which gives that bar its words
    assert "holds most of the text" in printed and "a.jsonl row 2 (line 3)" in printed
    project.build(source)
    assert trained(project) == [short.upper()]


@pytest.mark.parametrize("options", [{}, {"transform": "glue:text"}, {"join_rows": 3}], ids=str)
def test_a_warm_and_an_empty_store_make_the_same_artifacts(project, tmp_path, small_pieces, options):
    project.write(
        "glue.py",
        "import pathlib\n\ndef text(row):\n    open(__file__ + '.calls', 'a').write('.')\n    return row['text']\n",
    )
    source = {"path": project.jsonl("a.jsonl", ROWS), "quality": ["words > 3"], **options}
    project.build(source, dedupe=True)
    lineage.forget(text=SECRET)
    warm = project.build(source, dedupe=True)
    if "transform" in options:
        assert len((project.folder / "glue.py.calls").read_text()) == len(ROWS)
    made = {node["id"] for node in lineage.upstream("corpus")["nodes"] if node["kind"] != "version"}

    kept = {path: path.read_bytes() for path in project.store.glob("barred/*")}
    project.store.rename(tmp_path / "warm")
    lineage.forget(text=SECRET)
    for path, record in kept.items():
        path.write_bytes(record)
    assert project.build(source, dedupe=True)["fingerprint"] == warm["fingerprint"]
    assert {node["id"] for node in lineage.upstream("corpus")["nodes"] if node["kind"] != "version"} == made
    assert holding(project) == set()


def test_a_version_is_searched_where_its_pieces_are_gone(project):
    project.build(project.jsonl("a.jsonl", [*ROWS, "an earlier secret"]))
    lineage.forget(text="an earlier secret")
    lineage.gc(delete=True)
    assert lineage.forget(text=SECRET.upper(), dry_run=True)["versions"] == ["corpus@v1"]


def test_a_copy_takes_the_words_of_its_bars_along_and_heeds_the_targets(project, tmp_path):
    other, third = Project(tmp_path / "other"), Project(tmp_path / "third")
    source = project.jsonl("a.jsonl", [*BEFORE, SECRET.upper(), *AFTER])
    project.build(source)
    lineage.forget(text=SECRET, store=third.store)
    with pytest.raises(UsageError, match="has forgotten"):
        lineage.copy("corpus", third.store)
    assert holding(third) == set()

    lineage.forget(text=SECRET)
    project.build(source)
    lineage.copy("corpus", other.store)
    other.build(other.jsonl("b.jsonl", [*BEFORE, f"Quoted: {SECRET}"]), name="later")
    assert not trained(other, "later") and holding(other) == set()


def test_a_few_words_over_and_over_bar_no_other_document(project):
    zeros, scores = " ".join(["0"] * 40), "The five games ended 0 0 0 0 0, and the crowd went home."
    source = project.jsonl("a.jsonl", [zeros, scores, *AFTER])
    project.build(source)
    assert lineage.forget(text=zeros)["by"] == "hash"
    project.build(source)
    assert texts(project.load().train) == [scores, *AFTER]


def test_rows_that_could_not_be_read_once_are_looked_at_again(project, monkeypatch):
    source = project.jsonl("a.jsonl", [*BEFORE, SECRET.upper(), *AFTER])
    lineage.forget(text=SECRET)
    unread = [(0, BadRow("is in a damaged row group", fatal=True, passing=True))]
    with monkeypatch.context() as patch:
        patch.setattr(formats, "read", lambda *_: iter(unread))
        with pytest.raises(SourceError, match="damaged row group"):
            project.build(source)
    project.build(source)
    assert not trained(project) and holding(project) == set()


@pytest.mark.parametrize("options", [{}, {"transform": "glue:text"}], ids=str)
@pytest.mark.parametrize("where", ["kept", "rejected"])
def test_a_row_whose_kept_field_holds_it_goes_too(project, options, where):
    project.write("glue.py", "def text(row):\n    return row['text']\n")
    rows = [{"text": text, "note": "none", "kind": "kept"} for text in BEFORE]
    rows[5] |= {"note": {"said": SECRET.upper().replace(" ", "\n")}, "kind": where}
    source = {"path": project.jsonl("a.jsonl", rows), "keep_fields": ["note"], "where": "kind = 'kept'", **options}
    holdout = {"fraction": 1e-4, "by": "kind"}
    project.build(source, holdout=holdout)
    answer = lineage.forget(text=SECRET)
    assert answer["versions"] == ["corpus@v1"] * (where == "kept")
    project.build(source, holdout=holdout)
    assert texts(project.load().train) == BEFORE[:5] + BEFORE[6:]
    follow(project, answer["to_remove"])
    assert holding(project) == set()
    project.build(source, holdout=holdout)
    assert holding(project) == set()


@pytest.mark.parametrize("rule", [{"where": "n < 0"}, {"sample": 0.5}])
def test_a_row_that_was_dropped_before_it_was_stored_is_not_shown_either(project, rule):
    rows = [{"text": f"Note {n}: {SECRET if n % 2 else 'nothing'}", "n": n} for n in range(-1, 30)]
    project.build({"path": project.jsonl("a.jsonl", rows), **rule})
    assert MARK in str(lineage.dropped("corpus", limit=99))

    lineage.forget(text=SECRET)
    for row in lineage.dropped("corpus", limit=99)["documents"]:
        text = rows[row["row"]]["text"]
        assert (row["text"], "barred" in row) == ((None, True) if MARK in text else (text, False))


def test_a_text_that_an_edit_took_out_is_not_shown_as_it_was_before(project):
    path = project.jsonl("a.jsonl", [f"Dear all. {SECRET}", "Dear you. The patient is well."])
    project.build({"path": path, "edit": [{"replace": "The patient.*", "with": ""}]})
    assert MARK in lineage.explain("corpus", 0, before_edits=True)["before_edits"]

    lineage.forget(text=SECRET)
    assert lineage.explain("corpus", 0, before_edits=True)["before_edits"] is None
    peeked = lineage.peek("corpus", before_edits=True)["documents"]
    assert [each["before_edits"] for each in peeked] == [None, "Dear you. The patient is well."]
