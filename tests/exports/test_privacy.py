"""A text export names no local folder, private host or credential, in any of its files."""

import getpass
import json
import socket
import zipfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.chats import chat_source, chats, with_template
from tests.corpus import prose
from tests.exports.sample import rows_of
from tests.project import Project, jsonl_bytes
from tokenloom.dataset import contents_of
from tokenloom.exports import export
from tokenloom.exports.privacy import Privacy, public_place
from tokenloom.redaction import redact

TOKEN = "hf_" + "k" * 30


def everything_in(out):
    """Parquet is compressed, so its rows and metadata are spelt out."""
    found = []
    for path in filter(Path.is_file, out.rglob("*")):
        found.append(str(path.relative_to(out)))
        if path.suffix == ".parquet":
            found += [json.dumps(pq.read_table(path).to_pylist()), str(pq.read_metadata(path).metadata)]
        else:
            found.append(path.read_text())
    return "\n".join(found)


@pytest.mark.parametrize("format", ["text", "jsonl"])
def test_no_file_has_a_local_path_or_a_credential(project, http, tmp_path, monkeypatch, format):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    earlier = Project(tmp_path / "zz-elsewhere")
    earlier.dataset(earlier.jsonl("old.jsonl", prose(3, "old"))).save_tokenizer(project.folder / "zz-tokenizers/mine")
    fields = {
        "path": "/corp/zz-nfs/page.html",
        "url": "https://zz-user:zz-password@example.org/a?id=5&X-Amz-Signature=zz-signature",
        "meta": {"notes": [f"read from {project.folder}/zz-raw/b.txt", TOKEN]},
    }
    local = project.jsonl("zz-data/a.jsonl", [{"text": text, **fields} for text in prose(40)])
    project.write("zz-data/bad.jsonl", '{"text": "fine"}\n{not json\n')
    project.jsonl("served.jsonl", prose(5, "served"))
    examples = project.jsonl("zz-examples/good.jsonl", prose(60, "good"))
    tokenizer = with_template(project, name=str(project.folder / "zz-tokenizers/mine"))
    project.build(
        {"path": local, "keep_fields": [*fields], "scores": {"mine": {"like": [examples]}}},
        {"path": "zz-data/ba*.jsonl", "on_bad_row": "skip"},
        http.url("served.jsonl").replace("://", "://zz-user:zz-password@") + "?zz-key=zz-signature",
        {"path": str(tmp_path / "zz-gone/x.jsonl"), "tokens": 50, "fallback": "spare", "on_error": "skip"},
        chat_source(project, chats(2)),
        reserves=[{"name": "spare", "path": "file://" + project.jsonl("zz-spare/s.jsonl", prose(9, "spare"))}],
        decontaminate=[{"name": "quiz", "path": project.jsonl("zz-evals/quiz.jsonl", ["a b c d e f g"])}],
        fresh_from=[f"{earlier.store}/corpus@v1"],
        **tokenizer,
    )
    with pytest.warns(UserWarning, match='taken out of 40 values of "'):
        export("corpus", tmp_path / "out", format)

    written = everything_in(tmp_path / "out")
    secrets = ["zz-", tmp_path.name, str(tmp_path.parent), "127.0.0.1", TOKEN, f"/{getpass.getuser()}"]
    assert [each for each in secrets if each in written] == []
    assert socket.gethostname() not in written.split()
    rows = rows_of(tmp_path / "out")["train"]
    assert {row["file"] for row in rows} == {"a.jsonl", "bad.jsonl", "served.jsonl", "s.jsonl", "chats.jsonl"}
    assert [rows[0][name] for name in fields] == [
        ".../page.html",
        "https://example.org/a?id=5&X-Amz-Signature=***",
        {"notes": ["read from .../b.txt", "***"]},
    ]


def test_a_child_hides_the_folders_that_its_parent_read_from(project, monkeypatch):
    monkeypatch.setattr("tokenloom.exports.privacy._LOCAL_TOPS", ())
    path = str(project.folder / "a.jsonl")
    project.jsonl("a.jsonl", [{"text": "a", "note": f"read from {path}"}])
    project.build({"path": path, "keep_fields": ["note"]})
    project.build({"path": "tokenloom://corpus@v1", "keep_fields": ["note"]}, name="child")
    child = contents_of(project.load("child"))
    # As for a colleague, whose own folder and store lie elsewhere.
    monkeypatch.setitem(child.artifact.params["recipe"], "folder", "/elsewhere")
    monkeypatch.setattr(type(child.store.files), "describe", lambda *_: "/elsewhere/store")
    assert Privacy(child).value(f"read from {path}", "note") == "read from .../a.jsonl"


def test_a_file_is_named_below_its_source_and_no_two_become_one(project, tmp_path):
    for name in ("repo/src/a.txt", "repo/b.txt", "one/part.txt", "two/part.txt", "years/2030/x.txt"):
        project.write(name, name)
    project.build("repo", {"path": ["one", "two"]}, "years/*/x.txt")
    export("corpus", tmp_path / "out", "text")
    assert {row["text"]: row["file"] for row in rows_of(tmp_path / "out")["train"]} == {
        "repo/b.txt": "b.txt",
        "repo/src/a.txt": "src/a.txt",
        "one/part.txt": "part.txt (1)",
        "two/part.txt": "part.txt (2)",
        "years/2030/x.txt": "2030/x.txt",
    }


def test_an_archives_member_keeps_its_path_unless_that_is_a_users(project, tmp_path):
    with zipfile.ZipFile(project.folder / "a.zip", "w") as archive:
        for name in ("docs/a.jsonl", "home/me/b.jsonl"):
            archive.writestr(name, jsonl_bytes([name]))
    project.build("a.zip")
    export("corpus", tmp_path / "out", "text")
    assert [row["file"] for row in rows_of(tmp_path / "out")["train"]] == ["a.zip::docs/a.jsonl", "a.zip::.../b.jsonl"]


@pytest.mark.parametrize(
    ("place", "public"),
    [
        ("hf://datasets/org/name@abc/data/*.parquet", "hf://datasets/org/name@abc/data/*.parquet"),
        ("https://me:pw@example.org/a.jsonl?sig=1#x", "https://example.org/a.jsonl"),
        ("s3://key:se/cret@bucket/a/*.jsonl", "s3://bucket/a/*.jsonl"),
        ("http://10.0.0.7:8000/me/a.jsonl", ".../a.jsonl"),
        ("http://[::1]:8000/me/a.jsonl", ".../a.jsonl"),
        ("https://nas.corp/me/a.jsonl", ".../a.jsonl"),
        ("sftp://me@nas/home/me/a.jsonl", ".../a.jsonl"),
        ("zip://*.txt::file:///home/me/a.zip", "...::.../a.zip"),
        ("~/data/*.jsonl", ".../*.jsonl"),
        ("/home/me/", "..."),
        ("tokenloom://web@v3", "tokenloom://web@v3"),
    ],
)
def test_only_a_public_place_is_given_in_full(place, public):
    assert public_place(place) == public


def test_a_value_that_only_looks_like_a_path_or_a_secret_stays(project):
    privacy = Privacy(contents_of(project.dataset(project.jsonl("a.jsonl", ["a"]))))
    harmless = {
        "url": "https://example.org/home/me/@you?page=2&monkey=3",
        "forum": "/r/weaving",
        "url_path": "/wiki/Loom",
        "path": "src/home/a.py",
        "title": "and/or 1/2 me@example.org",
        "from": "tokenloom://web@v3",
    }
    assert privacy.value(harmless) == harmless
    assert privacy.value(["/home/me/a.txt", r"C:\Users\me\a.txt", "file:///x/a.txt"]) == [".../a.txt"] * 3


def test_redaction_does_not_take_a_versions_name_for_a_user():
    assert redact("tokenloom://web@v3") == "tokenloom://web@v3"
    assert redact("tokenloom://s3://key:secret@bucket/web@v3") == "tokenloom://s3://bucket/web@v3"
