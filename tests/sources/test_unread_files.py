"""A file with records of which none is read is an error, even beside a file that gives rows."""

import io
import tarfile
import zipfile

import pytest
from warcio.warcwriter import WARCWriter

from tests.reference import texts
from tokenloom.errors import SourceError


def warc(*kinds):
    out = io.BytesIO()
    writer = WARCWriter(out, gzip=True)
    writer.write_record(writer.create_warcinfo_record("a", {"software": "a test"}))
    for kind in kinds:
        body = b"HTTP/1.1 200 OK\r\n\r\n<p>page</p>" if kind == "response" else b"page"
        record = writer.create_warc_record("http://example.org/", kind, io.BytesIO(body), len(body))
        writer.write_record(record)
    return out.getvalue()


def archive(project, name, members):
    path = project.folder / name
    if name.endswith(".zip"):
        with zipfile.ZipFile(path, "w") as packed:
            for member, data in members.items():
                packed.writestr(member, data)
    else:
        with tarfile.open(path, "w") as packed:
            for member, data in members.items():
                packed.add(project.write(f"members/{member}", data), member)
    return name


@pytest.mark.parametrize("options", [{}, {"on_bad_row": "skip"}], ids=str)
def test_a_wet_file_of_pages_says_what_it_holds(project, options):
    paths = [project.jsonl("a.jsonl", ["a"]), project.write("b.wet.gz", warc("response", "metadata", "response"))]
    message = project.refusal(SourceError, {"path": paths} | options)
    assert "b.wet.gz holds WARC records (2 response, 1 metadata)" in message and "set format: warc" in message


def test_a_warc_with_no_response_says_what_it_holds(project):
    paths = [project.jsonl("a.jsonl", ["a"]), project.write("b.warc.gz", warc("metadata", "metadata"))]
    assert "b.warc.gz holds WARC records (2 metadata), and no response" in project.refusal(SourceError, {"path": paths})


@pytest.mark.parametrize(("kinds", "expected"), [((), ["a"]), (("metadata", "conversion"), ["a", "page"])])
def test_a_wet_file_with_no_records_or_with_some_text_is_read(project, kinds, expected):
    paths = [project.jsonl("a.jsonl", ["a"]), project.write("b.warc.wet.gz", warc(*kinds))]
    assert texts(project.dataset({"path": paths}).train) == expected


@pytest.mark.parametrize("name", ["b.tar", "b.zip"])
def test_an_archive_with_no_data_says_what_it_holds(project, name):
    pages = archive(project, name, {"1.html": "one", "2.html": "two", "3.png": "three"})
    message = project.refusal(SourceError, {"path": [project.jsonl("a.jsonl", ["a"]), pages]})
    assert f"{name} holds no member that is named as data (2 like 1.html, 1 like 3.png)" in message
    assert texts(project.dataset({"path": pages, "format": "text"}).train) == ["one", "two", "three"]


def test_an_archive_whose_data_is_empty_is_no_fault(project):
    paths = [project.jsonl("a.jsonl", ["a"]), archive(project, "b.tar", {"README.md": "notes", "b.jsonl": ""})]
    assert texts(project.dataset({"path": paths}).train) == ["a"]
