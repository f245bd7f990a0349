"""The flows that look after a store."""

from functools import partial
from pathlib import Path
from typing import Any

from tokenloom import lineage
from tokenloom.errors import DamagedError
from tokenloom.flows.places import existing_store
from tokenloom.flows.served import served_flow
from tokenloom.lineage.answers import Verdict
from tokenloom.storage.versions import kept_versions
from tokenloom.tasks.recording import recorded
from tokenloom.wording import short_bytes


@served_flow(name="tokenloom-verify", flow_run_name="verify")
def verify(refs: list[str] | None = None, *, store: str | Path | None = None) -> dict[str, Any]:
    """Read every byte of some versions, and fail if any is damaged.

    Args:
        refs: The versions to check. Empty means all.
        store: The store's folder or URL. Empty means TOKENLOOM_STORE, or else the user's data directory.
    """

    def check(ref: str) -> Verdict:
        if not (verdict := lineage.verify(ref, store=store))["ok"]:
            raise DamagedError(f"{verdict['ref']}: {'; '.join(verdict['problems'][:5])}")
        return verdict

    opened = existing_store(store)
    sound, faults = [], []
    for ref in refs or [version.ref for version in kept_versions(opened)]:
        try:
            sound.append(recorded("verify", f"verify {ref}", partial(check, ref)))
        except DamagedError as error:
            faults.append(str(error))
    if faults:
        way_out = "delete the damaged files and build the versions' recipes again"
        raise DamagedError(f"{len(faults)} version(s) failed; {way_out}. " + "\n".join(faults))
    return {"versions": sound, "message": f"{len(sound)} version(s) are sound"}


@served_flow(name="tokenloom-gc", flow_run_name="gc")
def gc(*, delete: bool = False, keep_last: int | None = None, store: str | Path | None = None) -> dict[str, Any]:
    """Free the space that no kept version or running build needs.

    Args:
        delete: Really delete. Without it, only say what would go.
        keep_last: Also remove all but each name's last versions. Tagged ones stay.
        store: The store's folder or URL. Empty means TOKENLOOM_STORE, or else the user's data directory.
    """
    existing_store(store)
    found = recorded("gc", "gc", lambda: lineage.gc(keep_last=keep_last, delete=delete, store=store))
    amount = f"{short_bytes(found['bytes'])} and {len(found['versions'])} version(s)"
    return {**found, "message": f"{'freed' if delete else 'would free'} {amount}"}
