"""What runs on a Dask worker. It does nothing for a run until it is admitted, however late it joins."""

import os
import pickle
import sys
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from tokenloom import __version__
from tokenloom.curation.characters import UNICODE
from tokenloom.errors import StoreError, TokenloomError
from tokenloom.hashing import json_digest
from tokenloom.sources.inputs import InputFile
from tokenloom.storage.store import Store
from tokenloom.tasks.workers import answer

# The flow puts its own versions of these into keys. Their steps check the tokenizer's library and trafilatura.
_KEYED_LIBRARIES = ("fasttext-community", "py3langid", "resiliparse", "stopwordsiso", "w3lib")
_CODE = "code"

_admitted: set[str] = set()  # the ids of runs


class Reply(NamedTuple):
    """The outcome of a call, or else what the worker lacks for it."""

    worker: str
    outcome: bytes | None = None  # a pickled result and error
    admitted: bool = True
    unproven: tuple[InputFile, ...] = ()  # it needs the digests of the flow's files


@cache
def installed() -> dict[str, str]:
    """What must be the same on every host, or a worker would store something else than its key says."""
    root = Path(__file__).parents[1]
    return {
        "Tokenloom": __version__,
        # Two checkouts may share a version number and still write different pieces.
        _CODE: json_digest([path.read_text("utf-8") for path in sorted(root.rglob("*.py"))]),
        "Unicode": UNICODE,
        "Python": f"{sys.version_info.major}.{sys.version_info.minor}",
        **{name: version(name) for name in _KEYED_LIBRARIES},
    }


def admit(run_id: str, wanted: dict[str, str], store: bytes, probe: str) -> TokenloomError | None:
    """Admit this worker to a run, or give the reason not to, as the end of a sentence about the worker."""
    refusal = _difference(wanted) or _store_fault(pickle.loads(store), probe)
    if not refusal:
        _admitted.add(run_id)
    return refusal


def _difference(wanted: dict[str, str]) -> TokenloomError | None:
    for name, own in installed().items():
        if own != wanted.get(name):
            if name == _CODE:
                return TokenloomError("has other Tokenloom code than the flow: install the same there")
            remedy = "use the same Python there" if name in ("Unicode", "Python") else "install the same there"
            return TokenloomError(f"has {name} {own} and the flow has {wanted.get(name)}: {remedy}")
    return None


def _store_fault(store: Store, probe: str) -> StoreError | None:
    try:
        store.files.read(probe)
    except FileNotFoundError:
        fault = "a file just written to it is not there"
    except StoreError as error:
        fault = str(error)
    else:
        return None
    return StoreError(
        f"does not see the store {store.files.describe()}: {fault}. "
        "Use a store that all workers share, and give them their own credentials for it"
    )


def serve(work: bytes, run_id: str) -> Reply:
    """The one task that a run gives to Dask."""
    from distributed import get_worker

    worker = get_worker().address
    if run_id not in _admitted:
        return Reply(worker, admitted=False)
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # Dask's threads fill the cores already
    call, digests = pickle.loads(work)
    unproven, error = answer(partial(call.unproven, worker, digests))
    if unproven:
        return Reply(worker, unproven=tuple(unproven))
    outcome = (None, error) if error else answer(partial(call.run, worker, digests))
    return Reply(worker, pickle.dumps(outcome))
