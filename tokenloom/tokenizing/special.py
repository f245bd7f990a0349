"""A tokenizer.json's added tokens, end token and unknown token. They are transformers', or the user is asked."""

import os
import re
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from hashlib import sha256
from typing import Any

import orjson

from tokenloom.errors import TokenizerError
from tokenloom.tokenizing.added import MAP, Beside, Token, declared_tokens, named_tokens, role_tokens
from tokenloom.tokenizing.resolve import CONFIG, Definition, parse_json, text_of

USUAL_ENDS = ("<|endoftext|>", "<|end_of_text|>", "</s>", "<eos>", "[EOS]", "<EOS>", "<|eos|>", "[SEP]")
_CHAT = re.compile(r"im_end|\beo[tm](_id)?\b|turn\b|utterance|role_end|^<\|end\|>$", re.IGNORECASE)
_PLAIN_CLASSES = (None, "PreTrainedTokenizerFast", "PreTrainedTokenizer", "TokenizersBackend")  # with no default end


@dataclass(frozen=True)
class Unknown:
    token: str
    id: int


@dataclass(frozen=True)
class _Vocabulary:
    ids: dict[str, int]
    end: list[int]  # what the post-processor appends
    unknown: Unknown | None
    added: list[Token]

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
        return _Vocabulary(ids, frame_of(parsed)[1], found, parsed.get("added_tokens") or [])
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
    """The definition, amended if the files beside it add tokens or give another end id. Otherwise it keeps its key."""
    beside = definition.beside
    if not (beside and (vocabulary := _vocabulary(definition))):
        return definition
    definition, unsure = _with_added(options, definition, vocabulary, beside)
    vocabulary = _vocabulary(definition) or vocabulary
    if options["eos"] != "auto" or vocabulary.end:
        return definition
    config = beside(CONFIG)

    def ask(why: str) -> TokenizerError:
        return TokenizerError(
            f"tokenizer {options['name']} {why}: write tokenizer: {{name: ..., eos: ...}} "
            "with a token's text, an id, or none"
        )

    named, usual = config.get("eos_token"), vocabulary.usual_ends()
    if "added_tokens_decoder" not in config:  # transformers reads the map only then, and lets it win
        named = beside(MAP).get("eos_token") or named
    guesses = []
    if not named:
        named = beside(MAP).get("eos_token")
        # Each of transformers' classes has an end token of its own to fall back on, and it is not in the files.
        guesses = usual if config.get("tokenizer_class") not in _PLAIN_CLASSES else []
    ends = [text_of(end) for end in (named if isinstance(named, list) else [named] if named else [])]
    if not all(isinstance(end, str) for end in ends):
        raise ask(f"has an eos_token that is no token's text, {named!r}")
    if len(ends := list(dict.fromkeys(ends + guesses))) > 1:
        raise ask(f"has several end tokens ({', '.join(ends)})")
    if not ends:
        return definition
    if ends[0] not in vocabulary.ids or ends[0] in unsure:
        raise ask(
            f"names the end token {ends[0]}, but its files give that no id, or one that transformers would change"
        )
    same = isinstance(definition.eos_token, str | None) and vocabulary.end_token(definition.eos_token) == ends[0]
    return definition if same else replace(definition, eos_token=ends[0])


def _with_added(
    options: dict[str, str], definition: Definition, vocabulary: _Vocabulary, beside: Beside
) -> tuple[Definition, set[str]]:
    """The definition with the tokens that transformers would add, and those of them whose id no file states."""
    try:
        declared = declared_tokens(beside, vocabulary.added)
        named = named_tokens(beside)
    except (ValueError, LookupError, TypeError, AttributeError):
        raise TokenizerError(
            f"tokenizer {options['name']} lists added tokens that cannot be read, in {CONFIG} or a file beside it: "
            "save it again with transformers' save_pretrained"
        ) from None
    own = {token["content"]: token for token in vocabulary.added}
    special = role_tokens(beside) + [options["eos"]] * (options["eos"] not in vocabulary.ids)
    wanted = {
        token["content"]: token | {"special": token["special"] or token["content"] in special} for token in declared
    }
    wanted |= {token["content"]: token for token in named if token["content"] not in own | wanted}
    new = [text for text in wanted if text not in vocabulary.ids]
    # transformers gives a new token the next free id, whatever id it declares.
    ids = vocabulary.ids | {text: number for number, text in enumerate(new, len(vocabulary.ids))}
    numbered = {text: token | {"id": ids[text]} for text, token in wanted.items()}
    changed = {text: token for text, token in numbered.items() if token != own.get(text)}

    def alters_plain_text(text: str) -> bool:
        return not (changed[text]["special"] and own.get(text, changed[text])["special"])

    is_needed = any(token["content"] in new for token in declared) or any(map(alters_plain_text, changed))
    if not (is_needed or (changed and _may_meet_special_tokens(options, definition, beside))):
        return definition, set()
    if new and len(vocabulary.ids) != 1 + max(vocabulary.ids.values(), default=-1):
        raise TokenizerError(
            f"tokenizer {options['name']} has gaps among its ids, so {new[0]}, which only the files beside its "
            "tokenizer.json define, has no certain id: add it to that file's added_tokens"
        )
    data = orjson.dumps(parse_json(definition.read()) | {"added_tokens": list((own | changed).values())})
    amended = replace(definition, digest=sha256(data).hexdigest(), read=partial(bytes, data))
    return amended, {text for text in new if wanted[text].get("id") != ids[text]}


def _may_meet_special_tokens(options: dict[str, str], definition: Definition, beside: Beside) -> bool:
    """Whether a special token's text can become its id: as the recipe asks, or where a chat template writes it."""
    if options["special_text"] == "special" or options.get("chat_template") or "chat_template" in beside(CONFIG):
        return True
    path = definition.find("chat_template.jinja") if definition.find else None
    return bool(path and os.path.isfile(path))
