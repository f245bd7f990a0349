"""`fresh_from`, and increments."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.corpus import prose
from tests.project import work
from tests.reference import documents, is_held_out, split_source, text_hash, texts
from tokenloom.errors import RefError, SourceError, StoreUnreachableError
from tokenloom.storage.store import Store
from tokenloom.storage.versions import resolve_ref, set_tag

ROWS = [f"nine-{number:04}" for number in range(30)]  # ten tokens each, with the end id


@pytest.mark.parametrize(
    ("refs", "gone"),
    [("old@v1", [0]), ("old", [2]), ("old@best", [1]), (["old@v1", "old@v3"], [0, 2]), ("old@*", [0, 1, 2])],
)
def test_the_named_versions_documents_are_left_out(project, refs, gone):
    for number in range(3):
        project.build(project.jsonl("old.jsonl", [ROWS[number]]), name="old")
    store = Store.open(project.store)
    set_tag(store, resolve_ref(store, "old@v2"), "best")
    report = project.build({"path": project.jsonl("a.jsonl", ROWS), "tokens": 50}, fresh_from=refs)
    assert texts(project.load().train) == [text for number, text in enumerate(ROWS) if number not in gone][:5]
    assert report["sources"][0]["dropped"]["not_fresh"] == len(gone)


def test_freshness_holds_across_sources_formats_and_tokenizers(project, small_pieces):
    from tokenizers import Tokenizer, models

    path = project.write("t.json", Tokenizer(models.WordLevel({"?": 0, "</s>": 1}, unk_token="?")).to_str())
    rows = prose(300)
    old = {"name": "mirror", "path": project.parquet("mirror.parquet", rows[::-2])}
    project.build(old, name="old", tokenizer={"name": path, "eos": 1}, shard_tokens=51, order="shuffle")
    data = project.dataset({"path": project.jsonl("a.jsonl", rows), "tokens": 5000}, fresh_from="old", holdout=0.2)
    assert (documents(data.train), documents(data.validation)) == split_source(rows[::2], tokens=5000, fraction=0.2)


def test_only_training_documents_count_and_the_cut_one_is_among_them(project):
    path = project.jsonl("a.jsonl", ROWS)
    project.build({"path": path, "tokens": 31}, name="old", holdout=0.5)
    trained = [text for text in ROWS if not is_held_out(text, 0.5)][:4]
    assert texts(project.dataset(path, fresh_from="old").train) == [text for text in ROWS if text not in trained]


def test_a_new_version_of_the_other_dataset_is_noticed(project):
    path = project.jsonl("a.jsonl", ROWS)
    report = project.build(path, fresh_from="old@*")
    assert texts(project.load().train) == ROWS
    assert any("old@*" in warning for warning in report["warnings"])
    project.build({"path": path, "tokens": 100}, name="old")
    report = project.build(path, fresh_from="old@*")
    assert texts(project.load().train) == ROWS[10:]
    assert work(report, "tokenize") == []
    assert work(project.build(path, fresh_from="old@*")) == []


def test_a_source_that_has_nothing_fresh_left_is_warned_of(project):
    old, new = project.jsonl("old.jsonl", ["used"]), project.jsonl("new.jsonl", ["unused"])
    project.build(old, name="earlier")
    (warning,) = project.build(old, new, fresh_from="earlier")["warnings"]
    assert warning.startswith('source "web" gives no training tokens') and "1 not_fresh" in warning


def test_a_ref_that_names_nothing_is_refused(project):
    assert "old" in project.refusal(RefError, project.jsonl("a.jsonl", ROWS), fresh_from="old@v1")


def test_each_run_of_an_increment_goes_on_until_nothing_is_fresh(project):
    recipe = project.recipe({"path": project.jsonl("a.jsonl", ROWS), "tokens": 100}, fresh_from="corpus@*")
    for start in (0, 10, 20):
        report = project.cli("build", recipe, "--no-server", "--workers", 1, "--json").json()
        assert texts(project.load(report["ref"]).train) == ROWS[start : start + 10]
    outcome = project.cli("build", recipe, "--no-server", "--workers", 1)
    assert (outcome.code, "no fresh documents" in outcome.out, len(project.refs())) == (0, True, 3)
    assert project.cli("plan", recipe, "--json").json()["up_to_date"]


def test_an_increment_with_too_little_or_a_failed_source_is_not_taken_for_nothing_fresh(project):
    source = {"path": project.jsonl("a.jsonl", ROWS), "tokens": 200}
    project.build(source, fresh_from="corpus@*")
    assert "100 short" in project.refusal(SourceError, source, fresh_from="corpus@*")
    project.build("a.jsonl", fresh_from="corpus@*")
    failed = {"path": "absent", "on_error": "skip"}
    assert "absent" in project.refusal(SourceError, "a.jsonl", failed, fresh_from="corpus@*")


def test_two_increments_at_once_never_overlap(project, monkeypatch):
    both_ready, tries, add = threading.Barrier(2, timeout=60), [], Store.add

    def add_together(store, path, record):
        if path.startswith("datasets/"):
            tries.append(record["number"])
            if record["number"] == 1:
                both_ready.wait()
        return add(store, path, record)

    monkeypatch.setattr(Store, "add", add_together)
    source = {"path": project.jsonl("a.jsonl", ROWS), "tokens": 100}
    with ThreadPoolExecutor(2) as pool:
        reports = list(pool.map(lambda _: project.build(source, fresh_from="corpus@*"), range(2)))
    assert tries == [1, 1, 2]
    found = [
        document.hash for ref in sorted(r["ref"] for r in reports) for document in documents(project.load(ref).train)
    ]
    assert found == [text_hash(text) for text in ROWS[:20]]


def test_a_lost_answer_from_the_store_does_not_make_a_second_increment(project, monkeypatch):
    add = Store.add

    def lose_the_answer(store, path, record):
        added = add(store, path, record)
        if path == "datasets/corpus/v1.json":
            raise StoreUnreachableError("no answer")
        return added

    monkeypatch.setattr(Store, "add", lose_the_answer)
    report = project.build({"path": project.jsonl("a.jsonl", ROWS), "tokens": 100}, fresh_from="corpus@*")
    assert [report["ref"]] == project.refs() == ["corpus@v1"]
