"""The search, however many jobs share it."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.corpus import prose
from tests.flows.test_pinned_choices import PINS, observed
from tests.growth import costs
from tests.project import work
from tests.reference import texts
from tokenloom.steps.search import runs
from tokenloom.steps.search.keys import ENTRY
from tokenloom.storage.artifacts import Artifact, Draft
from tokenloom.storage.store import Store

KEYS = st.sampled_from([0, 1, 2**63 - 1, 2**63, 2**64 - 1]) | st.integers(0, 2**64 - 1)


def shrink(patch, entries, fan_in=3):
    for name, value in {"JOB_ENTRIES": entries, "FAN_IN": fan_in, "BLOCK": 4, "_SKIPPED_BLOCKS": 1}.items():
        patch.setattr(runs, name, value)


def stored_run(store, pairs, count):
    """Of keys and places, in so many shards."""
    shards, ranges = [], runs.ALL_KEYS.split(count)
    for first, last in ranges:
        own = [pair for pair in pairs if first <= pair[0] <= last]
        entries = np.zeros(len(own), ENTRY)
        entries["key"], entries["place"] = np.array(own, np.uint64).reshape(-1, 2).T
        draft = Draft(store)
        result = runs.write(draft, np.array_split(runs.by_key(entries), 3))
        draft.place_files()
        shards.append(Artifact("search/0", {}, [], draft.files, result, "", "", {}))
    return runs.Run(shards, ranges)


@given(st.lists(st.lists(KEYS, max_size=60), min_size=1, max_size=4), st.integers(1, 5), st.sampled_from([3, 1000]))
def test_runs_read_back_in_order_by_range_and_by_key(tmp_path_factory, lists, count, job_entries):
    store = Store.create(tmp_path_factory.mktemp("runs"))
    numbered = [[(key, 100 * number + at) for at, key in enumerate(keys)] for number, keys in enumerate(lists)]
    expected = sorted(pair for pairs in numbered for pair in pairs)
    wanted = sorted({0, 5, *(key for key, _ in expected[::7])})
    with pytest.MonkeyPatch.context() as patch:
        shrink(patch, job_entries)
        stored = [stored_run(store, pairs, 1 + number % 3) for number, pairs in enumerate(numbered)]
        scanned = []
        for keys in runs.ALL_KEYS.split(count):
            for chunk in runs.scan(store.files, runs.shards_of(stored, keys)[1], keys, ENTRY):
                assert len(chunk) <= 2 * job_entries + len(lists)
                scanned += chunk[["key", "place"]].tolist()
        probed = runs.probe(store.files, runs.shards_of(stored)[1], np.array(wanted, np.uint64), ENTRY)
    assert scanned == expected
    assert probed[["key", "place"]].tolist() == [pair for pair in expected if pair[0] in wanted]


@pytest.mark.parametrize("entries", [1 << 20, 37])
def test_the_first_copy_stays_in_any_number_of_jobs(project, small_pieces, monkeypatch, entries):
    shrink(monkeypatch, entries)
    rows = prose(200)
    first, second = rows[:120] + rows[30:60] + rows[:1] * 200, rows[100:] + rows[150:160]
    report = project.build(project.jsonl("a.jsonl", first), project.jsonl("b.jsonl", second), dedupe=True)
    assert texts(project.load().train) == rows
    assert [source["dropped"]["duplicate"] for source in report["sources"]] == [230, 30]
    assert (len(work(report, "search")) > 7) == (entries == 37)


@pytest.mark.parametrize("name", ["waves", "by site", "at random", "fresh"])
def test_many_small_jobs_choose_as_one_does(project, http, small_pieces, monkeypatch, name):
    shrink(monkeypatch, 30 if name in ("by site", "fresh") else 300)
    assert observed(project, http, name) == json.loads(PINS.read_text())[name]


def test_a_change_elsewhere_remakes_only_the_holdouts_whose_verdicts_it_changes(project):
    rows = prose(90)
    paths = [project.jsonl(f"{n}.jsonl", rows[30 * n : 30 * n + 30] + rows[:2]) for n in range(3)]
    project.build({"path": paths}, dedupe=True)
    project.jsonl("0.jsonl", [*rows[:30], rows[40]])
    report = project.build({"path": paths}, dedupe=True)
    assert len(work(report, "holdout")) == 2 and sorted(texts(project.load().train)) == sorted(rows)


def test_gc_frees_the_sorted_keys_and_a_repeat_needs_none(project, small_pieces):
    sources = [{"path": project.jsonl("a.jsonl", prose(200) * 2), "tokens": 5000}, project.jsonl("b.jsonl", prose(300))]
    first = project.build(*sources, dedupe=True, near_dedupe=True)
    assert project.cli("gc", "--delete", "--json").json()["bytes_by_step"]["search"]
    again = project.build(*sources, dedupe=True, near_dedupe=True)
    assert (work(again), again["fingerprint"]) == ([], first["fingerprint"])


@pytest.mark.parametrize(("sources", "pieces"), [(1, 40), (30, 2)])
def test_ten_times_the_pieces_or_the_sources_take_at_most_twelve_times_the_reads(tmp_path, sources, pieces):
    fewer = (sources // 10, pieces) if sources > 1 else (1, pieces // 10)
    small = costs(tmp_path / "small", *fewer, documents=20)
    large = costs(tmp_path / "large", sources, pieces, documents=20)
    assert large["reads"] <= 12 * small["reads"] and large["manifest bytes"] <= 12 * small["manifest bytes"]
