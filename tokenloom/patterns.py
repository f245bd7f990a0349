"""A user's regular expressions. They run on RE2, whose time grows only as the text does, whatever the pattern."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

import re2

_GROUP = re.compile(r"\\([1-9\\])")  # in a replacement


def compiled(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    return re2.compile(pattern, options)


def check_pattern(pattern: str, replacement: str) -> None:
    """Raise a ValueError that says what is wrong with either."""
    if not pattern:
        raise ValueError("has an empty pattern")
    try:
        groups = compiled(pattern).groups
    except re2.error as error:
        why = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
        raise ValueError(
            f"{pattern!r} is not a pattern of RE2, which has no look-around and no back references: {why}"
        ) from None
    for name in _GROUP.findall(replacement):
        if name.isdecimal() and int(name) > groups:
            raise ValueError(rf"{replacement!r} names \{name}, and {pattern!r} has no such group")


def replacer(pattern: str, replacement: str) -> Callable[[str], str]:
    r"""In the replacement, \1 to \9 are the pattern's groups and \\ is a backslash. All else is plain text."""

    def filled(match: Any) -> str:
        return _GROUP.sub(lambda name: "\\" if name[1] == "\\" else match.group(int(name[1])) or "", replacement)

    return partial(compiled(pattern).sub, filled)
