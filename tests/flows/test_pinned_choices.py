"""What recipes that choose documents keep and drop, which no change to the build may move."""

import json
import random
from hashlib import sha256
from pathlib import Path

import pytest

from tests.chats import chats, with_template
from tokenloom import lineage
from tokenloom.loader import Loader

PINS = Path(__file__).with_name("pinned_choices.json")
BOTH = {"dedupe": True, "near_dedupe": True}
BY_SITE = {"holdout": {"fraction": 0.3, "test_fraction": 0.1, "by": "site"}}
CHOSEN = {"path": "held.jsonl", "validation_only": True}
RULES = {"quality": ["words > 70"], "signals": "own:score"}

RECIPES = {
    "exact": (["a.jsonl", "b.jsonl.gz", CHOSEN], {"dedupe": True}),
    "near": (["a.jsonl", "b.jsonl.gz"], {"near_dedupe": {"threshold": 0.8}}),
    "waves": ([{"path": "a.jsonl", "tokens": 20_000}, {"path": "b.jsonl.gz", "tokens": 6000}, CHOSEN], BOTH),
    "at random": ([{"path": "a.jsonl", "tokens": 9000, "take": "random"}, "b.jsonl.gz"], BOTH),
    "capped": (["a.jsonl", "b.jsonl.gz"], BOTH | {"holdout": {"fraction": 0.3, "max_tokens": 2000}}),
    "by site": (["a.jsonl", "b.jsonl.gz", CHOSEN], BY_SITE),
    "rules": ([{"path": "a.jsonl", **RULES}], BOTH | {"decontaminate": [{"name": "exam", "path": "held.jsonl"}]}),
    "sampled": ([{"path": "a.jsonl", "sample": 0.5, "where": "site <> 's3'", "keep_fields": ["site"]}], BOTH),
    "transformed": ([{"path": "a.jsonl", "transform": "own:render", "keep_fields": ["site"], **RULES}], BY_SITE | BOTH),
    "joined": ([{"path": "http:b.jsonl.gz", "join_rows": 2, "keep_fields": ["site"]}, "a.jsonl"], BOTH),
    "fresh": (["b.jsonl.gz", "a.jsonl"], {"dedupe": True, "fresh_from": ["earlier@*"]}),
    "chats": ([{"path": "chats.jsonl", "messages_field": "m"}, {"path": "a.jsonl", "tokens": 5000}], BOTH),
}
OWN = """
def render(row):
    return None if row.get("site") == "s1" else row["text"].upper()

def score(texts):
    return {"letters": [len(text) for text in texts]}
"""


def pages(seed, families, count):
    """Unrelated texts, exact copies of them, and copies with one more word."""
    chance, rows = random.Random(seed), []
    for _ in range(count):
        words = random.Random(chance.choice(families))
        text = " ".join(f"w{words.randrange(10**4)}" for _ in range(words.randrange(60, 120)))
        rows.append({"text": text + chance.choice(["", "", " more", " else"]), "site": f"s{chance.randrange(30)}"})
    return rows


def observed(project, http, name):
    project.jsonl("a.jsonl", [*pages(1, range(100), 150), " "])
    project.jsonl("b.jsonl.gz", pages(2, range(60, 160), 100))
    project.jsonl("held.jsonl", pages(3, range(0, 160, 10), 8))
    project.jsonl("chats.jsonl", [{"m": each} for each in chats(12) * 2])
    project.write("own.py", OWN)
    sources, settings = RECIPES[name]
    sources = [each if isinstance(each, dict) else {"path": each} for each in sources]
    sources = [each | {"path": each["path"].replace("http:", http.url(""))} for each in sources]
    settings = {"order": "shuffle", "holdout": 0.2, **with_template(project)} | settings
    if "fresh_from" in settings:
        project.build("a.jsonl", name="earlier", holdout=0.2)
    report = project.build(*sources, **settings)
    dropped = lineage.dropped("corpus", limit=1000, store=project.store)["documents"]
    dropped = [{key: row[key] for key in row if key not in ("signals", "failed")} for row in dropped]  # not choices
    listed = json.dumps(dropped).replace(str(project.folder), "").replace(http.url(""), "")
    batch = next(iter(Loader(project.load().train, 64, 4, seed=1)))
    return {
        "fingerprint": report["fingerprint"],
        "counts": [dict(sorted(source["dropped"].items())) for source in report["sources"]],
        "dropped": sha256(listed.encode()).hexdigest()[:16],
        "batch": sha256(json.dumps(batch["input_ids"].tolist()).encode()).hexdigest()[:16],
    }


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_keeps_and_drops_what_it_always_has(project, http, small_pieces, name):
    assert observed(project, http, name) == json.loads(PINS.read_text())[name]
