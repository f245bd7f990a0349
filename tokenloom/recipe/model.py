"""What to build. Everything here is meaning; workers and stores are settings, and live elsewhere."""

import codecs
import re
from collections import Counter
from fractions import Fraction
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    field_validator,
    model_validator,
)

from tokenloom.errors import suggestion
from tokenloom.hashing import BUCKETS
from tokenloom.recipe.formats import FORMATS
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
Texts = Annotated[list[str], BeforeValidator(_listed)]
Name = Annotated[str, AfterValidator(_name)]
if TYPE_CHECKING:  # a type checker cannot follow a computed Literal
    Format = str
else:
    Format = Literal["auto", *FORMATS]


class _Model(BaseModel):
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


class Tokenizer(_Model):
    """How text becomes ids."""

    name: str = Field(min_length=1)
    """A tiktoken encoding such as gpt2, a hub model id, the path of a tokenizer.json, or bytes."""
    eos: str = "auto"
    """What ends each document: auto (the tokenizer's own end id), none, a token's text, or an id."""
    bos: str = "auto"
    """What begins each document: auto (what the tokenizer's post-processor adds), none, a token's text, or an id."""
    special_text: Literal["ordinary", "special"] = "ordinary"
    """Whether text such as <|endoftext|> in a document is ordinary characters, or becomes the special id."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"name": str(value)} if isinstance(value, str) or hasattr(value, "__fspath__") else value

    @field_validator("eos", "bos", mode="before")
    @classmethod
    def _switch(cls, value: Any) -> Any:
        return "none" if value is None or value is False else "auto" if value is True else value


class Holdout(_Model):
    """Which documents are kept for validation."""

    fraction: Share = 0.01
    """The share of documents held out, by their hash, in steps of 0.001. 0 turns the holdout off."""

    @model_validator(mode="before")
    @classmethod
    def _from_fraction(cls, value: Any) -> Any:
        return {"fraction": value} if isinstance(value, int | float | str) else value

    @field_validator("fraction")
    @classmethod
    def _whole_buckets(cls, value: float) -> float:
        if abs(value * BUCKETS - round(value * BUCKETS)) > 1e-6 or value == 1:
            raise ValueError(f"{value} should be a multiple of 0.001 below 1: it picks whole buckets of {BUCKETS}")
        return value


class Source(_Model):
    """An ordered stream of documents: files in sorted order, rows in file order."""

    name: Name
    """What summaries and lineage call this source."""
    path: Texts = Field(min_length=1)
    """Files, folders, globs or URLs (https://, s3://, any fsspec URL), or hf://datasets/org/name."""
    tokens: Tokens | None = None
    """The exact number of training tokens to take, such as 110M. Empty takes all."""
    weight: float | None = Field(default=None, gt=0)
    """This source's share of the recipe's tokens, instead of a budget of its own."""
    skip_docs: Count = 0
    """How many rows to pass over first, blank ones included."""
    validation_only: bool = False
    """Hold out every document, and drop its copies from the training sources."""
    on_short: Literal["fail", "keep", "repeat"] = "fail"
    """With fewer tokens than the budget: fail, keep what there is, or repeat the documents."""
    max_repeats: int | None = Field(default=None, ge=1)
    """With on_short: repeat, the most times that a document may appear."""
    on_bad_row: Literal["fail", "skip"] = "fail"
    """At a row that cannot be read: fail, or skip and report it."""
    max_bad_share: Share | None = None
    """With on_bad_row: skip, fail above this share of bad rows. Empty allows a tenth, or ten rows if that is more."""
    on_error: Literal["fail", "skip"] = "fail"
    """If the source, or one of its configs, cannot be read at all: fail, or go on with no tokens from it."""
    fallback: str | None = None
    """The reserve that fills the rest of the budget if this source fails or gives too little."""
    fallback_below: Tokens | None = None
    """Use the fallback if this source gives fewer tokens than this. Empty means its whole budget."""
    config: Texts = []
    """The hub data set's config. Several fill the budget in turn."""
    split: str = "train"
    """The split of a hub data set or of a save_to_disk folder."""
    revision: str | None = None
    """The hub data set's branch, tag or commit. A full commit id lets a repeat work offline."""
    data_files: Texts = []
    """Globs inside the hub repository, instead of a config."""
    format: Format = "auto"
    """The files' format. auto goes by each file's name."""
    encoding: str = "utf-8"
    """The encoding of text formats, such as cp1252. A byte order mark overrides it."""
    delimiter: str | None = Field(default=None, min_length=1, max_length=1)
    """What separates the columns of a CSV file. Empty finds it from the header."""
    quoting: bool = True
    """Whether double quotes wrap CSV and TSV values. Turn it off if they are plain text."""
    escape: str | None = Field(default=None, min_length=1, max_length=1)
    """What stands before a quote within a quoted CSV value, such as Spark's backslash. Empty means a second quote."""
    records_field: str | None = Field(default=None, min_length=1)
    """The field that holds the list of rows, in a JSON file that wraps them in one object."""
    split_on: Literal["file", "line", "blank_line"] = "file"
    """What one document is in a text file: the file, a line, or the lines between blank ones."""
    document_start: str | None = None
    """A regular expression for lines or rows that start a document. Those that follow are joined to it."""
    join_rows: int | None = Field(default=None, ge=1)
    """Join this many rows that are not blank, with newlines, into each document."""
    text_field: str = Field(default="text", min_length=1)
    """The field that holds the text. Dots reach into nested fields, as in meta.body."""
    template: str | None = None
    """The text, made of several fields, such as {title}: {body}."""
    transform: str | None = Field(default=None, pattern=r"^[\w.]+:\w+$")
    """Your own function, as pkg.module:fn, from a row to its text, or to None to drop the row."""
    transform_version: str = ""
    """Change this when the transform's result changes for a reason outside its module's source."""
    ids_field: str | None = None
    """The field that holds a row's token ids, for rows that are already tokenized."""
    ids_encoding: Literal["list", "nine_bit"] = "list"
    """How ids_field holds them: as a list of numbers, or as base64 of nine-bit values."""
    ids_dtype: Literal["uint8", "uint16", "uint32", "int32", "int64"] | None = None
    """The type of the ids in a headerless .bin file."""
    split_at_id: int | None = Field(default=None, ge=0, lt=2**32)
    """The id that ends each document in a .bin, .npy or .pt token file."""

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, value: str) -> str:
        try:
            "a".encode(value)
        except LookupError:
            raise ValueError(f"{value!r} is not an encoding; try utf-8, utf-16 or cp1252") from None
        return codecs.lookup(value).name.removesuffix("-sig")

    @field_validator("delimiter", mode="before")
    @classmethod
    def _typed_tab(cls, value: Any) -> Any:
        return "\t" if value == r"\t" else value  # YAML unescapes it only between double quotes

    @field_validator("document_start")
    @classmethod
    def _compiles(cls, value: str | None) -> str | None:
        try:
            re.compile(value or "")
        except re.error as error:
            raise ValueError(f"is not a regular expression: {error}") from None
        return value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        budgeted = self.tokens or self.weight
        hub = any(path.startswith("hf://") for path in self.path)
        texts = [self.text_field != "text", self.template, self.transform, self.ids_field]
        joins = [self.document_start, self.join_rows]
        _refuse({
            "has an empty path": not all(self.path),
            "takes tokens or weight, not both": self.tokens and self.weight,
            "takes only one of text_field, template, transform and ids_field": sum(map(bool, texts)) > 1,
            "takes document_start or join_rows, not both": all(joins),
            "takes document_start or split_on, not both": self.document_start and self.split_on == "blank_line",
            "ids_encoding needs ids_field": self.ids_encoding != "list" and not self.ids_field,
            "transform_version needs a transform": self.transform_version and not self.transform,
            "max_bad_share needs on_bad_row: skip": self.max_bad_share is not None and self.on_bad_row != "skip",
            "cannot join rows of ids": any(joins) and (self.ids_field or self.split_at_id is not None),
            "on_short: repeat needs max_repeats, the most times that a document may appear":
                self.on_short == "repeat" and not self.max_repeats,
            "max_repeats needs on_short: repeat": self.max_repeats and self.on_short != "repeat",
            "a fallback needs tokens or weight": self.fallback and not budgeted,
            "escape needs quoting": self.escape and not self.quoting,
            "takes on_short: repeat or a fallback, not both": self.on_short == "repeat" and self.fallback,
            "fallback_below needs a fallback": self.fallback_below and not self.fallback,
            "is validation_only, so it takes no budget, which would move documents between the splits":
                self.validation_only and budgeted,
            "takes one hf:// path; use config or data_files to choose inside it": hub and len(self.path) > 1,
            "config, revision and data_files need an hf:// path":
                not hub and (self.config or self.revision or self.data_files),
            "takes config or data_files, not both": self.config and self.data_files,
            "names a config twice": len(set(self.config)) < len(self.config),
        })  # fmt: skip
        return self


class TopUp(_Model):
    """More tokens for a mixture that came out short."""

    source: str
    """The reserve to take them from."""
    to: Tokens
    """The total of training tokens to reach."""
    below: Tokens | None = None
    """Top up only if the total is less than this. Empty means less than `to`."""


class Recipe(_Model):
    """A tokenizer, sources and budgets: all that decides a dataset's content."""

    name: Name
    """The dataset's name. Its versions are name@v1, name@v2 and so on."""
    tokenizer: Tokenizer
    """How text becomes ids."""
    sources: list[Source] = Field(min_length=1)
    """Where the documents come from."""
    tokens: Tokens | None = None
    """The total of training tokens, shared among the sources that have a weight."""
    seed: Count = 0
    """Decides the shuffled order. It never moves a document between the splits."""
    order: Literal["shuffle", "concat", "round_robin"] = "shuffle"
    """The order of training documents: shuffled, source after source, or one from each source in turn."""
    restart_short_sources: bool = False
    """With round_robin, start a finished source again until the longest ends."""
    holdout: Holdout = Holdout()
    """Which documents are kept for validation."""
    shard_tokens: Tokens = 100_000_000
    """How many tokens each shard holds."""
    dedupe: bool = False
    """Drop exact copies, across sources too. The first copy, in the order of the sources, stays."""
    fresh_from: Texts = []
    """Leave out every document that these versions trained on. name@* is every version of name."""
    reserves: list[Source] = []
    """Sources that are read only when a fallback or the top-up names them."""
    top_up: TopUp | None = Field(default=None, title="Top Up")
    """More tokens for a mixture that came out short."""
    folder: str | None = None
    """Where relative paths start, and transforms are looked for. Empty means the recipe file's folder."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        names = Counter(source.name for source in [*self.sources, *self.reserves])
        called = [source.fallback for source in self.sources if source.fallback]
        called += [self.top_up.source] if self.top_up else []
        reserves = [source.name for source in self.reserves]
        unknown = next((name for name in called if name not in reserves), "")
        training = [source for source in self.sources if not source.validation_only]
        weighted = [source for source in training if source.weight]
        # Only the top-up's reserve has a budget of its own. A fallback comes under its source's on_short.
        unbudgeted = [source for source in [*self.sources, *self.reserves] if not (source.tokens or source.weight)]
        top_up = self.top_up and self.top_up.source
        endless = next((s.name for s in unbudgeted if s.on_short == "repeat" and s.name != top_up), "")
        _refuse({
            f'two sources are named "{names.most_common(1)[0][0]}"': max(names.values()) > 1,
            "every source is validation_only, so there is nothing to train on": not training,
            "weights need the recipe's tokens: the total that they share": weighted and not self.tokens,
            "with the recipe's tokens, every training source needs a weight": self.tokens and weighted != training,
            f'"{unknown}" is not among the reserves{suggestion(unknown, reserves)}': unknown,
            "each reserve must be named once, by a fallback or by top_up": sorted(called) != sorted(reserves),
            "a reserve fills what is missing, so it takes no tokens, weight or validation_only":
                any(source.tokens or source.weight or source.validation_only for source in self.reserves),
            f'source "{endless}": on_short: repeat needs tokens or weight, or to be the top-up': endless,
            "restart_short_sources needs order: round_robin":
                self.restart_short_sources and self.order != "round_robin",
            "restart_short_sources would overrun the budgets: remove it, or them":
                self.restart_short_sources and (self.top_up or any(s.tokens or s.weight for s in training)),
            "top_up.below is more than top_up.to": self.top_up and (self.top_up.below or 0) > self.top_up.to,
        })  # fmt: skip
        for name, budget in self.budgets().items():
            _refuse({f'the weight of "{name}" comes to no token at all': budget == 0})
        return self

    def budgets(self) -> dict[str, int | None]:
        """Each source's training tokens. Weights are rounded by largest remainder, so that they sum exactly."""
        budgets = {source.name: source.tokens for source in self.sources}
        weights = {source.name: Fraction(str(source.weight)) for source in self.sources if source.weight}
        if not self.tokens:
            return budgets
        shares = {name: self.tokens * weight / sum(weights.values()) for name, weight in weights.items()}
        spare = self.tokens - sum(map(int, shares.values()))
        lucky = sorted(shares, key=lambda name: -(shares[name] % 1))[:spare]
        return budgets | {name: int(share) + (name in lucky) for name, share in shares.items()}

    def reserve(self, name: str) -> Source:
        return next(source for source in self.reserves if source.name == name)


def _refuse(faults: dict[str, object]) -> None:
    for message, found in faults.items():
        if found:
            raise ValueError(message)


_BOUNDS = {"ge": "minimum", "le": "maximum", "gt": "exclusiveMinimum", "lt": "exclusiveMaximum"}
_TEXT = {"type": "string"}
_SHORT_FORMS: dict[str, Any] = {
    **dict.fromkeys(["path", "config", "data_files", "fresh_from", "tokenizer"], _TEXT),
    **dict.fromkeys(["eos", "bos"], {"type": ["integer", "boolean", "null"]}),  # noqa: RUF024
    **dict.fromkeys(["name", "revision", "transform_version"], {"type": "number"}),  # noqa: RUF024
    "holdout": {"anyOf": TypeAdapter(Share).json_schema()["anyOf"], "minimum": 0, "exclusiveMaximum": 1},
}


def recipe_schema() -> dict[str, Any]:
    """The JSON Schema for editors. Counts and shares bring their own short forms; the others are added here."""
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
