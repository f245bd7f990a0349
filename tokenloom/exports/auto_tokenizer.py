"""A name under which transformers' `AutoTokenizer` finds a version's tokenizer. nanotron needs one."""

import os
import warnings

import orjson

from tokenloom.exports.destination import Destination
from tokenloom.storage.contents import Contents
from tokenloom.storage.layout import TOKENIZER
from tokenloom.storage.store import Record

_FOLDER = "tokenizer"


def _known_name(data: Contents) -> str | None:
    """None if the tokenizer is on no hub and in no folder. The name cannot hold a revision."""
    name: str = data.tokenizer["name"]
    if data.tokenizer["revision"]:
        return None if "@" in name else name
    if name in ("gpt2", "r50k_base"):
        return "gpt2"
    is_folder = os.path.isabs(name) and os.path.isfile(os.path.join(name, "tokenizer_config.json"))
    return name if is_folder and _fits_a_line(name) else None


def loadable_name(data: Contents, out: Destination) -> str:
    """The known name, or else that of a copy, which is added to the export once."""
    if name := _known_name(data):
        return name
    if data.tokenizer["engine"] == "tiktoken":
        name = data.tokenizer["name"]
        warnings.warn(
            f"transformers cannot load {name}: for nanotron, replace that name in each .metadata file with a hub "
            "model that has the same vocabulary",
            stacklevel=1,
        )
        return str(name)
    if f"{_FOLDER}/{TOKENIZER}" not in out.names:
        _copy(data, out)
    path = os.path.join(out.place, _FOLDER)
    return path if os.path.isabs(path) and _fits_a_line(path) else _FOLDER


def _fits_a_line(name: str) -> bool:
    return "|" not in name and name.isprintable()


def _copy(data: Contents, out: Destination) -> None:
    definition = orjson.loads(data.node.read(data.artifact.files[TOKENIZER]))
    if data.tokenizer["engine"] == "bytes":
        definition = _bytes_as_bpe(definition["values"])
    added = {token["id"]: token["content"] for token in definition.get("added_tokens") or []}
    config = {"tokenizer_class": "PreTrainedTokenizerFast"}
    for key, ids in (("bos_token", data.tokenizer["begin"][:1]), ("eos_token", data.tokenizer["end"][-1:])):
        if ids and ids[0] in added:
            config[key] = added[ids[0]]
    for name, content in ((TOKENIZER, definition), ("tokenizer_config.json", config)):
        with out.open(f"{_FOLDER}/{name}") as file:
            file.write(orjson.dumps(content))


def _bytes_as_bpe(values: int) -> Record:
    """No piece matches any text, so all of it falls back to bytes."""
    vocab = {f"<0x{value:02X}>": value for value in range(values)}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return dict.fromkeys(["truncation", "padding", "normalizer", "pre_tokenizer", "post_processor"]) | {
        "version": "1.0",
        "added_tokens": [{"id": values, "content": "<|endoftext|>", "special": True} | flags],
        "model": {"type": "BPE", "vocab": vocab, "merges": [], "byte_fallback": True},
        "decoder": {"type": "ByteFallback"},
    }
