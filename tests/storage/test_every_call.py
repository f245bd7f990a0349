"""A fault or a delay at each call to the store in turn.

Every command either fails clearly or is right, and every version that is published still verifies.
"""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests import faulty
from tests.faulty import CALLS, LISTINGS, READS, WRITES, Disk
from tests.project import Project
from tests.reference import text_hash, texts
from tokenloom import lineage
from tokenloom.errors import RefError, StoreError
from tokenloom.waiting import spawn

ROWS = [f"nine-{number:04}" for number in range(12)]  # ten tokens each, with the end id
CORPUS = {"corpus@v1": ROWS[0:2], "corpus@v2": ROWS[2:4], "corpus@v3": ROWS[3:5]}
SECRET = ROWS[6]
FAULTS = {
    "fail": (faulty.fail, CALLS),
    "lose_answer": (faulty.lose_answer, WRITES),
    "short_read": (faulty.shorten, READS),
    "short_listing": (faulty.shorten, LISTINGS),
    "lost_listing": (faulty.not_found, LISTINGS),
}
ANYWHERE = ["fail", "lose_answer", "short_read"]
STRIDE = 12
NUMBERS = [
    pytest.param(lambda number: number % STRIDE == 3, id="some"),
    pytest.param(lambda number: number % STRIDE != 3, id="the rest", marks=pytest.mark.slow),
]


def slow(*cases):
    return [pytest.param(*case, marks=pytest.mark.slow) for case in cases]


class Trial(Project):
    """A copy of a store with three versions, the first tagged, and garbage that the next build can use."""

    def __init__(self, root, files, scheme="memory"):
        self.disk = Disk(files, scheme)
        super().__init__(root, self.disk.url)

    def attempt(self, command):
        """Its answer, or None if it failed clearly."""
        try:
            return getattr(self, command)()
        except (StoreError, RefError) as error:
            assert self.store in str(error) or "was removed" in str(error)
            return None

    def increment(self):
        return self.build(
            {"path": ["a.jsonl", "b.jsonl"], "tokens": 30}, name="next", fresh_from=["corpus@*", "next@*"]
        )

    def other_build(self):
        return self.build("b.jsonl", name="next")

    def gc(self):
        return lineage.gc(keep_last=1, delete=True, store=self.store)

    def forget(self):
        return lineage.forget(text=SECRET, store=self.store)

    def tag(self):
        return lineage.tag("corpus@v2", "best", store=self.store)

    def published(self):
        """Each kept version's texts, once it has verified."""
        records = self.disk.contents("datasets/")
        refs = [
            path.removeprefix("datasets/").removesuffix(".json").replace("/", "@")
            for path in records
            if path.endswith(".json") and "/tags/" not in path and path.replace(".json", ".removed") not in records
        ]
        assert [lineage.verify(ref, store=self.store)["problems"] for ref in refs] == [[]] * len(refs)
        return {ref: texts(self.load(ref).train) for ref in refs}

    def check(self, answers):
        """`answers` has each command that ran, with None if it failed."""
        self.disk.mend()
        assert not self.disk.contents("leases/sweeps/")  # every build would wait for it
        found = self.published()
        old = {ref: found.pop(ref) for ref in CORPUS if ref in found}
        assert old in [CORPUS, *[{ref: CORPUS[ref] for ref in ("corpus@v1", "corpus@v3")}] * ("gc" in answers)]
        assert self.load("corpus@stable").ref == "corpus@v1"
        if answers.get("tag"):
            assert self.load("corpus@best").ref == "corpus@v2"
        if answer := answers.get("forget"):
            assert self.disk.contents(f"barred/{text_hash(SECRET):016x}")
            assert {ref for ref in found if SECRET in found[ref]} <= set(answer["versions"])
        if answer := answers.get("other_build"):
            assert found.pop(answer["ref"]) == ROWS[7:]
        if answer := answers.get("increment"):
            assert answer["published"] and list(found) == [answer["ref"]]
        right = [ROWS[5:8], *[[ROWS[5], *ROWS[7:9]]] * ("forget" in answers)]
        assert len(found) <= ("increment" in answers) and all(each in right for each in found.values())


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    with faulty.mounted():
        root = tmp_path_factory.mktemp("every-call")
        first = Trial(root, {})
        first.jsonl("b.jsonl", ROWS[7:])
        for rows in CORPUS.values():
            first.build(first.jsonl("corpus.jsonl", rows))
        lineage.tag("corpus@v1", "stable", store=first.store)
        lineage.remove(first.build(first.jsonl("a.jsonl", ROWS[:7]), name="old")["ref"], store=first.store)
        aged = {path: (data, written - 3600) for path, (data, written) in first.disk.files.items()}
        yield lambda scheme="memory": Trial(root, aged, scheme)


def at_each_call(chosen, run, at_once=16):
    """`run(number)` says whether there was such a call. Several run at once, since most wait to try again."""
    numbers = filter(chosen, itertools.count())

    def named(number):
        try:
            return run(number)
        except BaseException as error:
            error.add_note(f"at call {number}")
            raise

    with ThreadPoolExecutor(at_once) as threads:
        while all(list(threads.map(named, itertools.islice(numbers, at_once)))):
            pass


@pytest.mark.parametrize("chosen", NUMBERS)
@pytest.mark.parametrize(
    ("command", "fault", "scheme"),
    [
        *itertools.product(["gc", "tag"], ANYWHERE, ["memory"]),
        *slow(*itertools.product(["increment", "forget"], ANYWHERE, ["memory"])),
        *slow(("gc", "short_listing", "memory"), ("gc", "lost_listing", "plain")),
        *slow(("increment", "lose_answer", "plain")),
    ],
)
def test_a_fault_at_any_call(trials, command, fault, scheme, chosen):
    clean, checked = trials(scheme), []
    expected = clean.attempt(command)
    clean.check({command: expected})
    assert expected

    def run(number):
        trial = trials(scheme)
        trial.disk.strike(*FAULTS[fault], [number])
        answer = trial.attempt(command)
        assert answer or (command != "increment" and trial.disk.struck)  # a build tries again by itself
        if answer and command != "increment" and not fault.endswith("listing"):
            assert str(answer).replace(trial.store, "") == str(expected).replace(clean.store, "")
        state = (bool(answer), trial.disk.contents("data/", "datasets/", "artifacts/", "barred/", "leases/sweeps/"))
        if state not in checked:
            checked.append(state)
            trial.check({command: answer})
            if not answer:
                trial.check({command: getattr(trial, command)()})
        return trial.disk.struck

    at_each_call(chosen, run)


@pytest.mark.parametrize("chosen", NUMBERS)
@pytest.mark.parametrize(
    ("command", "rival"),
    [*slow(("increment", "gc"), ("gc", "increment"), ("increment", "forget")), ("tag", "gc"), ("gc", "tag")],
)
def test_a_delay_at_any_call_while_a_rival_runs(trials, command, rival, chosen):
    def run(number):
        trial = trials()
        if answers := race(trial, command, rival, number):
            assert all(answer or name == "tag" for name, answer in answers.items())
            trial.check(answers)
        return answers

    at_each_call(chosen, run, at_once=4)


def race(trial, command, rival, number, below=""):
    """Holds up a call until the rival has ended, or waits for the command. Gives both answers, if it was made."""
    yielding, rivals = threading.Event(), []

    def watch(call, path, act):
        if (call, path.rpartition("/")[0]) == ("read", "leases/sweeps") or (call == "delete" and "/claims/" in path):
            yielding.set()
        return act()

    def hold(act):
        trial.disk.fault = watch
        rivals.append(spawn(lambda: trial.attempt(rival)))
        rivals[0].add_done_callback(lambda _: yielding.set())
        assert yielding.wait(120)
        return act()

    # A write is held at the mkdir before it, since within one process only one create goes on at a time.
    trial.disk.strike(hold, CALLS - {"write", "create"} | {"mkdir"}, [number], below)
    answer = trial.attempt(command)
    return {command: answer, rival: rivals[0].result(120)} if rivals else {}


@pytest.mark.parametrize("fault", ["fail", "short_read"])
def test_a_fault_at_any_call_of_a_pull(trials, monkeypatch, tmp_path, fault):
    for number in itertools.count():
        trial = trials()
        monkeypatch.setenv("TOKENLOOM_CACHE", str(tmp_path / str(number)))
        trial.disk.strike(*FAULTS[fault], [number])
        outcome, struck = trial.cli("pull", "corpus@stable"), trial.disk.struck
        if outcome.code:
            assert struck and trial.store in outcome.err.replace("\n", "")
            assert trial.cli("pull", "corpus@stable").code == 0
        trial.disk.strike(faulty.fail, CALLS, range(1000))
        with pytest.warns(UserWarning, match="out of reach"):
            assert texts(trial.load("corpus@stable").train) == CORPUS["corpus@v1"]
        if not struck:
            break
    assert number > 5


def test_a_pull_that_gc_overtakes_fails_or_is_whole(trials, monkeypatch, tmp_path):
    codes = set()
    for number in itertools.count():
        trial = trials()
        monkeypatch.setenv("TOKENLOOM_CACHE", str(tmp_path / str(number)))
        trial.disk.strike(lambda act, trial=trial: (trial.gc(), act())[1], CALLS, [number])
        outcome = trial.cli("pull", "corpus@v2")
        if not trial.disk.struck:
            break
        codes.add(outcome.code)
        trial.disk.strike(faulty.fail, CALLS, range(1000))
        if outcome.code:
            assert "was removed" in outcome.err
        else:
            assert texts(trial.load("corpus@v2").train) == CORPUS["corpus@v2"]
    assert 1 in codes


def test_a_verify_that_gc_overtakes_finds_no_damage(trials):
    trial = trials()
    trial.disk.strike(lambda act: (trial.gc(), act())[1], READS, [0], "artifacts/")
    with pytest.raises(RefError, match="corpus@v2 was removed"):
        lineage.verify("corpus@v2", store=trial.store)


@pytest.mark.parametrize("below", ["datasets/next", "leases/claims"])
@pytest.mark.slow
def test_without_an_atomic_create_two_builds_still_get_a_version_each(trials, below):
    def run(number):
        trial = trials("plain")
        trial.first = lambda: trial.build("a.jsonl", name="next")
        if answers := race(trial, "first", "other_build", number, below):
            found = trial.published()
            assert (found[answers["first"]["ref"]], found[answers["other_build"]["ref"]]) == (ROWS[:7], ROWS[7:])
            assert all(any("only if it is absent" in line for line in each["warnings"]) for each in answers.values())
        assert answers or number > 2
        return answers

    at_each_call(lambda number: True, run, at_once=4)
