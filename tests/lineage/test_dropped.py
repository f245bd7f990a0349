"""Why is this text not in my data? `dropped`, `find`, `overlap`, kept fields and the card."""

import pytest

from tests.curation.plain import article
from tests.project import work
from tests.reference import text_hash
from tokenloom import lineage
from tokenloom.errors import RecipeError, UsageError

ITEM = article("item", 24)
TEXTS = {
    "kept": article(0),
    "where": article(1),
    "blank": " ",
    "quality:gopher.words": "<b>too short</b>",
    "contaminated:quiz": f"{article(2)} {ITEM}",
    "duplicate": article(0),
    "near_duplicate": article(0).upper(),
    "also kept": article(3),
}
REASONS = [name for name in TEXTS if "kept" not in name]


@pytest.fixture
def source(project):
    rows = [{"text": text, "url": f"u/{n}", "source": n, "n": int(n != 1)} for n, text in enumerate(TEXTS.values())]
    return {
        "path": project.jsonl("a.jsonl", rows),
        "where": "n = 1",
        "quality": "gopher",
        "keep_fields": ["url", "source"],
    }


@pytest.fixture
def build(project, source):
    quiz = {"name": "quiz", "path": project.jsonl("quiz.jsonl", [article("other"), ITEM])}

    def build(**changes):
        return project.build(source | changes, dedupe=True, near_dedupe=True, decontaminate=[quiz])

    build.first = build()
    return build


def test_dropped_gives_each_row_its_reason_text_fields_and_match(project, build):
    found = project.cli("dropped", "corpus", "--json").json()
    assert found["counts"] == dict.fromkeys(REASONS, 1)
    for row, (each, reason) in enumerate(zip(found["documents"], REASONS, strict=True), 1):
        text = None if reason == "blank" else TEXTS[reason]
        assert (each["reason"], each["row"], each["line"], each["text"]) == (reason, row, row + 1, text)
        assert each["hash"] == (text and f"{text_hash(text):016x}") and each["fields"] == {
            "url": f"u/{row}",
            "source": row,
        }
    matches = {each["reason"]: (each["matches"]["source"], each["matches"]["row"]) for each in found["documents"][3:]}
    assert matches == {"contaminated:quiz": ("quiz", 1), "duplicate": ("web", 0), "near_duplicate": ("web", 0)}
    assert len(lineage.dropped("corpus", limit=4)["documents"]) == 4
    assert [each["row"] for each in lineage.dropped("corpus", reason="quality:gopher")["documents"]] == [3]
    assert "matches quiz: " in project.cli("dropped", "corpus").out
    with pytest.raises(UsageError, match='did you mean "near_duplicate"'):
        lineage.dropped("corpus", reason="near_duplicates")


def test_a_dropped_text_outlives_its_file_if_it_was_tokenized(project, build):
    (project.folder / "a.jsonl").unlink()
    found = {each["reason"]: each["text"] for each in lineage.dropped("corpus")["documents"]}
    assert found == {reason: TEXTS[reason] for reason in REASONS} | {"where": None, "blank": None}


def test_a_stored_condition_need_not_be_one_that_is_accepted_now(project, build, monkeypatch):
    def refuse(text):
        raise RecipeError("is refused")

    monkeypatch.setattr("tokenloom.curation.conditions.parse", refuse)
    assert [each["text"] for each in lineage.dropped("corpus", reason="where")["documents"]] == [TEXTS["where"]]


def test_find_says_that_a_text_was_read_and_dropped_and_why(project, build):
    for named in ({"text": TEXTS["where"]}, {"file": project.folder / "a.jsonl", "row": 1}):
        found = lineage.find(**named)
        assert not found["matches"] and [(each["ref"], each["reason"]) for each in found["dropped"]] == [
            ("corpus@v1", "where")
        ]
    found = lineage.find(text=TEXTS["kept"])
    assert (found["matches"][0]["fields"]["url"], found["dropped"][0]["reason"]) == ("u/0", "duplicate")
    assert (
        "corpus@v1 read it, and dropped it.\nnear_duplicate"
        in project.cli("find", "--text", TEXTS["near_duplicate"]).out
    )
    assert lineage.find(text="never read")["dropped"] == []


def test_what_is_not_fresh_names_the_version_that_trained_on_it(project):
    project.build(project.jsonl("a.jsonl", ["old"]), name="first")
    project.build(project.jsonl("b.jsonl", ["new", "old"]), fresh_from="first")
    (found,) = lineage.dropped("corpus")["documents"]
    assert (found["reason"], found["matches"]["ref"], found["matches"]["row"]) == ("not_fresh", "first@v1", 0)


def test_kept_fields_are_provenance(project, build):
    table = project.load().train.documents()
    assert (table["url"].to_pylist(), table["fields.source"].to_pylist()) == (["u/0", "u/7"], [0, 7])
    assert table["source"].to_pylist() == ["web", "web"]
    assert "url        u/0" in project.cli("explain", "corpus", "--token", 0).out
    without = build(keep_fields=[])
    assert (without["ref"], without["fingerprint"]) == ("corpus@v2", build.first["fingerprint"])
    assert "url" not in project.load().train.documents().column_names


def test_fields_follow_their_documents_through_pieces_sources_and_the_shuffle(project, small_pieces):
    rows = [{"text": f"text {n % 250}", "id": n if n % 2 else f"s{n}", "meta": {"n": n}} for n in range(300)]
    first = {"path": project.jsonl("a.jsonl", rows), "keep_fields": ["id", "meta.n"], "skip_docs": 3}
    second = {"path": project.parquet("b.parquet", [{"text": "x", "meta": {"n": -1}}]), "keep_fields": "meta.n"}
    data = project.dataset(project.jsonl("c.jsonl", ["plain"]), first, second, order="shuffle", holdout=0.2)
    found = [row for split in (data.train, data.validation) for row in split.documents().to_pylist()]
    expected = {"web": lambda row: None, "web1": lambda row: row, "web2": lambda row: -1}
    assert len(found) == 299 and all(each["meta.n"] == expected[each["source"]](each["row"]) for each in found)
    assert {each["id"] for each in found if each["row"] in (3, 4)} == {"3", '"s4"'}  # mixed types are JSON


def test_overlap_audits_a_version_that_was_built_without_the_benchmark(project):
    rows = [article(0), f"{article(1)} {ITEM.upper()}", ITEM]
    project.build(project.jsonl("a.jsonl", rows), shard_tokens=500)
    (project.folder / "a.jsonl").unlink()
    quiz = project.jsonl("quiz.jsonl", [{"q": text} for text in (article(9), ITEM, "short", ITEM + " again")])
    found = project.cli("overlap", "corpus", quiz, "--text-field", "q", "--json").json()
    assert (found["items"], found["items_found"], found["items_unchecked"]) == (4, 2, 1)
    assert [(each["row"], each["item"]["row"]) for each in found["matches"]] == [(1, 1), (1, 3), (2, 1), (2, 3)]
    assert "overlaps 1 of 4 items" in project.cli("overlap", "corpus", quiz, "--text-field", "q", "--ngram", 25).out
    assert "its fields are: q" in project.cli("overlap", "corpus", quiz).err


def test_the_card_has_the_funnel_and_each_used_signal_with_its_threshold(project, build, tmp_path):
    card = lineage.card("corpus")
    assert (card["funnel"]["rows"], card["funnel"]["documents"]) == (8, 2)
    assert [(stage["reason"], stage["left"]) for stage in card["funnel"]["stages"]] == [
        *zip(REASONS, range(7, 1, -1), strict=True)
    ]
    words = card["signals"][0]
    assert (len(card["signals"]), words["name"], words["thresholds"]) == (8, "words", [50, 100_000])
    assert [
        sum(each["documents"] for each in words["histogram"] if (each["from"] >= 50) == up) for up in (False, True)
    ] == [1, 5]
    markdown = project.cli("show", "corpus", "--markdown").out  # which is the Prefect artifact too
    assert "| web: words, against 50 and 100,000 | 2 " in markdown
    assert "| rows read |  | 8 | 100.0% |" in markdown and "| documents kept |  | 2 |" in markdown
    assert "documents kept" in project.cli("show", "corpus").out
    project.cli("show", "corpus", "--html", tmp_path / "card.html")
    assert '<line class="threshold"' in (tmp_path / "card.html").read_text()


def test_lineage_and_diff_know_the_new_steps(project, build):
    nodes = lineage.upstream("corpus")["nodes"]
    assert {node["kind"] for node in nodes} >= {"measure", "screen", "search", "benchmark", "fields"}
    assert {name for node in nodes for name in node["inputs"]} <= {node["id"] for node in nodes}
    assert [each["ref"] for each in lineage.downstream(project.folder / "quiz.jsonl")["versions"]] == ["corpus@v1"]
    assert project.cli("lineage", "corpus").code == 0
    build(quality=[])
    found = lineage.diff("corpus@v1", "corpus@v2")
    assert [change["key"] for change in found["recipe"]] == ["sources.web.quality"]
    assert found["dropped"] == [{"key": "web: quality:gopher.words", "a": 1, "b": None}]


@pytest.mark.parametrize("name", ["also kept", "where"])
def test_forget_reaches_what_was_learnt_of_a_document_and_kept_beside_it(project, build, name):
    import pyarrow.parquet as pq

    def held():
        tables = [pq.read_table(path) for path in project.stored("data/*/*.parquet")]
        learnt = [table for table in tables if {"fields", "sketch", "words"} & set(table.column_names)]
        # A removed version keeps its sketches, as it does its hashes, or fresh_from would lose all the others.
        of_pieces = [table for table in learnt if "side" not in table.column_names]
        return sum(text_hash(TEXTS[name]) in table["hash"].to_pylist() for table in of_pieces)

    assert held() and lineage.forget(text=TEXTS[name])["intermediates"]
    assert all(each["text"] != TEXTS[name] for each in lineage.dropped("corpus")["documents"])
    if build()["ref"] == "corpus@v2":
        lineage.remove("corpus@v1")
    lineage.gc(delete=True)
    assert not held() and lineage.verify("corpus")["ok"] and lineage.card("corpus")["funnel"]["rows"] == 8
    build()
    assert not held() and not work(build())


def test_a_row_that_where_rejected_before_a_join_is_found_by_its_text(project):
    path = project.jsonl("a.jsonl", [{"text": f"line {n}", "n": n} for n in range(4)])
    project.build({"path": path, "where": "n != 1", "join_rows": 2})
    assert [(each["reason"], each["row"]) for each in lineage.find(text="line 1")["dropped"]] == [("where", 1)]
    assert [each["text"] for each in lineage.dropped("corpus")["documents"]] == ["line 1"]


@pytest.mark.parametrize("joining", [{"join_rows": 3}, {"document_start": "line [047]"}])
def test_any_row_of_a_joined_document_finds_it(project, joining):
    rows = [{"text": f"line {n}", "n": n} for n in range(10)]
    a, b = project.jsonl("a.jsonl", rows[:5]), project.jsonl("b.jsonl", rows[5:])
    project.build({"path": [a, b], "where": "n != 1"} | joining)

    def found(file, row):
        return [(each["file"], each["row"]) for each in lineage.find(file=file, row=row)["matches"]]

    assert [found(a, row) for row in range(5)] == [[(a, 0)], [], [(a, 0)], [(a, 0)], [(a, 4)]]
    assert [found(b, row) for row in range(5)] == [[(a, 4)], [(a, 4)], [(b, 2)], [(b, 2)], [(b, 2)]]
    taken = lineage.forget(file=b, row=1, dry_run=True)["documents"]
    assert [(each["file"], each["row"]) for each in taken] == [(a, 4)]


@pytest.mark.parametrize("joining", [{"join_rows": 3}, {"document_start": "line [047]"}])
def test_where_a_join_lists_no_rows_a_later_row_leads_to_the_first(project, monkeypatch, joining):
    monkeypatch.setattr("tokenloom.steps.join.JOINED", "unread.parquet")  # as in a store of format 2
    rows = [{"text": f"line {n}", "n": n} for n in range(10)]
    a, b = project.jsonl("a.jsonl", rows[:5]), project.jsonl("b.jsonl", rows[5:])
    project.build({"path": [a, b], "where": "n != 1"} | joining)

    def first_rows(file, row):
        return [(each["file"], each["row"]) for each in lineage.find(file=file, row=row).get("joined", [])]

    assert [first_rows(a, row) for row in range(5)] == [[], [], [(a, 0)], [(a, 0)], []]
    assert [first_rows(b, row) for row in range(5)] == [[(a, 4)], [(a, 4)], [], [(b, 2)], [(b, 2)]]
    shown = project.cli("find", "--file", b, "--row", 1).out
    assert f"starts at {a} row 4" in shown and "No version" not in shown
    assert f"row 4 of {a}" in project.cli("forget", "--file", b, "--row", 1).err


def test_kept_fields_are_strict_json_and_one_odd_value_leaves_its_column_alone(project):
    odd = '{"text": "%s", "url": "u\\ud800", "meta": {"score": NaN, "cost": [Infinity]}}\n'
    path = project.write("a.jsonl", odd % "a" + odd % "a" + '{"text": "b", "url": "v"}\n')
    data = project.dataset({"path": path, "keep_fields": ["url", "meta"]}, dedupe=True)
    assert data.train.documents()["url"].to_pylist() == ["u\ufffd", "v"]
    (copy,) = project.cli("dropped", "corpus", "--json").json()["documents"]
    assert copy["fields"] == {"url": "u\ufffd", "meta": {"score": None, "cost": [None]}}


def test_the_funnel_has_the_rules_in_the_order_in_which_they_apply(project):
    paths = [project.jsonl("a.jsonl", ["a { b", "a b"]), project.jsonl("b.jsonl", ["a"])]
    project.build(*({"path": path, "quality": ["words > 1", "c4.curly_brackets"]} for path in paths))
    stages = [(stage["reason"], stage["left"]) for stage in lineage.card("corpus")["funnel"]["stages"]]
    assert stages == [("quality:words > 1", 2), ("quality:c4.curly_brackets", 1)]
