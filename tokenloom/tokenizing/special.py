"""The end token and the unknown token of a tokenizer.json. The end token is transformers', or the user is asked."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from hashlib import sha256
from typing import Any

import orjson

from tokenloom.errors import TokenizerError
from tokenloom.tokenizing.resolve import CONFIG, Definition, parse_json, text_of

USUAL_ENDS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[EOS]", "<EOS>", "<|eos|>", "[SEP]")
_MAP = "special_tokens_map.json"
_CHAT = re.compile(r"im_end|\beo[tm](_id)?\b|turn\b|utterance|role_end|^<\|end\|>$", re.IGNORECASE)
_PLAIN_CLASSES = (None, "PreTrainedTokenizerFast", "PreTrainedTokenizer", "TokenizersBackend")  # with no default end
_FLAGS = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": False}


@dataclass(frozen=True)
class Unknown:
    token: str
    id: int


@dataclass(frozen=True)
class _Vocabulary:
    ids: dict[str, int]
    end: list[int]  # what the post-processor appends
    unknown: Unknown | None

    def usual_ends(self) -> list[str]:
        return [token for token in USUAL_ENDS if token in self.ids]

    def end_token(self, named: Any) -> str | None:
        """What `specify` will end documents with, given a definition's `eos_token`."""
        if self.end:
            return next((token for token, found in self.ids.items() if found == self.end[-1]), None)
        return named if isinstance(named, str) and named in self.ids else next(iter(self.usual_ends()), None)


def _vocabulary(definition: Definition) -> _Vocabulary | None:
    """None for a built-in tokenizer, and for a broken file: loading that will say what is wrong."""
    return _parsed(definition) if definition.beside else None


@lru_cache(maxsize=1)
def _parsed(definition: Definition) -> _Vocabulary | None:
    from tokenloom.tokenizing.hugging_face import frame_of

    try:
        parsed = parse_json(definition.read())
        model = parsed["model"]
        ids, unknown = model["vocab"], model.get("unk_token")
        if isinstance(ids, list):  # Unigram
            unknown = None if model.get("unk_id") is None else ids[model["unk_id"]][0]
            ids = {token: number for number, (token, _) in enumerate(ids)}
        ids = {token["content"]: token["id"] for token in parsed.get("added_tokens") or []} | ids
        spelt = model.get("byte_fallback") and all(f"<0x{byte:02X}>" in ids for byte in range(256))
        found = Unknown(unknown, ids[unknown]) if unknown in ids and not spelt else None
        return _Vocabulary(ids, frame_of(parsed)[1], found)
    except (ValueError, LookupError, TypeError, AttributeError):
        return None


def unknown_token(definition: Definition) -> Unknown | None:
    """What stands for text that the tokenizer cannot spell, if there is such text."""
    vocabulary = _vocabulary(definition)
    return vocabulary.unknown if vocabulary else None


def chat_notice(options: dict[str, str], definition: Definition) -> str | None:
    """`definition` is what `with_end` gave."""
    if options["eos"] != "auto" or not (vocabulary := _vocabulary(definition)):
        return None
    token = vocabulary.end_token(definition.eos_token)
    if not token or not _CHAT.search(token):
        return None
    usual = next(iter(vocabulary.usual_ends()), "...")
    return (
        f"tokenizer {options['name']} ends each document with {token}, which closes a chat turn. For plain text, write "
        f'tokenizer: {{name: ..., eos: "{usual}"}}; to keep it without this warning, eos: "{token}"'
    )


def with_end(options: dict[str, str], definition: Definition) -> Definition:
    """The definition, amended if the files beside it give another end id. Otherwise it keeps its key."""
    choice, vocabulary = options["eos"], _vocabulary(definition)
    if not (vocabulary and definition.beside) or choice == "none" or choice.isdecimal() or choice in vocabulary.ids:
        return definition
    config = definition.beside(CONFIG)
    if choice != "auto":
        return _extended(definition, vocabulary, config, choice) or definition
    if vocabulary.end:
        return definition

    def ask(why: str) -> TokenizerError:
        return TokenizerError(
            f"tokenizer {options['name']} {why}: write tokenizer: {{name: ..., eos: ...}} "
            "with a token's text, an id, or none"
        )

    named, usual = config.get("eos_token"), vocabulary.usual_ends()
    if "added_tokens_decoder" not in config:  # transformers reads the map only then, and lets it win
        named = definition.beside(_MAP).get("eos_token") or named
    guesses = []
    if not named:
        named = definition.beside(_MAP).get("eos_token")
        # Each of transformers' classes has an end token of its own to fall back on, and it is not in the files.
        guesses = usual if config.get("tokenizer_class") not in _PLAIN_CLASSES else []
    ends = [text_of(end) for end in (named if isinstance(named, list) else [named] if named else [])]
    if not all(isinstance(end, str) for end in ends):
        raise ask(f"has an eos_token that is no token's text, {named!r}")
    if len(ends := list(dict.fromkeys(ends + guesses))) > 1:
        raise ask(f"has several end tokens ({', '.join(ends)})")
    if not ends:
        return definition
    if ends[0] in vocabulary.ids:
        same = isinstance(definition.eos_token, str | None) and vocabulary.end_token(definition.eos_token) == ends[0]
        return definition if same else replace(definition, eos_token=ends[0])
    if extended := _extended(definition, vocabulary, config, ends[0]):
        return extended
    raise ask(f"names the end token {ends[0]}, but its files give that no id, or one that transformers would change")


def _extended(definition: Definition, vocabulary: _Vocabulary, config: dict[str, Any], end: str) -> Definition | None:
    """With the tokens that only added_tokens_decoder has, if `end` is one, and their ids are the next free ones.

    transformers gives them the next free ids whatever they declare, so any other id has two meanings.
    """
    try:
        declared = sorted((int(number), token) for number, token in config.get("added_tokens_decoder", {}).items())
        added = [
            {"id": number, "content": token["content"]} | {flag: token.get(flag, off) for flag, off in _FLAGS.items()}
            for number, token in declared
            if token["content"] not in vocabulary.ids
        ]
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
    first = len(vocabulary.ids)
    if end not in [token["content"] for token in added] or first != 1 + max(vocabulary.ids.values(), default=-1):
        return None
    if [token["id"] for token in added] != list(range(first, first + len(added))):
        return None
    parsed = parse_json(definition.read())
    added = [token | {"special": True} if token["content"] == end else token for token in added]
    data = orjson.dumps(parsed | {"added_tokens": [*(parsed.get("added_tokens") or []), *added]})
    return replace(definition, digest=sha256(data).hexdigest(), read=partial(bytes, data), eos_token=end)
