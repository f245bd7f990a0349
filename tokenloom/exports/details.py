"""The kept fields and the signals of a version's documents, as columns that are the same in every file."""

import json
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import pyarrow as pa

from tokenloom.exports.values import FieldType
from tokenloom.storage.contents import Contents
from tokenloom.storage.fields import file_name, places_of, stored_fields
from tokenloom.storage.signals import Signals
from tokenloom.storage.tables import Columns, Parquet

_PARSED_DOCUMENTS = 1 << 12  # whose fields are Python objects at once, while the types are learnt

Clean = Callable[[Any, str], Any]  # gives what may be written of a value, by its field's name


class Details:
    """Makes the columns of kept fields and signals.

    Names that are `taken` get `fields.` or `signals.` before them. So does a field with a signal's name.
    """

    def __init__(self, dataset: Contents, taken: Collection[str], *, signals: bool, clean: Clean | None = None) -> None:
        self._dataset = dataset
        self._clean = clean
        self._fields = _field_types(dataset)
        self._signals = Signals(dataset) if signals else None
        self.cleaned = Counter[str]()  # how many values were changed, by name

        signal_types = self._signals.types if self._signals else {}
        signal_names = _free_names(list(signal_types), taken, "signals.")
        field_names = _free_names(list(self._fields), [*taken, *signal_names], "fields.")
        types = [*(field.arrow for field in self._fields.values()), *signal_types.values()]
        self.schema = pa.schema(zip([*field_names, *signal_names], types, strict=True))

    @property
    def losses(self) -> list[str]:
        """Why some of the signals so far were null, though they had been measured."""
        return sorted(self._signals.freed) if self._signals else []

    def columns(self, index: Columns) -> list[pa.Array]:
        """The values of these documents, in the order of `schema`."""
        places = places_of(index["origin"], index["row"])
        columns = []
        if self._fields:
            rows = _parsed(stored_fields(self._dataset, places))
            for name, field in self._fields.items():
                columns.append(field.column(self._cleaned(name, [row.get(name) for row in rows])))
        for name, column in self._signals.columns(places).items() if self._signals else ():
            is_text = column.type == pa.string()
            columns.append(pa.array(self._cleaned(name, column.to_pylist()), pa.string()) if is_text else column)
        return columns

    def _cleaned(self, name: str, values: list[Any]) -> list[Any]:
        if not self._clean:
            return values
        public = [self._clean(value, name) for value in values]
        if public != values:
            self.cleaned[name] += sum(new != old for new, old in zip(public, values, strict=True))
        return public


def _field_types(dataset: Contents) -> dict[str, FieldType]:
    kept = dataset.artifact.meta.get("fields")
    if not kept:
        return {}
    types = {name: FieldType() for name in kept["names"]}
    for number in range(len(kept["firsts"])):
        for rows in _all_fields(dataset, number):
            for name, field in types.items():
                field.add([row.get(name) for row in rows])
    return types


def _all_fields(dataset: Contents, number: int) -> Iterator[list[dict[str, Any]]]:
    table = Parquet(dataset.node.read(dataset.artifact.files[file_name(number)])).read(["fields"])
    for batch in table.to_batches(_PARSED_DOCUMENTS):
        yield _parsed(batch["fields"].cast(pa.large_binary()).to_pylist())


def _parsed(stored: Sequence[bytes]) -> list[dict[str, Any]]:
    """Parses all the rows in one call, which is several times quicker. orjson would round a huge number."""
    rows: list[dict[str, Any]] = json.loads(b"[" + b",".join(stored) + b"]")
    return rows


def _free_names(names: list[str], taken: Collection[str], prefix: str) -> list[str]:
    free: list[str] = []
    for name in names:
        column = name
        while column in taken or column in free or (column != name and column in names):
            column = prefix + column
        free.append(column)
    return free
