"""Chat templates: where a tokenizer keeps its own, and the sandbox that renders one as transformers does."""

import json
import os
from collections.abc import Callable
from contextlib import nullcontext, suppress
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn, NotRequired, TypedDict

from jinja2 import TemplateError, TemplateSyntaxError, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.runtime import LoopContext

from tokenloom import limits
from tokenloom.decoding import decode_file
from tokenloom.errors import TokenizerError, suggestion
from tokenloom.tokenizing.allowance import BoundedSandbox
from tokenloom.tokenizing.resolve import CONFIG, Definition, text_of

OPEN, CLOSE = "\ufdd0", "\ufdd1"  # Unicode keeps these for a program's own use
NO_TEMPLATE = (
    "the tokenizer has no chat template: name a chat model, or set tokenizer: {name: ..., chat_template: FILE}"
)
_TOKENS = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
_OF_A_DICT = frozenset(dir(dict))
_PLACES_IN_A_LOOP = frozenset(["first", "last", "index", "index0", "length"])


class Templates(TypedDict):
    """All that decides how a conversation is rendered."""

    sources: dict[str, str]  # `default`, and perhaps `tool_use` for conversations with tools; or none
    tokens: dict[str, str]  # such as eos_token
    date: str | None
    options: NotRequired[dict[str, Any]]  # such as enable_thinking


def find_templates(definition: Definition, path: str | None, date: str | None, folder: str) -> Templates:
    beside, find = definition.beside or (lambda name: {}), definition.find or (lambda name: None)
    config = beside(CONFIG)
    named = config if "added_tokens_decoder" in config else config | beside("special_tokens_map.json")
    tokens = {name: text for name in _TOKENS if isinstance(text := text_of(named.get(name)), str)}
    sources = {"default": _read(os.path.join(folder, os.path.expanduser(path)))} if path else _own(config, find)
    for source in sources.values():
        compile_template(source, date, marks=False)
    return Templates(sources=sources, tokens=tokens, date=date)


def with_options(templates: Templates, options: dict[str, Any]) -> Templates:
    """One that the template never reads is refused, since a misspelt one would change nothing."""
    environment = _Sandbox(extensions=[_Generation, "jinja2.ext.loopcontrols"])
    environment.extend(marks=False)
    trees = [environment.parse(source) for source in templates["sources"].values() if options]
    read = {name.name for tree in trees for name in tree.find_all(nodes.Name)}
    for name in options:
        if name in ("messages", "tools", "add_generation_prompt"):
            raise TokenizerError(f"chat_options cannot set {name}, which comes from each row")
        if name not in read:
            raise TokenizerError(
                f'chat_options has "{name}", which the chat template never reads{suggestion(name, read)}'
            )
    return templates | {"options": options} if options else templates


def _own(config: dict[str, Any], find: Callable[[str], str | None]) -> dict[str, str]:
    """Files beside the tokenizer win over its configuration, as in transformers."""
    named = config.get("chat_template") or {}
    offline = named and os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "true", "yes", "on")
    with suppress(TokenizerError) if offline else nullcontext():
        if (default := find("chat_template.jinja")) and os.path.isfile(default):
            files = {"default": default, "tool_use": find("additional_chat_templates/tool_use.jinja")}
            return {name: _read(file) for name, file in files.items() if file and os.path.isfile(file)}
    named = {each["name"]: each["template"] for each in named} if isinstance(named, list) else named
    named = {"default": named} if isinstance(named, str) else named
    return {name: named[name] for name in ("default", "tool_use") if name in named}


def _read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(limits.RECIPE_BYTES + 1)
        if len(data) > limits.RECIPE_BYTES:
            raise ValueError(f"it is over the limit of {limits.RECIPE_BYTES >> 20} MiB")
        return decode_file(data).replace("\r\n", "\n")
    except (OSError, ValueError) as error:
        raise TokenizerError(f"cannot read the chat template {path}: {error}") from None


class _Generation(Extension):
    """`{% generation %}`, with which a template says what the assistant writes."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        if self.environment.marks:  # type: ignore[attr-defined]
            body = [nodes.Output([nodes.TemplateData(OPEN)]), *body, nodes.Output([nodes.TemplateData(CLOSE)])]
        return nodes.Scope(body).set_lineno(line)


class _Sandbox(BoundedSandbox):
    """Its verdict on an attribute goes by the object's type, and working it out takes most of a template's time."""

    @cached_property
    def _verdicts(self) -> dict[tuple[type, str], bool]:
        return {}

    def getattr(self, obj: Any, attribute: str) -> Any:
        """`message.role` and `loop.first` need no verdict."""
        if type(obj) is dict and attribute not in _OF_A_DICT:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        if type(obj) is LoopContext and attribute in _PLACES_IN_A_LOOP:
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        if (key := (type(obj), attr)) not in self._verdicts:
            self._verdicts[key] = super().is_safe_attribute(obj, attr, value)
        return self._verdicts[key]


def _reject(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """Jinja's own would escape it for HTML, and sort its keys."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def compile_template(source: str, date: str | None, *, marks: bool) -> Callable[[dict[str, Any]], str]:
    """With `marks`, OPEN and CLOSE stand around each `generation` block."""
    extensions: list[Any] = [_Generation, "jinja2.ext.loopcontrols"]
    environment = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=extensions)
    environment.extend(marks=marks)
    environment.filters["tojson"] = _to_json
    del environment.filters["random"], environment.globals["lipsum"]
    environment.globals["dict"] = lambda *pairs, **named: dict(*pairs, **named)  # the class has methods that change one
    environment.globals["raise_exception"] = _reject
    if date:
        environment.globals["strftime_now"] = lambda form: datetime.fromisoformat(date).strftime(form)
    try:
        return environment.bounded(source)
    except TemplateSyntaxError as error:
        raise TokenizerError(f"the chat template's line {error.lineno} is not valid Jinja: {error.message}") from None
