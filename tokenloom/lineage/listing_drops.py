"""The `dropped` query: which of the rows that a build left out are counted and listed."""

from collections import Counter

from tokenloom.errors import UsageError, at_least, suggestion
from tokenloom.lineage.answers import Dropped
from tokenloom.lineage.drops import Drop, Drops
from tokenloom.lineage.querying import Query
from tokenloom.storage.artifacts import Manifests
from tokenloom.storage.contents import open_ref
from tokenloom.storage.reasons import FIRST_LABEL, Reason, reason_name
from tokenloom.storage.store import Store, StoreUrl


def dropped(
    ref: str,
    *,
    source: str | None = None,
    reason: str | None = None,
    where: str | None = None,
    order_by: str | None = None,
    limit: int = 20,
    store: StoreUrl = None,
) -> Dropped:
    """Up to `limit` rows that a version's build read and left out: the first of each source and reason, in turn.

    `reason` may be the start of several, such as quality or quality:gopher. `where` and `order_by` are SQL over
    signals and kept fields. With `order_by`, the rows are the first in that order, whatever their reasons.
    """
    at_least(0, limit=limit)
    dataset = open_ref(Store.open(store), ref)
    if source not in (None, *dataset.sources):
        names = dataset.sources
        raise UsageError(f'there is no source "{source}"{suggestion(source or "", names)}; they are {", ".join(names)}')
    sources = [each for each in dataset.artifact.meta["sources"] if source in (None, each["name"])]
    query = Query.of(dataset, where, order_by)
    if (limit or query) and not all("selection" in each for each in sources):
        raise UsageError(
            f"{dataset.ref} is in store format 1, which keeps only counts of dropped rows: "
            "build its recipe under another name, which tokenizes nothing again"
        )
    drops = Drops(dataset, Manifests(dataset.store))
    if reason:
        _check_reason(reason, drops)
    counts = {
        (each["name"], name): count
        for each in sources
        for name, count in each["dropped"].items()
        if count and _is_under(name, reason or name)
    }
    first: list[Drop] = []
    if query:
        matching, first = drops.searched(query, counts, limit)
        counts = matching if where is not None else counts
    if order_by is None:
        first = drops.first(_quotas(counts, limit), query)
    totals = Counter[str]()
    for (_, name), count in counts.items():
        totals[name] += count
    return Dropped(
        ref=dataset.ref,
        counts=dict(totals.most_common()),
        documents=drops.described(first, texts=True),
        warnings=query.warnings() if query else [],
    )


def _check_reason(reason: str, drops: Drops) -> None:
    labels = {label: None for piece in drops.pieces for label in piece.holdout.meta["labels"]}
    known = [*(reason_name(each) for each in Reason if 0 < each < FIRST_LABEL), "skipped", *labels]
    if not any(_is_under(name, reason) for name in [*known, "language", "quality", "contaminated"]):
        raise UsageError(f'there is no reason "{reason}"{suggestion(reason, known)}; they are {", ".join(known)}')


def _quotas(counts: dict[tuple[str, str], int], limit: int) -> Counter[tuple[str, str]]:
    """How many to list of each source and reason. What a rare reason leaves goes to the commoner ones."""
    quotas = Counter[tuple[str, str]]()
    listed = sorted((count, key) for key, count in counts.items() if key[1] != "skipped")  # those are never parsed
    for number, (count, key) in enumerate(listed):
        quotas[key] = min(count, (limit - quotas.total()) // (len(listed) - number))
    return quotas


def _is_under(name: str, reason: str) -> bool:
    return name == reason or name.startswith((f"{reason}:", f"{reason}."))
