"""From the YAML or JSON of a recipe to plain values, within the limits."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from tokenloom import limits
from tokenloom.errors import RecipeError
from tokenloom.sources.encoding import decode_file

_TOO_DEEP = f"is nested deeper than the limit of {limits.RECIPE_NESTING}"


class _Loader(yaml.CSafeLoader):
    """YAML without its surprises: a repeated key is an error, and `010`, `1.10` and dates stay as written."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if node.flow_style and re.fullmatch(r"\d+[kMB]?", key.value):  # as from {tokens: 1,500,000}
                    problem = "inside {braces} a comma ends the value; write a count as 1500000 or 1.5M"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f'"{key.value}" is given twice', problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


for _tag in ("int", "float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda loader, node: node.value)


def parse_file(path: Path, label: str) -> dict[str, Any]:
    try:
        if path.stat().st_size > limits.RECIPE_BYTES:
            raise ValueError(f"it is over the limit of {limits.RECIPE_BYTES >> 20} MiB; is it a data file?")
        text = decode_file(path.read_bytes())
        if path.suffix.lower() == ".json":
            fields = json.loads(text, object_pairs_hook=_unique_keys)
        else:
            fields = parse_yaml(text)
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # libyaml scans ahead, and so meets its own limit first
            raise RecipeError(f"{label} {_TOO_DEEP}") from None
        line = f" line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise RecipeError(f"{label}{line} is not valid YAML: {error.problem}{_hint(error, text)}") from None
    except json.JSONDecodeError as error:
        raise RecipeError(
            f"{label} line {error.lineno} is not JSON: {error.msg} (JSON has no comments or trailing commas; YAML does)"
        ) from None
    except RecursionError:
        raise RecipeError(f"{label} {_TOO_DEEP}") from None
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise RecipeError(f"{label} cannot be read as a recipe: {error}") from None
    if not isinstance(fields, dict):
        raise RecipeError(f"{label} should be a mapping with name, tokenizer and sources")
    fields.pop("$schema", None)
    return fields


def _hint(error: yaml.MarkedYAMLError, text: str) -> str:
    """The causes that an editor does not show."""
    mark = error.problem_mark
    line = [*text.splitlines(), "", ""][mark.line] if mark else ""
    if re.match(r"[ -]*\t", line):
        return " (indent with spaces, not tabs)"
    if mark and "cannot start" in str(error.problem):  # libyaml does not say which
        return f" ({line[mark.column : mark.column + 1]!r}: remove it, or put the value in quotes)"
    if (at := text.find("\xa0")) >= 0:
        return f" (line {len(text[: at + 1].splitlines())} has a no-break space: type a plain one)"
    return ""


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if key in fields:
            raise ValueError(f'"{key}" is given twice')
        fields[key] = value
    return fields


def parse_yaml(text: str) -> Any:
    # Aliases are measured on the events, because merge keys would expand while the values are being built.
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    total = 0
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, total))
            sizes[event.anchor] = limits.RECIPE_VALUES  # an alias inside its own anchor has no end
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = total - before
        total += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if total > limits.RECIPE_VALUES:
            raise ValueError(f"with its aliases expanded it is over the limit of {limits.RECIPE_VALUES:,} values")
        if len(opened) > limits.RECIPE_NESTING:
            raise RecursionError
    return _unshared(yaml.load(text, _Loader))


def _unshared(value: Any) -> Any:
    """A copy in which an override of one alias leaves the others alone."""
    if isinstance(value, dict):
        return {key: _unshared(item) for key, item in value.items()}
    return [_unshared(item) for item in value] if isinstance(value, list) else value
