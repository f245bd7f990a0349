"""The files that shape a version and hold none of its text: its tokenizer, chat template, models and own code."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from tokenloom.storage.artifacts import Artifact
from tokenloom.storage.layout import TokenizerRecord, sources_in

# Those that are read if they lie beside a tokenizer.json.
_BESIDE_A_TOKENIZER = (
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "additional_chat_templates/tool_use.jinja",
)


class Tool(NamedTuple):
    name: str  # a path, a hub model's id, or a name such as gpt2
    used_as: str
    revision: str = ""


def tools_of(dataset: Artifact) -> Iterator[Tool]:
    """The tools that a version was built with. They come from its recipe, so a file need not exist any more."""
    recipe = dataset.params["recipe"]
    folder = recipe.get("folder", "")
    yield from _tokenizer(dataset.meta["tokenizer"], folder)
    if template := recipe["tokenizer"].get("chat_template"):
        yield Tool(_full(folder, template), "chat_template")
    for source in [*sources_in(recipe).values(), *recipe.get("decontaminate", [])]:
        for score in source.get("scores", {}).values():
            for path in [*score.get("like", []), *filter(None, [score.get("model")])]:
                yield Tool(path if "://" in path else _full(folder, path), "score")
        edits = [("edit", each) for each in source.get("edit", []) if isinstance(each, str) and ":" in each]
        for key, function in [*edits, *((key, source.get(key)) for key in ("transform", "signals"))]:
            if function:
                module = function.partition(":")[0].replace(".", "/")
                yield Tool(_full(folder, f"{module}.py"), key)
                yield Tool(_full(folder, f"{module}/__init__.py"), key)


def is_a_file(tokenizer: TokenizerRecord) -> bool:
    """Whether a version's tokenizer was named by a local path."""
    is_built_in = tokenizer["engine"] != "tokenizers" or tokenizer["name"] in ("gpt2", "r50k_base")
    return not (tokenizer["revision"] or is_built_in)


def _tokenizer(record: TokenizerRecord, folder: str) -> list[Tool]:
    name = record["name"]
    if record["revision"]:
        return [Tool(name.partition("@")[0], "tokenizer", record["revision"])]
    if not is_a_file(record):
        return [Tool(name, "tokenizer")]
    file = _full(folder, name)
    if not (name.lower().endswith(".json") or os.path.isfile(file)):
        file = os.path.join(file, "tokenizer.json")
    beside = [os.path.join(os.path.dirname(file), each) for each in _BESIDE_A_TOKENIZER]
    return [Tool(each, "tokenizer") for each in [file, *beside]]


def _full(folder: str, path: str) -> str:
    return os.path.normpath(os.path.join(folder, os.path.expanduser(path)))
