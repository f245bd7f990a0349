"""Inputs that could give a shorter or a larger dataset than was meant, with no sign of it."""

import bz2
import io
import lzma
import stat
import tarfile
import zipfile

import pytest

from tests.project import jsonl_bytes, work
from tests.reference import texts
from tests.sources.forms import WRITERS, records, tar_bytes, zip_bytes
from tokenloom.errors import RecipeError, SourceError


@pytest.mark.parametrize(("suffix", "module"), [("bz2", bz2), ("xz", lzma)])
def test_every_stream_of_a_file_is_read_or_refused(project, suffix, module):
    first, second = (module.compress(jsonl_bytes([text])) for text in ("one", "two"))
    padded = project.write(f"padded.jsonl.{suffix}", first + bytes(4) + second)
    assert texts(project.dataset(padded).train) == ["one", "two"]
    damaged = project.write(f"damaged.jsonl.{suffix}", first + b"?" + second[1:])
    assert "damaged" in project.refusal(SourceError, damaged).replace(damaged, "")


def test_a_split_that_plain_files_cannot_honour_is_refused(project):
    for split in ("train", "validation"):
        project.jsonl(f"data/{split}.jsonl", [split])
    assert "split" in project.refusal(SourceError, {"path": "data", "split": "validation"})
    assert texts(project.dataset({"path": "data/validation.jsonl", "split": "validation"}).train) == ["validation"]


def test_a_named_format_decides_whether_rows_are_joined(project):
    source = {"path": project.jsonl("rows.txt", ["# a", "b", "# c"]), "format": "jsonl", "document_start": "#"}
    assert texts(project.dataset(source).train) == ["# a\nb\n", "# c\n"]


def test_an_empty_result_says_why(project):
    path = project.jsonl("a.jsonl", ["a", "b"])
    project.build(path)
    assert "2 not_fresh" in project.refusal(SourceError, path, name="next", fresh_from="corpus")


MEMBERS = {"README.md": b"about", "a.txt": b"a", "b.py": b"b", "c.py": b"c", ".DS_Store": b"\0"}


@pytest.mark.parametrize("path", ["d", "d/*", "a.tar", "a.zip"])
def test_files_that_are_not_data_are_named_on_every_build(project, path):
    for name, data in MEMBERS.items():
        project.write(f"d/{name}", data)
    project.write("a.tar", tar_bytes(MEMBERS))
    project.write("a.zip", zip_bytes(MEMBERS))
    first, repeat = project.build(path), project.build(path)
    (warning,) = first["warnings"]
    assert "passed over 3 file(s)" in warning and "README.md, b.py" in warning
    assert (work(repeat), repeat["warnings"]) == ([], [warning])
    assert texts(project.load().train) == ["a"]


def test_an_archive_without_data_says_what_it_holds(project):
    assert "b.py" in project.refusal(SourceError, project.write("a.zip", zip_bytes({"b.py": b"b"})))


def test_links_in_archives_are_named_and_not_read(project):
    with tarfile.open(project.folder / "a.tar", "w") as archive:
        member, link = tarfile.TarInfo("a.txt"), tarfile.TarInfo("link.txt")
        member.size, link.type, link.linkname = 1, tarfile.LNKTYPE, "a.txt"
        archive.addfile(member, io.BytesIO(b"a"))
        archive.addfile(link)
    with zipfile.ZipFile(project.folder / "a.zip", "w") as archive:
        link = zipfile.ZipInfo("link.txt")
        link.external_attr = stat.S_IFLNK << 16
        archive.writestr("a.txt", "a")
        archive.writestr(link, "a.txt")
    for path in ("a.tar", "a.zip"):
        assert "link.txt" in project.build(path)["warnings"][0]
        assert texts(project.load().train) == ["a"]


@pytest.mark.parametrize(
    ("name", "option", "others"),
    [
        ("a.jsonl.gz", {"split_on": "line"}, {}),
        ("a.parquet", {"delimiter": ";"}, {}),
        ("a.arrow", {"encoding": "cp1252"}, {}),
        ("a.txt", {"quoting": False}, {}),
        ("a.csv", {"split_at_id": 0}, {}),
        ("a.bin", {"text_field": "body"}, {"split_at_id": 0}),
        ("a.pt", {"ids_dtype": "uint16"}, {"split_at_id": 0}),
        ("a.txt", {"split_on": "line"}, {"format": "jsonl"}),
        ("a.tar", {"split_on": "line"}, {"format": "webdataset"}),
        ("a.jsonl", {"split_on": "line"}, {"on_error": "skip"}),
    ],
)
def test_an_option_that_no_file_heeds_is_refused(project, name, option, others):
    message = project.refusal(RecipeError, {"path": project.write(name, b"never read")} | option | others)
    assert f'source "web": {next(iter(option))} does nothing' in message


@pytest.mark.parametrize("path", ["d", "a.zip"])
def test_an_option_that_one_file_heeds_is_taken(project, path):
    files = {"a.parquet": WRITERS["table.parquet"](records(["a"])), "b.txt": b"b\nc"}
    for name, data in files.items():
        project.write(f"d/{name}", data)
    project.write("a.zip", zip_bytes(files))
    assert project.build({"path": path, "split_on": "line"})["warnings"] == []
    assert texts(project.load().train) == ["a", "b", "c"]


@pytest.mark.parametrize("path", ["a.tar", "nameless"])
def test_an_option_that_only_reading_shows_to_be_idle_is_a_warning(project, path):
    project.write("a.tar", tar_bytes({"a.jsonl": jsonl_bytes(["a"])}))
    project.write("nameless", jsonl_bytes(["a"]))
    for _ in range(2):  # the second from the cache
        (warning,) = project.build({"path": path, "split_on": "line"})["warnings"]
        assert "split_on does nothing to jsonl files" in warning
