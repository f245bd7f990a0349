"""Guards against trainers that would lose or repeat a loader's batches unseen.

Neither accelerate nor Lightning tells a dataset how it is wrapped, so these look at who is calling. They only refuse:
no batch and no state depends on them. They import neither library.
"""

import inspect
from collections.abc import Iterator
from typing import Any

from tokenloom.errors import UsageError

_LIGHTNING = {"lightning.pytorch.loops.": "lightning", "pytorch_lightning.loops.": "pytorch_lightning"}


def _callers(module: str) -> Iterator[Any]:
    """The objects from this module whose methods are running, the nearest first."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__name__", "").startswith(module) and "self" in frame.f_locals:
            yield frame.f_locals["self"]


def refuse_accelerate(world_size: int) -> None:
    """Refuse accelerate's wrapper, where it would batch or shard a loader's batches again."""
    for wrapper in _callers("accelerate.data_loader"):
        batches_again = getattr(wrapper, "batch_size", None) is not None
        if batches_again or world_size > 1:
            raise UsageError(
                f"Trainer and accelerator.prepare would {'batch and ' * batches_again}shard a Loader's batches again: "
                "give them tokenloom.loader.Sequences instead, or use the Loader without preparing it"
            )


def refuse_lightning_without_callback() -> None:
    """Refuse a caller that is one of Lightning's loops. It is asked only when no callback has told of a Trainer."""
    for loops, package in _LIGHTNING.items():
        if next(_callers(loops), None) is not None:
            raise UsageError(
                "this Lightning Trainer lacks Tokenloom's callback, so its checkpoints could skip or repeat batches: "
                f"install Tokenloom again, which adds it to every Trainer, or pass "
                f"callbacks=[tokenloom.loader.{package}.LoaderCallback()]"
            )
