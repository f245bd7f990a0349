"""Markdown in which users' text stays text, and which fits the column that Prefect gives an artifact.

That column neither scrolls nor breaks words, so what is too wide is printed over the panel beside it. Only a fence
scrolls.
"""

import re
import textwrap

from tokenloom.wording import one_line

Table = tuple[list[str], list[list[str]]]  # a header and rows

_MARKUP = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.|:(?=//)|@(?=\S*\.)")
_COLUMN, _CELL_PADDING = 584, 16  # in pixels, in a window of 1280
_CODE_LETTERS = 64  # that fit on a list's line
_HEADING_LETTERS = 24


def table(whole: Table) -> str:
    """A table in Markdown. One that is too wide becomes several, each with the first column."""
    columns = list(zip(whole[0], *whole[1], strict=True))
    widths = [_CELL_PADDING + max(_pixels(word) for cell in each for word in cell.split(" ")) for each in columns]
    if widths[0] + max(widths[1:]) > _COLUMN:
        return fence(_aligned(columns))
    parts: list[list[int]] = [[0]]
    for number in range(1, len(columns)):
        if sum(widths[each] for each in [*parts[-1], number]) > _COLUMN:
            parts.append([0])
        parts[-1].append(number)
    return "\n\n".join(_piped([columns[number] for number in part]) for part in parts)


def _pixels(word: str) -> float:
    """About how wide a word is, at most, in a table's font."""
    return sum(_letter_pixels(letter) for letter in one_line(word))


def _letter_pixels(letter: str) -> float:
    if letter in "ijlrtf.,:/-":
        return 5.5
    if "\u2500" <= letter <= "\u259f":  # a histogram's bars
        return 11.5
    return 14 if letter in "mw@%" or letter.isupper() or not letter.isascii() else 9


def _piped(columns: list[tuple[str, ...]]) -> str:
    header, *rows = zip(*columns, strict=True)
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(map(escaped, line))} |" for line in lines)


def _aligned(columns: list[tuple[str, ...]]) -> str:
    cells = [[one_line(cell) for cell in column] for column in columns]
    padded = [[cell.ljust(max(map(len, column))) for cell in column] for column in cells]
    return "\n".join("  ".join(row).rstrip() for row in zip(*padded, strict=True))


def heading(level: int, text: str) -> str:
    """A heading, in which a long word is given places to break: spaces of no width."""
    return f"{'#' * level} " + escaped(re.sub(rf"(\S{{{_HEADING_LETTERS}}})(?=\S)", "\\1\u200b", text))


def item(text: str, name: str = "") -> str:
    """A list's entry, with the text as code."""
    opening = f"- {name}:" if name else "-"
    if max(map(len, one_line(text).split(" "))) <= _CODE_LETTERS:
        return f"{opening} {code(text)}"
    return f"{opening}\n{textwrap.indent(fence(one_line(text)), '  ')}"


def escaped(text: str) -> str:
    return _MARKUP.sub(lambda match: f"&#{ord(match[0])};", one_line(text))


def code(text: str) -> str:
    ticks = _ticks(text, 1)
    return f"{ticks} {one_line(text)} {ticks}"


def fence(text: str) -> str:
    ticks = _ticks(text, 3)
    return f"{ticks}text\n{text}\n{ticks}"


def _ticks(text: str, least: int) -> str:
    """More backticks than the text has in a row, so that it cannot close its own span."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
