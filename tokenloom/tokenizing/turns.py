"""Renders a conversation, and finds in that text what the assistant writes. Where it cannot be sure, it refuses.

A template's `generation` blocks decide if it has any. Otherwise a mark goes at the end of each message, and the marked
text must equal the plain one without them. A turn then runs from the assistant's header, which is what the template
gives as its generation prompt, to the token that closes it.
"""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise
from os.path import commonprefix
from typing import Any, NamedTuple

from jinja2.exceptions import SecurityError

from tokenloom.errors import TokenizerError
from tokenloom.tokenizing.templates import CLOSE, OPEN, compile_template

Message = dict[str, Any]

_MARK = re.compile(f"{OPEN}(\\d+){CLOSE}")
_TAG = r"<[^<>\s]+>|\[/?[A-Z_]+\]"  # what looks like a control token, whether or not this tokenizer has it
_PROBE = re.compile(r"Probe(\d+)x")
_REASONING = ("reasoning_content", "thinking", "reasoning")


class RefusedError(Exception):
    """The end of a sentence about a row."""


class _Form(NamedTuple):
    """What a template puts around an assistant's message."""

    header: str
    prefill: str  # that its generation prompt has after the header, such as an opened thought
    closers: list[str]  # the tokens that may end a turn
    closing: str  # instead, where there are none


class Turns:
    def __init__(self, source: str, tokens: dict[str, str], date: str | None, controls: Iterable[str]) -> None:
        self._plain = compile_template(source, date, marks=False)
        has_blocks = re.search(r"\{%[-+]?\s*generation\s*[-+]?%\}", source)
        self._blocks = compile_template(source, date, marks=True) if has_blocks else None
        self._variables: dict[str, Any] = tokens | {"documents": None}
        self._token = re.compile("|".join([*map(re.escape, sorted(controls, key=len, reverse=True)), _TAG]))
        self._outline = lru_cache(maxsize=4096)(self._outlined)
        self._form: _Form | None = None
        self._in_parts = False  # a template for pictures too may take a message's text only as a list of parts
        if not self._shows_text():
            self._in_parts = True
            self._in_parts = self._shows_text()

    def render(self, messages: Sequence[Message], tools: Any, *, prompt: bool = False, blocks: bool = False) -> str:
        given = {
            "messages": [self._given(each) for each in messages]
            if self._in_parts or max(map(len, messages)) > 2
            else messages
        }
        template = self._blocks if blocks and self._blocks else self._plain
        try:
            return template(self._variables | given | {"tools": tools, "add_generation_prompt": prompt})
        except SecurityError as error:
            raise TokenizerError(f"the chat template does what its sandbox forbids: {error}") from None
        except MemoryError:
            raise
        except Exception as error:  # a template is a program, and raises what it likes
            if "strftime_now" in str(error):
                raise TokenizerError("the chat template writes today's date: give the tokenizer a chat_date") from None
            raise RefusedError(f"is rejected by the chat template: {str(error)[:200]}") from None

    def parts(self, messages: Sequence[Message], tools: Any, trained: tuple[int, ...]) -> list[str]:
        """The text in parts, of which every second is one of these messages' turns."""
        text = self.render(messages, tools)
        if not tools and all(len(each) == 2 and each.get("content", "<").lstrip()[:1] not in "<" for each in messages):
            contents = [each["content"] for each in messages]
            if outline := self._outline(tuple(each["role"] for each in messages), trained):
                for filling in (contents, map(str.strip, contents)):
                    values = list(filling)
                    if "".join(parts := [part.format(*values) for part in outline]) == text:
                        return parts
        return self._found(text, messages, tools, trained)

    def _outlined(self, roles: tuple[str, ...], trained: tuple[int, ...]) -> list[str] | None:
        """The parts of any conversation with these roles, if the template puts in its messages as they are."""
        messages = _probe(*roles)
        try:
            parts = self._found(self.render(messages, None), messages, None, trained)
        except RefusedError:
            return None
        return [_PROBE.sub(r"{\1}", part.replace("{", "{{").replace("}", "}}")) for part in parts]

    def _found(self, text: str, messages: Sequence[Message], tools: Any, trained: tuple[int, ...]) -> list[str]:
        if OPEN in text or CLOSE in text:
            raise RefusedError("holds U+FDD0 or U+FDD1, which are no characters")
        edges = (self._by_blocks if self._blocks else self._by_marks)(text, messages, tools, trained)
        return [text[start:end] for start, end in pairwise([0, *edges, len(text)])]

    def _by_blocks(self, text: str, messages: Sequence[Message], tools: Any, trained: tuple[int, ...]) -> list[int]:
        marked, edges, depth = self.render(messages, tools, blocks=True), [], 0
        for count, found in enumerate(re.finditer(f"[{OPEN}{CLOSE}]", marked)):
            depth += (step := 1 if found[0] == OPEN else -1)
            edges += [found.start() - count] * (depth == (step > 0))
        if marked.replace(OPEN, "").replace(CLOSE, "") != text or depth:
            raise RefusedError("has no exact mask: the chat template changes its generation blocks after writing them")
        own = [number for number, each in enumerate(messages) if each["role"] == "assistant"]
        if list(trained) == own:
            return edges
        if len(edges) != 2 * len(own):
            raise RefusedError("has no exact mask for only some turns, since the chat template has no block for each")
        return [edges[2 * own.index(number) + side] for number in trained for side in (0, 1)]

    def _by_marks(self, text: str, messages: Sequence[Message], tools: Any, trained: tuple[int, ...]) -> list[int]:
        form, ends = self._form or self._learn(), self._ends(text, messages, tools)
        edges, cursor, certain = list[int](), 0, True
        for number, message in enumerate(messages):
            if number in trained:
                turn = _turn(form, text, cursor, message, ends.get(number)) if certain else None
                if not turn or any(cursor < end <= turn[1] for other, end in ends.items() if other > number):
                    raise _inexact(f"rewrites or leaves out part of message {number}")
                edges += turn
                cursor = turn[1]
            elif number in ends:
                cursor, certain = max(cursor, ends[number]), True
            elif message["role"] == "assistant":
                certain = False  # the next header may be this one's
        return edges

    def _ends(self, text: str, messages: Sequence[Message], tools: Any) -> dict[int, int]:
        """Where each message's text ends, without its last white space, if it is written once."""
        marked = []
        for number, message in enumerate(messages):
            body = (content := message.get("content", "")).rstrip()
            marked.append(
                message | {"content": f"{body}{OPEN}{number}{CLOSE}{content[len(body) :]}"} if body else message
            )
        parts = _MARK.split(self.render(marked, tools))
        if "".join(parts[::2]) != text:
            raise _inexact("rewrites its messages")
        ends, numbers, position = dict[int, int](), parts[1::2], 0
        for part, digits in zip(parts[::2], numbers, strict=False):
            position += len(part)
            ends |= {int(digits): position} if numbers.count(digits) == 1 else {}
        return ends

    def _learn(self) -> _Form:
        try:
            chat = _PROBE.split(self.render(_probe("user", "assistant", "user", "assistant"), None))
            after = dict(zip(map(int, chat[1::2]), chat[2::2], strict=True))
            asked, unasked = (_PROBE.split(self.render(_probe("user"), None, prompt=on))[-1] for on in (True, False))
            before, between, last = after[0], after[1], after[3]
        except (RefusedError, KeyError):
            raise _inexact("leaves out messages") from None
        opened = len(self._shared(asked, unasked, before))  # after the user's turn has been closed
        header = self._shared(asked[opened:], before[opened:])
        prefill = asked[opened + len(header) :] if header.strip() else ""
        header = header if header.strip() else before[opened:].rstrip(" ") or before.rstrip(" ")
        if not header:
            raise _inexact("gives a turn no header")
        closers = [found[0] for each in (last, between) if (found := self._token.match(each.lstrip()))]
        if between.startswith(last) and not self._token.sub("", last):  # nothing but tokens, which close it together
            closers = [last]
        closers = closers + self._call_closer() if self._token.match(last.lstrip()) else []
        self._form = _Form(header, prefill, closers, self._shared(between, last))
        return self._form

    def _call_closer(self) -> list[str]:
        call = {"id": "probe0000", "type": "function", "function": {"name": "probe", "arguments": {"a": 1}}}
        try:
            return self._token.findall(
                self.render([*_probe("user"), {"role": "assistant", "tool_calls": [call]}], None)
            )[-1:]
        except RefusedError:
            return []

    def _shared(self, *texts: str) -> str:
        """Their common start, but no part of a token."""
        size = len(commonprefix(texts))  # noqa: RUF071 (of texts, not of paths)
        cuts = [
            found.start()
            for text in texts
            for found in self._token.finditer(text)
            if found.start() < size < found.end()
        ]
        return texts[0][: min([size, *cuts])]

    def _shows_text(self) -> bool:
        try:
            return len(_PROBE.findall(self.render(_probe("user", "assistant"), None))) >= 2
        except RefusedError:
            return False

    def _given(self, message: Message) -> Message:
        """As transformers hands it to a template."""
        if thought := next((message[key] for key in _REASONING if key in message), None):
            message = {"thinking": thought} | message | {"reasoning_content": thought}
        if self._in_parts and "content" in message:
            message = message | {"content": [{"type": "text", "text": message["content"]}]}
        return message


def _inexact(fault: str) -> RefusedError:
    way_out = "set train_on: last or all, or give the tokenizer a chat_template with {% generation %} marks"
    return RefusedError(f"has no exact mask, since the chat template {fault}: {way_out}")


def _probe(*roles: str) -> list[Message]:
    return [{"role": role, "content": f"Probe{number}x"} for number, role in enumerate(roles)]


def _turn(form: _Form, text: str, cursor: int, message: Message, end: int | None) -> tuple[int, int] | None:
    """The first turn after the cursor, if all that the message says is in it."""
    if (start := text.find(form.header, cursor)) < 0:
        return None
    start += len(form.header)
    start += len(form.prefill) * text.startswith(form.prefill, start)
    content, calls = message.get("content", ""), message.get("tool_calls", [])
    said = [part.strip() for part in re.split("</?think>", content)]
    end = start if end is None else end  # a message with no text has no mark
    if end < start or not all(part in text[start:end] for part in said):
        return None
    for call in calls:
        name = str((call.get("function") or call).get("name")) if isinstance(call, dict) else ""
        if (found := text.find(name, start)) < 0:
            return None
        end = max(end, found + len(name))
    closers = "|".join(map(re.escape, form.closers)) or "(?!)"
    if calls or not content.strip():
        closed = re.compile(closers).search(text, end)
        return (start, closed.end()) if closed and form.header not in text[end : closed.start()] else None
    if closed := re.compile(rf"\s*({closers})").match(text, end):
        return start, closed.end()
    for closing in (content[len(content.rstrip()) :] + form.closing, form.closing):
        if text.startswith(closing, end):
            return start, end + len(closing)
    return None
