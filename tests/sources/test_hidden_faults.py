"""A fault that could give a smaller or another dataset fails the build, whatever else the recipe allows."""

import io
import json

import pyarrow.parquet as pq
import pytest

from tests.project import compressed, jsonl_bytes
from tests.reference import texts
from tests.sources.forms import parquet_bytes, records
from tokenloom import limits, stream
from tokenloom.errors import RecipeError, SourceError

ROWS = [f"row {number:03}" for number in range(120)]  # eight tokens each, with the end id


def first_group_damaged():
    """Three row groups of forty rows."""
    data = bytearray(parquet_bytes(records(ROWS)))
    start = pq.read_metadata(io.BytesIO(data)).row_group(0).column(1).data_page_offset
    data[start : start + 20] = b"\xff" * 20
    return bytes(data)


@pytest.mark.parametrize("options", [{}, {"on_bad_row": "skip"}, {"tokens": 16}, {"join_rows": 2}], ids=str)
@pytest.mark.parametrize("skip", [0, 1, 10, 39])
def test_a_damaged_row_group_is_not_within_a_skip(project, skip, options):
    source = {"path": project.write("a.parquet", first_group_damaged()), "skip_docs": skip} | options
    assert "a.parquet row 0 is in a damaged row group" in project.refusal(SourceError, source)


def test_a_row_group_that_is_skipped_whole_is_counted_by_the_footer(project):
    source = {"path": project.write("a.parquet", first_group_damaged()), "skip_docs": 40}
    assert texts(project.dataset(source).train) == ROWS[40:]


HIDING = {
    "a.csv": ('id,text\n1,one\n2,"two\n3,three\n4,four\n', "a.csv line 3 has a stray or unclosed quote"),
    "a.json": ('[{"text": "one"},\n{"text": two},\n{"text": "three"}]', "a.json line 2 is not JSON"),
}


@pytest.mark.parametrize("on_bad_row", ["fail", "skip"])
@pytest.mark.parametrize("skip", [1, 2, 3])
@pytest.mark.parametrize("name", HIDING)
def test_broken_syntax_is_not_within_a_skip(project, name, skip, on_bad_row):
    content, words = HIDING[name]
    paths = [project.write(name, content), project.jsonl("b.jsonl", ROWS)]
    assert words in project.refusal(SourceError, {"path": paths, "skip_docs": skip, "on_bad_row": on_bad_row})


def test_a_stream_does_not_skip_such_faults_either(project):
    for path in (project.write("a.parquet", first_group_damaged()), project.write("a.csv", HIDING["a.csv"][0])):
        with pytest.raises(SourceError, match=r"damaged row group|unclosed quote"):
            list(stream.rows(path, skip_docs=2))


def test_a_bad_row_that_hides_nothing_may_be_skipped(project):
    path = project.write("a.jsonl", '{"text": "one"}\n{broken\n{"text": "three"}\n')
    assert texts(project.dataset({"path": path, "skip_docs": 2}).train) == ["three"]


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.jsonl", '{"text": "one"}\n{broken\n', "a.jsonl line 2 is not JSON"),
        ("a.csv", "id,text\n1,one\n2,two,more\n", "a.csv line 3 has 3 fields"),
        *((name, *case) for name, case in HIDING.items()),
    ],
)
def test_a_fallback_does_not_stand_in_for_a_bad_row(project, name, content, words):
    source = {"path": project.write(name, content), "tokens": 80, "fallback": "spare"}
    spare = {"name": "spare", "path": project.jsonl("spare.jsonl", ROWS)}
    assert words in project.refusal(SourceError, source, reserves=[spare])


def test_a_fallback_stands_in_for_a_damaged_file_and_says_so(project):
    source = {"path": project.write("a.parquet", first_group_damaged()), "tokens": 8, "fallback": "spare"}
    spare = {"name": "spare", "path": project.jsonl("spare.jsonl", ["a spare"])}
    report = project.build(source | {"skip_docs": 10}, reserves=[spare])
    assert texts(project.load().train) == ["a spare"]
    assert "damaged row group" in report["sources"][0]["errors"][0]


def test_a_fallback_fills_what_skipped_rows_leave_short(project):
    path = project.write("a.jsonl", jsonl_bytes(["its own"]) + b"{broken\n")
    source = {"path": path, "tokens": 24, "fallback": "spare", "on_bad_row": "skip"}
    spare = {"name": "spare", "path": project.jsonl("spare.jsonl", ROWS)}
    assert texts(project.dataset(source, reserves=[spare]).train) == ["its own", *ROWS[:2]]


@pytest.mark.parametrize("content", [None, b"{broken\n", b"\x1f\x8b\x08\x00"], ids=["absent", "broken", "cut"])
def test_a_validation_only_source_cannot_be_done_without(project, content):
    if content:
        project.write("held.jsonl", content)
    held = {"name": "held", "path": "held.jsonl", "validation_only": True, "on_error": "skip"}
    message = project.refusal(SourceError, project.jsonl("a.jsonl", ROWS), held)
    assert 'source "held"' in message and "held.jsonl" in message


@pytest.mark.parametrize("path", ["data", "data/*", "data/**/*.jsonl"])
@pytest.mark.parametrize("other", ["test.jsonl", "valid-00001-of-00002.jsonl", "wiki.dev.jsonl", "eval/a.jsonl"])
def test_the_train_split_is_refused_where_a_file_is_named_for_another(project, path, other):
    project.jsonl("data/train.jsonl", ["seen"])
    project.jsonl(f"data/{other}", ["unseen"])
    message = project.refusal(SourceError, {"path": path, "split": "train"})
    assert 'split "train"' in message and other in message


def test_the_train_split_takes_files_that_name_no_other(project):
    project.jsonl("test/data/train.jsonl", ["one"])
    project.jsonl("test/data/latest.jsonl", ["two"])
    assert texts(project.dataset({"path": "test/data", "split": "train"}).train) == ["two", "one"]


@pytest.mark.parametrize("options", [{}, {"tokens": 2}], ids=str)
@pytest.mark.parametrize("name", ["a.jsonl", "a.data"])
@pytest.mark.parametrize("item", ["a", {"text": "a"}, {"text": "a" * 70_000}], ids=["strings", "objects", "long"])
def test_lines_of_arrays_are_no_documents(project, name, item, options):
    path = project.write(name, f"{json.dumps([item, item])}\n" * 2)
    message = project.refusal(SourceError, {"path": path, "format": "jsonl"} | options)
    assert f"{name} line " in message and "array" in message


def test_one_array_under_the_name_of_json_lines_is_read(project):
    path = project.write("a.jsonl", json.dumps(records(["one", "two"])) + "\n")
    assert texts(project.dataset(path).train) == ["one", "two"]


@pytest.mark.parametrize("own", ["corpus", "corpus@latest"])
def test_the_bare_own_name_is_refused_once_it_would_train_on_a_version_again(project, own):
    source = {"path": project.jsonl("a.jsonl", ROWS), "tokens": 16}
    assert [texts(project.dataset(source, fresh_from=[own]).train) for _ in range(2)] == [ROWS[:2], ROWS[2:4]]
    message = project.refusal(RecipeError, source, fresh_from=[own])
    assert "2 documents of corpus@v1" in message and "corpus@*" in message
    assert texts(project.dataset(source, fresh_from=["corpus@*"]).train) == ROWS[4:6]


def test_the_bare_own_name_goes_on_while_every_input_is_new(project):
    for week in ROWS[:3]:
        assert texts(project.dataset(project.jsonl("a.jsonl", [week]), fresh_from=["corpus"]).train) == [week]


@pytest.mark.slow
def test_a_line_over_the_limit_is_one_bad_row_at_its_own_place(project):
    short = [f"row {number:05}" for number in range(1000)]
    path = project.write("a.jsonl", jsonl_bytes(short) + b'{"text": "%s"}\n' % (b"a" * (129 << 20)))
    assert "a.jsonl line 1001 is over the limit of 128 MiB" in project.refusal(SourceError, path)
    assert texts(project.dataset({"path": path, "tokens": 50}).train) == short[:5]
    assert texts(project.dataset({"path": path, "on_bad_row": "skip"}).train) == short


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_the_lines_around_one_over_the_limit_keep_their_numbers(project, monkeypatch, name, end):
    monkeypatch.setattr(limits, "DOCUMENT_BYTES", 300_000)
    long = "a" * 900_000
    lines = jsonl_bytes([long, "one", long, long, "two", "three", long]).replace(b"\n", end.encode())
    source = {"path": project.write(name, compressed(name, lines.rstrip())), "on_bad_row": "skip"}
    train = project.dataset(source).train
    assert texts(train) == ["one", "two", "three"]
    assert train.documents()["row"].to_pylist() == [1, 4, 5]
    assert texts(project.dataset(source | {"skip_docs": 5}).train) == ["three"]


@pytest.mark.slow
def test_a_section_over_the_limit_is_refused_by_its_first_line(project):
    path = project.write("a.txt", "# one\nshort\n# two\n" + "a line\n" * (19 << 20))
    message = project.refusal(SourceError, {"path": path, "document_start": "^#"})
    assert "the document at line 3 is over the limit of 128 MiB" in message


@pytest.mark.parametrize("option", [{"document_start": "^#"}, {"split_on": "blank_line"}], ids=str)
def test_long_sections_are_read_whole(project, option):
    sections = [f"# {count}\n" + "a line\n" * count for count in (1, 120_000, 0, 37_449, 2)]
    gap = "\n" * ("split_on" in option)
    train = project.dataset({"path": project.write("a.txt", gap.join(sections))} | option).train
    assert texts(train) == [section.removesuffix(gap) for section in sections]
    lines = gap.join(sections).split("\n")
    assert train.documents()["row"].to_pylist() == [at for at, line in enumerate(lines) if line.startswith("#")]
