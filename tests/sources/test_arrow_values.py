"""Arrow's JSON type and its maps give the values that were written, at any depth."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.chats import with_template
from tests.reference import texts
from tokenloom.errors import BadRowError

TEXT = 'She said "hi"\nand left, é'
JSON = pa.array([json.dumps(TEXT)], pa.json_())
COLUMNS = {  # the column `a`, and the field in it that holds TEXT
    "top": (JSON, "a"),
    "object": (pa.array([json.dumps({"b": [TEXT]})], pa.json_(pa.large_string())), "a.b.0"),
    "struct": (pa.StructArray.from_arrays([JSON], ["b"]), "a.b"),
    "list": (pa.ListArray.from_arrays([0, 1], JSON), "a.0"),
    "large list of structs": (
        pa.LargeListArray.from_arrays([0, 1], pa.StructArray.from_arrays([JSON], ["b"])),
        "a.0.b",
    ),
    "fixed list": (pa.FixedSizeListArray.from_arrays(JSON, 1), "a.0"),
    "map": (pa.MapArray.from_arrays([0, 1], pa.array(["b"]), JSON), "a.b"),
    "map of text": (pa.MapArray.from_arrays([0, 1], pa.array(["b"]), pa.array([TEXT])), "a.b"),
}


def saved(project, name, **columns):
    table, path = pa.table(columns), str(project.folder / name)
    if name.endswith(".parquet"):
        pq.write_table(table, path, store_schema=name != "plain.parquet")  # as DuckDB and Spark write it
    else:
        with pa.ipc.new_stream(path, table.schema) as writer:
            writer.write_table(table)
    return path


@pytest.mark.parametrize("name", ["a.parquet", "plain.parquet", "a.arrow"])
@pytest.mark.parametrize("case", COLUMNS)
def test_a_text_is_read_as_it_was_written(project, name, case):
    column, field = COLUMNS[case]
    assert texts(project.dataset({"path": saved(project, name, a=column), "text_field": field}).train) == [TEXT]


def test_nulls_are_counted_and_broken_json_is_a_bad_row(project):
    path = saved(project, "a.parquet", text=pa.array(['"a"', "null", None, "{"], pa.json_()))
    assert 'row 3 has a value of the JSON type that is not JSON, in field "text"' in project.refusal(BadRowError, path)
    dropped = project.build({"path": path, "on_bad_row": "skip"})["sources"][0]["dropped"]
    assert (dropped["null"], dropped["bad_row"]) == (2, 1)


def test_where_reaches_into_json(project):
    meta = pa.array(['{"score": 1}', '{"score": 5, "by": "x"}'], pa.json_())
    source = {"path": saved(project, "a.parquet", text=["low", "high"], meta=meta), "where": "meta.score > 3"}
    assert texts(project.dataset(source).train) == ["high"]


@pytest.mark.parametrize("name", ["a.parquet", "saved"])
def test_conversations_that_datasets_saved_give_what_their_json_lines_give(project, name):
    import datasets

    if not hasattr(datasets, "Json"):
        pytest.skip("this release of datasets has no JSON type")
    rows = [
        {
            "messages": [{"role": "user", "content": TEXT}, {"role": "assistant", "content": "No.", "name": "x"}],
            "tools": [{"name": "add", "parameters": {"a": 1}}, {"name": "now"}],
        }
    ]
    uneven = datasets.List(datasets.Json())
    data = datasets.Dataset.from_list(rows, datasets.Features(messages=uneven, tools=uneven))
    (data.save_to_disk if name == "saved" else data.to_parquet)(project.folder / name)
    template = with_template(project, "{{ tools | tojson }}{% for m in messages %}{{ m.content }}{% endfor %}")
    built = [
        project.build({"path": path, "messages_field": "messages", "train_on": "all"}, **template)["fingerprint"]
        for path in (project.jsonl("a.jsonl", rows), name)
    ]
    assert built[0] == built[1]
