"""Files as people, Windows and spreadsheets save them; limits; and the report of skipped rows."""

import csv
import gzip
import json

import pytest

from tests.corpus import prose
from tests.project import jsonl_bytes
from tests.reference import texts
from tests.sources.forms import csv_bytes, json_bytes, records, tar_bytes, zip_bytes
from tokenloom import limits
from tokenloom.errors import SourceError

TEXTS = ["café “au” lait; 5 €", 'two\nlines, "quoted"', " NA ", "007"]
CLEAN = {
    "a.jsonl": b"".join(json_bytes(row) + b"\n" for row in records(TEXTS)).decode(),
    "a.json": json_bytes(records(TEXTS), indent=1).decode() + "\n",
    "a.csv": csv_bytes(records(TEXTS)).decode(),
    "a.tsv": csv_bytes(records(TEXTS), delimiter="\t").decode(),
    "a.txt": "\n\n".join(TEXTS) + "\n",
}
OPTIONS = {"a.txt": {"split_on": "blank_line"}}
SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "blank lines": lambda text: f"\n{text}\n\n".encode(),
    "no last newline": lambda text: text.removesuffix("\n").encode(),
}


@pytest.mark.parametrize("name", CLEAN)
def test_each_way_of_saving_reads_the_same(project, name):
    for form, save in SAVED.items():
        project.write(f"my [data]/{form} (1) [x] {name.upper()}", save(CLEAN[name]))
    for stray in [".DS_Store", "README.md", "README", "Thumbs.db", f"._{name}", f"~${name}", ".git/a.txt"]:
        project.write(f"my [data]/{stray}", b"\0 stray")
    train = project.dataset({"path": "my [data]"} | OPTIONS.get(name, {})).train
    assert texts(train) == TEXTS * len(SAVED)


@pytest.mark.parametrize("name", CLEAN)
def test_each_way_of_saving_reads_the_same_in_an_archive(project, name):
    path = project.write("a.zip", zip_bytes({f"{form} {name}": save(CLEAN[name]) for form, save in SAVED.items()}))
    assert texts(project.dataset({"path": path} | OPTIONS.get(name, {})).train) == TEXTS * len(SAVED)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-le"])
@pytest.mark.parametrize("name", CLEAN)
def test_an_unmarked_encoding_is_asked_for(project, name, encoding):
    source = {"path": project.write(name, CLEAN[name].encode(encoding))} | OPTIONS.get(name, {})
    assert "set encoding" in project.refusal(SourceError, source)
    assert texts(project.dataset(source | {"encoding": encoding}).train) == TEXTS


TABLE = csv_bytes(records(TEXTS))
TABLES = {
    "semicolons": csv_bytes(records(TEXTS), delimiter=";"),
    "pipes": csv_bytes(records(TEXTS), delimiter="|"),
    "all quoted": csv_bytes(records(TEXTS), quoting=csv.QUOTE_ALL),
    "one column": csv_bytes([{"text": text} for text in TEXTS]),
    "excel hint": b"sep=;\n" + csv_bytes(records(TEXTS), delimiter=";"),
    "title": b"Export of Monday,\n,\n" + TABLE,
    "capitals": TABLE.replace(b"id,text", b"ID,Text "),
    "empty rows": TABLE + b",\n,\n",
    "end of file mark": TABLE + b"\x1a",
}


@pytest.mark.parametrize("form", TABLES)
def test_tables_as_spreadsheets_save_them(project, form):
    assert texts(project.dataset(project.write("a.csv", TABLES[form])).train) == TEXTS


@pytest.mark.parametrize("header", ["ID,Text", '\ufeff"ID","Text"', "id, text ,"])
def test_empty_rows_and_repeated_headers_are_counted(project, header):
    path = project.write("a.csv", f"ID,Text\n1,a\n,\n\n  \n{header}\n2,text\nid,b\n , ,\n")
    assert project.build(path)["sources"][0]["dropped"] == {"blank": 2, "repeated_header": 1}
    assert texts(project.load().train) == ["a", "text", "b"]


def test_appended_tables_skip_as_they_would_apart(project):
    tables = ["id,text\n1,a\n,\n", "id,text\n2,b\n", "id,text\n3,c\n4,d\n"]
    last = project.write("z.csv", "id,text\n5,e\n6,f\n")
    appended = project.write("appended.csv", "".join(tables))
    rows = ["a", "", *"bcdef"]
    for skip in range(len(rows)):
        train = project.dataset({"path": [appended, last], "skip_docs": skip}).train
        assert texts(train) == [row for row in rows[skip:] if row]


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        ("1,a,b\n", "line 2 has 3 fields"),
        ('1,a\n2,"open\n3,c\n', "line 3 has a stray"),
        ('1,"a" b\n', "quoting: false"),
    ],
)
def test_a_broken_table_is_named(project, rows, words):
    assert words in project.refusal(SourceError, project.write("a.csv", f"id,text\n{rows}"))


@pytest.mark.parametrize("table", ["kind,body\ntext,a\nimage,b\n", 'id,body\n1,"a\ntext, b, c\nd, e, f"\n'])
def test_a_row_is_not_taken_for_the_header(project, table):
    assert 'no field "text"' in project.refusal(SourceError, project.write("a.csv", table))


def test_quotes_may_be_plain_text(project):
    path = project.write("a.tsv", 'id\ttext\n1\t"a" b\n2\t"open\n')
    assert texts(project.dataset({"path": path, "quoting": False}).train) == ['"a" b', '"open']


@pytest.mark.parametrize("write", [jsonl_bytes, json_bytes])
def test_other_fields_may_change_type(project, write):
    others = [1, "a", None, [1, "b"], {"c": {}}, 2**70, float("nan")]
    rows = [{"meta": other, "text": text} for other, text in zip(others, prose(7), strict=True)]
    assert texts(project.dataset(project.write("a.json", write(rows))).train) == prose(7)


LONG = "x" * 3_000_000
OVERSIZED = {
    "a.jsonl": jsonl_bytes([LONG]),
    "a.json": json_bytes(records([LONG])),
    "a.csv": f"text\n{LONG}".encode(),
    "open quote.csv": b'text\n"' + b"line\n" * 600_000,
    "a.txt": LONG.encode(),
    "a.tar": tar_bytes({"a.txt": LONG.encode()}),
    "a.bin": LONG.encode(),
}


@pytest.mark.parametrize("name", OVERSIZED)
def test_a_document_over_the_limit_is_refused(project, monkeypatch, small_pieces, name):
    monkeypatch.setattr(limits, "DOCUMENT_BYTES", 200_000)
    previous = csv.field_size_limit(1000)
    source = {"path": project.write(name, OVERSIZED[name])} | (
        {"ids_dtype": "uint8", "split_at_id": 0} if name == "a.bin" else {}
    )
    try:
        assert "over the limit" in project.refusal(SourceError, source)
    finally:
        csv.field_size_limit(previous)


def test_a_join_over_the_limit_is_refused(project, monkeypatch, small_pieces):
    monkeypatch.setattr(limits, "DOCUMENT_BYTES", 5000)
    for path in [project.jsonl("a.jsonl", prose(300)), project.write("a.txt", "\n".join(prose(300)))]:
        source = {"path": path, "document_start": "never", "on_bad_row": "skip"}
        assert "over the limit" in project.refusal(SourceError, source)


@pytest.mark.parametrize(("name", "form"), [("a.jsonl", "{}\n"), ("a.json", "[{}]")])
@pytest.mark.parametrize("number", ["1", "NaN"])  # the second takes the slow parser
def test_nesting_is_limited(project, name, form, number):
    def nested(levels):
        row = '{"text": "a", "n": ' + number + ', "meta": ' + "[" * (levels - 1) + "]" * (levels - 1) + "}"
        return project.write(name, form.format(row))

    assert texts(project.dataset(nested(limits.NESTING)).train) == ["a"]
    for levels in [limits.NESTING + 1, 3000, 1_000_000]:
        assert "line 1 is nested deeper" in project.refusal(SourceError, nested(levels))


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.tar.gz", "a.zip", "inner.tar"])
def test_expansion_is_limited(project, monkeypatch, name):
    monkeypatch.setattr(limits, "EXPANSION_FREE_BYTES", 1 << 20)
    data = b" " * 20_000_000
    packed = {
        "a.jsonl.gz": lambda: gzip.compress(data),
        "a.tar.gz": lambda: gzip.compress(tar_bytes({"a.jpg": data})),
        "a.zip": lambda: zip_bytes({"a.jsonl": data}),
        "inner.tar": lambda: tar_bytes({"a.jsonl.gz": gzip.compress(data)}),
    }
    assert "expands past the limit" in project.refusal(SourceError, project.write(name, packed[name]()))


def test_a_repetitive_file_within_the_limit_is_read_whole(project):
    rows = [f"{number}{LONG[:400_000]}" for number in range(3)]
    assert texts(project.dataset(project.jsonl("a.jsonl.gz", rows)).train) == rows


def test_skipped_rows_are_reported_with_file_line_and_reason(project):
    paths = [
        project.write("a.csv", 'id,text\n1,"a\nb"\n2,c,d\n3,e\n'),
        project.write("b.json", '[\n{"text": "f"},\n\n7,\n{"text": 8}]'),
        project.write("c.jsonl", '\n{"text": "g"}\n{cut\n'),
    ]
    source = {"path": paths, "on_bad_row": "skip"}
    for _ in range(2):  # the second from the cache
        report = project.build(source)
        with open(report["skipped_rows"], encoding="utf-8") as lines:
            rows = [json.loads(line) for line in lines]
        assert [(row["file"], row["line"]) for row in rows] == [
            (paths[0], 4),
            (paths[1], 4),
            (paths[1], None),
            (paths[2], 3),
        ]
        assert [row["row"] for row in rows] == [1, 1, 2, 2]
        words = ["3 fields", "not an object", "not text", "not JSON"]
        assert all(word in row["reason"] for word, row in zip(words, rows, strict=True))


@pytest.mark.parametrize(("share", "allowed"), [(None, 20), ("1%", 2), (0, 0), (0.5, 100)])
def test_a_source_fails_above_its_share_of_bad_rows(project, share, allowed):
    def source(bad):
        return {
            "path": project.jsonl("a.jsonl", [*prose(200 - bad), *[7] * bad]),
            "on_bad_row": "skip",
            "max_bad_share": share,
        }

    assert project.dataset(source(allowed)).train.num_documents == 200 - allowed
    assert f"{allowed + 1} of 200 rows are bad" in project.refusal(SourceError, source(allowed + 1))
