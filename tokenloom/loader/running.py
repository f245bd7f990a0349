"""The Lightning Trainer that is running in this process, as its callback tells of it."""

from typing import Any, Protocol

BARE = "return the Loader itself from train_dataloader(), and not a DataLoader around it"


class Trainer(Protocol):
    """What a loader needs of the callback."""

    ranks: tuple[int, int] | None  # the data-parallel rank and world size, if it has several processes

    def before_pass(self, loader: Any, *, has_default_ranks: bool) -> None: ...


trainers: list[Trainer] = []  # a hook of one may run another


def trainer() -> Trainer | None:
    return trainers[-1] if trainers else None
