"""A source's reader options: all that decides which documents a file gives, and nothing that names the file.

That includes a user's own row-to-text function. The source that is hashed into the key is the source that runs.
"""

import importlib
import importlib.util
import string
import sys
import threading
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields
from functools import cache
from hashlib import sha256
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tokenloom.errors import RecipeError

if TYPE_CHECKING:  # workers and queries do without pydantic
    from tokenloom.recipe.model import Source

_loading = threading.RLock()


@dataclass(frozen=True)
class Reading:
    format: str = "auto"
    encoding: str = "utf-8"
    delimiter: str | None = None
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
    transform_digest: str = ""
    folder: str = ""  # where a transform is looked for; in no key

    @classmethod
    def of(cls, source: "Source", folder: str) -> "Reading":
        shared = {option.name: getattr(source, option.name) for option in fields(cls) if hasattr(source, option.name)}
        digest = transform_digest(source.transform, folder) if source.transform else ""
        reading = cls(**shared, transform_digest=digest, folder=folder)
        reading.needed_fields()
        return reading

    def key(self) -> dict[str, Any]:
        """The options that are set, so that a new option leaves old keys as they are."""
        unset = asdict(Reading(folder=self.folder))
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
        """The fields that make a document, or None if any may be wanted."""
        if self.transform or not self.text_field:
            return None
        if self.template:
            return [name for _, name in self.template_parts() if name]
        return [self.ids_field or self.text_field]

    @property
    def uses_numbers(self) -> bool:
        """Whether a number's digits can reach a document."""
        return bool(self.template or self.transform)

    def columns(self, available: list[str]) -> list[str] | None:
        """Which of a table's columns to read, or None if one that is needed is not there."""
        needed = self.needed_fields()
        if needed is None:
            return available
        tops = [name if name in available else name.partition(".")[0] for name in needed]
        return list(dict.fromkeys(tops)) if set(tops) <= set(available) else None

    def lacks(self, available: list[str], records: str | None = None) -> str:
        """The end of a sentence about a file that does not have the needed fields."""
        needed = self.needed_fields() or []
        absent = [name for name in needed if name not in available] or needed
        option = "template" if self.template else "ids_field" if self.ids_field else "text_field"
        if records and not self.records_field:
            option += f", or records_field: {records[:60]} if a JSON file's rows are in that list"
        listed = ", ".join(name[:60] for name in available[:40]) or "none"
        return f'has no field "{absent[0]}"; its fields are: {listed} (set {option})'


def transform_digest(transform: str, folder: str) -> str:
    return sha256(_source(transform, folder)[1]).hexdigest()[:32]


@cache
def load_transform(transform: str, folder: str, digest: str) -> Callable[[dict[str, Any]], object]:
    spec, source = _source(transform, folder)
    if sha256(source).hexdigest()[:32] != digest:
        raise RecipeError(f"transform {transform}: {spec.origin} is not what it was when the build began")
    with _loading:
        # A fresh module, since an imported one may predate an edit.
        module = importlib.util.module_from_spec(spec)
        sys.modules.setdefault(spec.name, module)
        try:
            exec(compile(source, spec.origin or spec.name, "exec"), module.__dict__)
        except Exception as error:
            raise RecipeError(f"transform {transform}: its module raised {type(error).__name__}: {error}") from error
    function: Callable[[dict[str, Any]], object] | None = getattr(module, transform.partition(":")[2], None)
    if not callable(function):
        raise RecipeError(f"transform {transform}: {spec.origin} has no such function")
    return function


def _source(transform: str, folder: str) -> tuple[ModuleSpec, bytes]:
    name = transform.partition(":")[0]
    beside = Path(folder, *name.split(".")).with_suffix(".py")
    with _loading:
        if folder not in sys.path:
            sys.path.append(folder)  # for the module's own imports
        importlib.invalidate_caches()
        try:
            found = beside.is_file()
            spec = importlib.util.spec_from_file_location(name, beside) if found else importlib.util.find_spec(name)
        except (ImportError, ValueError):
            spec = None
    if not spec or not (spec.origin or "").endswith(".py"):
        raise RecipeError(f"transform {transform}: there is no module {name}, installed or in {folder}")
    return spec, Path(str(spec.origin)).read_bytes().replace(b"\r\n", b"\n")
