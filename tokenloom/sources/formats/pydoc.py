"""Python's help topics, which every installation keeps in `pydoc_data/topics.py`. The file is parsed, not run."""

import ast
from collections.abc import Iterator

from tokenloom.errors import SourceError
from tokenloom.sources.entries import Entry
from tokenloom.sources.slices import Cutting, Slice, slice_rows


def cut(entry: Entry, cutting: Cutting) -> Iterator[Slice]:
    try:
        table = next(node for node in ast.walk(ast.parse(entry.stream.read())) if isinstance(node, ast.Dict))
        topics = [
            (key.lineno - 1, ast.literal_eval(text)) for key, text in zip(table.keys, table.values, strict=True) if key
        ]
    except (SyntaxError, ValueError, StopIteration):
        raise SourceError(f"{entry.label} is not a table of Python help topics") from None
    return slice_rows([(line, {"text": text}, len(text)) for line, text in topics], cutting, lined=True)
