"""Conversations and pairs in the text exports, against the rows that they were built from."""

import json

import pytest
from datasets import get_dataset_config_names
from hypothesis import given
from hypothesis import strategies as st

from tests.chats import chat, chat_source, with_template
from tests.exports.sample import TOOL_ROWS, TOOL_TEMPLATE, calling, rows_of
from tokenloom.exports import export
from tokenloom.exports.values import JSON, column_of

PLACE = ("source", "file", "row", "hash")
NO_SETTINGS = {"tools": None, "chat_template_kwargs": {}}


def content(out, config=None):
    return [{name: row[name] for name in row if name not in PLACE} for row in rows_of(out, config)["train"]]


def test_messages_tools_and_variables_come_back_as_they_were(project, tmp_path):
    source = {"path": project.jsonl("a.jsonl", TOOL_ROWS), "messages_field": "messages"}
    project.build(source, **with_template(project, TOOL_TEMPLATE))
    expected = [NO_SETTINGS | row for row in TOOL_ROWS]
    export("corpus", tmp_path / "text", "text")
    assert content(tmp_path / "text") == expected

    export("corpus", tmp_path / "jsonl", "jsonl")
    lines = (tmp_path / "jsonl/conversations/train-00000.jsonl").read_text().splitlines()
    assert [{name: row[name] for name in row if name not in PLACE} for row in map(json.loads, lines)] == expected
    assert content(tmp_path / "jsonl")[::2] == expected[::2]  # that loader rounds the other row's decimals


def test_arguments_are_objects_and_the_recipes_variables_are_in_each_row(project, tmp_path):
    rows = [
        {"messages": calling("A?", "f", '{"x": 1}', "B."), "chat_template_kwargs": {"enable_thinking": True}},
        {"messages": chat("C?", "D.")},
    ]
    source = {"path": project.jsonl("a.jsonl", rows), "messages_field": "messages"}
    project.build(source, **with_template(project, TOOL_TEMPLATE, chat_options={"enable_thinking": False}))
    export("corpus", tmp_path / "out", "text")
    first, second = content(tmp_path / "out")
    assert first["messages"] == calling("A?", "f", {"x": 1}, "B.")
    assert [row["chat_template_kwargs"]["enable_thinking"] for row in (first, second)] == [True, False]


@pytest.mark.parametrize(("train_on", "marked"), [("assistant", [3]), ("last", [1, 3])])
def test_untrained_messages_are_marked_so_that_a_new_build_has_the_same_masks(project, tmp_path, train_on, marked):
    messages = chat("a", "b", "c", "d", "e", "f")
    messages[3]["weight"] = 0
    first = project.dataset(chat_source(project, [messages], train_on=train_on), **with_template(project))
    with pytest.warns(UserWarning, match="in 1 row, .* TRL does not heed"):
        export("corpus", tmp_path / "out", "jsonl")
    (row,) = content(tmp_path / "out")
    assert [number for number, message in enumerate(row["messages"]) if message.get("weight") == 0] == marked

    again = {"path": str(tmp_path / "out/conversations"), "messages_field": "messages"}
    assert project.dataset(again, name="again", **with_template(project)).fingerprint == first.fingerprint


@pytest.mark.parametrize("format", ["text", "jsonl"])
def test_a_mixed_version_has_a_config_for_each_kind_and_a_default_with_all(project, tmp_path, format):
    pairs = project.jsonl("pairs.jsonl", [{"q": "42", "good": "Yes", "bad": "No"}])
    pair = {"path": pairs, "prompt_field": "q", "completion_field": "good"}
    preference = pair | {"rejected_field": "bad"}
    whole = project.jsonl("whole.jsonl", [{"good": chat("a", "b", "c", "d"), "bad": chat("a", "b", "c", "e")}])
    project.build(
        project.jsonl("web.jsonl", ["Plain"]),
        chat_source(project, [chat("Hi", "Ho")]),
        pair,
        pair | {"as_chat": True},
        preference,
        preference | {"as_chat": True},
        {"path": whole, "messages_field": "good", "rejected_field": "bad"},
        {"path": project.jsonl("held.jsonl", ["Held"]), "validation_only": True},
        **with_template(project),
    )
    report = export("corpus", out := tmp_path / "out", format)

    question, yes = chat("42", "Yes")
    no = chat("42", "No")[1]
    *history, chosen = chat("a", "b", "c", "d")
    expected = {
        "text": [{"text": "Plain"}],
        "conversations": [{"messages": chat("Hi", "Ho"), **NO_SETTINGS}],
        "pairs": [{"prompt": "42", "completion": "Yes"}],
        "chat_pairs": [{"prompt": [question], "completion": [yes], **NO_SETTINGS}],
        "preferences": [{"prompt": "42", "chosen": "Yes", "rejected": "No"}],
        "chat_preferences": [
            {"prompt": [question], "chosen": [yes], "rejected": [no], **NO_SETTINGS},
            {"prompt": history, "chosen": [chosen], "rejected": [chat("c", "e")[1]], **NO_SETTINGS},
        ],
    }
    assert get_dataset_config_names(str(out)) == report["configs"] == ["default", *expected]
    assert {name: content(out, name) for name in expected} == expected

    every = rows_of(out)
    assert [row["text"] for row in every["validation"]] == ["Held"]
    by_source = {row["source"]: row for row in every["train"]}
    assert len(by_source) == len(every["train"]) == report["splits"]["train"]["documents"] == 7
    assert [by_source["web4"][name] for name in ("text", "prompt", "rejected")] == [None, [question], [no]]


def test_a_child_version_has_its_parents_kinds_and_marks(project, tmp_path):
    pair = {
        "path": project.jsonl("a.jsonl", [{"q": "a", "good": "b"}]),
        "prompt_field": "q",
        "completion_field": "good",
    }
    last = chat_source(project, [chat("a", "b", "c", "d")], train_on="last")
    project.build(pair, pair | {"as_chat": True}, last, name="parent", **with_template(project))
    project.build("tokenloom://parent@v1", **with_template(project))
    with pytest.warns(UserWarning, match="weight: 0"):
        export("parent", tmp_path / "parent", "text"), export("corpus", tmp_path / "child", "text")
    assert content(tmp_path / "child") == content(tmp_path / "parent")
    assert {row["file"] for row in rows_of(tmp_path / "child")["train"]} == {"tokenloom://parent@v1/train"}


@given(st.floats(allow_nan=False, allow_infinity=False) | st.decimals(-999, 999, places=3).map(float))
def test_a_number_in_an_object_is_written_exactly(number):
    assert json.loads(column_of([{"x": number}], JSON)[0].as_py()) == {"x": number}
