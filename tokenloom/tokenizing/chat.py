"""Conversations to ids, and to which of those are trained on: every token that overlaps a trained part of the text."""

import json
import re
import unicodedata
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from tokenloom.errors import TokenizerError
from tokenloom.hashing import Named
from tokenloom.messages import Conversation, Optional
from tokenloom.tokenizing.edges import edges_by_prefixes
from tokenloom.tokenizing.encoder import Encoder
from tokenloom.tokenizing.engines import open_engine
from tokenloom.tokenizing.rendering import RefusedError, Renderer
from tokenloom.tokenizing.templates import NO_TEMPLATE, Templates
from tokenloom.tokenizing.turns import Trained, Turns

Ids = NDArray[Any]

_PLAIN = "\ufdd2"  # after the first character of a control token that is to stay text
_CONTROL = "\ufdd3"  # and before one that is not
_END = "<|end|>"  # the eos_token of a tokenizer whose end id has no text


class Rendered(NamedTuple):
    parts: list[str]  # of the text; every second is trained on
    templated: bool  # else it is framed like any document
    has_plain_controls: bool = False
    left_out: Sequence[Optional] = ()

    @property
    def kind(self) -> tuple[bool, bool]:
        return self.templated, self.has_plain_controls


class ChatEncoder:
    def __init__(self, encoder: Encoder, definition: bytes, templates: Templates) -> None:
        self._encoder, self._spec, self._parsed = encoder, encoder.spec, orjson.loads(definition)
        self._controls = _controls(encoder, self._parsed)
        by_id = {number: text for text, number in self._controls.items()}
        gpt2 = list(self._controls) == ["<|endoftext|>"]  # which stands for both, though no file says so
        framing = {"bos_token": self._spec.begin or self._spec.end * gpt2, "eos_token": self._spec.end[-1:]}
        tokens = {name: by_id[ids[0]] for name, ids in framing.items() if ids and ids[0] in by_id} | templates["tokens"]
        self._templates, self._variables = templates, tokens | templates.get("options", {})
        self.turns = lru_cache(maxsize=64)(self._turns)
        self._control = re.compile("|".join(map(re.escape, sorted(self._controls, key=len, reverse=True))) or "(?!)")
        as_json = (re.escape(orjson.dumps(text).decode()[1:-1]) for text in self._controls)
        self._stored_control = re.compile("|".join(as_json) or "(?!)")

    def render(self, stored: str, train_on: str) -> Rendered:
        """A plain text, which a transform may give among conversations, is all trained on."""
        if not isinstance(stored, Named):
            return Rendered(["", stored], templated=False)
        conversation = Conversation.of(stored)
        left_out = conversation.rest.get("left_out", [])
        if train_on == "assistant":  # the default
            train_on = conversation.rest.get("train_on", train_on)
        if "pair" in conversation.rest:
            prompt, completion = (message.text or "" for message in conversation.messages)
            parts = ["", prompt + completion] if train_on == "all" else [prompt, completion]
            return Rendered(parts, templated=False, left_out=left_out)
        trained = _trained(conversation, train_on)
        has_controls = self._spec.special_text == "ordinary" and bool(self._stored_control.search(stored))
        messages, rest = plain = _each_text(conversation, self._as_plain) if has_controls else conversation
        parts, lost_thoughts = self._turns_for(plain).parts(messages, rest.get("tools"), trained)
        if has_controls:
            self._check_controls("".join(parts), conversation, stored)
        if not any(parts[1::2]):
            raise RefusedError("has nothing to train on: the chat template marks nothing as the assistant's")
        return Rendered(parts, True, has_controls, [*left_out, "reasoning"] if lost_thoughts else left_out)

    def _turns_for(self, conversation: Conversation) -> Turns:
        name = "tool_use" if "tools" in conversation.rest and "tool_use" in self._templates["sources"] else "default"
        options = conversation.rest.get("options")
        return self.turns(name, json.dumps(options) if options else "{}")

    def _turns(self, name: str, options: str) -> Turns:
        """A row's own options, as JSON, may change all that is learnt about a template."""
        if not (source := self._templates["sources"].get(name)):
            raise TokenizerError(NO_TEMPLATE)
        return Turns(Renderer(source, self._variables | json.loads(options), self._templates["date"], self._controls))

    def _as_plain(self, text: str) -> str:
        return self._control.sub(lambda found: found[0][0] + _PLAIN + found[0][1:], text)

    def _check_controls(self, text: str, conversation: Conversation, stored: str) -> None:
        """Keeping them as text must change nothing else."""
        as_given = self._turns_for(conversation).renderer.render(conversation.messages, conversation.rest.get("tools"))
        if _PLAIN in stored or _CONTROL in text or text.replace(_PLAIN, "") != as_given:
            raise RefusedError("has a control token that the template acts on: set special_text: special to keep it")

    def encode(self, rendered: Sequence[Rendered]) -> tuple[Ids, NDArray[np.int64], NDArray[np.bool_]]:
        """All the ids in a row, each document's length, and the mask."""
        texts = ["".join(each.parts) for each in rendered]
        bodies: list[Any] = [None] * len(texts)
        for kind in {each.kind for each in rendered}:
            own = [number for number, each in enumerate(rendered) if each.kind == kind]
            for number, ids in zip(own, self._ids(*kind)([texts[number] for number in own]), strict=True):
                bodies[number] = ids
        begin, end = (np.array(ids, self._encoder.dtype) for ids in (self._spec.begin, self._spec.end))
        framed: list[Ids] = []
        lengths, edges, position = [], [], 0
        for each, body, found in zip(rendered, bodies, self._by_widths(rendered, texts, bodies), strict=True):
            found = found or edges_by_prefixes(each.parts, body, self._ids(*each.kind), self._encoder.engine.decode)
            if each.templated:
                framed.append(body)
            else:
                framed += [begin, body, end]
                found = [found[0] + len(begin) if each.parts[0] else len(begin), len(begin) + len(body) + len(end)]
            lengths.append(len(body) + (0 if each.templated else len(begin) + len(end)))
            edges += [position + edge for edge in found]
            position += lengths[-1]
        # Neighbouring turns may share a token.
        runs = np.diff(np.maximum.accumulate([0, *edges, position]))
        ids = np.concatenate(framed or [end[:0]], dtype=self._encoder.dtype, casting="unsafe")
        return ids, np.array(lengths, np.int64), np.repeat(np.arange(len(runs)) % 2 == 1, runs)

    def _ids(self, templated: bool, has_plain_controls: bool) -> Callable[[list[str]], list[Ids]]:
        if templated and (has_plain_controls or self._spec.engine == "bytes"):
            return self._renamed if self._spec.engine == "tokenizers" else self._between_controls
        special = templated or self._spec.special_text == "special"
        return lambda texts: self._encoder.engine.encode(texts, special=special)

    def _between_controls(self, texts: list[str]) -> list[Ids]:
        found = []
        for text in texts:
            between = [part.replace(_PLAIN, "") for part in self._control.split(text)]
            controls = [[self._controls[each]] for each in self._control.findall(text)] + [[]]
            pairs = zip(self._encoder.engine.encode(between, special=False), controls, strict=True)
            found.append(np.concatenate([ids for pair in pairs for ids in pair], dtype=np.int64, casting="unsafe"))
        return found

    def _renamed(self, texts: list[str]) -> list[Ids]:
        """Through a tokenizer whose control tokens have other names, so that what stands around them is as ever."""
        engine, ids = self._renaming
        named = [self._control.sub(_CONTROL + r"\g<0>", text).replace(_PLAIN, "") for text in texts]
        return [ids[each] for each in engine.encode(named, special=True)]

    @cached_property
    def _renaming(self) -> tuple[Any, Ids]:
        added = [
            each | {"content": _CONTROL * each["special"] + each["content"]} for each in self._parsed["added_tokens"]
        ]
        engine = open_engine("tokenizers", orjson.dumps(self._parsed | {"added_tokens": added}))
        ids = np.arange(max(engine.vocab_size(), self._spec.vocab_size))
        for new, old in zip(added, self._parsed["added_tokens"], strict=True):
            ids[engine.token_id(new["content"]) or 0] = self._encoder.engine.token_id(old["content"]) or 0
        return engine, ids

    @cached_property
    def _widths(self) -> NDArray[np.uint32] | None:
        """Each id's bytes of text, for byte-level BPE that changes a text at most to NFC."""
        parsed = self._parsed
        if self._spec.engine != "tokenizers" or (parsed.get("normalizer") or {"type": "NFC"})["type"] != "NFC":
            return None
        splitter = parsed.get("pre_tokenizer") or {}
        bytewise = [each for each in splitter.get("pretokenizers", [splitter]) if each.get("type") == "ByteLevel"]
        vocabulary = parsed["model"]["vocab"]
        if not bytewise or bytewise[0].get("add_prefix_space") or not isinstance(vocabulary, dict):
            return None
        widths = np.zeros(self._spec.vocab_size, np.uint32)
        widths[list(vocabulary.values())] = list(map(len, vocabulary))
        for each in parsed.get("added_tokens") or []:
            widths[self._encoder.engine.token_id(each["content"])] = len(each["content"].encode())
        return widths

    def _by_widths(self, rendered: Sequence[Rendered], texts: list[str], bodies: list[Ids]) -> list[list[int] | None]:
        """The edges of each document's trained tokens, where its tokens' widths add up to its text."""
        if self._widths is None or not rendered:
            return [None] * len(rendered)
        ends = np.concatenate([[0], np.cumsum(self._widths.take(np.concatenate(bodies)), dtype=np.int64)])
        firsts = [0, *accumulate(map(len, bodies))]
        bases, offsets, counts = ends[firsts].tolist(), [], []
        for number, (each, text) in enumerate(zip(rendered, texts, strict=True)):
            parts = [part.replace(_PLAIN, "") for part in each.parts] if each.has_plain_controls else each.parts
            sizes = map(len, parts if text.isascii() else [part.encode() for part in parts])
            own = list(accumulate(sizes, initial=bases[number]))
            unchanged = text.isascii() or not self._parsed.get("normalizer") or unicodedata.is_normalized("NFC", text)
            counts.append(len(each.parts) // 2 * 2 if own[-1] == bases[number + 1] and unchanged else 0)
            offsets += own[1 : 1 + counts[-1]]
        edges = np.empty(len(offsets), np.int64)
        edges[::2], edges[1::2] = ends.searchsorted(offsets[::2], "right") - 1, ends.searchsorted(offsets[1::2])
        found = (edges - np.repeat(firsts[:-1], counts)).tolist()
        return [found[end - count : end] or None for count, end in zip(counts, accumulate(counts), strict=True)]


def _trained(conversation: Conversation, train_on: str) -> Trained:
    if train_on == "all":
        return None
    own = [number for number, message in enumerate(conversation.messages) if message.trained]
    trained = own[-1:] if train_on == "last" else own
    for number in trained:
        message = conversation.messages[number]
        if (message.text and not message.text.isspace()) or "".join(message.said()).strip():
            return tuple(trained)
    raise RefusedError("has nothing to train on: the assistant says nothing")


def _controls(encoder: Encoder, parsed: dict[str, Any]) -> dict[str, int]:
    if encoder.spec.engine == "bytes":
        return {_END: parsed["values"]}
    if encoder.spec.engine == "tiktoken":
        return dict(parsed["special"])
    texts = [
        each["content"] for each in parsed.get("added_tokens") or [] if each["special"] and len(each["content"]) > 1
    ]
    return {text: number for text in texts if (number := encoder.engine.token_id(text)) is not None}


def _each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {change(key): _each_text(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = (_each_text(item, change) for item in value)
        return getattr(value, "_make", type(value))(items)  # a named tuple has its own way
    return change(value) if isinstance(value, str) else value
