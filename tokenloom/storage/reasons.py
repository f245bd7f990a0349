"""Why a row is in neither split, or KEPT. The numbers are an index's `fate` column; summaries use the names."""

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
