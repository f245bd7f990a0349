"""The one form of a conversation, which rules, sketches and templates all read.

Between steps it travels as text of two lines. The first is its messages as JSON records, which give its hash, and the
second is all else.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, TypedDict, get_args

import orjson

from tokenloom.hashing import Named, without_surrogates

Record = dict[str, Any]
Optional = Literal["reasoning", "system", "tools"]  # the parts that a recipe may leave out

OPTIONAL: tuple[Optional, ...] = get_args(Optional)
ROLES = ("system", "user", "assistant", "tool")
# What these stand for, under a template that has no such role.
ALIASES = {
    "developer": "system",
    "prompter": "user",
    **dict.fromkeys(["ipython", "function", "tool_response", "tool_result"], "tool"),
}
THOUGHT_KEYS = ("reasoning_content", "thinking", "reasoning", "thought")
# Some templates take more of a message from these.
WORDY_KEYS = ("functions", "function_calls", "tools", "tool_responses")

_ARGUMENT_KEYS = ("arguments", "parameters", "args", "input")
_INLINE_THOUGHT = re.compile(r"\s*(?:<(?:\w+:)?think>)?((?:(?!<(?:\w+:)?think>).)*?)</(?:\w+:)?think>\s*", re.DOTALL)
_NOTHING: Mapping[str, Any] = MappingProxyType({})


class UnreadableError(Exception):
    """A row that is no conversation. Its message is the end of a sentence about the row."""


class Call(NamedTuple):
    name: str
    arguments: Record
    others: Mapping[str, Any] = _NOTHING  # such as its id

    @classmethod
    def of(cls, record: Any) -> "Call":
        nested = isinstance(record, dict) and isinstance(record.get("function"), dict)
        function = record["function"] if nested else record
        if not isinstance(function, dict) or not isinstance(name := function.get("name"), str):
            raise UnreadableError("has a tool call with no name")
        arguments: Any = next((function[key] for key in _ARGUMENT_KEYS if function.get(key) not in (None, "")), {})
        with suppress(ValueError, RecursionError):
            while isinstance(arguments, str):  # OpenAI's form, which some files have encoded once more
                arguments = json.loads(arguments)
        if not isinstance(arguments, dict):
            raise UnreadableError(f"has a call of {name!r:.40} whose arguments are not a JSON object")
        own = ("function", "name", "type", *_ARGUMENT_KEYS)
        if unread := [key for key in function if key not in (*own, "id", "call_id", "index") and function[key]]:
            raise UnreadableError(f"has a call of {name!r:.40} with {unread[0]!r:.40} beside its arguments")
        return cls(name, arguments, {key: value for key, value in record.items() if key not in own})


class Message(NamedTuple):
    role: str
    text: str | None  # None beside calls, if the file gives none. It may begin with a thought, between think tags.
    thought: str = ""
    calls: tuple[Call, ...] = ()
    trained: bool = False  # an answer of the assistant's, and not only context
    others: Mapping[str, Any] = _NOTHING  # such as a speaker's name

    @classmethod
    def of(cls, record: Record, *, is_context: bool = False) -> "Message":
        role = record["role"]
        trained = role == "assistant" and not is_context
        if len(record) == 2 and "content" in record:
            return cls(role, record["content"], "", (), trained)
        thoughts = {record[key] for key in THOUGHT_KEYS if isinstance(record.get(key), str) and record[key]}
        if len(thoughts) > 1 or any(record.get(key) and isinstance(record[key], list | dict) for key in THOUGHT_KEYS):
            raise UnreadableError("has a thought that is not one text")
        calls = tuple(map(Call.of, record.get("tool_calls", ())))
        others = {key: value for key, value in record.items() if key not in ("role", "content", "tool_calls")}
        return cls(role, record.get("content"), "".join(thoughts), calls, trained, others)

    @property
    def speaker(self) -> str:
        return ALIASES.get(self.role, self.role)

    def said(self) -> list[str]:
        texts = [self.thought, self.text or ""]
        for call in self.calls:
            texts += [call.name, *texts_in(call.arguments)]
        texts += texts_in([self.others.get(key) for key in WORDY_KEYS])
        return [text for text in texts if text]


class Rest(TypedDict, total=False):
    tools: list[Any]
    untrained: list[int]  # the assistant's messages that are only context
    pair: bool  # a prompt and a completion, which take no template
    options: Record  # for the template
    prompt: int  # of a preference pair, how many messages come before either answer
    rejected: list[Record]
    left_out: list[Optional]
    train_on: str  # of the source that first read it, if it came through a version


class Conversation(NamedTuple):
    messages: list[Message]
    rest: Rest

    @classmethod
    def of(cls, stored: str) -> "Conversation":
        records, rest = records_of(stored)
        untrained = set(rest.get("untrained", ()))
        messages = [Message.of(record, is_context=number in untrained) for number, record in enumerate(records)]
        return cls(messages, rest)

    def judged(self) -> str:
        """What quality rules go by: no role, and no template."""
        return _joined(self.messages)

    def compared(self) -> str:
        """What near-copies go by. Unrelated exchanges often share a long system message."""
        return _joined([message for message in self.messages if message.speaker != "system"])

    def searched(self) -> str:
        """What a benchmark is looked for in: all that it holds, with a tool's JSON also as the texts in it."""
        messages = [*self.messages, *map(Message.of, self.rest.get("rejected", ()))]
        beside: list[Any] = [self.rest.get("tools"), self.rest.get("options")]
        for message in messages:
            if message.speaker == "tool":
                with suppress(ValueError):
                    beside.append(orjson.loads(message.text or ""))
        return "\n\n".join([_joined(messages), *texts_in(beside)])


def stored(records: list[Record], rest: Rest) -> Named:
    try:
        first, second = orjson.dumps(records).decode(), orjson.dumps(rest).decode() if rest else ""
    except orjson.JSONEncodeError:  # a lone surrogate or a huge number; the space tells `records_of`
        first, second = _tolerant_json(records), _tolerant_json(rest) + " "
    return Named(f"{first}\n{second}" if second else first)


def records_of(stored: str) -> tuple[list[Record], Rest]:
    records, _, rest = str(stored).partition("\n")
    loads = json.loads if rest.endswith(" ") else orjson.loads
    return loads(records), loads(rest) if rest else {}


def inline_thought(text: str) -> re.Match[str] | None:
    """The thought that an assistant's text begins with, if any. Its opening tag is often left to the template."""
    return _INLINE_THOUGHT.match(text) if "think>" in text else None


def texts_in(value: Any) -> Iterator[str]:
    """The texts and numbers in a JSON value, without its keys."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)
    elif value is not None:
        yield str(value)


def _joined(messages: Sequence[Message]) -> str:
    return "\n\n".join(text for message in messages for text in message.said())


def _tolerant_json(value: Any) -> str:
    return without_surrogates(json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str))
