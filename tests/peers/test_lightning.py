"""Lightning on one process: its epochs and checkpoints neither repeat nor skip a sample."""

import importlib
from concurrent.futures import ThreadPoolExecutor

import lightning
import pytest
import torch
from torch.utils.data import DataLoader

from tests.loader.runs import counting, indices
from tokenloom.errors import UsageError
from tokenloom.loader import Loader

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def split(tmp_path):
    return counting(tmp_path / "tokens", 49)  # 12 sequences of 4


def trainer_in(folder, package=lightning.pytorch, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return package.Trainer(accelerator="cpu", default_root_dir=folder, **quiet, **options)


def fit(trainer, make, checkpoint=None, package=lightning.pytorch):
    """The sequences that were trained on."""
    seen = []

    class Module(package.LightningModule):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(torch.ones(1))

        def train_dataloader(self):
            return make()

        def training_step(self, batch):
            seen.extend(batch.indices.tolist())
            return self.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    trainer.fit(Module(), ckpt_path=checkpoint)
    return seen


@pytest.mark.parametrize("package", ["lightning.pytorch", "pytorch_lightning"])
@pytest.mark.parametrize("reload", [0, 1], ids=["one loader", "made anew"])
@pytest.mark.parametrize("when", [{"every_n_train_steps": 1}, {}], ids=["after a step", "after an epoch"])
@pytest.mark.parametrize("epochs", [1, None], ids=["finite", "endless"])
def test_three_epochs_go_on_through_the_order_from_every_checkpoint(split, tmp_path, package, reload, when, epochs):
    package, expected = importlib.import_module(package), indices(Loader(split, 4, 4), 9)
    options = {"max_epochs": 3, "limit_train_batches": None if epochs else 3}
    options |= {"reload_dataloaders_every_n_epochs": reload}
    saving = package.callbacks.ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **when)

    def make():
        return Loader(split, 4, 4, epochs=epochs)

    assert fit(trainer_in(tmp_path, package, callbacks=[saving], **options), make, None, package) == expected
    for step in range(1, 9) if when else (3, 6):
        trainer = trainer_in(tmp_path, package, enable_checkpointing=False, **options)
        resumed = fit(trainer, make, tmp_path / f"step={step}.ckpt", package)
        assert len(resumed) >= 36 - 4 * step
        assert resumed == indices(Loader(split, 4, 4, sample_offset=4 * step), len(resumed) // 4)


def test_a_state_is_that_of_the_last_batch_trained_on_whoever_asks(split, tmp_path):
    loader, found = Loader(split, 4, 4), []

    class Asking(lightning.Callback):
        def on_train_batch_end(self, *_):
            with ThreadPoolExecutor(1) as elsewhere:
                found.append((loader.state_dict()["samples"], elsewhere.submit(loader.state_dict).result()["samples"]))

    fit(trainer_in(tmp_path, max_steps=3, callbacks=[Asking()]), lambda: loader)
    assert found == [(4, 4), (8, 8), (12, 12)]
    assert loader.state_dict()["samples"] == 12


def test_epochs_behind_workers_take_the_next_samples(split, tmp_path):
    batches = DataLoader(Loader(split, 4, 4, epochs=1), batch_size=None, num_workers=2)
    assert fit(trainer_in(tmp_path, max_epochs=3), lambda: batches) == indices(Loader(split, 4, 4), 9)


@pytest.mark.parametrize(
    ("epochs", "options", "words"),
    [(None, {"limit_train_batches": 2}, "broken off"), (1, {"reload_dataloaders_every_n_epochs": 1}, "would repeat")],
)
def test_epochs_that_workers_would_repeat_are_refused(split, tmp_path, epochs, options, words):
    with pytest.raises(UsageError, match=words):
        fit(
            trainer_in(tmp_path, max_epochs=3, **options),
            lambda: DataLoader(Loader(split, 4, 4, epochs=epochs), batch_size=None, num_workers=1),
        )


def test_a_trainer_without_the_callback_is_refused(split, tmp_path):
    trainer = trainer_in(tmp_path, max_steps=1)
    trainer.callbacks = [each for each in trainer.callbacks if type(each).__name__ != "LoaderCallback"]
    with pytest.raises(UsageError, match="lacks Tokenloom's callback"):
        fit(trainer, lambda: Loader(split, 4, 4))
