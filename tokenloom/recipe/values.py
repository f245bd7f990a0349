"""What the recipe's models share: counts, shares, lists and names as people write them, and strict keys."""

from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    model_validator,
)

from tokenloom.errors import suggestion
from tokenloom.storage.versions import NAME
from tokenloom.wording import parse_count


def _count(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("should be a count such as 5000 or 110M")
    return parse_count(value) if isinstance(value, str) else value


def _share(value: Any) -> Any:
    return float(value.strip()[:-1]) / 100 if isinstance(value, str) and value.strip().endswith("%") else value


def _listed(value: Any) -> Any:
    values = [] if value is None else value if isinstance(value, list | tuple) else [value]
    return [item.__fspath__() if hasattr(item, "__fspath__") else item for item in values]


def _name(value: str) -> str:
    if not NAME.fullmatch(value):
        raise ValueError(f"{value!r} should be up to 100 of A-Z, a-z, 0-9, '.', '_' and '-', a letter or digit first")
    return value


_CountText = Annotated[str, Field(pattern=r"^\d[\d,_ .]*([eE]\+?\d+)? ?[kKmMbBgGtT]?$")]
_ShareText = Annotated[str, Field(pattern=r"^[\d.]+ ?%$")]
Count = Annotated[int, BeforeValidator(_count, json_schema_input_type=int | _CountText), Field(ge=0, lt=2**62)]
Tokens = Annotated[int, BeforeValidator(_count, json_schema_input_type=int | _CountText), Field(ge=1, lt=2**62)]
Share = Annotated[float, BeforeValidator(_share, json_schema_input_type=float | _ShareText), Field(ge=0, le=1)]
ONE_OR_MANY = BeforeValidator(_listed)
Texts = Annotated[list[str], ONE_OR_MANY]
Name = Annotated[str, AfterValidator(_name)]


class Model(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
        hide_input_in_errors=True,  # an input may hold a credential
        allow_inf_nan=False,
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, value: Any) -> Any:
        for key in value if isinstance(value, dict) else ():
            if key not in cls.model_fields:
                hint = suggestion(str(key), cls.model_fields) or f" (the keys are {', '.join(cls.model_fields)})"
                raise ValueError(f'unknown key "{key}"{hint}')
        return value


def refuse(faults: dict[str, object]) -> None:
    for message, found in faults.items():
        if found:
            raise ValueError(message)
