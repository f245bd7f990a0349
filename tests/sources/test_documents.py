"""From rows to documents: splitting, joining, fields, templates, transforms and ids."""

import io
import os

import numpy as np
import pytest

from tests.corpus import prose
from tests.project import jsonl_bytes, work
from tests.reference import BYTES_END, documents, places, texts
from tests.sources.forms import WRITERS, tar_bytes, zip_bytes
from tokenloom.errors import RecipeError, SourceError, TokenloomError

TITLE = "^ = [^=].* = $"
ARTICLES = [
    f" = Title {n} = \n\n"
    + "".join(f" {line}\n" for line in prose(3 + n % 4 * 30, f"a{n}"))
    + "\n = = Part = = \n end\n\n"
    for n in range(9)
]
LINES = "".join(ARTICLES).splitlines(keepends=True)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("split_on", "expected", "rows"),
    [
        ("line", [" a", "b\u2028c\x0cd", "e "], [1, 2, 5]),
        ("blank_line", [" a\nb\u2028c\x0cd", "e "], [1, 5]),
    ],
)
def test_text_is_split(project, newline, split_on, expected, rows):
    path = project.write("a.txt", "\n a\nb\u2028c\x0cd\n \n\ne ".replace("\n", newline))
    train = project.dataset({"path": path, "split_on": split_on}).train
    assert (texts(train), [row for _, row in places(train)]) == (expected, rows)


def test_document_start_splits_a_text_file(project, small_pieces):
    path = project.write("wiki.train.raw", " \npreface\n" + "".join(ARTICLES))
    train = project.dataset({"path": path, "document_start": TITLE}).train
    assert texts(train) == ["preface\n", *ARTICLES]
    path = project.write("a.tar", tar_bytes({"wiki.txt": "".join(ARTICLES).encode()}))
    assert texts(project.dataset({"path": path, "document_start": TITLE}).train) == ARTICLES


def test_document_start_joins_rows_across_pieces_and_files(project, small_pieces):
    rows = ["", *("" if line == "\n" else line for line in LINES)]
    cuts = [0, 70, 75, 200, len(rows)]
    paths = [project.parquet(f"{n}.parquet", rows[cuts[n] : cuts[n + 1]], row_group_size=20) for n in range(4)]
    source = {"path": paths, "document_start": TITLE}
    report, train = project.build(source), project.load().train
    assert texts(train) == ARTICLES
    assert places(train)[:2] == [(paths[0], 1), (paths[0], 1 + ARTICLES[0].count("\n"))]
    assert work(project.build(source)) == []
    text = project.write("wiki.txt", "".join(ARTICLES))
    assert project.build(source | {"path": text})["fingerprint"] == report["fingerprint"]
    assert texts(project.dataset(source | {"tokens": len(ARTICLES[0].encode()) + 5}).train) == [ARTICLES[0], " = "]


@pytest.mark.parametrize("where", ["folder", "tar", "zip", "served"])
def test_a_text_file_joins_nothing_wherever_it_lies(project, http, where):
    files = {
        "1.txt": b"# a\nb",
        "2.txt": b"\nc\n# d\n",
        "3.jsonl": jsonl_bytes(["e", "# f"]),
        "4.jsonl": jsonl_bytes(["g"]),
        "5.txt": b"h\n",
    }
    for name, data in files.items():
        project.write(f"d/{name}", data)
    project.write("a.tar", tar_bytes(files))
    project.write("a.zip", zip_bytes(files))
    path = {"folder": "d", "tar": "a.tar", "zip": "a.zip", "served": http.url("a.tar")}[where]
    train = project.dataset({"path": path, "document_start": "#"}).train
    assert texts(train) == ["# a\nb\n", "c\n", "# d\n", "e\n", "# f\ng\n", "h\n"]
    only_text = project.dataset({"path": "d/*.txt", "document_start": "#"}).train
    assert texts(only_text) == ["# a\nb\n", "c\n", "# d\n", "h\n"]


def test_rows_are_joined_by_count_across_files_and_bad_rows(project, small_pieces):
    rows = prose(300)
    project.jsonl("d/1.jsonl", [*rows[:100], " ", None, 7, *rows[100:151]])
    project.parquet("d/2.parquet", rows[151:], row_group_size=30)
    report = project.build({"path": "d", "join_rows": 7, "on_bad_row": "skip"})
    assert texts(project.load().train) == ["\n".join(rows[start : start + 7]) for start in range(0, 300, 7)]
    assert report["sources"][0]["dropped"] == {"blank": 1, "null": 1, "bad_row": 1}
    assert "1.jsonl line 103" in project.refusal(SourceError, {"path": "d", "join_rows": 7})


@pytest.mark.parametrize("name", ["lines.jsonl", "array.json", "table.parquet", "stream.arrow", "objects.tar"])
def test_nested_fields_and_templates(project, name):
    rows = [{"id": n, "title": title, "meta": {"body": f"b{n}"}} for n, title in enumerate(["T", None, "{x}"])]
    path = project.write(name, WRITERS[name](rows))
    assert texts(project.dataset({"path": path, "text_field": "meta.body"}).train) == ["b0", "b1", "b2"]
    train = project.dataset({"path": path, "template": "{title}\n\n{meta.body} {{{id}}}"}).train
    assert texts(train) == ["T\n\nb0 {0}", "\n\nb1 {1}", "{x}\n\nb2 {2}"]
    assert "meta.body" in project.refusal(SourceError, {"path": path, "text_field": "meta.bdy"})


def test_a_template_on_csv(project):
    path = project.write("a.csv", "title,meta.body\nT,007\n,\n,b\n")
    assert texts(project.dataset({"path": path, "template": "{title}: {meta.body}"}).train) == ["T: 007", ": b"]


@pytest.mark.parametrize("template", ["no field", "{}", "{text", "{text!r}", "{text:>9}"])
def test_a_template_takes_only_field_names(project, template):
    assert "template" in project.refusal(RecipeError, {"path": project.jsonl("a.jsonl", ["a"]), "template": template})


IDS = [(*text.encode(), BYTES_END) for text in prose(120)]
FLAT = np.concatenate(IDS)


def saved(save, value):
    out = io.BytesIO()
    save(out, value)
    return out.getvalue()


def torch_saved(value, **options):
    import torch

    return saved(lambda out, held: torch.save(held, out, **options), value(torch))


TOKEN_FILES = {
    "plain.bin": lambda: FLAT.astype("<u2").tobytes(),
    "llmc.bin": lambda: np.array([20240520, 1, len(FLAT), *[0] * 253], "<i4").tobytes() + FLAT.astype("<u2").tobytes(),
    "headerless.npy": lambda: FLAT.astype("<u2").tobytes(),
    "wide.npy": lambda: saved(np.save, FLAT.astype(">i8")),
    "row.npy": lambda: saved(np.save, FLAT.astype("u4").reshape(1, -1)),
    "inside.tar": lambda: tar_bytes({"a.npy": saved(np.save, FLAT)}),
    "zipped.pt": lambda: torch_saved(lambda torch: torch.tensor(FLAT)),
    "old.pt": lambda: torch_saved(lambda torch: torch.tensor(FLAT), _use_new_zipfile_serialization=False),
}


def token_source(path):
    return {"path": path, "split_at_id": 256, "ids_dtype": None if path.endswith(".pt") else "uint16"}


@pytest.mark.parametrize("name", TOKEN_FILES)
def test_token_files_give_the_dataset_of_the_same_id_rows(project, small_pieces, name):
    report = project.build(token_source(project.write(name, TOKEN_FILES[name]())))
    assert [document.ids for document in documents(project.load().train)] == IDS
    rows = project.parquet("a.parquet", [{"ids": list(ids)} for ids in IDS])
    assert project.build({"path": rows, "ids_field": "ids"})["fingerprint"] == report["fingerprint"]


def test_id_rows_get_one_end_id(project):
    path = project.jsonl("a.jsonl", [{"ids": [1, 2]}, {"ids": []}, {"ids": [3, BYTES_END]}])
    train = project.dataset({"path": path, "ids_field": "ids"}).train
    assert [document.ids for document in documents(train)] == [(1, 2, BYTES_END), (3, BYTES_END)]


@pytest.mark.parametrize("ids", [[1.5], [-1], [2**32], [True], "1 2", [[1]], [257], [65536]], ids=str)
def test_impossible_ids_are_bad_rows(project, ids):
    path = project.jsonl("a.jsonl", [{"ids": [1]}, {"ids": ids}])
    assert "a.jsonl line 2" in project.refusal(TokenloomError, {"path": path, "ids_field": "ids"})


@pytest.mark.parametrize(
    ("name", "data", "options", "words"),
    [
        ("a.bin", lambda: b"\1\0", {"ids_dtype": None}, "set ids_dtype"),
        ("a.bin", lambda: b"\1\0", {"split_at_id": None}, "set split_at_id"),
        ("a.bin", lambda: b"\1\0\1", {}, "middle of an id"),
        ("a.bin", lambda: TOKEN_FILES["llmc.bin"]()[:-2], {}, "cut short"),
        ("a.npy", lambda: TOKEN_FILES["wide.npy"]()[:-8], {}, "cut short"),
        ("a.npy", lambda: saved(np.save, np.ones(3)), {}, "float64"),
        ("a.npy", lambda: saved(np.save, np.array([{}])), {}, "object"),
        ("a.pt", lambda: torch_saved(lambda torch: torch.ones(3)), {}, "float32"),
        ("a.pt", lambda: TOKEN_FILES["zipped.pt"]()[:-99], {}, "cut short"),
    ],
)
def test_a_token_file_that_cannot_be_read_says_why(project, name, data, options, words):
    source = token_source(project.write(name, data())) | options
    assert words in project.refusal(SourceError, source)


def test_a_torch_file_is_never_run(project):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(project.folder / "ran"),)

    path = project.write("a.pt", torch_saved(lambda torch: MakesFolder()))
    assert "not run" in project.refusal(SourceError, {"path": path, "split_at_id": 256})
    assert not (project.folder / "ran").exists()
