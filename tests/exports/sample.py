"""A dataset with everything that an export can get wrong."""

import json

from tests.corpus import prose

BUDGET = 3001


def awkward(project, *, wide=False, **fields):
    """Documents that span several shards, a cut one, an odd file name and, if `wide`, ids past uint16."""
    rows = [*prose(20), "long " * 250, *prose(150, "more")]
    if wide:
        vocab = {"?": 0, "<|endoftext|>": 1, "long": 69_999} | {f"more{n}": 2 + n for n in range(69_997)}
        absent = dict.fromkeys(["truncation", "padding", "normalizer", "post_processor", "decoder"])
        model = {"type": "WordLevel", "unk_token": "?", "vocab": vocab}
        parts = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "WhitespaceSplit"}, "model": model}
        fields["tokenizer"] = {"name": project.write("tokenizer.json", json.dumps(absent | parts)), "eos": "1"}
    first = {"path": project.jsonl('a,"b"\nc.jsonl', rows), "tokens": 1001 if wide else BUDGET}
    data = project.dataset(
        first, project.jsonl("b.jsonl", prose(10, "b")), **{"holdout": 0.2, "shard_tokens": 500} | fields
    )
    assert data.dtype == ("uint32" if wide else "uint16") and any(data.train.documents()["cut"].to_pylist())
    assert data.train.tokens().max() == (69_999 if wide else 256)
    return data


def ids_by_document(split):
    return [split.tokens(row["start"], row["start"] + row["length"]).tolist() for row in split.documents().to_pylist()]


def loaded(out, config=None):
    """The folder as the datasets library opens it."""
    import datasets

    return datasets.load_dataset(str(out), config, cache_dir=f"{out}-cache")


def rows_of(out, config=None):
    return {name: list(split) for name, split in loaded(out, config).items()}


def tool(name, **properties):
    parameters = {"type": "object", "properties": properties}
    return {"type": "function", "function": {"name": name, "description": f"Does {name}", "parameters": parameters}}


def calling(question, name, arguments, answer):
    call = {"type": "function", "function": {"name": name, "arguments": arguments}}
    return [
        {"role": "user", "content": question},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "name": name, "content": "done"},
        {"role": "assistant", "content": answer},
    ]


# One key is a text here and an object there, and one null is the row's own.
TOOL_ROWS = [
    {
        "messages": calling("Weather?", "weather", {"place": "Oslo", "days": 3}, "Rain."),
        "tools": [tool("weather", place={"type": "string"}, days={"type": "integer"})],
    },
    {
        "messages": calling("Route?", "route", {"place": {"lat": 0.7, "lon": -0.3}, "via": ["7", 7, None]}, "North."),
        "tools": [tool("route", place={"type": "object"}, via={"type": "array"}), tool("stop")],
        "chat_template_kwargs": {"enable_thinking": False},
    },
    {"messages": [{"role": "user", "content": "Hello"}, {"role": "assistant", "content": "Hi."}]},
]
# It writes all of a message but its marks, so a key that was invented or lost changes the ids.
TOOL_TEMPLATE = (
    "{% if tools %}<tools>{{ tools | tojson }}\n{% endif %}"
    "{% if enable_thinking is defined %}<thinking {{ enable_thinking }}>\n{% endif %}"
    "{% for m in messages %}<{{ m.role }}>\n{{ m.content }}"
    "{% for call in m.tool_calls or [] %}<call>{{ call.function | tojson }}{% endfor %}{{ eos_token }}\n{% endfor %}"
    "{% if add_generation_prompt %}<assistant>\n{% endif %}"
)
