"""Writes the tables of recipe keys and of commands into their pages, from the code: `make docs`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from typer.main import get_command

from tokenloom.cli.app import app
from tokenloom.recipe.model import Holdout, NearDedupe, Recipe, Source, Tokenizer, TopUp
from tokenloom.recipe.source import Benchmark, Score

_MODELS: dict[str, type[BaseModel]] = {
    "The recipe's keys": Recipe,
    "Keys of a source or a reserve": Source,
    "Keys of a score": Score,
    "Keys of `tokenizer`": Tokenizer,
    "Keys of `holdout`": Holdout,
    "Keys of `near_dedupe`": NearDedupe,
    "Keys of a benchmark in `decontaminate`": Benchmark,
    "Keys of `top_up`": TopUp,
}


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _plain(text: str) -> str:
    return re.sub(r"([|<*_])", r"\\\1", text)


def _key(name: str, field: FieldInfo) -> str:
    unset = field.default in (None, "", [], {}) or isinstance(field.default, BaseModel)
    default = "required" if field.is_required() else "" if unset else f"`{str(field.default).lower()}`"
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    listed = f" One of {', '.join(f'`{each}`' for each in choices)}." if choices else ""
    return _row(f"`{name}`", default, _plain(field.description or "") + listed)


def keys() -> Iterator[str]:
    for title, model in _MODELS.items():
        as_in_a_source = set(Source.model_fields) - {"name", "split", "split_on"} if model is Benchmark else set()
        rows = [_key(name, field) for name, field in model.model_fields.items() if name not in as_in_a_source]
        yield "\n".join([f"## {title}\n", _row("Key", "Default", "Meaning"), "|---|---|---|", *rows])
        if shared := [f"`{name}`" for name in model.model_fields if name in as_in_a_source]:
            yield f"It also has these keys of a source: {', '.join(shared)}."


def _argument(argument: Any) -> str:
    return argument.metavar if argument.required or "[" in argument.metavar else f"[{argument.metavar}]"


def _default(value: object) -> str:
    return "" if value is None or value is False or value == "" else f"`{value}`"


def commands() -> Iterator[str]:
    group: Any = get_command(app)
    for name, command in group.commands.items():
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        options = [each for each in command.params if each not in arguments and each.name not in ("store", "as_json")]
        usage = " ".join(["tokenloom", name, *map(_argument, arguments)])
        yield f"### {name}\n\n`{usage}`: {_plain(command.help)}"
        if options:
            rows = [
                _row(", ".join(f"`{flag}`" for flag in each.opts), _default(each.default), _plain(each.help))
                for each in options
            ]
            yield "\n".join([_row("Option", "Default", "Meaning"), "|---|---|---|", *rows])


def pages() -> dict[Path, str]:
    """Each page as it should be."""
    found = {}
    for name, blocks in (("recipes", keys()), ("commands", commands())):
        path = Path(__file__).with_name(f"{name}.md")
        before, _, after = re.split("(?s)(?<=<!-- generated -->)(.*)(?=<!-- end -->)", path.read_text(encoding="utf-8"))
        found[path] = "\n\n".join([before, *blocks, after])
    return found


if __name__ == "__main__":
    for page, text in pages().items():
        page.write_text(text, encoding="utf-8")
