"""A flow's parameters as the JSON Schema from which Prefect's UI draws its forms.

Drawn from pydantic's own schema, those forms change what they are given. A number box drops letters, so 2M is sent as
2: each number is one text field here, which the flow reads or refuses.
An optional field opens on its None tab, which sends null unasked: a schedule's dialog saves that over the
deployment's value. A short form that has no tab, such as `holdout: 0.05`, gives way to the default. The schema is
reworded by type, so that new parameters and recipe keys need nothing here.
"""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field, GetJsonSchemaHandler
from pydantic.json_schema import JsonSchemaValue

_NUMBERS = ("integer", "number")
_SHORT_FORMS = {"Tokenizer": "string", "Holdout": "number"}  # the models that also take a single value
_ANY_JSON = {"chat_options"}  # the keys under which 3 and "3" differ


def form_signature(function: Callable[..., Any]) -> inspect.Signature:
    """The function's signature, with annotations that validate as before and give the form's schema."""
    signature = inspect.signature(function)
    parameters = []
    for parameter in signature.parameters.values():
        # Pydantic adds a parameter's default after _Reworded has seen its type.
        default = {} if parameter.default is parameter.empty else {"default": as_typed(parameter.default)}
        annotation = Annotated[parameter.annotation, _Reworded(), Field(json_schema_extra=default)]  # type: ignore[name-defined]
        parameters.append(parameter.replace(annotation=annotation))
    return signature.replace(parameters=parameters)


class _Reworded:
    def __get_pydantic_json_schema__(self, core_schema: Any, handler: GetJsonSchemaHandler) -> JsonSchemaValue:
        seen: set[str] = set()

        def reword(field: JsonSchemaValue) -> JsonSchemaValue:
            choices = _choices(field)
            for choice in choices:
                if "items" in choice:
                    choice["items"] = reword(choice["items"])
                if "$ref" in choice and choice["$ref"] not in seen:
                    seen.add(choice["$ref"])
                    fields = handler.resolve_ref_schema(choice).get("properties", {})
                    # A server may store the keys in any order.
                    fields |= {key: reword(fields[key]) | {"position": at} for at, key in enumerate(fields)}
            model = handler.resolve_ref_schema(field) if "$ref" in field else {}
            short = _SHORT_FORMS.get(model.get("title", ""))
            tabs = _tabs([{"$ref": field["$ref"]}, {"type": short}] if short else choices)
            known = model | field if short else field  # tabs are not labelled by the model that one of them holds
            about = {word: as_typed(known[word]) for word in ("title", "description", "default") if word in known}
            if tabs == choices:
                return field | about
            return ({"anyOf": tabs} if len(tabs) > 1 else {"type": "string"}) | about

        return reword(handler(core_schema))


def _choices(field: JsonSchemaValue) -> list[JsonSchemaValue]:
    return [choice for inner in field["anyOf"] for choice in _choices(inner)] if "anyOf" in field else [field]


def _tabs(choices: list[JsonSchemaValue]) -> list[JsonSchemaValue]:
    """The UI opens the tab that has the value's type, or else the first."""
    tabs = [choice for choice in choices if choice.get("type") != "null"]
    optional = len(tabs) < len(choices)
    if numbers := [tab for tab in tabs if tab.get("type") in _NUMBERS and "enum" not in tab]:
        # First, so that a value that was saved as a number is not given to a model, whose defaults would replace it.
        others = [tab for tab in tabs if tab not in numbers and tab.get("type") != "string"]
        tabs = [{"title": "text", "type": "string"}, *others]
    if optional and "$ref" in tabs[0]:  # an open model would send its defaults; this tab is blank, and matches nothing
        tabs.insert(0, {"title": "unset", "type": "object", "not": {}})
    # Inside allOf the UI does not see the type, so it opens this tab only when asked to.
    return [*tabs, {"title": "None", "allOf": [{"type": "null"}]}] if optional else tabs


def as_typed(default: Any) -> Any:
    """With numbers as text, which is all that a text field shows."""
    if isinstance(default, dict):
        return {key: value if key in _ANY_JSON else as_typed(value) for key, value in default.items()}
    if isinstance(default, list):
        return [as_typed(value) for value in default]
    return str(default) if type(default) in (int, float) else default
