"""Finds a recipe, applies the command line's overrides and checks it, with errors that name the place."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from tokenloom.errors import RecipeError, suggestion
from tokenloom.recipe.formats import FORMATS
from tokenloom.recipe.model import Recipe, Source, Tokenizer
from tokenloom.recipe.text import parse_file, parse_yaml
from tokenloom.redaction import redact

Model = TypeVar("Model", bound=BaseModel)

_BUILT_IN = Path(__file__).parent / "built_in"
_PLAINER = {
    "Field required": "is missing",
    "Input should be a valid string": "should be one text, not empty or a list (put no, on or {braces} in quotes)",
    "Input should be a valid dictionary or instance of Source": "should have keys, as in {name: web, path: data/web}",
}
_LISTS = ("fresh_from", "path", "config", "data_files")
_DATA_SUFFIXES = {suffix for known in FORMATS.values() for suffix in known.suffixes.split()} - {".json"}


def built_in_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(_BUILT_IN.glob("*.yaml"))}


def read_recipe(recipe: Recipe | str | os.PathLike[str], overrides: Sequence[str] = (), scale: float = 1) -> Recipe:
    """A checked recipe with an absolute `folder`, from a model, a file or a built-in name."""
    folder = Path.cwd()
    if isinstance(recipe, Recipe):
        label, fields = recipe.name, recipe.model_dump(exclude_unset=True)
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
            raise RecipeError(f"--set {key} is given twice; for several values, write --set '{key}=[a, b]'")
        _override(fields, override)
    checked = _validate(Recipe, fields, label)
    if scale != 1:
        checked = _validate(Recipe, _scaled(checked.model_dump(exclude_unset=True), scale), label)
    return checked.model_copy(update={"folder": os.path.abspath(folder / os.path.expanduser(checked.folder or ""))})


def _fields(path: Path, label: str) -> dict[str, Any]:
    try:
        return parse_file(path, label)
    except RecipeError as error:
        if _DATA_SUFFIXES.isdisjoint(suffix.lower() for suffix in path.suffixes):
            raise
        raise RecipeError(f"{error}; if it is data, `tokenloom init` writes a recipe for it") from None


def _override(fields: dict[str, Any], override: str) -> None:
    key, equals, text = override.partition("=")
    if not equals or not key:
        raise RecipeError(f"--set {redact(override)} should be key=value, such as seed=1 or sources.web.tokens=5M")
    *parents, last = key.split(".")
    if parents and parents[0] not in Recipe.model_fields and last in Source.model_fields:
        raise RecipeError(f"--set {key}: a source's key is written as sources.NAME.{last}")
    place: Any = fields
    for part in parents:
        if isinstance(place, list):
            entries = {str(n): entry for n, entry in enumerate(place) if isinstance(entry, dict)}
            named = {str(entry.get("name")): entry for entry in entries.values()}
            if part not in entries | named:
                raise RecipeError(f'--set {key}: there is no "{part}", only {", ".join(named)}')
            place = (entries | named)[part]
            continue
        if part == "tokenizer" and isinstance(place.get(part), str):
            place[part] = {"name": place[part]}
        elif not isinstance(place.get(part), dict | list):
            place[part] = {}
        place = place[part]
    if not isinstance(place, dict):
        raise RecipeError(f"--set {key} names an entry of a list; add one of its keys, as in {key}.tokens")
    structured = last not in ("template", "document_start") and re.match(r"""[\[{"']|(null|true|false|)$""", text)
    try:
        place[last] = parse_yaml(text) if structured else text
    except (yaml.YAMLError, ValueError, RecursionError):
        raise RecipeError(f"--set {key}: the value is not valid YAML") from None


def _scaled(fields: dict[str, Any], scale: float) -> dict[str, Any]:
    if not 0 < scale < float("inf"):
        raise RecipeError(f"--scale must be above 0, not {scale}")
    for place in [fields, fields.get("top_up") or {}, *fields["sources"], *fields.get("reserves", [])]:
        for key in ("tokens", "skip_docs", "fallback_below", "to", "below"):
            if place.get(key):
                place[key] = max(round(place[key] * scale), 0 if key == "skip_docs" else 1)
    return fields


def _validate(model: type[Model], fields: Any, label: str) -> Model:
    try:
        return model.model_validate(fields)
    except ValidationError as error:
        faults = [f"{_place(fields, fault['loc'])}{_wording(fault['msg'])}" for fault in error.errors()]
        raise RecipeError(redact(f"{label}: {'; '.join(faults[:5])}")) from None


def _place(fields: dict[str, Any], location: tuple[int | str, ...]) -> str:
    parts = [str(part) for part in location]
    if len(location) > 1 and location[0] in ("sources", "reserves"):
        entry = fields[parts[0]][int(parts[1])]
        name = f'"{entry["name"]}"' if isinstance(entry, dict) and "name" in entry else int(parts[1]) + 1
        parts[:2] = [f"source {name}"]
    return "".join(f"{part}: " for part in parts)


def _wording(message: str) -> str:
    return _PLAINER.get(message) or message.removeprefix("Value error, ").removeprefix("Input ")


def checked_source(fields: dict[str, Any]) -> Source:
    return _validate(Source, fields, "options")


def checked_tokenizer(value: Any) -> Tokenizer:
    return _validate(Tokenizer, value, "tokenizer")
