"""Which architectures keep a row's documents apart, and scores that do not depend on it."""

from itertools import pairwise

import pytest
import torch
import transformers

from tests.chats import chat_source, chats, masked_documents, with_template
from tests.corpus import prose
from tokenloom import distill
from tokenloom.errors import UsageError
from tokenloom.loader import Loader, check_model

APART = "llama mistral mixtral qwen2 qwen3 qwen3_moe gemma2 gemma3_text phi3 olmo2 smollm3 gpt2 gpt_neox gpt_oss"
LEAKING = ["lfm2", "bloom", "mpt", "mamba"]
OWN_SETTINGS = {
    "lfm2": {"layer_types": ["conv", "full_attention"]},
    "qwen3_moe": {"num_experts": 2, "num_experts_per_tok": 1},
    "gpt_oss": {"num_local_experts": 4},
}


def model_of(family):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "vocab_size": 257}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 16}
    settings = {"pad_token_id": 0, "initializer_range": 0.3} | OWN_SETTINGS.get(family, {})
    config = transformers.AutoConfig.for_model(family, **sizes, **heads, **settings)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


@pytest.mark.parametrize("family", [*APART.split(), *LEAKING])
def test_the_check_refuses_the_models_that_leak(project, family):
    train = project.dataset(project.jsonl("a.jsonl", prose(9))).train
    model, batch = model_of(family), Loader(train, 256, 2, windows="packed").batch_at(0)
    ids, edges = batch.input_ids.flatten(), pairwise(batch.cu_seqlens.tolist())
    with torch.no_grad():
        alone = torch.cat([model(ids[None, start:end]).logits[0] for start, end in edges])
        assert torch.allclose(model(**batch).logits.flatten(0, 1), alone, atol=1e-2) == (family not in LEAKING)
    if family in LEAKING:
        with pytest.raises(UsageError, match="lets a document see those before it"):
            check_model(model)
    else:
        check_model(model)


def test_the_check_leaves_a_model_as_it_was():
    model = model_of("llama").to(torch.bfloat16).train()
    model.model.norm.eval()
    model.get_input_embeddings().requires_grad_(False)
    with torch.inference_mode():
        check_model(model)
    assert model.training and not model.model.norm.training
    assert all(each.grad is None for each in model.parameters())
    with pytest.raises(UsageError, match="before anything wraps it"):
        check_model(torch.nn.Sequential(model))


def loss_alone(model, split, seq_len):
    total = count = 0
    for ids, mask in masked_documents(split):
        for start in range(0, len(ids) - 1, seq_len):
            window, counted = torch.tensor(ids[start:][: seq_len + 1]), torch.tensor(mask[start + 1 :][:seq_len])
            with torch.no_grad():
                logits = model(window[None, :-1]).logits[0]
            total += torch.nn.functional.cross_entropy(logits[counted], window[1:][counted], reduction="sum").item()
            count += int(counted.sum())
    return total / count, count


@pytest.mark.parametrize(
    ("family", "train_on", "seq_len"), [("llama", "assistant", 1024), ("lfm2", "all", 1024), ("bloom", "last", 100)]
)
def test_evaluate_scores_each_conversation_alone(project, family, train_on, seq_len):
    source = chat_source(project, chats(20), train_on=train_on)
    held_out = project.dataset(source, **with_template(project), holdout=0.5).validation
    (model := model_of(family)).save_pretrained(project.folder / "m")
    options = ["--student", project.folder / "m", "--seq-len", seq_len, "--no-server", "--json"]
    overall = project.cli("evaluate", "corpus", *options).json()["overall"]
    assert (overall["student"]["loss"], overall["tokens"]) == pytest.approx(loss_alone(model, held_out, seq_len), 1e-5)


@pytest.mark.parametrize("labels", ["aligned", "shifted"])
@pytest.mark.parametrize("kind", ["chats", "text"])
def test_a_packed_loaders_documents_are_scored_alone_and_its_padding_is_not(project, kind, labels):
    source = chat_source(project, chats(9)) if kind == "chats" else project.jsonl("a.jsonl", prose(20))
    train, model = project.dataset(source, **with_template(project)).train, model_of("lfm2")
    batches = Loader(train, 1024, 3, windows="packed", labels=labels).for_evaluation()
    found = distill.evaluate(model, model, batches)
    assert found["student_ce"] == pytest.approx(loss_alone(model, train, 1024)[0], 1e-5)
    assert found["eval_tokens"] == train.num_tokens


def test_bits_per_byte_of_rows_of_ids_go_by_their_text(project):
    rows = [{"ids": list(text.encode())} for text in prose(20)]
    held_out = project.dataset({"path": project.jsonl("a.jsonl", rows), "ids_field": "ids"}, holdout=0.5).validation
    model_of("llama").save_pretrained(project.folder / "m")
    report = project.cli("evaluate", "corpus", "--student", project.folder / "m", "--no-server", "--json").json()
    assert report["overall"]["bytes"] == (held_out.tokens() < 256).sum()
