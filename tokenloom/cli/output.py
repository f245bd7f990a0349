"""Printing. Whatever came from a user's files is shown as text: no markup or escape code in it takes effect."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from tokenloom.wording import one_line, visible

_NUMBER = re.compile(r"[-+]?[\d,.]+( ?[a-zA-Z%]{1,2})?|-|")


def say(text: str = "") -> None:
    print(visible(text))


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def print_facts(facts: Iterable[tuple[str, str]]) -> None:
    for name, text in facts:
        print(f"{name:<13} {one_line(text)}")


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Columns that are never cut, so that a ref or a path can be copied. Those of numbers align on the right."""
    cells = [[_cell(value) for value in row] for row in rows]
    columns = list(zip(header, *cells, strict=True))
    widths = [max(map(len, column)) for column in columns]
    numeric = [all(_NUMBER.fullmatch(cell) for cell in column[1:]) for column in columns]
    for number, row in enumerate([header, *cells]):
        aligned = (c.rjust(w) if right else c.ljust(w) for c, w, right in zip(row, widths, numeric, strict=True))
        line = "  ".join(aligned).rstrip()
        print(f"\x1b[1m{line}\x1b[0m" if not number and sys.stdout.isatty() else line)


def _cell(value: object) -> str:
    text = "-" if value is None else f"{value:,}" if type(value) is int else str(value)
    return one_line(text)
