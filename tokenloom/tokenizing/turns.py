"""Renders a conversation, and finds in that text what the assistant writes. Where it cannot be sure, it refuses.

A template's `generation` blocks decide if it has any. Otherwise a mark goes at the end of each message, and the marked
text must equal the plain one without them. A turn then runs from the assistant's header, which is what the template
gives as its generation prompt, to the token that closes it.
"""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from os.path import commonprefix
from typing import Any, NamedTuple

from tokenloom.messages import Message
from tokenloom.tokenizing.omissions import Part, omitted
from tokenloom.tokenizing.rendering import PROBE, PROBE_CALL, RefusedError, Renderer, probe
from tokenloom.tokenizing.templates import CLOSE, OPEN

Trained = tuple[int, ...] | None  # the messages whose turns are, or None for the whole text

_MARK = re.compile(f"{OPEN}(\\d+){CLOSE}")


class Parted(NamedTuple):
    parts: list[str]  # of the text; every second is trained on
    lost_thoughts: bool = False  # of turns that are only context


class _Outline(NamedTuple):
    """The parts of any conversation with certain roles, if the template puts in all its messages as they are."""

    parts: list[str]  # with %(name)s for each message's text
    names: list[str]


class _Form(NamedTuple):
    """What a template puts around an assistant's message."""

    header: str
    prefill: str  # that its generation prompt has after the header, such as an opened thought
    closers: list[str]  # the tokens that may end a turn
    closing: str  # instead, where there are none


class Turns:
    def __init__(self, renderer: Renderer) -> None:
        self.renderer = renderer
        self._render, self._token = renderer.render, renderer.token
        self._outline = lru_cache(maxsize=4096)(self._outlined)
        self._form: _Form | None = None

    def parts(self, messages: Sequence[Message], tools: Any, trained: Trained) -> Parted:
        text = self._render(messages, tools)
        if not tools and OPEN not in text and _are_plain(messages):
            outline = self._outline(tuple([each.role for each in messages]), trained)
            texts = [each.text or "" for each in messages]
            for filling in (texts, map(str.strip, texts)) if outline.parts else ():
                by_name = dict(zip(outline.names, filling, strict=True))
                parts = [part % by_name for part in outline.parts]
                if "".join(parts) == text:
                    return Parted(parts)
        return self._found(text, messages, tools, trained)

    def _outlined(self, roles: tuple[str, ...], trained: Trained) -> _Outline:
        messages = probe(*roles)
        try:
            parts = self._found(self._render(messages), messages, None, trained).parts
        except RefusedError:
            return _Outline([], [])
        names = [str(number) for number in range(len(roles))]
        return _Outline([PROBE.sub(r"%(\1)s", part.replace("%", "%%")) for part in parts], names)

    def _found(self, text: str, messages: Sequence[Message], tools: Any, trained: Trained) -> Parted:
        lost = omitted(self.renderer, messages, tools, text)
        for part in lost:
            if part.kind != "thought" or trained is None or part.message in trained:
                raise _left_out(part, messages[part.message])
        if trained is None:
            return Parted(["", text])
        if OPEN in text or CLOSE in text:
            raise RefusedError("holds U+FDD0 or U+FDD1, which are no characters")
        edges = (self._by_blocks if self.renderer.has_blocks else self._by_marks)(text, messages, tools, trained)
        return Parted([text[start:end] for start, end in pairwise([0, *edges, len(text)])], bool(lost))

    def _by_blocks(self, text: str, messages: Sequence[Message], tools: Any, trained: tuple[int, ...]) -> list[int]:
        marked, edges, depth = self._render(messages, tools, blocks=True), [], 0
        for count, found in enumerate(re.finditer(f"[{OPEN}{CLOSE}]", marked)):
            depth += (step := 1 if found[0] == OPEN else -1)
            edges += [found.start() - count] * (depth == (step > 0))
        if marked.replace(OPEN, "").replace(CLOSE, "") != text or depth:
            raise RefusedError("has no exact mask: the chat template changes its generation blocks after writing them")
        own = [number for number, each in enumerate(messages) if each.role == "assistant"]
        if list(trained) == own:
            return edges
        if len(edges) != 2 * len(own):
            raise RefusedError("has no exact mask for only some turns, since the chat template has no block for each")
        block_of = {number: block for block, number in enumerate(own)}
        return [edges[2 * block_of[number] + side] for number in trained for side in (0, 1)]

    def _by_marks(self, text: str, messages: Sequence[Message], tools: Any, trained: tuple[int, ...]) -> list[int]:
        form, ends = self._form or self._learn(), self._ends(text, messages, tools)
        edges, cursor, certain, wanted = list[int](), 0, True, set(trained)
        in_order = sorted((end, number) for number, end in ends.items())
        for number, message in enumerate(messages):
            if number in wanted:
                turn = _turn(form, text, cursor, message, ends.get(number)) if certain else None
                if not turn or _takes_later(in_order, number, cursor, turn[1]):
                    raise _inexact(f"rewrites or leaves out part of message {number}")
                edges += turn
                cursor = turn[1]
            elif number in ends:
                cursor, certain = max(cursor, ends[number]), True
            elif message.role == "assistant":
                certain = False  # the next header may be this one's
        return edges

    def _ends(self, text: str, messages: Sequence[Message], tools: Any) -> dict[int, int]:
        """Where each message's text ends, without its last white space, if it is written once."""
        marked = []
        for number, message in enumerate(messages):
            body = (content := message.text or "").rstrip()
            marked.append(
                message._replace(text=f"{body}{OPEN}{number}{CLOSE}{content[len(body) :]}") if body else message
            )
        parts = _MARK.split(self._render(marked, tools))
        if "".join(parts[::2]) != text:
            raise _inexact("rewrites its messages")
        numbers, times = parts[1::2], Counter(parts[1::2])
        positions = accumulate(map(len, parts[::2]))
        return {int(digits): end for digits, end in zip(numbers, positions, strict=False) if times[digits] == 1}

    def _learn(self) -> _Form:
        try:
            chat = PROBE.split(self._render(probe("user", "assistant", "user", "assistant")))
            after = dict(zip(map(int, chat[1::2]), chat[2::2], strict=True))
            asked, unasked = (PROBE.split(self._render(probe("user"), prompt=on))[-1] for on in (True, False))
            before, between, last = after[0], after[1], after[3]
        except (RefusedError, KeyError):
            raise _inexact("leaves out messages") from None
        opened = len(self._shared(asked, unasked, before))  # after the user's turn has been closed
        header = self._shared(asked[opened:], before[opened:])
        prefill = asked[opened + len(header) :] if header.strip() else ""
        header = header if header.strip() else before[opened:].rstrip(" ") or before.rstrip(" ")
        if not header:
            raise _inexact("gives a turn no header")
        self._form = _Form(header, prefill, self._closers(between, last), self._shared(between, last))
        return self._form

    def _closers(self, between: str, last: str) -> list[str]:
        """From what follows a turn in mid-conversation, and the last one."""
        if self.renderer.stops:
            return list(self.renderer.stops.values())
        if not self._token.match(last.lstrip()):
            return []
        after_call = self._token.findall(self.renderer.try_render([*probe("user"), PROBE_CALL]))[-1:]
        if between.startswith(last) and not self._token.sub("", last):  # nothing but tokens, which close it together
            return [last, *after_call]
        return [found[0] for each in (last, between) if (found := self._token.match(each.lstrip()))] + after_call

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


def _are_plain(messages: Sequence[Message]) -> bool:
    """Whether each is text alone, with nothing in it that a template would act on."""
    for message in messages:
        text = message.text or ""
        if message.calls or message.others or text.lstrip()[:1] in ("", "<"):
            return False
        if ">" in text and "think>" in text:  # one character is found many times faster than a word
            return False
    return True


def _takes_later(ends: list[tuple[int, int]], number: int, start: int, end: int) -> bool:
    """Whether a later message ends within this stretch of the text."""
    within = ends[bisect_left(ends, (start + 1,)) : bisect_left(ends, (end + 1,))]
    return any(other > number for _, other in within)


def _left_out(part: Part, message: Message) -> RefusedError:
    """With the ways out."""
    if part.kind == "tools":
        return RefusedError("has tools that the chat template leaves out: use another, or set leave_out: [tools]")
    way_out = "use a template that writes it"
    if part.kind == "thought":
        way_out += ", or set leave_out: [reasoning], or train_on: last if it writes only the last one"
    elif message.speaker == "system":
        way_out += ", or set leave_out: [system]"
    return RefusedError(
        f"has a {part.kind} in message {part.message} ({message.role:.40}) that the chat template leaves out: {way_out}"
    )


def _inexact(fault: str) -> RefusedError:
    way_out = "set train_on: last or all, or give the tokenizer a chat_template with {% generation %} marks"
    return RefusedError(f"has no exact mask, since the chat template {fault}: {way_out}")


def _turn(form: _Form, text: str, cursor: int, message: Message, end: int | None) -> tuple[int, int] | None:
    """The first turn after the cursor, if all that the message says is in it."""
    if (start := text.find(form.header, cursor)) < 0:
        return None
    start += len(form.header)
    start += len(form.prefill) * text.startswith(form.prefill, start)
    content, calls = message.text or "", message.calls
    said = [part.strip() for part in re.split("</?think>", content)]
    end = start if end is None else end  # a message with no text has no mark
    if end < start or not all(part in text[start:end] for part in said):
        return None
    for call in calls:
        if (found := text.find(call.name, start)) < 0:
            return None
        end = max(end, found + len(call.name))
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
