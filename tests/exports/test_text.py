"""The text exports, as the datasets library and a plain JSON reader see them, against the sources' own rows."""

import json
import re
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import yaml
from huggingface_hub import DatasetCard

from tests.corpus import AWKWARD, prose
from tests.exports.sample import loaded, rows_of
from tests.exports.test_export import contents
from tests.project import Project
from tests.reference import text_hash
from tokenloom import lineage
from tokenloom.errors import TextError, UsageError
from tokenloom.exports import ID_FORMATS, export
from tokenloom.storage.local import LocalFiles

BOTH = pytest.mark.parametrize("format", ["text", "jsonl"])
TEXTS = [*AWKWARD, "42", '{"a": 1}', *prose(200)]


@pytest.fixture(autouse=True)
def _many_shards(monkeypatch):
    monkeypatch.setattr("tokenloom.tracing.exact._BATCH_TOKENS", 2000)
    monkeypatch.setattr("tokenloom.exports.row_files.SHARD_BYTES", 3000)


def lines_of(out):
    """`splitlines` breaks at more characters than a line feed."""
    return [json.loads(line) for path in sorted(out.glob("*/*.jsonl")) for line in path.read_text().splitlines()]


@BOTH
def test_each_split_has_its_documents_in_order_with_their_places(project, tmp_path, format):
    holdout = {"fraction": 0.2, "test_fraction": 0.1}
    data = project.dataset(project.jsonl("a.jsonl", TEXTS), holdout=holdout, order="shuffle", shard_tokens=3000)
    report = export("corpus", tmp_path / "out", format)
    expected = {
        split.name: [
            {
                "text": TEXTS[row],
                "source": "web",
                "file": "a.jsonl",
                "row": row,
                "hash": f"{text_hash(TEXTS[row]):016x}",
            }
            for row in split.documents()["row"].to_pylist()
        ]
        for split in (data.train, data.validation, data.test)
    }
    assert rows_of(tmp_path / "out") == expected
    files = [name for split in report["splits"].values() for name in split["files"]]
    assert sorted(contents(tmp_path / "out")) == sorted([*files, "README.md"]) and len(files) > 5
    if format == "jsonl":
        assert lines_of(tmp_path / "out") == [*expected["test"], *expected["train"], *expected["validation"]]


@pytest.mark.parametrize("repeating", ["on_short", "restart"])
def test_repeats_come_once_and_equal_texts_at_other_places_stay(project, tmp_path, repeating):
    texts = ["twin", *prose(30), "twin"]
    path = project.jsonl("a.jsonl", texts)
    if repeating == "on_short":
        source = {"path": path, "tokens": 7001, "on_short": "repeat", "max_repeats": 9}
        data = project.dataset(source, order="shuffle", shard_tokens=1000)
    else:
        longer = project.jsonl("b.jsonl", prose(100, "b"))
        data = project.dataset(path, longer, order="round_robin", restart_short_sources=True)
    report = export("corpus", tmp_path / "out", "text")["splits"]["train"]
    (rows,) = rows_of(tmp_path / "out").values()  # and no empty split
    assert sorted((row["row"], row["text"]) for row in rows if row["source"] == "web") == list(enumerate(texts))
    assert report["documents"] == len(rows) and report["repeats"] == data.train.num_documents - len(rows) > 32


def test_no_format_of_ids_takes_a_version_with_a_barred_document(project, tmp_path):
    path = project.jsonl("a.jsonl", ["first", "zebra", "last"])
    project.build(path)
    lineage.forget(text="zebra")
    for format in ID_FORMATS:
        with pytest.raises(UsageError, match="corpus@v1 holds a forgotten document"):
            export("corpus", tmp_path / "out", format)
    assert not (tmp_path / "out").exists()

    project.build(path)
    assert export("corpus", tmp_path / "out", "parquet")["splits"]["train"]["documents"] == 2


def test_a_cut_document_comes_whole_and_after_its_edits(project, tmp_path):
    source = {"path": project.jsonl("a.jsonl", ["one cat", "two cats " * 50]), "tokens": 30}
    data = project.dataset(source | {"edit": [{"replace": "cat", "with": "dog"}]})
    assert data.train.documents()["cut"].to_pylist() == [False, True]
    export("corpus", tmp_path / "out", "jsonl")
    assert [row["text"] for row in lines_of(tmp_path / "out")] == ["one dog", "two dogs " * 50]


@BOTH
def test_a_barred_document_is_left_out_and_counted_once(project, tmp_path, format):
    rows = [{"text": text, "title": text.upper()} for text in ["first", "zebra", "last"]]
    repeated = {"tokens": 34, "on_short": "repeat", "max_repeats": 2, "keep_fields": ["title"]}
    project.build({"path": project.jsonl("a.jsonl", rows), **repeated})
    lineage.forget(text="zebra")
    said = project.cli("export", "corpus", tmp_path / "out", "--format", format).out
    assert re.search(r"documents +repeats left out +barred left out.*\ntrain +2 +3 +1 ", said)
    assert [row["text"] for row in rows_of(tmp_path / "out")["train"]] == ["first", "last"]
    readme = (tmp_path / "out/README.md").read_text()
    assert "leaves out 1 document" in readme and "zebra" not in readme.lower()

    lineage.forget(text="first"), lineage.forget(text="last")
    with pytest.raises(UsageError, match="no document to export"):
        export("corpus", tmp_path / "none", format)
    assert contents(tmp_path / "none") == {}


def fields_of(number):
    """Most change their type, or appear, only in the last rows."""
    late = number >= 90
    return {
        "score": number + 0.5 if late else number,
        "mixed": "7" if late else 7,
        "long": 2**60 + number,
        "huge": 2**70 if late else 1,
        "tags": ["a", "b"] if late else [],
        "meta": {"b": [0.5, {"c": None}]} if late else {"a": number},
        "rare": True if late else None,
        "never": None,
        "source": "own",
        "fields.source": "another",
        "prompt": "own prompt",
        "label": number % 2,
        "words": "many",
    }


@pytest.mark.parametrize("format", ["text", "jsonl", "parquet"])
def test_kept_fields_have_one_schema_in_all_files(project, tmp_path, small_pieces, format):
    rows = [{"text": text, **fields_of(number)} for number, text in enumerate(prose(100))]
    kept = {"path": project.jsonl("a.jsonl", rows), "keep_fields": [*fields_of(0)], "quality": ["words > 0"]}
    project.build(kept, project.jsonl("b.jsonl", prose(60, "b")), holdout=0.2)
    export("corpus", tmp_path / "out", format)

    renamed = {"source": "fields.fields.source"}
    renamed |= (
        {"label": "fields.label"} if format == "parquet" else {"prompt": "fields.prompt", "words": "fields.words"}
    )
    found = [row for split in rows_of(tmp_path / "out").values() for row in split]
    assert len(found) == 160
    for row in found:
        fields = fields_of(row["row"])
        fields |= {name: json.dumps(fields[name]) for name in ("mixed", "huge")}
        expected = fields if row["source"] == "web" else dict.fromkeys(fields)
        assert {name: row[renamed.get(name, name)] for name in fields} == expected
        if format != "parquet":
            assert row["words"] == (len(row["text"].split()) if row["source"] == "web" else None)
    schemas = [pq.read_schema(path) for path in (tmp_path / "out").rglob("*.parquet")]
    assert all(schema == schemas[0] for schema in schemas)


def test_json_lines_has_the_same_rows_with_every_measured_signal(project, tmp_path):
    rows = [{"text": text, **fields_of(number)} for number, text in enumerate(prose(100))]
    source = {"path": project.jsonl("a.jsonl", rows), "keep_fields": ["meta", "tags"], "quality": ["words > 3"]}
    measured = project.dataset(source, order="shuffle").train.documents(signals=True)
    export("corpus", tmp_path / "text", "text"), export("corpus", tmp_path / "jsonl", "jsonl")
    lines = lines_of(tmp_path / "jsonl")
    assert lines == rows_of(tmp_path / "text")["train"]
    signals = measured.column_names[measured.column_names.index("tags") + 1 :]
    assert len(signals) > 1
    assert [{name: line[name] for name in signals} for line in lines] == measured.select(signals).to_pylist()


def test_the_readme_has_the_front_matter_the_card_and_the_recipe_and_quotes_nothing_dropped(project, tmp_path):
    texts = [f"kept number {number} of many words" for number in range(1200)]
    source = {"path": project.jsonl("a.jsonl", ["zebra crossing", *texts]), "quality": ["words > 2"]}
    data = project.dataset(source, seed=17)
    assert "zebra" in json.dumps(lineage.card("corpus"))
    export("corpus", tmp_path / "out", "text")

    card = DatasetCard.load(tmp_path / "out/README.md")
    assert (card.data.pretty_name, card.data.size_categories) == ("corpus", ["1K<n<10K"])
    files = [{"split": "train", "path": ["text/train-*.parquet"]}]
    assert [(each["config_name"], each["data_files"]) for each in card.data.configs] == [("default", files)]
    assert data.fingerprint in card.text and "## Mixture" in card.text and "words" in card.text.split("## Signals")[1]
    assert "zebra" not in card.content
    recipe = yaml.safe_load(card.text.split("```yaml")[1].split("```")[0])
    assert recipe["seed"] == 17 and recipe["sources"] == [{"name": "web", **source, "path": [".../a.jsonl"]}]


def test_a_new_export_to_the_same_folder_is_not_served_from_the_readers_cache(project, tmp_path):
    for text in ("old", "new"):
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        project.build(project.jsonl("a.jsonl", [text]))
        export("corpus", tmp_path / "out", "text")
        assert rows_of(tmp_path / "out")["train"][0]["text"] == text


def test_a_folder_that_lost_a_shard_does_not_load(project, tmp_path):
    project.build(project.jsonl("a.jsonl", TEXTS))
    export("corpus", tmp_path / "out", "text")
    (tmp_path / "out/text/train-00001.parquet").unlink()
    with pytest.raises(Exception, match="num_examples"):
        loaded(tmp_path / "out")


@BOTH
def test_what_a_kill_would_leave_does_not_load(project, tmp_path, monkeypatch, format):
    project.build(project.jsonl("a.jsonl", prose(90)), holdout=0.2)
    out, moments, move = tmp_path / "out", [], LocalFiles._move

    def watched(files, *arguments, **options):
        if files.root == out:
            moments.append({name: held for name, held in contents(out).items() if not name.startswith("scratch")})
        move(files, *arguments, **options)

    monkeypatch.setattr(LocalFiles, "_move", watched)
    export("corpus", out, format)
    assert len(moments) > 6
    for number, moment in enumerate(moments[2:]):
        left = Project(tmp_path / str(number))
        for name, held in moment.items():
            left.write(name, held)
        assert "UNFINISHED" in moment
        with pytest.raises(Exception):  # noqa: B017, since each reader has an error of its own
            loaded(left.folder)


@BOTH
def test_a_full_disk_is_named_and_leaves_nothing(project, tmp_path, format):
    project.build(project.jsonl("a.jsonl", prose(400)))
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))"
    code = f"{limit}; from tokenloom.cli import main; main(['export', 'corpus', 'out', '--format', '{format}'])"
    outcome = project.python("-B", "-c", code)
    assert outcome.code and "cannot write text/train-00000" in outcome.err and "Traceback" not in outcome.err
    assert list((project.folder / "out").iterdir()) == []


def test_with_no_exact_text_it_fails_and_leaves_nothing(project, tmp_path):
    path = project.jsonl("a.jsonl", [*prose(200), "Upper Case"])
    project.build(path, tokenizer={"name": "bert-base-uncased", "eos": "[SEP]"})
    export("corpus", tmp_path / "with-file", "jsonl")
    assert lines_of(tmp_path / "with-file")[-1]["text"] == "Upper Case"
    project.jsonl("a.jsonl", [*prose(200), "Other text"])
    with pytest.raises(TextError, match="no exact text"):
        export("corpus", tmp_path / "out", "jsonl")
    assert list((tmp_path / "out").iterdir()) == []


def test_rows_of_ids_are_decoded_with_a_warning_and_their_labels_do_not_vanish_unasked(project, tmp_path):
    path = project.jsonl("a.jsonl", [{"ids": [*b"hi you"], "labels": [0, 0, 0, 1, 1, 1]}])
    project.build({"path": path, "ids_field": "ids", "labels_field": "labels"})
    with pytest.raises(UsageError, match="--drop-masks"):
        export("corpus", tmp_path / "out", "jsonl")
    with pytest.warns(UserWarning, match="1 document came as ids"):
        export("corpus", tmp_path / "out", "jsonl", drop_masks=True)
    assert [row["text"] for row in lines_of(tmp_path / "out")] == ["hi you"]


@pytest.mark.parametrize(("store", "ref"), [("format-1", "fresh"), ("format-2", "clean")])
def test_a_version_in_an_older_store_exports(project, tmp_path, store, ref):
    shutil.copytree(Path(__file__).parents[1] / "storage" / store / "store", project.store)
    export(ref, tmp_path / "out", "text")
    whole = [row["hash"] for row in project.load(ref).train.documents().to_pylist()]
    assert [text_hash(row["text"]) for row in rows_of(tmp_path / "out")["train"]] == whole


def test_signals_that_gc_freed_with_a_forgotten_document_are_null_with_a_warning(project, tmp_path):
    project.build({"path": project.jsonl("a.jsonl", ["first one", "zebra"]), "quality": ["words > 0"]})
    lineage.forget(text="zebra")
    assert project.cli("gc", "--delete").code == 0
    with pytest.warns(UserWarning, match="gc freed"):
        export("corpus", tmp_path / "out", "jsonl")
    assert [(row["text"], row.get("words")) for row in lines_of(tmp_path / "out")] == [("first one", None)]


def test_exporting_ids_imports_no_tokenizer_or_reader_of_sources(project, tmp_path):
    project.build({"path": project.jsonl("a.jsonl", [{"text": "a", "id": 1}]), "keep_fields": ["id"]})
    code = "import sys, tokenloom.exports as e; e.export('corpus', 'out', 'parquet'); print(*sys.modules)"
    modules = project.python("-c", code).out.split()
    assert "tokenloom.exports.formats" in modules
    assert not {"tokenloom.sources", "tokenloom.tokenizing", "tokenizers"} & set(modules)
