"""Other projects' trainers, given an export of chats in the obvious way, train on the mask's tokens and no others."""

from collections import Counter

import numpy as np
import pytest
import transformers
from datasets import load_dataset

from tests.chats import chat_source, chats, masked_documents, with_template
from tokenloom.exports import export

QUIET = {"use_cpu": True, "bf16": False, "report_to": [], "save_strategy": "no", "disable_tqdm": True}


@pytest.fixture
def data(project):
    held_out = chat_source(project, chats(3, "held"), "held.jsonl", validation_only=True)
    return project.dataset(chat_source(project, chats(9)), held_out, **with_template(project))


def small_model():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=257, **sizes))


def trained_ids(split):
    return Counter(id for ids, mask in masked_documents(split) for id, on in zip(ids, mask, strict=True) if on)


def labels_seen(trainer, run):
    """How often each id is a target while `run` runs. Nothing predicts a row's first."""
    seen, compute_loss = Counter(), trainer.compute_loss

    def counting(model, inputs, *more, **named):
        targets = inputs["labels"][:, 1:]
        seen.update(targets[targets != -100].tolist())
        return compute_loss(model, inputs, *more, **named)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(trainer, "compute_loss", counting)
        run()
    return seen


def exported(tmp_path):
    export("corpus", tmp_path / "out", "parquet")
    tables = load_dataset(str(tmp_path / "out"), cache_dir=tmp_path / "cache")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "out/tokenizer")
    return {"train_dataset": tables["train"], "eval_dataset": tables["validation"], "processing_class": tokenizer}


@pytest.mark.parametrize(
    "settings", [{"max_length": None}, {"max_length": 4096, "packing": True}], ids=["whole", "packed"]
)
def test_sft_trainer_trains_on_the_mask(data, tmp_path, settings):
    from trl import SFTConfig, SFTTrainer

    config = SFTConfig(str(tmp_path / "run"), num_train_epochs=1, per_device_train_batch_size=2, **settings, **QUIET)
    trainer = SFTTrainer(small_model(), config, **exported(tmp_path))
    assert labels_seen(trainer, trainer.train) == trained_ids(data.train)
    assert labels_seen(trainer, trainer.evaluate) == trained_ids(data.validation)
    assert 0 < trained_ids(data.train).total() < data.train.num_tokens


def test_trainer_trains_on_the_mask(data, tmp_path):
    given = exported(tmp_path)
    tokenizer = given["processing_class"]
    tokenizer.pad_token = tokenizer.eos_token
    config = transformers.TrainingArguments(str(tmp_path / "run"), num_train_epochs=1, **QUIET)
    trainer = transformers.Trainer(small_model(), config, transformers.DataCollatorForSeq2Seq(tokenizer), **given)
    assert labels_seen(trainer, trainer.train) == trained_ids(data.train)


def test_olmo_reads_the_mask(data, tmp_path):
    from olmo_core.data import NumpyFSLDataset

    export("corpus", tmp_path / "out", "olmo")
    ids = {"pad_token_id": data.eos_id, "eos_token_id": data.eos_id, "vocab_size": data.vocab_size, "dtype": np.uint16}
    masks = [str(tmp_path / "out/train.label_mask.npy")]
    read = NumpyFSLDataset(str(tmp_path / "out/train.npy"), sequence_length=16, label_mask_paths=masks, **ids)
    flags = [flag for number in range(len(read)) for flag in read[number]["label_mask"].tolist()]
    assert flags == data.train.mask(0, data.train.num_tokens // 16 * 16).tolist()
