import json

import pytest
import yaml

from tokenloom import Recipe
from tokenloom.errors import RecipeError
from tokenloom.recipe.files import built_in_recipes, read_recipe

PLAIN = "name: mix\ntokenizer: bytes\nsources:\n  - name: web\n    path: a.jsonl\n"


def test_defaults(project):
    recipe = read_recipe(project.write("r.yaml", PLAIN))
    source = recipe.sources[0]
    assert (recipe.seed, recipe.order, recipe.holdout.fraction, recipe.shard_tokens) == (0, "shuffle", 0.01, 10**8)
    assert (source.tokens, source.skip_docs, source.text_field) == (None, 0, "text")
    assert (source.on_short, source.on_bad_row, recipe.tokenizer.special_text) == ("fail", "fail", "ordinary")


def test_yaml_json_and_python_give_the_same_recipe(project):
    fields = {"name": "mix", "tokenizer": "bytes", "sources": [{"name": "web", "path": "a.jsonl"}]}
    expected = Recipe(**fields, folder=str(project.folder))
    assert read_recipe(project.write("r.yaml", PLAIN)) == expected
    assert read_recipe(project.write("r.json", json.dumps(fields))) == expected


@pytest.mark.parametrize(
    ("written", "count"),
    [("5000", 5000), ("110M", 110 * 10**6), ("1.5B", 15 * 10**8), ("2k", 2000), ("2e9", 2 * 10**9), ("1_000", 1000)],
)
def test_counts_are_read_as_people_write_them(project, written, count):
    assert read_recipe(project.write("r.yaml", f"{PLAIN}    tokens: {written}\n")).sources[0].tokens == count


@pytest.mark.parametrize("written", [r"\t", r"'\t'", r'"\t"'])
def test_a_tab_is_read_as_people_write_it(project, written):
    assert read_recipe(project.write("r.yaml", f"{PLAIN}    delimiter: {written}\n")).sources[0].delimiter == "\t"


@pytest.mark.parametrize(
    ("addition", "words"),
    [
        ("sead: 1", ['"sead"', 'did you mean "seed"']),
        ("    skip_doc: 1", ['source "web"', 'did you mean "skip_docs"']),
        ("holdout: {fracton: 0.1}", ["holdout", 'did you mean "fraction"']),
        ("order: random", ["order", "shuffle", "concat"]),
        ("    on_short: ignore", ["on_short", "keep"]),
        ("    tokens: 0", ["tokens", "1"]),
        ("    tokens: -5", ["tokens"]),
        ("    tokens: lots", ["tokens", "110M"]),
        ("    tokens: 1.5", ["tokens", "whole"]),
        ("    tokens: true", ["tokens", "count"]),
        ("    skip_docs: -1", ["skip_docs"]),
        ("    format: xml", ["format", "jsonl", "webdataset"]),
        ("    max_bad_share: 5%", ["max_bad_share needs on_bad_row: skip"]),
        ("    transform_version: 2", ["transform_version needs a transform"]),
        ("    text_field: no", ["text_field", "in quotes"]),
        ("    template: {title}", ["template", "in quotes"]),
        ("seed:\xa01\norder: concat", ["line 6 has a no-break space"]),
        ("seed: -1", ["seed"]),
        ("shard_tokens: 0", ["shard_tokens"]),
        ("holdout: {fraction: 1e-10}", ["0.000000001"]),
        ("holdout: {fraction: 1}", ["below 1"]),
        ("name: again", ['"name" is given twice', "line 6"]),
        ("  - {name: web, path: b.jsonl}", ['two sources are named "web"']),
        ("  - {name: ../up, path: b.jsonl}", ["../up"]),
        ("  - {name: more}", ['source "more"', "path", "missing"]),
        ("  - data/books", ["source 2", "{name: web, path: data/web}"]),
        ("  - {name: b, path: b, tokens: 1,000,000}", ["line 6", "a comma ends the value"]),
        ("  - {name: b, path: b, tokens: 1,500}", ["line 6", "a comma ends the value"]),
        ("    text_field: [title, body]", ["text_field", "a list"]),
        ("    escape: ab", ["escape", "1 character"]),
        ("    escape: '\\'\n    quoting: false", ["escape needs quoting"]),
        ("    on_short: repeat\n    max_repeats: 2", ['source "web"', "needs tokens or weight"]),
        ("```", ["line 6", "'`'"]),
        ("    text_field: @body", ["line 6", "'@'", "in quotes"]),
        ("\tseed: 1", ["line 6", "tabs"]),
    ],
)
def test_a_mistake_is_named_with_its_place(project, addition, words):
    with pytest.raises(RecipeError) as caught:
        read_recipe(project.write("r.yaml", f"{PLAIN}{addition}\n"))
    assert [word for word in ["r.yaml", *words] if word not in str(caught.value)] == []


@pytest.mark.parametrize("content", ["", "- a list", "just words"])
def test_a_file_that_is_no_mapping_is_refused(project, content):
    with pytest.raises(RecipeError, match="name, tokenizer and sources"):
        read_recipe(project.write("r.yaml", content))


def test_broken_json_is_named_with_its_line(project):
    with pytest.raises(RecipeError, match=r"r\.json line 2 is not JSON.*comments"):
        read_recipe(project.write("r.json", '{\n// mine\n"name": "a"}'))


def test_an_unknown_built_in_name_suggests_the_nearest():
    with pytest.raises(RecipeError, match='did you mean "demo"'):
        read_recipe("demos")


@pytest.mark.parametrize(
    ("given", "words"), [("data", "tokenloom init"), ("data/a.jsonl.gz", "tokenloom init"), ("mix", r"mix\.yaml")]
)
def test_what_is_given_in_place_of_a_recipe_leads_to_one(project, given, words):
    project.jsonl("data/a.jsonl.gz", ["one", "two"])
    project.write("mix.yaml", PLAIN)
    with pytest.raises(RecipeError, match=words):
        read_recipe(project.folder / given)


def test_a_list_set_twice_is_refused_and_its_remedy_works(project):
    path = project.write("r.yaml", PLAIN)
    with pytest.raises(RecipeError, match=r"fresh_from=\[a, b\]"):
        read_recipe(path, ["fresh_from=a@v1", "fresh_from=b@v1"])
    assert read_recipe(path, ["fresh_from=[a@v1, b@v1]"]).fresh_from == ["a@v1", "b@v1"]


def test_a_sources_key_set_without_sources_is_told_its_form(project):
    with pytest.raises(RecipeError, match=r"sources\.NAME\.tokens"):
        read_recipe(project.write("r.yaml", PLAIN), ["web.tokens=5k"])


def test_every_built_in_recipe_is_valid():
    recipes = {name: read_recipe(name) for name in built_in_recipes()}
    assert recipes["demo"].tokenizer.name == "gpt2"
    assert len(recipes["demo"].sources) >= 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["r.yaml", "R.JSON"])
def test_a_recipe_as_windows_saves_it(project, name, encoding):
    text = PLAIN if name == "r.yaml" else json.dumps(yaml.safe_load(PLAIN), indent="\t")
    saved = read_recipe(project.write(name, text.replace("\n", "\r\n").encode(encoding)))
    assert saved == read_recipe(project.write("plain.yaml", PLAIN))


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
MERGES = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("aliases.yaml", ALIASES),
        ("merges.yaml", MERGES),
        ("loop.yaml", "a: &a [*a]"),
        ("deep.yaml", "[" * 100_000),
        ("deep.json", "[" * 100_000),
        ("large.yaml", "#" * (5 << 20)),
    ],
    ids=lambda value: value[:12],
)
def test_a_recipe_past_a_limit_is_refused(project, name, content):
    with pytest.raises(RecipeError, match="the limit of"):
        read_recipe(project.write(name, content))


@pytest.mark.slow
def test_a_recipe_just_within_the_limit_of_values_is_read(project):
    paths = [f"{number}.txt" for number in range(199_900)]
    text = PLAIN.replace(" a.jsonl", "".join(f"\n    - {path}" for path in paths))
    assert read_recipe(project.write("r.yaml", text)).sources[0].path == paths


def test_a_tab_that_is_no_indent_is_not_blamed(project):
    with pytest.raises(RecipeError, match=r"given twice$"):
        read_recipe(project.write("r.yaml", f"{PLAIN}name: again\t# a comment\n"))
