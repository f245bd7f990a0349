"""Every occurrence of a phrase in a version, by a scan that needs no index."""

from typing import TYPE_CHECKING

import orjson

from tokenloom.curation.phrases import phrase_of
from tokenloom.errors import at_least, one_of
from tokenloom.lineage.occurrences import Findings, Scope, Search
from tokenloom.lineage.searching_ids import IdSearch
from tokenloom.storage.contents import Contents, open_ref
from tokenloom.storage.layout import TOKENIZER
from tokenloom.storage.store import Store, StoreUrl
from tokenloom.tokenizing.lossless import control_ids, keeps_text
from tokenloom.tokenizing.spelling import spelling_of

if TYPE_CHECKING:
    from tokenloom.lineage.searching_texts import TextSearch


def search(
    ref: str,
    phrase: str,
    *,
    ignore_case: bool = False,
    split: str | None = None,
    source: str | None = None,
    limit: int = 10_000,
    store: StoreUrl = None,
) -> Search:
    """Count a phrase's occurrences in all splits, or in one, and list the first `limit` of them.

    With `ignore_case` it compares whole normalised words, so accents, punctuation and spacing do not count either.
    """
    at_least(0, limit=limit)
    dataset = open_ref(Store.open(store), ref)
    if split is not None:
        one_of(dataset.splits, split=split)
    if source is not None:
        dataset.train.source(source)  # which refuses an unknown one
    searcher = _searcher(dataset, phrase, ignore_case, Scope(dataset, source))

    total, counts = Findings(), {}
    for name in [split] if split else dataset.splits:
        findings = searcher.search(dataset.splits[name], limit - len(total.matches))
        total.add(findings, limit)
        counts[name] = findings.count
    return Search(
        ref=dataset.ref,
        phrase=phrase,
        ignore_case=ignore_case,
        count=total.count,
        counts=counts,
        barred=total.barred,
        matches=total.matches,
    )


def _searcher(dataset: Contents, text: str, ignore_case: bool, scope: Scope) -> "IdSearch | TextSearch":
    """The ids are searched where they are sure to spell the phrase, and else the exact texts."""
    phrase, tokenizer = phrase_of(text, ignore_case=ignore_case), dataset.tokenizer
    stored = dataset.node.read(dataset.artifact.files[TOKENIZER])
    spelling, definition = spelling_of(tokenizer["engine"], stored), orjson.loads(stored)
    if spelling and keeps_text(tokenizer, definition, text.encode()):
        controls = control_ids(tokenizer["engine"], definition) if tokenizer["special_text"] == "ordinary" else []
        return IdSearch(dataset, phrase, scope, spelling, controls)

    from tokenloom.lineage.searching_texts import TextSearch  # only now, since it imports the readers of all formats

    return TextSearch(dataset, phrase, scope)
