"""How builds and `gc` keep out of each other's way, with nothing but files.

Each side writes before it reads. A build notes a key and then waits out any sweep; a sweep announces itself and then
reads the notes. So a sweep either sees the note, or has ended before the build looks the key up.
"""

import itertools
import os
import random
import threading
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal, NamedTuple

from tokenloom.errors import DamagedError, PassingError, StoppedError, StoreError
from tokenloom.hashing import json_digest
from tokenloom.storage.processes import has_exited, this_machine
from tokenloom.storage.store import Store, from_record
from tokenloom.waiting import patiently

LIFETIME = 600.0  # seconds without renewal, by the store's own clock, after which the holder counts as dead
_RENEWAL = 30.0
_SWEEP_WAITS = (0.5, 2, 4)  # a sweep's lease that is left behind holds up every build until it expires
_CLAIM_SECONDS = 60.0  # a claim that stays this long was left by a killed process

Kind = Literal["builds", "sweeps"]


class _Holder(NamedTuple):
    """A lease's record."""

    machine: str | None
    pid: int
    started: float | None  # by the store's clock, so the first write cannot know it

    def has_exited(self) -> bool:
        return bool(self.machine) and self.machine == this_machine() and has_exited(self.pid)


class Held(NamedTuple):
    id: str
    started: float


class Lease:
    """A running build's or sweep's record in the store, which a thread renews until it is released."""

    def __init__(self, store: Store, kind: Kind, stop: threading.Event | None = None) -> None:
        self.id = uuid.uuid4().hex
        self._store = store
        self._path = f"leases/{kind}/{self.id}.json"
        self._stop = stop or threading.Event()
        self._released = threading.Event()
        self._notes: list[str] = []
        self._numbers = itertools.count()
        self._holder = _Holder(this_machine(), os.getpid(), None)
        self._lapsed = False
        self._renewed_here = time.time()
        self._is_sweep = kind == "sweeps"
        try:
            self.renew()
        except BaseException:  # it may have been written all the same
            self._erase()
            raise
        self._holder = self._holder._replace(started=self._renewed)
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)
        self._renewer.start()

    def note(self, artifact_ids: Iterable[str]) -> None:
        """Protect these artifacts, and all upstream of them, from here on."""
        path = f"leases/notes/{self.id}-{next(self._numbers)}.json"
        self._notes.append(path)
        self._store.put(path, {"artifacts": list(artifact_ids)}, durable=False)
        while live_leases(self._store, "sweeps", self.clock()):
            if self._stop.wait(0.1):
                raise StoppedError("stopped while waiting for gc")

    def clock(self) -> float:
        """The store's time."""
        return self._renewed + time.time() - self._renewed_here

    def lapsed(self) -> bool:
        """Whether others may ever have counted the holder as dead, as after a long sleep. No renewal undoes it."""
        return time.time() - self._renewed_here > LIFETIME / 2 or self._lapsed

    def release(self) -> None:
        self._released.set()
        self._renewer.join(timeout=1)
        self._erase()

    def _erase(self) -> None:
        with suppress(StoreError):  # it expires by itself
            try:
                self._store.files.delete(self._path)
            except PassingError:
                if not self._is_sweep:
                    raise
                patiently(lambda: self._store.files.delete(self._path), _SWEEP_WAITS)
            self._store.files.each(self._store.files.delete, self._notes)

    def renew(self) -> None:
        self._store.put(self._path, self._holder._asdict(), durable=False)
        entry = self._store.files.entry(self._path)
        self._lapsed = self.lapsed()
        self._renewed_here = time.time()
        self._renewed = entry.modified if entry else self._renewed_here

    def _keep_renewing(self) -> None:
        while not self._released.wait(_RENEWAL):
            with suppress(StoreError):
                self.renew()


def live_leases(store: Store, kind: Kind, clock: float) -> list[Held]:
    held = []
    for path, entry in store.files.listing(f"leases/{kind}").items():
        with suppress(DamagedError):  # only a power cut tears a lease, and it ends the holder too
            if clock - entry.modified < LIFETIME and (record := store.get(path)):
                holder = from_record(_Holder, record)
                if not holder.has_exited():
                    held.append(Held(path.rpartition("/")[2].removesuffix(".json"), holder.started or entry.modified))
    return held


def noted_artifacts(store: Store, held: list[Held]) -> set[str]:
    owners = tuple(f"leases/notes/{lease.id}-" for lease in held)
    paths = [path for path in store.files.listing("leases/notes") if path.startswith(owners)]
    return {artifact for note in store.files.each(store.get, paths) if note for artifact in note["artifacts"]}


@contextmanager
def claiming(store: Store, path: str) -> Iterator[None]:
    """One writer of a path at a time, where the store has no atomic create: each writes a claim, and then lists all."""
    folder = f"leases/claims/{json_digest(path)[:32]}"
    own = f"{folder}/{uuid.uuid4().hex}.json"
    first_seen: dict[str, float] = {}
    try:
        while True:
            store.put(own, {})
            now = time.monotonic()
            ages = [now - first_seen.setdefault(claim, now) for claim in store.files.listing(folder) if claim != own]
            if all(age > _CLAIM_SECONDS for age in ages):
                break
            store.files.delete(own)
            own = f"{folder}/{uuid.uuid4().hex}.json"  # a new name, or others would take it for an old claim
            time.sleep(random.uniform(0.05, 0.5))
        yield
    finally:
        with suppress(StoreError):  # others stop waiting for it in time
            store.files.delete(own)
