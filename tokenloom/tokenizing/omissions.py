"""Which parts of a conversation a template leaves out.

Each part gets a numbered mark at its end. It shows if its mark is in the rendering, with its words just before it.
"""

import json
import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal, NamedTuple

from tokenloom.messages import WORDY_KEYS, Call, Message, inline_thought
from tokenloom.tokenizing.rendering import Renderer

Kind = Literal["text", "thought", "tool call", "tools"]

_STEM = "zq7mark"
_NUMBER = re.compile(r"(\d+)x")
_WORD = re.compile(r"\w+")
_CLOSING_TAG = re.compile(r"</\w+>\Z")  # by which a template may know a tool's result


class Part(NamedTuple):
    kind: Kind
    message: int
    text: str


def omitted(renderer: Renderer, messages: Sequence[Message], tools: Any, text: str) -> list[Part]:
    """`text` is their plain rendering."""
    marker = _Marker(text)
    marked = [marker.message(message, number) for number, message in enumerate(messages)]
    chunks = renderer.render(marked, tools and [marker.tool(tool) for tool in tools]).split(marker.stem)
    missing = dict(enumerate(marker.parts))
    for before, after in pairwise(chunks):
        number = int(found[1]) if (found := _NUMBER.match(after)) else -1
        if number in missing and _shows(missing[number].text, before, renderer.source):
            del missing[number]
    return list(missing.values())


def _shows(part: str, rendered: str, template: str) -> bool:
    """A template may escape it, change its spacing, or act on a word of it such as /no_think."""
    if part in rendered:
        return True
    words = set(_WORD.findall(part)) - set(_WORD.findall(rendered))
    return all(word in rendered or json.dumps(word)[1:-1] in rendered or f"/{word}" in template for word in words)


class _Marker:
    def __init__(self, text: str) -> None:
        self.parts: list[Part] = []
        self.stem = _STEM
        while self.stem in text:
            self.stem += self.stem

    def message(self, message: Message, number: int) -> Message:
        text = message.text and self._text(message, message.text, number)
        calls = tuple(self._call(call, number) for call in message.calls)
        wordy = {key: self._value(value, "text", number) for key, value in message.others.items() if key in WORDY_KEYS}
        thought = self._mark(message.thought, "thought", number)
        return message._replace(text=text, thought=thought, calls=calls, others={**message.others, **wordy})

    def tool(self, tool: Any) -> Any:
        if not isinstance(tool, dict):
            return tool
        if "function" in tool:
            return tool | {"function": self.tool(tool["function"])}
        return tool | {"name": self._mark(tool["name"], "tools", 0)} if isinstance(tool.get("name"), str) else tool

    def _text(self, message: Message, text: str, number: int) -> str:
        if message.role != "assistant" or not (thought := inline_thought(text)):
            return self._mark(text, "text", number)
        start, end = thought.span(1)
        answer = self._mark(text[thought.end() :], "text", number)
        return text[:start] + self._mark(thought[1], "thought", number) + text[end : thought.end()] + answer

    def _call(self, call: Call, number: int) -> Call:
        name = self._mark(call.name, "tool call", number)
        arguments = {
            self._mark(key, "tool call", number): self._value(value, "tool call", number)
            for key, value in call.arguments.items()
        }
        return call._replace(name=name, arguments=arguments)

    def _value(self, value: Any, kind: Kind, number: int) -> Any:
        if isinstance(value, dict):
            return {key: self._value(item, kind, number) for key, item in value.items()}
        if isinstance(value, list):
            return [self._value(item, kind, number) for item in value]
        return self._mark(value, kind, number) if isinstance(value, str) else value

    def _mark(self, text: str, kind: Kind, number: int) -> str:
        body = text.rstrip()
        if tag := _CLOSING_TAG.search(body, max(0, len(body) - 40)):
            body = body[: tag.start()].rstrip()
        if not body:
            return text
        self.parts.append(Part(kind, number, body.lstrip()))
        return f"{body}{self.stem}{len(self.parts) - 1}x{text[len(body) :]}"
