"""Random recipes over random files, against tests/model.py.

Several recipes are built in one store, each a small change of the last, so a key that misses something shows too.
"""

from random import Random

import fsspec
import pytest

from tests.corpus import prose
from tests.model import Model, Refused
from tests.project import Project
from tests.reference import documents, text_hash
from tokenloom import lineage
from tokenloom.errors import SourceError

TEXTS = [text[:30] for text in prose(50)]
PATHS = ["a.jsonl", "b.jsonl.gz", "c.parquet", "d.jsonl"]


def write_rows(random, project, path):
    rows = random.choices([*TEXTS, "", " \n", None], k=random.randint(5, 30))
    if path.endswith(".parquet"):
        project.parquet(path, rows, row_group_size=random.choice([4, 100]))
    else:
        project.jsonl(path, rows)
    return rows


def draw_source(random, name):
    paths = sorted(random.sample(PATHS, random.choice([1, 1, 2])))
    return {"name": name, "path": paths, "skip_docs": random.choice([0, 0, random.randint(1, 12)])}


def draw_on_short(random):
    repeat = {"on_short": "repeat", "max_repeats": random.randint(1, 6)}
    return random.choice([{}, {"on_short": "keep"}, {"on_short": "keep"}, repeat, repeat])


def draw_recipe(random):
    sources, reserves = [draw_source(random, f"source{number}") for number in range(random.randint(1, 3))], []
    recipe = {"sources": sources, "reserves": reserves, "order": "round_robin", "holdout": 0, "dedupe": False}
    sharing = random.choice(["budgets", "budgets", "budgets", "weights", "weights", "restart"])
    for source in sources:
        if sharing == "weights" or (sharing == "budgets" and random.random() < 0.8):
            source |= {"weight": random.randint(1, 4)} if sharing == "weights" else {"tokens": random.randint(1, 500)}
            source |= draw_on_short(random)
            if "max_repeats" not in source and random.random() < 0.5:
                reserves.append(draw_source(random, f"{source['name']}-backup"))
                source["fallback"] = reserves[-1]["name"]
                source |= random.choice([{}, {}, {"fallback_below": random.randint(1, 300)}])
        if random.random() < 0.1:
            source |= {"path": ["absent.jsonl"], "on_error": random.choice(["fail", "skip", "skip"])}
    for number in range(random.choice([0, 0, 0, 1, 2])):
        sources.insert(
            random.randint(0, len(sources)), draw_source(random, f"test{number}") | {"validation_only": True}
        )
    if sharing == "restart":
        return recipe | {"restart_short_sources": True}
    if sharing == "weights":
        recipe["tokens"] = random.randint(12, 900)
    if random.random() < 0.3:
        reserves.append(draw_source(random, "filler") | draw_on_short(random))
        below, to = sorted(random.randint(1, 1200) for _ in range(2))
        recipe["top_up"] = {"source": "filler", "to": to} | random.choice([{}, {"below": below}])
    return recipe


def draw_settings(random, recipe, published):
    orders = ["round_robin"] if "restart_short_sources" in recipe else ["concat", "shuffle", "round_robin"]
    return {
        "order": random.choice(orders),
        "seed": random.randint(0, 9),
        "holdout": random.choice([0, 0.1, 0.3]),
        "dedupe": random.random() < 0.4,
        "shard_tokens": random.choice([random.randint(100, 400), 10_000]),
        "fresh_from": random.sample(sorted(published), min(len(published), random.choice([0, 1, 1, 2]))),
    }


def check(project, recipe, files, excluded):
    """Builds the recipe, and gives its ref and the hashes that it trained on, unless it is rightly refused."""
    fields = {key: value for key, value in recipe.items() if key != "sources"}
    try:
        expected = Model(recipe, files, excluded)
    except Refused:
        project.refusal(SourceError, *recipe["sources"], **fields)
        return {}
    built = project.dataset(*recipe["sources"], **fields)
    arrange = sorted if recipe["order"] == "shuffle" else list
    assert arrange(documents(built.train)) == arrange(expected.train)
    assert documents(built.validation) == expected.validation
    assert lineage.verify(built.ref, store=project.store)["problems"] == []
    return {built.ref: {document.hash for document in expected.train}}


@pytest.mark.parametrize("seed", [pytest.param(n, marks=[pytest.mark.slow] * (n >= 15)) for n in range(60)])
def test_random_recipes_give_what_the_model_gives(tmp_path, monkeypatch, request, seed):
    random, project = Random(seed), Project(tmp_path, f"memory://model-{seed}")
    request.addfinalizer(lambda: fsspec.filesystem("memory").rm(project.store, recursive=True))
    files = {path: write_rows(random, project, path) for path in PATHS}
    recipe, published, barred = draw_recipe(random), {}, set()
    recipe |= draw_settings(random, recipe, published)
    for turn in range(6):
        if not turn or random.random() < 0.2:
            monkeypatch.setattr("tokenloom.sources.pieces.PIECE_BYTES", random.choice([200, 500, 1 << 20]))
        print(recipe)  # pytest shows it on a failure
        published |= check(project, recipe, files, barred.union(*(published[ref] for ref in recipe["fresh_from"])))
        match random.choice(["recipe", "setting", "setting", "dedupe", "count", "count", "file", "forget"]):
            case "recipe":
                recipe = draw_recipe(random)
                recipe |= draw_settings(random, recipe, published)
            case "setting":
                drawn = draw_settings(random, recipe, published)
                changes = [(key, value) for key, value in drawn.items() if value != recipe[key]]
                recipe.update(random.sample(changes, min(len(changes), 1)))
            case "dedupe":
                recipe["dedupe"] = not recipe["dedupe"]
            case "count":
                source = random.choice(recipe["sources"])
                owner, key = random.choice(
                    [(source, "skip_docs"), (recipe if "weight" in source else source, "tokens")]
                )
                if key in owner:
                    owner[key] += random.randint(1, 3 if key == "skip_docs" else 60)
            case "file":
                path = random.choice(PATHS)
                files[path] = write_rows(random, project, path)
            case "forget":
                for text in random.sample(TEXTS, 3):
                    lineage.forget(text=text, store=project.store)
                    barred.add(text_hash(text))
