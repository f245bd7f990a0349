"""What a source's `path` and `exclude` can say beyond a plain glob."""

import re
from collections.abc import Iterable

from tokenloom import limits
from tokenloom.errors import RecipeError

_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")


def alternatives(pattern: str) -> list[str]:
    """`*.{py,js}` is `*.py` and `*.js`."""
    done, pending = dict[str, None](), [pattern]
    for _ in range(2 * limits.ALTERNATIVES):
        if not pending:
            return list(done)
        if found := _BRACES.search(text := pending.pop()):
            pending += [text[: found.start()] + each + text[found.end() :] for each in reversed(found[1].split(","))]
        else:
            done[text] = None
    raise RecipeError(f"the braces of a path or of exclude give more than {limits.ALTERNATIVES:,} alternatives")


class Excluded:
    """Patterns as in a .gitignore file, over paths below the source's root."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._lines = [(pattern, line.removeprefix("./")) for pattern in patterns for line in alternatives(pattern)]
        self.idle = dict.fromkeys(pattern for pattern, _ in self._lines)  # those that have matched nothing yet
        if self._lines:
            from pathspec import GitIgnoreSpec

            try:
                self._specs = [GitIgnoreSpec.from_lines([line.removeprefix("!")]) for _, line in self._lines]
            except ValueError as error:
                raise RecipeError(f"exclude: {error}") from None

    def note_present(self, paths: Iterable[str]) -> None:
        for path in paths:
            self.__contains__(path)

    def __contains__(self, path: str) -> bool:
        """The last pattern that matches decides."""
        verdict = False
        for number, (pattern, line) in enumerate(self._lines):
            if self._specs[number].match_file(path):
                self.idle.pop(pattern, None)
                verdict = not line.startswith("!")
        return verdict
