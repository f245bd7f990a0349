"""The tokens that transformers adds to a tokenizer.json from the files beside it."""

from collections.abc import Callable
from typing import Any

from tokenloom.tokenizing.resolve import CONFIG, text_of

Token = dict[str, Any]  # as in a tokenizer.json's added_tokens
Beside = Callable[[str], dict[str, Any]]

MAP = "special_tokens_map.json"
_OLD_ADDED = "added_tokens.json"
_DECODER = "added_tokens_decoder"
_ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")


def declared_tokens(beside: Beside, own: list[Token]) -> list[Token]:
    """Those that the files give an id, in its order. `own` are the tokenizer.json's."""
    config = beside(CONFIG)
    if _DECODER in config:
        declared = {int(number): _token(token) for number, token in config[_DECODER].items()}
    else:
        special = {token["content"] for token in named_tokens(beside)}
        declared = {number: _token(text, special=text in special) for text, number in beside(_OLD_ADDED).items()}
        for token in own:  # here the tokenizer.json has the last word
            declared.pop(token["id"], None)
    return [{"id": number} | declared[number] for number in sorted(declared)]


def named_tokens(beside: Beside) -> list[Token]:
    """The special tokens that the files name without an id, in the order in which transformers adds them."""
    settings = _settings(beside)
    further = [key for key in settings if key.endswith("_token") and key not in _ROLES]
    named = [settings.get(key) for key in (*_ROLES, *further)]
    extra = settings.get("extra_special_tokens") or settings.get("additional_special_tokens") or []
    named += extra.values() if isinstance(extra, dict) else extra
    return [_token(token, special=True) for token in named if token and isinstance(text_of(token), str)]


def role_tokens(beside: Beside) -> list[Any]:
    """The texts of the begin token, the end token and their like, which are special whatever their flags say."""
    return [text_of(_settings(beside).get(role)) for role in _ROLES]


def _settings(beside: Beside) -> dict[str, Any]:
    config = beside(CONFIG)
    return config if _DECODER in config else config | beside(MAP)


def _token(given: str | Token, *, special: bool = False) -> Token:
    """With every flag. Those that are not given have the defaults of tokenizers' AddedToken."""
    flags = given if isinstance(given, dict) else {"content": given}
    special = special or bool(flags.get("special"))
    defaults = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": not special}
    return (
        {"content": flags["content"]}
        | {flag: flags.get(flag, default) for flag, default in defaults.items()}
        | {"special": special}
    )
