import io
import json
import tarfile
import zipfile
from hashlib import blake2b
from itertools import chain, islice, repeat
from pathlib import Path

import numpy as np
import pytest

from tests.lineage.mixed import HOSTILE, build_mixture, inert, original, prose, spans
from tests.project import Project, jsonl_bytes
from tests.reference import text_hash
from tokenloom import lineage
from tokenloom.errors import UsageError
from tokenloom.loader import Loader

TEXTS = prose("row", 240)


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("mixed"))
    return project, build_mixture(project)


def explained(project, every=1):
    starts = [start for start, _ in spans(project.load().train)]
    return [lineage.explain("corpus", start, store=str(project.store)) for start in starts[::every]]


def texts_from(documents):
    return [(document["text"], document["text_from"]) for document in documents]


def ids_of(document):
    return [*original(document).encode()[: document["length"] - 1], 256]


def rebuilt(row):
    """A row's tokens, from the original files alone."""
    assert all(d["start"] < row["end"] and d["start"] + d["length"] > row["start"] for d in row["documents"])
    assert all(d["text"] == original(d) for d in row["documents"])
    first = row["documents"][0]["start"]
    return [token for d in row["documents"] for token in ids_of(d)][row["start"] - first : row["end"] - first]


def tokens_of(batch):
    real = batch.indices >= 0
    return np.concatenate([batch.input_ids[real], batch.labels[real, -1:]], axis=1).tolist()


@pytest.mark.parametrize("name", ["train", "validation"])
def test_tokens_lead_to_their_lines(mixed, name):
    project, data = mixed
    split, seen = getattr(data, name), []
    for start, end in spans(split):
        for token in {start, end - 1, max(start, end - end % 200 - 200 * (end % 200 == 0))}:
            found = lineage.explain("corpus", token, split=name, store=str(project.store))
            text = original(found)
            assert (found["start"], found["length"], found["split"]) == (start, end - start, name)
            assert (found["text"], found["text_from"]) == (text, "original file")
            assert (found["hash"], found["line"]) == (f"{text_hash(text):016x}", found["row"] + 1)
            assert found["cut"] == (end - start <= len(text.encode()))
            assert found["source"] == ("small" if found["file"].endswith("small.jsonl") else "web")
            assert ids_of(found) == split.tokens(start, end).tolist()
        seen.append(found)
    if name == "train":
        assert any(d["cut"] for d in seen)
        assert any(d["length"] > 400 for d in seen)
        assert len({(d["file"], d["row"]) for d in seen}) < len(seen)


def archive(name, members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") if name.endswith("zip") else tarfile.open(mode="w:gz", fileobj=buffer) as opened:
        for member, data in members.items():
            if name.endswith("zip"):
                opened.writestr(member, data)
            else:
                entry = tarfile.TarInfo(member)
                entry.size = len(data)
                opened.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()


FORMS = {
    "jsonl": lambda project, texts: project.jsonl("a.jsonl", texts),
    "gzip": lambda project, texts: project.jsonl("a.jsonl.gz", texts),
    "parquet": lambda project, texts: project.parquet("a.parquet", texts, row_group_size=25),
    "one row group": lambda project, texts: project.parquet("a.parquet", texts),
    "csv": lambda project, texts: project.write("a.csv", "\n".join(["text", *texts])),
    "json": lambda project, texts: project.write("a.json", json.dumps([{"text": text} for text in texts])),
    "utf-16": lambda project, texts: project.write("a.jsonl", jsonl_bytes(texts).decode().encode("utf-16")),
    "samples": lambda project, texts: project.write(
        "a.tgz", archive("tgz", {f"{number:03}.txt": text.encode() for number, text in enumerate(texts)})
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_text_comes_from_the_file_until_its_row_changes(project, small_pieces, form):
    path = FORMS[form](project, TEXTS)
    project.build({"path": path, "skip_docs": 30})
    rows = range(30, 240, 19)
    assert [(d["file"], d["row"]) for d in explained(project, 19)] == [(path, row) for row in rows]
    assert texts_from(explained(project, 19)) == [(TEXTS[row], "original file") for row in rows]

    FORMS[form](project, [f"edited, and longer: {text}" if n in (0, 49) else text for n, text in enumerate(TEXTS)])
    expected = [(TEXTS[row], "decoded ids" if row == 49 else "original file") for row in rows]
    assert texts_from(explained(project, 19)) == expected

    Path(path).write_bytes(Path(path).read_bytes()[:9])
    assert texts_from(explained(project, 100)) == [(text, "decoded ids") for text in TEXTS[30::100]]
    Path(path).unlink()
    assert texts_from(explained(project, 100)) == [(text, "decoded ids") for text in TEXTS[30::100]]


def test_parquet_written_again_in_other_groups_still_gives_its_text(project):
    project.build(project.parquet("a.parquet", TEXTS, row_group_size=10))
    project.parquet("a.parquet", TEXTS, row_group_size=70)
    assert texts_from(explained(project, 31)) == [(text, "original file") for text in TEXTS[::31]]


@pytest.mark.parametrize("name", ["a.tgz", "a.zip"])
def test_a_member_of_an_archive_is_named(project, small_pieces, name):
    members = {"x.jsonl": jsonl_bytes(TEXTS[:120]), "y.jsonl": jsonl_bytes(TEXTS[120:])}
    path = project.write(name, archive(name, members))
    project.build(path)
    assert [(d["file"], d["row"], d["text"], d["text_from"]) for d in explained(project, 17)] == [
        (f"{path}::{'xy'[n // 120]}.jsonl", n % 120, TEXTS[n], "original file") for n in range(0, 240, 17)
    ]


def test_templates_and_text_files(project):
    project.jsonl("a.jsonl", [{"title": "T", "body": "b \ud800"}])
    project.write("b.txt", "one\ntwo\n\nthree\n")
    project.write("c.md", "whole\nfile\n")
    sources = {"path": "a.jsonl", "template": "{title}: {body}"}, {"path": "b.txt", "split_on": "blank_line"}, "c.md"
    data = project.dataset(*sources)
    texts = [bytes(data.train.tokens(start, end - 1).tolist()).decode() for start, end in spans(data.train)]
    assert texts_from(explained(project)) == [(text, "original file") for text in texts]
    assert (texts[0], len(texts)) == ("T: b \ufffd", 4)


@pytest.mark.parametrize("form", ["jsonl", "gzip", "parquet"])
def test_a_download_gives_the_text_with_no_request(project, http, small_pieces, form):
    url = http.url(Path(FORMS[form](project, TEXTS)).name)
    project.build({"path": url, "skip_docs": 3})
    http.requests.clear()
    assert [(d["file"], d["row"], d["text"], d["text_from"]) for d in explained(project, 13)] == [
        (url, row, TEXTS[row], "download") for row in range(3, 240, 13)
    ]
    assert not http.requests


@pytest.mark.parametrize("remote", [False, True])
def test_joined_rows_lead_to_their_first_row(project, http, small_pieces, remote):
    names = ["a.jsonl", "b.jsonl"]
    paths = [project.jsonl(name, TEXTS[part * 120 :][:120]) for part, name in enumerate(names)]
    paths = [http.url(name) for name in names] if remote else paths
    project.build({"path": paths, "join_rows": 7})
    assert [(d["file"], d["row"], d["text"], d["text_from"]) for d in explained(project)] == [
        (paths[n // 120], n % 120, "\n".join(TEXTS[n : n + 7]), "download" if remote else "joined rows")
        for n in range(0, 240, 7)
    ]


@pytest.mark.parametrize("remote", [False, True])
def test_rows_of_ids_are_decoded(project, http, remote):
    path = project.jsonl("a.jsonl", [{"ids": list(b"one")}, {"ids": list(b"two")}])
    project.build({"path": http.url("a.jsonl") if remote else path, "ids_field": "ids"})
    found = explained(project)
    assert texts_from(found) == [("one", "decoded ids"), ("two", "decoded ids")]
    digest = blake2b(np.array(list(b"two"), "<u4").tobytes(), digest_size=8).digest()
    assert (found[1]["row"], found[1]["hash"]) == (1, digest[::-1].hex())


def test_a_transform_is_not_run_again(project):
    project.write("shouting.py", "def shout(row):\n    return row['text'].upper()\n")
    project.build({"path": project.jsonl("a.jsonl", ["quiet"]), "transform": "shouting:shout"})
    assert texts_from(explained(project)) == [("QUIET", "stored text")]
    for manifest in project.stored("artifacts/documents/*"):
        manifest.unlink()
    assert texts_from(explained(project)) == [("QUIET", "decoded ids")]


@pytest.mark.parametrize("shuffle", ["feistel", "blocks", "affine", "none"])
@pytest.mark.parametrize("windows", ["shared", "disjoint"])
def test_a_step_holds_what_each_rank_was_given(mixed, shuffle, windows):
    project, data = mixed
    settings = {"seq_len": 48, "batch_size": 2, "world_size": 3, "seed": 5, "shuffle": shuffle, "windows": windows}
    loaders = [Loader(data.train, rank=rank, labels="shifted", **settings) for rank in range(3)]
    for step in (0, 9, 1234):
        batches = [loader.batch_at(step) for loader in loaders]
        rows = lineage.explain_step("corpus", step, store=str(project.store), **settings)["rows"]
        assert [rebuilt(row) for row in rows] == [ids for batch in batches for ids in tokens_of(batch)]
        assert [row["sequence"] for row in rows] == [n for batch in batches for n in batch.indices.tolist()]
        assert [row["rank"] for row in rows] == [0, 0, 1, 1, 2, 2]
    assert lineage.explain_step("corpus", step, rank=1, store=str(project.store), **settings)["rows"] == rows[2:4]
    assert loaders[2].explain(batches[2]) == rows[4:]


def test_a_saved_state_gives_any_step_of_a_finite_run(mixed):
    project, data = mixed
    settings = {"seed": 2, "world_size": 2, "epochs": 1, "sample_offset": 3, "labels": "shifted"}
    loaders = [Loader(data.train, 150, 3, rank=rank, **settings) for rank in range(2)]
    steps = []
    for step, batches in enumerate(zip(*loaders, strict=True)):
        state = project.write("state.json", json.dumps(loaders[0].state_dict()))
        steps.append(project.cli("explain", "corpus", "--state", state, "--world-size", 2, "--json").json())
        assert steps[-1]["step"] == step
        assert [rebuilt(row) for row in steps[-1]["rows"]] == [ids for batch in batches for ids in tokens_of(batch)]
        assert steps[-1]["rows"] == [
            row for pair in zip(loaders, batches, strict=True) for row in Loader.explain(*pair)
        ]
    assert [len(step["rows"]) for step in steps] == [6, 6, 4]
    asked = ("explain", "corpus", "--state", state, "--world-size", 2, "--json", "--step")
    assert project.cli(*asked, 1).json() == steps[1]
    assert "outside the run" in project.cli(*asked, 3).err


@pytest.mark.parametrize("taken", [1, 2, 3])
def test_a_state_gives_the_last_batch_after_a_resume_with_another_size(mixed, taken):
    project, data = mixed
    before, after = (Loader(data.train, 150, size, labels="shifted", epochs=1) for size in (5, 6))
    next(iter(before))
    after.load_state_dict(before.state_dict())
    batch = list(islice(after, taken))[-1]
    rows = lineage.explain_step("corpus", state=after.state_dict(), store=str(project.store))["rows"]
    assert [rebuilt(row) for row in rows] == tokens_of(batch)


@pytest.mark.parametrize("length", [{}, {"epochs": 1}], ids=["endless", "passes"])
def test_a_state_gives_every_step_through_resumes_with_other_batch_sizes(mixed, length):
    project, data = mixed
    batches, state = [], None
    for size, steps in [(8, 2), (16, 3), (16, 1), (3, 2)]:
        loader = Loader(data.train, 150, size, **length)
        if state:
            loader.load_state_dict(state)
        batches += islice(chain.from_iterable(repeat(loader)), steps)
        state = json.loads(json.dumps(loader.state_dict()))
    for step, batch in enumerate(batches):
        assert lineage.explain_step("corpus", step, state=state, store=str(project.store))["rows"] == loader.explain(
            batch
        )
        assert loader.batch_at(step).indices.tolist() == batch.indices.tolist()
    assert lineage.explain_step("corpus", state=state, store=str(project.store))["step"] == 7


def test_one_source_of_validation_and_an_evaluation_loader(mixed):
    project, data = mixed
    for name in data.sources:
        loader = Loader(data.validation.source(name), 4, 2, labels="shifted", shuffle="affine").for_evaluation()
        batch = next(iter(loader))
        rows = loader.explain(batch)
        assert [rebuilt(row) for row in rows] == tokens_of(batch)
        assert {d["source"] for row in rows for d in row["documents"]} == {name}
        assert lineage.explain_step("corpus", state=loader.state_dict(), store=str(project.store))["rows"] == rows
        first = lineage.explain("corpus", 0, split=f"validation/{name}", store=str(project.store))
        assert first == rows[0]["documents"][0]


def test_a_loader_refuses_another_loaders_batch(mixed):
    _, data = mixed
    with pytest.raises(UsageError, match=r"the batch came from .*seq_len 8"):
        Loader(data.train, 16, 2).explain(Loader(data.train, 8, 2).batch_at(0))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("corpus", "--token"),
        ("corpus --token 1 --step 1", "--token"),
        ("corpus --token 2904", "has 2,904 tokens"),
        ("corpus --token -1", "token"),
        ("corpus --token 0 --split trian", "train"),
        ("corpus --token 0 --split validation/wbe", "web"),
        ("corpus --step 1", "--seq-len"),
        ("corpus --step -1 --seq-len 8 --batch-size 2", "step"),
        ("corpus --step 99999999999999999999 --seq-len 8 --batch-size 2", "outside the run"),
        ("corpus --step 1 --seq-len 8 --batch-size 2 --rank 1", "rank"),
        ("corpus --step 1 --seq-len 8 --batch-size 2 --shuffle fiestel", "feistel"),
        ("corpus --state nowhere.json", "nowhere.json"),
        ("copus --token 0", '"corpus"'),
        ("corpus@v2 --token 0", "corpus@v1"),
    ],
)
def test_a_mistake_is_named(mixed, words, message):
    outcome = mixed[0].cli("explain", *words.split())
    assert outcome.code
    assert message in outcome.err


def test_a_state_that_does_not_fit_is_refused(mixed):
    project, data = mixed
    loader = Loader(data.train, 8, 2)
    unused = loader.state_dict()
    next(iter(loader))
    good = loader.state_dict()
    for state, extra, message in [
        (unused, [], "no batch"),
        ([], [], "not a loader's state"),
        (good | {"data": "0" * 64}, [], "saved with data"),
        (good | {"split": 3}, [], "split"),
        (good | {"global_batch_size": 0}, [], "global_batch_size"),
        ({key: value for key, value in good.items() if key != "step_zero"}, [], "step_zero"),
        (good | {"earlier_steps": [{"start": 0}]}, [], "earlier_steps"),
        (good, ["--seq-len", 16], "not both"),
        (good, ["--world-size", 3], "world_size"),
    ]:
        outcome = project.cli("explain", "corpus", "--state", project.write("state.json", json.dumps(state)), *extra)
        assert outcome.code
        assert message in outcome.err


def test_escape_codes_stay_inert(project):
    path = project.jsonl("a\x1b[2J.jsonl", [HOSTILE, "x" * 2500])
    project.build(path)
    for words in (["--token", 0], ["--step", 0, "--seq-len", 8, "--batch-size", 1, "--shuffle", "none"]):
        out = project.cli("explain", "corpus", *words).out
        assert inert(out)
        assert r"red \x1b[31m [bold]x[/bold]" in out
        assert "row 0 (line 1)" in out
        assert f"{text_hash(HOSTILE):016x}" in out
    found = project.cli("explain", "corpus", "--token", 0, "--json")
    assert inert(found.out)
    assert (found.json()["text"], found.json()["file"]) == (HOSTILE, path)
    assert "500 more characters" in project.cli("explain", "corpus", "--token", 100).out


@pytest.mark.slow
def test_every_question_has_the_same_answer_on_s3(project, http, s3, tmp_path):
    project.jsonl("a.jsonl", TEXTS[:20])
    project.build(http.url("a.jsonl"), shard_tokens=600)
    path = project.jsonl("b.jsonl", TEXTS[10:30])
    project.build(path, holdout=0.3)
    s3.mirror(project.store)
    s3.sign_in("reader")
    Path(path).unlink()
    for words in [
        ("explain", "corpus@v1", "--token", 600),
        ("explain", "corpus@v2", "--step", 2, "--seq-len", 50, "--batch-size", 2),
        ("find", "--text", TEXTS[12]),
        ("find", "--file", path, "--row", 2),
        ("diff", "corpus@v1", "corpus@v2"),
    ]:
        assert project.cli(*words, "--json", "--store", s3.url).json() == project.cli(*words, "--json").json()
    assert not list((tmp_path / "cache").rglob("*.bin"))
