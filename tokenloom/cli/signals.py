"""Prints a document's signals, for `explain`, `peek` and `dropped`."""

import re
import shutil
from typing import TYPE_CHECKING

from tokenloom.cli.output import say
from tokenloom.wording import one_line

if TYPE_CHECKING:
    from tokenloom.lineage.answers import Failure, Measured

_WIDEST = 120
_TEXT_SHOWN = 60


def print_signals(document: "Measured", label: str, sql: str = "") -> None:
    """Print a document's signals, first those that the SQL names. Any others that are 0 are only counted."""
    if lost := document.get("signals_lost"):
        say(one_line(f"{label}{lost}"))
    signals, words = document["signals"], re.findall(r"\w+", sql)
    named = [name for name in dict.fromkeys(words) if name in signals]
    others = [name for name, value in signals.items() if name not in named and value != 0]
    entries = [f"{name}={_value(signals[name], 6)}" for name in named]
    entries += [f"{name}={_value(signals[name], 4)}" for name in others]
    if zeros := len(signals) - len(entries):
        entries.append(f"({zeros} more at 0)")

    width = min(_WIDEST, shutil.get_terminal_size((_WIDEST, 0)).columns) - len(label)
    lines: list[str] = []
    for entry in map(one_line, entries):
        if lines and len(lines[-1]) + 2 + len(entry) <= width:
            lines[-1] += f"  {entry}"
        else:
            lines.append(entry)
    for number, line in enumerate(lines):
        say((" " * len(label) if number else label) + line)


def failure_line(failed: "Failure") -> str:
    """The rule that a document failed, with enough digits to tell its value from the threshold."""
    values = " and ".join(f"{name} is {_value(value, 10)}" for name, value in failed["values"].items())
    return f"{values}, which fails {failed['rule']}" if values else f"it fails {failed['rule']}"


def _value(value: float | str | None, digits: int) -> str:
    if value is None:
        return "null"
    if isinstance(value, str):
        return repr(value[:_TEXT_SHOWN])
    return f"{value:.0f}" if value.is_integer() and abs(value) < 1e15 else f"{value:.{digits}g}"
