"""The callback that an entry point adds to each Trainer of the `lightning` package."""

from lightning.pytorch import Callback

from tokenloom.loader.following import Following


class LoaderCallback(Following, Callback):  # type: ignore[misc]
    """Gives each `Loader` its data-parallel rank, and keeps its state at the last batch trained on."""
