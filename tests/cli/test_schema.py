"""The JSON Schema accepts what the recipe reader accepts."""

import re
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from tokenloom import Recipe

ROOT = Path(__file__).parents[2]
BASE = {"name": "corpus", "tokenizer": "gpt2", "sources": [{"name": "web", "path": "a.jsonl"}]}


@pytest.fixture
def faults(project):
    schema = project.cli("recipes", "--schema").json()
    Draft202012Validator.check_schema(schema)
    return lambda recipe: [error.message for error in Draft202012Validator(schema).iter_errors(recipe)]


def test_every_built_in_recipe_is_valid(project, faults):
    names = [entry["name"] for entry in project.cli("recipes", "--json").json()["recipes"]]
    assert "mixture1b" in names
    for name in names:
        assert faults(yaml.safe_load(project.cli("recipes", name).out)) == [], name


def test_every_whole_recipe_in_the_docs_is_valid(faults):
    pages = [page.read_text(encoding="utf-8") for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]]
    blocks = [yaml.safe_load(block) for page in pages for block in re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)]
    recipes = [block for block in blocks if isinstance(block, dict) and {"name", "sources"} <= block.keys()]
    assert len(recipes) >= 3
    for recipe in recipes:
        assert faults(recipe) == []
        Recipe(**recipe)


@pytest.mark.parametrize(
    "fields",
    [
        {"holdout": "1%"},
        {"holdout": 0},
        {"seed": "1k"},
        {"name": 2024},
        {"tokenizer": {"name": "gpt2", "eos": 0}},
        {"tokenizer": {"name": "gpt2", "chat_options": {"enable_thinking": False}}},
        {"sources": [{"name": "a", "path": "a", "prompt_field": "q", "completion_field": "a", "leave_out": "system"}]},
    ],
)
def test_short_forms_are_valid(faults, fields):
    Recipe(**BASE | fields)
    assert faults(BASE | fields) == []


@pytest.mark.parametrize(
    "fields",
    [
        {"ordr": "concat"},
        {"order": "sorted"},
        {"sources": []},
        {"shard_tokens": "many"},
        {"shard_tokens": 0},
        {"holdout": 5},
        {"sources": [{"name": "web", "path": "a", "tokens": -1}]},
    ],
)
def test_mistakes_are_flagged(faults, fields):
    assert faults(BASE | fields) != []
