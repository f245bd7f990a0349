"""What a later release wrote: fields that this one does not know are passed over, and features are refused by name."""

import json

import pytest

from tests.reference import texts
from tests.storage.later import FEATURE, all_files, give_a_feature
from tokenloom import lineage
from tokenloom.errors import DamagedError, StoreError
from tokenloom.steps.step import Step, perform
from tokenloom.storage.artifacts import read_manifest
from tokenloom.storage.leases import Lease
from tokenloom.storage.store import Store

WEB = [f"web document {number}" for number in range(40)]
NEW = {"added_later": {"by": "another release"}}


def add_fields(project, pattern):
    store, paths = Store(project.store), project.stored(pattern)
    assert paths
    for path in (str(path.relative_to(project.store)) for path in paths):
        record = store.get(path)
        inner = [*record.get("files", {}).values(), *record.get("splits", {}).values()]
        if path.startswith("artifacts/fingerprint/"):
            meta = record["meta"]
            inner += [meta, record["params"], meta["tokenizer"], *meta["sources"], *meta["splits"].values()]
            inner += [shard for split in meta["splits"].values() for shard in split["shards"]]
        for each in (record, *inner):
            each |= NEW
        store.put(path, record)


def test_unknown_fields_are_passed_over(project, tmp_path):
    source = project.jsonl("web.jsonl", WEB)
    built = project.build(source, shard_tokens=256)
    lineage.tag("corpus", "best")
    for pattern in ("tokenloom-store.json", "artifacts/*/*", "datasets/*/*.json", "datasets/*/tags/*", "runs/*"):
        add_fields(project, pattern)
    before = all_files(project)

    assert texts(project.load("corpus@best").train) == WEB
    assert project.cli("ls", "--json").json()["versions"][0]["tags"] == ["best"]
    assert project.cli("show", "corpus", "--json").json()["splits"] == built["splits"]
    assert lineage.verify("corpus@best")["ok"]
    assert lineage.explain("corpus", 0)["text"] == WEB[0]
    assert project.cli("pull", "corpus@best", "--json").json()["ref"] == "corpus@v1"
    assert project.cli("export", "corpus", tmp_path / "out", "--format", "nanogpt").code == 0
    assert lineage.gc(delete=True)["files"] == 0
    again = project.build(source, shard_tokens=256)
    assert (again["ref"], all(step["cached"] for step in again["steps"])) == ("corpus@v1", True)
    assert all_files(project) == before


def test_a_lease_with_unknown_fields_still_protects(project):
    project.build(project.jsonl("web.jsonl", WEB))
    store = Store(project.store)
    lease = Lease(store, "builds")
    try:
        lease.note([store.get("datasets/corpus/v1.json")["dataset"]])
        add_fields(project, "leases/*/*")
        lineage.remove("corpus")
        assert lineage.gc(delete=True)["files"] == 0
    finally:
        lease.release()
    assert lineage.gc(delete=True)["files"] > 0


@pytest.fixture
def mixed(project):
    """`plain` needs no feature, `corpus` needs one, and `gone` has left garbage."""
    for name in ("plain", "corpus", "gone"):
        project.build(project.jsonl(f"{name}.jsonl", [f"{name} {text}" for text in WEB]), name=name)
    lineage.remove("gone")
    give_a_feature(project, "corpus@v1")
    return project


def test_load_refuses_a_feature_by_name(mixed):
    with pytest.raises(StoreError, match=rf"corpus@v1 .*\({FEATURE}\): upgrade") as caught:
        mixed.load("corpus")
    assert not isinstance(caught.value, DamagedError)


@pytest.mark.parametrize("command", ["pull", "verify", "show", "lineage", "export"])
def test_a_command_refuses_a_feature_by_name(mixed, tmp_path, command):
    out = tmp_path / "out"
    refused = mixed.cli(command, "corpus", *([out, "--format", "nanogpt"] if command == "export" else []))
    assert refused.code == 1
    assert "corpus@v1" in refused.err and FEATURE in refused.err
    assert not out.exists() and not list(tmp_path.glob("cache/kept/*"))


@pytest.mark.parametrize("removed", [False, True])
def test_a_feature_stops_gc_before_it_deletes(mixed, removed):
    if removed:
        lineage.remove("corpus")
    before = all_files(mixed)
    with pytest.raises(StoreError, match=FEATURE):
        lineage.gc(delete=True, keep_last=1)
    assert all_files(mixed) == before


@pytest.mark.parametrize("query", [lineage.find, lineage.forget])
def test_a_search_of_the_store_does_not_leave_the_dataset_out(mixed, query):
    with pytest.raises(StoreError, match=FEATURE):
        query(text=f"corpus {WEB[0]}")


def test_what_a_later_release_pulled_stays_until_it_is_released(mixed, monkeypatch, tmp_path):
    with monkeypatch.context() as later:
        later.setattr("tokenloom.storage.store.FEATURES", frozenset([FEATURE]))
        assert mixed.cli("pull", "corpus").code == 0
    kept = set(tmp_path.glob("cache/kept/*"))
    assert FEATURE in mixed.cli("pull", "plain").err
    assert kept and set(tmp_path.glob("cache/kept/*")) == kept
    assert [mixed.cli("pull", *words).code for words in (["corpus", "--release"], ["plain"])] == [0, 0]


def test_a_build_does_not_take_a_feature_for_damage(mixed):
    before = all_files(mixed)
    assert FEATURE in mixed.refusal(StoreError, str(mixed.folder / "corpus.jsonl"))
    assert all_files(mixed) == before


def test_the_rest_of_the_store_goes_on(mixed):
    assert mixed.refs() == ["corpus@v1", "plain@v1"]
    assert lineage.verify("plain")["ok"]
    assert texts(mixed.dataset(mixed.jsonl("more.jsonl", WEB), name="more").train) == WEB


def test_a_known_feature_is_read(mixed, monkeypatch):
    monkeypatch.setattr("tokenloom.storage.store.FEATURES", frozenset([FEATURE]))
    assert texts(mixed.load("corpus").train) == [f"corpus {text}" for text in WEB]


@pytest.mark.parametrize("features", [[], [FEATURE]])
def test_a_manifest_lists_the_features_of_its_draft(project, monkeypatch, features):
    def work(draft, params, given):
        draft.features += features
        return {}

    monkeypatch.setattr("tokenloom.storage.store.FEATURES", frozenset([FEATURE]))
    store, step = Store.create(project.store), Step("weave", 1, work)
    made = perform(step, store, {}, None).commit(step.job({}, [], lambda: None), "run", store)
    written = json.loads((project.store / "artifacts" / f"{made.id}.json").read_text())
    assert (written["format"], written["features"]) == (3, features)
    assert read_manifest(store, made.id).features == features
