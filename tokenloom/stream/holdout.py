"""The build's holdout, on a stream of documents."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

from tokenloom.errors import SourceError, UsageError, at_least, one_of
from tokenloom.hashing import BUCKETS, Sides, document_hash, is_blank
from tokenloom.recipe.model import Holdout
from tokenloom.sources.fields import field_names
from tokenloom.sources.reading import Reading
from tokenloom.storage.layout import SPLITS, SplitName
from tokenloom.storage.reasons import Reason
from tokenloom.stream.reading import Document, Ids, content_of

D = TypeVar("D", bound=Document)


def bucket(text: str, buckets: int = BUCKETS, *, normalize: bool = False) -> int:
    """A text's bucket. With `normalize`, copies that differ only in whitespace share one, but a build may disagree."""
    at_least(1, buckets=buckets)
    return _hash(text, normalize) % buckets


def _hash(text: str, normalize: bool) -> int:
    return document_hash(" ".join(text.split()) if normalize else text)


def partition(
    documents: Iterable[D],
    split: SplitName,
    *,
    text_field: str = "text",
    fraction: float = 0.01,
    test_fraction: float = 0,
    normalize: bool = False,
    dropped: Counter[str] | None = None,
) -> Iterator[D]:
    """The documents on one side, in order. Rows that hold none are counted in `dropped`, by reason."""
    one_of(SPLITS if test_fraction else SPLITS[:2], split=split)
    try:
        holdout = Holdout(fraction=fraction, test_fraction=test_fraction)
    except ValueError:
        raise UsageError(
            f"fraction and test_fraction must be 0 or more, and add up to below 1, not {fraction} and {test_fraction}"
        ) from None
    sides = Sides.of(holdout.fraction, holdout.test_fraction)
    counts = Counter[str]() if dropped is None else dropped

    def side() -> Iterator[D]:
        fields, found = None, False
        for document in documents:
            place = _place(content_of(document, text_field), normalize)
            found |= place is not Reason.MISSING
            if not found and not fields and isinstance(document, Mapping):
                fields = field_names(dict(document))
            if isinstance(place, Reason):
                counts[place.name.lower()] += 1
            elif SPLITS[sides.numbers(place)] == split:
                yield document
        if not found and fields is not None:
            raise SourceError(f"the stream {Reading(text_field=text_field).lacks(fields)}")

    return side()


def _place(content: str | Ids | Reason, normalize: bool) -> int | Reason:
    """The hash, or why there is none."""
    if isinstance(content, Reason):
        return content
    if isinstance(content, str):
        return Reason.BLANK if is_blank(content) else _hash(content, normalize)
    return document_hash(content.astype("<u4").tobytes()) if len(content) else Reason.BLANK
