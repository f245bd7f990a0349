"""The kinds of tokenizer.json for which fastokens is proven to give the ids of tokenizers 0.2x.

Each is a byte-level BPE with no normalizer but NFC. They differ in how they split a text into words.
"""

import re
from typing import Any

BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": True}

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SYMBOLS = r" ?[^\s\p{L}\p{N}]+"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"

# fastokens has a scanner of its own for each of these, which it chooses by the pattern's exact text.
PATTERNS = {
    "llama-3": "|".join([_CONTRACTION, _LEAD + r"\p{L}+", r"\p{N}{1,3}", _SYMBOLS + r"[\r\n]*", _SPACES]),
    "qwen-2": "|".join([_CONTRACTION, _LEAD + r"\p{L}+", r"\p{N}", _SYMBOLS + r"[\r\n]*", _SPACES]),
    "o200k": "|".join(
        [
            f"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTION}?",
            f"{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTION}?",
            r"\p{N}{1,3}",
            _SYMBOLS + r"[\r\n/]*",
            _SPACES,
        ]
    ),
}

_MODEL_EXTRAS = ("dropout", "continuing_subword_prefix", "end_of_word_suffix", "byte_fallback")
_UNUSED_BYTES = {0xC0, 0xC1, *range(0xF1, 0x100)}  # in no character that fastokens is given


def family_of(definition: dict[str, Any]) -> str | None:
    """The family's name: gpt-2, digits (as in SmolLM2), or one of PATTERNS. None if it is of no family."""
    model = definition["model"]
    if model.get("type", "BPE") != "BPE" or "merges" not in model or any(model.get(key) for key in _MODEL_EXTRAS):
        return None
    vocab = model["vocab"]
    if "" in vocab or sorted(vocab.values()) != list(range(len(vocab))):  # fastokens refuses both
        return None
    if definition.get("normalizer") not in (None, {"type": "NFC"}):
        return None
    if any(byte > 127 for byte in lacking_bytes(definition) - _UNUSED_BYTES):
        return None
    family = _splitting(definition.get("pre_tokenizer") or {})
    if family == "digits" and (model.get("ignore_merges") or _merges_digits(model["merges"])):
        return None
    return family


def lacking_bytes(definition: dict[str, Any]) -> set[int]:
    """The bytes that have no token. A byte-level vocabulary writes those that do not print as U+0100 and on."""
    printable = [byte for byte in range(33, 256) if chr(byte).isprintable()]
    others = [byte for byte in range(256) if byte not in printable]
    tokens = {byte: chr(byte) for byte in printable} | {byte: chr(256 + n) for n, byte in enumerate(others)}
    return {byte for byte, token in tokens.items() if token not in definition["model"]["vocab"]}


def _splitting(splitter: dict[str, Any]) -> str | None:
    match splitter["pretokenizers"] if splitter.get("type") == "Sequence" else None:
        case None if _is_byte_level(splitter, use_regex=True):
            return "gpt-2"
        case [{"type": "Digits", "individual_digits": True}, last] if _is_byte_level(last, use_regex=True):
            return "digits"
        case [{"type": "Split", "behavior": "Isolated", "invert": False, "pattern": {"Regex": pattern}}, last]:
            names = [name for name, known in PATTERNS.items() if known == pattern]
            return names[0] if names and _is_byte_level(last, use_regex=False) else None
    return None


def _is_byte_level(step: dict[str, Any], *, use_regex: bool) -> bool:
    return (
        step.get("type") == "ByteLevel"
        and step.get("add_prefix_space") is False
        and step.get("use_regex", True) is use_regex
    )


def _merges_digits(merges: list[str] | list[list[str]]) -> bool:
    return bool(re.search("[0-9]", "".join(map("".join, merges))))
