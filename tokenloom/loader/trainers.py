"""What the loader must know of accelerate and Lightning, so that neither can lose or repeat its batches unseen.

Neither tells a dataset how it is wrapped, so this looks at who is calling. It imports neither.
"""

import inspect
from collections.abc import Iterator
from typing import Any

from tokenloom.errors import ResumeError, UsageError

BARE = "return the Loader itself from train_dataloader(), and not a DataLoader around it"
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


def lightning_trainer() -> Any:
    """The one whose loop is running, if any."""
    return next((each.trainer for each in _callers(_LIGHTNING) if hasattr(each, "trainer")), None)


def _training_inputs(trainer: Any) -> list[Any]:
    return list(getattr(trainer and trainer.fit_loop._combined_loader, "flattened", []))


def read_ahead_by_lightning(loader: object) -> int:
    """The batches that it has taken and not yet trained on: one, from a loader with no length."""
    trainer = lightning_trainer()
    if not any(loader in (each, getattr(each, "dataset", None)) for each in _training_inputs(trainer)):
        return 0
    return len(getattr(trainer.fit_loop._data_fetcher, "batches", ()))


def state_left_by_lightning(trainer: Any, loader: object) -> dict[str, Any] | None:
    """It saves a loader's state at the end of its own epoch, and then does not load it."""
    stateful = [each for each in _training_inputs(trainer) if hasattr(each, "load_state_dict")]
    saved = zip(stateful, trainer.fit_loop._combined_loader_states_to_load, strict=False)
    return next((state for each, state in saved if each is loader), None)


def check_lightning(trainer: Any, *, knows_ranks: bool, at_start: bool, finite: bool) -> None:
    if trainer.world_size > 1 and not knows_ranks:
        raise UsageError(
            "this Loader was made before Lightning started its processes, so each would get the same batches: "
            "make it in train_dataloader() or val_dataloader()"
        )
    whole_epochs = finite and not trainer.fit_loop.restarting and trainer.limit_train_batches == 1
    if at_start and trainer.training and trainer.ckpt_path and trainer.global_step and not whole_epochs:
        raise ResumeError(
            f"Lightning resumes at step {trainer.global_step:,}, and has no state for this Loader, which would start "
            f"again: {BARE}. To go on from this checkpoint, load a state or set sample_offset"
        )
