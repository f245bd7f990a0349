"""A team's work: copying a version, freshness from another store, and making a version again."""

import itertools
import os
import pkgutil

import pytest
import yaml

from tests.corpus import prose
from tests.project import Project, jsonl_bytes, work
from tests.reference import texts
from tests.storage.later import all_files
from tokenloom import lineage
from tokenloom.errors import DamagedError, RefError, StoreError, UsageError
from tokenloom.flows import build_without_server
from tokenloom.storage.artifacts import Draft


@pytest.fixture
def other(tmp_path):
    return Project(tmp_path, tmp_path / "other")


@pytest.fixture
def source(project, small_pieces):
    return {"path": project.jsonl("a.jsonl", [*prose(300), " "]), "quality": "words > 2", "keep_fields": "text"}


@pytest.mark.parametrize("remote", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_copy_answers_as_the_original_does_and_outlives_it(project, other, source, remote, request):
    other.store = request.getfixturevalue("s3").url if remote else other.store
    project.build(source | {"tokens": 100})
    project.build(source, holdout=0.1)
    copied = project.cli("copy", "corpus", other.store, "--json").json()
    assert (copied["ref"], copied["published"], other.refs()) == ("corpus@v2", True, ["corpus@v2"])
    for query in (lineage.upstream, lineage.dropped, lineage.verify, lineage.recipe):
        assert query("corpus", store=other.store) == query("corpus", store=project.store)
    assert other.load().train.documents() == project.load().train.documents()
    assert lineage.gc(delete=True, store=other.store)["files"] == 0 and not work(other.build(source, holdout=0.1))
    again = lineage.copy("corpus", other.store)
    assert (again["ref"], again["published"], again["files"]) == ("corpus@v2", False, 0)


def test_a_copy_that_is_cut_short_shows_nothing_and_goes_on(project, other, source, monkeypatch):
    project.build(source)
    place, calls = Draft.place_files, iter(range(10**6))

    def failing(draft):
        if next(calls) >= 5:
            raise StoreError("the disk is gone")
        place(draft)

    with monkeypatch.context() as patch:
        patch.setattr(Draft, "place_files", failing)
        assert project.cli("copy", "corpus", other.store).code == 1
    arrived = other.stored("data/*/*")
    assert (other.refs(), len(arrived)) == ([], 5)
    assert lineage.copy("corpus", other.store)["files"] == len(project.stored("data/*/*")) - 5
    assert arrived.items() <= other.stored("data/*/*").items()


def spoil(store):
    shard = next(store.glob("data/*/*.bin"))
    shard.chmod(0o644)
    shard.write_bytes(bytes(shard.stat().st_size))


def test_damage_in_the_target_is_mended_and_in_the_source_is_not_spread(project, other, source, tmp_path):
    project.build(source)
    lineage.copy("corpus", other.store)
    spoil(other.store)
    lineage.copy("corpus", other.store)
    assert lineage.verify("corpus", store=other.store)["ok"]
    spoil(project.store)
    with pytest.raises(DamagedError):
        lineage.copy("corpus", (third := Project(tmp_path, tmp_path / "third")).store)
    assert third.refs() == []


def test_a_taken_number_gives_the_next_and_freshness_still_means_the_same_version(project, other, source):
    other.build(source | {"skip_docs": 100})
    project.build(source | {"tokens": 3000})
    project.build(source, fresh_from="corpus@v1")
    other.build(source | {"skip_docs": 101})
    assert lineage.copy("corpus@v2", other.store)["ref"] == "corpus@v3"
    assert not lineage.copy("corpus@v2", other.store)["published"]
    lineage.gc(keep_last=1, delete=True, store=other.store)
    project.store.rename(project.store.with_name("gone"))
    assert lineage.verify("corpus", store=other.store)["ok"]
    (first,) = lineage.dropped("corpus", reason="not_fresh", limit=1, store=other.store)["documents"]
    assert (first["matches"]["ref"], first["matches"]["row"]) == (f"{project.store}/corpus@v1", first["row"])


def test_a_forgotten_document_is_not_copied(project, other, source):
    project.build(source | {"tokens": 500})
    lineage.forget(text=prose(300)[25], store=other.store)
    lineage.copy("corpus", other.store)  # the version ends before it, though its piece does not
    assert lineage.forget(text=prose(300)[25], store=other.store)["intermediates"] == []
    project.build(source)
    with pytest.raises(UsageError, match="forgotten"):
        lineage.copy("corpus", other.store)
    assert other.refs() == ["corpus@v1"]


@pytest.mark.parametrize("ref", ["base", "base@v1", "base@*"])
def test_fresh_from_a_version_in_another_store_writes_nothing_there_and_needs_it_no_longer(project, other, ref):
    path = project.jsonl("a.jsonl", prose(60))
    trained = other.dataset({"path": path, "tokens": 1500}, name="base").train.num_documents
    project.build({"path": path, "skip_docs": 55}, name="base")
    before = all_files(other)
    fields = {"fresh_from": os.path.relpath(other.store, project.folder) + f"/{ref}"}
    assert project.cli("plan", project.recipe(path, **fields)).code == 0
    assert texts(project.dataset(path, **fields).train) == prose(60)[trained:]
    assert all_files(other) == before and not work(project.build(path, **fields))
    other.store.rename(other.store.with_name("gone"))
    lineage.gc(delete=True)
    named = f"{other.store}/base@v1"
    assert lineage.verify("corpus")["ok"] and lineage.recipe("corpus")["fresh_from"] == [named]
    assert named in project.cli("lineage", "corpus").out
    assert lineage.find(text=prose(1)[0])["dropped"][0]["matches"]["ref"] == named
    assert "is not a Tokenloom store" in project.refusal(StoreError, path, **fields)


def test_a_versions_recipe_makes_it_again_after_the_hub_and_the_store_have_moved_on(project, hub):
    def push(label):
        rows = jsonl_bytes([*prose(30, label), "one two three four five " + label])
        hub.push("org/bench", {"test.jsonl": jsonl_bytes(["one two three four five " + label])})
        return hub.push("org/web", {"train.jsonl": rows})

    commit = push("old")
    fields = {"fresh_from": "corpus@*", "decontaminate": [{"name": "bench", "path": "hf://datasets/org/bench"}]}
    project.build({"path": "hf://datasets/org/web@main", "tokens": 500}, **fields)
    made = project.build("hf://datasets/org/web@main", **fields)
    push("new")
    printed = project.cli("recipe", "corpus").out
    assert (yaml.safe_load(printed)["sources"][0]["revision"], made["fingerprint"] in printed) == (commit, True)
    again = project.cli("build", project.write("again.yaml", printed), "--no-server", "--expect", made["fingerprint"])
    assert again.code == 0 and project.load().fingerprint == made["fingerprint"]
    assert build_without_server(lineage.recipe("corpus@v2"), workers=1)["fingerprint"] == made["fingerprint"]


def test_a_hub_tokenizer_is_pinned(project):
    made = project.build(project.jsonl("a.jsonl", prose(3)), tokenizer="openai-community/gpt2")
    pinned = lineage.recipe("corpus")
    assert pinned["tokenizer"]["name"] == f"openai-community/gpt2@{made['tokenizer']['revision']}"
    assert not build_without_server(pinned, workers=1, expect=made["fingerprint"][:8].upper())["published"]


def test_another_fingerprint_than_the_expected_publishes_nothing(project):
    made = project.build(project.jsonl("a.jsonl", prose(3)))
    recipe = project.recipe(project.jsonl("a.jsonl", prose(4)))
    outcome = project.cli("build", recipe, "--no-server", "--workers", 1, "--expect", made["fingerprint"])
    assert (outcome.code, made["fingerprint"] in outcome.err, project.refs()) == (1, True, ["corpus@v1"])
    assert [project.cli("build", recipe, "--expect", given).code for given in ("", "abc", "v1")] == [2, 2, 2]


def test_a_tag_comes_off_and_rm_names_those_that_it_takes(project):
    project.build(project.jsonl("a.jsonl", prose(3)))
    for name in ("best", "paper", "old"):
        lineage.tag("corpus", name)
    assert project.cli("untag", "corpus@old", "--json").json() == {"ref": "corpus@v1", "tag": "old"}
    with pytest.raises(RefError, match="its tags are best, paper"):
        lineage.untag("corpus@v1")
    outcome = project.run("rm", "corpus@v1")
    assert (outcome.code, project.refs()) == (0, [])
    assert outcome.err.startswith("warning: ") and "corpus@best, corpus@paper" in outcome.err


def test_increments_go_on_from_a_copy_without_training_on_what_stayed_behind(project, other):
    for count in (10, 20):
        project.build(project.jsonl("a.jsonl", prose(count)), fresh_from="corpus@*")
    lineage.copy("corpus@v2", other.store)
    path = project.jsonl("a.jsonl", prose(21))
    assert "write corpus@*" in other.refusal(UsageError, path, fresh_from="corpus")
    assert texts(project.dataset(path, name="far", fresh_from=f"{other.store}/corpus@*").train) == prose(21)[20:]
    lineage.remove("corpus", store=other.store)
    lineage.gc(delete=True, store=other.store)
    assert texts(other.dataset(path, fresh_from="corpus@*").train) == prose(21)[20:]


def test_a_version_that_comes_back_is_known_for_itself(project, other):
    for count in (1, 2):
        project.build(project.jsonl("a.jsonl", prose(count)))
        other.build(project.jsonl("b.jsonl", prose(count, "b")))
    assert lineage.copy("corpus@v1", other.store)["ref"] == "corpus@v3"
    assert lineage.copy("corpus@v3", project.store, store=other.store)["ref"] == "corpus@v1"


@pytest.mark.parametrize("built_again", [True, False])
def test_the_bars_that_shaped_a_version_go_with_it(project, other, built_again):
    secret, unread = "secret", "read by no build"
    source = {"path": project.jsonl("a.jsonl", [*prose(20), secret])}
    project.build(source | {"quality": "characters > 6"})
    hashes = [lineage.forget(text=text, reason="a request")["hash"] for text in (secret, unread)]
    if built_again:
        project.build(source)
    outcome = project.cli("copy", "corpus", other.store)
    assert f"1 forgotten document, now barred there too: {hashes[0]}" in outcome.out
    assert [path.stem for path in other.stored("barred/*")] == hashes[:1]
    assert secret not in other.cli("dropped", "corpus").out
    assert texts(other.dataset(source).train) == prose(20)


def test_a_copy_is_fresh_from_what_stayed_behind_and_its_recipe_needs_no_other_store(project, other):
    path = project.jsonl("a.jsonl", prose(60))
    project.build({"path": path, "tokens": 1500}, name="base")
    made = project.build(path, fresh_from="base@*")
    lineage.copy("corpus", other.store)
    project.store.rename(project.store.with_name("gone"))
    printed = lineage.recipe("corpus", store=other.store)
    assert build_without_server(printed, other.store, workers=1)["fingerprint"] == made["fingerprint"]
    for ref in ("base@*", "base@v1"):
        report = other.build(path, fresh_from=ref)
        assert (report["fingerprint"], report["warnings"]) == (made["fingerprint"], [])
    assert "base" in other.refusal(RefError, path, fresh_from="base@v2")


def once_before(monkeypatch, name, act, calls_passed=0):
    """Let something happen in the middle of a copy."""
    owner, _, attribute = f"tokenloom.storage.copying.{name}".rpartition(".")
    real, calls = getattr(pkgutil.resolve_name(owner), attribute), itertools.count()

    def interrupted(*arguments, **options):
        if next(calls) == calls_passed:
            act()
        return real(*arguments, **options)

    monkeypatch.setattr(f"{owner}.{attribute}", interrupted)


def test_gc_in_the_target_takes_nothing_that_a_copy_counts_on(project, other, source, monkeypatch):
    project.build(source)
    lineage.copy("corpus", other.store)
    lineage.remove("corpus", store=other.store)
    for path in other.stored("artifacts/*/*"):  # as a copy that was cut short leaves it: files, and no manifests
        if path.parent.name != "fingerprint":
            path.unlink()
    freed = []
    once_before(monkeypatch, "_Carrier.carry_records", lambda: freed.append(lineage.gc(delete=True, store=other.store)))
    lineage.copy("corpus", other.store)
    assert freed[0]["files"]
    assert lineage.dropped("corpus", store=other.store)["counts"] == lineage.dropped("corpus")["counts"]
    assert lineage.find(text=prose(9)[8], store=other.store)["hashes"]
    assert not work(other.build(source))


@pytest.mark.parametrize(("moment", "calls_passed"), [("_made_from", 0), ("_Carrier.carry", 0), ("_Carrier.carry", 1)])
def test_gc_in_the_source_publishes_no_half_of_a_version(project, other, source, monkeypatch, moment, calls_passed):
    project.build(source)
    project.build(source | {"keep_fields": []})  # it shares the shards, which therefore stay
    once_before(monkeypatch, moment, lambda: lineage.gc(keep_last=1, delete=True), calls_passed)
    with pytest.raises(RefError, match="was removed while"):
        lineage.copy("corpus@v1", other.store)
    assert other.refs() == []


def test_a_forget_in_the_target_just_before_a_copy_publishes_withdraws_it(project, other, monkeypatch):
    project.build(project.jsonl("a.jsonl", prose(5)))
    once_before(monkeypatch, "add_version", lambda: lineage.forget(text=prose(1)[0], store=other.store))
    with pytest.raises(UsageError, match="forgotten"):
        lineage.copy("corpus", other.store)
    assert other.refs() == []
