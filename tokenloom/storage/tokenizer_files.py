"""A version's tokenizer as the files that transformers' `AutoTokenizer` loads, whichever engine built it."""

import re

import orjson

from tokenloom.storage.contents import Contents
from tokenloom.storage.layout import TEMPLATE, TOKENIZER
from tokenloom.storage.store import Record

_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
# Byte-level BPE writes each byte as a character: its own where that is printable, and else the next from U+0100.
_CHARACTERS = {byte: byte for byte in _PRINTABLE} | {
    byte: 256 + number for number, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))
}
BYTEWISE = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}


def tokenizer_files(data: Contents) -> dict[str, bytes]:
    definition = orjson.loads(data.node.read(data.artifact.files[TOKENIZER]))
    if convert := {"bytes": _of_bytes, "tiktoken": _of_tiktoken}.get(data.tokenizer["engine"]):
        definition = convert(definition)
    added = {token["id"]: token["content"] for token in definition.get("added_tokens") or []}
    config, files = {"tokenizer_class": "PreTrainedTokenizerFast"}, {TOKENIZER: orjson.dumps(definition)}
    for key, ids in (("bos_token", data.tokenizer["begin"][:1]), ("eos_token", data.tokenizer["end"][-1:])):
        if ids and ids[0] in added:
            config[key] = added[ids[0]]
    if file := data.artifact.files.get(TEMPLATE):
        templates = orjson.loads(data.node.read(file))
        # Those that the template saw. transformers would give any that the vocabulary lacks a new id.
        config |= {key: token for key, token in templates["tokens"].items() if token in added.values()}
        for name, source in templates["sources"].items():
            path = "chat_template.jinja" if name == "default" else f"additional_chat_templates/{name}.jinja"
            files[path] = source.encode()
    return files | {"tokenizer_config.json": orjson.dumps(config)}


def _of_bytes(stored: Record) -> Record:
    vocabulary = {spelt(bytes([n])) if n < 256 else f"<0x{n:X}>": n for n in range(stored["values"])}
    return byte_level(vocabulary, [], {"<|endoftext|>": stored["values"]}, BYTEWISE)


def _of_tiktoken(stored: Record) -> Record:
    """It merges any two neighbours that spell a token, the lowest rank first."""
    ranks = {spelt(bytes.fromhex(token)): rank for token, rank in stored["ranks"].items()}
    pairs = [(token[:at], token[at:]) for token in ranks for at in range(1, len(token))]
    merges = [(left, right) for left, right in pairs if left in ranks and right in ranks]
    merges.sort(key=lambda pair: (ranks[pair[0] + pair[1]], ranks[pair[0]]))
    # To the tokenizers library `{1,3}+` is a repeat of a repeat, and `$` the end of a line.
    pattern = re.sub(r"(\{\d+,\d+\})\+", r"\1", stored["pattern"]).replace("$", r"\z")
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    return byte_level(ranks, merges, stored["special"], {"type": "Sequence", "pretokenizers": [split, BYTEWISE]})


def spelt(token: bytes) -> str:
    """A token as a byte-level tokenizer.json writes it."""
    return token.decode("latin-1").translate(_CHARACTERS)


def byte_level(
    vocabulary: dict[str, int], merges: list[tuple[str, str]], special: dict[str, int], splitter: Record
) -> Record:
    """The tokenizer.json of a byte-level BPE."""
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return dict.fromkeys(["truncation", "padding", "normalizer", "post_processor"]) | {
        "version": "1.0",
        "added_tokens": [{"id": n, "content": text, "special": True} | flags for text, n in special.items()],
        "pre_tokenizer": splitter,
        # The special tokens too, or the library would close any gap before their ids.
        "model": {"type": "BPE", "vocab": vocabulary | special, "merges": merges, "ignore_merges": bool(merges)},
        "decoder": BYTEWISE,
    }
