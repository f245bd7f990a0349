"""Each format, parsed from its published layout, against the dataset's own tokens and documents."""

import csv
import gzip
import struct
import uuid
from types import SimpleNamespace

import fsspec
import numpy as np
import pyarrow.parquet as pq
import pytest
from aiobotocore.awsrequest import AioAWSResponse
from aiobotocore.httpsession import AIOHTTPSession

import tokenloom
from tests.chats import chat_source, chats, with_template
from tests.exports.sample import awkward, ids_by_document
from tests.project import Project
from tokenloom.dataset import contents_of, span_of
from tokenloom.errors import DamagedError, StoreError, UsageError
from tokenloom.exports import FORMATS, ID_FORMATS, export
from tokenloom.exports.destination import Destination
from tokenloom.storage.local import LocalFiles

TOKENIZER = ["tokenizer/tokenizer.json", "tokenizer/tokenizer_config.json"]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    projects = {kind: Project(tmp_path_factory.mktemp(kind)) for kind in ("narrow", "wide", "no_validation")}
    options = {"narrow": {}, "wide": {"wide": True}, "no_validation": {"holdout": 0}}
    return {kind: (awkward(project, **options[kind]), project.store) for kind, project in projects.items()}


@pytest.fixture(autouse=True)
def _small_chunks(monkeypatch):
    monkeypatch.setattr("tokenloom.exports.reading.CHUNK_TOKENS", 190)
    monkeypatch.setattr("tokenloom.exports.formats.CHUNK_DOCUMENTS", 7)


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def short(split):
    return {"train": "train", "validation": "val"}[split.name]


def ends(split):
    return np.cumsum(split.documents()["length"].to_pylist()).tolist()


def read_nanogpt(out, split):
    return np.fromfile(out / f"{short(split)}.bin", "<u2")


def read_llmc(out, split):
    parts = []
    for path in sorted(out.glob(f"{short(split)}*.bin")):
        magic, version, count, *rest = np.fromfile(path, "<i4", 256).tolist()
        parts.append(np.fromfile(path, {(20240520, 1): "<u2", (20240801, 7): "<u4"}[magic, version], offset=1024))
        assert count == len(parts[-1]) and not any(rest)
    return np.concatenate(parts)


def read_megatron(out, split):
    index, count = (out / f"{split.name}.idx").read_bytes(), split.num_documents
    dtype = np.dtype({8: "<u2", 4: "<i4"}[index[17]])
    assert index[:17] == b"MMIDIDX\0\0\1\0\0\0\0\0\0\0"
    offsets = [start * dtype.itemsize for start in [0, *ends(split)[:-1]]]
    expected = (count, count + 1, *split.documents()["length"].to_pylist(), *offsets, *range(count + 1))
    assert struct.unpack(f"<2Q{count}i{2 * count + 1}q", index[18:]) == expected
    return np.fromfile(out / f"{split.name}.bin", dtype)


def read_datatrove(out, split):
    path = out / split.name / f"{split.name}.ds"
    tokenizer, count, _ = path.with_suffix(".ds.metadata").read_text().splitlines()
    assert int(count) == split.num_tokens and np.fromfile(f"{path}.index", "<u8").tolist() == ends(split)
    return np.fromfile(path, f"<u{tokenizer.split('|')[1]}")


def read_olmo(out, split):
    with gzip.open(out / f"{split.name}.csv.gz", "rt") as file:
        assert list(csv.reader(file)) == [
            [str(d["start"]), str(end), f"{d['hash']:016x}", d["file"].replace("\n", "\\n"), str(d["row"] + 1)]
            for d, end in zip(split.documents().to_pylist(), ends(split), strict=True)
        ]
    return np.fromfile(out / f"{split.name}.npy", split.dtype)


def read_pt(out, split):
    import torch

    tensor = torch.load(out / f"{split.name}.pt", weights_only=True)
    assert tensor.dtype == torch.int64
    return tensor


def read_parquet(out, split):
    table = pq.read_table(out / f"{split.name}.parquet")
    names = ["source", "file", "row", "hash", "cut"]
    assert table.select(names).to_pylist() == split.documents().select(names).to_pylist()
    assert table["input_ids"].to_pylist() == ids_by_document(split)
    return np.concatenate(table["input_ids"].to_pylist())


READERS = {name: globals()[f"read_{name}"] for name in ID_FORMATS}
CASES = [
    (f, kind) for f in ID_FORMATS for kind in ("narrow", "wide", "no_validation") if (f, kind) != ("nanogpt", "wide")
]


@pytest.mark.filterwarnings("ignore:.*only uint16")
@pytest.mark.parametrize(("format", "kind"), CASES)
def test_an_export_holds_the_tokens_and_documents(built, tmp_path, format, kind):
    (data, store), out = built[kind], tmp_path / "out"
    splits = export("corpus", out, format, store=store)["splits"]
    for split in (data.train,) if kind == "no_validation" else (data.train, data.validation):
        assert READERS[format](out, split).tolist() == split.tokens().tolist()
    assert bool(splits["validation"]["files"]) == (kind != "no_validation")
    assert sorted(contents(out)) == sorted(splits["train"]["files"] + splits["validation"]["files"] + TOKENIZER)
    assert not (out / "scratch").exists()


@pytest.mark.parametrize("kind", ["narrow", "no_validation"])
def test_datasets_loads_the_parquet_folder(built, tmp_path, kind):
    import datasets

    data, store = built[kind]
    export("corpus", tmp_path / "out", "parquet", store=store)
    loaded = datasets.load_dataset(str(tmp_path / "out"), cache_dir=str(tmp_path / "datasets"))
    assert {name: list(split["input_ids"]) for name, split in loaded.items()} == {
        split.name: ids_by_document(split) for split in (data.train, data.validation) if split.num_tokens
    }


def test_llmc_spreads_a_split_too_long_for_one_header(built, tmp_path, monkeypatch):
    monkeypatch.setattr("tokenloom.exports.formats.LLMC_FILE_TOKENS", 1000)
    (data, store), out = built["narrow"], tmp_path / "out"
    export("corpus", out, "llmc", store=store)
    assert read_llmc(out, data.train).tolist() == data.train.tokens().tolist()
    assert all(500 < np.fromfile(path, "<i4", 3)[2] <= 1000 for path in out.glob("train_*.bin"))


@pytest.mark.parametrize(("format", "hint"), [("nanogpt", "70,000"), ("megatron", "up to 200"), ("parquet", "up to")])
def test_what_a_format_cannot_hold_is_refused_before_writing(built, tmp_path, monkeypatch, format, hint):
    monkeypatch.setattr("tokenloom.exports.reading.INT32_MAX", 200)
    with pytest.raises(UsageError, match=hint):
        export("corpus", tmp_path / "out", format, store=built["wide"][1])
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("format", FORMATS)
def test_a_damaged_shard_leaves_nothing(project, tmp_path, format):
    shard = project.store / span_of(awkward(project).train).shards.all[4].ids.path
    shard.write_bytes(shard.read_bytes()[::-1])
    with pytest.raises(DamagedError, match=shard.name):
        export("corpus", tmp_path / "out", format)
    assert list((tmp_path / "out").iterdir()) == []


@pytest.mark.parametrize("format", ID_FORMATS)
def test_at_no_moment_does_a_part_look_whole(built, tmp_path, monkeypatch, format):
    """What a kill would leave is what lies in the folder between two changes to it."""
    monkeypatch.setattr("tokenloom.exports.formats.LLMC_FILE_TOKENS", 1000)
    (data, store), out, moments, move = built["narrow"], tmp_path / "out", [], LocalFiles._move

    def watched(files, *arguments, **options):
        if files.root == out:
            moments.append(contents(out))
        move(files, *arguments, **options)

    monkeypatch.setattr(LocalFiles, "_move", watched)
    export("corpus", out, format, store=store)
    entry = {"datatrove": "train/train.ds", "olmo": "train.npy", "megatron": "train.idx", "nanogpt": "train.bin"}
    assert len(moments) > 2
    for number, moment in enumerate(moments[1:]):
        assert "UNFINISHED" in moment and entry.get(format) not in moment
        left = Project(tmp_path / str(number))
        for name, held in moment.items():
            left.write(name, held)
        with pytest.raises((OSError, ValueError, KeyError)):
            READERS[format](left.folder, data.train)


@pytest.mark.parametrize("format", ["datatrove", "parquet", "text", "jsonl"])
def test_a_failure_among_the_last_steps_takes_the_rest_back(built, tmp_path, monkeypatch, format):
    adopt, out, store = LocalFiles.adopt, tmp_path / "out", built["narrow"][1]

    def failing(files, scratch, name):
        if name.endswith(("train.ds", "train.parquet", "README.md")):
            raise StoreError("no space left")
        adopt(files, scratch, name)

    with monkeypatch.context() as patch, pytest.raises(StoreError):
        patch.setattr(LocalFiles, "adopt", failing)
        export("corpus", out, format, store=store)
    assert list(out.iterdir()) == []
    assert export("corpus", out, format, store=store)["splits"]["train"]["files"]


def test_a_place_in_use_is_refused_and_untouched(built, project, tmp_path):
    file = project.write("notes.txt", "mine")
    with Destination(str(tmp_path / "busy")):
        for out in (file, project.folder, tmp_path / "busy"):
            with pytest.raises(UsageError, match="not an empty folder"):
                export("corpus", out, "nanogpt", store=built["narrow"][1])
    assert contents(project.folder) == {"notes.txt": b"mine"}


@pytest.mark.parametrize("scheme", ["memory", pytest.param("s3", marks=pytest.mark.slow)])
def test_a_url_gets_the_same_bytes_as_a_folder(built, tmp_path, request, scheme):
    root = request.getfixturevalue("s3").url if scheme == "s3" else f"memory://{uuid.uuid4().hex}"
    store = built["narrow"][1]
    for format in FORMATS if scheme == "memory" else ("datatrove", "parquet", "text"):
        for out in (tmp_path / format, f"{root}/{format}"):
            export("corpus", out, format, store=store)
        here = f"{tmp_path / format}/".encode()  # a folder's .metadata names its tokenizer by the full path
        expected = {name: held.replace(here, b"") for name, held in contents(tmp_path / format).items()}
        assert dict(fsspec.get_mapper(f"{root}/{format}")) == expected
        with pytest.raises(UsageError, match="not an empty folder"):
            export("corpus", f"{root}/{format}", format, store=store)


def test_the_command_reports_and_refuses(built, project, tmp_path):
    data, store = built["no_validation"]

    def run(out, *options):
        return project.cli("export", "corpus", tmp_path / out, "--store", store, "--format", *options)

    report = run("a", "nanogpt", "--json").json()
    assert (report["fingerprint"], report["splits"]["train"]["files"]) == (data.fingerprint, ["train.bin"])
    assert "the split is empty" in run("b", "olmo").out
    wrong = run("c", "tfrecord")
    assert wrong.code == 2 and ", ".join(FORMATS) in wrong.err


def test_llmc_is_not_offered_for_ids_that_its_c_loader_refuses(built, tmp_path):
    with pytest.raises(UsageError, match="such as datatrove or olmo"):
        export("corpus", tmp_path / "out", "nanogpt", store=built["wide"][1])
    with pytest.warns(UserWarning, match="C loader takes only uint16"):
        export("corpus", tmp_path / "out", "llmc", store=built["wide"][1])


def named_tokenizer(store, out):
    export("corpus", out, "datatrove", store=store)
    (name,) = {path.read_text().split("|")[0] for path in out.glob("*/*.metadata")}
    return name


@pytest.mark.parametrize(
    ("name", "revision", "expected"),
    [("r50k_base", None, "gpt2"), ("org/model", "c0ffee", "org/model"), ("org/model@old", "c0ffee", None)],
)
def test_datatrove_names_a_hub_tokenizer_unless_it_is_pinned(built, tmp_path, monkeypatch, name, revision, expected):
    data = tokenloom.load("corpus", built["wide"][1])
    contents_of(data).tokenizer.update(name=name, revision=revision)
    monkeypatch.setattr("tokenloom.exports.run.load", lambda *_, **__: data)
    assert named_tokenizer(None, tmp_path / "out") == (expected or str(tmp_path / "out/tokenizer"))


def test_datatrove_names_a_copy_whatever_the_folder_is_called(built, tmp_path):
    assert named_tokenizer(built["narrow"][1], tmp_path / "a|b") == "tokenizer"


@pytest.mark.parametrize("name", ["UNFINISHED", "train.bin"])
@pytest.mark.slow
def test_a_write_that_s3_answers_with_409_is_tried_again(built, s3, monkeypatch, name):
    (data, store), conflicts, send = built["narrow"], [], AIOHTTPSession.send

    async def conflicting(session, request):
        if request.method == "PUT" and request.url.endswith(name) and len(conflicts) < 2:
            conflicts.append(request.url)
            answer = AioAWSResponse(request.url, 409, {}, SimpleNamespace(raw_headers=()))
            answer._content = b"<Error><Code>ConditionalRequestConflict</Code><Message>Try again</Message></Error>"
            return answer
        return await send(session, request)

    monkeypatch.setattr(AIOHTTPSession, "send", conflicting)
    monkeypatch.setattr("tokenloom.waiting.WAITS", [0] * 3)
    export("corpus", f"{s3.url}/out", "nanogpt", store=store)
    assert len(conflicts) == 2 and s3.keys() == [f"out/{name}" for name in (*TOKENIZER, "train.bin", "val.bin")]
    assert s3.get("out/train.bin") == data.train.tokens().tobytes()


def test_masks_in_one_split_alone_are_not_lost(project):
    held_out = chat_source(project, chats(3), validation_only=True)
    data = project.dataset(project.jsonl("web.jsonl", ["one", "two"]), held_out, **with_template(project))
    assert "--drop-masks" in project.cli("export", "corpus", project.folder / "nano", "--format", "nanogpt").err
    export("corpus", project.folder / "out", "parquet")
    for split in (data.train, data.validation):
        rows = pq.read_table(project.folder / "out" / f"{split.name}.parquet")["labels"].to_pylist()
        assert [label != -100 for row in rows for label in row] == split.mask().tolist()
