"""Dates in conditions. Whatever a file holds, a date reaches DuckDB as text, and is read as a moment in UTC.

Only one that starts with its year is read: DuckDB would put 05/06/21 in the year 5.
"""

import re
from datetime import UTC, date, datetime

_YEAR_FIRST = r"^\s*[0-9]{4}[-/]"
_DATE = re.compile(r"\s*([0-9]{4})[-/]([0-9]{1,2})[-/]([0-9]{1,2})(?:[T ]+([0-9]{1,2})(:.*?))?\s*(?:UTC\s*)?")
_YEAR_LAST = re.compile(r"\s*[0-9]{1,2}(?:([-/])[0-9]{1,2}\1(?:[0-9]{2}){1,2}|\.[0-9]{1,2}\.[0-9]{4})(?: .*)?")

# SQL around a `value`.
MOMENT = f"CAST(regexp_extract(value::VARCHAR, '{_YEAR_FIRST}.*') AS TIMESTAMPTZ)"
TRY_MOMENT = f"TRY_{MOMENT}"
MOMENT_OR_TEXT = (  # equal for one moment however it is written; the list serves to name the value twice
    "list_transform([value::VARCHAR], "
    f"lambda item: coalesce(TRY_CAST(regexp_extract(item, '{_YEAR_FIRST}.*') AS TIMESTAMPTZ)::VARCHAR, item))[1]"
)


def starts_with_year(text: str) -> bool:
    return bool(re.match(_YEAR_FIRST, text))


def resembles_one(text: str) -> bool:
    """Whether it is meant as a date, though it may be none that can be read."""
    return bool(_DATE.fullmatch(text) or _YEAR_LAST.fullmatch(text))


def moment(text: str) -> datetime | None:
    if not (found := _DATE.fullmatch(text)):
        return None
    year, month, day, hour, rest = found.groups("")
    try:
        read = datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}T{hour:0>2}{rest}")
        return read.astimezone(UTC) if read.tzinfo else read.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None


def as_text(value: date) -> str:
    """A table's date or timestamp, as a JSON file would have it."""
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone(UTC).isoformat().replace("+00:00", "Z")
    return value.isoformat()
