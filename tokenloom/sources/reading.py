"""A source's reader options: all that decides which documents a file gives, and nothing that names the file."""

import string
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import TYPE_CHECKING, Any

from tokenloom.errors import RecipeError
from tokenloom.messages import Optional
from tokenloom.recipe.formats import PAGES
from tokenloom.sources.user_code import load_function

if TYPE_CHECKING:  # workers and queries do without pydantic
    from tokenloom.recipe.model import Source

PATH = "__path__"  # the field that every row has: its file's path below the source's root
# Those that are read where a row has them, beside its messages or its ids.
BESIDE = (
    "tools",
    "functions",
    "system",
    "system_prompt",
    "history",
    "chat_template_kwargs",
    "images",
    "videos",
    "audios",
)
MASK_FIELDS = ("attention_mask", "labels", "assistant_masks", "completion_mask", "loss_mask")


@dataclass(frozen=True)
class Reading:
    format: str = "auto"
    encoding: str = "utf-8"
    delimiter: str | None = None
    header: bool = True
    quoting: bool = True
    escape: str | None = None
    records_field: str | None = None
    split_on: str = "file"
    document_start: str | None = None
    text_field: str = "text"
    template: str | None = None
    transform: str | None = None
    transform_version: str = ""
    ids_field: str | None = None
    ids_encoding: str = "list"
    ids_dtype: str | None = None
    split_at_id: int | None = None
    messages_field: str | None = None
    prompt_field: tuple[str, ...] = ()
    completion_field: str | None = None
    rejected_field: str | None = None
    as_chat: bool = False
    leave_out: tuple[Optional, ...] = ()
    labels_field: str | None = None
    extract: str | None = None
    where: str | None = None
    where_fields: tuple[str, ...] = ()
    keep_fields: tuple[str, ...] = ()
    holdout_by: str | None = None
    transform_digest: str = ""
    folder: str = ""  # where a transform is looked for; in no key
    validation_only: bool = False  # it allows an archive of several splits, and changes no document; in no key

    @classmethod
    def of(cls, source: "Source", folder: str) -> "Reading":
        digest = ""
        if source.transform:
            digest = load_function("transform", source.transform, source.transform_version, folder).digest
        reading = replace(cls.of_keys(dict(source)), transform_digest=digest, folder=folder)
        reading.needed_fields()
        return reading

    @classmethod
    def of_keys(cls, source: Mapping[str, Any]) -> "Reading":
        """The options in a source's keys, without looking for its transform."""
        shared = {option.name: source[option.name] for option in fields(cls) if option.name in source}
        shared["keep_fields"] = tuple(dict.fromkeys(shared.get("keep_fields", ())))
        prompt = shared.get("prompt_field") or ()
        shared["prompt_field"] = (prompt,) if isinstance(prompt, str) else tuple(prompt)
        shared["leave_out"] = tuple(sorted(set(shared.get("leave_out", ()))))
        if where := shared.get("where"):
            from tokenloom.curation.conditions import parse

            try:
                shared["where_fields"] = tuple(parse(where).fields)
            except RecipeError as error:
                raise RecipeError(f'source "{source["name"]}": where {error}') from None
        return cls(**shared)

    def key(self) -> dict[str, Any]:
        """The options that are set, so that a new option leaves old keys as they are."""
        unset = asdict(Reading(folder=self.folder, validation_only=self.validation_only))
        return {name: value for name, value in asdict(self).items() if value != unset[name]}

    def template_parts(self) -> list[tuple[str, str | None]]:
        """The template as pairs of literal text and the field that follows it."""
        try:
            parts = list(string.Formatter().parse(self.template or ""))
            if not any(name for _, name, _, _ in parts) or any(n == "" or s or c for _, n, s, c in parts):
                raise ValueError("it takes plain field names, and needs at least one")
        except ValueError as error:
            raise RecipeError(f"template {self.template!r}: {error} (write {{{{ and }}}} for braces)") from None
        return [(literal, name) for literal, name, _, _ in parts]

    def needed_fields(self) -> list[str] | None:
        """The file's own fields that make a document, or None if any may be wanted."""
        names = self._text_fields()
        return [name for name in names if name != PATH] or None

    def _text_fields(self) -> list[str]:
        if self.transform or not self.text_field:
            return []
        if self.template:
            return [name for _, name in self.template_parts() if name]
        if self.is_chat:
            names = [self.messages_field or self.prompt_field[0], self.completion_field, self.rejected_field]
        else:
            names = [self.ids_field or self.text_field, self.labels_field]
        return [name for name in names if name]

    @property
    def uses_path(self) -> bool:
        """Whether a row's path can decide anything. A transform may look at any field."""
        return bool(self.transform) or PATH in (*self._text_fields(), *self.optional_fields)

    def extractor_for(self, file_format: str) -> str | None:
        """How the HTML in a file of this format becomes text, or None if it holds none."""
        return self.extract or ("main" if file_format in PAGES else None)

    @property
    def is_chat(self) -> bool:
        return bool(self.messages_field or self.prompt_field)

    @property
    def further_fields(self) -> tuple[str, ...]:
        """All the fields that are read if they are there."""
        return self.optional_fields + (BESIDE if self.is_chat else MASK_FIELDS if self.ids_field else ())

    @property
    def optional_fields(self) -> tuple[str, ...]:
        """The fields that are read beside the text, and are null where a row or a file lacks them."""
        return self.named_fields + ((self.holdout_by,) if self.holdout_by else ())

    @property
    def named_fields(self) -> tuple[str, ...]:
        """The optional fields that the source itself names, so that some row must have each."""
        return tuple(name for names in self.naming.values() for name in names)

    @property
    def naming(self) -> dict[str, tuple[str, ...]]:
        return {"where": self.where_fields, "keep_fields": self.keep_fields, "prompt_field": self.prompt_field[1:]}

    @property
    def carries_fields(self) -> bool:
        """Whether more of a row than its text reaches later steps."""
        return bool(self.keep_fields or self.holdout_by)

    @property
    def uses_numbers(self) -> bool:
        """Whether a number's digits can reach a document, or decide on it."""
        return bool(self.template or self.transform or self.further_fields)

    def columns(self, available: list[str]) -> list[str] | None:
        """Which of a table's columns to read, or None if one that is needed is not there."""
        needed = self.needed_fields()
        if needed is None:
            return available
        tops = [name if name in available else name.partition(".")[0] for name in [*needed, *self.further_fields]]
        present = [top for top in dict.fromkeys(tops) if top in available]
        return present if set(tops[: len(needed)]) <= set(available) else None

    def lacks(self, available: list[str], records: str | None = None) -> str:
        """The end of a sentence about a file that does not have the needed fields."""
        needed = self.needed_fields() or []
        absent = [name for name in needed if name not in available] or needed
        keys = ("template", "ids_field", "messages_field", "prompt_field", "text_field")
        option = next((key for key in keys if getattr(self, key)), "text_field")
        option += " and completion_field" * bool(self.prompt_field)
        option = next((key for key in ("rejected_field", "labels_field") if getattr(self, key) == absent[0]), option)
        if records and not self.records_field:
            option += f", or records_field: {records[:60]} if a JSON file's rows are in that list"
        listed = ", ".join(name[:60] for name in available[:40]) or "none"
        return f'has no field "{absent[0]}"; its fields are: {listed} (set {option})'
