"""Naming, checking, copying and removing versions, and reclaiming their space."""

import os
import warnings

from tokenloom.errors import RefError
from tokenloom.storage.answers import Collected, Copied, Verdict
from tokenloom.storage.leases import Lease
from tokenloom.storage.store import Store, StoreUrl
from tokenloom.storage.versions import known_history, remove_tag, remove_version, resolve_ref, set_tag, tags_of, tags_on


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


def untag(ref: str, *, store: StoreUrl = None) -> str:
    """Take off the tag that `name@tag` names. Gives the ref of the version that had it, which stays."""
    opened = Store.open(store)
    name, _, tag = ref.partition("@")
    if tag not in (tags := tags_of(opened, known_history(opened, name))):
        raise RefError(f"{ref} names no tag: write {name}@TAG; its tags are {', '.join(tags) or 'none'}")
    remove_tag(opened, name, tag)
    return f"{name}@v{tags[tag]}"


def remove(ref: str, *, store: StoreUrl = None) -> str:
    """Remove a version and its tags, and give its ref. `gc` frees the space; the number is never used again."""
    opened = Store.open(store)
    version = resolve_ref(opened, ref)
    tags = tags_on(opened, version)
    remove_version(opened, version)
    if tags:
        lost = ", ".join(f"{version.name}@{tag}" for tag in tags)
        warnings.warn(f"{version.ref} was tagged, and whatever loads {lost} will now fail", stacklevel=2)
    return version.ref


def copy(ref: str, to_store: str | os.PathLike[str], *, store: StoreUrl = None) -> Copied:
    """Publish a version in another store, with its lineage, once every byte of it has been verified there."""
    from tokenloom.lineage.forgetting import bar_arrivals
    from tokenloom.storage.copying import copy as copy_version

    opened = Store.open(store)
    version = resolve_ref(opened, ref)
    target = Store.create(to_store)
    bar_arrivals(opened, version, target)
    return copy_version(opened, version, target)


def verify(ref: str, *, store: StoreUrl = None) -> Verdict:
    """Read every byte of a version. Prove that its splits share no document or group, and that `fresh_from` held."""
    from tokenloom.storage.verify import verify as verify_version

    opened = Store.open(store)
    return verify_version(opened, resolve_ref(opened, ref))


def gc(*, keep_last: int | None = None, delete: bool = False, store: StoreUrl = None) -> Collected:
    """Find, and with `delete` remove, what no kept version or running build needs.

    `keep_last` also removes all but each name's last versions; tagged ones stay.
    """
    from tokenloom.storage.garbage import collect

    return collect(Store.open(store), keep_last, delete=delete)
