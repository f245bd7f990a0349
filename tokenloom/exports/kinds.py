"""The kinds of row that a text export has, each with the columns that TRL's trainers take for it.

A trainer tells the kind by which columns exist, so no row has a column of another kind, not even `text`.
"""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from tokenloom.exports.values import JSON
from tokenloom.messages import Call, Record, Rest, records_of

# A list of messages is one JSON value. The datasets library cannot fill in a list of such values where a file has none.
_SETTINGS = {"tools": JSON, "chat_template_kwargs": JSON}
TEXT = "text"
KINDS: dict[str, dict[str, pa.DataType]] = {
    TEXT: {"text": pa.string()},
    "conversations": {"messages": JSON, **_SETTINGS},
    "pairs": {"prompt": pa.string(), "completion": pa.string()},
    "chat_pairs": {"prompt": JSON, "completion": JSON, **_SETTINGS},
    "preferences": {"prompt": pa.string(), "chosen": pa.string(), "rejected": pa.string()},
    "chat_preferences": {"prompt": JSON, "chosen": JSON, "rejected": JSON, **_SETTINGS},
}
AS_CHAT = {"pairs": "chat_pairs", "preferences": "chat_preferences"}
# A trainer would act on a kept field of one of these names.
MODEL_INPUTS = ("input_ids", "labels", "attention_mask", "position_ids", "assistant_masks", "completion_mask",
                "seq_lengths", "image", "images")  # fmt: skip
CONTENT_COLUMNS = (*dict.fromkeys(name for columns in KINDS.values() for name in columns), "conversations")


def row_of(stored: str, train_on: str, options: Mapping[str, Any]) -> tuple[str, Record]:
    """A stored conversation's kind and columns. `options` are the recipe's, for the template."""
    records, rest = records_of(stored)
    if "pair" in rest:
        prompt, answer = (record["content"] for record in records)
        if "rejected" in rest:
            return "preferences", {"prompt": prompt, "chosen": answer, "rejected": rest["rejected"][0]["content"]}
        return "pairs", {"prompt": prompt, "completion": answer}

    # TRL fails on null for the template's variables, and some templates write a preamble for an empty list of tools.
    settings = {"tools": rest.get("tools"), "chat_template_kwargs": {**options, **rest.get("options", {})}}
    asked = rest.get("prompt", _prompt_length(records, rest) if "untrained" in rest else 0)
    if train_on == "assistant":  # the default gives way to what a parent version was built with
        train_on = rest.get("train_on", train_on)
    untrained = _untrained(records, rest, train_on)
    messages = list(map(_message, records))
    for number in untrained:
        if number >= asked:  # a prompt is not trained on in any case
            messages[number] = messages[number] | {"weight": 0}

    if "rejected" in rest:
        rejected = list(map(_message, rest["rejected"]))
        answers = {"chosen": messages[asked:], "rejected": rejected}
        return "chat_preferences", {"prompt": messages[:asked], **answers, **settings}
    if 0 < asked < len(messages):
        return "chat_pairs", {"prompt": messages[:asked], "completion": messages[asked:], **settings}
    return "conversations", {"messages": messages, **settings}


def has_untrained(row: Record) -> bool:
    """Whether a message of the row has `weight: 0`, which TRL does not heed."""
    messages = row.get("messages") or row.get("completion") or row.get("chosen")
    return isinstance(messages, list) and any("weight" in message for message in messages)


def as_chat(row: Record) -> Record:
    """A pair of texts, as messages."""
    roles = {name: "user" if name == "prompt" else "assistant" for name in row}
    messages = {name: [{"role": roles[name], "content": text}] for name, text in row.items()}
    return {**messages, "tools": None, "chat_template_kwargs": {}}


def _prompt_length(records: list[Record], rest: Rest) -> int:
    """How many messages are the row's prompt.

    All of a prompt's messages are listed as untrained. In a row with no prompt, only the assistant's can be.
    """
    length = sum(number == turn for turn, number in enumerate(rest["untrained"]))
    return length if any(record["role"] != "assistant" for record in records[:length]) else 0


def _untrained(records: list[Record], rest: Rest, train_on: str) -> list[int]:
    """The assistant's messages that the version has no loss on."""
    if train_on == "all" or (train_on == "assistant" and "untrained" not in rest):
        return []
    answers = [number for number, record in enumerate(records) if record["role"] == "assistant"]
    trained = [number for number in answers if number not in rest.get("untrained", ())]
    return sorted(set(answers) - set(trained[-1:] if train_on == "last" else trained))


def _message(record: Record) -> Record:
    if "tool_calls" not in record:
        return record
    return record | {"tool_calls": list(map(_call, record["tool_calls"]))}


def _call(record: Record) -> Record:
    """A tool call in transformers' form. Its arguments are an object, since templates would encode JSON text again."""
    call = Call.of(record)
    given = record["function"] if isinstance(record.get("function"), dict) else {}
    further = {key: given[key] for key in ("id", "call_id", "index") if key in given}
    return {**call.others, "type": "function", "function": {"name": call.name, "arguments": call.arguments, **further}}
