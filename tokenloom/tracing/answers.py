"""What tracing gives. Later releases may add fields, and keep these."""

from typing import Any, Literal, NotRequired, TypedDict

from tokenloom.storage.parents import Earlier

TextFrom = Literal["download", "joined rows", "stored text", "original file", "decoded ids", "barred"]


class Place(TypedDict):
    """A document within a split."""

    ref: str
    split: str
    start: int
    length: int
    cut: bool
    hash: str
    source: str
    file: str
    row: int  # from 0
    line: int | None  # from 1, in formats whose rows are lines
    fields: NotRequired[dict[str, Any]]  # under keep_fields
    barred: NotRequired[bool]  # then it has no text, fields or signals


class Measured(TypedDict):
    signals: dict[str, float | str | None]  # all that its source measured
    signals_lost: NotRequired[str]  # why the store no longer has them


class Document(Place, Measured):
    text: str  # all of it, even where the split holds a cut of it
    text_from: TextFrom
    url: NotRequired[str]  # of a page
    record: NotRequired[str]  # its id in the WARC file
    read_from: NotRequired[list[Earlier]]  # if its source is a version: its place there, and so on to the first file
    before_edits: NotRequired[str | None]  # if it is asked for. None where it is forgotten, or no place has it


class Row(TypedDict):
    """One sequence of a batch: the tokens [start, end), and the documents that they come from.

    Those count within the whole split, or within a source whose documents are scattered over it.
    """

    rank: int
    sequence: int
    start: int
    end: int
    documents: list[Document]
    tokens: list[int]  # how many each document gives
    part: NotRequired[str]  # of a mixture
