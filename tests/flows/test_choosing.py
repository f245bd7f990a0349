"""Samples, quality, near-copies and benchmarks in a build."""

import zipfile

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.corpus import prose
from tests.curation.plain import article
from tests.project import Project, jsonl_bytes, work
from tests.reference import documents, is_held_out, text_hash, texts
from tokenloom.errors import RecipeError, SourceError

ITEM = "Janet's ducks lay sixteen eggs per day, and she eats three of them for breakfast every morning."


def copy_of(text, number=0):
    return f"{text.upper()} ({number})"


def drops(report, source=0):
    return {reason: count for reason, count in report["sources"][source]["dropped"].items() if count}


def test_a_sample_goes_by_the_hash_nests_and_leaves_the_holdout_its_share(project):
    rows = prose(3000)

    def sampled(share, rows=rows, **fields):
        data = project.dataset({"path": project.jsonl("a.jsonl", rows), "sample": share}, holdout=0.2, **fields)
        return set(texts(data.train)), set(texts(data.validation))

    (train, held), larger = sampled(0.25), sampled("50%")
    assert 680 < len(train | held) < 820 and 0.16 < len(held) / len(train | held) < 0.24
    assert train < larger[0] and held < larger[1] and (train, held) == sampled(0.25, rows[::-1], seed=5)
    assert 0.15 < len(train & sampled(0.25, sample_seed=1)[0]) / len(train) < 0.35
    assert sorted(rows.index(text) for text in train)[:6] == [2, 8, 12, 17, 29, 30]


@pytest.mark.parametrize("order", ["concat", "shuffle"])
def test_a_random_take_is_exact_nested_and_the_same_for_any_order_of_files(project, small_pieces, order):
    rows = prose(1500) + prose(20)

    def taken(budget, rows):
        paths = [project.jsonl(f"{n}.jsonl", rows[n::3]) for n in range(3)]
        report = project.build({"path": paths, "tokens": budget, "take": "random"}, holdout=0.2, order=order)
        data = project.load()
        counted = data.train.num_documents + data.validation.num_documents + drops(report)["not_taken"]
        assert (data.train.num_tokens, counted) == (budget, len(rows)) and project.cli("verify", "corpus").code == 0
        return sorted(documents(data.train)), sorted(documents(data.validation))

    train, held = taken(20_001, rows)
    assert (train, held) == taken(20_001, rows[::-1]) and sum(each.cut for each in train) == 1
    assert 0.14 < len(held) / len(train + held) < 0.26
    assert {each.hash for each in train} < {each.hash for each in taken(30_000, rows)[0]}
    late = {text_hash(text) for text in rows[750:1500]}
    assert 0.4 < sum(each.hash in late for each in train) / len(train) < 0.6


def test_a_random_take_among_copies_and_of_a_short_source(project, small_pieces):
    source = {"path": project.jsonl("a.jsonl", ["same text"] * 1000), "take": "random"}
    report = project.build(source | {"tokens": 7005})
    assert drops(report) == {"not_taken": 299} and project.load().train.num_tokens == 7005
    assert "short of its budget" in project.refusal(SourceError, source | {"tokens": 10_001})


def test_each_document_is_dropped_by_the_first_rule_that_it_fails_and_never_edited(project):
    good = article("good") + "\n  "
    bad = {
        "quality:gopher.words": "the short and sweet",
        "quality:gopher.hashes": article(1).replace(" ", " #"),
        "quality:repetition.lines": article(2) + "\nThe same line." * 8,
        "quality:c4.curly_brackets": article(3) + " f() {}.",
        "quality:fineweb.punctuated_lines": article(4).replace(".", '. "x"'),
        "quality:words < 200": article(5, 240),
    }
    quality = ["gopher", "repetition", "c4", "fineweb", "words < 200"]
    report = project.build({"path": project.jsonl("a.jsonl", [*bad.values(), good]), "quality": quality})
    assert texts(project.load().train) == [good]
    listed = project.cli("dropped", "corpus", "--json").json()["documents"]
    assert {each["reason"]: each["text"] for each in listed} == bad and drops(report) == dict.fromkeys(bad, 1)


def test_a_rule_set_that_drops_most_of_a_source_warns(project):
    source = {"path": project.jsonl("a.jsonl", ["一", "二", article(0)]), "quality": "gopher"}
    (warning,) = project.build(source)["warnings"]
    assert "gopher drops most of it, 2 of 3" in warning and "English" in warning
    assert project.build(source | {"quality": "gopher.hashes"})["warnings"] == []


SCORER = """
import pathlib
def score(texts):
    if pathlib.Path(__file__).with_name("unloaded").exists():
        raise RuntimeError("no model")
    return {"edu": [float(t[1:]) for t in texts], "language": ["en" if t[0] == "e" else None for t in texts]}
"""


def test_own_signals_are_measured_once_and_a_failure_is_not_kept(project):
    project.write("mine.py", SCORER)
    path = project.jsonl("a.jsonl", ["e1", "e3", "x4", "enan", "e5"])
    source = {"path": path, "signals": "mine:score", "quality": ["edu >= 3", "language = 'en' AND words = 1"]}
    project.write("unloaded", "")
    assert "raised RuntimeError: no model" in project.refusal(RecipeError, source | {"on_error": "skip"})
    (project.folder / "unloaded").unlink()
    assert texts(project.dataset(source).train) == ["e3", "e5"]
    assert not work(project.build(source | {"quality": "edu > 3"}), "measure")
    assert 'did you mean "edu"' in project.refusal(RecipeError, source | {"quality": "eddu > 3"})
    assert '"language" is text' in project.refusal(RecipeError, source | {"quality": "language > 3"})
    project.write("mine.py", SCORER.replace("float(t[1:]) for t in texts", "1.0"))
    assert "one value of" in project.refusal(RecipeError, source)


@pytest.mark.parametrize(
    ("quality", "words"), [("gophr", '"gopher"'), ("wrods > 1", '"words"'), ("random() < 1", "random")]
)
def test_a_misspelt_rule_fails_before_anything_is_read(project, quality, words):
    assert words in project.refusal(RecipeError, {"path": project.jsonl("a.jsonl", ["a"]), "quality": quality})
    assert not project.stored("artifacts/tokenize/*")


def test_near_copies_go_across_sources_and_sides_and_only_passed_rows_within_a_budget_count(project):
    a, b, c, d, e = map(article, "abcde")
    first = project.jsonl("a.jsonl", [a, copy_of(a), b + " {", "!!!", "???", copy_of(e), c, d])
    second = project.jsonl("b.jsonl", [copy_of(text, 1) for text in (a, b, c, d)])
    sources = [
        {"path": first, "quality": "c4.curly_brackets", "tokens": len(a) + len(c) + 10},
        {"path": second},
        {"path": project.jsonl("c.jsonl", [e]), "validation_only": True},
    ]
    report = project.build(*sources, near_dedupe=True)
    assert texts(project.load().train) == [a, "!!!", "???", c, copy_of(b, 1), copy_of(d, 1)]
    assert drops(report, 1) == {"near_duplicate": 2} and texts(project.load().validation) == [e]
    listed = project.cli("dropped", "corpus", "--reason", "near_duplicate", "--json").json()["documents"]
    matched = [(each["source"], each["row"], each["matches"]["source"], each["matches"]["row"]) for each in listed]
    assert matched == [("web", 1, "web", 0), ("web", 5, "web2", 0), ("web1", 0, "web", 0), ("web1", 2, "web", 6)]


def test_what_a_random_take_or_a_failed_source_left_shadows_nothing(project):
    rows = [article(n) for n in range(20)]
    broken = project.write("broken.jsonl", (project.folder / project.jsonl("a.jsonl", rows)).read_text() + "{\n")
    sources = [{"path": broken, "on_error": "skip"}, {"path": "a.jsonl", "take": "random", "tokens": 5000}]
    report = project.build(*sources, project.jsonl("b.jsonl", [*map(copy_of, rows)]), near_dedupe=True)
    assert drops(report, 2) == {"near_duplicate": report["sources"][1]["documents"]}
    assert project.load().train.num_documents == 20


@settings(max_examples=12)
@given(st.lists(st.integers(0, 24), min_size=20, max_size=60), st.integers(1, 9000), st.sampled_from([70, 1 << 21]))
def test_the_first_of_each_family_stays_for_any_budget_pieces_and_partitions(tmp_path_factory, families, budget, keys):
    rows = [copy_of(article(family), number) for number, family in enumerate(families)]
    firsts = [rows[families.index(family)] for family in dict.fromkeys(families)]
    trained = [text for text in firsts if not is_held_out(text, 0.2)]
    assume(budget := min(budget, sum(len(text) + 1 for text in trained)))
    project = Project(tmp_path_factory.mktemp("near"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tokenloom.sources.pieces.PIECE_BYTES", 8192)
        patch.setattr("tokenloom.steps.search.runs.JOB_ENTRIES", keys)
        source = {"path": project.jsonl("a.jsonl", rows), "tokens": budget}
        data = project.dataset(source, near_dedupe={"threshold": 0.8}, holdout=0.2)
    found = [each.hash for each in documents(data.train)]
    assert found == [text_hash(text) for text in trained[: len(found)]] and data.train.num_tokens == budget
    assert set(texts(data.validation)) <= set(firsts)


def test_a_benchmarks_items_are_found_in_any_form_and_short_ones_are_reported(project):
    items = [{"q": ITEM}, {"q": "Who wrote the long novel?"}, {"q": "Yes or no"}]
    words = ITEM.replace("'", " ").split()
    rows = [
        f"{article(0)} {ITEM.upper().replace(' ', ' -- ')}",
        "So, who WROTE the long novel!",
        "Yes or no",
        " ".join(words[2:14]),
    ]
    benchmark = {"name": "quiz", "path": project.jsonl("quiz.jsonl", items), "text_field": "q"}
    report = project.build(project.jsonl("a.jsonl", rows), decontaminate=[benchmark])
    assert texts(project.load().train) == rows[2:] and drops(report) == {"contaminated:quiz": 2}
    assert "1 of its 3 items have fewer than 5 words" in report["warnings"][0]
    assert (report["benchmarks"][0]["items"], report["benchmarks"][0]["unchecked"]) == (3, 1)
    listed = project.cli("dropped", "corpus", "--reason", "contaminated", "--json").json()["documents"]
    assert [(each["matches"]["benchmark"], each["matches"]["line"]) for each in listed] == [("quiz", 1), ("quiz", 2)]
    assert drops(project.build("a.jsonl", decontaminate=[benchmark | {"ngram": 12}])) == {"contaminated:quiz": 3}


@pytest.mark.parametrize(
    ("content", "words"),
    [(None, "matches no file"), ("", "no item"), ('{"q": "a"}\n', "its fields are: q"),
     (f'{{"text": "{ITEM}"}}\n{{\n', "line 2"), ('{"text": "a"}\n', "nothing can be checked")],
)  # fmt: skip
def test_a_benchmark_that_cannot_be_read_fails_the_build(project, content, words):
    if content is not None:
        project.write("quiz.jsonl", content)
    source = {"path": project.jsonl("a.jsonl", ["a"]), "on_error": "skip"}
    message = project.refusal(SourceError, source, decontaminate=[{"name": "quiz", "path": "quiz.jsonl"}])
    assert message.startswith('benchmark "quiz"') and words in message


def test_a_hub_benchmark_is_its_test_split_or_the_files_that_are_named(project, hub):
    rows = [article(0), article(1)]
    hub.push("org/quiz", {"train.jsonl": jsonl_bytes(rows[:1]), "test.jsonl": jsonl_bytes(rows[1:])})
    path, source = "hf://datasets/org/quiz", project.jsonl("a.jsonl", rows)
    named = [({"data_files": "train.jsonl"}, 1), ({"path": f"{path}/train.jsonl"}, 1)]
    for keys, kept in [({}, 0), ({"path": f"{path}@main/"}, 0), *named]:
        data = project.dataset(source, decontaminate=[{"name": "quiz", "path": path} | keys])
        assert texts(data.train) == [rows[kept]]


def test_a_version_names_its_own_benchmarks_though_they_drop_nothing(project):
    source, quiz = project.jsonl("a.jsonl", [article(0)]), [{"name": "quiz", "path": "quiz.jsonl"}]
    reports = [project.build(source)]
    for items in ([ITEM], [ITEM], [ITEM, "yes"]):
        project.jsonl("quiz.jsonl", items)
        reports.append(project.build(source, decontaminate=quiz))
    assert [report["ref"] for report in reports] == [f"corpus@v{number}" for number in (1, 2, 2, 3)]
    assert [[each["items"] for each in report["benchmarks"]] for report in reports] == [[], [1], [1], [2]]
    assert len({report["fingerprint"] for report in reports}) == 1


def test_what_a_benchmark_passes_over_is_reported_and_a_blank_line_is_no_item(project):
    with zipfile.ZipFile(project.folder / "quiz.zip", "w") as archive:
        archive.writestr("a.txt", f"{ITEM}\n\n{ITEM}\n")
        archive.writestr("b.items", ITEM)
    quiz = {"name": "quiz", "path": "quiz.zip", "split_on": "line"}
    report = project.build(project.jsonl("a.jsonl", ["a"]), decontaminate=[quiz])
    (warning,) = report["warnings"]
    assert "b.items" in warning and report["benchmarks"][0]["items"] == 2
    assert "b.items" in project.cli("overlap", "corpus", project.folder / "quiz.zip", "--split-on", "line").out
    quiz = {"name": "quiz", "path": project.write("empty.jsonl", ""), "where": "n = 1"}
    assert "it has no item" in project.refusal(SourceError, "a.jsonl", decontaminate=[quiz])


def test_plan_blames_another_sample_seed(project):
    source = {"path": project.jsonl("a.jsonl", prose(20)), "sample": 0.5}
    project.build(source)
    (forecast,) = project.cli("plan", project.recipe(source, sample_seed=1), "--json").json()["sources"]
    assert forecast["reasons"] == ["sample_seed changed"]


def test_rows_of_ids_are_refused_and_not_passed_unchecked(project):
    source = {"path": project.jsonl("a.jsonl", [{"ids": [1, 2]}]), "ids_field": "ids"}
    assert "rows of ids have no words" in project.refusal(RecipeError, source, near_dedupe=True)


def test_another_rule_threshold_or_budget_reads_no_piece_again_and_plan_knows(project, small_pieces, http):
    project.jsonl("a.jsonl", [article(n % 30, 60 + 12 * (n % 30 % 7)) + f" {n}" for n in range(40)])
    project.jsonl("quiz.jsonl", [ITEM])
    source = {"path": http.url("a.jsonl"), "quality": ["gopher"]}
    fields = {"near_dedupe": True, "decontaminate": [{"name": "quiz", "path": "quiz.jsonl"}]}
    plain = project.build(source["path"])
    (forecast,) = project.cli("plan", project.recipe(source, **fields), "--json").json()["sources"]
    assert forecast["pieces_to_make"] == 0 and forecast["pieces_to_measure"] == len(work(plain, "tokenize")) > 3
    first = project.build(source, **fields)
    assert not work(first, "tokenize") and not work(project.build(source, **fields))
    project.jsonl("quiz.jsonl", [ITEM])  # saved again, unchanged
    changed = [
        (source | {"quality": ["repetition", "words >= 80"]}, fields),
        (source, fields | {"near_dedupe": {"threshold": 0.5}}),
        (source | {"tokens": 5000, "take": "random"}, fields),
        (source | {"tokens": 5000}, fields),
    ]
    for each, others in changed:
        planned = project.cli("plan", project.recipe(each, **others), "--json").json()["sources"][0]
        report = project.build(each, **others)
        assert not {unit["step"] for unit in work(report)} & {"documents", "tokenize", "measure"}
        assert (planned["tokens"], planned["pieces_to_measure"]) == (report["sources"][0]["tokens"], 0)
    assert project.cli("gc", "--delete").code == 0 and not work(project.build(each, **others))


@pytest.mark.slow
def test_workers_choose_as_one_process_does(project, small_pieces):
    project.write("mine.py", "def score(texts):\n    return {'size': [len(text) for text in texts]}\n")
    rows = [{"text": copy_of(article(n % 70), n), "n": n} for n in range(100)]
    source = {"path": project.jsonl("a.jsonl.gz", rows), "where": "n % 9 > 0", "sample": 0.9, "signals": "mine:score"}
    source |= {"quality": ["repetition", "size % 5 > 0"], "take": "random", "tokens": 20_000, "keep_fields": "n"}
    fields = {"near_dedupe": True, "decontaminate": [{"name": "b", "path": project.jsonl("b.jsonl", [article(3)])}]}
    alone = Project(project.folder.parent, project.folder / "alone").build(source, **fields)
    spread = project.build(source, workers=2, **fields)
    assert (spread["fingerprint"], drops(spread)) == (alone["fingerprint"], drops(alone)) and len(drops(alone)) == 6
