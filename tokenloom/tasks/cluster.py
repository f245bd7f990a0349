"""A Dask cluster as a run's workers.

Only the steps' work goes there, through Dask's own client. Prefect's Dask task runner would run its tasks on
the workers, which cannot reach a server on loopback. Here they need only the store and the sources, and all that they
send back is a list of the files they stored.
"""

import asyncio
import logging
import pickle
import time
import uuid
import warnings
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from tokenloom import __version__
from tokenloom.errors import PassingError, StoppedError, StoreError, TokenloomError, UsageError
from tokenloom.redaction import redact
from tokenloom.sources.cutting import Spooling
from tokenloom.sources.inputs import InputFile
from tokenloom.storage.store import Store
from tokenloom.tasks import cluster_worker
from tokenloom.tasks.cluster_worker import Reply
from tokenloom.tasks.replicas import Call, whole_digest
from tokenloom.tasks.workers import DaskObject
from tokenloom.waiting import spawn

R = TypeVar("R")

_CONNECT_SECONDS = 15
_WORKER_SECONDS = 300  # a cluster that scales from nothing needs a while
_RECOUNT_SECONDS = 5
_GROWTH = 64  # how many more workers an adaptive cluster is offered work for


class Cluster:
    """It has a client of its own, so the user's cluster and client are as they were when it is closed."""

    spooling: Spooling = "store"

    def __init__(self, dask: str | DaskObject, store: Store) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise UsageError("a build on Dask needs tokenloom's dask extra") from None
        warnings.filterwarnings("ignore", "Sending large graph")  # the list of a large source's pieces
        for name in ("distributed.batched", "distributed.client"):
            logging.getLogger(name).addFilter(_is_news)
        address = _address_of(dask)
        self._address, self._closed = redact(address), False
        self._store, self._run_id = store, uuid.uuid4().hex
        self._cluster = getattr(dask, "cluster", dask)  # a client may know its cluster
        self._homes: dict[str, str] = {}
        self._digests: dict[InputFile, str] = {}  # of the local files that some worker has a replica of
        options = {"timeout": _CONNECT_SECONDS, "set_as_default": False, "security": getattr(dask, "security", None)}
        try:
            self._client: Any = Client(address, **options)  # type: ignore[no-untyped-call]
        except (OSError, ValueError) as error:
            raise TokenloomError(
                f"cannot reach the Dask scheduler at {self._address} ({redact(str(error))}): "
                "check that it runs, and that the address is like tcp://HOST:8786"
            ) from None
        try:
            self._await_a_worker()
            with suppress(PassingError):  # one that did not answer is asked again before its first call
                self._admit(None)
            self._recount()
        except BaseException:
            self.close()
            raise

    def start(self) -> None:
        pass

    def run(self, function: Callable[..., R], *arguments: Any, near: str = "") -> R:
        call = Call.of(partial(function, *arguments))
        reply = self._send(call, self._homes.get(near))
        while reply.outcome is None:
            if not reply.admitted:
                self._admit([reply.worker])
            self._digests |= {file: whole_digest(file) for file in reply.unproven}
            reply = self._send(call, reply.worker)
        if near:
            self._homes[near] = reply.worker
        result: R
        result, error = pickle.loads(reply.outcome)
        if error:
            raise error
        return result

    def close(self) -> None:
        self._closed = True
        wait([spawn(self._client.close)], timeout=2)  # a scheduler that does not answer need not hold up the end

    def _send(self, call: Call, worker: str | None) -> Reply:
        """Give a call to any worker, and to this one if it lives."""
        digests = {file: self._digests[file] for file in call.files if file in self._digests}
        work = pickle.dumps((call, digests))  # as bytes, or Dask would search them for its own objects
        home = {"workers": [worker], "allow_other_workers": True, "priority": 1} if worker else {}
        key = f"tokenloom-{uuid.uuid4().hex}"
        try:
            reply: Reply = self._client.submit(cluster_worker.serve, work, self._run_id, key=key, **home).result()
            if time.monotonic() - self._counted_at > _RECOUNT_SECONDS:
                self._recount()
        except Exception as fault:  # Dask's own: the work's errors come in the reply
            raise self._lost(fault) from fault
        return reply

    def _lost(self, fault: Exception) -> TokenloomError:
        if self._closed:
            return StoppedError("the run was stopped")
        reason = redact(f"{type(fault).__name__}: {fault}").splitlines()[0]
        return PassingError(f"the Dask cluster at {self._address} lost a task ({reason})")

    def _recount(self) -> None:
        """Workers come and go, and the flow keeps about as many pieces under way as they have threads.

        An adaptive cluster grows only while work waits, so the workers that it may yet start count too.
        """
        self._counted_at = time.monotonic()
        threads = list(self._client.nthreads().values())
        most_workers = getattr(getattr(self._cluster, "_adaptive", None), "maximum", 0)
        to_come = min(_GROWTH, max(0, most_workers - len(threads)))
        self.count = max(1, int(sum(threads) + to_come * max(threads, default=1)))

    def _await_a_worker(self) -> None:
        if self._client.nthreads():
            return
        try:  # a task, since an adaptive cluster starts no worker until one waits
            self._client.submit(int, pure=False).result(timeout=_WORKER_SECONDS)
        except TimeoutError:
            raise TokenloomError(
                f"the Dask cluster at {self._address} has had no worker for {_WORKER_SECONDS} seconds: "
                "start some, or wait for them before the build"
            ) from None

    def _admit(self, workers: list[str] | None) -> None:
        """Have these workers, or else all, prove that they are like the flow and see its store."""
        # A new file, since a worker may have a store of its own at the same path.
        self._store.files.write(probe := f"scratch/{uuid.uuid4().hex}", b"probe", durable=False)
        arguments = (self._run_id, cluster_worker.installed(), pickle.dumps(self._store), probe)
        try:
            refusals = self._client.run(cluster_worker.admit, *arguments, workers=workers, on_error="return")
        except Exception as fault:
            raise self._lost(fault) from fault
        finally:
            with suppress(StoreError):
                self._store.files.delete(probe)
        for worker, refusal in refusals.items():
            if isinstance(refusal, TokenloomError):
                raise type(refusal)(f"the Dask worker {worker} {refusal}")
            if refusal and not isinstance(refusal, OSError):
                raise TokenloomError(
                    f"the Dask worker {worker} cannot run Tokenloom ({refusal!r}): install version {__version__} there"
                )
        if unreached := next(filter(None, refusals.values()), None):
            raise self._lost(unreached)


def _address_of(dask: Any) -> str:
    """The scheduler's address, from itself, a cluster or a client."""
    if isinstance(dask, str):
        return dask
    kind = type(dask).__name__
    if not isinstance(dask, DaskObject):
        raise UsageError(f"dask takes a scheduler's address, a cluster or a Client, and not a {kind}")
    given: Any = dask
    if getattr(given.status, "name", given.status) in ("closing", "closed"):
        raise UsageError(f"the {kind} that was given as dask is closed: build inside its with block")
    return str(getattr(given, "scheduler_address", None) or given.scheduler.address)


def _is_news(record: logging.LogRecord) -> bool:
    """Dask logs a traceback when a connection ends in mid-use. That is our own close, or a loss that `run` reports."""
    return not (record.exc_info and isinstance(record.exc_info[1], OSError | asyncio.CancelledError))
