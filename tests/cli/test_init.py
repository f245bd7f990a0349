"""`init` writes a recipe that builds, and takes every document once."""

import gzip

import fsspec
import pytest
import yaml

from tests.corpus import prose
from tests.project import jsonl_bytes
from tests.reference import texts
from tokenloom import lineage


def built_texts(project, *paths):
    recipe = project.folder / "recipe.yaml"
    written = project.cli("init", *paths, "-o", recipe, "--tokenizer", "bytes", "--json").json()
    data = project.load(project.cli("build", recipe, "--no-server", "--workers", 1, "--json").json()["ref"])
    return sorted(texts(data.train) + texts(data.validation)), written["passed_over"]


def test_a_messy_folder_builds(project):
    project.jsonl("My Data [1]/a.jsonl", prose(5, "a"))
    project.jsonl("My Data [1]/deep/b: #1.jsonl.gz", [{"id": "7", "meta": {"body": text}} for text in prose(5, "b")])
    project.parquet("My Data [1]/c.parquet", [{"title": "t", "content": text} for text in prose(5, "c")])
    project.write("My Data [1]/d.CSV", "id;Review\r\n1;très bon café\r\n2;déjà vu, naïve\r\n".encode("cp1252"))
    project.write("My Data [1]/e.txt", "\ufeffa plain note")
    project.write("My Data [1]/f.jsonl", jsonl_bytes(prose(5, "f")) + b"{broken\n")
    project.jsonl("My Data [1]/g.jsonl", [{"body": "with a body"}, {"id": 3}, {"body": "another"}])
    useless = {"empty.csv": "", "stats.json": '{"rows": 5}', "cut.jsonl.gz": gzip.compress(b"{}\n" * 99)[:20]}
    for name, content in (useless | {"README.md": "notes", "logo.png": b"\x89PNG", ".DS_Store": b"\0"}).items():
        project.write(f"My Data [1]/{name}", content)
    found, passed_over = built_texts(project, project.folder / "My Data [1]")
    others = ["très bon café", "déjà vu, naïve", "a plain note", "with a body", "another"]
    assert found == sorted([*(text for label in "abcf" for text in prose(5, label)), *others])
    assert [name for name in [*useless, "README.md", "logo.png"] if name not in " ".join(passed_over)] == []


def test_many_files_become_globs_that_take_nothing_else(project):
    names = [
        f"{stem}{n}{suffix}" for stem, suffix in [("ch", ".md"), ("a/x", ".rst"), ("[b]", ".txt")] for n in range(4)
    ]
    for name in [*names, "y.rst", "README.md"]:
        project.write(f"data/{name}", name)
    project.write("data/old.txt", "café".encode("cp1252"))
    assert built_texts(project, project.folder / "data")[0] == sorted([*names, "y.rst", "café"])
    sources = yaml.safe_load((project.folder / "recipe.yaml").read_text())["sources"]
    assert {source["name"]: source["path"] for source in sources} == {
        "data": [*(f"data/[b]{n}.txt" for n in range(4)), "data/**/*.rst", "data/ch*.md"],
        "data-old": "data/old.txt",
    }


@pytest.mark.parametrize(
    ("output", "more", "name"),
    [("recipe.yaml", [], "web"), ("web-mix.yaml", [], "web-mix"), ("web-mix.yaml", ["--name", "mine"], "mine")],
)
def test_the_dataset_is_named_after_its_recipe_file(project, output, more, name):
    project.cli("init", project.jsonl("web.jsonl", ["one"]), "-o", project.folder / output, *more)
    assert yaml.safe_load((project.folder / output).read_text())["name"] == name


def test_paths_that_overlap_give_each_file_once(project):
    first, _ = project.jsonl("data/a.jsonl", prose(3, "a")), project.jsonl("data/b.jsonl", prose(3, "b"))
    assert built_texts(project, first, project.folder / "data", first)[0] == sorted(prose(3, "a") + prose(3, "b"))


def test_a_remote_folder_of_two_kinds_gives_each_file_once(project, request):
    memory = fsspec.filesystem("memory")
    request.addfinalizer(lambda: memory.rm("/init-data", recursive=True))
    memory.pipe({"/init-data/a.jsonl": jsonl_bytes(["one"]), "/init-data/b.csv": b"id,body\n1,two words\n"})
    assert built_texts(project, "memory://init-data")[0] == ["one", "two words"]


@pytest.mark.parametrize("content", ["", '{"count": 1}\n'])
def test_a_path_with_no_text_is_refused(project, content):
    outcome = project.cli("init", project.write("a.jsonl", content), "-o", project.folder / "recipe.yaml")
    assert (outcome.code, "a.jsonl" in outcome.err, (project.folder / "recipe.yaml").exists()) == (1, True, False)


def test_an_existing_recipe_is_left_alone(project):
    outcome = project.cli("init", project.jsonl("a.jsonl", ["one"]), "-o", project.write("recipe.yaml", "mine"))
    assert (outcome.code, (project.folder / "recipe.yaml").read_text()) == (2, "mine")


def test_a_stray_byte_does_not_make_a_utf_8_file_cp1252(project):
    rows = [f"caf\u00e9 \u201cnumber\u201d {number}" for number in range(20)]
    lines = "".join(f'{{"text": "{row}"}}\n' for row in rows).encode()
    assert built_texts(project, project.write("a.jsonl", lines + b'{"text": "caf\xe9"}\n'))[0] == sorted(rows)
    (bad,) = lineage.dropped("a", reason="bad_row")["documents"]
    assert bad["line"] == 21 and "not UTF-8" in bad["fault"]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize(
    ("name", "content"),
    [("a.txt", "{}"), ("a.jsonl", '{{"text": "{}"}}\n'), ("a.csv", "id,text\n1,{}\n")],
    ids=["text", "jsonl", "csv"],
)
def test_utf_16_with_no_mark_gets_its_encoding(project, name, content, encoding):
    text = "Déjà vu on the night ferry"
    assert built_texts(project, project.write(name, content.format(text).encode(encoding)))[0] == [text]


@pytest.mark.parametrize(
    "above",
    ["Export of Monday,\n,\n", "Export of Monday\n\n", "Values,\n", "# Exported: 2019-02-26\n# Source: the port\n"],
    ids=["padded title", "title", "group of columns", "comments"],
)
def test_titles_above_a_header_are_passed_over(project, above):
    path = project.write("a.csv", f"{above}id,review\n1,the night ferry was late\n2,the tide was too low\n")
    assert built_texts(project, path)[0] == ["the night ferry was late", "the tide was too low"]


def test_the_name_of_a_lone_column_is_no_title(project):
    rows = ["late, as the night ferry is", "the tide was too low"]
    assert built_texts(project, project.write("a.csv", 'review\n\n"{}"\n{}\n'.format(*rows)))[0] == rows
