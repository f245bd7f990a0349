"""An order of rows, written as after SQL's ORDER BY. Its expressions may do only what a condition may."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cmp_to_key
from typing import Any, NamedTuple

import numpy as np
import orjson
import pyarrow as pa

from tokenloom import limits
from tokenloom.curation.conditions import FAULTS, LONGEST, Condition, Use, Verdict, parse, run, sql_of, tree_of
from tokenloom.errors import RecipeError
from tokenloom.storage.tables import to_arrow

Values = tuple[Any, ...]  # a row's value for each key

_MIXED = "it gives numbers for some documents and text for others: order by TRY_CAST(name AS DOUBLE), or name::TEXT"


class Key(NamedTuple):
    expression: Condition
    descending: bool
    nulls_first: bool

    @property
    def sql(self) -> str:
        """Its value, which is null where it cannot be worked out, as for 0 / 0."""
        value = self.expression.sql
        if self.expression.gives == "number":
            value = f"CASE WHEN NOT isnan(({value})::DOUBLE) THEN {value} END"  # NaN would be the greatest number
        elif self.expression.gives == "time":
            value = f"epoch_us({value})"
        return f"TRY({value})"


@dataclass(frozen=True)
class Order:
    keys: list[Key]

    @property
    def uses(self) -> list[Use]:
        """A column for each of these is what `first` takes."""
        return [use for key in self.keys for use in key.expression.uses]

    def first(self, columns: list[pa.Array], count: int, limit: int) -> list[tuple[Values, int]]:
        """The first rows, each as its values and its number. Ties stay in order. A ValueError fits no row."""
        largest = max(column.nbytes for column in columns)
        if sum(key.expression.growth.total(largest, count) for key in self.keys) > limits.CONDITION_BYTES:
            if count == 1:
                raise ValueError(FAULTS[Verdict.TOO_LARGE])
            half = count // 2
            early = self.first([column[:half] for column in columns], half, limit)
            late = self.first([column[half:] for column in columns], count - half, limit)
            return self.sorted([*early, *((values, half + number) for values, number in late)])[:limit]

        selected = ", ".join([*(key.sql for key in self.keys), f"c{len(columns)}"])
        order = [
            f"{number} {'DESC' if key.descending else 'ASC'} NULLS {'FIRST' if key.nulls_first else 'LAST'}"
            for number, key in enumerate(self.keys, 1)
        ]
        query = f"SELECT {selected} FROM rows ORDER BY {', '.join(order)}, {len(order) + 1} LIMIT {min(count, limit)}"
        rows: list[Values] = run(query, [*columns, to_arrow(np.arange(count))], count, lambda found: found.fetchall())
        if any(isinstance(value, list | dict) for row in rows for value in row):
            raise ValueError("it gives a list or a record: order by one value of it, such as tags[1] or len(tags)")
        return [(row[:-1], row[-1]) for row in rows]

    def sorted(self, rows: Sequence[tuple[Values, Any]]) -> list[tuple[Values, Any]]:
        """Rows from several calls of `first`, in one order. Ties stay in order."""
        return sorted(rows, key=lambda row: cmp_to_key(self._compare)(row[0]))

    def _compare(self, ones: Values, others: Values) -> int:
        for key, one, other in zip(self.keys, ones, others, strict=True):
            if one == other:
                continue
            if one is None or other is None:
                return -1 if (one is None) == key.nulls_first else 1
            if isinstance(one, str) != isinstance(other, str):
                raise ValueError(_MIXED)
            return -1 if (one < other) != key.descending else 1
        return 0


def parse_order(text: str) -> Order:
    """Such as `language, abs(edu - 0.2) DESC NULLS FIRST`. A RecipeError has the end of a sentence about it."""
    if len(text) > LONGEST or "\0" in text:
        raise RecipeError(f"is longer than {LONGEST:,} characters, or is not text")
    keys, columns = [], 0
    try:
        for entry in _entries(text):
            expression = parse(sql_of(entry["expression"]), "any", columns)
            if not expression.uses:
                raise RecipeError("has a part that is the same for every document: write a name without single quotes")
            keys.append(Key(expression, entry["type"] == "DESCENDING", entry["null_order"] == "NULLS FIRST"))
            columns += len(expression.uses)
    except (RecursionError, orjson.JSONDecodeError, orjson.JSONEncodeError):
        raise RecipeError("is nested too deeply") from None
    return Order(keys)


def _entries(text: str) -> list[dict[str, Any]]:
    """The parts between the commas, as parse trees."""
    tree = tree_of(f"true ORDER BY {text}")
    if tree["error"]:
        raise RecipeError(f"is not SQL: {tree['error_message']}")
    statement, *others = tree["statements"]
    modifiers = statement["node"].get("modifiers", [])
    if others or len(modifiers) != 1 or statement["node"]["type"] != "SELECT_NODE":
        raise RecipeError("must be only what follows ORDER BY, such as edu DESC, words")
    return list(modifiers[0]["orders"])
