"""Counts as people write and read them, and users' text made safe to show."""

import re
from decimal import Decimal

_SCALES = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9, "t": 10**12}
_COUNT = re.compile(r"((?:\d{1,3}(?:[,_ ]\d{3})+|\d[\d_]*)(?:\.\d+)?(?:e\+?\d{1,2})?) ?([kmbgt]?)")


def parse_count(text: str) -> int:
    """`110M`, `1.5B`, `2e9` or `1,000,000` as a whole number."""
    match = _COUNT.fullmatch(text.strip().lower())
    if not match:
        raise ValueError(f"{text!r} is not a count such as 5000, 110M or 1.5B")
    digits, scale = match.groups()
    if scale and "," in digits:
        raise ValueError(f"the comma in {text!r} can be read in two ways: use a decimal point, or no separator")
    value = Decimal(re.sub("[,_ ]", "", digits)) * _SCALES[scale]
    if value % 1 or (not scale and re.fullmatch(r"\d+\.\d{3}", digits)):
        raise ValueError(f"{text!r} is not a whole number")
    return int(value)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def short_count(count: float) -> str:
    return _scaled(count, ["", "k", "M", "B", "T"])


def short_bytes(count: float) -> str:
    return _scaled(count, [" B", " kB", " MB", " GB", " TB"])


def _scaled(count: float, units: list[str]) -> str:
    while count >= 999.5 and len(units) > 1:
        count, units = count / 1000, units[1:]
    return f"{count:.3g}{units[0]}"


_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: str) -> str:
    """Control characters, apart from newline and tab, as their escapes."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def one_line(text: str) -> str:
    return visible(text).replace("\n", "\\n").replace("\t", "\\t")
