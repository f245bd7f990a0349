"""The JSON Schema for editors. Counts and shares bring their own short forms; the others are added here."""

from typing import Any

from pydantic import TypeAdapter

from tokenloom.recipe.model import Recipe, Share

_BOUNDS = {"ge": "minimum", "le": "maximum", "gt": "exclusiveMinimum", "lt": "exclusiveMaximum"}
_TEXT = {"type": "string"}
_SHORT_FORMS: dict[str, Any] = {
    **dict.fromkeys(["path", "config", "data_files", "fresh_from", "tokenizer"], _TEXT),
    **dict.fromkeys(["eos", "bos"], {"type": ["integer", "boolean", "null"]}),  # noqa: RUF024
    **dict.fromkeys(["name", "revision", "transform_version"], {"type": "number"}),  # noqa: RUF024
    "holdout": {"anyOf": TypeAdapter(Share).json_schema()["anyOf"], "minimum": 0, "exclusiveMaximum": 1},
}


def recipe_schema() -> dict[str, Any]:
    schema = Recipe.model_json_schema()
    for model in [schema, *schema["$defs"].values()]:
        for key, field in model["properties"].items():
            for choice in [field, *field.get("anyOf", [])]:  # pydantic leaves bounds after a validator in its own words
                choice |= {bound: choice.pop(word) for word, bound in _BOUNDS.items() if word in choice}
            if key in _SHORT_FORMS:
                about = {word: field.pop(word) for word in ("title", "description", "default") if word in field}
                model["properties"][key] = about | {"anyOf": [field, _SHORT_FORMS[key]]}
    schema["properties"]["$schema"] = _TEXT
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
