"""Files as Spark, Git LFS, pandas and Common Crawl write them."""

import gzip
import io
import json
import lzma
import tempfile

import fsspec
import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st
from warcio.warcwriter import WARCWriter

from tests.project import Project
from tests.reference import texts
from tests.sources.forms import parquet_bytes, records, tar_bytes, zip_bytes
from tokenloom import stream
from tokenloom.errors import RecipeError, SourceError


def suggested(project, path):
    """The source that `init` writes."""
    recipe = project.folder / "recipe.yaml"
    project.cli("init", path, "-o", recipe, "--tokenizer", "bytes", "--json").json()
    (source,) = yaml.safe_load(recipe.read_text())["sources"]
    return source


@pytest.fixture(params=["local", "remote"])
def put(request, project, tmp_path):
    """Writes files, and gives the path or URL of their folder."""
    root = str(project.folder / "data") if request.param == "local" else f"memory://{tmp_path.name}/data"

    def write(files):
        for name, data in files.items():
            with fsspec.open(f"{root}/{name}", "wb") as file:
                file.write(data)
        return root

    yield write
    system, path = fsspec.url_to_fs(root)
    system.rm(path, recursive=True)


@pytest.mark.parametrize("pattern", ["", "/*", "/**/*.parquet"])
def test_a_jobs_bookkeeping_is_never_data(project, put, pattern):
    part = parquet_bytes(records(["one", "two"]))
    leftovers = ["_temporary/0/attempt_1/part-0.parquet", ".spark-staging-1/part-0.parquet", "_tmp.part-0.parquet"]
    marks = ["_SUCCESS", "_metadata", "_common_metadata", "_committed_12", ".part-0.parquet.crc", "_spark_metadata/0"]
    root = put(dict.fromkeys(["part-0.parquet", *leftovers], part) | dict.fromkeys(marks, b"{}"))
    assert texts(project.dataset({"path": root + pattern, "format": "parquet"}).train) == ["one", "two"]


def test_other_names_with_an_underscore_are_data(project):
    project.write("data/_posts/_index.md", "a post")
    assert texts(project.dataset("data").train) == ["a post"]


def test_a_delta_table_is_read_until_it_has_replaced_a_file(project, put):
    root = put(
        {"part-0.parquet": parquet_bytes(records(["old"])), "_delta_log/0.json": b'{"add":{"path":"part-0.parquet"}}\n'}
    )
    assert texts(project.dataset(root).train) == ["old"]
    log = b'{"remove":{"path":"part-0.parquet"}}\n{"add":{"path":"part-1.parquet"}}\n'
    put({"part-1.parquet": parquet_bytes(records(["new"])), "_delta_log/1.json": log})
    for path in (root, f"{root}/*", f"{root}/*.parquet", f"{root}/**/*.parquet"):
        assert "Delta table" in project.refusal(SourceError, path)
    system, path = fsspec.url_to_fs(root)
    system.rm(f"{path}/part-0.parquet")  # as VACUUM does
    assert texts(project.dataset(root).train) == ["new"]


@pytest.mark.parametrize("options", [{}, {"format": "text"}], ids=str)
@pytest.mark.parametrize("path", ["", "/*.xz", "/subset00-1_data.xz"])
def test_a_tar_is_known_by_its_content(project, put, path, options):
    root = put({"subset00-1_data.xz": lzma.compress(tar_bytes({"0-a.txt": b"one", "1-b.txt": b"two"}))})
    if "://" in root and not path and not options:  # a remote folder's files are chosen by their names alone
        assert "set format" in project.refusal(SourceError, root)
        options = {"format": "tar"}
    assert texts(project.dataset({"path": root + path} | options).train) == ["one", "two"]


@pytest.mark.parametrize("options", [{}, {"format": "text"}], ids=str)
def test_such_a_tar_within_a_tar_is_refused(project, options):
    inner = lzma.compress(tar_bytes({"0-a.txt": b"one"}))
    path = project.write("subset00.tar", tar_bytes({"openwebtext/subset00-1_data.xz": inner}))
    assert "unpack the outer" in project.refusal(SourceError, {"path": path} | options)


POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"4d" * 32 + b"\nsize 12345\n"


@pytest.mark.parametrize("name", ["a.txt", "a.jsonl", "a.jsonl.gz", "a.csv", "a.parquet", "a.tar", "a.zip", "a"])
def test_a_git_lfs_pointer_is_named(project, put, name):
    source = {"path": f"{put({name: POINTER})}/{name}", "on_bad_row": "skip"}
    assert f"{name} is a Git LFS pointer" in project.refusal(SourceError, source)


@pytest.mark.parametrize("member", ["a.txt", "a.jsonl.gz", "a.parquet"])
def test_a_git_lfs_pointer_in_an_archive_is_named(project, member):
    path = project.write("main.zip", zip_bytes({member: POINTER}))
    assert f"main.zip::{member} is a Git LFS pointer" in project.refusal(SourceError, path)


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.tar"])
@pytest.mark.parametrize("number", [2**64 + 1, -(2**63) - 1, 2**63 - 1, 10**40])
def test_a_long_integer_keeps_its_digits(project, name, number):
    row = b'{"n":%d}' % number
    path = project.write(name, {"a.jsonl": row, "a.json": b"[%s]" % row, "a.tar": tar_bytes({"0.json": row})}[name])
    project.write("digits.py", "def of(row):\n    return f\"{row['n']}\"\n")
    for option in ({"template": "{n}"}, {"transform": "digits:of"}):
        assert texts(project.dataset({"path": path} | option).train) == [str(number)]


WRAPPED = {"version": [1, {"data": 2}], "data": records(["a", "b"]), "after": "c"}


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(("value", "field"), [(WRAPPED, "data"), ({"result": WRAPPED}, "result.data")])
def test_rows_within_an_object_are_suggested_and_read(project, value, field, indent):
    path = project.write("a.json", json.dumps(value, indent=indent))
    assert f"records_field: {field}" in project.refusal(SourceError, path)
    source = suggested(project, path)
    assert source["records_field"] == field
    assert texts(project.dataset(source).train) == ["a", "b"]


def test_a_comment_above_the_object_is_not_blamed_on_records_field(project):
    source = {"path": project.write("a.json", f"// exported\n{json.dumps(WRAPPED)}"), "records_field": "data"}
    assert "line 1 is not a JSON object: it starts with '/'" in project.refusal(SourceError, source)


def test_each_line_may_wrap_rows_and_none_may_lack_them(project):
    source = {"path": project.jsonl("a.jsonl", [WRAPPED, {"data": []}, {"data": ["c"]}]), "records_field": "data"}
    assert texts(project.dataset(source | {"skip_docs": 1}).train) == ["b", "c"]
    project.jsonl("a.jsonl", [WRAPPED, {"rows": ["c"]}])
    assert 'line 2 starts a value with no list "data"; its fields are: rows' in project.refusal(SourceError, source)


@pytest.mark.parametrize("text", ['he said "hi" twice', 'two\nlines, "quoted"'])
def test_sparks_escapes_are_suggested_and_read(project, text):
    path = project.write("a.csv", spark_csv([["id", "text"], ["1", text], ["2", "C:\\plain"]]))
    assert "escape: '\\'" in project.refusal(SourceError, path)
    source = suggested(project, path)
    assert source["escape"] == "\\"
    assert texts(project.dataset(source).train) == [text, "C:\\plain"]


def spark_csv(rows):
    """Spark quotes only the cells that need it, and escapes only within quotes."""

    def cell(text):
        escaped = text.replace("\\", "\\\\").replace('"', '\\"')
        return f'"{escaped}"' if set(text) & set('",\n') else text

    return "".join(",".join(map(cell, row)) + "\n" for row in rows)


CELLS = st.text('a\\",\n ', max_size=6)


@given(st.lists(st.tuples(CELLS, CELLS.filter(str.strip)), min_size=1, max_size=4))
@example([("ends a line\n", "C:\\\\share"), ("\n", '"')])
def test_whatever_spark_writes_reads_back(rows):
    with tempfile.TemporaryDirectory() as folder:
        path = Project(folder).write("a.csv", spark_csv([("id", "text"), *rows]))
        read = stream.rows(path, escape="\\", template="{id}|{text}")
        assert [row["text"] for row in read] == ["|".join(row) for row in rows]


@pytest.mark.parametrize(("name", "option"), [("a.jsonl", {"escape": "\\"}), ("a.csv", {"records_field": "data"})])
def test_these_options_are_refused_where_they_do_nothing(project, name, option):
    assert "does nothing" in project.refusal(RecipeError, {"path": project.write(name, "text\n")} | option)


PAGES = [("https://example.org/a", "eng", "One page.\r\n\r\nWARC/1.0\n"), ("https://example.org/é", "fra,eng", "Déjà")]


def wet_bytes(*, packed):
    out = io.BytesIO()
    writer = WARCWriter(out, gzip=packed)
    writer.write_record(writer.create_warcinfo_record("a.warc.wet.gz", {"software": "a crawler"}))
    for url, language, text in PAGES:
        headers = {"WARC-Identified-Content-Language": language, "Content-Type": "text/plain"}
        page = io.BytesIO(text.encode())
        writer.write_record(writer.create_warc_record(url, "conversion", page, warc_headers_dict=headers))
    return out.getvalue()


@pytest.mark.parametrize("name", ["a.warc.wet.gz", "a.warc.wet"])
def test_a_wet_file_gives_each_page_with_its_url_and_language(project, put, name):
    root = put({name: wet_bytes(packed=name.endswith(".gz"))})
    assert texts(project.dataset(suggested(project, root)).train) == [text for _, _, text in PAGES]
    source = {"path": root, "template": "{url} {language} {text}"}
    assert texts(project.dataset(source).train) == [" ".join(page) for page in PAGES]


def test_a_wet_file_that_is_cut_within_a_record_is_refused(project):
    data = wet_bytes(packed=False)
    last = data.rindex(b"WARC/1.0\r\n")
    for cut in range(len(data) - 5, last, -13):
        with pytest.raises(SourceError, match="cut short"):
            list(stream.rows(project.write("a.wet", data[:cut])))


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: gzip.compress(data)[:-30],
        lambda data: data.replace(b"Content-Length: 22", b"Content-Length: 4"),
        lambda data: data.replace(b"Content-Length: 22", b"Content-Length: 99"),
        lambda data: data.replace(b"Content-Length: 22\r\n", b""),
    ],
    ids=["cut", "shorter", "longer", "no length"],
)
def test_a_damaged_wet_file_cannot_be_skipped(project, damage):
    source = {"path": project.write("a.wet", damage(wet_bytes(packed=False))), "on_bad_row": "skip"}
    assert "cut short or damaged" in project.refusal(SourceError, source)


@pytest.mark.parametrize("form", ["jsonl", "parquet"])
def test_a_number_in_a_field_name_takes_a_lists_item(project, form):
    rows = [{"instances": [{"output": text} for text in outputs]} for outputs in (["a", "b"], [], ["c"])]
    path = getattr(project, form)(f"a.{form}", rows)
    report = project.build({"path": path, "text_field": "instances.0.output"})
    assert (texts(project.load().train), report["sources"][0]["dropped"]) == (["a", "c"], {"blank": 0, "missing": 1})


def test_nan_is_null(project):
    path = project.write("a.jsonl", '{"title": "a", "text": NaN}\n{"title": NaN, "text": "b"}\n')
    report = project.build(path)
    assert (texts(project.load().train), report["sources"][0]["dropped"]) == (["b"], {"blank": 0, "null": 1})
    assert texts(project.dataset({"path": path, "template": "{title}:{text}"}).train) == ["a:", ":b"]
