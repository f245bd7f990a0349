"""From a message in any published layout to a record with a role, content, a thought and calls."""

import json
from typing import Any, NamedTuple

from tokenloom.messages import ALIASES, THOUGHT_KEYS, Message, Record, UnreadableError

_ROLES = {
    **{role: role for role in ALIASES},
    **dict.fromkeys(["user", "human"], "user"),
    **dict.fromkeys(["assistant", "gpt", "chatgpt", "bing", "bard", "model"], "assistant"),
    **dict.fromkeys(["tool", "observation", "function_response"], "tool"),
    "system": "system",
}
_CALLS = ("function_call", "tool_call", "tool_use")  # as a role, or as the type of a part
_TEXTS = ("text", "input_text", "output_text", "refusal")
_RESULTS = ("tool_result", "tool_response")
# Each says whether a message is trained on, and the last whether it is not.
_FLAGS = (
    "weight",
    "train",
    "training",
    "trainable",
    "loss",
    "loss_weight",
    "loss_scale",
    "loss_mask",
    "step_loss_mask",
)
_OPPOSITE_FLAGS = ("masked", "mask")
_RANGES = ("train_detail", "training_detail")
_ANSWERS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


class Turn(NamedTuple):
    record: Record
    is_context: bool = False


def listed(value: Any, what: str) -> list[Any]:
    if isinstance(value, str | bytes):
        value = parsed(value, f"has text that is not a JSON list, for {what}") if value.strip() else []
    if not isinstance(value, list):
        raise UnreadableError(f"has {type(value).__name__}, not a list, for {what}")
    return value


def parsed(value: Any, fault: str) -> Any:
    """The value, or what it says if it is JSON text. A table often holds an object so."""
    try:
        return json.loads(value) if isinstance(value, str | bytes) else value
    except (ValueError, RecursionError):
        raise UnreadableError(fault) from None


def turns_of(messages: list[Any]) -> list[Turn]:
    turns: list[Turn] = []
    for number, given in enumerate(messages):
        plain = type(given) is dict and len(given) == 2 and type(given.get("content")) is str
        if plain and given.get("role") in ("user", "assistant", "system"):
            turns.append(Turn({"role": given["role"], "content": given["content"]}))
            continue
        try:
            _add(turns, given)
        except UnreadableError as error:
            raise UnreadableError(f"{error} in message {number}") from None
    return turns


def _add(turns: list[Turn], given: Any) -> None:
    role = isinstance(given, dict) and (given.get("role") or given.get("from"))
    if not isinstance(role, str):
        raise UnreadableError("needs role and content, or from and value, and has no role")
    role = role.strip()
    keys = {key: value for key, value in sorted(given.items()) if value is not None}  # a table gives each key to all
    is_call = role.lower() in _CALLS
    if not is_call and role.lower() not in _ROLES and "role" not in keys:
        raise UnreadableError(f"has the unknown speaker {role!r:.40}")
    records = [_calling(keys)] if is_call else _records(_ROLES.get(role.lower(), role), keys)
    for record in records:
        Message.of(record)  # so that a fault shows while its row is being read
        turn = Turn(record, record["role"] == "assistant" and _is_context(keys))
        if is_call and turns and turns[-1].record["role"] == "assistant" and turns[-1].is_context == turn.is_context:
            turns[-1].record.setdefault("tool_calls", []).extend(record["tool_calls"])  # one turn, in several messages
        else:
            turns.append(turn)


def _calling(keys: Record) -> Record:
    calls = _calls_in(keys.get("content", keys.get("value", "")))
    thought = {key: keys[key] for key in THOUGHT_KEYS if keys.get(key)}
    if thought:
        raise UnreadableError("has a thought beside a call's role, where only the assistant's own message takes one,")
    return {"role": "assistant", "content": "", "tool_calls": calls}


def _calls_in(value: Any) -> list[Record]:
    called = parsed(value, "has a tool call that is not JSON")
    calls = called if isinstance(called, list) else [called]
    return [call if _is_wrapped(call) else {"type": "function", "function": call} for call in calls]


def _is_wrapped(call: Any) -> bool:
    return isinstance(call, dict) and isinstance(call.get("function"), dict)


def _records(role: str, keys: Record) -> list[Record]:
    """The records of a message. There is one, unless its parts hold tools' results, each of which is a message."""
    others = {key: value for key, value in keys.items() if key not in ("role", "from", "content", "value", "weight")}
    content = keys.get("content", keys.get("value"))
    if content is None:
        content = others.pop("refusal", None)
    elif others.get("refusal"):
        raise UnreadableError("has both content and a refusal")
    calls = [
        parsed(call, "has a tool call that is not JSON") for call in listed(others.get("tool_calls", []), "tool_calls")
    ]
    if legacy := others.pop("function_call", None):
        calls += _calls_in(legacy)
    results: list[Record] = []
    if ALIASES.get(role, role) == "tool" and _is_data(content):
        content = json.dumps(content, ensure_ascii=False, default=str)
    elif isinstance(content, list | dict):
        parts = _Parts(content if isinstance(content, list) else [content])
        content, results = "".join(parts.texts), parts.results
        calls += parts.calls
        if parts.thoughts:
            others["reasoning_content"] = others.get("reasoning_content", "") + "".join(parts.thoughts)
    if calls:
        others["tool_calls"] = calls
    else:
        others.pop("tool_calls", None)
    if not (isinstance(content, str) or (content is None and calls)):
        raise UnreadableError("has no text")
    record = {"role": role} | ({} if content is None else {"content": content}) | dict(sorted(others.items()))
    return results if results and not Message.of(record).said() else [*results, record]


def _is_data(content: Any) -> bool:
    """Whether a tool's result is a value of its own, and neither text nor a list of parts."""
    if isinstance(content, list):
        return not all(isinstance(part, str) or _type_of(part) for part in content)
    return content is not None and not isinstance(content, str)


def _type_of(part: Any) -> str | None:
    if not isinstance(part, dict):
        return None
    kind = part.get("type") or ("text" if "text" in part else None)
    known = (*_TEXTS, *THOUGHT_KEYS, *_CALLS, *_RESULTS, "image", "image_url", "audio", "video")
    return kind if kind in known else None


class _Parts:
    """A message's content, given as a list."""

    def __init__(self, parts: list[Any]) -> None:
        self.texts: list[str] = []
        self.thoughts: list[str] = []
        self.calls: list[Record] = []
        self.results: list[Record] = []
        for part in parts:
            self._add({"type": "text", "text": part} if isinstance(part, str) else part)

    def _add(self, part: Any) -> None:
        kind = _type_of(part)
        value = kind and next(
            (part[key] for key in (kind, "text", "value", "content") if part.get(key) is not None), None
        )
        if kind in _TEXTS and isinstance(value, str):
            self.texts.append(value)
        elif kind in THOUGHT_KEYS and isinstance(value, str):
            self.thoughts.append(value)
        elif kind in _CALLS:
            self.calls += _calls_in(value) if value else [{key: part[key] for key in part if key != "type"}]
        elif kind in _RESULTS:
            call = part.get("tool_use_id") or part.get("tool_call_id")
            self.results += _records("tool", {"content": value or ""} | ({"tool_call_id": call} if call else {}))
        else:
            raise UnreadableError("has a part that is not text")


def _is_context(keys: Record) -> bool:
    content = keys.get("content")
    parts = [part for part in content if isinstance(part, dict)] if isinstance(content, list) else []
    whole = _verdicts(keys)
    verdicts = {verdict for part in parts for verdict in _verdicts(part) or whole or {True}} or whole
    if len(verdicts) > 1 or any(keys.get(key) for key in _RANGES):
        raise UnreadableError("has flags that train only a part, where a mask takes a message whole,")
    return verdicts == {False}


def _verdicts(keys: Record) -> set[bool]:
    """Whether it is trained on, by each flag that it has."""
    given = [key for key in (*_FLAGS, *_OPPOSITE_FLAGS) if keys.get(key) not in (None, "")]
    return {_is_on(key, keys[key]) == (key in _FLAGS) for key in given}


def _is_on(key: str, value: Any) -> bool:
    text = str(value).strip().lower()
    try:
        number = _ANSWERS[text] if text in _ANSWERS else float(text)
    except ValueError:
        number = -1.0
    if number not in (0, 1):
        raise UnreadableError(f"has {key}: {value!r:.40}, where a mask can only be on or off,")
    return bool(number)
