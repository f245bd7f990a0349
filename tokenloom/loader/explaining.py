"""From an order's sequences to their documents. This needs the readers and a tokenizer, so it is imported on demand."""

from collections.abc import Sequence

from tokenloom.loader.mixed_order import AnyOrder, MixedOrder, by_part
from tokenloom.storage.barred import refuse_without_store
from tokenloom.storage.shards import Numbers
from tokenloom.tracing.answers import Row
from tokenloom.tracing.texts import shown_in


def rows_of(order: AnyOrder, parts: Numbers, sequences: Numbers, ranks: Sequence[int]) -> list[Row]:
    """Each sequence's row, with the documents that its tokens came from.

    A row's tokens are its seq_len inputs and the one after them, which is a shifted label.
    A packed row's are its documents' alone, and its `start` and `end` are only the first one's start and so many more.
    """
    rows: dict[int, Row] = {}
    for number, own in by_part(parts):
        part = order.parts[number]
        contents = part.split.contents()
        refuse_without_store(contents)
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
