"""The warning that one reason drops most of a source."""

from collections.abc import Iterator
from typing import Literal

from tokenloom.curation.rules import RULE_SETS, rules_of
from tokenloom.steps.select import Selection

# These pick a part of a source on purpose. Bad rows, and a `where` that meets only nulls, have warnings of their own.
_EXPECTED = ("skipped", "where", "not_sampled", "not_taken", "over_cap", "bad_row")
# These drop a row before it is a document, so their share is of the rows.
_OF_ROWS = ("blank", "null", "missing", "filtered", "barred", "repeated_header", "not_a_page")
_HINTS = {f"quality: {name}": " (the rule sets are made for English prose)" for name in RULE_SETS}


def heavy_losses(selection: Selection) -> Iterator[str]:
    """A warning for each such reason. A set of quality rules counts as one."""
    source, dropped = selection.source, selection.dropped
    results = [kept.holdout.meta for kept in selection.pieces]
    causes = {f"quality: {entry}": list(rules_of([entry])) for entry in source.quality}
    causes |= {reason: [reason] for reason in dropped if not reason.startswith(("quality:", *_EXPECTED))}
    if not (selection.tokens or source.validation_only):  # then the build lists all its reasons anyway
        causes = {cause: reasons for cause, reasons in causes.items() if cause in _HINTS}

    screens = [kept.screened.meta for kept in selection.pieces if kept.screened]
    judged = sum(each.get("judged_as_english", 0) for each in screens)
    foreign = sum(each.get("not_english", 0) for each in screens)
    if 2 * foreign > judged:
        yield (
            f'source "{source.name}": gopher judges it by English stop words, and {foreign:,} of {judged:,} documents '
            "do not read as English: set language, or take the rule out with -gopher.stop_words"
        )

    for cause, reasons in causes.items():
        unit: Literal["rows", "documents"] = "rows" if cause in _OF_ROWS else "documents"
        count = sum(dropped.get(reason, 0) for reason in reasons)
        total = sum(result[unit] for result in results)
        if 2 * count > total:
            yield (
                f'source "{source.name}": {cause} drops most of it, {count:,} of {total:,} {unit}; '
                f"`tokenloom dropped` shows them{'' if source.language else _HINTS.get(cause, '')}"
            )
