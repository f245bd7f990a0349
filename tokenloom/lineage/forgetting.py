"""Barring a document from later builds, and saying what still holds it."""

import os
import shlex

from tokenloom.errors import UsageError
from tokenloom.lineage.answers import Forgotten
from tokenloom.lineage.finding import find
from tokenloom.storage.artifacts import Manifests
from tokenloom.storage.barred import bar, holders, packs_holding
from tokenloom.storage.store import Store, StoreUrl


def forget(
    *,
    text: str | None = None,
    hash: str | int | None = None,
    file: str | os.PathLike[str] | None = None,
    row: int | None = None,
    reason: str = "",
    dry_run: bool = False,
    store: StoreUrl = None,
) -> Forgotten:
    """Bar a document from all later builds, for good, and say what still holds it. Nothing is deleted.

    With `dry_run`, only say so, and bar nothing.
    """
    found = find(text=text, hash=hash, file=file, row=row, store=store)
    if len(found["hashes"]) != 1:
        held = f"held several documents ({', '.join(found['hashes'])})" if found["hashes"] else "is in no version"
        raise UsageError(f"row {row} of {file} {held}: name the document by its hash or text")
    opened, value = (Store.open if dry_run else Store.create)(store), int(found["hashes"][0], 16)
    if not dry_run:
        bar(opened, value, reason)
    # Searched again, because a build may have published it before the bar stood.
    versions = list(dict.fromkeys(place["ref"] for place in find(hash=value, store=store)["matches"]))
    manifests = Manifests(opened)
    intermediates = sorted([*holders(opened, manifests, [value]), *packs_holding(opened, manifests, value)])
    commands = [f"tokenloom rm {ref}" for ref in versions] + ["tokenloom gc --delete"] * bool(versions or intermediates)
    if store is not None:  # or they would remove another store's versions
        commands = [f"{command} --store {shlex.quote(opened.files.describe())}" for command in commands]
    return Forgotten(hash=found["hashes"][0], versions=versions, intermediates=intermediates, to_remove=commands)
