"""A near-copy must be near, within a build and across versions."""

import random

import pytest

from tests.curation import plain
from tests.project import work
from tests.reference import is_held_out, texts
from tokenloom import lineage
from tokenloom.curation.minhash import Banding, sketch

NEAR = {"near_dedupe": True, "holdout": 0.2}


def words(chance, count):
    return [f"w{chance.randrange(10**7)}" for _ in range(count)]


def templated(chance, count):
    """Unrelated texts that share 200 of their 300 words."""
    shared = words(chance, 200)
    return [shared + words(chance, 100) for _ in range(count)]


def pages(count, footer, first=0):
    return [" ".join([*words(random.Random(number), 200), footer]) for number in range(first, first + count)]


def drops(report):
    return {reason: count for reason, count in report["sources"][0]["dropped"].items() if count}


@pytest.mark.parametrize("seed", range(3))
def test_texts_that_only_share_a_template_stay(project, seed):
    rows = [" ".join(each) for each in templated(random.Random(seed), 2000)]
    assert plain.similarity(*rows[:2]) == pytest.approx(0.49, abs=0.01)
    report = project.build(project.jsonl("a.jsonl", rows), near_dedupe=True)
    assert drops(report).get("near_duplicate", 0) < 0.02 * len(rows)


@pytest.mark.parametrize(("threshold", "template"), [(None, False), (None, True), (0.8, True), (0.9, False)])
def test_the_check_of_sketches_costs_under_three_points_of_recall_at_085(project, threshold, template):
    chance = random.Random(1)
    firsts = templated(chance, 800) if template else [words(chance, 300) for _ in range(800)]
    seconds = [[*each[:-24], *words(chance, 24)] for each in firsts]
    firsts, seconds = ([" ".join(each) for each in some] for some in (firsts, seconds))
    assert plain.similarity(firsts[0], seconds[0]) == pytest.approx(0.85, abs=0.001)
    banding = Banding.for_threshold(threshold) if threshold else Banding()
    by_bands_alone = (banding.keys(sketch(firsts)) == banding.keys(sketch(seconds))).any(axis=1).mean()

    data = project.dataset(project.jsonl("a.jsonl", firsts + seconds), near_dedupe=threshold or True)
    assert len(set(seconds) - set(texts(data.train))) / len(seconds) > by_bands_alone - 0.03


def test_any_reason_that_drops_most_of_a_source_warns_unless_it_is_there_to_pick_a_part(project):
    def warnings(rows, source=(), **fields):
        return project.build({"path": project.jsonl("a.jsonl", rows), **dict(source)}, **fields)["warnings"]

    (warning,) = warnings([pages(1, footer)[0] for footer in "abc"], near_dedupe=True)
    assert warning.startswith('source "web": near_duplicate drops most of it, 2 of 3 documents; `tokenloom dropped`')
    assert "duplicate drops most of it, 3 of 4 documents" in warnings(["a"] * 4, dedupe=True)[0]
    assert "blank drops most of it, 2 of 3 rows" in warnings([*"a  "])[0]
    assert warnings([*"abc"], {"where": "text = 'a'"}) == []
    assert warnings([*"aabb"], dedupe=True) == []
    assert warnings(pages(40, ""), {"sample": 0.2}) == warnings(pages(40, ""), {"tokens": 9, "take": "random"}) == []


@pytest.mark.parametrize("earlier", ["kept", "removed", "elsewhere", "copied", "carried"])
def test_last_weeks_pages_under_a_new_footer_are_not_fresh_and_keep_their_side(project, tmp_path, earlier):
    old, again, new = pages(100, "last week"), pages(100, "this week"), pages(120, "this week", first=100)
    project.build(project.jsonl("a.jsonl", old), **NEAR)
    ref, first = "corpus@*", project.store
    if earlier != "kept":
        project.build(project.jsonl("c.jsonl", ["other"]), name="next", fresh_from="corpus@*")
    if earlier in ("elsewhere", "copied", "carried"):
        project.store = tmp_path / "other"
    if earlier == "elsewhere":
        ref = f"{first}/corpus@*"
    elif earlier in ("copied", "carried"):
        lineage.copy("corpus" if earlier == "copied" else "next", project.store, store=first)
    if earlier in ("removed", "copied"):
        lineage.remove("corpus", store=project.store)
    if earlier != "elsewhere":
        lineage.gc(delete=True, store=project.store)

    report = project.build(project.jsonl("a.jsonl", again + new), name="later", fresh_from=ref, **NEAR)
    data = project.load("later")
    held = [now for before, now in zip(old, again, strict=True) if is_held_out(before, 0.2)]
    staying = [text for text in held if is_held_out(text, 0.2)]
    assert staying and texts(data.validation) == staying + [text for text in new if is_held_out(text, 0.2)]
    assert texts(data.train) == [text for text in new if not is_held_out(text, 0.2)]
    assert drops(report) == {"not_fresh": 100 - len(held), "other_side": len(held) - len(staying)}
    assert report["warnings"] == [] and lineage.verify("later", store=project.store)["ok"]
    for each in lineage.dropped("later", limit=6, store=project.store)["documents"]:
        assert each["matches"]["ref"].endswith("corpus@v1") and each["matches"]["row"] == each["row"]


def test_the_later_recipe_decides_whether_and_how_near_copies_are_compared(project):
    old = pages(20, "last week")
    project.build(project.jsonl("a.jsonl", old), name="old", near_dedupe=0.9)
    changed = [" ".join([*text.split()[:160], *words(random.Random(text), 40)]) for text in old]
    path = project.jsonl("b.jsonl", [*changed, *pages(30, "", first=20)])
    assert drops(project.build(path, fresh_from="old")) == {}
    assert drops(project.build(path, fresh_from="old", near_dedupe=0.9)) == {}
    assert drops(project.build(path, fresh_from="old", near_dedupe=0.4)) == {"not_fresh": 20}
    assert not work(project.build(path, fresh_from="old", near_dedupe=0.4))


def test_only_what_a_version_kept_counts_against_a_later_one(project):
    old = pages(10, "last week")
    project.build({"path": project.jsonl("a.jsonl", old), "tokens": len(old[0]) + 5}, name="old", near_dedupe=True)
    new = pages(10, "this week")
    assert texts(project.dataset(project.jsonl("b.jsonl", new), fresh_from="old", near_dedupe=True).train) == new[2:]


def test_a_version_with_no_sketches_is_named_in_a_warning(project):
    project.build(project.jsonl("a.jsonl", pages(3, "last week")), name="old")
    path = project.jsonl("b.jsonl", [*pages(1, "last week"), *pages(2, "this week", first=1)])
    report = project.build(path, fresh_from="old", near_dedupe=True)
    (warning,) = report["warnings"]
    assert "near-copies of old@v1 are not found" in warning and drops(report) == {"not_fresh": 1}
    assert project.build(path, fresh_from="old")["warnings"] == []


def test_a_pull_leaves_the_sketches_behind(project):
    path = project.jsonl("a.jsonl", pages(5, ""))
    pulled = []
    for near in (False, True):
        project.build(path, name=f"near-{near}".lower(), near_dedupe=near)
        pulled.append(project.cli("pull", f"near-{near}".lower(), "--json").json()["bytes"])
    assert pulled[0] == pulled[1]
