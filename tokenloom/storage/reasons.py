"""Why a row is in no split, or KEPT. The numbers are an index's `fate` column; summaries use the names."""

from collections.abc import Sequence
from enum import IntEnum


class Reason(IntEnum):
    KEPT = 0
    BLANK = 1
    NULL = 2
    MISSING = 3  # it does not have the text field
    BAD_ROW = 4
    FILTERED = 5  # by the transform
    BARRED = 6
    VALIDATION_COPY = 7  # a validation-only source has it
    NOT_FRESH = 8
    DUPLICATE = 9
    REPEATED_HEADER = 10  # of a table that was appended to another
    WHERE = 11
    NOT_SAMPLED = 12
    NEAR_DUPLICATE = 13
    NOT_TAKEN = 14  # by take: random or best
    OTHER_SIDE = 15  # under holdout.by, its text or its group is on another side already
    OVER_CAP = 16  # of holdout.max_tokens
    NOT_A_PAGE = 17  # a response in a WARC file that is no HTML, or no success


# A row that is dropped for one of these never becomes a document, alone or joined to others.
NO_DOCUMENT = (
    Reason.BLANK,
    Reason.NULL,
    Reason.MISSING,
    Reason.BAD_ROW,
    Reason.FILTERED,
    Reason.REPEATED_HEADER,
    Reason.WHERE,
    Reason.NOT_A_PAGE,
)
FIRST_LABEL = 64  # from here on, a number stands for one of an artifact's `labels`: a quality rule or a benchmark


def reason_name(number: int, labels: Sequence[str] = ()) -> str:
    return labels[number - FIRST_LABEL] if number >= FIRST_LABEL else Reason(number).name.lower()
