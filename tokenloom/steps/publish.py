"""Gives a dataset its next version, unless the latest one is the same."""

from collections.abc import Callable

from tokenloom.errors import DamagedError, OutdatedError
from tokenloom.storage.artifacts import Artifact, lookup
from tokenloom.storage.barred import barred_hashes, dataset_holds
from tokenloom.storage.leases import Lease
from tokenloom.storage.store import Store, now
from tokenloom.storage.versions import Version, add_version, history_of, read_versions, remove_version


def publish(
    store: Store,
    lease: Lease,
    name: str,
    dataset: Artifact,
    follows: list[int] | None,
    barred: list[int],
    warn: Callable[[str], None],
    before_writing: Callable[[], None],
) -> tuple[Version, Artifact, bool]:
    """The version, its dataset, and whether it is new. An increment `follows` the versions that it is fresh from."""
    meta = dataset.meta

    def unbarred(version: Version) -> Version:
        """`forget` bars and then looks for versions. So it has seen this run's, or its bar shows now."""
        if version.run == lease.id and dataset_holds(store, dataset, sorted(set(barred_hashes(store)) - set(barred))):
            remove_version(store, version, withdrawn=True)
            raise OutdatedError(f"a document was barred meanwhile, so {version.ref} is withdrawn")
        return version

    while True:
        history = history_of(store, name)
        if follows is not None and history.numbers != follows:
            for added in read_versions(store, name, [number for number in history.numbers if number not in follows]):
                if (added.run, added.dataset) == (lease.id, dataset.id):  # an earlier try, whose answer was lost
                    return unbarred(added), dataset, True
            raise OutdatedError(f"another increment of {name} was published meanwhile")
        for latest in read_versions(store, name, history.kept[-1:]):
            same = (latest.fingerprint, latest.provenance) == (meta["fingerprint"], meta["provenance"])
            if not same:
                continue
            standing = dataset if latest.dataset == dataset.id else lookup(store, latest.dataset)
            if standing:
                return unbarred(latest), standing, False
        before_writing()
        lease.renew()
        lease.note([dataset.id])
        if not lookup(store, dataset.id):
            raise DamagedError(f"a file of {name} vanished before it could be published")
        if barred_hashes(store) != barred:
            raise OutdatedError("a document was barred meanwhile")
        version = Version(
            name=name,
            number=max(history.numbers, default=0) + 1,
            dataset=dataset.id,
            fingerprint=meta["fingerprint"],
            provenance=meta["provenance"],
            dtype=meta["dtype"],
            splits={key: {"tokens": s["tokens"], "documents": s["documents"]} for key, s in meta["splits"].items()},
            run=lease.id,
            created=now(),
        )
        if not (atomic := store.files.creates_atomically()):
            warn(
                f"{store.files.describe()} cannot create a file only if it is absent. Builds take turns to publish "
                "and read their record back, which is safe only if its listings are never stale"
            )
        if add_version(store, version, atomic=atomic):
            return unbarred(version), dataset, True
