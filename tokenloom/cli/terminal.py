"""A terminal that has fewer characters than the texts do, as under an ASCII or Latin-1 locale."""

import codecs
import io
import os
import sys
from contextlib import suppress

_HANDLER = "tokenloom.stand_ins"
# For what trees, bars and marks are drawn with. None of the stand-ins for a bar is markup in a Markdown table.
_STAND_INS = {
    **dict(zip("│├└─×", "||`-x", strict=True)),
    **dict(zip("┆·▁▂▃▄▅▆▇█", "!.,,::++##", strict=True)),
    "⟦": "[[",
    "⟧": "]]",
    "…": "...",
}


def print_any_text() -> None:
    """From now on, a character that the output cannot encode is printed as a stand-in, or else as its escape."""
    codecs.register_error(_HANDLER, _stand_in)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors=_HANDLER)


def _stand_in(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeEncodeError):
        raise error
    character = error.object[error.start]
    return _STAND_INS.get(character, ascii(character)[1:-1]), error.start + 1


def typed_text(argument: str | None) -> str | None:
    """An argument's text, read as UTF-8 if the locale could not decode it. Its hash would be another text's."""
    if argument is not None and any("\udc80" <= character <= "\udcff" for character in argument):
        with suppress(UnicodeError):
            return os.fsencode(argument).decode("utf-8")
    return argument
