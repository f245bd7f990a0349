"""What the last state of a run that succeeded says."""

import re

from tokenloom.storage.store import Record

# The warnings are this run's. With nothing new, the sources' figures are those of the run that made the version.
_SHORTFALL = re.compile("short of its budget|going on without it|gives no training tokens| as the (fallback|top-up): ")
_NAMED = 10


def ending(result: Record) -> str:
    """The result's message, and each source that gave less than the recipe asked of it."""
    shortfalls = [warning for warning in result.get("warnings", []) if _SHORTFALL.search(warning)]
    if not shortfalls:
        return str(result["message"])
    shortfalls.sort(key=lambda warning: "short of its budget" not in warning)  # a list of runs shows only the start
    lines = shortfalls[:_NAMED]
    if rest := shortfalls[_NAMED:]:
        lines.append(f"and {len(rest)} more, in the log")
    return f"{result['message']}, with a shortfall: " + ";\n".join(lines)
