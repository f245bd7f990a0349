"""One of two CPU processes, which trains with a trainer: unbroken, and then resumed. It records what the model saw.

python -m torch.distributed.run --nproc-per-node 2 trainer_runs.py TRAINER OUT
"""

import json
import os
import sys
from functools import partial
from itertools import islice
from pathlib import Path

import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.utils.data import DataLoader
from transformers import LlamaConfig, LlamaForCausalLM

import tokenloom
from tokenloom.errors import TokenloomError
from tokenloom.loader import Loader, Mixture, Sequences

SEQ_LEN, BATCH, STOP = 16, 2, 3
SAMPLES = 40
OUT = Path(sys.argv[2]) if __name__ == "__main__" else None


def inputs(kind):
    data = tokenloom.load("corpus")
    if kind == "split":
        return data.train, data.validation, {}
    parts = {name: data.train.source(name) for name in ("web", "web1")}
    return Mixture(parts, stages={0: {"web": 1}, 20: {"web": 1, "web1": 3}}), data.validation, {"samples": SAMPLES}


def watched_model():
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model, seen = LlamaForCausalLM(LlamaConfig(vocab_size=257, **sizes)), {"train": [], "validation": []}

    def note(module, arguments, named):
        real = (named["labels"] != -100).any(dim=1)
        seen["train" if torch.is_grad_enabled() else "validation"].append(named["input_ids"][real].tolist())

    model.register_forward_pre_hook(note, with_kwargs=True)
    return model, seen


def result(model, seen):
    return seen | {"weights": [each.double().sum().item() for each in model.parameters()]}


def with_trainer(kind, resume, wrong=False):
    from transformers import Trainer, TrainingArguments

    (train, validation, length), (model, seen) = inputs(kind), watched_model()
    arguments = TrainingArguments(
        OUT / kind,
        use_cpu=True,
        num_train_epochs=1,
        train_sampling_strategy="random" if wrong == "shuffled" or kind == "split" else "sequential",
        per_device_train_batch_size=BATCH,
        per_device_eval_batch_size=BATCH,
        save_steps=STOP,
        report_to=[],
        disable_tqdm=True,
    )
    rows = Sequences(train, SEQ_LEN, documents=True, **length)
    trainer = Trainer(
        model,
        arguments,
        train_dataset=Loader(train, SEQ_LEN, BATCH, **length) if wrong == "loader" else rows,
        eval_dataset=Sequences(validation, SEQ_LEN),
        data_collator=None if wrong in ("loader", "collator") else Sequences.collate,
    )
    trainer.train(str(OUT / kind / f"checkpoint-{STOP}") if resume else None)
    assert trainer.evaluate()["eval_loss"] == trainer.evaluate()["eval_loss"]
    return result(model, seen)


def with_accelerate(kind, resume, wrong=False):
    from accelerate import Accelerator

    (train, validation, length), (model, seen) = inputs(kind), watched_model()
    accelerator = Accelerator(cpu=True)
    if wrong:
        next(iter(accelerator.prepare(DataLoader(Loader(train, SEQ_LEN, BATCH), batch_size=None))))
    batches = DataLoader(Sequences(train, SEQ_LEN, documents=True, **length), BATCH)
    held_out = DataLoader(Sequences(validation, SEQ_LEN), BATCH)
    prepared, optimizer, batches, held_out = accelerator.prepare(
        model, torch.optim.AdamW(model.parameters()), batches, held_out
    )
    if resume:
        accelerator.load_state(OUT / kind)
        batches = accelerator.skip_first_batches(batches, STOP)
    for step, batch in enumerate(batches, 1):
        accelerator.backward(prepared(**batch).loss)
        optimizer.step()
        optimizer.zero_grad()
        if step == STOP and not resume:
            accelerator.save_state(OUT / kind)
    with torch.no_grad():
        for batch in [*held_out, *held_out]:
            prepared(**batch)
    accelerator.wait_for_everyone()
    return result(model, seen)


def with_lightning(kind, resume, wrong=False):
    import lightning
    from lightning.pytorch.callbacks import ModelCheckpoint

    (train, validation, length), (model, seen) = inputs(kind), watched_model()

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def train_dataloader(self):  # the mixture's has no length, so Lightning reads a batch ahead
            loader = Loader(train, SEQ_LEN, BATCH, documents=True, epochs=None if length else 1)
            return DataLoader(loader, batch_size=None) if wrong else loader

        def val_dataloader(self):
            return Loader(validation, SEQ_LEN, BATCH).for_evaluation()

        def training_step(self, batch):
            return self.model(**batch).loss

        def validation_step(self, batch):
            self.model(**batch)

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())

    saving = ModelCheckpoint(
        OUT / kind, "{step}", every_n_train_steps=STOP, save_top_k=-1, enable_version_counter=False
    )
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=2,
        strategy="ddp",
        **({"max_steps": SAMPLES // BATCH // 2} if length else {"max_epochs": 1}),
        callbacks=[saving],
        limit_val_batches=0,
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    if wrong and not resume:
        trainer.fit(Module())
        return with_lightning(kind, True, wrong)
    trainer.fit(module := Module(), ckpt_path=OUT / kind / f"step={STOP}.ckpt" if resume else None, weights_only=False)
    trainer.limit_val_batches = 1.0
    for _ in range(2):
        trainer.validate(module, verbose=False)
    return result(model, seen)


def under_model_parallel(shape, make):
    import lightning
    from lightning.pytorch.strategies import ModelParallelStrategy

    seen = []

    class Module(lightning.LightningModule):
        def configure_model(self):
            self.weight = torch.nn.Parameter(torch.ones(1))

        def train_dataloader(self):
            return make()

        def training_step(self, batch):
            seen.append(batch.indices.tolist())
            return self.weight.sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.1)

    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    strategy = ModelParallelStrategy(*shape)
    lightning.Trainer(accelerator="cpu", devices=2, strategy=strategy, max_steps=2, **quiet).fit(Module())
    return seen


def with_meshes():
    """Two steps' sequences, for each way to tell a loader that the ranks are data-parallel or tensor-parallel."""
    make, found = partial(Loader, inputs("split")[0], SEQ_LEN, BATCH), {}
    for name, shape in {"1x2": (1, 2), "2x1": (2, 1)}.items():
        found[f"lightning {name}"] = under_model_parallel(shape, make)
        mesh = init_device_mesh("cpu", shape, mesh_dim_names=("dp", "tp"))
        for way, group in {"mesh": mesh, "group": mesh.get_group("dp")}.items():
            found[f"{way} {name}"] = [batch.indices.tolist() for batch in islice(make(group=group), 2)]
    early = make()
    found["made early"] = refusal(under_model_parallel, (1, 2), lambda: early)
    found["unnamed"] = refusal(partial(make, group=init_device_mesh("cpu", (1, 2))))
    return found


def refusal(run, *arguments):
    try:
        run(*arguments)
    except TokenloomError as error:
        return str(error)


if __name__ == "__main__":
    run = globals()[f"with_{sys.argv[1]}"]
    # Only Trainer's first process reads a Loader, and each notices a shuffle at a step of its own. So the processes are
    # out of step after these errors, which must end the run.
    if sys.argv[1::2] in (["trainer", "loader"], ["trainer", "shuffled"]):
        run("mixture", False, sys.argv[3])
    if run is with_meshes:
        found = run()
    else:
        found = {kind: [run(kind, resume) for resume in (False, True)] for kind in ("split", "mixture")}
        found["refusals"] = [refusal(run, "mixture", False, wrong) for wrong in sys.argv[3:]]
    (OUT / f"{os.environ['RANK']}.json").write_text(json.dumps(found))
