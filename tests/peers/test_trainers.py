"""Trainer, accelerate and Lightning on two CPU processes, and a batch as a transformers model's arguments."""

import json
from itertools import pairwise

import pytest
import torch
import transformers
from torch.utils.data import DataLoader

from tests.corpus import prose
from tests.peers import trainer_runs
from tests.peers.trainer_runs import BATCH, SAMPLES, SEQ_LEN, STOP, inputs
from tests.servers.programs import free_port
from tokenloom.errors import UsageError
from tokenloom.loader import Loader, Sequences

WRONG = {
    "trainer": {"collator": "their own collator"},
    "accelerate": {"loader": "shard a Loader's batches again"},
    "lightning": {"wrapped": "has no state for this Loader"},
}


@pytest.fixture
def data(project):
    sources = [
        {"path": project.jsonl(f"{n}.jsonl", prose(30, n)), "tokens": size} for n, size in (("a", 400), ("b", 241))
    ]
    held_out = {"path": project.jsonl("c.jsonl", prose(3, "c")), "validation_only": True}
    return project.dataset(*sources, held_out, order="shuffle")  # 40 sequences


def on_two_processes(project, trainer, *wrong):
    launch = ["-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-addr", "127.0.0.1"]
    arguments = ["--master-port", free_port(), trainer_runs.__file__, trainer, project.folder, *wrong]
    return project.python(*launch, *arguments, GLOO_SOCKET_IFNAME="lo")


@pytest.mark.parametrize("trainer", WRONG)
def test_every_sequence_once_equal_validations_an_exact_resume_and_no_wrong_way(project, data, trainer):
    outcome = on_two_processes(project, trainer, *WRONG[trainer])
    assert outcome.code == 0, "\n".join(line for line in outcome.err.splitlines() if line.startswith("[rank0]"))
    ranks = [json.loads((project.folder / f"{rank}.json").read_text()) for rank in range(2)]
    for kind in ("split", "mixture"):
        whole, resumed = ([rank[kind][run] for rank in ranks] for run in range(2))
        trained = [
            row for step in zip(*(rank["train"] for rank in whole), strict=True) for rows in step for row in rows
        ]
        expected = Loader(inputs(kind)[0], SEQ_LEN, SAMPLES).batch_at(0).input_ids.tolist()
        own_order = (trainer, kind) == ("trainer", "split")  # which Trainer's default sampler shuffles again
        assert sorted(trained) == sorted(expected) if own_order else trained == expected
        for unbroken, again in zip(whole, resumed, strict=True):
            assert (again["train"], again["weights"]) == (unbroken["train"][STOP:], unbroken["weights"])
            passes = unbroken["validation"]
            assert passes[: len(passes) // 2] == passes[len(passes) // 2 :]
        held_out = {tuple(row["input_ids"].tolist()) for row in Sequences(data.validation, SEQ_LEN)}
        assert {tuple(row) for rank in whole for rows in rank["validation"] for row in rows} == held_out
    for rank in ranks:
        assert all(
            words in (found or "") for found, words in zip(rank["refusals"], WRONG[trainer].values(), strict=True)
        )


@pytest.mark.parametrize(
    ("wrong", "words"),
    [("loader", "would batch and shard a Loader's batches again"), ("shuffled", "blend the mixture's stages")],
    ids=["loader", "shuffled"],
)
def test_a_refusal_ends_trainers_run_on_two_processes(project, data, wrong, words):
    outcome = on_two_processes(project, "trainer", wrong)
    assert outcome.code and words in outcome.err


def test_trainer_refuses_a_loader_on_one_process_too(data, tmp_path):
    arguments = transformers.TrainingArguments(tmp_path, use_cpu=True, max_steps=1, report_to=[])
    with pytest.raises(UsageError, match="Sequences"):
        transformers.Trainer(
            trainer_runs.watched_model()[0], arguments, train_dataset=Loader(data.train, 32, 2)
        ).train()


@pytest.mark.parametrize("workers", [0, 1])
def test_each_of_trainers_epochs_takes_the_next_samples_after_a_resume_too(data, tmp_path, workers):
    options = {"train_sampling_strategy": "sequential", "per_device_train_batch_size": 10, "save_steps": 6}
    options |= {"dataloader_num_workers": workers, "dataloader_persistent_workers": bool(workers)}
    arguments = transformers.TrainingArguments(tmp_path, use_cpu=True, num_train_epochs=3, report_to=[], **options)
    expected = Loader(data.train, SEQ_LEN, 120).batch_at(0).input_ids.tolist()
    for checkpoint, done in [(None, 0), (str(tmp_path / "checkpoint-6"), 60)]:
        model, seen = trainer_runs.watched_model()
        transformers.Trainer(model, arguments, train_dataset=Sequences(data.train, SEQ_LEN)).train(checkpoint)
        assert [row for rows in seen["train"] for row in rows] == expected[done:]


def test_ranks_that_share_a_model_get_the_same_batches(project, data):
    outcome = on_two_processes(project, "meshes")
    assert outcome.code == 0, outcome.err
    first, second = (json.loads((project.folder / f"{rank}.json").read_text()) for rank in range(2))
    order = Loader(data.train, SEQ_LEN, 4 * BATCH).batch_at(0).indices.view(4, BATCH).tolist()
    for way in ("lightning", "mesh", "group"):
        assert first[f"{way} 1x2"] == second[f"{way} 1x2"] == order[:2]
        assert (first[f"{way} 2x1"], second[f"{way} 2x1"]) == (order[::2], order[1::2])
    assert "make it in train_dataloader()" in first["made early"]
    assert "cannot tell which" in first["unnamed"]


def small_model(family, attention):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": 257}
    more = {"intermediate_size": 32, "num_key_value_heads": 2} if family != "gpt2" else {}
    config = transformers.AutoConfig.for_model(family, **sizes, **more, initializer_range=0.5)
    return transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention).eval()


@pytest.mark.parametrize(("family", "attention"), [("llama", "sdpa"), ("gpt2", "eager"), ("qwen2", "sdpa")])
def test_a_batch_keeps_its_documents_apart_in_a_model(data, family, attention):
    model, batch = small_model(family, attention), Loader(data.train, 128, 3, documents=True).batch_at(0)
    ids = batch.input_ids.flatten()
    alone = torch.cat([model(ids[None, start:end]).logits[0] for start, end in pairwise(batch.cu_seqlens.tolist())])
    for arguments in (batch, next(iter(DataLoader(Sequences(data.train, 128, documents=True), 3)))):
        torch.testing.assert_close(model(**arguments).logits.flatten(0, 1), alone, atol=1e-3, rtol=1e-3)
    assert not torch.allclose(
        model(batch.input_ids, position_ids=batch.position_ids).logits.flatten(0, 1), alone, atol=0.1
    )


def test_the_flash_path_is_given_every_documents_edges_in_a_batch_of_several_rows(data):
    given = []

    def attention(module, query, key, value, mask, **named):
        given.append(named)
        return query.transpose(1, 2), None

    transformers.AttentionInterface.register("watching", attention)
    batch = Loader(data.train, 128, 3, documents=True).batch_at(0)
    small_model("llama", "watching")(**batch)
    assert torch.equal(given[0]["cu_seq_lens_q"], batch.cu_seqlens) and given[0]["max_length_k"] == batch.max_seqlen
