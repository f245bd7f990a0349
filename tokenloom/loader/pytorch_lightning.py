"""The callback that an entry point adds to each Trainer of the `pytorch_lightning` package."""

from pytorch_lightning import Callback

from tokenloom.loader.following import Following


class LoaderCallback(Following, Callback):  # type: ignore[misc]
    """Gives each `Loader` its data-parallel rank, and keeps its state at the last batch trained on."""
