"""Paths, folders, globs and fsspec URLs."""

import re

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from tests.corpus import prose
from tests.project import jsonl_bytes, work
from tests.reference import places, texts
from tokenloom.errors import SourceError
from tokenloom.flows import build_without_server


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("data/b.jsonl", ["b"]),
        ("data", ["a10", "a2", "b", "deep/c"]),
        ("data/", ["a10", "a2", "b", "deep/c"]),
        ("data/a*.jsonl", ["a10", "a2"]),
        ("data/**/*.jsonl", ["a10", "a2", "b", "deep/c"]),
        (["data/a2.jsonl", "data/deep"], ["a2", "deep/c"]),
        (["data/a*.jsonl", "data/a2.jsonl"], ["a10", "a2"]),
    ],
)
def test_files_are_read_once_in_sorted_order(project, path, expected):
    files = {name: project.jsonl(f"data/{name}.jsonl", [name]) for name in ["b", "deep/c", "a2", "a10"]}
    train = project.dataset({"path": path}).train
    assert texts(train) == expected
    assert places(train) == [(files[name], 0) for name in expected]


def test_a_path_is_tried_literally_before_it_is_a_glob(project):
    project.jsonl("my données 1.jsonl", ["matched by the pattern"])
    assert texts(project.dataset(project.jsonl("my données [1].jsonl", ["literal"])).train) == ["literal"]


def test_relative_paths_start_at_the_recipe_file(project, tmp_path, monkeypatch):
    project.jsonl("a.jsonl", ["beside the recipe"])
    (tmp_path / "a.jsonl").write_bytes(jsonl_bytes(["in the working folder"]))
    monkeypatch.chdir(tmp_path)
    build_without_server(project.recipe("a.jsonl"), store=project.store, workers=1)
    assert texts(project.load().train) == ["beside the recipe"]


@pytest.mark.parametrize("path", ["nothing.jsonl", "nothing/*.jsonl", "hollow", "memory://nothing/*.jsonl"])
def test_a_path_that_matches_nothing_is_named_even_beside_one_that_does(project, path):
    (project.folder / "hollow").mkdir()
    message = project.refusal(SourceError, {"path": [project.jsonl("a.jsonl", ["a"]), path]})
    assert "web" in message and path in message


def test_a_file_url(project):
    assert texts(project.dataset("file://" + project.jsonl("a.jsonl", ["a"])).train) == ["a"]


@pytest.mark.parametrize("ending", ["", "/*"])
def test_any_fsspec_url(project, tmp_path, ending):
    rows, root, memory = prose(30), f"memory://{tmp_path.name}", fsspec.filesystem("memory")
    memory.put_file(project.jsonl("a.jsonl.gz", rows[:10]), f"{root}/a.jsonl.gz")
    memory.put_file(project.parquet("b.parquet", rows[10:]), f"{root}/b.parquet")
    train = project.dataset(root + ending).train
    assert texts(train) == rows
    assert all(file.startswith("memory://") for file, _ in places(train))
    assert work(project.build(root + ending), "tokenize") == []
    memory.put_file(project.jsonl("a.jsonl.gz", ["changed"]), f"{root}/a.jsonl.gz")
    assert texts(project.dataset(root + ending).train) == ["changed", *rows[10:]]


def test_an_unknown_protocol_is_named(project):
    assert "nosuch" in project.refusal(SourceError, "nosuch://bucket/a.jsonl")


def test_local_files_are_not_copied_into_the_store(project):
    report = project.build(project.jsonl("a.jsonl", prose(10)))
    assert work(report, "documents") == []
    assert project.stored("artifacts/documents/*") == {}


@pytest.mark.parametrize("path", ["a.jsonl ", " a.jsonl", "memory://nothing/*.jsonl "])
def test_a_stray_space_in_a_path_shows_in_its_error(project, path):
    project.jsonl("a.jsonl", ["a"])
    message = project.refusal(SourceError, path)
    assert f'"{path}" matches no file' in message and "white space" in message


def test_a_stray_space_after_an_address_shows_in_its_error(project, hub, http):
    project.jsonl("a.jsonl", ["a"])
    hub.push("org/web", {"a.jsonl": jsonl_bytes(["a"])})
    for path in ("hf://datasets/org/web ", http.url("a.jsonl") + " "):
        assert f'"{path}" begins or ends with white space' in project.refusal(SourceError, path)


@pytest.fixture
def boxes():
    """A file system with Azure's URLs, in which `boxes://box@account.example/web` is the path `box/web`."""

    class Boxes(MemoryFileSystem):
        protocol = "boxes"
        cachable = False

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(re.sub(r"^boxes://(\w+)@account\.example", r"\1", path))

    Boxes.store, Boxes.pseudo_dirs = {}, [""]
    fsspec.register_implementation("boxes", Boxes, clobber=True)
    return Boxes()


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("", ["web/a.jsonl", "web/box/b.jsonl"]),
        ("/*/*.jsonl", ["web/a.jsonl"]),
        ("/web", ["a.jsonl", "box/b.jsonl"]),
        ("/web/", ["a.jsonl", "box/b.jsonl"]),
        ("/web/**/*.jsonl", ["a.jsonl", "box/b.jsonl"]),
        ("/web/box", ["b.jsonl"]),
        ("/web/a.jsonl", ["a.jsonl"]),
    ],
)
def test_a_url_that_starts_otherwise_than_its_path(project, boxes, ending, expected):
    for name in ("a.jsonl", "box/b.jsonl"):
        boxes.pipe_file(f"box/web/{name}", jsonl_bytes(["row"]))
    source = {"path": f"boxes://box@account.example{ending}", "template": "{__path__} {text}"}
    assert texts(project.dataset(source).train) == [f"{name} row" for name in expected]
