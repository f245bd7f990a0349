"""`tokenloom://REF` as a source, and the code that a version keeps."""

import json
import os
import shutil
from collections import Counter

import pyarrow.parquet as pq
import pytest
import yaml

from tests.chats import SMOL, chat, chat_source, chats, masked_documents, with_template
from tests.corpus import prose
from tests.curation.plain import article
from tests.project import Project, work
from tokenloom import lineage
from tokenloom.errors import RecipeError, SourceError

PARENT = "tokenloom://parent@v1"
SPLITS = ("train", "validation", "test")


def sides(data):
    return {split: Counter(getattr(data, split).texts()) for split in SPLITS}


@pytest.fixture
def parent(project, small_pieces):
    """Shuffled, with three sides, a cut, repeats and fields. Its files are gone."""
    rows = [{"text": text, "id": number, "source": "own"} for number, text in enumerate(prose(400))]
    web = {"path": project.jsonl("a.jsonl", rows), "keep_fields": ["id", "source"], "tokens": 15_000}
    books = {"name": "books", "path": project.jsonl("b.jsonl", prose(9, "b")), "tokens": 2000}
    books |= {"on_short": "repeat", "max_repeats": 9, "quality": ["words >= 1"]}
    holdout = {"fraction": 0.2, "test_fraction": 0.1}
    data = project.dataset(web, books, name="parent", order="shuffle", holdout=holdout, shard_tokens=4096)
    os.remove(web["path"]), os.remove(books["path"])
    return data


@pytest.mark.parametrize("holdout", [0, 0.9])
def test_each_document_comes_once_whole_and_on_its_side_with_its_fields(project, parent, holdout):
    child = project.dataset(PARENT, tokenizer="gpt2", holdout=holdout)
    assert max(sides(parent)["train"].values()) > 1 and all(sides(parent).values())
    assert sides(child) == {split: Counter(set(texts)) for split, texts in sides(parent).items()}
    rows = child.train.documents().to_pylist()
    assert not any(row["cut"] for row in rows)
    for row, text in zip(rows, child.train.texts(), strict=True):
        expected = (None, None) if text.startswith("b") else (int(text.split()[0][3:]), "own")
        assert (row["id"], row["fields.source"]) == expected
    assert work(project.build(PARENT, tokenizer="gpt2", holdout=holdout)) == []


def test_it_is_filtered_further_by_source_fields_and_the_parents_signals(project, parent):
    def training(**options):
        return set(project.dataset({"path": PARENT, **options}).train.texts())

    everything = set(parent.train.texts())
    books = {text for text in everything if text.startswith("b")}
    assert training(where="source = 'books'") == books
    assert training(where="id < 50") == everything & set(prose(50))
    longer = {row["hash"] for row in parent.train.documents(signals=True).to_pylist() if (row["words"] or 0) > 9}
    assert set(project.dataset({"path": PARENT, "where": "words > 9"}).train.documents()["hash"].to_pylist()) == longer
    assert 0 < len(longer) < len(books)
    budgeted = project.dataset({"path": PARENT, "tokens": 3000})
    assert budgeted.train.num_tokens == 3000 and sides(budgeted)["validation"] == sides(parent)["validation"]
    assert 'did you mean "source"' in project.refusal(RecipeError, {"path": PARENT, "where": "sorce = 'a'"})


def test_a_kept_field_gives_way_to_a_signal_of_its_name_and_to_the_path(project):
    rows = [{"text": "one", "words": 9}, {"text": "one two three", "words": 0}]
    source = {"path": project.jsonl("a.jsonl", rows), "keep_fields": ["words", "__path__"], "quality": "words >= 1"}
    project.build(source, name="parent")
    assert list(project.dataset({"path": PARENT, "where": "words > 2"}).train.texts()) == ["one two three"]
    [row] = project.dataset({"path": PARENT, "where": "fields.words > 2"}).train.documents().to_pylist()
    assert (row["fields.words"], row["fields.__path__"]) == (9, "a.jsonl")


def test_a_holdout_by_that_the_parent_did_not_heed_is_refused(project):
    rows = [{"text": text, "site": number % 7} for number, text in enumerate(prose(60))]
    source, by_site = {"path": project.jsonl("a.jsonl", rows), "keep_fields": "site"}, {"fraction": 0.3, "by": "site"}
    project.build(source, name="parent", holdout=0.3)
    project.build(source, name="grouped", holdout=by_site)
    assert 'one value of "site" could be on two sides' in project.refusal(RecipeError, PARENT, holdout=by_site)
    assert project.build("tokenloom://grouped", holdout=by_site)["warnings"] == []
    assert project.cli("verify", "corpus").code == 0


def test_an_edit_leaves_the_parents_train_on_alone(project):
    source = chat_source(project, [[*chat("Q", "first"), *chat("R", "last")]], train_on="last")
    edit = {"edit": {"replace": "last", "with": "final"}}
    direct = project.build(source | edit, name="direct", **with_template(project))
    project.build(source, name="parent", **with_template(project))
    assert project.build({"path": PARENT} | edit, **with_template(project))["fingerprint"] == direct["fingerprint"]


def test_decoding_the_rows_of_ids_keeps_the_other_documents(project):
    ids = {"path": project.jsonl("a.jsonl", [{"i": [65, 66]}]), "ids_field": "i"}
    project.build(ids, project.jsonl("b.jsonl", ["Text"]), name="parent")
    assert list(project.dataset({"path": PARENT, "text_field": "decoded"}).train.texts()) == ["AB", "Text"]
    talk = chat_source(project, chats(2)) | {"name": "talk"}
    project.build(ids, talk, name="mixed", **with_template(project))
    child = project.dataset({"path": "tokenloom://mixed", "text_field": "decoded"}, **with_template(project))
    assert list(child.train.texts()) == list(project.load("mixed").train.texts())


def test_a_sample_of_a_sample_is_smaller(project):
    project.build({"path": project.jsonl("a.jsonl", prose(2000)), "sample": 0.2}, name="parent")
    share = project.dataset({"path": PARENT, "sample": 0.5}).train.num_documents
    assert 0.4 < share / project.load("parent").train.num_documents < 0.6


def test_no_text_gets_to_two_sides_through_another_source(project, parent):
    child = project.dataset(PARENT, project.jsonl("c.jsonl", prose(400)), holdout=0.5)
    train, validation, test = (set(texts) for texts in sides(child).values())
    assert not (train & validation or train & test or validation & test)
    assert set(parent.train.texts()) <= train


def test_one_split_can_be_another_recipes_validation(project, parent):
    held = {"path": PARENT, "split": "test", "validation_only": True}
    child = project.dataset(project.jsonl("c.jsonl", prose(400)), held)
    assert set(child.validation.texts()) == set(parent.test.texts())
    assert set(child.train.texts()) == set(prose(400)) - set(parent.test.texts())


@pytest.mark.parametrize("train_on", ["assistant", "last", "all"])
def test_conversations_have_the_masks_that_their_files_would_give(project, train_on):
    context = [*chat("a", "b")[:1], {"role": "assistant", "content": "b", "weight": 0}, *chat("c", "d")]
    pairs = {"path": project.jsonl("p.jsonl", [{"p": "Say", "c": " it"}]), "prompt_field": "p", "completion_field": "c"}
    sources = [chat_source(project, [*chats(6), context], train_on=train_on), pairs, project.jsonl("t.jsonl", ["Text"])]
    direct = masked_documents(project.dataset(*sources, name="direct", tokenizer=SMOL).train)
    project.build(*sources, name="parent", **with_template(project))
    shutil.rmtree(project.folder), project.folder.mkdir()
    project.build(PARENT, name="between", **with_template(project))
    assert masked_documents(project.dataset("tokenloom://between", tokenizer=SMOL).train) == direct


def test_a_child_can_leave_parts_of_conversations_out(project):
    answer = {"role": "assistant", "content": "<think>hm</think>Yes"}
    rows = [[{"role": "system", "content": "S"}, chat("Q")[0], answer | {"weight": 0}, *chat("R", "A")]]
    source, less = chat_source(project, rows), {"leave_out": ["system", "reasoning"], "train_on": "last"}
    direct = project.build(source | less, name="direct", **with_template(project))
    project.build(source, name="parent", **with_template(project))
    child = project.build({"path": PARENT} | less, **with_template(project))
    assert child["fingerprint"] == direct["fingerprint"]
    assert child["sources"][0]["left_out"] == {"reasoning": 1, "system": 1}


def test_rows_of_ids_keep_their_ids_and_labels_and_need_their_tokenizer(project):
    rows = [{"i": [200, 65, 66], "l": [-100, 65, 66]}, {"i": [67, 68, 256], "l": [67, -100, -100]}]
    labelled = {"path": project.jsonl("a.jsonl", rows), "ids_field": "i", "labels_field": "l"}
    built = project.build(labelled, project.jsonl("b.jsonl", ["Text"]), name="parent")
    assert project.build(PARENT)["fingerprint"] == built["fingerprint"]
    assert "only its own tokenizer" in project.refusal(RecipeError, PARENT, tokenizer="gpt2")
    decoded = project.dataset({"path": PARENT, "where": "source = 'web'", "text_field": "decoded"}, tokenizer="gpt2")
    assert list(decoded.train.texts()) == ["\ufffdAB", "CD"]


def test_a_barred_document_is_counted_and_never_stored_again(project):
    rows = [article(number, 40) for number in range(4)]
    project.build(project.jsonl("a.jsonl", rows), name="parent")
    project.build(PARENT)
    lineage.forget(text=rows[1])
    built = project.build(PARENT)
    assert built["sources"][0]["dropped"]["barred"] == 1
    assert list(project.load().train.texts()) == [rows[0], *rows[2:]]
    lineage.remove("parent@v1"), lineage.remove("corpus@v1"), lineage.gc(delete=True)
    assert lineage.forget(text=rows[1])["to_remove"] == []


@pytest.mark.parametrize("change", [{"transform": "loud:row"}, {"edit": {"replace": "my", "with": "a"}}])
@pytest.mark.parametrize("removed", [[], ["between@v1"]])
def test_forget_reaches_what_children_made_of_a_short_text(project, change, removed):
    project.write("loud.py", "def row(row):\n    return row['text'] + '!'\n")
    source = {"path": project.jsonl("a.jsonl", ["one", "my secret zebra x", "two"])}
    project.build(source | {"edit": {"replace": "x", "with": "y"}}, name="parent", shard_tokens=8)
    project.build({"path": PARENT} | change, name="between", order="shuffle")
    project.build({"path": "tokenloom://between", "edit": {"replace": "secret", "with": "dear"}})
    for ref in removed:
        lineage.remove(ref)

    holders = lineage.forget(text="my secret zebra x")["versions"]
    assert sorted([*holders, *removed]) == ["between@v1", "corpus@v1", "parent@v1"]
    for ref in holders:
        lineage.remove(ref)
    lineage.gc(delete=True)
    for path in project.store.glob("data/*/*"):
        data = str(pq.read_table(path).to_pylist()).encode() if path.suffix == ".parquet" else path.read_bytes()
        assert b"zebra" not in data.replace(b"\0", b"")
    assert project.dataset(source).train.num_documents == 2


def test_lineage_and_explain_reach_the_first_file_whatever_becomes_of_the_parents(project, parent, tmp_path):
    project.build({"path": PARENT, "edit": {"replace": "doc", "with": "DOC"}}, name="between", order="shuffle")
    project.build("tokenloom://between", tokenizer="gpt2")
    first = str(project.folder / "a.jsonl")
    assert [each["ref"] for each in lineage.downstream("parent@v1")["versions"]] == ["between@v1", "corpus@v1"]
    assert lineage.recipe("corpus")["sources"][0]["path"] == ["tokenloom://between@v1"]
    assert "(removed)" not in project.cli("lineage", "corpus").out

    lineage.remove("parent@v1"), lineage.remove("between@v1"), lineage.gc(delete=True)
    colleague = Project(tmp_path / "colleague")
    lineage.copy("corpus", colleague.store)
    for each in (project, colleague):
        assert each.cli("verify", "corpus").code == 0
        for start in each.load().train.documents()["start"].to_pylist()[::9]:
            document = each.cli("explain", "corpus", "--token", start, "--json").json()
            assert [place["ref"] for place in document["read_from"]] == ["between@v1", "parent@v1"]
            place, word = document["read_from"][-1], document["text"].split()[0]
            assert word == (f"DOC{place['row']}" if place["file"] == first else f"b{place['row']}")
        assert f"{place['file']} row {place['row']}" in each.cli("explain", "corpus", "--token", start).out
        nodes = {node["id"]: node for node in each.cli("lineage", "corpus", "--json").json()["nodes"]}
        assert nodes["between@v1"]["inputs"] == ["parent@v1"] and first in nodes["parent@v1"]["inputs"]
        assert all(name in nodes for node in nodes.values() for name in node["inputs"])
        assert all(words in each.cli("lineage", "corpus").out for words in ("a.jsonl", "parent@v1 (removed)"))
        assert [found["ref"] for found in lineage.downstream(first, store=each.store)["versions"]] == ["corpus@v1"]


def test_keep_last_spares_a_version_that_a_kept_one_reads(project):
    for text in ("one", "two", "three"):
        project.build(project.jsonl("a.jsonl", [text]), name="parent")
    project.build(PARENT)
    assert lineage.gc(keep_last=1, delete=True)["versions"] == ["parent@v2"]
    assert list(project.dataset(PARENT, tokenizer="gpt2").train.texts()) == ["one"]


def test_workers_and_plan_read_a_version(project):
    parent = project.dataset(project.jsonl("a.jsonl", prose(50)), name="parent")
    recipe = project.recipe(PARENT)
    assert project.cli("plan", recipe, "--json").json()["up_to_date"] is False
    assert project.run("build", recipe, "--no-server", "--workers", 2).code == 0
    assert set(project.load().train.texts()) == set(parent.train.texts())
    assert project.cli("plan", recipe, "--json").json()["up_to_date"] is True


@pytest.mark.parametrize(
    ("source", "kind", "words"),
    [
        ({"path": "tokenloom://parnt"}, SourceError, 'did you mean "parent"'),
        ({"path": "tokenloom://parent@v9"}, SourceError, "v9"),
        ({"path": "tokenloom://corpus"}, RecipeError, "its own result"),
        ({"path": "tokenloom://corpus@latest"}, RecipeError, "its own result"),
        ({"path": "tokenloom://s3://bucket/parent"}, RecipeError, "tokenloom copy"),
        ({"path": PARENT, "split": "dev"}, SourceError, "it has train, validation"),
        ({"path": PARENT, "split": "validation"}, SourceError, "is empty"),
        ({"path": PARENT, "join_rows": 2}, RecipeError, "takes no join_rows"),
        ({"path": [PARENT, "a.jsonl"]}, RecipeError, "one tokenloom:// path"),
    ],
)
def test_mistakes_are_named(project, source, kind, words):
    project.build(project.jsonl("a.jsonl", ["one"]), name="parent")
    outcome = project.cli("build", project.recipe(source), "--no-server", "--workers", 1)
    assert words in outcome.err and outcome.code == (2 if kind is RecipeError else 1)


def test_a_lossy_parent_with_no_copy_of_its_text_is_refused(project):
    project.build(path := project.jsonl("a.jsonl", ["One"]), name="parent", tokenizer="google-bert/bert-base-uncased")
    os.remove(path)
    assert "has no exact text for row 0" in project.refusal(SourceError, PARENT)


def test_a_copy_has_the_recipes_own_code_and_recipe_writes_it_out(project, tmp_path):
    files = {
        "tidy.py": "import json\nfrom words.case import loud\n\ndef row(row):\n    return loud(row['text'])\n",
        "words/__init__.py": "",
        "words/case.py": "def loud(text):\n    return text.upper()\n",
        "more.py": "edit = lambda text: text + '!'\nsize = lambda texts: {'n': list(map(len, texts))}\n",
    }
    for name, code in (files | {"unused.py": "SECRET = 1"}).items():
        project.write(name, code)
    project.jsonl("a.jsonl", ["one", "three"])
    source = {
        "path": "a.jsonl",
        "transform": "tidy:row",
        "edit": "more:edit",
        "signals": "more:size",
        "quality": "n > 4",
    }
    built = project.build(source)
    colleague = Project(tmp_path / "colleague")
    lineage.gc(delete=True), lineage.copy("corpus", colleague.store)
    project.write("words/case.py", "def loud(text):\n    return text\n")

    printed = colleague.cli("recipe", "corpus").out
    assert "more.py, tidy.py" in printed and yaml.safe_load(printed) == json.loads(json.dumps(lineage.recipe("corpus")))
    out = tmp_path / "out"
    assert colleague.cli("recipe", "corpus", "--out", out).code == 0
    assert {str(path.relative_to(out)): path.read_text() for path in out.rglob("*.py")} == files
    again = Project(tmp_path / "again").cli("build", out / "recipe.yaml", "--no-server", "--workers", 1, "--json")
    assert again.json()["fingerprint"] == built["fingerprint"]
    assert "no empty folder" in colleague.cli("recipe", "corpus", "--out", out).err
