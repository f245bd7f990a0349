"""From a row to a conversation: its messages, its system prompt and tools, and which answer is trained on."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ParamSpec

from tokenloom.hashing import Named
from tokenloom.messages import ALIASES, THOUGHT_KEYS, Optional, Record, Rest, UnreadableError, inline_thought, stored
from tokenloom.sources.messages import Turn, listed, parsed, turns_of
from tokenloom.sources.slices import BadRow
from tokenloom.storage.reasons import Reason

Read = Named | Reason | BadRow
_Arguments = ParamSpec("_Arguments")


def _or_bad_row(read: Callable[_Arguments, Read]) -> Callable[_Arguments, Read]:
    @wraps(read)
    def guarded(*arguments: _Arguments.args, **named: _Arguments.kwargs) -> Read:
        try:
            return read(*arguments, **named)
        except UnreadableError as error:
            return BadRow(str(error))
        except RecursionError:
            return BadRow("has messages that are nested too deeply")

    return guarded


@_or_bad_row
def of_messages(value: Any, row: Record, leave_out: Sequence[Optional] = (), rejected: Any = None) -> Read:
    """The conversation in a list of messages.

    `rejected` is the whole of another conversation, or only another last answer.
    """
    turns = turns_of(listed(value, "messages"))
    if not turns:
        return Reason.BLANK
    if not row and not leave_out and rejected is None and not any(turn.is_context for turn in turns):
        return stored([turn.record for turn in turns], Rest())  # as most rows are
    if rejected is None:
        return _conversation(_opened(turns, row), [], row, leave_out, has_prompt=False)
    other = _answer(rejected, "the rejected answer")
    shared = len(turns) - 1 if other[0].record["role"] == "assistant" else _shared(turns[:-1], other)
    return _conversation(_opened(turns[:shared], row), turns[shared:], row, leave_out, _after(turns[:shared], other))


@_or_bad_row
def of_pair(
    prompt: Any,
    completion: Any,
    row: Record,
    leave_out: Sequence[Optional] = (),
    rejected: Any = None,
    *,
    as_chat: bool,
) -> Read:
    """The conversation of a prompt and its completion, each of which is a text or messages."""
    if _is_text(prompt) and _is_text(completion):
        if not completion.strip():
            return BadRow("has nothing to train on: its completion is empty") if prompt.strip() else Reason.BLANK
        if not as_chat:
            return _plain_pair(prompt, completion, row, leave_out, rejected)
    answer = _answer(completion, "a completion")
    if not _is_text(prompt):
        asked = turns_of(listed(prompt, "a prompt"))
    elif any(turn.record["role"] == "user" and turn.record["content"].strip() == prompt.strip() for turn in answer):
        asked = answer[:-1]  # the completion is the whole conversation
    else:
        asked = [*_history(row), Turn({"role": "user", "content": prompt})]
    other = None if rejected is None else _after(asked, _answer(rejected, "the rejected answer"))
    return _conversation(_opened(asked, row), _after(asked, answer), row, leave_out, other)


def is_conversation(value: Any) -> bool:
    try:
        return bool(turns_of(listed(value, "")))
    except (UnreadableError, RecursionError):
        return False


def _is_text(value: Any) -> bool:
    """Whether a value is plain text.

    Messages may come as JSON text, and those with a fault must not pass for an answer's words.
    """
    if not isinstance(value, str):
        return False
    try:
        items = listed(value, "") if value.lstrip().startswith("[") else []
    except UnreadableError:
        return True
    shapes = ({"role", "content"}, {"role", "tool_calls"}, {"from", "value"})
    return not items or not all(
        isinstance(item, dict) and any(keys <= item.keys() for keys in shapes) for item in items
    )


def _answer(value: Any, what: str) -> list[Turn]:
    if _is_text(value):
        return [Turn({"role": "assistant", "content": value})]
    if turns := turns_of([value] if isinstance(value, dict) else listed(value, what)):
        return turns
    raise UnreadableError(f"has no message for {what}")


def _shared(first: list[Turn], second: list[Turn]) -> int:
    differing = (number for number, (one, other) in enumerate(zip(first, second, strict=False)) if one != other)
    return next(differing, min(len(first), len(second)))


def _after(prompt: list[Turn], answer: list[Turn]) -> list[Turn]:
    """An answer without its prompt, which it may repeat."""
    return answer[len(prompt) :] if answer[: len(prompt)] == prompt else answer


def _system(row: Record) -> str:
    """A row's system prompt, if it has one.

    ShareGPT, Alpaca and OpenOrca keep the system's message in a field of its own, and Anthropic has it in parts.
    """
    system = row.get("system") or row.get("system_prompt")
    if isinstance(system, list) and all(isinstance(part, dict) and "text" in part for part in system):
        system = turns_of([{"role": "system", "content": system}])[0].record["content"]
    return system if isinstance(system, str) and system.strip() else ""


def _opened(turns: list[Turn], row: Record) -> list[Turn]:
    system = _system(row)
    if not system or (turns and _is_system(turns[0].record)):
        return turns
    return [Turn({"role": "system", "content": system}), *turns]


def _exchanges(row: Record) -> list[list[str]]:
    """The earlier exchanges in Alpaca's `history`. Any other value is a field that only shares the name."""
    history = row.get("history")
    if not isinstance(history, list) and not str(history).startswith("[["):
        return []
    exchanges = listed(history, "history")
    if not all(isinstance(each, list) and list(map(type, each)) == [str, str] for each in exchanges):
        raise UnreadableError("has a history that is not a list of pairs of texts")
    return exchanges


def _history(row: Record) -> list[Turn]:
    exchanges = _exchanges(row)
    roles = ("user", "assistant")
    return [Turn({"role": role, "content": text}) for each in exchanges for role, text in zip(roles, each, strict=True)]


def _plain_pair(prompt: str, completion: str, row: Record, leave_out: Sequence[Optional], rejected: Any) -> Named:
    if _exchanges(row):
        raise UnreadableError("has a history, which only a chat can hold: set as_chat: true")
    records = [{"role": "user", "content": prompt}, {"role": "assistant", "content": completion}]
    rest = Rest(pair=True)
    if _system(row).strip() not in prompt:
        if "system" not in leave_out:
            ways_out = "set as_chat: true, or put its field first in prompt_field, or set leave_out: [system]"
            raise UnreadableError(f"has a system prompt that a plain pair leaves out: {ways_out}")
        rest["left_out"] = ["system"]
    if rejected is not None:
        if not _is_text(rejected):
            raise UnreadableError("has a rejected answer that is not text, as the chosen one is: set as_chat: true")
        rest |= Rest(prompt=1, rejected=[{"role": "assistant", "content": rejected}])
    if "reasoning" in leave_out:
        _drop_thoughts(records, rest)
    return stored(records, rest)


def _conversation(
    prompt: list[Turn],
    answer: list[Turn],
    row: Record,
    leave_out: Sequence[Optional],
    rejected: list[Turn] | None = None,
    *,
    has_prompt: bool = True,
) -> Read:
    """The stored form of a prompt and its answer. Only the answer is trained on, if the row sets a prompt apart."""
    for key in ("images", "videos", "audios"):
        if isinstance(row.get(key), list) and row[key]:
            raise UnreadableError(f"has {key}, which are not text")
    rest = Rest()
    if "system" in leave_out and any(_is_system(turn.record) for turn in prompt):
        prompt = [turn for turn in prompt if not _is_system(turn.record)]
        rest["left_out"] = ["system"]
    turns = [*prompt, *answer]
    if not turns:
        return Reason.BLANK
    records = [turn.record for turn in turns]
    context = len(prompt) if has_prompt else 0
    if untrained := [number for number, turn in enumerate(turns) if number < context or turn.is_context]:
        rest["untrained"] = untrained
    if rejected is not None:
        rest |= Rest(prompt=len(prompt), rejected=[turn.record for turn in rejected])
    _add_settings(row, rest)
    _drop_tools_and_thoughts(records, rest, leave_out)
    return stored(records, rest)


def leaving_out(records: list[Record], rest: Rest, leave_out: Sequence[Optional]) -> list[Record]:
    """The messages of a conversation that was read before, less some parts. `rest` is changed to match."""
    kept = [number for number, record in enumerate(records) if not ("system" in leave_out and _is_system(record))]
    if len(kept) < len(records):
        rest.setdefault("left_out", []).append("system")
        if "untrained" in rest:
            rest["untrained"] = [new for new, old in enumerate(kept) if old in rest["untrained"]]
        if "prompt" in rest:
            rest["prompt"] = sum(old < rest["prompt"] for old in kept)
    records = [records[number] for number in kept]
    _drop_tools_and_thoughts(records, rest, leave_out)
    return records


def _drop_tools_and_thoughts(records: list[Record], rest: Rest, leave_out: Sequence[Optional]) -> None:
    if "tools" in leave_out and rest.pop("tools", []):
        rest.setdefault("left_out", []).append("tools")
    if "reasoning" in leave_out:
        _drop_thoughts(records, rest)


def _add_settings(row: Record, rest: Rest) -> None:
    """What the row gives the template beside its messages."""
    options = parsed(row.get("chat_template_kwargs") or {}, "has chat_template_kwargs that are not JSON")
    if not isinstance(options, dict):
        raise UnreadableError("has chat_template_kwargs that are not an object")
    options = {name: value for name, value in sorted(options.items()) if value is not None}
    tools = _objects(row.get("tools") or options.pop("tools", None), "tools")
    functions = _objects(row.get("functions"), "functions")
    offered = [tool.get("function", tool) if isinstance(tool, dict) else tool for tool in tools]
    further = [{"type": "function", "function": function} for function in functions if function not in offered]
    if tools := [*tools, *further]:
        rest["tools"] = tools
    if options:
        rest["options"] = options


def _objects(value: Any, what: str) -> list[Any]:
    return [parsed(each, f"has {what} that are not JSON") for each in listed(value or [], what)]


def _is_system(record: Record) -> bool:
    return ALIASES.get(record["role"], record["role"]) == "system"


def _drop_thoughts(records: list[Record], rest: Rest) -> None:
    dropped = []
    for record in [*records, *rest.get("rejected", ())]:
        dropped += [record.pop(key) for key in THOUGHT_KEYS if key in record]
        if record["role"] == "assistant" and (thought := inline_thought(record.get("content", ""))):
            record["content"] = record["content"][thought.end() :]
            dropped.append(thought[1].strip())
    if any(dropped):
        rest.setdefault("left_out", []).append("reasoning")
