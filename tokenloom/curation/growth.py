"""How much text a condition can make. DuckDB's own memory limit does not count the strings that functions give."""

from typing import NamedTuple

_NUMBER_BYTES = 48  # of a number or a date, as text
_ITEM_BYTES = 16  # that a list takes for each item


class Growth(NamedTuple):
    """An expression, with only what decides the size of its result."""

    name: str
    arguments: tuple["Growth", ...]
    text: str | None  # if it is a constant
    holds_text: bool  # else it is a number, a truth or a date

    def total(self, column_bytes: int, rows: int) -> int:
        """The most bytes in all its results for so many rows, whose largest column has that size."""
        return self._sizes(column_bytes, rows)[1]

    def _sizes(self, column_bytes: int, rows: int) -> tuple[int, int]:
        """The size of its own result, and of all that is made on the way."""
        if self.name == "COLUMN_REF":
            return column_bytes, 0
        if self.text is not None:
            return rows * len(self.text.encode()), 0
        below = [each._sizes(column_bytes, rows) for each in self.arguments]
        made = sum(total for _, total in below)
        if not (self.holds_text and below):
            return rows * _NUMBER_BYTES, made
        size = self._result([size for size, _ in below], rows)
        return size, made + size

    def _result(self, sizes: list[int], rows: int) -> int:
        first = sizes[0]
        match self.name:
            case "replace" | "regexp_replace" if len(sizes) >= 3:
                return self._replaced(first, sizes[2], rows)
            case "string_split" | "split":
                return first + _ITEM_BYTES * (first + rows)
            case "list_value" | "ARRAY_CONSTRUCTOR":  # as text, its quotes are escaped
                return 2 * sum(sizes) + _ITEM_BYTES * len(sizes) * rows
            case "CAST" if self.arguments[0].name == "CAST":  # bits take eight times as much when they become text
                return 8 * first
            case "||" | "concat":
                return sum(sizes)
        return max(sizes)

    def _replaced(self, size: int, new_size: int, rows: int) -> int:
        old, new = self.arguments[1].text, self.arguments[2].text
        each = new_size if new is None else len(new.encode())
        if self.name == "replace":
            return max(size, size * each // max(1, len((old or "").encode())))
        return size + (size + rows) * each  # a pattern may match at every place
