"""From an order's sequences to their documents. This needs the readers and a tokenizer, so it is imported on demand."""

from collections.abc import Sequence

from tokenloom.errors import StoreError, StoreUnreachableError
from tokenloom.loader.mixed_order import AnyOrder, MixedOrder, by_part
from tokenloom.storage.contents import Contents
from tokenloom.storage.shards import Numbers
from tokenloom.storage.store import MARKER
from tokenloom.tracing.answers import Row
from tokenloom.tracing.texts import shown_in
from tokenloom.waiting import spawn

_PATIENCE = 20  # seconds to wait for the store


def rows_of(order: AnyOrder, parts: Numbers, sequences: Numbers, ranks: Sequence[int]) -> list[Row]:
    """Each sequence's row, with the documents that its tokens came from.

    A row's tokens are its seq_len inputs and the one after them, which is a shifted label.
    A packed row's are its documents' alone, and its `start` and `end` are only the first one's start and so many more.
    """
    rows: dict[int, Row] = {}
    for number, own in by_part(parts):
        part = order.parts[number]
        contents = part.split.contents()
        _refuse_without_store(contents)
        starts = part.starts(sequences[own]) + part.split.start
        for at, start in zip(own.tolist(), starts.tolist(), strict=True):
            rows[at] = Row(rank=ranks[at], sequence=int(sequences[at]), start=start, end=start, documents=[], tokens=[])
            if isinstance(order, MixedOrder):
                rows[at]["part"] = order.names[number]
        owners, starts, sizes = part.runs(sequences[own])
        ranges = list(zip(starts.tolist(), (starts + sizes).tolist(), strict=True))
        found = shown_in(contents.splits[part.split.whole_name], ranges)
        for at, (start, end), documents in zip(own[owners].tolist(), ranges, found, strict=True):
            rows[at]["documents"] += documents
            rows[at]["tokens"] += [min(end, d["start"] + d["length"]) - max(start, d["start"]) for d in documents]
    for row in rows.values():
        row["end"] = row["start"] + sum(row["tokens"])
    return [rows[at] for at in sorted(rows)]


def _refuse_without_store(contents: Contents) -> None:
    """Refuse a version that is read from the node's cache while its store does not answer.

    Only the store knows the bars, and a folder that is not mounted would seem to have none.
    """
    if not contents.node.through_cache:
        return
    files = contents.store.files
    try:
        if spawn(lambda: files.entry(MARKER)).result(_PATIENCE):
            return
        reason = "there is no store there now"
    except TimeoutError:
        reason = f"it did not answer in {_PATIENCE} seconds"
    except StoreError as error:
        reason = str(error)
    raise StoreUnreachableError(
        f"cannot explain a batch of {contents.ref}: only {files.describe()} knows which texts are barred, and it is "
        f"out of reach ({reason}). Save the loader's state, and run `tokenloom explain` where the store can be read"
    )
