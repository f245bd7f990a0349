"""Keeps loaders in step with Lightning, through its public callback hooks. It does not import Lightning.

Lightning reads a batch ahead of an endless loader, drops that batch at a new epoch, and does not load a loader's state
from a checkpoint that was saved at an epoch's end. It also knows which ranks need different batches.
"""

from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from tokenloom.errors import ResumeError, UsageError
from tokenloom.loader import running
from tokenloom.loader.loader import Loader, place_of, start_of
from tokenloom.loader.running import BARE

_KEY = "tokenloom_loaders"  # in a checkpoint


class Following:
    """The hooks of `LoaderCallback`. They do nothing for a Trainer that reads no `Loader`."""

    def __init__(self) -> None:
        self.ranks: tuple[int, int] | None = None
        self._forget()

    def _forget(self) -> None:
        self._trainer: Any = None
        self._saved: list[Any] = []  # from the checkpoint, for each stateful input
        self._followed: dict[int, Loader] = {}  # by their places among the inputs
        self._ahead: dict[int, int] = {}  # the batches of each that were read ahead of this step
        self._behind_workers: dict[int, Loader] = {}

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        self._forget()
        self._trainer = trainer
        running.trainers.append(self)
        ranks = trainer.distributed_sampler_kwargs
        self.ranks = (ranks["rank"], ranks["num_replicas"]) if ranks else None

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        for loader in self._followed.values():
            place = place_of(loader)
            place.take_back_untrained()
            place.untrained, place.is_loaded = None, False
        self._forget()
        if self in running.trainers:
            running.trainers.remove(self)

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        self.teardown(trainer, pl_module, "")

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        loaders = [_loader_in(each) for each in _stateful_inputs(trainer)]
        if any(loaders):
            checkpoint[_KEY] = [loader and loader.state_dict() for loader in loaders]

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        # A checkpoint that was saved without this callback has only Lightning's own copy of the states.
        loop = checkpoint.get("loops", {}).get("fit_loop", {}).get("state_dict", {})
        self._saved = checkpoint.get(_KEY) or loop.get("combined_loader", [])

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        self._follow()

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        """Refuse a Loader that is made anew behind workers, which have begun by now where the last one did."""
        for number, each in enumerate(_leaves(trainer.train_dataloader)):
            loader = getattr(each, "dataset", None)
            if not isinstance(loader, Loader) or not getattr(each, "num_workers", 0) or place_of(loader).evaluates:
                continue
            earlier = self._behind_workers.get(number, loader)
            if earlier is not loader and start_of(earlier) == start_of(loader):
                raise UsageError(f"this epoch's new Loader would repeat the last one's batches: {BARE}")
            self._behind_workers[number] = loader

    def on_train_batch_start(self, trainer: Any, pl_module: Any, batch: Any, batch_idx: int) -> None:
        for number, loader in self._followed.items():
            if untrained := place_of(loader).untrained:
                untrained.popleft()
            self._ahead[number] = len(untrained or ())

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        """Count all that the step drew as trained on: one that is given the iterator may draw several batches."""
        for number, loader in self._followed.items():
            untrained = place_of(loader).untrained
            while untrained and len(untrained) > self._ahead.get(number, 0):
                untrained.popleft()

    def before_pass(self, loader: Loader, *, has_default_ranks: bool) -> None:
        """Check a loader's ranks, and bring its place in step with the Trainer.

        A loader calls this before a pass's first batch, which Lightning may read before any hook of training.
        """
        if has_default_ranks and self.ranks not in (None, (loader.rank, loader.world_size)):
            raise UsageError(
                "this Loader was made before Lightning had set up its ranks, so they would get the wrong batches: "
                "make it in train_dataloader() or val_dataloader()"
            )
        trainer = self._trainer
        place = place_of(loader)
        if not trainer.training:
            return
        self._follow()
        if place.is_untouched and trainer.ckpt_path and trainer.global_step:
            raise ResumeError(
                f"Lightning resumes at step {trainer.global_step:,}, and has no state for this Loader, which would "
                f"start again: {BARE}. To go on from this checkpoint, load a state or set sample_offset"
            )
        if loader in self._followed.values():
            place.leave_spent_pass()
            if not place.pass_finished:  # or else a CombinedLoader is cycling it, and still holds what it read ahead
                place.take_back_untrained()

    def _follow(self) -> None:
        """Take up the loaders that are new: from the checkpoint, or from those that they replace."""
        if running.trainer() is not self:  # the Trainer has this callback twice
            return
        saved = dict(zip(map(id, _stateful_inputs(self._trainer)), self._saved, strict=False))
        for number, each in enumerate(_leaves(self._trainer.train_dataloader)):
            loader = _loader_in(each)
            earlier = self._followed.get(number)
            if loader is None or loader is earlier:
                continue
            place = place_of(loader)
            if earlier is None and saved.get(id(each)) and not place.is_loaded:
                loader.load_state_dict(saved[id(each)])
            elif earlier is not None and place.is_untouched:
                place.is_loaded = True  # if it has other data, its start is the right place
                with suppress(ResumeError):
                    loader.load_state_dict(earlier.state_dict())
            place.untrained = deque()
            self._followed[number] = loader


def _leaves(inputs: Any) -> Iterator[Any]:
    """Each input in a Trainer's nested lists and dicts of them."""
    if isinstance(inputs, Mapping | list | tuple):
        for each in inputs.values() if isinstance(inputs, Mapping) else inputs:
            yield from _leaves(each)
    elif inputs is not None:
        yield inputs


def _stateful_inputs(trainer: Any) -> list[Any]:
    return [each for each in _leaves(trainer.train_dataloader) if hasattr(each, "load_state_dict")]


def _loader_in(batches: Any) -> Loader | None:
    """The training Loader that gives these batches in this process, if one does."""
    loader = getattr(batches, "dataset", batches)
    if isinstance(loader, Loader) and not getattr(batches, "num_workers", 0) and not place_of(loader).evaluates:
        return loader
    return None
