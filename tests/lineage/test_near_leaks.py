"""`diff` finds the held-out documents of which the other version trained on a near-copy, or says that it cannot."""

import random
import shutil
from pathlib import Path

import pytest

from tests.reference import text_hash, texts
from tokenloom import lineage


def words(seed, count):
    chance = random.Random(seed)
    return " ".join(f"w{chance.randrange(10**7)}" for _ in range(count))


def pages(numbers, footer, header=""):
    return [f"{header} {words(number, 200)} {footer}" for number in numbers]


def near_leak(held, trained):
    """What `diff` should find, where near-copies differ in their last word."""
    by_page = {text.rpartition(" ")[0]: text for text in texts(trained.train)}
    found = ((text, by_page.get(text.rpartition(" ")[0])) for text in texts(held.validation) + texts(held.test))
    pairs = sorted((text_hash(text), text_hash(match)) for text, match in found if match not in (None, text))
    return {
        "trained_in": trained.ref,
        "held_out_in": held.ref,
        "documents": len(pairs),
        "hashes": [f"{pair[0]:016x}" for pair in pairs],
        "matches": [f"{pair[1]:016x}" for pair in pairs],
    }


@pytest.mark.parametrize("held_bytes", [300, 1 << 20], ids=["temporary files", "memory"])
def test_pages_that_change_sides_under_a_new_footer_are_near_leaks(project, monkeypatch, held_bytes):
    fields = {"near_dedupe": True, "holdout": {"fraction": 0.2, "test_fraction": 0.1}}
    unchanged = [*pages(range(200, 220), "always"), *(mark * 5 for mark in "!?-+*/=#")]  # the last have no words
    old = project.dataset(project.jsonl("a.jsonl", pages(range(100), "monday") + unchanged), **fields)
    new = project.dataset(project.jsonl("b.jsonl", pages(range(20, 120), "tuesday") + unchanged), **fields)
    monkeypatch.setattr("tokenloom.storage.spilling.HELD_BYTES", held_bytes)

    found = lineage.diff(old.ref, new.ref)
    assert (found["leaks"], found["without_sketches"]) == ([], [])
    assert found["near_leaks"] == [near_leak(old, new), near_leak(new, old)]
    assert all(leak["documents"] > 10 for leak in found["near_leaks"])
    count = found["near_leaks"][1]["documents"]
    out = project.cli("diff", old.ref, new.ref).out
    assert f"corpus@v1 trained on near-copies of {count} documents that corpus@v2 holds out" in out


def build_apart(project, trained, held, thresholds=(True, True)):
    """One version trains on some texts, and the next holds others out."""
    project.build(project.jsonl("a.jsonl", trained), near_dedupe=thresholds[0])
    apart = {"path": project.jsonl("b.jsonl", held), "validation_only": True}
    project.build(project.jsonl("c.jsonl", ["something else"]), apart, near_dedupe=thresholds[1])
    return lineage.diff("corpus@v1", "corpus@v2")


def test_the_same_text_is_a_leak_and_no_near_leak(project):
    found = build_apart(project, pages(range(5), "a"), pages(range(5), "a"))
    assert ([leak["documents"] for leak in found["leaks"]], found["near_leaks"]) == ([5], [])
    assert "Neither trained on a near-copy" in project.cli("diff", "corpus@v1", "corpus@v2").out


def test_near_copies_stand_out_among_pages_that_only_share_a_template(project, monkeypatch):
    template = words("template", 350)  # two pages have a similarity of 0.46
    monkeypatch.setattr("tokenloom.storage.spilling.HELD_BYTES", 300)
    monkeypatch.setattr("tokenloom.storage.spilling._READ_BYTES", 200)  # a band's rows then span batches
    held = pages(range(290, 400), "b", template)
    (leak,) = build_apart(project, pages(range(300), "a", template), held)["near_leaks"]
    assert sorted(f"{text_hash(text):016x}" for text in held[:10]) == leak["hashes"]


@pytest.mark.parametrize(("thresholds", "leaks"), [((0.4, 0.95), [20]), ((0.95, 0.4), [20]), ((0.95, 0.95), [])])
def test_the_lower_threshold_counts(project, thresholds, leaks):
    trained, held = ([page + words(f"{side} {page}", 40) for page in pages(range(20), "")] for side in "ab")
    found = build_apart(project, trained, held, thresholds)
    assert [leak["documents"] for leak in found["near_leaks"]] == leaks


def test_only_the_first_are_listed_and_all_are_counted(project, monkeypatch):
    monkeypatch.setattr("tokenloom.lineage.comparing._LISTED_LEAKS", 3)
    monkeypatch.setattr("tokenloom.storage.spilling.HELD_BYTES", 100)
    found = build_apart(project, pages(range(20), "a"), pages(range(10), "a") + pages(range(10, 20), "b"))
    for (leak,) in (found["leaks"], found["near_leaks"]):
        assert (leak["documents"], len(leak["hashes"])) == (10, 3)


def test_without_sketches_it_says_that_it_could_not_look(project):
    found = build_apart(project, pages(range(5), "a"), pages(range(5), "b"), thresholds=(False, True))
    assert (found["near_leaks"], found["without_sketches"]) == (None, ["corpus@v1"])
    out = project.cli("diff", "corpus@v1", "corpus@v2").out
    assert "Could not look for near-copies: there are no sketches of corpus@v1." in out
    assert "Neither trained on a near-copy" not in out


def test_an_earlier_release_kept_no_sketches(project):
    shutil.copytree(Path(__file__).parents[1] / "storage/format-2/store", project.store)
    assert lineage.diff("clean", "clean")["near_leaks"] is None
