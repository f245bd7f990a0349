"""Signals in `explain`, `peek`, `dropped` and the card. The reference is SQLite, over rows that the test measures."""

import json
import sqlite3

import numpy as np
import pytest

from tests.project import Project
from tests.reference import texts
from tokenloom import lineage
from tokenloom.errors import UsageError
from tokenloom.lineage.card_forms import card_markdown
from tokenloom.loader import Loader

OWN = """
def marks(texts):
    numbers = [int(text.split()[0][1:]) for text in texts]
    return {"edu": [n * 37 % 601 / 600 if n % 11 else None for n in numbers], "first": [t.split()[0] for t in texts]}
"""
RULES = ["words BETWEEN 4 AND 20", "edu IS NULL OR edu > 0.2"]


def row_of(number):
    text = f"d{number} " + "word " * (number * 7 % 23)
    votes = {"votes": number * 13 % 50} if number % 5 else {}
    return {"text": text, "id": number, "site": "abc"[number % 3], "tags": ["x"] * (number % 2), **votes}


def measured(number):
    row = row_of(number)
    edu = number * 37 % 601 / 600 if number % 11 else None
    return {"id": number, "site": row["site"], "votes": row.get("votes"), "words": len(row["text"].split()), "edu": edu}


def reason_of(number):
    own = measured(number)
    failed = [not 4 <= own["words"] <= 20, own["edu"] is not None and own["edu"] <= 0.2]
    return next((f"quality:{rule}" for rule, fails in zip(RULES, failed, strict=True) if fails), None)


def source(project, count=600, **keys):
    project.write("own.py", OWN)
    path = project.jsonl("a.jsonl", map(row_of, range(count)))
    fields = ["id", "site", "votes", "tags"]
    return {"path": path, "quality": RULES, "signals": "own:marks", "keep_fields": fields, **keys}


@pytest.fixture(scope="module")
def _shared(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("signals"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tokenloom.sources.pieces.PIECE_BYTES", 8192)
        holdout = {"fraction": 0.2, "test_fraction": 0.1, "max_tokens": 3000}
        repeated = source(project, tokens=30_000, on_short="repeat", max_repeats=3)
        project.build(repeated, order="shuffle", holdout=holdout, shard_tokens=7000)
    return project


@pytest.fixture
def built(_shared, monkeypatch):
    monkeypatch.setenv("TOKENLOOM_STORE", str(_shared.store))
    return _shared


def selected(numbers, where, order_by):
    """Ties stay in the order of `numbers`."""
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE t (id, site, votes, words, edu)")
    database.executemany("INSERT INTO t VALUES (:id, :site, :votes, :words, :edu)", map(measured, numbers))
    rows = database.execute(f"SELECT id FROM t WHERE {where or 1} ORDER BY {order_by or 'NULL'}, rowid").fetchall()
    database.close()
    return [number for (number,) in rows]


def numbers_in(answer):
    return [each["row"] for each in answer["documents"]]


QUERIES = [  # a condition, an order, and that order with SQLite's nulls put last
    ("edu BETWEEN 0.1 AND 0.3", "edu", "edu"),
    (None, "abs(edu - 0.2)", "abs(edu - 0.2) NULLS LAST"),
    ("site = 'b' AND words > 6", "votes DESC, edu NULLS FIRST", "votes DESC NULLS LAST, edu NULLS FIRST"),
    ("edu IS NULL OR votes IS NULL", "site DESC, words", "site DESC, words"),
    ("votes >= 40 AND site LIKE 'a%'", None, None),
    ("words < 18", "words DESC", "words DESC"),
    ("site <> 'a'", "words, votes DESC", "words, votes DESC NULLS LAST"),
    ("words > 1000", "edu", "edu"),
]


@pytest.mark.parametrize(("where", "order_by", "in_sqlite"), QUERIES)
@pytest.mark.parametrize("split", ["train", "validation", "test"])
def test_peek_chooses_and_orders_as_sql_does(built, split, where, order_by, in_sqlite):
    rows = getattr(built.load(), split).documents()
    starts = dict(reversed(list(zip(rows["row"].to_pylist(), rows["start"].to_pylist(), strict=True))))
    expected = selected(sorted(starts, key=None if order_by else starts.get), where, in_sqlite)
    for limit in (4, 1000):
        found = lineage.peek("corpus", split=split, where=where, order_by=order_by, limit=limit)
        assert numbers_in(found) == expected[:limit]
    for each in found["documents"]:
        assert each["start"] == starts[each["row"]] and each["signals"]["edu"] == measured(each["row"])["edu"]
        assert each["cut"] or each["stretches"][0]["text"].startswith(row_of(each["row"])["text"])


@pytest.mark.parametrize(("where", "order_by", "in_sqlite"), QUERIES)
def test_dropped_chooses_counts_and_orders_as_sql_does(built, where, order_by, in_sqlite):
    expected = selected(filter(reason_of, range(600)), where, in_sqlite)
    for limit in (1000, 4) if order_by else (1000,):
        found = lineage.dropped("corpus", reason="quality", where=where, order_by=order_by, limit=limit)
        assert numbers_in(found) == expected[:limit]
        reasons = list(map(reason_of, expected))
        assert found["counts"] == {reason: reasons.count(reason) for reason in reasons}


def test_a_dropped_document_shows_the_value_that_failed(built):
    for each in lineage.dropped("corpus", reason="quality", limit=30)["documents"]:
        own, rule = measured(each["row"]), each["reason"].removeprefix("quality:")
        assert each["failed"] == {"rule": rule, "values": {rule.split()[0]: own[rule.split()[0]]}}
        assert (each["signals"]["words"], each["signals"]["first"]) == (own["words"], f"d{each['row']}")
    out = built.cli("dropped", "corpus", "--where", "words < 4", "--order-by", "words DESC", "--limit", 1).out
    assert "words is 3, which fails words BETWEEN 4 AND 20\n" in out and "signals: words=3  " in out


def test_the_language_and_the_rank_that_failed_are_shown(project):
    german = "Der schnelle braune Fuchs springt über den faulen Hund, und dann läuft er weiter in den Wald."
    english = [f"The quick brown fox jumps over the lazy dog{' and runs on' * number}." for number in range(4)]
    best = {"tokens": len(english[3]) + 9, "take": "best", "rank_by": "words / 2", "quality": ["words > 9"]}
    project.build({"path": project.jsonl("a.jsonl", [german, " ", *english]), "language": "en", **best})
    found = {each["row"]: each for each in lineage.dropped("corpus")["documents"]}
    assert found[0]["failed"] == {"rule": "language IN ('en')", "values": {"language": "de"}}
    assert found[1]["signals"] == {} and "failed" not in found[1]
    assert found[3]["failed"] == {"rule": "words / 2 >= 7.5", "values": {"words / 2": 6}}
    at_rule, cut_off = lineage.card("corpus")["thresholds"]
    assert (at_rule["failed"]["text"], at_rule["passed"]["text"]) == (english[0], english[1])
    assert lineage.card("corpus", quote_dropped=False)["thresholds"][0]["passed"]["text"] == english[2]
    assert (cut_off["threshold"], cut_off["passed"]["text"], cut_off["failed"]["text"]) == (7.5, english[2], english[1])


def test_explain_and_the_loader_show_signals(built):
    document = built.cli("explain", "corpus", "--token", 9000, "--json").json()
    own = measured(document["row"])
    assert (document["signals"]["words"], document["signals"]["edu"]) == (own["words"], own["edu"])
    assert f" words={own['words']} " in built.cli("explain", "corpus", "--token", 9000).out
    assert "signals: edu=0.9" in built.cli("peek", "corpus", "--order-by", "edu DESC").out
    loader = Loader(built.load().train, 64, 4)
    documents = [each for row in loader.explain(next(iter(loader))) for each in row["documents"]]
    assert documents and all(each["signals"]["first"] == each["text"].split()[0] for each in documents)


@pytest.mark.parametrize(
    ("option", "sql", "message"),
    [
        ("--where", "ed > 0.2", r'"ed" is no signal or kept field of corpus@v1 (did you mean "edu"?)'),
        ("--order-by", "nothing DESC", "Its kept fields are: id, site, votes, tags."),
        ("--where", "edu LIKE '1%'", '"edu" is a number, and is used otherwise'),
        ("--where", "first > 3", '"first" is text'),
        ("--where", "site > 3", 'the field "site" is \''),
        ("--where", "edu >", "where is not SQL"),
        ("--where", "", "where is not SQL"),
        ("--where", "true; SELECT 1", "must be one condition"),
        ("--where", "length(read_text('own.py')) > 0", "not among the functions"),
        ("--order-by", "(SELECT count(*) FROM 'a.jsonl')", "has a subquery"),
        ("--order-by", "edu; SELECT 1", "only what follows ORDER BY"),
        ("--order-by", "edu LIMIT 1", "only what follows ORDER BY"),
        ("--order-by", "random()", "not among the functions"),
        ("--order-by", "'edu'", "the same for every document"),
        ("--order-by", "tags", "gives a list"),
    ],
)
def test_sql_that_cannot_be_right_is_refused(built, option, sql, message):
    for command in ("peek", "dropped"):
        outcome = built.cli(command, "corpus", option, sql)
        assert outcome.code and message in outcome.err


def test_a_value_that_cannot_be_worked_out_is_null(built):
    kept = sorted(set(built.load().train.documents()["row"].to_pylist()))
    for order_by in ("ln(words - 19.5) DESC", "(words - 19) / (words - 19) * sqrt(words - 20) DESC"):
        found = lineage.peek("corpus", order_by=order_by, limit=1000)
        assert numbers_in(found) == selected(kept, None, "words < 20")


def test_fields_are_read_as_they_are_used_in_sources_that_differ(project):
    table = project.write("a.csv", "text,n,day\none,10,2021-05-13\ntwo,9,2020/01/02\nthree,,2022-01-01\n")
    big = 2**60
    mixed = [{"text": "four", "n": big + 1, "tags": ["a"], "odd": 1}, {"text": "five", "n": big, "odd": "x"}]
    project.build(
        {"path": table, "keep_fields": ["n", "day"]},
        {"path": project.jsonl("b.jsonl", mixed), "keep_fields": ["n", "tags", "odd"], "quality": ["words > 0"]},
        project.jsonl("c.jsonl", ["six"]),
    )

    def peeked(**sql):
        found = lineage.peek("corpus", limit=9, **sql)["documents"]
        return " ".join(each["stretches"][0]["text"][:-1] for each in found)

    assert peeked(order_by="n + 0") == "two one five four three six"
    assert peeked(where=f"n = {big + 1}", source="web1") == "four"
    assert peeked(where="day >= '2021-01-01'", order_by="day::DATE DESC") == "three one"
    assert peeked(where="contains(tags, 'a') AND signals.words = 1", source="web1") == "four"
    assert peeked(where="words IS NULL AND fields.n IS NULL") == "six"
    assert peeked(order_by="TRY_CAST(odd AS DOUBLE), odd::TEXT").startswith("four five")
    for name in ("n", "odd"):
        with pytest.raises(UsageError, match="order by TRY_CAST"):
            peeked(order_by=name)


def test_the_card_has_deciles_and_the_nearest_documents_on_each_side(built, tmp_path):
    card, trained = lineage.card("corpus"), set(built.load().train.documents()["row"].to_pylist())
    deciles = {each["name"]: each["deciles"] for each in [*card["signals"], *card["other_signals"]]}
    edu = [value for number in range(600) if (value := measured(number)["edu"]) is not None]
    characters = [len(row_of(number)["text"]) for number in range(600)]
    for name, values in (("edu", edu), ("characters", characters)):
        assert deciles[name] == np.percentile(values, range(10, 100, 10), method="inverted_cdf").tolist()

    least_kept = min(measured(number)["edu"] or 1 for number in trained)
    most_dropped = max(measured(n)["edu"] for n in range(600) if reason_of(n) == f"quality:{RULES[1]}")
    sides = [(t["signal"], t["threshold"], t["passed"]["value"], t["failed"]["value"]) for t in card["thresholds"]]
    assert sides == [("words", 4, 4, 3), ("words", 20, 20, 21), ("edu", 0.2, least_kept, most_dropped)]
    built.cli("show", "corpus", "--html", tmp_path / "card.html")
    forms = [built.cli("show", "corpus").out, card_markdown(card), (tmp_path / "card.html").read_text()]
    for each in card["thresholds"]:
        assert each["passed"]["row"] in trained and reason_of(each["failed"]["row"]) == each["reason"]
        for quote in (each["passed"], each["failed"]):
            assert quote["text"] == row_of(quote["row"])["text"]
            assert all(quote["text"].strip() in form and "90%" in form for form in forms)


def test_a_card_to_publish_has_no_word_of_a_dropped_document(built):
    words = [f"d{number}" for number in filter(reason_of, range(600))]

    def leaked(*options):
        shown = built.cli("show", "corpus", "--json", *options).out
        return [word for word in words if f'"{word} ' in shown or f'"{word}"' in shown]

    assert leaked() and not leaked("--no-quote-dropped")
    assert all(each["passed"] for each in lineage.card("corpus", quote_dropped=False)["thresholds"])
    assert lineage.card("corpus", samples=0)["thresholds"] == []


def test_nothing_of_a_barred_document_is_given_out(project):
    project.build(source(project, 40, edit=[{"replace": "word", "with": "term"}]))
    border = lineage.card("corpus")["thresholds"][0]
    kept, dropped, first = border["passed"], border["failed"], lineage.explain("corpus", 0)
    start = lineage.find(hash=kept["hash"])["matches"][0]["start"]
    loader = Loader(project.load().train, project.load().train.num_tokens - 1, 1)

    def everything():
        commands = [
            ("explain", "corpus", "--token", start, "--before-edits"),
            ("explain", "corpus", "--step", 0, "--seq-len", project.load().train.num_tokens - 1, "--batch-size", 1),
            ("peek", "corpus", "--limit", 99, "--before-edits"),
            ("peek", "corpus", "--limit", 99, "--where", "words > 0"),
            ("peek", "corpus", "--limit", 99, "--order-by", "id"),
            ("dropped", "corpus", "--limit", 99),
            ("dropped", "corpus", "--limit", 99, "--order-by", "id"),
            ("show", "corpus", "--samples", 99),
            ("find", "--hash", kept["hash"]),
        ]
        outcomes = [project.cli(*command, *form) for command in commands for form in ([], ["--json"])]
        assert not any(each.code for each in outcomes)
        return "".join(each.out for each in outcomes) + json.dumps(loader.explain(next(iter(loader))))

    rows = [each["row"] for each in (kept, dropped, first)]
    traces = [form.format(row) for row in rows for form in ("d{} ", '"d{}"', '"id": {},', "id: {},")]
    shown = everything()
    assert all(trace in shown for trace in traces)
    for each in (kept, dropped, first):
        lineage.forget(hash=each["hash"])
    shown = everything()
    assert [trace for trace in traces if trace in shown] == []
    barred = lineage.explain("corpus", start)
    assert (barred["barred"], barred["text"], barred["text_from"], barred["signals"]) == (True, "", "barred", {})
    assert len(lineage.peek("corpus", limit=999)["documents"]) == len(texts(project.load().train)) - 2

    lineage.gc(delete=True)
    assert "gc freed them" in lineage.peek("corpus")["documents"][0]["signals_lost"]
    assert "gc freed them" in lineage.dropped("corpus")["documents"][0]["signals_lost"]
    assert "gc freed them" in project.cli("peek", "corpus", "--where", "edu > 0").err
    assert "lost the kept fields" in lineage.dropped("corpus", where="id > 0")["warnings"][0]


def test_find_points_to_search(built):
    out = built.cli("find", "--text", "word word").out
    assert "No document is exactly this text" in out and 'tokenloom search REF "..."' in out
