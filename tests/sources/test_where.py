"""`where`, on every format that has fields."""

import csv
import io
import json
import tarfile
from datetime import UTC, date, datetime, timedelta, timezone

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

from tests.project import work
from tests.reference import places, texts
from tokenloom import stream
from tokenloom.errors import BadRowError, RecipeError, SourceError
from tokenloom.limits import FIELD_NESTING

ROWS = [
    {
        "text": "a",
        "lang": "en",
        "score": 10,
        "floor": 9,
        "ok": True,
        "id": "007",
        "day": "2021-05-01",
        "meta": {"n": 3.5},
    },
    {
        "text": "b",
        "lang": "en",
        "score": 2,
        "floor": 11,
        "ok": False,
        "id": "7",
        "day": "2019-05-01",
        "meta": {"n": 1.0},
    },
    {"text": "c", "lang": "de", "score": 3, "floor": 3, "ok": True, "id": "x", "day": "2020-01-01", "meta": {"n": 3.0}},
    {"text": "d", "lang": None, "score": None, "floor": 0, "ok": None, "id": "8", "day": None, "meta": {"n": None}},
]
CASES = {
    "lang = 'en' AND meta.n >= 3": "a",
    "score >= 3": "ac",
    "score > floor": "a",
    "meta.n = 3": "c",
    "id = '007'": "a",
    "ok": "ac",
    "NOT ok OR lang IS NULL": "bd",
    "lang != 'en'": "c",
    "coalesce(score, 5) BETWEEN 3 AND 5": "cd",
    "lang IN ('de', 'fr') OR score * 2 = 4": "bc",
    "upper(lang) LIKE 'E%' AND length(id) = 1": "b",
    "day >= DATE '2020-01-01' AND year(day) < 2021": "c",
    "CAST(day AS DATE) + 1 = DATE '2020-01-02'": "c",
    "CASE WHEN lang = 'en' THEN score ELSE floor END > 2": "ac",
}


def written(project, form):
    if form == "jsonl":  # a null is a missing field here
        return project.jsonl(
            "a.jsonl", [{key: value for key, value in row.items() if value is not None} for row in ROWS]
        )
    if form == "parquet":
        rows = [row | {"day": row["day"] and date.fromisoformat(row["day"])} for row in ROWS]
        return project.parquet("a.parquet", rows, row_group_size=1)
    writer = csv.writer(out := io.StringIO())
    writer.writerow([*list(ROWS[0])[:-1], "meta.n"])
    writer.writerows([*list(row.values())[:-1], row["meta"]["n"]] for row in ROWS)
    return project.write("a.csv", out.getvalue())


@pytest.mark.parametrize("form", ["jsonl", "parquet", "csv"])
def test_every_format_gives_the_same_verdicts(project, form):
    path = written(project, form)
    assert {where: "".join(row["text"] for row in stream.rows(path, where=where)) for where in CASES} == CASES
    report = project.build({"path": path, "where": "score >= 3"})
    assert texts(project.load().train) == ["a", "c"] and report["sources"][0]["dropped"] == {"blank": 0, "where": 2}


def test_lists_big_numbers_nan_and_a_samples_json_are_fields_too(project):
    rows = [
        {"text": "a", "tags": ["x"], "n": 2**70 + 1, "s": float("nan")},
        {"text": "b", "tags": [], "n": 2**70, "s": 1},
    ]
    path = project.jsonl("a.jsonl", rows)
    for where, kept in {"'x' IN tags": "a", "len(tags) = 0": "b", f"n = {2**70}": "b", "s > 0": "b"}.items():
        assert [row["text"] for row in stream.rows(path, where=where)] == [kept], where
    with tarfile.open(project.folder / "a.tar", "w") as archive:
        for name, data in {"1.txt": "a", "1.json": '{"n": 1}', "2.txt": "b", "2.json": '{"n": 2}'}.items():
            (member := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(member, io.BytesIO(data.encode()))
    assert texts(project.dataset({"path": "a.tar", "format": "webdataset", "where": "json.n = 2"}).train) == ["b"]


def test_neither_where_pieces_end_nor_a_budget_makes_a_late_field_a_mistake(project, small_pieces):
    rows = [{"text": f"row {n:04}"} | ({"score": n % 2 or 0.5} if n >= 900 else {}) for n in range(1000)]
    path = project.jsonl("a.jsonl", rows)
    assert texts(project.dataset({"path": path, "where": "score >= 1"}).train) == [row["text"] for row in rows[901::2]]
    assert texts(project.dataset({"path": path, "where": "score IS NULL", "tokens": 9}).train) == ["row 0000"]


def test_skip_docs_counts_raw_rows_and_rows_are_joined_afterwards(project, http):
    project.jsonl("a.jsonl", [{"text": str(n), "n": n} for n in range(10)])
    for path in ("a.jsonl", http.url("a.jsonl")):
        data = project.dataset({"path": path, "where": "n % 2 = 1", "skip_docs": 2, "join_rows": 2, "keep_fields": "n"})
        assert texts(data.train) == ["3\n5", "7\n9"] and [row for _, row in places(data.train)] == [3, 7]
        assert data.train.documents()["n"].to_pylist() == [3, 7]


def test_a_rejected_row_is_neither_tokenized_nor_transformed_nor_bad(project):
    project.write("mine.py", "def text(row):\n    return row['body']\n")
    path = project.jsonl("a.jsonl", [{"body": "kept", "n": 1}, {"n": 0}])
    assert work(project.build({"path": path, "where": "n = 1", "transform": "mine:text"}), "tokenize")
    assert [file.stat().st_size for file in project.stored("data/*/*.ids")] == [2 * 5]


@pytest.mark.parametrize("form", ["jsonl", "parquet", "csv"])
def test_a_misspelt_field_or_a_wrong_type_lists_the_fields_whatever_else_is_allowed(project, form):
    source = {"path": written(project, form)}
    for where in ("lnag = 'en'", "lang = 'en' OR lnag = 'en'"):
        message = project.refusal(RecipeError, source | {"where": where, "on_error": "skip", "tokens": 1})
        assert '"lnag"' in message and 'did you mean "lang"' in message and "floor" in message
    assert "meta.n" in project.refusal(RecipeError, source | {"where": "meta.m > 0"})
    for options in ({}, {"on_bad_row": "skip", "max_bad_share": 0.5}):
        message = project.refusal(BadRowError, source | {"where": "lang > 3"} | options)
        assert """"lang" is 'en', and is used as a number""" in message and "floor" in message
    assert "it has no documents (4 where)" in project.refusal(SourceError, source | {"where": "score > 99"})


def test_a_field_that_does_not_turn_up_within_the_limit_stops_the_reading(project, small_pieces, monkeypatch):
    monkeypatch.setattr("tokenloom.limits.ROWS_BEFORE_A_FIELD", 300)
    source = {"path": project.jsonl("a.jsonl", [f"row {n}" for n in range(20_000)]), "where": "n = 1"}
    assert "as far as its first 300 rows" in project.refusal(RecipeError, source)
    assert len(project.stored("artifacts/tokenize/*.json")) < 20


@pytest.mark.parametrize(
    ("where", "words"),
    [
        ("random() < 0.5", "calls random()"),
        ("day < now()", "calls now()"),
        ("day < current_date", "would change with time"),
        ("getenv('HOME') = ''", "calls getenv()"),
        ("id IN (SELECT * FROM 'a.jsonl')", "has a subquery"),
        ("true FROM 'a.jsonl'", "must be one condition"),
        ("true; SELECT 1", "must be one condition"),
        ("score + 1", "must be true or false"),
        ("lang = = 1", "is not SQL"),
        ("(" * 2000 + "ok" + ")" * 2000 + " AND", "is not SQL"),
        ('lang = "en"', "single quotes"),
    ],
    ids=lambda value: value[:20],
)
def test_what_does_not_depend_on_the_row_alone_is_refused(project, where, words):
    assert words in project.refusal(RecipeError, {"path": written(project, "jsonl"), "where": where})


def test_set_takes_sql_as_it_is_typed(project):
    recipe = project.recipe(written(project, "jsonl"))
    built = project.cli("build", recipe, "--no-server", "--json", "--set", """sources.web.where="lang" = 'de'""")
    assert json.loads(built.out)["sources"][0]["documents"] == 1


@pytest.mark.parametrize(
    "where", ["a / b > 0.5", "NOT 1 + a / b <= 1.5", "coalesce(a / b, 0) > 0.5", "sqrt(a - 1) >= 0", "a % b >= 0",
              "TRY_CAST(s AS DOUBLE) > 0", "list_max(all_of) > 0"],
)  # fmt: skip
def test_a_result_that_is_not_a_number_is_null_and_not_the_greatest(project, where):
    nan = {"text": "none", "a": 0.0, "b": 0.0, "s": "NaN", "all_of": [float("nan")]}
    path = project.jsonl("a.jsonl", [nan, {"text": "some", "a": 3, "b": 4, "s": "1", "all_of": [1]}])
    assert [row["text"] for row in stream.rows(path, where=where)] == ["some"]


@pytest.mark.parametrize("write", [pq.write_table, feather.write_feather])
def test_a_32_bit_float_is_the_number_that_was_written(project, write):
    scores = pa.array([0.7, 0.8, None], pa.float32())
    table = pa.table({"text": list("abc"), "score": scores, "meta": pa.StructArray.from_arrays([scores], ["score"])})
    write(table, project.folder / (path := "a.parquet" if write is pq.write_table else "a.arrow"))
    for where, kept in {"score >= 0.7": "ab", "meta.score > 0.8 OR meta.score = 0.7": "a"}.items():
        assert "".join(texts(project.dataset({"path": path, "where": where}).train)) == kept


def test_a_rejected_row_may_be_of_any_size(project, monkeypatch):
    monkeypatch.setattr("tokenloom.limits.DOCUMENT_BYTES", 50)
    path = project.parquet("a.parquet", [{"text": "long " * 20}, {"text": "short"}])
    assert texts(project.dataset({"path": path, "where": "length(text) < 50"}).train) == ["short"]


@pytest.mark.parametrize("day", ["05/06/21", "13-05-21", "13.05.2021", "44329"])
def test_a_date_that_does_not_start_with_its_year_is_not_guessed(project, day):
    source = {"path": project.write("a.csv", f"text,day\na,{day}\nb,2021/05/13\n"), "where": "year(day) < 2022"}
    assert f"is '{day}', and is used as a date such as 2021-05-13" in project.refusal(BadRowError, source)
    assert texts(project.dataset(source | {"on_bad_row": "skip"}).train) == ["b"]


def test_a_field_in_another_case_is_suggested(project):
    source = {"path": project.write("a.csv", "text,LANG\na,en\n"), "where": "lang = 'en'"}
    assert 'did you mean "LANG"' in project.refusal(RecipeError, source)


MOMENTS = {"a": datetime(2021, 5, 13, 8), "b": datetime(2021, 5, 13, 13), "c": datetime(2021, 4, 2), "d": None}
DATED = {
    "d >= '2021-05-13 12:00:00'": "b",
    "d >= '2021-05-13T14:00:00+02:00'": "b",
    "d >= '2021/05/01'": "ab",
    "'2021-5-1' > d": "c",
    "d BETWEEN '2021-04-02' AND '2021/05/13 08:00'": "ac",
    "d = '2021-04-02'": "c",
    "d != '2021-05-13 08:00:00'": "bc",
    "d IN ('2021/04/02', 'unknown')": "c",
    "coalesce(d, '2021-04-02') = '2021/04/02'": "cd",
    "coalesce(d, '2022/01/01') > '2021-05-13 12:00:00'": "bd",
    "trim(d) < '2021-05-13 12:00:00'": "ac",
    "d::DATE = '2021-05-13'": "ab",
    "TRY_CAST(d AS TIMESTAMP) > '2021-05-13 12:00'": "b",
    "hour(d) = 13": "b",
    "d > noon": "b",
    "noon < coalesce(d, noon)": "b",
    "all_of[1] > '2021-05-13 12:00:00'": "b",
}
SPELLINGS = {
    "iso": datetime.isoformat,
    "spaced": str,
    "slashed": lambda moment: moment.strftime("%Y/%m/%d %H:%M"),
    "zoned": lambda moment: moment.replace(tzinfo=UTC).astimezone(timezone(timedelta(hours=-11))).isoformat(),
    "timestamp": lambda moment: moment,
    "zoned timestamp": lambda moment: moment.replace(tzinfo=UTC).astimezone(timezone(timedelta(hours=12))),
}


def kept_by(path, where):
    return "".join(row["text"] for row in stream.rows(path, where=where))


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_date_is_a_moment_however_the_file_or_the_condition_writes_it(project, spelling):
    spelt = {text: moment and SPELLINGS[spelling](moment) for text, moment in MOMENTS.items()}
    rows = [{"text": text, "d": d, "all_of": [d], "noon": "2021-05-13 12:00"} for text, d in spelt.items()]
    path = project.parquet("a.parquet", rows) if "timestamp" in spelling else project.jsonl("a.jsonl", rows)
    assert {where: kept_by(path, where) for where in DATED} == DATED
    if "timestamp" not in spelling:
        path = project.write("a.csv", "text,d\n" + "".join(f"{text},{d or ''}\n" for text, d in spelt.items()))
        assert kept_by(path, "d >= '2021-05-13 12:00:00'") == "b" and kept_by(path, "d >= '2021/05/01'") == "ab"


def test_a_tables_date_is_iso_text_where_it_is_used_as_text(project):
    path = project.parquet("a.parquet", [{"text": text, "d": d} for text, d in MOMENTS.items()])
    for where in ("d LIKE '2021-05%'", "d >= '2021-05'", "left(d, 10) = '2021-05-13'"):
        assert kept_by(path, where) == "ab", where


@pytest.mark.parametrize(
    "where", ["d::DATE < '2022-01-01'", "d < '2022-01-01'", "year(trim(d)) < 2022", "trim(d)::TIMESTAMP IS NOT NULL"]
)
def test_no_cast_or_comparison_guesses_a_date(project, where):
    source = {"path": project.write("a.csv", "text,d\na,05/06/21\nb,2021/05/13\n"), "where": where}
    assert "'05/06/21'" in project.refusal(BadRowError, source)
    assert texts(project.dataset(source | {"on_bad_row": "skip"}).train) == ["b"]


def test_what_is_no_date_can_be_asked_for(project):
    path = project.jsonl(
        "a.jsonl", [{"text": "a", "d": "05/06/21"}, {"text": "b", "d": "2021-05-13"}, {"text": "c", "d": ""}]
    )
    assert kept_by(path, "TRY_CAST(d AS DATE) IS NULL") == kept_by(path, "d != '2021-05-13'") == "ac"
    assert kept_by(path, "d = '05/06/21'") == "a"
    assert kept_by(project.jsonl("b.jsonl", [{"text": "c", "d": ""}]), "d IS NOT NULL AND year(d) IS NULL") == "c"


@pytest.mark.parametrize(
    ("where", "words"),
    [
        ("day >= '05/06/21'", "uses '05/06/21' as a date"),
        ("day >= DATE '05/06/21'", "uses '05/06/21' as a date"),
        ("day::DATE = '05/06/21'", "uses '05/06/21' as a date"),
        ("day < '2021-13-05'", "uses '2021-13-05' as a date"),
        ("tags[0] = 'x'", "SQL counts from 1"),
        ("split_part(id, '/', 0) = 'x'", "SQL counts from 1"),
        ("length(repeat(id, 1000000000)) > 1", "calls repeat()"),
        ("length(lpad(id, 1000000000, 'x')) > 1", "calls lpad()"),
        ("replace(" * 10 + "id" + ", '7', '7777777777')" * 10 + " = ''", "over the limit of 512 MiB"),
        ("regexp_replace(" * 10 + "id" + ", '', '7777777777', 'g')" * 10 + " = ''", "over the limit of 512 MiB"),
    ],
    ids=lambda value: value[:20],
)
def test_a_condition_that_would_mislead_or_never_end_is_refused(project, where, words):
    assert words in project.refusal(RecipeError, {"path": written(project, "jsonl"), "where": where})


def test_a_row_of_which_the_condition_would_make_too_much_is_bad_and_its_neighbours_are_judged(project):
    rows = [{"text": "a", "u": "x" * 3000}, {"text": "b", "u": "x" * 100_000}, {"text": "c", "u": "x"}]
    source = {"path": project.jsonl("a.jsonl", rows), "where": "length(replace(u, 'x', u)) > 1"}
    assert "line 2 does not fit the source's where: it could make over" in project.refusal(BadRowError, source)
    assert texts(project.dataset(source | {"on_bad_row": "skip"}).train) == ["a"]


@pytest.mark.parametrize("write", [pq.write_table, feather.write_feather])
def test_a_narrow_float_is_the_number_that_was_written_at_any_depth(project, write):
    columns = {
        "scores": pa.array([[0.7], [0.6]], pa.list_(pa.float32())),
        "pair": pa.array([[0.7, 0], [0.6, 0]], pa.list_(pa.float32(), 2)),
        "labels": pa.array([[{"p": 0.7}], [{"p": 0.6}]], pa.large_list(pa.struct({"p": pa.float32()}))),
        "by_name": pa.array([[("en", 0.7)], [("en", 0.6)]], pa.map_(pa.string(), pa.float32())),
        "half": pa.array([0.9, 0.6]).cast(pa.float16()),
    }
    path = "a.parquet" if write is pq.write_table else "a.arrow"
    write(pa.table({"text": list("ab"), **columns}), project.folder / path)
    for field in ("scores[1]", '"scores.0"', "list_max(pair)", "labels[1].p", "by_name.en"):
        assert kept_by(str(project.folder / path), f"{field} >= 0.7") == "a", field
    assert kept_by(str(project.folder / path), "half >= 0.9 AND 0.7 IN scores") == "a"


@pytest.mark.parametrize("key", ["where", "keep_fields", "holdout"])
def test_a_field_that_is_nested_too_deeply_makes_a_bad_row(project, key):
    lines = [f'{{"text": "{n}", "m": ' + '{"k":' * n + "1" + "}" * n + "}\n" for n in (FIELD_NESTING, 600, 1000)]
    source, recipe = {"path": project.write("a.jsonl", "".join(lines))}, {}
    if key == "holdout":
        recipe["holdout"] = {"by": "m"}
    else:
        source[key] = {"where": "m IS NOT NULL", "keep_fields": "m"}[key]
    assert 'line 2 has the field "m" nested deeper than' in project.refusal(BadRowError, source, **recipe)
    data = project.dataset(source | {"on_bad_row": "skip"}, **recipe)
    assert texts(data.train) == [str(FIELD_NESTING)] and len(data.train.documents()) == 1


@pytest.mark.parametrize("options", [{}, {"join_rows": 2}, "remote"], ids=str)
def test_a_file_that_is_emptied_through_nulls_gets_a_warning(project, small_pieces, http, options):
    def rows(count, **fields):
        return [{"text": f"page {n}", "url": "/tag/" * (n % 2), **fields} for n in range(count)]

    files = {"new": rows(4, language="eng"), "old": rows(900), "german": rows(4, language="deu"), "older": rows(1)}
    files["mixed"] = rows(900) + rows(1, language="eng")
    paths = [project.jsonl(f"{name}.jsonl", each) for name, each in files.items()]
    source = (
        {"path": [http.url(f"{name}.jsonl") for name in files]} if options == "remote" else {"path": paths} | options
    )
    for _ in ("built", "cached"):
        [warning] = project.build(source | {"where": "language LIKE 'eng%' AND url NOT LIKE '%/tag/%'"})["warnings"]
        assert '2 file(s) in which "language" is always missing or null: old.jsonl, older.jsonl' in warning
    assert not project.build(source | {"where": "coalesce(language, '') = 'eng'"})["warnings"]
