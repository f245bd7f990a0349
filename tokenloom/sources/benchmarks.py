"""A benchmark's items. It is read like a source, but whole and at once, and any row that cannot be read is an error."""

from collections import Counter
from typing import NamedTuple

from tokenloom.errors import SourceError
from tokenloom.sources.documents import lacks_field, read_piece
from tokenloom.sources.formats import passed_over
from tokenloom.sources.inputs import InputFile
from tokenloom.sources.pieces import Piece, cut_files
from tokenloom.sources.reading import Reading
from tokenloom.sources.slices import Slice
from tokenloom.storage.reasons import Reason

_EMPTY = (Reason.BLANK, Reason.NULL, Reason.MISSING)  # in a text file, a blank line only parts the items


class Item(NamedTuple):
    file: str
    row: int
    line: int | None
    text: str


def read_items(
    files: list[InputFile], reading: Reading, skip: int, split_on: str | None
) -> tuple[list[Item], list[str]]:
    """Every item, and the warnings. A row with an empty or null text is an item too, which cannot be checked.

    `split_on` is as the benchmark gives it: None if it does not say what an item is in a text file.
    """
    items = []
    rows = 0
    seen = set[str]()  # the optional fields that some row had
    members = Counter[str]()  # of archives, that were passed over
    for file in files:
        for slices in cut_files([file], reading, skip):
            skip -= sum(each.skip for each in slices)
            members.update({each.member: each.passed_over for each in slices if each.passed_over})
            for slice_ in Piece([file], slices).wanted:
                name = slice_.label_in(file)
                for batch in read_piece(Piece([file], [slice_]), reading):
                    rows += len(batch.rows)
                    seen |= batch.seen
                    for problem in batch.problems:
                        line = problem.line or (slice_.lined and slice_.first_row + problem.row + 1)
                        place = f" line {line}" if line else f" row {slice_.first_row + problem.row}"
                        raise SourceError(f"{name}{place * (problem.kind != 'fieldless')} {problem.reason}")
                    for row, reason, content in zip(batch.rows, batch.reasons, batch.contents, strict=True):
                        if reason == Reason.KEPT or (reason in _EMPTY and slice_.format != "text"):
                            row += slice_.first_row
                            text = content if isinstance(content, str) else ""
                            if split_on is None and _is_text_file(slice_, reading):
                                _refuse_several_lines(name, text)
                            items.append(Item(name, row, row + 1 if slice_.lined else None, text))
    if rows and (unseen := [name for name in reading.where_fields if name not in seen]):
        raise SourceError(lacks_field(reading, unseen[0], files))
    if not any(item.text.strip() for item in items):
        raise SourceError("it has no item with any text")
    return items, [f"in its archives, {passed_over(members.total(), list(members))}"] if members else []


def _is_text_file(slice_: Slice, reading: Reading) -> bool:
    """An archive's text members are samples, whose `text` is the member."""
    is_member = slice_.format == "webdataset" and reading.needed_fields() in (["text"], ["txt"])
    return slice_.format == "text" or is_member


def _refuse_several_lines(name: str, text: str) -> None:
    """No guess is safe: a list read as one item hides its short questions, and a stray line matches innocent texts."""
    if len(text.strip().splitlines()) > 1:
        raise SourceError(
            f"{name} is text of several lines, which may be one item or many: "
            "set split_on to line, blank_line or file, to say what one item is"
        )
