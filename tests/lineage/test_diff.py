from dataclasses import replace

from tests import reference
from tests.lineage.mixed import build_mixture, inert, prose
from tokenloom import lineage
from tokenloom.storage.store import Store
from tokenloom.storage.versions import add_version, resolve_ref


def amount(documents):
    return {"documents": len(documents), "tokens": sum(len(document.ids) for document in documents)}


def test_amounts_and_leaks_match_the_documents(project):
    old = build_mixture(project)
    project.jsonl("new.jsonl", prose("new", 20) + prose("small", 3))
    sources = {"name": "web", "path": "web", "tokens": 2801}, {"name": "new", "path": "new.jsonl"}
    new = project.dataset(*sources, order="shuffle", holdout=0.4, shard_tokens=130)
    for a, b in ((old, new), (new, old)):
        found = project.cli("diff", a.ref, b.ref, "--json").json()
        assert not found["same_content"]
        assert len(found["sources"]) == 6
        for row in found["sources"]:
            in_a, in_b = (reference.documents(getattr(data, row["split"])) for data in (a, b))
            of_a, of_b = ({document.hash for document in side} for side in (in_a, in_b))
            assert row["added"] == amount([d for d in in_b if d.source == row["name"] and d.hash not in of_a])
            assert row["removed"] == amount([d for d in in_a if d.source == row["name"] and d.hash not in of_b])
            assert row["shared"] == amount([d for d in in_b if d.source == row["name"] and d.hash in of_a])
        trained, held = ({d.hash for d in reference.documents(split)} for split in (old.train, new.validation))
        hashes = [f"{value:016x}" for value in sorted(trained & held)]
        assert found["leaks"] == [
            {"trained_in": old.ref, "held_out_in": new.ref, "documents": len(hashes), "hashes": hashes}
        ]
    changes = {change["key"]: (change["a"], change["b"]) for change in lineage.diff(old.ref, new.ref)["recipe"]}
    assert (changes["holdout.fraction"], changes["sources.web.tokens"]) == ((0.2, 0.4), (2401, 2801))
    assert (changes["sources.small"][1], changes["sources.new"][0]) == (None, None)
    assert f"corpus@v1 trained on {len(hashes)} documents that corpus@v2" in project.cli("diff", old.ref, new.ref).out


def test_leaks_go_both_ways(project):
    one, two = project.jsonl("a.jsonl", ["a", "b"]), project.jsonl("b.jsonl", ["c"])
    project.build(one, {"path": two, "validation_only": True})
    project.build({"path": one, "validation_only": True}, two)
    leaks = lineage.diff("corpus@v1", "corpus@v2")["leaks"]
    assert {(leak["trained_in"], leak["documents"]) for leak in leaks} == {("corpus@v1", 2), ("corpus@v2", 1)}


def test_documents_are_shared_across_formats_and_tokenizers(project):
    project.build(project.jsonl("a.jsonl", ["one", "two"]))
    project.build(path := project.parquet("a\x1b[2J.parquet", ["one", "two"]))
    project.build(path, tokenizer={"name": "bytes", "eos": "none"})
    assert lineage.diff("corpus@v1", "corpus@v2")["same_content"]
    out = project.cli("diff", "corpus@v1", "corpus@v2").out
    assert inert(out)
    assert "the same content" in out
    assert "Neither trained" in out
    found = lineage.diff("corpus@v2", "corpus@v3")
    assert {"key": "end", "a": [256], "b": []} in found["tokenizer"]
    assert (found["sources"][0]["shared"], found["sources"][0]["added"]["documents"]) == (
        {"documents": 2, "tokens": 6},
        0,
    )
    itself = lineage.diff("corpus", "corpus")
    assert itself["recipe"] == itself["tokenizer"] == itself["leaks"] == []


def test_the_order_of_sources_is_a_change(project):
    sources = [{"name": name, "path": project.jsonl(f"{name}.jsonl", [name])} for name in "ab"]
    project.build(*sources)
    project.build(*reversed(sources))
    assert lineage.diff("corpus@v1", "corpus@v2")["recipe"] == [{"key": "sources", "a": ["a", "b"], "b": ["b", "a"]}]


def test_a_ref_that_names_no_one_version(project):
    project.build(project.jsonl("a.jsonl", ["one"]))
    lineage.tag("corpus", "stable")
    store = Store.open(str(project.store))
    first = resolve_ref(store, "corpus")
    add_version(store, replace(first, number=2, fingerprint=first.fingerprint[:6] + "0" * 58))
    for ref, words in {
        "copus": ['"corpus"'],
        "corpus@stabel": ['"stable"'],
        f"corpus@{first.fingerprint[:6]}": ["ambiguous", "corpus@v1", "corpus@v2"],
    }.items():
        outcome = project.cli("diff", "corpus@v1", ref)
        assert outcome.code
        assert all(word in outcome.err for word in words), outcome.err


def test_a_later_releases_recipe_keys_are_compared_as_stored(project):
    path = project.jsonl("a.jsonl", ["one", "two"])
    refs = [project.build(path, name=name)["ref"] for name in ("old", "new")]
    store = Store.open(project.store)
    manifest = f"artifacts/{resolve_ref(store, 'new').dataset}.json"
    record = store.get(manifest)
    record["params"]["recipe"]["added_later"] = 1
    store.put(manifest, record)
    assert {"key": "added_later", "a": None, "b": 1} in lineage.diff(*refs)["recipe"]
