"""What `serve` would register. No server starts here."""

import json
import re
import socket
from typing import get_args

import pytest

from tokenloom.recipe.files import built_in_recipes, read_recipe
from tokenloom.service.deployments import deployments, for_its_form


def chosen(file=None, recipes=(), cron=None):
    return {entry["name"]: entry for entry in deployments(file, list(recipes), cron)["deployments"]}


def test_the_form_offers_exactly_the_built_in_recipes():
    from tokenloom.flows.definitions import BuiltIn

    assert sorted(get_args(BuiltIn)) == sorted(built_in_recipes())


def test_own_recipes_take_the_place_of_the_demo(project, monkeypatch):
    recipe = project.recipe("a.jsonl")
    monkeypatch.chdir(project.folder)
    found = chosen(recipes=["recipe.yaml", "wikitext2"], cron="30 1 * * 1")
    assert "nightly-build" not in found and "weekly-gc" in found
    assert found["scheduled-corpus"]["parameters"] == {"recipe": recipe}
    assert found["scheduled-wikitext2"]["parameters"] == {"recipe": "wikitext2"}
    assert [schedule["cron"] for schedule in found["scheduled-corpus"]["schedules"]] == ["30 1 * * 1"]
    assert chosen(recipes=["demo"])["scheduled-demo"]["schedules"] == chosen()["nightly-build"]["schedules"]


def test_a_recipe_in_an_own_file_is_relative_to_that_file(project):
    recipe = project.recipe("a.jsonl")
    entry = "{name: hourly, entrypoint: 'tokenloom.flows:build', parameters: {recipe: recipe.yaml}}"
    project.write("own.yaml", f"deployments: [{entry}]")
    [found] = chosen(project.folder / "own.yaml").values()
    assert (found["parameters"], found["work_pool"]) == ({"recipe": recipe}, {"name": "tokenloom"})


def test_a_store_in_an_own_file_is_relative_to_that_file(project):
    stores = ["near", "s3://corpora", "{{ $STORE }}"]
    schedules = [{"cron": "0 1 * * *", "parameters": {"store": store}} for store in stores]
    entry = {"name": "gc", "entrypoint": "tokenloom.flows:gc", "parameters": {"store": "near"}, "schedules": schedules}
    project.write("own.yaml", json.dumps({"deployments": [entry]}))
    [found] = chosen(project.folder / "own.yaml").values()
    near = str(project.folder / "near")
    assert [each["parameters"]["store"] for each in [found, *found["schedules"]]] == [near, near, *stores[1:]]


def test_a_deployments_numbers_are_given_to_the_form_as_text_unless_the_flow_is_the_users():
    parameters = {"keep_last": 3, "delete": True}
    entry = {"parameters": parameters, "schedules": [{"interval": 60, "parameters": parameters}]}
    ours = for_its_form(entry | {"entrypoint": "tokenloom.flows:gc"})
    typed = {"keep_last": "3", "delete": True}
    assert (ours["parameters"], ours["schedules"]) == (typed, [{"interval": 60, "parameters": typed}])
    assert ours["enforce_parameter_schema"] is False
    theirs = entry | {"entrypoint": "my.flows:gc"}
    assert for_its_form(theirs) == theirs


def test_a_recipe_means_the_same_once_its_numbers_are_given_to_the_form():
    recipe = {
        "name": "a",
        "tokenizer": {"name": "gpt2", "eos": 13, "chat_options": {"budget": 3, "steps": [0.5]}},
        "holdout": 0.00001,
        "near_dedupe": 0.8,
        "sources": [{"name": "a", "path": "a.jsonl", "tokens": 2e6, "sample": 1, "join_rows": 2}],
    }
    typed = for_its_form({"entrypoint": "tokenloom.flows:build", "parameters": {"recipe": recipe}})["parameters"]
    assert typed["recipe"]["holdout"] == "1e-05" and read_recipe(typed["recipe"]) == read_recipe(recipe)


@pytest.mark.parametrize("flow", ["build", "build_built_in", "build_from_form", "evaluate", "gc"])
def test_no_form_has_a_number_box_since_that_would_drop_the_m_of_2m(flow):
    from tokenloom import flows

    types = re.findall(r'"type": "(\w+)"', json.dumps(getattr(flows, flow).parameters.model_dump_for_openapi()))
    assert "string" in types and not {"integer", "number"} & set(types)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["demo", "--cron", "nightly"], "is not a cron schedule"),
        (["--cron", "0 1 * * *"], "name some"),
        (["demo", "demo"], "two deployments would be named scheduled-demo"),
        (["missing.yaml"], "missing.yaml"),
        (["--deployments", "missing.yaml"], "is not a Prefect file"),
        (["--deployments", "nameless.yaml"], "is not a Prefect file"),
    ],
)
def test_a_mistake_is_one_message(project, monkeypatch, arguments, message):
    project.write("nameless.yaml", "deployments: [{entrypoint: 'tokenloom.flows:gc'}]")
    monkeypatch.chdir(project.folder)
    outcome = project.cli("serve", "--port", 0, *arguments)
    assert outcome.code == 2 and message in outcome.err


def test_a_port_in_use_is_one_message(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        outcome = project.cli("serve", "--port", taken.getsockname()[1])
    assert outcome.code == 1 and "cannot listen on port" in outcome.err


def test_edits_languages_and_scores_mean_the_same_in_the_form():
    from tokenloom.recipe.model import Recipe
    from tokenloom.service.forms import as_typed

    source = {"name": "web", "path": "crawl", "tokens": 5, "take": "best", "rank_by": "edu", "language": ["no", "de"]}
    source |= {"edit": ["emails", {"replace": "1", "with": 2}], "scores": {"edu": {"model": "m.bin", "label": 1}}}
    recipe = Recipe.model_validate({"name": "corpus", "tokenizer": "bytes", "sources": [source]})
    assert Recipe.model_validate(as_typed(recipe.model_dump(mode="json"))) == recipe
