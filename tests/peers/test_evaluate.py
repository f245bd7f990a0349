"""`tokenloom evaluate` on real models, against direct calls of them."""

import json
import math

import pytest
import torch
from transformers import AutoModelForCausalLM, GPT2Config, GPT2LMHeadModel

from tests.chats import masked_documents
from tests.corpus import prose
from tests.reference import hub_file, is_held_out
from tests.service.running import Service, ending
from tokenloom import distill, lineage, stream

STUDENT, TEACHER = "distilbert/distilgpt2", "openai-community/gpt2"


def test_distilgpt2_against_gpt2(project):
    texts = {"web": prose(12), "web1": prose(8, "book")}
    paths = [project.jsonl(f"{name}.jsonl", rows) for name, rows in texts.items()]
    data = project.dataset(*paths, tokenizer="gpt2", holdout=0.4)
    command = "evaluate", "corpus", "--student", STUDENT, "--teacher", TEACHER, "--seq-len", 32, "--no-server"
    report = project.cli(*command, "--json").json()
    models = {
        "student": AutoModelForCausalLM.from_pretrained(STUDENT),
        "teacher": AutoModelForCausalLM.from_pretrained(TEACHER),
    }
    seen = []
    assert [source["name"] for source in report["sources"]] == list(texts)
    for source in report["sources"]:
        ids = torch.tensor(data.validation.source(source["name"]).tokens().astype("int64"))
        seen += (windows := [ids[None, start : start + 33] for start in range(0, len(ids) - 1, 32)])
        size = sum(len(text.encode()) for text in texts[source["name"]] if is_held_out(text, 0.4))
        with torch.no_grad():
            outputs = {role: [model(ids, labels=ids) for ids in windows] for role, model in models.items()}
        for role, found in outputs.items():
            nats = sum(out.loss.item() * (out.logits.shape[1] - 1) for out in found)
            loss = nats / (len(ids) - 1)
            wanted = {"loss": loss, "perplexity": math.exp(loss), "bits_per_byte": nats / math.log(2) / size}
            assert source[role] == pytest.approx(wanted, rel=1e-4)
        log_q, log_p = (torch.cat([out.logits[0, :-1] for out in found]).log_softmax(-1) for found in outputs.values())
        assert source["kl"] == pytest.approx((log_p.exp() * (log_p - log_q)).sum(-1).mean().item(), rel=1e-3)
    total = sum(source["tokens"] * source["student"]["loss"] for source in report["sources"])
    assert report["overall"]["student"]["loss"] == pytest.approx(total / report["overall"]["tokens"])
    assert report["fingerprint"] == stream.fingerprint(seen)
    direct = distill.evaluate(*models.values(), seen, distill.Objective(hidden_weight=1))
    assert direct["student_ce"] == pytest.approx(report["overall"]["student"]["loss"], rel=1e-4)

    lineage.gc(delete=True, store=project.store)
    again = project.cli(*command, "--json").json()
    assert (report["cached"], again["cached"], again["overall"]) == (False, True, report["overall"])
    assert report["artifact"] in [node["id"] for node in lineage.upstream("corpus", store=project.store)["nodes"]]
    assert report["artifact"] in project.cli("lineage", "corpus").out
    assert "bits per byte" in project.cli(*command).out


def test_another_vocabulary_is_refused(project):
    project.build(project.jsonl("a.jsonl", prose(12)), holdout=0.4)
    outcome = project.cli("evaluate", "corpus", "--student", STUDENT, "--no-server")
    assert outcome.code == 2
    assert "does not have the vocabulary of corpus@v1" in outcome.err


def test_a_vocabulary_of_the_right_size_and_other_tokens_is_refused(project):
    project.build(project.jsonl("a.jsonl", prose(12)), tokenizer="gpt2", holdout=0.4)
    GPT2LMHeadModel(GPT2Config(n_embd=8, n_layer=1, n_head=1, vocab_size=50265)).save_pretrained(project.folder / "m")
    with open(hub_file("FacebookAI/roberta-base", "tokenizer.json"), "rb") as other:
        project.write("m/tokenizer.json", other.read())
    outcome = project.cli("evaluate", "corpus", "--student", project.folder / "m", "--no-server")
    assert "its id 0 is '<s>'" in outcome.err


def test_the_flow_scores_a_folder_and_notices_new_weights(project):
    project.build(project.jsonl("a.jsonl", prose(12)), holdout=0.4)
    reports = []
    for seed, options in enumerate([[], ["--no-server"]]):
        torch.manual_seed(seed)
        config = GPT2Config(
            n_embd=8, n_layer=1, n_head=1, n_positions=64, vocab_size=257, bos_token_id=256, eos_token_id=256
        )
        GPT2LMHeadModel(config).save_pretrained(project.folder / "m")
        reports.append(project.run("evaluate", "corpus", "--student", "m", "--json", *options).json())
    assert [(report["cached"], report["seq_len"]) for report in reports] == [(False, 64)] * 2
    assert reports[0]["overall"]["student"]["loss"] == pytest.approx(math.log(257), rel=0.02)
    assert reports[0]["overall"] != reports[1]["overall"]


def test_a_worker_scores_the_trained_tokens_of_a_test_split(project):
    pairs = [{"prompt": f"{text}:", "completion": " yes and no"} for text in prose(30)]
    source = {"path": project.jsonl("a.jsonl", pairs), "prompt_field": "prompt", "completion_field": "completion"}
    test = project.dataset(source, tokenizer="gpt2", holdout={"fraction": 0, "test_fraction": 0.2}).test
    model, losses = AutoModelForCausalLM.from_pretrained(STUDENT), []
    for ids, mask in (map(torch.tensor, each) for each in masked_documents(test)):
        losses.append(model(ids[None], labels=ids.where(mask, -100)[None]).loss)
    loss = torch.stack(losses).mean()  # each has four labels
    with Service(project) as service:
        run = service.run("evaluate", ref="corpus", student=STUDENT, split="test")
        assert ending(run)[0] == "COMPLETED", ending(run)
        (table,) = [json.loads(each["data"]) for each in service.of(run, "artifacts") if each["type"] == "table"]
    assert (table[-1]["tokens"], table[-1]["loss"]) == (4 * test.num_documents, pytest.approx(loss.item(), abs=1e-3))
