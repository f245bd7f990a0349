"""Whether a tokenizer's ids spell every text as it was, and which of its ids are not text."""

from typing import Any

from tokenloom.storage.layout import TokenizerSpec
from tokenloom.tokenizing.spelling import byte_alphabet

Definition = dict[str, Any]  # as it is stored

# Some vocabularies, such as SmolLM2's, lack a few of these: control characters, and what begins no assigned character.
_SELDOM_BYTES = frozenset([*range(0x09), *range(0x0E, 0x20), 0x7F, 0xC0, 0xC1, 0xF1, 0xF2, *range(0xF4, 0x100)])


def keeps_text(tokenizer: TokenizerSpec, definition: Definition, text: bytes) -> bool:
    """Whether the ids of any document that holds this text spell it too. A tokenizer in doubt does not."""
    if tokenizer["engine"] != "tokenizers":
        return True
    if _strips_spaces(definition, tokenizer["special_text"]):
        return False
    model, splitters = definition["model"], _steps(definition.get("pre_tokenizer"), "pretokenizers")
    if _steps(definition.get("normalizer"), "normalizers") or not all(map(_only_splits, splitters)):
        return False
    if [splitter["type"] for splitter in splitters].count("ByteLevel") != 1 or model.get("type", "BPE") != "BPE":
        return False
    if model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"):
        return False
    lacking = {value for value, character in enumerate(byte_alphabet()) if character not in model["vocab"]}
    return lacking <= _SELDOM_BYTES and lacking.isdisjoint(text)


def _strips_spaces(definition: Definition, special_text: str) -> bool:
    """Whether a text can become an added token that swallows the white space beside it."""
    added = definition.get("added_tokens") or []
    reachable = [token for token in added if special_text == "special" or not token["special"]]
    return any(token.get("lstrip") or token.get("rstrip") for token in reachable)


def control_ids(engine: str, definition: Definition) -> list[int]:
    """The special tokens, which no text becomes unless the recipe says `special_text: special`."""
    if engine == "tiktoken":
        return list(definition["special"].values())
    return [token["id"] for token in definition.get("added_tokens") or [] if token["special"]]


def _steps(step: Definition | None, key: str) -> list[Definition]:
    if step and step["type"] == "Sequence":
        return [inner for each in step[key] for inner in _steps(each, key)]
    return [step] if step else []


def _only_splits(splitter: Definition) -> bool:
    if splitter["type"] == "ByteLevel":
        return not splitter.get("add_prefix_space", True)
    return splitter["type"] in ("Split", "Digits", "Punctuation") and splitter.get("behavior") != "Removed"
