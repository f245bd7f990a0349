"""Every error that Tokenloom raises on purpose. A message names the thing, the place and the way out."""

from collections.abc import Iterable
from difflib import get_close_matches

__all__ = [
    "DamagedError",
    "RecipeError",
    "RefError",
    "ResumeError",
    "SourceError",
    "StoppedError",
    "StoreError",
    "StoreUnreachableError",
    "TextError",
    "TokenizerError",
    "TokenloomError",
    "UnavailableError",
    "UsageError",
]


class TokenloomError(Exception):
    """The root of Tokenloom's errors."""


class UsageError(TokenloomError, ValueError):
    """An argument that cannot be right."""


class RecipeError(UsageError):
    """A recipe that cannot be right."""


class ResumeError(UsageError):
    """A saved state that does not belong to this loader."""


class SourceError(TokenloomError):
    """A source that cannot be found or read, or that holds too little."""


class UnavailableError(SourceError):
    """A source that could not be read this time. Unlike a fault in its content, this says nothing about the next."""


class BadRowError(SourceError):
    """Bad rows that the recipe does not allow for. They are a mistake to mend, so no fallback stands in for them."""


class TokenizerError(TokenloomError):
    """A tokenizer that cannot be found or used."""


class TextError(TokenloomError):
    """A document whose exact text is in no place any more."""


class RefError(TokenloomError, LookupError):
    """A ref that names no version, or several."""


class StoreError(TokenloomError):
    """A store that cannot be read or written."""


class DamagedError(StoreError):
    """A stored file that is missing, or is not what its manifest says. `path` is its place in the store."""

    def __init__(self, message: str, path: str = "") -> None:
        super().__init__(message)
        self.path = path


class PassingError(TokenloomError):
    """A fault after which the same task may succeed."""


class StoreUnreachableError(StoreError, PassingError):
    """A remote store that did not answer."""


class OutdatedError(TokenloomError):
    """What a build resolved has moved since. The build starts over, and keeps its finished pieces."""


class StoppedError(TokenloomError):
    """The run was told to stop."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """` (did you mean ...?)` for the nearest choice, or nothing if none is near."""
    nearest = get_close_matches(word.lower(), list(choices), n=1)
    return f' (did you mean "{nearest[0]}"?)' if nearest else ""


def at_least(least: int, **values: int) -> None:
    """Refuse any of the named arguments that is not a whole number of `least` or more."""
    for name, value in values.items():
        if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
            raise UsageError(f"{name} must be a whole number of at least {least}, not {value!r}")


def one_of(choices: Iterable[str], **values: str) -> None:
    """Refuse any of the named arguments that is not among `choices`."""
    allowed = list(choices)
    for name, value in values.items():
        if value not in allowed:
            raise UsageError(f"{name} must be one of {', '.join(allowed)}, not {value!r}")
