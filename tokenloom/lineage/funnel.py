"""For the card: how the rows that were read came down to the documents that were kept."""

from collections import Counter

from tokenloom.curation.rules import rules_of
from tokenloom.lineage.answers import Funnel, Stage
from tokenloom.storage.layout import SourceSummary, sources_in
from tokenloom.storage.store import Record

_ORDER = ["skipped", "repeated_header", "bad_row", "not_a_page", "where", "missing", "null", "filtered", "blank",
          "barred", "not_sampled", "language", "quality", "contaminated", "not_fresh", "validation_copy", "duplicate",
          "near_duplicate", "other_side", "not_taken", "over_cap"]  # fmt: skip


def funnel(sources: list[SourceSummary], recipe: Record) -> Funnel:
    """The rows left after each reason, in the order of the rules, since a row counts under the first that drops it."""
    entries = [entry for each in sources_in(recipe).values() for entry in each.get("quality", [])]
    labels = [
        *rules_of([each for each in entries if not each.startswith("-")]),
        *(f"contaminated:{each['name']}" for each in recipe.get("decontaminate", [])),
    ]
    ranks = {label: number for number, label in enumerate(labels)}
    dropped = sum((Counter(source["dropped"]) for source in sources), Counter[str]())
    kept = sum(side["documents"] for source in sources for part in source["parts"] for side in part["read"].values())
    left = rows = kept + dropped.total()
    stages = []
    for reason in sorted(dropped, key=lambda reason: (_turn(reason), ranks.get(reason, 0))):
        left -= dropped[reason]
        stages.append(Stage(reason=reason, dropped=dropped[reason], left=left))
    return Funnel(rows=rows, stages=stages, documents=kept)


def _turn(reason: str) -> int:
    kind = reason.partition(":")[0]
    return _ORDER.index(kind) if kind in _ORDER else len(_ORDER)
