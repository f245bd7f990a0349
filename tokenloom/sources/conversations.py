"""From a row to a conversation, in one form whatever its file had.

Between steps it travels as text of two lines: its messages as JSON, which give its hash, and then all else.
"""

import json
from typing import Any, TypedDict

import orjson

from tokenloom.hashing import Named, without_surrogates
from tokenloom.sources.slices import BadRow
from tokenloom.storage.reasons import Reason

Message = dict[str, Any]

_ROLES = {
    **dict.fromkeys(["user", "human"], "user"),
    **dict.fromkeys(["assistant", "gpt", "chatgpt", "bing", "bard", "model"], "assistant"),
    **dict.fromkeys(["tool", "observation", "function_response"], "tool"),
    "system": "system",
}
_TEXT_PARTS = ("text", "input_text", "output_text")


class Rest(TypedDict, total=False):
    tools: list[Any]
    untrained: list[int]  # the assistant's messages that are only context
    pair: bool  # a prompt and a completion, which take no template


class _UnreadableError(Exception):
    pass


def of_messages(value: Any, row: dict[str, Any]) -> Named | Reason | BadRow:
    try:
        given = _listed(value, "messages")
        # ShareGPT keeps the system's message in a field of its own.
        if given and isinstance(system := row.get("system"), str) and system.strip() and _role(given[0]) != "system":
            given = [{"role": "system", "content": system}, *given]
        return _written(given, 0, row)
    except _UnreadableError as error:
        return BadRow(str(error))


def of_pair(prompt: Any, completion: Any, row: dict[str, Any]) -> Named | Reason | BadRow:
    if isinstance(prompt, str) and isinstance(completion, str) and not _is_json(prompt):
        if not completion.strip():
            return BadRow("has nothing to train on: its completion is empty") if prompt.strip() else Reason.BLANK
        messages = [{"role": "user", "content": prompt}, {"role": "assistant", "content": completion}]
        return _text(messages, Rest(pair=True))
    try:
        context = _listed(prompt, "a prompt")
        return _written([*context, *_listed(completion, "a completion")], len(context), row)
    except _UnreadableError as error:
        return BadRow(f"{error} (a prompt and its completion are both text, or both lists of messages)")


def parts_of(text: str) -> tuple[list[Message], Rest]:
    messages, _, rest = str(text).partition("\n")
    loads = json.loads if rest.endswith(" ") else orjson.loads
    return loads(messages), loads(rest) if rest else {}


def words_of(text: str) -> str:
    """What the quality rules, near-copies and benchmarks go by: no role, and no template."""
    return "\n\n".join(message["content"] for message in parts_of(text)[0] if message.get("content"))


def is_conversation(value: Any) -> bool:
    try:
        return bool(messages := _listed(value, "")) and all(_message(each, 0) for each in messages)
    except _UnreadableError:
        return False


def _is_json(text: str) -> bool:
    return text.lstrip().startswith("[") and is_conversation(text)


def _listed(value: Any, what: str) -> list[Any]:
    if isinstance(value, str | bytes):
        try:
            value = json.loads(value) if value.strip() else []
        except (ValueError, RecursionError):
            raise _UnreadableError(f"has text that is not a JSON list, for {what}") from None
    if not isinstance(value, list):
        raise _UnreadableError(f"has {type(value).__name__}, not a list, for {what}")
    return value


def _role(given: Any) -> Any:
    role = isinstance(given, dict) and (given.get("role") or given.get("from"))
    return role.strip() if isinstance(role, str) else role


def _message(given: Any, number: int) -> Message:
    plain = type(given) is dict and len(given) == 2 and type(given.get("content")) is str
    if plain and given.get("role") in ("user", "assistant", "system"):
        return {"role": given["role"], "content": given["content"]}
    if not isinstance(role := _role(given), str):
        raise _UnreadableError(f"has no role in message {number}: it needs role and content, or from and value")
    rest = {key: value for key, value in sorted(given.items()) if value is not None}  # a table gives each key to all
    content = rest.get("content", rest.get("value"))
    if role == "function_call":
        try:
            called = json.loads(content or "")
        except (TypeError, ValueError, RecursionError):
            raise _UnreadableError(f"has a function_call that is not JSON in message {number}") from None
        calls = [{"type": "function", "function": call} for call in (called if isinstance(called, list) else [called])]
        return {"role": "assistant", "content": "", "tool_calls": calls}
    if role.lower() not in _ROLES and "role" not in rest:
        raise _UnreadableError(f"has the unknown speaker {role!r:.40} in message {number}")
    if isinstance(content, list):
        content = "".join(_part(part, number) for part in content)
    if calls := _listed(rest.get("tool_calls", []), "tool_calls"):
        rest["tool_calls"] = calls
    if not (isinstance(content, str) or (content is None and calls)):
        raise _UnreadableError(f"has no text in message {number}")
    read = ("role", "from", "content", "value", "weight", *["tool_calls"] * (not calls))
    message = {"role": _ROLES.get(role.lower(), role)} | ({} if content is None else {"content": content})
    return message | {key: value for key, value in rest.items() if key not in read}


def _part(part: Any, number: int) -> str:
    if isinstance(part, dict) and (part.get("type") or "text") in _TEXT_PARTS:
        part = part.get("text")
    if not isinstance(part, str):
        raise _UnreadableError(f"has a part that is not text in message {number}")
    return part


def _written(given: list[Any], context: int, row: dict[str, Any]) -> Named | Reason:
    if not given:
        return Reason.BLANK
    messages, rest = [_message(each, number) for number, each in enumerate(given)], Rest()
    if untrained := [number for number, each in enumerate(given) if number < context or each.get("weight") == 0]:
        rest["untrained"] = untrained
    if (tools := row.get("tools")) and (tools := _listed(tools, "tools")):
        rest["tools"] = tools
    return _text(messages, rest)


def _text(messages: list[Message], rest: Rest) -> Named:
    try:
        first, second = orjson.dumps(messages).decode(), orjson.dumps(rest).decode() if rest else ""
    except orjson.JSONEncodeError:  # a lone surrogate or a huge number; the space tells `parts_of`
        first, second = (
            json.dumps(each, ensure_ascii=False, separators=(",", ":"), default=str) for each in (messages, rest)
        )
        first, second = without_surrogates(first), without_surrogates(second) + " "
    return Named(f"{first}\n{second}" if second else first)
