"""`tokenloom evaluate` with several students, against direct calls of them, and the example that ends with it."""

import json
import re
import runpy
import shlex
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import GPT2Config, GPT2LMHeadModel

from tests.corpus import prose
from tests.reference import is_held_out
from tokenloom import flows, lineage
from tokenloom.vocabulary import train_tokenizer

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def _in_the_folder(project, monkeypatch):
    monkeypatch.chdir(project.folder)


def saved_model(name, data, positions=32):
    torch.manual_seed(ord(name))
    shape = {"n_embd": 8, "n_layer": 1, "n_head": 1, "n_positions": positions, "initializer_range": 0.3}
    model = GPT2LMHeadModel(GPT2Config(vocab_size=data.vocab_size, bos_token_id=0, eos_token_id=0, **shape)).eval()
    model.save_pretrained(name)
    data.save_tokenizer(name)
    return model


def evaluate(project, names, *options):
    return project.cli("evaluate", "corpus", *(f"--student={name}" for name in names), "--no-server", *options)


def token_losses(model, split, seq_len, *, apart):
    """Each predicted token's document and loss, from one call of the model for each window."""
    documents = split.documents().to_pylist()
    owners = [each["hash"] for each in documents for _ in range(each["length"])]
    runs = [(each["start"], each["start"] + each["length"]) for each in documents] if apart else [(0, len(owners))]
    ids, mask, found = torch.tensor(split.tokens().astype("int64")), split.mask(), []
    for start, end in runs:
        for first in range(start, end - 1, seq_len):
            last = min(first + seq_len, end - 1)
            chances = model(ids[None, first:last]).logits[0].detach().double().log_softmax(-1)
            places = [place for place in range(first + 1, last + 1) if mask[place]]
            found += [(owners[place], -chances[place - first - 1, ids[place]].item()) for place in places]
    return found


def clustered_regression(baseline, other):
    """The tokens' differences regressed on a constant, with the sandwich estimate that clusters them by document."""
    gaps = np.array([theirs - ours for (_, ours), (_, theirs) in zip(baseline, other, strict=True)])
    scores = defaultdict(float)
    for (document, _), residual in zip(baseline, gaps - gaps.mean(), strict=True):
        scores[document] += residual
    meat = sum(score**2 for score in scores.values()) * len(scores) / (len(scores) - 1)
    return gaps.mean(), meat**0.5 / len(gaps), len(scores)


def test_each_difference_and_its_standard_error_are_those_of_direct_calls(project):
    pairs = [{"prompt": text[:20], "completion": text} for text in prose(20, "pair")]
    masked = {"path": project.jsonl("b.jsonl", pairs), "prompt_field": "prompt", "completion_field": "completion"}
    trained_on = [text for text in prose(9, "none") if not is_held_out(text, 0.4)]
    sources = project.jsonl("none.jsonl", trained_on), project.jsonl("a.jsonl", prose(30) + prose(9)), masked
    data = project.dataset(*sources, holdout=0.4)
    models = {"a": saved_model("a", data, 64), "b": saved_model("b", data), "c": saved_model("c", data, 48)}
    outcome = evaluate(project, models, "--json")
    report = outcome.json()
    assert (report["seq_len"], [source["name"] for source in report["sources"]]) == (32, ["web1", "web2"])
    assert "fewer than 30 documents of web1, web2" in outcome.err
    lines = [line.split() for line in evaluate(project, models).out.splitlines()]

    losses = {
        source: {n: token_losses(m, data.validation.source(source), 32, apart=apart) for n, m in models.items()}
        for source, apart in (("web1", False), ("web2", True))
    }
    losses["(all)"] = {name: losses["web1"][name] + losses["web2"][name] for name in models}
    for part, (source, own) in zip([*report["sources"], report["overall"]], losses.items(), strict=True):
        first, *others = part["students"]
        assert (first["name"], first["difference"], part["tokens"]) == ("a", None, len(own["a"]))
        for name, student in zip("bc", others, strict=True):
            difference, error, documents = clustered_regression(own["a"], own[name])
            assert student["loss"] == pytest.approx(np.mean([loss for _, loss in own[name]]), abs=1e-5)
            assert (student["difference"], student["standard_error"]) == pytest.approx((difference, error), abs=1e-6)
            assert part["documents"] == documents
            (line,) = [line for line in lines if line[:1] == [source] and line[3] == name]
            assert line[-2:] == [f"{difference:+.4f}", f"{error:.4f}"]


def test_each_student_is_scored_once_and_alone_keeps_its_own_report(project):
    data = project.dataset(project.jsonl("a.jsonl", prose(20)), holdout=0.4)
    for name in "abt":
        saved_model(name, data)
    alone = evaluate(project, "a", "--teacher", "t", "--json").json()
    assert set(alone) == {
        "seq_len",
        "fingerprint",
        "overall",
        "sources",
        "ref",
        "models",
        "artifact",
        "cached",
        "message",
    }
    both = evaluate(project, "ab", "--teacher", "t", "--json").json()
    assert [student["cached"] for student in both["students"]] == [True, False]
    assert (both["fingerprint"], both["overall"]["teacher"]) == (alone["fingerprint"], alone["overall"]["teacher"])
    assert both["overall"]["students"][0]["kl"] == alone["overall"]["kl"] != both["overall"]["students"][1]["kl"]
    assert "(teacher)" in evaluate(project, "ab", "--teacher", "t").out

    lineage.gc(delete=True, store=project.store)
    turned = flows.evaluate.fn("corpus", ["b", "a"], "t")
    assert [student["cached"] for student in turned["students"]] == [True, True]
    assert turned["overall"]["students"][1]["difference"] == -both["overall"]["students"][1]["difference"]


def test_what_cannot_be_compared_is_refused_before_anything_is_scored(project):
    for name, texts in (("other", [text.upper() for text in prose(20)]), ("corpus", prose(20))):
        path = project.jsonl("a.jsonl", texts)
        project.build(path, name="plain")
        train_tokenizer("plain", "tok", vocab_size=280)
        saved_model(name[0], project.dataset(path, name=name, tokenizer="tok", holdout=0.4))
    saved_model("s", project.load(), 16)
    for outcome, message in [
        (evaluate(project, "co"), "o does not have the vocabulary of corpus@v1: its id 25"),
        (evaluate(project, ["c", "./c"]), "./c is given as a student twice"),
        (evaluate(project, "cs", "--seq-len", 32), "a model takes at most 16 tokens"),
    ]:
        assert outcome.code == 2 and message in outcome.err
    assert not project.stored("artifacts/evaluate/*")
    Path("o/tokenizer.json").unlink()
    assert "there is no tokenizer.json beside o" in evaluate(project, "co").err


def run_example(monkeypatch, *arguments):
    """Its exit code, or the message that it stops with."""
    monkeypatch.setattr("sys.argv", ["compare_recipes.py", *arguments])
    with pytest.raises(SystemExit) as caught:
        runpy.run_path(str(ROOT / "examples/compare_recipes.py"), run_name="__main__")
    return caught.value.code


def test_the_manuals_example_trains_on_two_recipes_and_scores_both_on_one_holdout(project, monkeypatch, capfd):
    page = (ROOT / "docs/compare-recipes.md").read_text(encoding="utf-8")
    for recipe, name in re.findall(r"(?s)```yaml\n(# (\S+).*?)```", page):
        project.write(name, recipe)
    project.jsonl("web.jsonl", prose(200, "web")), project.jsonl("books.jsonl", prose(50, "books"))
    recipes = re.search(r"(?m)^python examples/compare_recipes.py (.*)", page)[1].split()
    assert run_example(monkeypatch, *recipes, "--steps=20", "--width=16", "--seq-len=32") == 0
    printed = capfd.readouterr().out
    assert "longer@v1 trained on nothing that baseline@v1 holds out" in printed

    command = shlex.split(re.search(r"(?m)^tokenloom (evaluate .*)", page)[1])
    report = project.cli(*command, "--no-server", "--json").json()
    assert all(student["cached"] for student in report["students"])
    baseline, variant = report["overall"]["students"]
    assert max(baseline["loss"], variant["loss"]) < 5 < np.log(257)  # both have learnt something
    assert re.search(rf"\(all\).*longer-v1.* {re.escape(format(variant['difference'], '+.4f'))} ", printed)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"holdout": 0.1}, "variant@v1 trained on documents that corpus@v1 holds out"),
        ({"sources": [{"name": "web", "path": "near.jsonl"}]}, "variant@v1 trained on near-copies of documents"),
        ({"tokenizer": "nine_bit"}, "have different tokenizers"),
    ],
)
def test_the_example_stops_before_it_trains_if_the_comparison_would_be_unfair(project, monkeypatch, change, message):
    texts = [" ".join(prose(12, f"page{number}-")) for number in range(30)]
    project.jsonl("near.jsonl", [f"{text} more" for text in texts])
    fields = project.fields(project.jsonl("a.jsonl", texts), holdout=0.4, near_dedupe=True)
    project.write("a.yaml", json.dumps(fields))
    project.write("b.yaml", json.dumps(fields | {"name": "variant"} | change))
    assert message in run_example(monkeypatch, "a.yaml", "b.yaml")
    assert not Path("models").exists()
