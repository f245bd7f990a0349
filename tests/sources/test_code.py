"""A folder of code as a source: braces, exclude, the file's path, binary files, and what `init` makes of it."""

import io
import json
import random
import tarfile

import fsspec
import pytest
import yaml

from tests.cli.test_init import built_texts
from tests.corpus import prose
from tests.project import jsonl_bytes, work
from tests.reference import texts
from tokenloom import Recipe, lineage, scenes, stream
from tokenloom.errors import RecipeError, SourceError
from tokenloom.flows import build_without_server

PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + random.Random(0).randbytes(900)
CODE = ["lib/b.js", "main.py", "src/a.py", "src/deep/c.py"]
OTHERS = ["node_modules/x/index.js", "src/node_modules/y.js", "lib/b.min.js"]


@pytest.fixture
def repo(project):
    for name in CODE + OTHERS:
        project.write(f"repo/{name}", f"code of {name}")
    project.write("repo/package.json", json.dumps({"version": "1.0.0", "description": "A thing that does some work"}))
    project.write("repo/logo.png", PNG)
    return project.folder / "repo"


def files(project, **source):
    return [text.removeprefix("code of ") for text in texts(project.dataset({"format": "text"} | source).train)]


@pytest.mark.parametrize(
    ("path", "exclude", "expected"),
    [
        ("repo/**/*.{py,js}", ["node_modules", "*.min.js"], CODE),
        ("repo", ["**/node_modules/**", "*.{png,json,min.js}"], CODE),
        ("repo/{src,lib}/*.py", [], ["src/a.py"]),
        ("repo/{src/**/*.py,main.py}", "src/deep/", ["main.py", "src/a.py"]),
        ("repo/**/*.py", ["src/**", "!a.py"], ["main.py", "src/a.py"]),
    ],
)
@pytest.mark.parametrize("remote", [False, True])
def test_braces_and_exclude_choose_the_same_files_anywhere(project, repo, path, exclude, expected, remote, request):
    if remote:
        fsspec.filesystem("memory").put(str(repo), "/code/repo", recursive=True)
        request.addfinalizer(lambda: fsspec.filesystem("memory").rm("/code", recursive=True))
    assert files(project, path="memory://code/" * remote + path, exclude=exclude) == expected


def test_a_pattern_that_matches_nothing_is_named_and_a_literal_name_comes_first(project, repo):
    report = project.build({"path": "repo/**/*.{py,rs}", "format": "text", "exclude": "tset"})
    assert [any(words in each for each in report["warnings"]) for words in ('*.rs" matches no', "tset")] == [True, True]
    assert 'mian.py" matches no file' in project.refusal(
        SourceError, {"path": "repo/{mian,src/a}.py", "format": "text"}
    )
    assert "exclude leaves none" in project.refusal(SourceError, {"path": "repo", "exclude": "*"})
    assert "alternatives" in project.refusal(RecipeError, "{a,b}" * 40)
    project.write("{a,b}/x.txt", "literal"), project.write("a/x.txt", "expanded")
    assert files(project, path="{a,b}/*.txt") == ["literal"]


def test_an_excluded_file_is_never_opened(project, repo, hub):
    (repo / "node_modules" / "broken.js").symlink_to("nowhere")
    assert len(files(project, path="repo/**/*.js", exclude="node_modules")) == 2
    hub.push("org/web", {f"data/{name}.jsonl": jsonl_bytes([name]) for name in "abc"})
    source = {"path": "hf://datasets/org/web/data/{a,b}.jsonl", "exclude": "a.*", "template": "{__path__}: {text}"}
    assert texts(project.dataset(source).train) == ["data/b.jsonl: b"]


def test_the_path_is_a_field_and_is_in_a_key_only_when_used(project, repo):
    named = {"path": "repo/**/*.py", "format": "text", "template": "# {__path__}\n{text}", "keep_fields": "__path__"}
    data = project.dataset(named | {"where": "__path__ LIKE 'src/%'"})
    assert texts(data.train) == [f"# {name}\ncode of {name}" for name in CODE[2:]]
    assert data.train.documents()["__path__"].to_pylist() == CODE[2:]
    assert lineage.explain("corpus", 0)["text_from"] == "original file"
    assert next(iter(stream.rows(str(repo / "*.py"), format="text", template="{__path__}")))["text"] == "main.py"
    project.build(named), project.build(plain := {"path": "repo/**/*.py", "format": "text"})
    (repo / "main.py").rename(repo / "moved.py")
    assert not work(project.build(plain), "tokenize") and len(work(project.build(named), "tokenize")) == 1
    assert texts(project.load().train)[0] == "# moved.py\ncode of main.py"


def test_every_format_has_the_path(project):
    with tarfile.open(project.write("data/d.tar", b""), "w") as archive:
        (member := tarfile.TarInfo("in/x.txt")).size = 1
        archive.addfile(member, io.BytesIO(b"d"))
    project.jsonl("data/a.jsonl", [{"text": "a", "__path__": "mine"}])
    project.parquet("data/b.parquet", ["b"]), project.write("data/c.csv", "text,n\nc,1\n")
    data = project.dataset({"path": "data", "template": "{__path__} {text}", "where": "__path__ != ''"})
    assert texts(data.train) == ["a.jsonl a", "b.parquet b", "c.csv c", "d.tar d"]


@pytest.mark.parametrize("options", [{}, {"split_on": "line"}, {"encoding": "latin-1"}], ids=str)
@pytest.mark.parametrize("content", [PNG, bytes(4000), b"\0\0\1\0" * 99], ids=["png", "zeros", "like UTF-16"])
def test_a_binary_file_is_one_bad_row_by_that_name(project, content, options):
    project.write("in/a.bin", content), project.write("in/b.txt", "a NUL \0 and \x1b[1mcolour")
    source = {"path": "in", "format": "text", **options}
    message = project.refusal(SourceError, source)
    assert "a.bin line 1 is a binary file" in message and "cp1252" not in message
    assert project.build(source | {"on_bad_row": "skip"})["sources"][0]["dropped"]["bad_row"] == 1
    assert texts(project.load().train) == ["a NUL \0 and \x1b[1mcolour"]


@pytest.mark.parametrize(("pattern", "expected"), [("", CODE), ("**/*.py", CODE[1:]), ("**/*.{py,js}", CODE)])
def test_init_takes_a_repositorys_own_code(project, repo, pattern, expected):
    (repo / "python").symlink_to("nowhere")
    assert built_texts(project, repo / pattern)[0] == [f"code of {name}" for name in expected]


def test_a_drafted_repository_builds_with_no_warning_and_keeps_later_packages_out(project):
    for name in ("train.py", "test_train.py", "node_modules/x/index.js"):
        project.write(f"repo/{name}", name)
    built_texts(project, project.folder / "repo")
    for later in ({}, {"repo/node_modules/x/gyp.py": "theirs"}):
        [project.write(*each) for each in later.items()]
        report = build_without_server(project.folder / "recipe.yaml", workers=1, overrides=["holdout=0"])
        assert (report["warnings"], report["splits"]["train"]["documents"]) == ([], 2)


def test_init_takes_a_format(project):
    project.write("logs/a.log", "a line")
    assert "--format" in project.cli("init", project.folder / "logs", "-o", project.folder / "r.yaml").err
    assert built_texts(project, project.folder / "logs", "--format", "text")[0] == ["a line"]


def test_init_drafts_a_source_for_each_subfolder_but_not_for_each_shard(project, repo):
    for name in ("web/00/a", "web/01/a", "train/a", "test/a", "loose"):
        project.jsonl(f"data/{name}.jsonl", prose(3, name))
    project.write("data/web/fetch.py", "print()"), project.write("data/pictures/a.png", PNG)
    repo.rename(project.folder / "data" / "code")
    assert len(built_texts(project, project.folder / "data")[0]) == 19
    sources = yaml.safe_load((project.folder / "recipe.yaml").read_text())["sources"]
    assert [each["name"] for each in sources] == ["code", "test", "train", "web", "data-loose"]
    assert [each["name"] for each in sources if each.get("validation_only")] == ["test"]


@pytest.mark.parametrize(
    "rows",
    [
        [{"version": "1.0.0", "description": "A thing that does some work"}],
        [
            {"url": f"https://example.org/a/long/path/{n}", "at": "2024-01-01 10:00", "by": "Two Words"}
            for n in range(9)
        ],
    ],
)
def test_init_never_guesses_a_field_that_is_not_prose(project, rows):
    outcome = project.cli("init", project.jsonl("a.jsonl", rows), "-o", project.folder / "recipe.yaml")
    assert outcome.code == 1 and "no field that reads as prose" in outcome.err
    story = "这是一个很短的故事。" * 5
    rows = [row | {"story": story, "blob": "0f" * 400} for row in rows * 2]
    assert set(built_texts(project, project.jsonl("a.jsonl", rows))[0]) == {story}


def test_a_transform_is_an_importable_function_or_is_refused_with_the_way_out(project):
    def recipe(transform):
        return project.fields({"path": "a.jsonl", "transform": transform})

    assert Recipe(**recipe(scenes.scene_to_text)).sources[0].transform == "tokenloom.scenes:scene_to_text"
    for transform in (recipe, lambda row: "", "__main__:clean"):
        with pytest.raises(RecipeError, match="move it to a module"):
            build_without_server(recipe(transform))


def test_one_damaged_line_loses_only_itself_and_a_name_may_hold_colons(project):
    project.write("in/A::b.txt", b"one\ncaf\xe9\0\ntwo\n"), project.write("in/A::c.skip.txt", "skipped")
    source = {"path": "in", "split_on": "line", "on_bad_row": "skip", "exclude": "*.skip.txt"}
    assert texts(project.dataset(source | {"template": "{__path__} {text}"}).train) == ["A::b.txt one", "A::b.txt two"]


def test_init_knows_a_repository_that_has_no_project_file(project, repo):
    (repo / "package.json").unlink()
    assert built_texts(project, repo)[0] == [f"code of {name}" for name in CODE]


def test_a_transform_can_ask_for_the_path_and_does_not_meet_it_among_the_fields(project):
    project.write("mine.py", "def text(row):\n    return f\"{row['__path__']} {row.get('__path__')} {row}\"\n")
    project.jsonl("data/a.jsonl", [{"n": 1}])
    source = {"path": "data", "transform": "mine:text"}
    assert texts(project.dataset(source).train) == ["a.jsonl a.jsonl {'n': 1}"]
    (project.folder / "data/a.jsonl").rename(project.folder / "data/b.jsonl")
    assert texts(project.dataset(source).train) == ["b.jsonl b.jsonl {'n': 1}"]
