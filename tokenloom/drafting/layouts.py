"""The layouts in which tuning data is published, known by their fields' names and by what those hold.

A row is drafted whole or not at all, since an answer without its question builds without any error.
"""

import re
from typing import Any

from tokenloom.drafting.survey import Field, Kind, Options, Survey, is_json, most
from tokenloom.errors import SourceError
from tokenloom.messages import ALIASES, ROLES, UnreadableError
from tokenloom.sources.messages import listed, turns_of

_CONVERSATIONS = ("messages", "conversations", "conversation", "chat", "dialog", "dialogue", "turns", "segments")
_QUESTIONS = ("instruction", "prompt", "question", "problem")  # whatever stands beside these is part of an example
_PROMPTS = (*_QUESTIONS, "query", "myquestion", "message_1", "input", "inputs", "user", "human", "context")
_CONTEXTS = ("input", "context", "passage", "article")
_ANSWERS = ("completion", "output", "response", "solution", "answer", "myanswer", "message_2", "assistant")
_TARGETS = ("target", "targets", "outputs")  # which are as often a class's number
_CHOSEN = ("chosen", "chosen_response", "response_chosen", "preferred_output", "response_j")
_REJECTED = (
    "rejected",
    "rejected_response",
    "rejected_messages",
    "response_rejected",
    "non_preferred_output",
    "response_k",
)
_VERDICTS = ("label", "kto_tag", "is_correct", "correct")
_SYSTEMS = ("system", "system_prompt", "system_message", "system_instruction")
_TOOLS = ("tools", "functions")
_MEDIA = ("image", "images", "video", "videos", "audio", "audios")
# Without these a prompt cannot be answered, or its answer is not the final one.
_PARTS = ("choices", "choices.text", "options", "option_a", "opa", "endings", "chat_history", "corrected")
_ANSWERING: tuple[Kind, ...] = ("text", "number", "message", "messages")
_LETTER = re.compile("[A-J]")
_SIDES = ("prompt", "chosen", "rejected", "completion", "response")
_MASKS = {"labels": -100, "assistant_masks": 0, "completion_mask": 0, "loss_mask": 0}  # each with its value for "off"

_AS_MESSAGES = "the rows are conversations: the tokenizer needs a chat template; check it with tokenloom peek"
_RUNS_ON = "the rows are pairs, which are joined as they are; as_chat: true would make chats of them"


class PartialRowError(SourceError):
    """No keys take the whole of a row. It is given the end of a sentence about the rows."""

    def __init__(self, fault: str, other_way: str = "") -> None:
        way_out = "write a transform that returns a row's messages or its text"
        super().__init__(f"{fault}: {way_out}" + (f", or {other_way}" if other_way else ""))


def example_options(survey: Survey) -> Options:
    """The keys that take a whole example, or none if the rows are not tuning data."""
    options = _conversation(survey) or _text_pair(survey)
    if not options:
        return {}
    if rejected := survey.usual(_REJECTED, *_ANSWERING):
        options["rejected_field"] = rejected[0].name, "it stays with its row, and is not trained on"
    if verdicts := list(filter(_is_verdict, survey.named(_VERDICTS))):
        name = verdicts[0].name
        condition = f"{name} = true" if len(verdicts[0].filled) == len(survey.rows) else f"coalesce({name}, true)"
        options["where"] = condition, "the other rows are examples of bad answers"
    return options


def is_chat(survey: Survey, options: Options) -> bool:
    """Whether these keys need a chat template."""
    prompts = _fields_of(survey, options, "prompt_field")
    return "messages_field" in options or "as_chat" in options or any(each.kind == "messages" for each in prompts)


def without_template(survey: Survey, options: Options) -> Options:
    """A chat's keys as those of a plain pair, if that can hold all of it. Else they stay as they are."""
    systems = [field for field in survey.named(_SYSTEMS) if field.filled]
    has_gaps = any(len(field.values) < len(survey.rows) for field in systems)
    has_more = any(field.filled for field in survey.named((*_TOOLS, "history")))
    has_messages = any(each.kind.startswith("message") for each in _fields_of(survey, options, "completion_field"))
    if "as_chat" not in options or has_gaps or has_more or has_messages:
        return options
    prompts = [*systems, *_fields_of(survey, options, "prompt_field")]
    why = "joined to its answer with nothing between, since the tokenizer has no chat template"
    kept = {key: option for key, option in options.items() if key != "as_chat"}
    return kept | {"prompt_field": (_names(prompts), why)}


def refuse_parts_left(survey: Survey, used: list[str]) -> None:
    """Refuse an example that has a part beyond the fields that its keys read."""
    taken = [field for field in survey.fields if field.name in used]
    beside = [f"{name.rpartition('.')[0]}.{part}" for name in used if "." in name for part in (*_SYSTEMS, *_TOOLS)]
    has_messages = any(field.kind == "messages" and field.name != "history" for field in taken)
    parts = (*_MEDIA, *_CHOSEN, *_SYSTEMS, *_TOOLS, *beside, *(() if has_messages else (*_PARTS, "history")))
    for field in survey.named(parts):
        if field.name.partition(".")[0] in used or field.kind in ("empty", "truth"):
            continue
        if field.name.lower() in _MEDIA:
            raise PartialRowError(f'have "{field.name}", which is not text', "keep the rows without it, with where")
        if not any(map(field.is_within, taken)):
            raise PartialRowError(f'have "{field.name}", which is part of the example, and which no key reads')


def refuse_half(survey: Survey, text: Field | None) -> None:
    """Refuse rows with no known layout, if this field alone would be only half of each."""
    for role in survey.usual(("role", "from"), "text"):
        if role.mostly(lambda value: str(value).lower() in (*ROLES, *ALIASES, "human", "gpt")):
            raise PartialRowError(
                f'are single messages, whose speaker is in "{role.name}"; with a whole conversation in each row, '
                "as in OASST's files of trees, they can be read"
            )
    if survey.usual(["prompt.replies"], "other"):
        raise PartialRowError("are trees of replies, of which a document can hold one path")
    for answer in survey.usual(_CHOSEN, "text") if survey.named(_REJECTED) else ():
        raise PartialRowError(
            f'have "{answer.name}" and a rejected answer as plain texts, which do not show where the prompt ends',
            f"set text_field: {answer.name} to train on all of it",
        )
    if text and text.has_a_texts_name:
        return
    for field in survey.usual(_CONVERSATIONS, "other"):
        raise PartialRowError(f'have "{field.name}", which cannot be read as messages ({_fault_in(field)})')
    for field in survey.named((*_QUESTIONS, "query", *_SYSTEMS, *_TOOLS)):
        is_a_setting = field.name.lower() in _TOOLS and field.kind == "text" and not field.mostly(is_json)
        is_telling = field.is_prose or field.kind in ("message", "other") or field.name.lower() in _TOOLS
        is_a_search = field.name.lower() == "query" and field is not text
        if is_telling and survey.is_usual(field) and not is_a_setting and not is_a_search:
            raise _unanswered(survey, field)


def ids_options(survey: Survey) -> Options:
    """The keys for rows that are already tokenized, or none."""
    lists = [field for field in survey.fields if field.kind == "ids" and field.name not in _MASKS]
    if not lists:
        return {}
    ids = max(lists, key=lambda field: (field.name == "input_ids", _variety(field)))
    options: Options = {"ids_field": (ids.name, "the rows are token ids: name the tokenizer that made them")}
    masks = [field for field in survey.named(_MASKS) if _leaves_out_ids(field, ids)]
    if len(masks) > 1 and masks[0].name != "labels":
        names = " and ".join(f'"{mask.name}"' for mask in masks)
        raise PartialRowError(f"have the masks {names}", "set one as labels_field")
    if masks:
        options["labels_field"] = masks[0].name, "it says which ids are trained on"
    return options


def refuse_half_of_the_ids(survey: Survey, name: str) -> None:
    sides = [field.name for field in survey.fields if field.kind == "ids" and field.name.startswith(_SIDES)]
    if name in sides:
        raise PartialRowError(f"have the parts of an example as separate lists of ids ({', '.join(sides)})")


def _conversation(survey: Survey) -> Options:
    """The keys for rows in which the prompt, the answer or both are messages."""
    found = [field for field in survey.fields if field.kind == "messages" and survey.is_usual(field)]
    found = [field for field in found if field.name.lower() not in (*_REJECTED, "history", "chat_history")]
    answer = _answer(survey)
    prompts = [field for field in found if field is not answer and _is_prompt(field, has_answer=bool(answer))]
    wholes = [field for field in found if field not in prompts and most("user" in each for each in field.speakers)]
    usual = [field for field in survey.named(_CONVERSATIONS) if field in found and field not in prompts]
    if usual and not _chosen(survey):
        return {"messages_field": (usual[0].name, _AS_MESSAGES)}
    if answer and prompts:
        return _pair([prompts[0]], answer, "the prompt is messages: the tokenizer needs a chat template")
    if answer and answer in wholes:
        return {"messages_field": (answer.name, _AS_MESSAGES)}
    if answer and _prompts(survey, answer):
        return {}
    others = wholes or [field for field in found if field not in prompts]
    if len(others) > 1:
        names = " and ".join(field.name for field in others[:8])
        raise PartialRowError(f"have conversations in {names}", "set one as messages_field")
    if prompts and not wholes and others:
        return _pair(prompts[:1], others[0], _AS_MESSAGES)
    if prompts and not others and not survey.usual(["text"], "text"):  # which would be a text that the prompt made
        raise _unanswered(survey, prompts[0])
    return {"messages_field": (others[0].name, _AS_MESSAGES)} if others else {}


def _text_pair(survey: Survey) -> Options:
    answer = _answer(survey) or _only_other_prose(survey)
    prompts = _prompts(survey, answer) if answer else []
    if not answer or not prompts or not _is_example(survey, prompts[0], answer):
        return {}
    if any(field.filled for field in survey.named(_TOOLS)) and answer.mostly(is_json):
        raise PartialRowError(f'have tool calls as JSON in "{answer.name}", which only a message can hold as calls')
    if answer.mostly(lambda value: _LETTER.fullmatch(str(value))) and not any(map(_lists_choices, prompts)):
        raise PartialRowError(f'have the letter of a choice in "{answer.name}", and the choices are not in the prompt')
    prompts += [field for field in survey.usual(["text"], "text") if not prompts[0].is_within(field)]
    has_more = any(field.filled for field in survey.named((*_SYSTEMS, *_TOOLS, "history")))
    if _runs_on(prompts[0], answer) and not has_more:
        return _pair(prompts, answer, _RUNS_ON)
    options = _pair(prompts, answer, "the user's message")
    return options | {"as_chat": (True, "under the tokenizer's chat template; check it with tokenloom peek")}


def _pair(prompts: list[Field], answer: Field, why: str) -> Options:
    return {"prompt_field": (_names(prompts), why), "completion_field": (answer.name, "only this is trained on")}


def _names(fields: list[Field]) -> str | list[str]:
    return [field.name for field in fields] if len(fields) > 1 else fields[0].name


def _fields_of(survey: Survey, options: Options, key: str) -> list[Field]:
    names = options[key][0] if key in options else []
    by_name = {field.name: field for field in survey.fields}
    return [by_name[name] for name in ([names] if isinstance(names, str) else names)]


def _chosen(survey: Survey) -> list[Field]:
    """The fields with a chosen answer. Some files give that name to a prompt."""
    found = survey.usual(_CHOSEN, *_ANSWERING)
    return [
        field for field in found if field.kind != "messages" or most("assistant" in each for each in field.speakers)
    ]


def _answer(survey: Survey) -> Field | None:
    """The field with the answer. Of a worked solution and its final number, it is the solution."""
    if chosen := _chosen(survey):
        return chosen[0]
    answers = survey.usual(_ANSWERS, *_ANSWERING) or survey.usual(_TARGETS, "text")
    if answers and answers[0].name.lower() in ("solution", "answer"):
        return max(answers, key=lambda field: field.characters)
    return answers[0] if answers else None


def _only_other_prose(survey: Survey) -> Field | None:
    """An answer with a name of its own, such as the `story` for a `prompt`."""
    if not any(field.is_prose for field in survey.usual(_QUESTIONS, "text")):
        return None
    known = (*_PROMPTS, *_CONTEXTS, *_SYSTEMS, *_TOOLS, *_PARTS, *_REJECTED, "history")
    others = [field for field in survey.fields if field.is_prose and field.name.lower() not in known]
    if len(others) != 1 or survey.named((*_ANSWERS, "answers", "answers.text")):
        return None
    is_a_document = others[0].has_a_texts_name and others[0].name != "code"
    return others[0] if survey.is_usual(others[0]) and not is_a_document else None


def _prompts(survey: Survey, answer: Field) -> list[Field]:
    """The texts that ask for this answer: the main one, and then those that add to it."""
    asking = [field for field in survey.usual(_PROMPTS, "text") if field is not answer]
    if not asking:
        return []
    prompts = asking[:1]
    for field in survey.named((*_QUESTIONS, "query", *_CONTEXTS)):
        is_repeated = field.has_words and any(map(field.is_within, prompts))
        if field is not answer and field not in prompts and not is_repeated:
            prompts.append(field)
    return prompts


def _is_example(survey: Survey, prompt: Field, answer: Field) -> bool:
    """Whether the two are the row's substance, and not notes on another text or a program's settings."""
    has_other_prose = any(field.is_prose for field in survey.fields if field not in (prompt, answer))
    if survey.usual(["text", "content", "body"], "text"):
        return prompt.has_words and answer.kind != "number"
    if prompt.name.lower() in ("user", "human", "context"):  # which may be a person's name, or a label
        return prompt.has_words or answer.name.lower() == "assistant"
    if prompt.has_words or answer.has_words or answer.name.lower() in ("completion", *_CHOSEN):
        return True
    return len(survey.rows) > 1 and (prompt.name.lower() in _QUESTIONS or not has_other_prose)


def _runs_on(prompt: Field, answer: Field) -> bool:
    """Whether the answer is written to follow its prompt as it is, as in TRL's standard formats."""
    if prompt.name.lower() != "prompt" or answer.kind.startswith("message"):
        return False
    joints = (str(prompt.values.get(row, ""))[-1:] + str(text)[:1] for row, text in answer.filled.items())
    return answer.name.lower() == "completion" or most(any(map(str.isspace, joint)) for joint in joints)


def _is_prompt(field: Field, *, has_answer: bool) -> bool:
    """Whether its conversations wait for an answer. With none in the row, their own earlier ones are the substance."""
    if field.name.lower() == "prompt":
        return True
    if has_answer:
        return not most(each[-1] == "assistant" for each in field.speakers)
    return not most("assistant" in each for each in field.speakers)


def _lists_choices(prompt: Field) -> bool:
    return prompt.mostly(lambda value: re.search(r"\bB\b", str(value)))


def _is_verdict(field: Field) -> bool:
    words = {str(value).strip().lower() for value in field.filled.values()}
    return bool(words) and words <= {"true", "false", "1", "0"}


def _unanswered(survey: Survey, field: Field) -> PartialRowError:
    others = ", ".join(name[:40] for name in survey.unused([field.name])[:8])
    beside = f" (their other fields are {others})" if others else ""
    return PartialRowError(
        f'have "{field.name}", and no answer to it that is one text or a list of messages{beside}',
        "set text_field to train on one field alone",
    )


def _fault_in(field: Field) -> str:
    for value in field.filled.values():
        try:
            turns_of(listed(value, "messages"))
        except UnreadableError as error:
            return f"a row {error}"
    return "they are nested too deeply"


def _variety(field: Field) -> int:
    return sum(len(set(map(str, value))) for value in field.filled.values() if isinstance(value, list))


def _leaves_out_ids(mask: Field, ids: Field) -> bool:
    def does(flags: Any, row: int) -> bool:
        return isinstance(flags, list) and row in ids.filled and _MASKS[mask.name.lower()] in flags

    return any(does(flags, row) for row, flags in mask.filled.items())
