"""Finds a recipe, parses it within the limits, applies overrides and checks it, with errors that name the place."""

import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from tokenloom import limits
from tokenloom.decoding import decode_file
from tokenloom.errors import RecipeError, suggestion
from tokenloom.recipe.formats import FORMATS
from tokenloom.recipe.model import Recipe, Source, Tokenizer
from tokenloom.recipe.source import Benchmark
from tokenloom.redaction import redact

Model = TypeVar("Model", bound=BaseModel)
GivenRecipe = Recipe | dict[str, Any] | str | os.PathLike[str]

BUILT_IN = Path(__file__).parent / "built_in"
_PLAINER = {
    "Field required": "is missing",
    "Input should be a valid string": "should be one text, not empty or a list (put no, on or {braces} in quotes)",
    "Input should be a valid dictionary or instance of Source": "should have keys, as in {name: web, path: data/web}",
}
_LISTS = ("fresh_from", "path", "exclude", "config", "data_files", "quality", "keep_fields")
_SHORT_FORMS = {"tokenizer": "name", "holdout": "fraction"}
_DATA_SUFFIXES = {suffix for known in FORMATS.values() for suffix in known.suffixes.split()} - {".json"}

_TOO_DEEP = f"is nested deeper than the limit of {limits.RECIPE_NESTING}"


def built_in_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(BUILT_IN.glob("*.yaml"))}


def read_recipe(recipe: GivenRecipe, overrides: Sequence[str] = (), scale: float = 1) -> Recipe:
    """A checked recipe with an absolute `folder`, from a model, a dict, a file or a built-in name."""
    folder = Path.cwd()
    if isinstance(recipe, Recipe):
        label, fields = recipe.name, recipe.model_dump(exclude_unset=True)
    elif isinstance(recipe, dict):
        label, fields = "the recipe", _unshared(recipe)
    else:
        label, path = redact(os.fspath(recipe)), Path(recipe).expanduser()
        if path.is_file():
            folder = path.absolute().parent
        elif label in built_in_recipes():
            path = built_in_recipes()[label]
        elif os.path.isfile(f"{path}.yaml"):
            raise RecipeError(f'"{label}" is no recipe file (did you mean "{label}.yaml"?)')
        elif path.is_dir():
            raise RecipeError(f'"{label}" is a folder, not a recipe; `tokenloom init` writes one for its files')
        else:
            names = built_in_recipes()
            raise RecipeError(
                f'"{label}" is no recipe file and no built-in recipe{suggestion(label, names)}; '
                f"the built-in ones are {', '.join(names)}"
            )
        fields = _fields(path, label)
    keys = [override.partition("=")[0] for override in overrides]
    for key, override in zip(keys, overrides, strict=True):
        if key.rpartition(".")[2] in _LISTS and keys.count(key) > 1:  # the last would win, where all seem to count
            raise RecipeError(f"the override {key} is given twice; for several values, write '{key}=[a, b]'")
        _override(fields, override)
    checked = _validate(Recipe, fields, label)
    if scale != 1:
        fields = _scaled(checked.model_dump(exclude_unset=True), scale)
        checked = _validate(Recipe, fields if "name" in keys else _as_trial(fields), label)
    return checked.model_copy(update={"folder": os.path.abspath(folder / os.path.expanduser(checked.folder or ""))})


def _fields(path: Path, label: str) -> dict[str, Any]:
    try:
        return _parse_file(path, label)
    except RecipeError as error:
        if _DATA_SUFFIXES.isdisjoint(suffix.lower() for suffix in path.suffixes):
            raise
        raise RecipeError(f"{error}; if it is data, `tokenloom init` writes a recipe for it") from None


def _override(fields: dict[str, Any], override: str) -> None:
    key, equals, text = override.partition("=")
    if not equals or not key:
        raise RecipeError(
            f"the override {redact(override)} should be key=value, such as seed=1 or sources.web.tokens=5M"
        )
    *parents, last = key.split(".")
    if [*parents, last][0] not in Recipe.model_fields and last in Source.model_fields:
        raise RecipeError(f"the override {key}: a source's key is written as sources.NAME.{last}")
    place: Any = fields
    for part in parents:
        if isinstance(place, list):
            entries = {str(n): entry for n, entry in enumerate(place) if isinstance(entry, dict)}
            named = {str(entry.get("name")): entry for entry in entries.values()}
            if part not in entries | named:
                raise RecipeError(f'--set {key}: there is no "{part}", only {", ".join(named)}')
            place = (entries | named)[part]
            continue
        if part in _SHORT_FORMS and isinstance(place.get(part), str | int | float):
            place[part] = {_SHORT_FORMS[part]: place[part]}
        elif not isinstance(place.get(part), dict | list):
            place[part] = {}
        place = place[part]
    if not isinstance(place, dict):
        raise RecipeError(f"the override {key} names an entry of a list; add one of its keys, as in {key}.tokens")
    structured = last not in ("template", "document_start") and re.match(r"""[\[{"']|(null|true|false|)$""", text)
    if last == "where" and text not in ("", "null"):  # SQL has quotes of its own
        structured = None
    try:
        place[last] = _parse_yaml(text) if structured else text
    except (yaml.YAMLError, ValueError, RecursionError):
        raise RecipeError(f"the override {key}: the value is not valid YAML") from None


def _scaled(fields: dict[str, Any], scale: float) -> dict[str, Any]:
    if not 0 < scale < float("inf"):
        raise RecipeError(f"scale must be above 0, not {scale}")
    inner = [fields.get("top_up") or {}, fields.get("holdout", {}), *fields["sources"], *fields.get("reserves", [])]
    for place in [fields, *inner]:
        for key in ("tokens", "skip_docs", "fallback_below", "to", "below", "max_tokens"):
            if place.get(key):
                place[key] = max(round(place[key] * scale), 0 if key == "skip_docs" else 1)
    return fields


def _as_trial(fields: dict[str, Any]) -> dict[str, Any]:
    """The recipe under another name, so that a scaled build never becomes the latest version of the real one."""
    name = fields["name"]
    trial = fields | {"name": f"{name.removesuffix('-trial')}-trial"}
    if "fresh_from" in fields:  # the trial of an increment follows the real versions, even if there are none yet
        trial["fresh_from"] = [f"{name}@*" if ref in (name, f"{name}@latest") else ref for ref in fields["fresh_from"]]
    return trial


def _validate(model: type[Model], fields: Any, label: str) -> Model:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        faults = [f"{_place(fields, fault['loc'])}{_wording(fault['msg'])}" for fault in error.errors()]
        raise RecipeError(redact(f"{label}: {'; '.join(faults[:5])}")) from None


def _place(fields: dict[str, Any], location: tuple[int | str, ...]) -> str:
    parts = [str(part) for part in location]
    if len(location) > 1 and location[0] in ("sources", "reserves", "decontaminate"):
        entry = fields[parts[0]][int(parts[1])]
        name = f'"{entry["name"]}"' if isinstance(entry, dict) and "name" in entry else int(parts[1]) + 1
        parts[:2] = [f"{'benchmark' if location[0] == 'decontaminate' else 'source'} {name}"]
    return "".join(f"{part}: " for part in parts)


def _wording(message: str) -> str:
    return _PLAINER.get(message) or message.removeprefix("Value error, ").removeprefix("Input ")


def checked_source(fields: dict[str, Any]) -> Source:
    return _validate(Source, fields, "options")


def checked_benchmark(fields: dict[str, Any]) -> Benchmark:
    return _validate(Benchmark, fields, "benchmark")


def checked_tokenizer(value: Any) -> Tokenizer:
    return _validate(Tokenizer, value, "tokenizer")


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


def _parse_file(path: Path, label: str) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(limits.RECIPE_BYTES + 1)
    except OSError as error:
        raise RecipeError(f"{label} cannot be read as a recipe: {error}") from None
    return parse_recipe(data, label, as_json=path.suffix.lower() == ".json")


def parse_recipe(data: bytes, label: str, *, as_json: bool = False) -> dict[str, Any]:
    try:
        if len(data) > limits.RECIPE_BYTES:
            raise ValueError(f"it is over the limit of {limits.RECIPE_BYTES >> 20} MiB; is it a data file?")
        text = decode_file(data)
        fields = json.loads(text, object_pairs_hook=_unique_keys) if as_json else _parse_yaml(text)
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
    except (ValueError, yaml.YAMLError) as error:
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


def _parse_yaml(text: str) -> Any:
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
