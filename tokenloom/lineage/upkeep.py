"""Naming, checking and removing versions, and reclaiming their space."""

from tokenloom.storage.answers import Collected, Verdict
from tokenloom.storage.leases import Lease
from tokenloom.storage.store import Store, StoreUrl
from tokenloom.storage.versions import remove_version, resolve_ref, set_tag


def tag(ref: str, name: str, *, store: StoreUrl = None) -> str:
    """Point a tag at a version, moving it if it is on another. Gives the version's ref."""
    opened = Store.open(store)
    version = resolve_ref(opened, ref)
    # As a build does: a gc under way either sees the note and spares the version, or has ended before the second look.
    lease = Lease(opened, "builds")
    try:
        lease.note([version.dataset])
        set_tag(opened, resolve_ref(opened, version.ref), name)
    finally:
        lease.release()
    return version.ref


def remove(ref: str, *, store: StoreUrl = None) -> str:
    """Remove a version and its tags, and give its ref. `gc` frees the space; the number is never used again."""
    opened = Store.open(store)
    version = resolve_ref(opened, ref)
    remove_version(opened, version)
    return version.ref


def verify(ref: str, *, store: StoreUrl = None) -> Verdict:
    """Read every byte of a version. Also prove that its splits share no document, and that `fresh_from` held."""
    from tokenloom.storage.verify import verify as verify_version

    opened = Store.open(store)
    return verify_version(opened, resolve_ref(opened, ref))


def gc(*, keep_last: int | None = None, delete: bool = False, store: StoreUrl = None) -> Collected:
    """Find, and with `delete` remove, what no kept version or running build needs.

    `keep_last` also removes all but each name's last versions; tagged ones stay.
    """
    from tokenloom.storage.garbage import collect

    return collect(Store.open(store), keep_last, delete=delete)
