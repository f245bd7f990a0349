"""The build's holdout, on a stream of documents."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, TypeVar

from tokenloom.errors import SourceError, UsageError, at_least, one_of
from tokenloom.hashing import BUCKETS, document_hash, first_validation_bucket, is_blank
from tokenloom.recipe.model import Holdout
from tokenloom.sources.fields import field_names
from tokenloom.sources.reading import Reading
from tokenloom.storage.layout import SPLITS
from tokenloom.storage.reasons import Reason
from tokenloom.stream.reading import Document, Ids, content_of

D = TypeVar("D", bound=Document)


def bucket(text: str, buckets: int = BUCKETS, *, normalize: bool = False) -> int:
    """A text's bucket. With `normalize`, copies that differ only in whitespace share one, but a build may disagree."""
    at_least(1, buckets=buckets)
    return document_hash(" ".join(text.split()) if normalize else text) % buckets


def partition(
    documents: Iterable[D],
    split: Literal["train", "validation"],
    *,
    text_field: str = "text",
    fraction: float = 0.01,
    normalize: bool = False,
    dropped: Counter[str] | None = None,
) -> Iterator[D]:
    """The documents on one side, in order. Rows that hold none are counted in `dropped`, by reason."""
    one_of(SPLITS, split=split)
    try:
        first = first_validation_bucket(Holdout(fraction=fraction).fraction)
    except ValueError:
        raise UsageError(f"fraction must be a multiple of 0.001 from 0 to below 1, not {fraction}") from None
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
            elif (place >= first) == (split == "validation"):
                yield document
        if not found and fields is not None:
            raise SourceError(f"the stream {Reading(text_field=text_field).lacks(fields)}")

    return side()


def _place(content: str | Ids | Reason, normalize: bool) -> int | Reason:
    """The bucket, or why there is none."""
    if isinstance(content, Reason):
        return content
    if isinstance(content, str):
        return Reason.BLANK if is_blank(content) else bucket(content, normalize=normalize)
    return document_hash(content.astype("<u4").tobytes()) % BUCKETS if len(content) else Reason.BLANK
