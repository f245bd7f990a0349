"""What to build. Everything here is meaning; workers and stores are settings, and live elsewhere."""

from collections import Counter
from datetime import date
from fractions import Fraction
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    JsonValue,
    TypeAdapter,
    field_validator,
    model_validator,
)

from tokenloom.errors import suggestion
from tokenloom.hashing import PLACES, Sides
from tokenloom.recipe.source import Benchmark
from tokenloom.recipe.source import Source as Source
from tokenloom.recipe.values import Count, Model, Name, Share, Texts, Tokens, refuse


class Tokenizer(Model):
    """How text becomes ids."""

    name: str = Field(min_length=1)
    """A tiktoken encoding such as gpt2, a hub model id, the path of a tokenizer.json, or bytes."""
    eos: str = "auto"
    """What ends each document: auto (the tokenizer's own end id), none, a token's text, or an id."""
    bos: str = "auto"
    """What begins each document: auto (what the tokenizer's post-processor adds), none, a token's text, or an id."""
    special_text: Literal["ordinary", "special"] = "ordinary"
    """Whether text such as <|endoftext|> in a document is ordinary characters, or becomes the special id."""
    chat_template: str | None = Field(default=None, min_length=1)
    """The path of a Jinja template for conversations. Empty takes the tokenizer's own."""
    chat_date: str | None = None
    """Today, for a template that writes the date, such as 2025-01-31. No clock reaches a template."""
    chat_options: dict[str, JsonValue] = {}
    """Variables for the template, such as {enable_thinking: false}. A row's chat_template_kwargs win over them."""

    @field_validator("chat_date")
    @classmethod
    def _real_date(cls, value: str | None) -> str | None:
        try:
            return None if value is None else date.fromisoformat(value).isoformat()
        except ValueError:
            raise ValueError(f"{value!r} is no date such as 2025-01-31") from None

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"name": str(value)} if isinstance(value, str) or hasattr(value, "__fspath__") else value

    @field_validator("eos", "bos", mode="before")
    @classmethod
    def _switch(cls, value: Any) -> Any:
        return "none" if value is None or value is False else "auto" if value is True else value


class Holdout(Model):
    """Which documents are kept from training."""

    fraction: Share = 0.01
    """The share of documents held out for validation, by their hash. 0 turns the holdout off."""
    test_fraction: Share = 0
    """The share held out as a test split. It moves no validation document."""
    by: str | None = Field(default=None, min_length=1)
    """A field, such as a site or a prompt, whose rows all go to one side. Where it is null, the text decides."""
    max_tokens: Tokens | None = None
    """The most validation tokens for each source. Its later held-out documents are dropped, and not trained on."""

    @model_validator(mode="before")
    @classmethod
    def _from_fraction(cls, value: Any) -> Any:
        return {"fraction": value} if isinstance(value, int | float | str) else value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        sides = Sides.of(self.fraction, self.test_fraction)
        refuse({
            "fraction and test_fraction should add up to below 1": sides.test_below >= sides.validation_from,
            f"a fraction should be 0 or at least {1 / PLACES:.9f}":
                any(0 < each < 1 / PLACES for each in (self.fraction, self.test_fraction)),
        })  # fmt: skip
        return self


class NearDedupe(Model):
    """How alike two documents must be to count as copies."""

    threshold: Share = Field(ge=0.2)
    """The share of their word 5-grams that they have in common, from which the later one is likely to go."""


def _near_dedupe(value: Any) -> Any:
    if value is None or isinstance(value, bool | NearDedupe):
        return value or False
    return value == {} or NearDedupe.model_validate(value if isinstance(value, dict) else {"threshold": value})


class TopUp(Model):
    """More tokens for a mixture that came out short."""

    source: str
    """The reserve to take them from."""
    to: Tokens
    """The total of training tokens to reach."""
    below: Tokens | None = None
    """Top up only if the total is less than this. Empty means less than `to`."""


class Recipe(Model):
    """A tokenizer, sources and budgets: all that decides a dataset's content."""

    name: Name
    """The dataset's name: letters, digits, '.', '_' and '-'. Its versions are name@v1, name@v2 and so on."""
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
    """Which documents are kept from training."""
    shard_tokens: Tokens = 100_000_000
    """How many tokens each shard holds."""
    dedupe: bool = False
    """Drop exact copies, across sources too. The first copy, in the order of the sources, stays."""
    near_dedupe: Annotated[bool | NearDedupe, BeforeValidator(_near_dedupe)] = Field(False, title="Near Dedupe")
    """Drop near-copies, across sources too, by MinHash. The first stays. true acts like a threshold of about 0.7."""
    decontaminate: list[Benchmark] = []
    """Benchmarks. A document that shares a run of words with one of their items is dropped."""
    sample_seed: Count = 0
    """Decides which documents sample and take: random choose."""
    fresh_from: Texts = []
    """Leave out what these versions trained on. name@* is all of a name; STORE/name@v3 lies elsewhere."""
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
        idle = next((s.name for s in self.sources if s.take == "random" and not (s.tokens or s.weight)), "")
        holds_out = self.holdout.fraction or self.holdout.test_fraction or training != self.sources
        refuse({
            "holdout.by needs a fraction, a test_fraction or a validation_only source":
                self.holdout.by and not holds_out,
            f'source "{idle}": take: random needs tokens or weight (for a share of it, set sample)': idle,
            "two benchmarks have the same name": len({b.name for b in self.decontaminate}) < len(self.decontaminate),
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
            refuse({f'the weight of "{name}" comes to no token at all': budget == 0})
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


def everything_read(recipe: Recipe) -> list[Source]:
    return [*recipe.sources, *recipe.reserves, *(each.as_source() for each in recipe.decontaminate)]


_BOUNDS = {"ge": "minimum", "le": "maximum", "gt": "exclusiveMinimum", "lt": "exclusiveMaximum"}
_TEXT = {"type": "string"}
_SHORT_FORMS: dict[str, Any] = {
    "tokenizer": _TEXT,
    **dict.fromkeys(["eos", "bos"], {"type": ["integer", "boolean", "null"]}),  # noqa: RUF024
    **dict.fromkeys(["name", "revision", "transform_version", "signals_version"], {"type": "number"}),  # noqa: RUF024
    "near_dedupe": {"type": "number", "minimum": 0.2, "maximum": 1},
    "holdout": {"anyOf": TypeAdapter(Share).json_schema()["anyOf"], "minimum": 0, "exclusiveMaximum": 1},
}


def recipe_schema() -> dict[str, Any]:
    """The JSON Schema for editors. Counts and shares bring their own short forms; the others are added here."""
    schema = Recipe.model_json_schema()
    for model in [schema, *schema["$defs"].values()]:
        for key, field in model.get("properties", {}).items():  # JsonValue has none
            for choice in [field, *field.get("anyOf", [])]:  # pydantic leaves bounds after a validator in its own words
                choice |= {bound: choice.pop(word) for word, bound in _BOUNDS.items() if word in choice}
            is_texts = field.get("items", {}).get("type") == "string"  # a list of one text may be just that text
            if short := field["items"] if is_texts else _SHORT_FORMS.get(key):
                about = {word: field.pop(word) for word in ("title", "description", "default") if word in field}
                model["properties"][key] = about | {"anyOf": [field, short]}
    schema["properties"]["$schema"] = _TEXT
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
