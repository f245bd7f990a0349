"""A repository gives the rows that the `datasets` library loads from the same loopback hub."""

import io
import json
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from tests.project import Project, compressed, jsonl_bytes
from tests.reference import texts
from tests.servers.hub import card, serving
from tokenloom.errors import SourceError

# In a process of its own, because the library reads HF_ENDPOINT on import.
LOAD = """
import json, sys
import datasets

datasets.config.USE_PARQUET_EXPORT = False  # that would ask the real hub's viewer
rows = {}
for case, fields in json.loads(sys.argv[1]).items():
    loaded = datasets.load_dataset(f"org/{case}", fields.get("config"), split=fields.get("split", "train"))
    rows[case] = [row["text"] for row in loaded]
print(json.dumps(rows))
"""


def content(name, value):
    """A list is a file's rows, in the format that its name shows."""
    if not isinstance(value, list):
        return value
    buffer = io.BytesIO()
    if name.endswith(".parquet"):
        pq.write_table(pa.table({"text": value, "n": range(len(value))}), buffer)
    elif name.endswith(".zip"):
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr("rows.jsonl", jsonl_bytes(value))
    else:
        buffer.write(compressed(name, jsonl_bytes(value)))
    return buffer.getvalue()


def push(hub, case, files):
    hub.push(f"org/{case}", {name: content(name, value) for name, value in files.items()})
    return f"hf://datasets/org/{case}"


def asking(name, value, **options):
    """One file, and a card that says how to read it."""
    return {name: value, "README.md": card(default={"data_files": name} | options)}


def standalone(**config):
    return yaml.safe_dump({"configs": [{"config_name": "default"} | config]})


AB, NO = ["a", "b"], ["no"]
NOTES = {"CHANGELOG.md": "no", "requirements.txt": "no", "run.py": "no", "plot.png": "no"}
HELD_OUT = {"open/a.jsonl": AB, "held/a.jsonl": NO, ".huggingface.yaml": standalone(data_files="open/*")}
TWO_CONFIGS = {
    "README.md": card(en={"data_dir": "en", "default": True}, fr={"data_dir": "fr"}),
    **{f"en/{name}": rows for name, rows in {"train.jsonl": AB, "test.jsonl": NO}.items()},
    **{f"fr/{name}": rows for name, rows in {"train.jsonl": NO, "dev.jsonl": AB}.items()},
}
SAME = {  # the files, and the source's keys; each gives a and b
    "twins": ({"train.parquet": AB, "train.jsonl": AB}, {}),
    "twins-in-folders": ({"parquet/train.parquet": AB, "json/train.json.gz": AB}, {}),
    "majority": ({"a.jsonl": ["a"], "b.jsonl": ["b"], "sample.parquet": NO}, {}),
    "json-suffixes": ({"a.jsonl": ["a"], "b.json.gz": ["b"], "c.csv": "text\nno\n"}, {}),
    "notes": ({"data.jsonl": AB} | NOTES, {}),
    "other-notes": ({"a.txt": "a", "b.txt": "b", "HISTORY.md": "no"}, {}),
    "stats": ({"data.parquet": AB, "stats.json": '{"rows": 2}'}, {}),
    "zips": ({"a.zip": ["a"], "b.zip": ["b"], "sources.txt": "no"}, {}),
    "shards": ({"data/extra-00000-of-00001.parquet": AB, "data/train-00000-of-00001.parquet": NO}, {"split": "extra"}),
    "split-folders": ({"train/a.jsonl": NO, "val/a.jsonl": AB, "loose.jsonl": NO}, {"split": "validation"}),
    "hidden": ({"a.jsonl": AB, ".cache/a.jsonl": NO, "__old/a.jsonl": NO, "config.json": "{}"}, {}),
    "standalone": (HELD_OUT, {}),
    "standalone-wins": (HELD_OUT | {"README.md": card(default="held/*")}, {}),
    "default-config": (TWO_CONFIGS, {}),
    "named-config": (TWO_CONFIGS, {"config": "fr", "split": "validation"}),
    "card-texts": ({"README.md": card(default="x/*"), "x/a.md": "a", "x/b.txt": "b", "x/c.py": "no"}, {}),
    "tuning": (asking("a.jsonl", AB, chunksize=1 << 16, description="Two rows", encoding="UTF8"), {}),
    "another-builders-option": (asking("a.jsonl", AB, sep=";", filters=[["n", ">", 0]]), {}),
    "features": (asking("a.jsonl", AB, features=[{"name": "text", "dtype": "string"}]), {}),
    "columns": (asking("a.parquet", AB, columns=["text"]), {}),
    "usual-sep": (asking("a.csv", "n;text\n1;a\n2;b\n", sep=";", header=0, keep_default_na=False), {}),
    "whole-texts": ({"README.md": card(default={"sample_by": "document"}), "a.txt": "a", "b.txt": "b"}, {}),
}
ASKED = {  # the files, the keys that do as the card asks, and how the refusal names them
    "lines": (asking("a.txt", "a\nb\n", sample_by="line"), {"split_on": "line"}, "split_on: line"),
    "paragraphs": (asking("a.txt", "a\nb\n\nc", sample_by="paragraph"), {"split_on": "blank_line"}, "split_on: blank"),
    "sep": (asking("a.csv", "n:text\n1:a, b\n", sep=":"), {"delimiter": ":"}, "delimiter: ':'"),
    "quoting": (asking("a.tsv", 'text\n"a"\n', quoting=3), {"quoting": False}, "quoting: false"),
    "encoding": (asking("a.csv", "text\nÃ©\n".encode("cp1252"), encoding="cp1252"), {"encoding": "cp1252"}, "cp1252"),
    "field": (
        asking("a.json", '{"text": "no", "data": [{"text": "a"}]}', field="data"),
        {"records_field": "data"},
        "records_field: data",
    ),
}


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    """What `datasets` gives for each case."""
    folder = tmp_path_factory.mktemp("datasets")
    with serving(folder / "hub") as hub:
        for case, (files, *_) in (SAME | ASKED).items():
            push(hub, case, files)
        cases = json.dumps({case: fields for case, (_, fields, *_) in (SAME | ASKED).items()})
        caches = dict.fromkeys(["HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE"], folder / "cache")
        return Project(folder).python("-c", LOAD, cases, HF_ENDPOINT=hub.url().rstrip("/"), **caches).json()


@pytest.mark.parametrize("case", SAME)
@pytest.mark.slow
def test_a_repository_gives_what_datasets_loads(project, hub, loaded, case):
    files, fields = SAME[case]
    assert texts(project.dataset({"path": push(hub, case, files)} | fields).train) == loaded[case] == AB


@pytest.mark.parametrize("case", ASKED)
@pytest.mark.slow
def test_what_a_card_asks_is_refused_until_the_recipe_does_it(project, hub, loaded, case):
    files, fields, advice = ASKED[case]
    path = push(hub, case, files)
    for _ in range(2):  # the second from the remembered listing
        assert advice in project.refusal(SourceError, path)
    assert texts(project.dataset({"path": path} | fields).train) == loaded[case]


@pytest.mark.parametrize(
    ("name", "option"),
    [
        ("a.parquet", {"filters": [["n", ">", 0]]}),
        ("a.parquet", {"columns": ["n"]}),
        ("a.csv", {"column_names": ["text"]}),
        ("a.csv", {"header": None}),
        ("a.csv", {"skiprows": 1}),
        ("a.csv", {"nrows": 1}),
        ("a.csv", {"comment": "#"}),
        ("a.csv", {"quotechar": "'"}),
        ("a.csv", {"sep": r"\s+"}),
        ("a.txt", {"keep_linebreaks": True}),
        ("a.zip", {"skiprows": 1}),
    ],
    ids=str,
)
def test_what_no_recipe_can_do_is_refused_and_data_files_is_the_way_out(project, hub, name, option):
    path = push(hub, "web", asking(name, {"a.csv": "text\na\nb\n", "a.txt": "a"}.get(name, AB), **option))
    message = project.refusal(SourceError, path)
    assert f"{next(iter(option))}: " in message and "set data_files" in message
    assert texts(project.dataset({"path": path, "data_files": name}).train) == (["a"] if name == "a.txt" else AB)


def test_a_config_is_not_refused_for_what_another_asks(project, hub):
    readme = card(some={"data_files": "a.parquet", "filters": [["n", ">", 0]]}, every="a.parquet")
    path = push(hub, "web", {"README.md": readme, "a.parquet": AB})
    assert texts(project.dataset({"path": path, "config": "every"}).train) == AB


def test_a_key_that_the_recipe_sets_overrides_the_card(project, hub):
    path = push(hub, "web", asking("a.txt", "a\nb", sample_by="paragraph"))
    assert texts(project.dataset({"path": path, "split_on": "line"}).train) == AB


SPARK = {
    "out/part-0.parquet": AB,
    "out/_SUCCESS": "",
    "out/_temporary/0/attempt_1/part-0.parquet": AB,
    "out/_delta_log/0.checkpoint.parquet": NO,
    "out/_delta_log/0.json": '{"add":{"path":"part-0.parquet"}}',
    "out/_change_data/cdc-0.parquet": NO,
    "out/_spark_metadata/0": "v1",
}


@pytest.mark.parametrize(
    ("files", "fields"),
    [
        (SPARK, {}),
        (SPARK, {"format": "parquet"}),
        (SPARK, {"data_files": "**/*.parquet"}),
        (SPARK, {"data_files": "out/_temporary/**"}),
        (SPARK | {"README.md": card(default="out/**")}, {}),
        ({"a.jsonl": AB, "_temporary/train/a.jsonl": NO}, {}),
        ({"data.tsv": "text\na\nb\n"} | NOTES, {}),
        ({"data.jsonl": AB, "HISTORY.md": "no", "USAGE.md": "no"}, {}),
        ({"train.jsonl": AB, "test.csv": "text\nno\n"}, {}),
        ({"a.md": "a", "b.rst": "b"} | NOTES, {}),
        ({"a.tex": "a", "b.tex": "", "c.txt": "b"}, {}),
        ({"a.jl": AB, "USAGE.md": "no"}, {}),
        ({"a.py": "a", "b.json": "b", "README.md": "no"}, {"format": "text"}),
        ({"train.jsonl": AB, "train.parquet": NO}, {"format": "jsonl"}),
        ({"a.jsonl": ["a"], "b.json": ["b"]}, {"format": "jsonl"}),
        ({"train.zip": AB, "train.parquet": AB}, {}),
        ({"a.dat": AB}, {"format": "jsonl"}),
        ({"x/a.jsonl": ["a"], "x/b.parquet": ["b"]}, {"data_files": "x/*"}),
        ({"x/a.jsonl": AB, "x/a.parquet": AB}, {"data_files": "x/*"}),
        ({"x/a.jsonl": ["a"], "x/a.parquet": ["b"]}, {"data_files": ["x/*.jsonl", "x/*.parquet"]}),
        ({"README.md": card(default="x/*"), "x/a.jsonl": AB, "x/a.parquet": AB, "x/stats.json": "{}"}, {}),
        ({"README.md": card(default={"data_dir": "./x/", "data_files": "./*"}), "x/a.jsonl": AB, "b.jsonl": NO}, {}),
    ],
)
def test_where_datasets_fails_or_reads_what_is_not_data_each_document_comes_once(project, hub, files, fields):
    assert texts(project.dataset({"path": push(hub, "web", files)} | fields).train) == AB


def test_the_files_of_the_format_that_was_not_chosen_are_named(project, hub):
    (warning,) = project.build(push(hub, "web", {"a.parquet": AB, "b.jsonl": NO}))["warnings"]
    assert "passed over 1 file(s)" in warning and "b.jsonl" in warning


def test_a_malformed_standalone_card_is_refused(project, hub):
    path = push(hub, "web", {"a.jsonl": AB, ".huggingface.yaml": "configs: ["})
    assert ".huggingface.yaml" in project.refusal(SourceError, path)


def test_two_default_configs_are_refused(project, hub):
    path = push(hub, "web", {"a.jsonl": AB, "README.md": card(default="*.jsonl", other={"default": True})})
    assert "set config to one of default, other" in project.refusal(SourceError, path)


def test_a_delta_table_that_keeps_replaced_rows_is_refused(project, hub):
    table = {"t/old.parquet": NO, "t/new.parquet": AB, "t/_delta_log/1.json": '{"remove":{"path":"old.parquet"}}'}
    path = push(hub, "web", table | {"other/a.jsonl": AB})
    for whole in (path, f"{path}/t"):
        assert "Delta table" in project.refusal(SourceError, whole)
    for pattern in ("t/new.parquet", "**/*.jsonl"):
        assert texts(project.dataset({"path": path, "data_files": pattern}).train) == AB
