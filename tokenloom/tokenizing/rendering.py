"""Hands messages to one chat template in the form that it takes, which is learnt from what it makes of a few probes."""

import json
import re
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from itertools import product
from typing import Any, NamedTuple

from jinja2.exceptions import SecurityError

from tokenloom.errors import TokenizerError
from tokenloom.messages import ALIASES, ROLES, THOUGHT_KEYS, Call, Message, Record
from tokenloom.tokenizing.templates import compile_template

PROBE = re.compile(r"Probe(\d+)x")
PROBE_CALL = Message("assistant", None, calls=(Call("Probe1x", {"Probe2x": "Probe3x"}, {"id": "probe0000"}),))

_TAG = r"<[^<>\s]+>|\[/?[A-Z_]+\]"  # what looks like a control token, whether or not this tokenizer has it
_MISWRITTEN_CALL = re.compile(r"""\{'Probe2x|\\"Probe2x|None|null""")  # as Python prints it, or encoded twice
_compiled = lru_cache(maxsize=8)(compile_template)  # once for all the options that rows bring

_FOR_CALLS = " (it has tool calls: if the template takes none, give the tokenizer a chat_template that does)"


class RefusedError(Exception):
    """The end of a sentence about a row."""


class _CallForm(NamedTuple):
    no_text: Record  # what a message of calls alone has for content
    as_text: bool  # its arguments


def probe(*roles: str) -> list[Message]:
    return [Message(role, f"Probe{number}x") for number, role in enumerate(roles)]


class Renderer:
    def __init__(self, source: str, variables: Record, date: str | None, controls: Iterable[str]) -> None:
        self.source = source
        self.token = re.compile("|".join([*map(re.escape, sorted(controls, key=len, reverse=True)), _TAG]))
        self.has_blocks = bool(re.search(r"\{%[-+]?\s*generation\s*[-+]?%\}", source))
        self._plain = _compiled(source, date, marks=False)
        self._marked = _compiled(source, date, marks=True) if self.has_blocks else self._plain
        self._variables = {"documents": None} | variables
        self._role = lru_cache(maxsize=256)(self._placed)
        self._call_form = cache(self._learn_call_form)
        self.stops: dict[str, str] = {}  # by who speaks next, where that role's token is all that ends a turn
        self.in_parts = False  # a template for pictures too may take a message's text only as a list of parts
        if not self._shows_text():
            self.in_parts = True
            self.in_parts = self._shows_text()
        self.stops = {} if self.has_blocks else self._learn_stops()

    def render(
        self, messages: Sequence[Message], tools: Any = None, *, prompt: bool = False, blocks: bool = False
    ) -> str:
        """With `blocks`, marks stand around each `generation` block."""
        text = self._run([self.given(message) for message in messages], tools, prompt=prompt, blocks=blocks)
        if self.stops and not prompt and messages[-1].role == "assistant":
            return text + self.stops["tool" if messages[-1].calls else "user"]
        return text

    def try_render(self, messages: Sequence[Message]) -> str:
        try:
            return self.render(messages)
        except RefusedError:
            return ""

    def given(self, message: Message, form: _CallForm | None = None) -> Record:
        """As transformers would hand it over."""
        role, text, thought, calls, _, others = message
        given: Record = {"role": role if role in ROLES else self._role(role), "content": text}
        if others:
            given |= others
        if thought:
            given |= {key: thought for key in THOUGHT_KEYS if key in others or key in ("reasoning_content", "thinking")}
        if calls:
            form = form or self._call_form(text is None)
            if not text:
                del given["content"]
                given |= form.no_text
            given["tool_calls"] = [_given_call(call, form.as_text) for call in calls]
        if self.in_parts and given.get("content") is not None:
            given["content"] = [{"type": "text", "text": given["content"]}]
        return given

    def _run(self, messages: list[Record], tools: Any, *, prompt: bool = False, blocks: bool = False) -> str:
        template = self._marked if blocks else self._plain
        try:
            return template(self._variables | {"messages": messages, "tools": tools, "add_generation_prompt": prompt})
        except SecurityError as error:
            raise TokenizerError(f"the chat template does what its sandbox forbids: {error}") from None
        except MemoryError:
            raise
        except Exception as error:  # a template is a program, and raises what it likes
            if "strftime_now" in str(error):
                raise TokenizerError("the chat template writes today's date: give the tokenizer a chat_date") from None
            hint = _FOR_CALLS if any("tool_calls" in message for message in messages) else ""
            raise RefusedError(f"is rejected by the chat template: {str(error)[:200]}{hint}") from None

    def _try_run(self, messages: list[Record]) -> str:
        try:
            return self._run(messages, None)
        except RefusedError:
            return ""

    def _shows_text(self) -> bool:
        return len(PROBE.findall(self.try_render(probe("user", "assistant")))) >= 2

    def _placed(self, role: str) -> str:
        """The name under which the template takes a role that is not one of the usual four."""
        if re.search(rf"""role[^{{}}]*['"]{re.escape(role)}['"]""", self.source):
            return role
        if role in ALIASES:
            return ALIASES[role]
        asked, answered = map(self.given, probe("user", "assistant"))
        if "probed" in self._try_run([asked, answered | {"role": "probed"}]).lower():  # it writes any role's name
            return role
        raise RefusedError(f"has the role {role!r:.40}, for which the chat template has no place")

    def _learn_call_form(self, has_no_content: bool) -> _CallForm:
        """The first in which the template writes a call properly. The file's own form goes first."""
        contents: list[Record] = [{"content": ""}, {"content": None}]
        forms = [_CallForm(*each) for each in product([{}, *contents] if has_no_content else contents, (False, True))]
        asked = self.given(probe("user")[0])
        for form in forms:
            written = self._try_run([asked, self.given(PROBE_CALL, form)]).rpartition("Probe0x")[2]
            if {"1", "2", "3"} <= set(PROBE.findall(written)) and not _MISWRITTEN_CALL.search(written):
                return form
        return forms[0]

    def _learn_stops(self) -> dict[str, str]:
        """GLM's templates close no turn: a model stops by writing the next role's token."""
        chat = probe("user", "assistant", "user", "assistant")
        text = self.try_render(chat)
        between, last = (text.partition(f"Probe{number}x")[2] for number in (1, 3))
        if "Probe3x" not in text or last.strip() or not (user := self.token.match(between.lstrip())):
            return {}
        called = self.try_render([chat[0], PROBE_CALL])
        answered = self.try_render([chat[0], PROBE_CALL, chat[2]._replace(role="tool")])
        tool = self.token.match(answered[len(called) :].lstrip()) if called and answered.startswith(called) else None
        reminded = self.try_render(probe("user", "assistant", "system")).partition("Probe1x")[2]
        system = self.token.match(reminded.lstrip())
        return {"user": user[0], "tool": (tool or user)[0], "system": (system or user)[0]}


def _given_call(call: Call, as_text: bool) -> Record:
    arguments = json.dumps(call.arguments, ensure_ascii=False) if as_text else call.arguments
    return {**call.others, "type": "function", "function": {"name": call.name, "arguments": arguments}}
