"""A Dask cluster as a run's workers.

Only the steps' work goes there, through Dask's own client. Prefect's Dask task runner would run its tasks on
the workers, which cannot reach a server on loopback. Here they need only the store and the sources, and all that they
send back is a list of the files they stored.
"""

import asyncio
import logging
import os
import pickle
import time
import uuid
import warnings
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

from tokenloom import __version__
from tokenloom.errors import PassingError, StoppedError, StoreError, TokenloomError, UsageError
from tokenloom.hashing import json_digest
from tokenloom.redaction import redact
from tokenloom.sources.cutting import Spooling
from tokenloom.storage.store import Store
from tokenloom.tasks.workers import answer
from tokenloom.waiting import spawn

R = TypeVar("R")

_CONNECT_SECONDS = 15
_WORKER_SECONDS = 300  # a cluster that scales from nothing needs a while
_RECOUNT_SECONDS = 5


class Cluster:
    spooling: Spooling = "store"

    def __init__(self, address: str, store: Store) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise UsageError("a build on Dask needs tokenloom's dask extra") from None
        warnings.filterwarnings("ignore", "Sending large graph")  # the list of a large source's pieces
        for name in ("distributed.batched", "distributed.client"):
            logging.getLogger(name).addFilter(_is_news)
        self._homes: dict[str, str] = {}
        self._address, self._closed = redact(address), False
        try:
            self._client: Any = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
        except (OSError, ValueError) as error:
            raise TokenloomError(
                f"cannot reach the Dask scheduler at {self._address} ({redact(str(error))}): "
                "check that it runs, and that the address is like tcp://HOST:8786"
            ) from None
        try:
            self._check_workers(store)
            self._recount()
        except BaseException:
            self.close()
            raise

    def start(self) -> None:
        pass

    def run(self, function: Callable[..., R], *arguments: Any, near: str = "") -> R:
        work = pickle.dumps(partial(function, *arguments))  # as bytes, or Dask would search them for its own objects
        try:
            home = (
                {"workers": [self._homes[near]], "allow_other_workers": True, "priority": 1}
                if near in self._homes
                else {}
            )
            key = f"tokenloom-{uuid.uuid4().hex}"
            worker, reply = self._client.submit(_answer, work, code_digest(), key=key, **home).result()
            self._homes |= {near: worker} if near else {}
            if time.monotonic() - self._counted_at > _RECOUNT_SECONDS:
                self._recount()
        except Exception as fault:  # Dask's own: the work's errors come in the answer
            if self._closed:
                raise StoppedError("the run was stopped") from None
            reason = redact(f"{type(fault).__name__}: {fault}").splitlines()[0]
            raise PassingError(f"the Dask cluster at {self._address} lost a task ({reason})") from fault
        result: R
        result, error = pickle.loads(reply)
        if error:
            raise error
        return result

    def close(self) -> None:
        self._closed = True
        wait([spawn(self._client.close)], timeout=2)  # a scheduler that does not answer need not hold up the end

    def _recount(self) -> None:
        """Workers come and go, and the flow keeps about as many pieces under way as they have threads."""
        self._counted_at = time.monotonic()
        self.count = max(1, int(sum(self._client.nthreads().values())))

    def _check_workers(self, store: Store) -> None:
        try:
            self._client.wait_for_workers(1, timeout=_WORKER_SECONDS)
        except TimeoutError:
            raise TokenloomError(
                f"the Dask cluster at {self._address} has had no worker for {_WORKER_SECONDS} seconds: start some"
            ) from None
        # A new file, since a worker may have a store of its own at the same path.
        store.files.write(probe := f"scratch/{uuid.uuid4().hex}", b"probe", durable=False)
        try:
            replies = self._client.run(_inspect, pickle.dumps(store), probe, on_error="return")
        finally:
            with suppress(StoreError):
                store.files.delete(probe)
        for worker, reply in replies.items():
            if isinstance(reply, Exception):
                raise TokenloomError(
                    f"the Dask worker {worker} cannot run Tokenloom ({reply!r}): install version {__version__} there"
                )
            version, fault = reply
            if version != __version__:
                raise TokenloomError(f"the Dask worker {worker} has Tokenloom {version}: install {__version__} there")
            if fault:
                raise StoreError(
                    f"the Dask worker {worker} does not see the store {store.files.describe()}: {fault}. "
                    "Use a store that all workers share, and give them their own credentials for it"
                )


def _inspect(store: bytes, probe: str) -> tuple[str, str]:
    try:
        pickle.loads(store).files.read(probe)
    except FileNotFoundError:
        return __version__, "a file just written to it is not there"
    except StoreError as error:
        return __version__, str(error)
    return __version__, ""


@cache
def code_digest() -> str:
    """Of the package's source. Two checkouts may share a version number and still write different pieces."""
    root = Path(__file__).parents[1]
    return json_digest([path.read_text("utf-8") for path in sorted(root.rglob("*.py"))])


def _is_news(record: logging.LogRecord) -> bool:
    """Dask logs a traceback when a connection ends in mid-use. That is our own close, or a loss that `run` reports."""
    return not (record.exc_info and isinstance(record.exc_info[1], OSError | asyncio.CancelledError))


def _answer(work: bytes, code: str) -> tuple[str, bytes]:
    from distributed import get_worker

    def call() -> object:
        if code != code_digest():  # with every call, since a worker may join at any time
            raise TokenloomError(
                f"the Dask worker {worker} has other Tokenloom code than the flow: install the same there"
            )
        return pickle.loads(work)()

    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # Dask's threads fill the cores already
    worker = get_worker().address
    return worker, pickle.dumps(answer(call))
