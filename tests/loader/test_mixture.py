"""Mixing while training."""

import json
import pickle
from collections import Counter
from fractions import Fraction
from itertools import islice, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from tests.corpus import prose
from tests.loader.runs import counting, in_step, ranks
from tests.loader.test_batches import check_edges
from tests.project import Project
from tests.reference import documents
from tokenloom.errors import ResumeError, UsageError
from tokenloom.loader import Loader, Mixture, Sequences
from tokenloom.loader.schedule import LAST_SAMPLE, Schedule

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")

FIRSTS = {"web": 0, "code": 1000, "books": 2000}
STAGES = {0: {"web": 3, "code": 1}, 50: {"web": 1, "code": 1, "books": 2}, 90: {"code": 1}}


@pytest.fixture
def parts(tmp_path):
    sizes = {"web": (50, 31), "code": (29,), "books": (81,)}  # 20, 7 and 20 sequences of 4
    return {name: counting(tmp_path / name, *sizes[name], first=FIRSTS[name]) for name in FIRSTS}


def drawn(batches, steps=None):
    return [
        row
        for batch in islice(batches, steps)
        for row in zip(batch.parts.tolist(), batch.indices.tolist(), strict=True)
    ]


@settings(max_examples=60)
@given(
    st.lists(st.sampled_from([0, 1, 2, 3, 7, 1000, 999_983, 1_000_000]), min_size=1, max_size=64).filter(any),
    st.sampled_from([0, 10**6 - 500, 10**9, 10**15]),
)
def test_every_part_is_within_three_samples_of_its_share_and_counts_agree_with_draws(weights, first):
    names = [str(number) for number in range(len(weights))]
    shares = [Fraction(weight, sum(weights)) for weight in weights]
    schedule = Schedule(names, {0: {name: share for name, share in zip(names, shares, strict=True) if share}})
    counts = schedule.counts(first)
    for given_so_far, (part, turn) in enumerate(zip(*schedule.draw(first + np.arange(1000)), strict=True), first + 1):
        assert weights[part] and turn == counts[part]
        counts[part] += 1
        if given_so_far % 37 == 0:
            assert all(abs(count - share * given_so_far) < 3 for count, share in zip(counts, shares, strict=True))
    assert counts == schedule.counts(first + 1000)


@pytest.mark.parametrize("shuffle", ["feistel", "blocks", "affine", "none"])
def test_each_part_goes_through_its_own_epochs_across_stages(parts, shuffle):
    mix = Mixture(parts, stages=STAGES)
    batches = list(islice(Loader(mix, 4, 10, shuffle=shuffle), 14))
    found = drawn(batches)
    stages = [Counter(mix.names[part] for part, _ in found[start:end]) for start, end in ((0, 48), (50, 90), (90, 140))]
    assert stages == [{"web": 36, "code": 12}, {"web": 10, "code": 10, "books": 20}, {"code": 50}]
    for number, part in enumerate(parts.values()):
        own, count = (
            [index for each, index in found if each == number],
            Loader(part, 4, 1, shuffle=shuffle).num_sequences,
        )
        epochs = [own[start : start + count] for start in range(0, len(own) - count + 1, count)]
        assert all(sorted(epoch) == list(range(count)) for epoch in epochs)
        assert shuffle != "feistel" or len(set(map(tuple, epochs))) == len(epochs)
    rows = [row for batch in batches for row in batch.input_ids.tolist()]
    starts = [FIRSTS[mix.names[part]] + 4 * index for part, index in found]
    assert shuffle == "affine" or rows == [list(range(start, start + 4)) for start in starts]


def test_the_order_is_pinned_and_owes_nothing_to_ranks_workers_batches_or_the_parts_order(parts):
    mix = Mixture(parts, stages=STAGES)
    whole = drawn(Loader(mix, 4, 120, seed=1), 1)
    assert whole[:8] == [(0, 5), (1, 3), (0, 8), (0, 9), (0, 1), (1, 4), (0, 10), (0, 19)]
    for world, size in product((1, 2, 3), (6, 24)):
        assert drawn(in_step(ranks(mix, 4, size, world, seed=1), 120 // size)) == whole
    loader = pickle.loads(pickle.dumps(Loader(mix, 4, 5, seed=1)))
    assert drawn(DataLoader(loader, batch_size=None, num_workers=2), 24) == whole
    assert drawn([Loader(mix, 4, 5, seed=1).batch_at(11)]) == whole[55:60]
    other = Mixture(dict(reversed(parts.items())), stages=STAGES)
    assert [(2 - part, index) for part, index in drawn(Loader(other, 4, 120, seed=1), 1)] == whole
    assert drawn(Loader(mix, 4, 120, seed=2), 1) != whole
    far = Loader(Mixture(parts, {"web": 0.1, "code": 0.3, "books": 0}), 4, 8).batch_at(10**15)
    assert Counter(far.parts.tolist()) == {0: 2, 1: 6}


def test_a_state_resumes_on_any_world_size_and_under_another_future(parts, tmp_path):
    first = Loader(Mixture({name: parts[name] for name in ("web", "code")}, {"web": 6, "code": 2}), 4, 10)
    past = drawn(first, 5)
    state = json.loads(json.dumps(first.state_dict()))
    for stages in (STAGES, {0: STAGES[0], 20: {"web": 0.75, "code": 0.25}, 60: {"books": 1}}):
        mix = Mixture(parts, stages=stages)
        loaders = ranks(mix, 4, 6, 3)
        for loader in loaders:
            loader.load_state_dict(state)
        assert past + drawn(in_step(loaders, 10)) == drawn(Loader(mix, 4, 110), 1)
    changed = {
        "from sample 49 the state's run had web 0.75, code 0.25, and this mixture has code 1": Loader(
            Mixture(parts, stages={0: STAGES[0], 49: {"code": 1}}), 4, 10
        ),
        "from sample 0 the state's run had web 0.75": Loader(Mixture(parts, {"web": 1, "code": 1}), 4, 10),
        'part "code" having data': Loader(Mixture(parts | {"code": counting(tmp_path / "new", 29)}, STAGES[0]), 4, 10),
        "with seed 0": Loader(Mixture(parts, STAGES[0]), 4, 10, seed=1),
        "saved from a mixture, and this loader reads a split": Loader(parts["web"], 4, 10),
        "with shuffle feistel": Loader(Mixture(parts, STAGES[0]), 4, 10).for_evaluation(),
    }
    for words, loader in changed.items():
        with pytest.raises(ResumeError, match=words):
            loader.load_state_dict(state)
    with pytest.raises(ResumeError, match="saved from a split"):
        first.load_state_dict(Loader(parts["web"], 4, 10).state_dict())


def test_plan_foretells_the_run_and_max_epochs_stops_every_rank_at_the_same_step(parts):
    mix = Mixture(parts, stages=STAGES, max_epochs={"code": 4})
    found = drawn(Loader(Mixture(parts, stages=STAGES), 4, 120), 1)
    last = [sample for sample, (part, _) in enumerate(found) if part == 1][4 * 7]
    count = sum(part == 1 for part, _ in found)
    assert mix.plan(4, 120)["code"] == {"samples": count, "tokens": 4 * count, "epochs": count / 7, "runs_out_at": last}
    assert mix.plan(4, last)["code"]["runs_out_at"] is None and len(Loader(mix, 4, 1, samples=last)) == last
    for loader in ranks(mix, 4, 6, 2):
        batches = iter(loader)
        assert len(drawn(batches, last // 6)) == last // 6 * 3
        with pytest.raises(UsageError, match=f'part "code" runs out at sample {last}'):
            next(batches)
    with pytest.raises(UsageError, match="runs out"):
        Sequences(mix, 4, samples=last + 1)


@settings(max_examples=60)
@given(
    st.lists(
        st.lists(st.sampled_from([0, 1, 2, 7, 999_983]), min_size=5, max_size=5).filter(any), min_size=1, max_size=3
    ),
    st.sampled_from([0, 1, 7, 33, 10**9]),
)
def test_a_part_runs_out_at_the_sample_that_passes_its_limit(stages, most):
    names = list("abcde")
    shares = [{name: Fraction(w, sum(each)) for name, w in zip(names, each, strict=True) if w} for each in stages]
    schedule = Schedule(names, {40 * number: each for number, each in enumerate(shares)})
    for part in range(5):
        if (sample := schedule.runs_out_at(part, most)) is None:
            assert schedule.counts(LAST_SAMPLE - 1)[part] <= most
        else:
            assert [schedule.counts(samples)[part] for samples in (sample, sample + 1)] == [most, most + 1]


def test_max_epochs_does_not_count_all_parts_for_each(parts, monkeypatch):
    many, calls, counts = {str(number): parts["web"] for number in range(1000)}, [], Schedule.counts
    monkeypatch.setattr(Schedule, "counts", lambda *given: calls.append(given) or counts(*given))
    with pytest.raises(UsageError, match="runs out"):
        Loader(Mixture(many, dict.fromkeys(many, 1), max_epochs=1), 4, 1, samples=20_001)
    assert len(calls) < 10


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "weights or stages"),
        ({"weights": {"wbe": 1}}, 'did you mean "web"'),
        ({"weights": {"web": -1}}, "finite number from 0"),
        ({"weights": {"web": float("nan")}}, "finite number from 0"),
        ({"weights": {"web": 0}}, "all 0"),
        ({"weights": [1, 2, 3]}, "names"),
        ({"stages": {5: {"web": 1}}}, "begin at sample 0"),
        ({"stages": {0: {"web": 1}, 1.5: {"web": 1}}}, "whole sample numbers"),
        ({"weights": {"web": 1}, "max_epochs": {"cod": 1}}, 'did you mean "code"'),
    ],
)
def test_mistakes_are_named(parts, options, words):
    with pytest.raises(UsageError, match=words):
        Mixture(parts, **options)


def test_other_tokenizers_epochs_and_a_part_too_short_are_refused(project, parts):
    path = project.jsonl("a.jsonl", prose(9))
    built = {name: project.dataset(path, name=name, tokenizer=name).train for name in ("bytes", "gpt2")}
    with pytest.raises(UsageError, match=r'part "bytes" has the tokenizer bytes .* part "gpt2" has gpt2'):
        Mixture(built, {"bytes": 1})
    with pytest.raises(UsageError, match="a mixture takes samples"):
        Loader(Mixture(parts, {"web": 1}), 4, 1, epochs=1)
    with pytest.raises(UsageError, match='part "code": raw has 29 tokens'):
        Loader(Mixture(parts, {"web": 1, "code": 1}), 40, 1)


@pytest.fixture
def sources(project):
    return [
        {"path": project.jsonl("a.jsonl", prose(60, "a")), "tokens": 2001},
        project.jsonl("b.jsonl", prose(40, "b")),
    ]


@pytest.mark.parametrize("order", ["shuffle", "round_robin", "concat"])
def test_a_training_source_is_its_documents_in_the_splits_order(project, sources, order):
    train = project.dataset(*sources, order=order, shard_tokens=150).train
    for name in ("web", "web1"):
        part, own = train.source(name), [each for each in documents(train) if each.source == name]
        ids = [token for each in own for token in each.ids]
        assert documents(part) == own and (part.num_tokens, part.num_documents) == (len(ids), len(own))
        assert part.tokens(333, 777).tolist() == ids[333:777] and not len(part.tokens(10**6))
        some = part.documents(333, 777).to_pylist()
        assert some == [d for d in part.documents().to_pylist() if d["start"] < 777 and d["start"] + d["length"] > 333]
        for labels in ("aligned", "shifted"):
            check_edges(part, [each.ids for each in own], labels, world=2)
        blocks = Loader(part, 12, 1, shuffle="blocks", epochs=1)
        assert sorted(batch.indices.item() for batch in blocks) == list(range((len(ids) - 1) // 12))
    assert len({train.fingerprint, train.source("web").fingerprint, train.source("web1").fingerprint}) == 3


def test_a_mixtures_batch_is_explained_from_python_and_from_a_state_across_stores(project, sources, tmp_path):
    data = project.dataset(*sources, order="shuffle", shard_tokens=150)
    code = Project(tmp_path, tmp_path / "elsewhere").dataset(project.jsonl("c.jsonl", prose(30, "c")))
    loader = Loader(Mixture({"a": data.train.source("web"), "c": code.train}, {"a": 2, "c": 1}), 64, 6)
    batch = next(islice(loader, 3, None))
    rows = loader.explain(batch)
    assert [row["part"] for row in rows] == [("a", "c")[part] for part in batch.parts]
    for row, ids in zip(rows, batch.input_ids.tolist(), strict=True):
        text = "".join(each["text"] for each in row["documents"]).encode()
        assert bytes(token for token in ids if token < 256) in text and sum(row["tokens"]) == 65
        assert {each["text"][0] for each in row["documents"]} == {row["part"]}
    state = project.write("state.json", json.dumps(loader.state_dict()))
    assert project.cli("explain", "--state", state, "--json").json()["rows"] == rows
    assert "c: web" in project.cli("explain", "corpus", "--state", state, "--step", 0).out


def test_an_evaluation_gives_each_parts_held_out_sequences_once(project, sources):
    data = project.dataset(*sources, order="shuffle", holdout=0.3)
    mix = Mixture({name: data.train.source(name) for name in data.sources}, {"web": 100, "web1": 1})
    batches = in_step([each.for_evaluation() for each in ranks(mix.validation(), 16, 6, 2)])
    counts = [(data.validation.source(name).num_tokens - 1) // 16 for name in data.sources]
    expected = [(part, index) for part, count in enumerate(counts) for index in range(count)]
    assert drawn(batches) == expected + [(-1, -1)] * (-len(expected) % 6)
    assert batches[0].input_ids[1].tolist() == data.validation.tokens(16, 32).tolist()


def test_sequences_are_the_loaders_rows_and_refuse_a_shuffle_of_stages(project, sources):
    train = project.dataset(*sources, order="shuffle").train
    mix = Mixture({name: train.source(name) for name in ("web", "web1")}, stages={0: {"web": 1}, 20: {"web1": 1}})
    rows = Sequences(mix, 32, samples=60, seed=3, documents=True)
    for found, batch in zip(DataLoader(rows, 4), Loader(mix, 32, 4, samples=60, seed=3, documents=True), strict=True):
        assert {key: value.tolist() if hasattr(value, "tolist") else value for key, value in found.items()} == {
            key: value.tolist() if hasattr(value, "tolist") else value for key, value in dict(batch).items()
        }
    assert rows[-1]["input_ids"].tolist() == batch.input_ids[-1].tolist() and len(list(rows)) == 60
    with pytest.raises(UsageError, match="blend the mixture's stages"):
        list(DataLoader(rows, sampler=[(37 * n) % 60 for n in range(60)]))
    with pytest.raises(UsageError, match="shifts the labels itself"):
        dict(Loader(train, 32, 4, labels="shifted").batch_at(0))
