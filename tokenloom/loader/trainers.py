"""What the loader must know of accelerate and Lightning, so that neither can lose or repeat its batches unseen.

Neither tells a dataset how it is wrapped, so this looks at who is calling. It imports neither.
"""

import inspect
from collections.abc import Iterator
from typing import Any

from tokenloom.errors import ResumeError, UsageError

_LIGHTNING = ("lightning.pytorch.loops.", "pytorch_lightning.loops.")


def _callers(modules: str | tuple[str, ...]) -> Iterator[Any]:
    """The objects from these modules whose methods are running, the nearest first."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__name__", "").startswith(modules) and "self" in frame.f_locals:
            yield frame.f_locals["self"]


def refuse_accelerate(world_size: int) -> None:
    for wrapper in _callers("accelerate.data_loader"):
        batches_again = getattr(wrapper, "batch_size", None) is not None
        if batches_again or world_size > 1:
            raise UsageError(
                f"Trainer and accelerator.prepare would {'batch and ' * batches_again}shard a Loader's batches again: "
                "give them tokenloom.loader.Sequences instead, or use the Loader without preparing it"
            )


def _lightning_loop() -> Any:
    """The nearest of its loops."""
    return next((each for each in _callers(_LIGHTNING) if hasattr(each, "trainer")), None)


def in_lightning() -> bool:
    return _lightning_loop() is not None


def read_ahead_by_lightning() -> int:
    """The batches that it has taken and not yet trained on: one, from a loader with no length."""
    return len(getattr(getattr(_lightning_loop(), "_data_fetcher", None), "batches", ()))


def check_lightning(*, knows_ranks: bool, at_start: bool) -> None:
    if (loop := _lightning_loop()) is None:
        return
    trainer = loop.trainer
    if trainer.world_size > 1 and not knows_ranks:
        raise UsageError(
            "this Loader was made before Lightning started its processes, so each would get the same batches: "
            "make it in train_dataloader() or val_dataloader()"
        )
    fetches = getattr(loop, "_data_fetcher", None) is not None  # before that, it only tries whether we can be iterated
    if at_start and fetches and trainer.training and trainer.ckpt_path and trainer.global_step:
        raise ResumeError(
            f"Lightning resumes at step {trainer.global_step:,}, and has no state for this Loader, which would start "
            "again: return the Loader itself from train_dataloader(), and not a DataLoader around it. "
            "To go on from this checkpoint, load a state or set sample_offset"
        )
