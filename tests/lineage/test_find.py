from collections import defaultdict

import pytest

from tests.lineage.mixed import HOSTILE, build_mixture, inert, original, spans
from tests.reference import text_hash
from tokenloom import lineage
from tokenloom.dataset import span_of


@pytest.mark.slow
def test_every_copy_is_found_once_by_text_hash_and_row(project):
    versions = [build_mixture(project), build_mixture(project, seed=1, holdout=0.4, shard_tokens=333)]
    files = [project.folder / name for name in ("web/a.jsonl", "web/b.jsonl", "small.jsonl")]
    rows = {(str(file), row) for file in files for row in range(len(file.read_text().splitlines()))}
    texts = {place: original({"file": place[0], "row": place[1]}) for place in sorted(rows)}
    expected = defaultdict(list)
    for data in versions:
        for split in (data.train, data.validation):
            for (start, end), row in zip(spans(split), split.documents().to_pylist(), strict=True):
                text = texts[row["file"], row["row"]]
                assert text.encode().startswith(bytes(split.tokens(start, end - 1).tolist()))
                expected[text].append((data.ref, split.name, start, end - start, end - start <= len(text.encode())))
    assert max(map(len, expected.values())) > 4
    assert any(copy[-1] for copies in expected.values() for copy in copies)
    for number, ((file, row), text) in enumerate(item for item in texts.items() if item[1]):
        found = lineage.find(text=text)
        assert [(m["ref"], m["split"], m["start"], m["length"], m["cut"]) for m in found["matches"]] == expected[text]
        assert all(original(match) == text for match in found["matches"])
        if number % 5 == 0 or file.endswith("small.jsonl"):
            assert lineage.find(hash=f"{text_hash(text):016X}") == found
            assert lineage.find(file=file, row=row)["matches"] == found["matches"]


def test_a_row_means_every_text_that_it_has_held(project, monkeypatch):
    path = project.jsonl("data/a.jsonl", ["before", "same"])
    project.build(path)
    project.build(project.jsonl("data/a.jsonl", ["after", "same"]))
    project.build(project.parquet("b.parquet", ["other", "before"]), name="second")
    monkeypatch.chdir(project.folder)
    for given in (path, "data/a.jsonl", "./data/a.jsonl", "a.jsonl"):
        found = project.cli("find", "--file", given, "--row", 0, "--json").json()
        assert sorted(found["hashes"]) == sorted(f"{text_hash(text):016x}" for text in ("before", "after"))
        assert [(m["ref"], m["row"]) for m in found["matches"]] == [
            ("corpus@v1", 0),
            ("corpus@v2", 0),
            ("second@v1", 1),
        ]
    lineage.remove("corpus@v1")
    assert [m["ref"] for m in lineage.find(hash=text_hash("before"))["matches"]] == ["second@v1"]


def test_a_url_is_found_as_it_was_given(project, http):
    project.jsonl("a.jsonl", ["one", "two"])
    project.build(url := http.url("a.jsonl") + "?key=secret")
    outcome = project.cli("find", "--file", url, "--row", 1, "--json")
    assert [(m["start"], m["hash"]) for m in outcome.json()["matches"]] == [(4, f"{text_hash('two'):016x}")]
    assert "secret" not in outcome.out


def test_the_table_and_an_absent_document(project):
    project.build(path := project.jsonl("a\x1b[2J.jsonl", ["one", HOSTILE]))
    out = project.cli("find", "--text", HOSTILE).out
    assert inert(out)
    assert out.splitlines()[1].split()[:3] == ["corpus@v1", "train", "4"]
    assert "whole document" in project.cli("find", "--text", "on").out
    assert project.cli("find", "--text", "on", "--json").json()["matches"] == []
    assert project.cli("find", "--file", path, "--row", 10**30, "--json").json() == {
        "hashes": [],
        "matches": [],
        "dropped": [],
    }


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "one way"),
        ("--text a --hash 0123456789abcdef", "one way"),
        ("--file a.jsonl", "one way"),
        ("--hash 12", "16 hex digits"),
        ("--file b.jsonl --row 0", "no version was built from b.jsonl"),
        ("--file a.jsonl --row 0", "y/a.jsonl"),
    ],
)
def test_a_mistake_is_named(project, words, message):
    project.build(project.jsonl("x/a.jsonl", ["one"]), project.jsonl("y/a.jsonl", ["two"]))
    outcome = project.cli("find", *words.split())
    assert outcome.code == 2
    assert message in outcome.err


def test_a_damaged_index_is_named_and_not_passed_over(project):
    data = project.dataset(project.jsonl("a.jsonl", ["one"]))
    index = project.store / span_of(data.train).shards.all[0].documents_file.path
    index.chmod(0o644)
    index.write_bytes(index.read_bytes()[::-1])
    outcome = project.cli("find", "--text", "one")
    assert outcome.code == 1
    assert f"{index.name} is damaged" in outcome.err
