"""Fingerprints, cache keys and first batches that must never move. Stores and training runs depend on them."""

import json
from hashlib import sha256
from pathlib import Path

import pytest

from tests.corpus import prose
from tokenloom.loader import Loader

GOLDENS = Path(__file__).with_name("goldens.json")
SHUFFLED = {"order": "shuffle", "holdout": 0.1, "shard_tokens": 7000}
SHORT = {"path": "short.jsonl", "tokens": 9000}

RECIPES = {
    "plain": (["a.jsonl"], {}),
    "shuffled": (["a.jsonl", "b.jsonl.gz", "c.parquet"], SHUFFLED | {"seed": 3}),
    "budgets": (
        [{"path": "a.jsonl", "tokens": 12_345, "skip_docs": 7}, {"path": "b.jsonl.gz", "tokens": 50}],
        SHUFFLED,
    ),
    "weights": ([{"path": "a.jsonl", "weight": 3}, {"path": "c.parquet", "weight": 1}], SHUFFLED | {"tokens": 20_001}),
    "repeats": ([SHORT | {"on_short": "repeat", "max_repeats": 20}, "c.parquet"], SHUFFLED),
    "round-robin": (["a.jsonl", "short.jsonl", "c.parquet"], SHUFFLED | {"order": "round_robin"}),
    "restart": (
        ["short.jsonl", "c.parquet", "short.jsonl"],
        SHUFFLED | {"order": "round_robin", "restart_short_sources": True},
    ),
    "reserves": (
        [SHORT | {"fallback": "spare"}],
        SHUFFLED
        | {
            "reserves": [{"name": "spare", "path": "b.jsonl.gz"}, {"name": "extra", "path": "c.parquet"}],
            "top_up": {"source": "extra", "to": 15_000},
        },
    ),
    "dedupe": (
        [{"path": "twice.jsonl", "tokens": 15_000}, "a.jsonl", {"path": "short.jsonl", "validation_only": True}],
        SHUFFLED | {"dedupe": True},
    ),
    "joined": ([{"path": "a.jsonl", "join_rows": 9}, {"path": "d.txt", "document_start": "line.*0 "}], SHUFFLED),
    "template": ([{"path": "e.csv", "template": "{title}: {body}"}, {"path": "d.txt", "split_on": "line"}], SHUFFLED),
    "remote": ([{"path": "http:b.jsonl.gz", "tokens": 20_000}, {"path": "http:a.jsonl", "join_rows": 4}], SHUFFLED),
    "gpt2": (["a.jsonl", {"path": "c.parquet", "tokens": 999}], SHUFFLED | {"tokenizer": "openai-community/gpt2"}),
}


def observed(project, http, name):
    project.jsonl("a.jsonl", prose(400, "a"))
    project.jsonl("b.jsonl.gz", prose(400, "b"))
    project.parquet("c.parquet", prose(200, "c"), row_group_size=50, compression="none")
    project.write("d.txt", "\n".join(prose(150, "line")))
    project.write("e.csv", "title,body\n" + "".join(f"t{n},{text}\n" for n, text in enumerate(prose(150, "e"))))
    project.jsonl("short.jsonl", prose(20, "a"))
    project.jsonl(
        "twice.jsonl", [text for pair in zip(prose(300, "a"), prose(150, "a") * 2, strict=True) for text in pair]
    )
    sources, fields = RECIPES[name]
    sources = [source if isinstance(source, dict) else {"path": source} for source in sources]
    sources = [s | {"path": http.url(s["path"][5:])} if s["path"].startswith("http:") else s for s in sources]
    report = project.build(*sources, **fields)
    batch = Loader(project.load().train, 32, 4, seed=1).batch_at(0)
    # The pieces that the version uses: a build may make a few more, ahead of a budget.
    nodes = project.cli("lineage", "corpus", "--json").json()["nodes"]
    keys = sorted(node["id"] for node in nodes if node["kind"] in ("tokenizer", "documents", "join", "tokenize"))
    return {
        "fingerprint": report["fingerprint"],
        "sources": [
            [source[key] for key in ("tokens", "documents", "validation", "dropped")] for source in report["sources"]
        ],
        "keys": [len(keys), sha256(" ".join(keys).encode()).hexdigest()],
        "first_batch": sha256(json.dumps(batch.input_ids.tolist()).encode()).hexdigest(),
    }


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_keeps_its_fingerprint_keys_and_first_batch(project, http, small_pieces, monkeypatch, name):
    monkeypatch.setattr("tokenloom.steps.order.BLOCK_TOKENS", 256)
    monkeypatch.setattr("tokenloom.steps.order.WINDOW_TOKENS", 4096)
    assert observed(project, http, name) == json.loads(GOLDENS.read_text())[name]
