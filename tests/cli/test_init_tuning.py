"""`init` drafts the whole of a tuning example, or says why it cannot. The rows are made up, in published layouts."""

import json
import re
import warnings
from pathlib import Path

import pytest
import yaml

from tests.chats import chat, masked_documents, with_template
from tests.corpus import prose
from tests.sources.forms import csv_bytes

Q, MORE, A, BAD = (
    "What does the tide table say?",
    "It is for the port of Hull.",
    "High water is at six.",
    "No idea at all.",
)
SYSTEM = "You read tide tables aloud."
ASKED, ANSWERED, REFUSED = chat(Q), chat(Q, A), chat(Q, BAD)
SHARED = [{"from": "human", "value": Q}, {"from": "gpt", "value": A}]
TOOLS = [{"name": "tides", "description": "Looks up the times of high and low water at any port", "parameters": {}}]
TEMPLATE = (
    "{% for tool in tools or [] %}[{{ tool | tojson }}]{% endfor %}"
    "{% for m in messages %}{{ m.role }}:{{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}assistant:{% endif %}"
)
CHAT = [("user", Q), ("assistant", A)]
WITH_MORE = [("user", f"{Q}\n\n{MORE}"), ("assistant", A)]
WITH_SYSTEM = [("system", SYSTEM), *CHAT]

# Each layout: a row, the messages that it must give, and the fields that are left unused.
WHOLE = {
    "openai": ({"messages": ANSWERED, "id": 3}, CHAT, ["id"]),
    "openai preference": (
        {
            "input": {"messages": ASKED, "tools": []},
            "preferred_output": ANSWERED[1:],
            "non_preferred_output": REFUSED[1:],
        },
        CHAT,
        [],
    ),
    "trl prompt and completion": ({"prompt": ASKED, "completion": ANSWERED[1:]}, CHAT, []),
    "trl explicit preference": ({"prompt": ASKED, "chosen": ANSWERED[1:], "rejected": REFUSED[1:]}, CHAT, []),
    "trl implicit preference": ({"rejected": REFUSED, "chosen": ANSWERED}, CHAT, []),
    "ultrafeedback": (
        {"prompt": Q, "chosen": ANSWERED, "rejected": REFUSED, "messages": ANSWERED},
        CHAT,
        ["prompt", "messages"],
    ),
    "a text for a prompt of chosen messages": (
        {"prompt": Q, "chosen": ANSWERED[1:], "rejected": REFUSED[1:]},
        CHAT,
        [],
    ),
    "alpaca": ({"instruction": Q, "input": MORE, "output": A}, WITH_MORE, []),
    "alpaca with no input": ({"instruction": Q, "input": "", "output": A}, CHAT, []),
    "alpaca with its rendering": ({"instruction": Q, "output": A, "text": f"### {Q}\n### {A}"}, CHAT, ["text"]),
    "alpaca preference": ({"instruction": Q, "input": MORE, "chosen": A, "rejected": BAD}, WITH_MORE, []),
    "sharegpt": ({"conversations": SHARED, "system": SYSTEM}, WITH_SYSTEM, []),
    "sharegpt preference": (
        {"conversations": SHARED[:1], "chosen": SHARED[1], "rejected": {"from": "gpt", "value": BAD}},
        CHAT,
        [],
    ),
    "axolotl oasst": ({"INSTRUCTION": Q, "RESPONSE": A, "SOURCE": "web"}, CHAT, ["SOURCE"]),
    "axolotl intel": ({"system": SYSTEM, "question": Q, "chosen": A, "rejected": BAD}, WITH_SYSTEM, []),
    "axolotl argilla": ({"instruction": Q, "chosen_response": A, "rejected_response": BAD}, CHAT, []),
    "axolotl argilla kto": ({"chosen": ASKED, "completion": ANSWERED[1:]}, CHAT, []),
    "axolotl context": ({"article": MORE, "question": Q, "answer": A}, WITH_MORE, []),
    "swift": (
        {"system": SYSTEM, "query": Q, "response": A, "history": [["Hello there", "Good day"]]},
        [("system", SYSTEM), ("user", "Hello there"), ("context", "Good day"), *CHAT],
        [],
    ),
    "swift preference": ({"messages": ANSWERED, "rejected_response": BAD}, CHAT, []),
    "gsm8k": ({"question": Q, "answer": A}, CHAT, []),
    "math": ({"problem": Q, "answer": "6", "solution": A, "level": 1}, CHAT, ["answer", "level"]),
    "a letter": ({"question": "A or B, then?", "answer": "B"}, [("user", "A or B, then?"), ("assistant", "B")], []),
    "a number": ({"question": Q, "answer": 6}, [("user", Q), ("assistant", "6")], []),
    "dolly": ({"instruction": Q, "context": MORE, "response": A, "category": "qa"}, WITH_MORE, ["category"]),
    "openorca": ({"id": "t0.1", "system_prompt": SYSTEM, "question": Q, "response": A}, WITH_SYSTEM, ["id"]),
    "flan": ({"inputs": Q, "targets": A}, CHAT, []),
    "an answer with a name of its own": ({"prompt": Q, "story": A}, CHAT, []),
    "a question about a text": ({"text": MORE, "question": Q, "answer": A}, WITH_MORE, []),
}

# Each layout: a row, and the words of the reason.
PARTIAL = {
    "trl prompt only": ({"prompt": Q}, '"prompt", and no answer'),
    "trl prompt only, as messages": ({"prompt": ASKED}, '"prompt", and no answer'),
    "openai reinforcement": ({"messages": ASKED, "reference_answer": A}, "reference_answer"),
    "openai preference with tools": (
        {"input": {"messages": ASKED, "tools": TOOLS}, "preferred_output": ANSWERED[1:]},
        '"input.tools", which is part',
    ),
    "trl stepwise": ({"prompt": Q, "completions": [A, BAD], "labels": [True, False]}, "completions, labels"),
    "hh-rlhf": (
        {"chosen": f"\n\nHuman: {Q}\n\nAssistant: {A}", "rejected": f"\n\nHuman: {Q}\n\nAssistant: {BAD}"},
        "where the prompt ends",
    ),
    "oasst message": ({"message_id": "b", "parent_id": "a", "text": A, "role": "assistant"}, "single messages"),
    "oasst tree": (
        {"prompt": {"text": Q, "role": "prompter", "replies": [{"text": A, "role": "assistant"}]}},
        "trees of replies",
    ),
    "glaive": ({"system": f"SYSTEM: {SYSTEM}", "chat": f"USER: {Q} ASSISTANT: {A}"}, "chat"),
    "xlam": ({"query": Q, "answers": '[{"name": "tides", "arguments": {}}]', "tools": json.dumps(TOOLS)}, "answers"),
    "calls as an answer": ({"query": Q, "answer": '{"name": "tides"}', "tools": TOOLS}, "tool calls as JSON"),
    "swift exchanges": ({"system": SYSTEM, "conversation": [{"human": Q, "assistant": A}]}, "has no role"),
    "axolotl segments": ({"segments": [{"label": False, "text": Q}, {"label": True, "text": A}]}, '"segments"'),
    "axolotl choices": ({"question": Q, "choices": ["six", "ten"], "solution": A}, '"choices", which is part'),
    "mmlu": ({"question": Q, "A": "six", "B": "ten", "answer": "A"}, "letter of a choice"),
    "axolotl reflection": ({"instruction": Q, "output": BAD, "reflection": MORE, "corrected": A}, '"corrected"'),
    "axolotl nectar": ({"prompt": Q, "answers": [{"answer": A, "rank": 1}]}, "answers"),
    "squad": ({"context": MORE, "question": Q, "answers": {"text": ["Hull"], "answer_start": [9]}}, "answers"),
    "pictures": ({"messages": ANSWERED, "images": ["a.png"]}, '"images", which is not text'),
    "llava": ({"conversations": SHARED, "image": "a.png"}, '"image", which is not text'),
    "arena": ({"conversation_a": ANSWERED, "conversation_b": REFUSED}, "set one as messages_field"),
    "shifted labels": ({"input_ids": [1, 2, 3], "labels": [-100, 3, 4]}, "must not be shifted"),
    "ids in parts": ({"prompt_ids": [1, 2], "chosen_ids": [3, 4, 5], "rejected_ids": [6]}, "separate lists of ids"),
}


@pytest.fixture
def model(project):
    """A tokenizer with an id for each character, and a chat template."""
    characters = ["$", *(chr(code) for code in range(128) if chr(code) != "$")]
    vocabulary = {"type": "BPE", "vocab": {each: ord(each) for each in characters}, "merges": []}
    end = {
        "id": ord("$"),
        "content": "$",
        "special": True,
        "single_word": False,
        "lstrip": False,
        "rstrip": False,
        "normalized": False,
    }
    project.write("model/tokenizer.json", json.dumps({"version": "1.0", "added_tokens": [end], "model": vocabulary}))
    project.write("model/tokenizer_config.json", json.dumps({"eos_token": "$", "chat_template": TEMPLATE}))
    return project.folder / "model"


def init(project, path, tokenizer):
    return project.cli("init", path, "-o", project.folder / "r.yaml", "--tokenizer", tokenizer, "--json")


def source(project):
    return yaml.safe_load((project.folder / "r.yaml").read_text())["sources"][0]


def built(project):
    """Each document's text, and that of its trained tokens."""
    arguments = ["--no-server", "--workers", 1, "--set", "holdout=0", "--set", "order=concat", "--json"]
    data = project.load(project.cli("build", project.folder / "r.yaml", *arguments).json()["ref"])
    found = []
    for ids, mask in masked_documents(data.train):
        characters = ["$" if id == data.eos_id else chr(id) for id in ids]
        found.append(("".join(characters), "".join(each for each, on in zip(characters, mask, strict=True) if on)))
    return found


def rendered(messages):
    text = "".join(f"{role.replace('context', 'assistant')}:{said}$" for role, said in messages)
    return text, "".join(f"{said}$" for role, said in messages if role == "assistant")


@pytest.mark.parametrize("layout", WHOLE)
def test_the_whole_example_is_drafted_and_built(project, model, layout):
    row, messages, unused = WHOLE[layout]
    drafted = init(project, project.jsonl("a.jsonl", [row] * 2), model).json()
    assert drafted["unused_fields"].get("a", []) == unused
    assert ("rejected_field" in source(project)) == (BAD in str(row))
    assert built(project) == [rendered(messages)] * 2


@pytest.mark.parametrize("layout", PARTIAL)
def test_half_a_row_is_never_drafted(project, layout):
    row, words = PARTIAL[layout]
    outcome = init(project, project.jsonl("a.jsonl", [row] * 2), "bytes")
    assert (outcome.code, (project.folder / "r.yaml").exists()) == (1, False)
    assert words in outcome.err and "transform" in outcome.err and "a.jsonl" in outcome.err


@pytest.mark.parametrize(
    ("name", "rows"),
    [
        (
            "a.jsonl",
            [{"prompt": ASKED, "completion": [each[1]], "label": each is ANSWERED} for each in (REFUSED, ANSWERED)],
        ),
        ("a.parquet", [{"messages": each, "label": int(each is ANSWERED)} for each in (REFUSED, ANSWERED)]),
        ("a.csv", [{"instruction": Q, "output": each, "kto_tag": str(each == A)} for each in (BAD, A)]),
    ],
)
def test_answers_that_are_labelled_bad_are_not_trained_on(project, model, name, rows):
    writers = {"a.jsonl": project.jsonl, "a.parquet": project.parquet}
    path = writers[name](name, rows) if name in writers else project.write(name, csv_bytes(rows))
    init(project, path, model).json()
    assert built(project) == [rendered(CHAT)]


def test_tools_are_given_to_the_template_and_are_never_the_text(project, model):
    init(project, project.jsonl("a.jsonl", [{"conversations": SHARED, "tools": json.dumps(TOOLS)}] * 2), model).json()
    text, trained = built(project)[0]
    assert "Looks up" in text and trained == f"{A}$"


@pytest.mark.parametrize("answers", [{"completion": " blue."}, {"chosen": " blue.", "rejected": " green."}], ids=str)
def test_a_completion_that_runs_on_from_its_prompt_takes_no_template(project, model, answers):
    init(project, project.jsonl("a.jsonl", [{"prompt": "The sky is", **answers}] * 2), model).json()
    assert built(project)[0] == ("The sky is blue.$", " blue.$")


def test_with_no_template_a_pair_is_still_whole(project):
    path = project.jsonl("a.jsonl", [{"system_prompt": SYSTEM, "question": Q, "response": A}] * 2)
    with pytest.warns(UserWarning, match="bytes has no chat template"):
        init(project, path, "bytes").json()
    assert built(project)[0] == (f"{SYSTEM}\n\n{Q}{A}$", f"{A}$")


@pytest.mark.parametrize(
    "more",
    [
        {"labels": [-100, -100, 67, 68], "attention_mask": [1] * 4, "text": "A B C D"},
        {"completion_mask": [0, 0, 1, 1], "position_ids": [0, 1, 2, 3, 4]},
    ],
    ids=["labels", "mask"],
)
def test_tokenized_rows_keep_their_labels(project, more):
    init(project, project.jsonl("a.jsonl", [more | {"input_ids": [65, 66, 67, 68]}] * 2), "bytes").json()
    assert built(project)[0] == ("ABCD$", "CD$")


def test_a_few_rows_with_no_answer_do_not_stop_the_build(project, model):
    rows = [{"messages": each} for each in (ANSWERED, ASKED, ANSWERED, [{"content": A}], ANSWERED)]
    init(project, project.jsonl("a.jsonl", rows), model).json()
    assert built(project) == [rendered(CHAT)] * 3


def test_in_a_folder_such_a_file_is_passed_over_with_its_reason(project):
    project.jsonl("in/a.jsonl", prose(3, "a")), project.jsonl("in/b.jsonl", [{"prompt": Q}] * 2)
    (reason,) = init(project, project.folder / "in", "bytes").json()["passed_over"]
    assert "b.jsonl" in reason and "no answer" in reason


@pytest.mark.parametrize(
    ("row", "keys", "unused"),
    [
        ({"text": A, "prompt": Q, "meta": {"url": "x", "by": "y"}}, {}, "prompt, meta"),
        ({"text": A, "label": False, "role": "editor"}, {}, "label, role"),
        ({"query": Q, "response": 200, "body": f"{Q} {A}"}, {"text_field": "body"}, "query, response"),
        ({"input": "a.wav", "output": "a.txt", "transcript": A}, {"text_field": "transcript"}, "input, output"),
        ({"article": f"{Q} {A}", "summary": A}, {"text_field": "article"}, "summary"),
        ({"text": A, "segments": [{"start": 0, "text": A}], "image": "a.png"}, {}, "segments, image"),
        ({"user": "ann", "response": A}, {"text_field": "response"}, "user"),
        ({"input_ids": [1, 2], "labels": [1, 2], "a\nb": 1}, {"ids_field": "input_ids"}, '"a\\nb"'),
    ],
)
def test_documents_are_not_taken_for_examples(project, row, keys, unused):
    with warnings.catch_warnings(action="error", category=UserWarning):
        outcome = project.cli("init", project.jsonl("a.jsonl", [row] * 2), "-o", project.folder / "r.yaml")
    assert source(project) == {"name": "a", "path": "a.jsonl", **keys}
    assert f"leaves unused: {unused}\n" in outcome.err
    assert f"# fields left unused: {unused}\n" in (project.folder / "r.yaml").read_text()


def test_the_manuals_transform_reads_what_init_refuses(project):
    manual = (Path(__file__).parents[2] / "docs/read-your-files.md").read_text("utf-8")
    project.write("layouts.py", next(code for code in re.findall(r"(?s)```python\n(.*?)```", manual) if "xlam" in code))
    template = TEMPLATE.replace("{{ m.content }}", "{{ m.content or m.tool_calls | tojson }}")
    source = {"path": project.jsonl("a.jsonl", [PARTIAL["xlam"][0]]), "transform": "layouts:xlam"}
    ((ids, mask),) = masked_documents(project.dataset(source, **with_template(project, template)).train)
    trained = bytes(id for id, on in zip(ids, mask, strict=True) if on and id < 256)
    assert b"Looks up" in bytes(id for id in ids if id < 256) and b'"tides"' in trained and b"Looks up" not in trained
