"""Builds from a loopback hub: what is chosen, pinned and fetched, and what happens when it fails."""

import gzip
import json
import logging
import pickle
import random
from hashlib import sha256
from pathlib import Path

import pytest

import tokenloom
from tests.corpus import prose
from tests.project import Project, jsonl_bytes, work
from tests.reference import documents, hub_file, places, split_source, texts
from tests.servers.hub import TOKEN, blob_id, card
from tests.waiting import until
from tokenloom.dataset import contents_of
from tokenloom.errors import SourceError, UnavailableError
from tokenloom.redaction import redact
from tokenloom.sources.hub import list_hub_files
from tokenloom.sources.hub_api import HubFile
from tokenloom.storage.store import Store

PATH = "hf://datasets/org/web"
LARGE = ["a.parquet", "a.json.gz"]


@pytest.fixture
def push(hub, project):
    """Commits files to org/web. A list is a file's rows."""

    def content(name, value):
        if not isinstance(value, list):
            return value
        path = project.parquet(name, value, row_group_size=20) if "parquet" in name else project.jsonl(name, value)
        return Path(path).read_bytes()

    return lambda files, **how: hub.push("org/web", {name: content(name, v) for name, v in files.items()}, **how)


def noise(count, size=10_000, seed=0):
    generator = random.Random(seed)
    return [generator.randbytes(size // 2).hex() for _ in range(count)]


def source(**fields):
    return {"path": PATH} | fields


def stored_bytes(project):
    return b"".join(path.read_bytes() for path in project.store.rglob("*") if path.is_file())


@pytest.fixture
def configs(push):
    splits = [{"split": "train", "path": "en/train-*"}, {"split": "test", "path": ["en/test.jsonl"]}]
    files = {f"en/train-{number:02}.parquet": [f"en {number}"] for number in range(12)}  # three pages of the tree
    files |= {"en/test.jsonl": ["en test"], "fr/train.json.gz": ["fr"], "fr/validation.json.gz": ["fr validation"]}
    return push(files | {"README.md": card(en={"data_files": splits}, fr={"data_dir": "fr"}), "x y/[a].jsonl": ["odd"]})


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"config": "en"}, [f"en {number}" for number in range(12)]),
        ({"config": "en", "split": "test"}, ["en test"]),
        ({"config": "fr", "split": "validation"}, ["fr validation"]),
        ({"config": ["fr", "en"], "tokens": 13}, ["fr", "en 0", "en 1"]),
        ({"data_files": ["fr/train.json.gz", "en/*-1?.parquet"]}, ["en 10", "en 11", "fr"]),
        ({"data_files": "x y/[a].jsonl"}, ["odd"]),
        ({"path": f"{PATH}/en", "exclude": "test.*"}, [f"en {number}" for number in range(12)]),
        ({"path": f"{PATH}@main/en/test.jsonl"}, ["en test"]),
        ({"path": f"{PATH}/*/t*.gz"}, ["fr"]),
    ],
)
def test_configs_splits_and_patterns_choose_the_files(project, configs, fields, expected):
    assert texts(project.dataset(source(**fields)).train) == expected


@pytest.mark.parametrize(
    "files",
    [
        {"data/train-00000-of-00001.parquet": ["yes"], "data/test-00000-of-00001.parquet": ["no"]},
        {"train.jsonl": ["yes"], "test.jsonl": ["no"], "README.md": "# No metadata"},
        {"part.jsonl": ["yes"], "LICENSE.txt": "no", ".gitattributes": "no", "plot.png": "no"},
        {"a/x.jsonl": ["no"], "b/x.jsonl": ["yes"], "README.md": card(a="a/*", b={"data_dir": "b", "default": True})},
    ],
)
def test_with_no_config_the_default_training_files_are_read(project, push, files):
    push(files)
    assert texts(project.dataset(PATH).train) == ["yes"]


def test_a_revision_is_a_branch_a_tag_or_a_commit(project, push):
    first = push({"a.jsonl": ["first"]})
    push({"a.jsonl": ["second"]})
    push({"a.jsonl": ["tagged"]}, ref="v1.0")
    push({"a.jsonl": ["converted"]}, ref="refs/convert/parquet")
    for revision, text in {None: "second", first: "first", "v1.0": "tagged"}.items():
        assert texts(project.dataset(source(revision=revision)).train) == [text]
    assert texts(project.dataset(f"{PATH}@refs/convert/parquet").train) == ["converted"]


def test_the_commit_and_the_hashes_are_pinned(project, push):
    commit = push({"a.parquet": ["large"], "b.jsonl": ["small"], "README.md": card(default=["a.*", "b.*"])})
    part = project.build(PATH)["sources"][0]["parts"][0]
    assert (part["repository"], part["revision"], part["split"]) == ("org/web", commit, "train")
    large, small = ((project.folder / name).read_bytes() for name in ("a.parquet", "b.jsonl"))
    origins = contents_of(project.load()).origins
    assert (origins[0]["sha256"], origins[1]["blob_id"]) == (sha256(large).hexdigest(), blob_id(small))
    assert {origin["revision"] for origin in origins} == {commit}
    assert places(project.load().train) == [(f"{PATH}/a.parquet", 0), (f"{PATH}/b.jsonl", 0)]


def test_a_push_during_a_build_is_seen_by_none_of_its_sources(project, hub, push):
    commit = push({"a.jsonl": ["old a"], "b.jsonl": ["old b"]})
    hub.on_request = lambda request: "/tree/" in request.name and hub.push("org/web", {"b.jsonl": '{"text": "new"}'})
    report = project.build(*[source(data_files=name) for name in ["a.jsonl"] * 5 + ["b.jsonl"]])
    assert {entry["parts"][0]["revision"] for entry in report["sources"]} == {commit}
    assert len([request for request in hub.requests if request.name.startswith("api/")]) == 2


@pytest.mark.parametrize("name", LARGE)
def test_a_small_budget_fetches_a_small_part_of_one_file(project, hub, push, name):
    rows = noise(1600)
    push({name: rows, f"b{name}": ["never needed"]})
    assert documents(project.dataset(source(tokens=50_000)).train) == split_source(rows, tokens=50_000)[0]
    assert 0 < hub.fetched(name) < (project.folder / name).stat().st_size / 5
    assert hub.fetched(f"b{name}") == 0


def test_parquet_columns_and_skipped_row_groups_are_not_fetched(project, hub, push):
    rows = [{"text": text, "html": html} for text, html in zip(noise(200, 2000), noise(200), strict=True)]
    push({"a.parquet": rows})
    assert texts(project.dataset(source(skip_docs=180)).train) == [row["text"] for row in rows[180:]]
    assert hub.fetched() < 200_000  # the footer, and 40 kB of text, in a file of 2.4 MB


@pytest.mark.parametrize("suffix", ["parquet", "json.gz"])
def test_tokenizing_goes_on_while_a_download_is_under_way(project, hub, push, suffix):
    push({f"{name}.{suffix}": [name] for name in "abc"})
    seen = []

    def hold_back(request):
        if request.name.endswith(f"/b.{suffix}") and not seen:
            seen.append(until(lambda: project.stored("**/tokenize/**/*.json"), pause=0.02))

    hub.on_request = hold_back
    assert texts(project.dataset(PATH, workers=2).train) == ["a", "b", "c"]
    assert seen[0]


@pytest.mark.parametrize("name", LARGE)
def test_nothing_is_downloaded_twice(project, hub, push, small_pieces, name):
    gpt2 = hub_file("openai-community/gpt2", "tokenizer.json")
    push({name: prose(200)})
    project.build(source(tokens=5000))
    hub.forget_requests()
    assert work(project.build(source(tokens=5000))) == []
    assert [request.name for request in hub.requests] == ["api/datasets/org/web"]
    assert work(project.build(source(tokens=1000), tokenizer=gpt2), "tokenize")
    project.build(source(tokens=2000), holdout=0.1)
    push({"notes/plot.png": "a commit that leaves the data alone"})
    project.build(source(tokens=5000))
    assert hub.cdn.requests == []


@pytest.mark.slow
def test_a_larger_budget_fetches_only_further_row_groups(project, hub, push):
    rows = noise(800)
    push({"a.parquet": rows})
    project.build(source(tokens=3_000_000))
    first = {request.headers["range"] for request in hub.cdn.requests}
    hub.forget_requests()
    assert documents(project.dataset(source(tokens=7_000_000)).train) == split_source(rows, tokens=7_000_000)[0]
    second = {request.headers["range"] for request in hub.cdn.requests}
    assert len(first & second) == 1 < len(second)  # the footer


def test_a_larger_budget_leaves_finished_compressed_files_alone(project, hub, push):
    push({"a.json.gz": prose(20, "a"), "b.json.gz": prose(200, "b")})
    project.build(source(data_files="*.gz", tokens=100))
    project.build(source(data_files="*.gz", tokens=5000))
    hub.forget_requests()
    push({"c.json.gz": ["c"]})
    project.build(source(data_files="*.gz"))
    assert hub.fetched("a.json.gz") == 0 < hub.fetched("c.json.gz")


@pytest.mark.slow
def test_a_pinned_revision_builds_again_offline(project, hub, push):
    commit = push({"a.parquet": prose(100), "b.json.gz": ["b"], "README.md": card(default=["a.*", "b.*"])})
    first = project.build(source(tokens=500))
    hub.fail("*", status=500)
    hub.forget_requests()
    assert project.build(source(tokens=500, revision=commit))["fingerprint"] == first["fingerprint"]

    def offline(**fields):
        return project.run("build", project.recipe(source(**fields)), "--no-server", "--workers=1", HF_HUB_OFFLINE=1)

    assert offline(tokens=400, revision=commit).code == 0
    assert "set revision" in offline(tokens=500).err
    assert "unset HF_HUB_OFFLINE" in offline(revision=commit).err
    assert hub.requests == hub.cdn.requests == []


@pytest.mark.parametrize("access", ["private", "gated"])
def test_hf_token_opens_a_repository_and_is_kept_nowhere(project, hub, push, monkeypatch, caplog, access):
    push({"README.md": card(default="*.parquet"), "a.parquet": ["secret"]}, access=access)
    message = project.refusal(SourceError, PATH)
    assert "401" in message
    assert "HF_TOKEN" in message
    assert hub.waits == []
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    caplog.set_level(logging.INFO)
    outcome = project.cli("build", project.recipe(PATH), "--no-server", "--json", "--workers", 2)
    assert outcome.json()["splits"]["train"]["documents"] == 1
    assert {request.headers.get("authorization") for request in hub.cdn.requests} == {None}
    for secret in (TOKEN, "cdn-signature"):
        assert secret not in outcome.out + outcome.err + caplog.text
        assert secret.encode() not in stored_bytes(project)


def test_credentials_in_urls_are_kept_nowhere(project, hub, push, http, monkeypatch, caplog):
    push({"a.parquet": ["from the hub"]})
    project.jsonl("b.jsonl", ["from the web"])
    monkeypatch.setenv("HF_ENDPOINT", hub.url().replace("//", "//me:hunter2@"))
    hub.fail("*/tree/*", status=503, times=1)
    url = http.url("b.jsonl").replace("//", "//me:hunter2@") + "?signature=hunter2"
    caplog.set_level(logging.INFO)
    built = project.cli("build", project.recipe(PATH, url), "--no-server", "--json", "--workers", 1)
    assert built.json()["splits"]["train"]["documents"] == 2
    assert all("authorization" in request.headers for request in http.requests)
    http.fail("b.jsonl", status=500)
    failed = project.cli("build", project.recipe(PATH, url), "--no-server")
    assert (failed.code, "b.jsonl" in failed.err) == (1, True)
    assert "hunter2" not in built.out + built.err + failed.out + failed.err + caplog.text
    assert b"hunter2" not in stored_bytes(project)


@pytest.mark.slow
def test_credentials_reach_no_flow_parameter(project, monkeypatch):
    from tokenloom.flows import build

    monkeypatch.setenv("HF_TOKEN", TOKEN)
    recipe = tokenloom.Recipe(
        **project.fields("https://me:hunter2@host/a.jsonl?k=hunter2", f"hf://{TOKEN}@datasets/a/b")
    )
    given = {
        "recipe": recipe,
        "store": "s3://key:hunter2@bucket/x",
        "overrides": ["sources.0.path=ftp://a:hunter2@h/b"],
    }
    recorded = json.dumps(build.serialize_parameters(given))
    assert "host/a.jsonl" in recorded
    assert "hunter2" not in recorded
    assert TOKEN not in recorded


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://me:p@ss@host:8/a?x=1&y", "https://host:8/a?x=***&***"),
        ("s3://KEY:se/cret@bucket/a", "s3://bucket/a"),
        ("zip://a.jsonl::https://me:pw@host/b.zip?k=1", "zip://a.jsonl::https://host/b.zip?k=***"),
        ("http://host:80/a@b http://[::1]:80/a@b", "http://host:80/a@b http://[::1]:80/a@b"),
        ("hf://datasets/org/web@v1/part-?.jsonl", "hf://datasets/org/web@v1/part-?.jsonl"),
    ],
)
def test_redaction_takes_the_credentials_and_no_more(text, expected):
    assert redact(text) == expected


@pytest.mark.parametrize("route", ["api/datasets/org/web", "*/tree/*", "*/README.md", "*/a.parquet"])
@pytest.mark.parametrize("told", [{"RateLimit": '"api";r=0;t=77'}, {"Retry-After": "77"}], ids=["limit", "after"])
def test_a_429_waits_as_told(project, hub, push, route, told):
    push({"README.md": card(default="*.parquet"), "a.parquet": ["a"]})
    hub.fail(route, status=429, headers=told, times=1)
    assert texts(project.dataset(PATH).train) == ["a"]
    assert hub.waits in ([77], [78])


def test_a_5xx_backs_off_whatever_the_rate_limit_window(project, hub, push):
    push({"a.parquet": ["a"]})
    hub.fail("*/a.parquet", status=502, headers={"RateLimit": '"resolvers";r=2999;t=290'}, times=4)
    assert texts(project.dataset(PATH).train) == ["a"]
    assert hub.waits == [0.25, 0.5, 1, 2]


@pytest.mark.parametrize("fault", ["reset", "5xx"])
@pytest.mark.slow
def test_a_passing_fault_at_any_request_changes_nothing(project, tmp_path, hub, push, fault):
    readme = card(default={"data_files": ["x/a.parquet", "y/**"]})
    number = 0
    while not number or hub.waits:
        number += 1
        hub.waits.clear()
        push({"README.md": f"{readme}{number}", "x/a.parquet": ["a"], "y/z/b.json.gz": ["b"]})  # a new commit each time
        at = hub.arrivals + number
        if fault == "reset":
            hub.resets = {at}
        else:
            hub.on_request = lambda _, at=at: hub.arrivals == at and hub.fail("*", status=502, times=1)
        assert texts(Project(tmp_path / str(number)).dataset(PATH).train) == ["a", "b"]
    assert hub.arrivals < at


@pytest.mark.parametrize("name", LARGE)
def test_a_cut_download_resumes_where_it_ended(project, hub, push, name):
    rows = noise(100)
    push({name: rows})
    hub.cdn.fail(hub.on_cdn(name), cut_after=30_000, times=8)
    assert texts(project.dataset(PATH).train) == rows
    assert hub.waits
    assert hub.fetched() < (project.folder / name).stat().st_size + 140_000  # Parquet's footer is read twice


@pytest.mark.parametrize("suffix", ["parquet", "json.gz"])
def test_an_outage_loses_no_finished_piece(project, hub, push, suffix):
    push({f"a.{suffix}": prose(50, "a"), f"b.{suffix}": prose(50, "b")})
    hub.cdn.fail(hub.on_cdn(f"b.{suffix}"), status=500)
    assert "HTTP 500; try again later" in project.refusal(SourceError, PATH)
    hub.cdn.faults.clear()
    hub.forget_requests()
    assert texts(project.dataset(PATH).train) == prose(50, "a") + prose(50, "b")
    assert hub.fetched(f"a.{suffix}") == 0


@pytest.mark.parametrize(
    ("fields", "token", "words"),
    [
        ({"path": "hf://datasets/org/nope"}, "", ["org/nope", "401", "check its name", "HF_TOKEN"]),
        ({"path": "hf://datasets/org/nope"}, TOKEN, ["org/nope", "404", "check its name"]),
        ({"config": "en"}, "hf_expired", ["401", "HF_TOKEN"]),
        ({"revision": "v9"}, "", ["no such revision"]),
        ({"revision": "0" * 40}, "", ["no such revision"]),
        ({"config": "eng"}, "", ['no config "eng"', 'did you mean "en"', "en, fr"]),
        ({}, "", ["several configs", "en, fr"]),
        ({"config": "en", "split": "dev"}, "", ['no split "dev"', "train, test"]),
        ({"data_files": ["en/*.parquet", "de/*"]}, "", ["no data file that matches de/*"]),
        ({"data_files": "de/a.jsonl"}, "", ["no data file that matches de/a.jsonl"]),
        ({"data_files": "en/**.parquet"}, "", ["en/**.parquet is no valid pattern"]),
        ({"data_files": "../other/*"}, "", ["outside the repository"]),
        ({"data_files": "en/*", "split": "test"}, "", ["remove config and split"]),
        ({"path": "hf://org/web"}, "", ["hf://datasets/org/name"]),
    ],
)
def test_a_mistake_fails_at_once_and_says_what_to_do(project, hub, configs, monkeypatch, fields, token, words):
    monkeypatch.setenv("HF_TOKEN", token)
    message = project.refusal(SourceError, source(**fields))
    assert [word for word in ['source "web"', *words] if word not in message] == [], message
    assert hub.waits == hub.cdn.requests == []
    assert len([request for request in hub.requests if request.status >= 400]) <= 1


def test_a_loading_script_is_refused_and_never_fetched(project, hub, push):
    push({"web.py": "raise SystemExit", "README.md": "---\nlicense: mit\n---\n", "dataset_infos.json": "{}"})
    assert "loading script, web.py" in project.refusal(SourceError, PATH)
    push({"raw/a.jsonl": ["a"]})
    assert texts(project.dataset(source(data_files="raw/*")).train) == ["a"]
    assert not [request for request in hub.requests if request.name.endswith(".py")]


@pytest.mark.parametrize("readme", ["---\nconfigs: [\n---\n", card(default={"data_files": [{"path": "a.jsonl"}]})])
def test_a_malformed_card_points_to_data_files(project, push, readme):
    push({"README.md": readme, "a.jsonl": ["a"]})
    assert "set data_files" in project.refusal(SourceError, PATH)


def test_files_that_a_glob_passes_over_are_named_on_every_build(project, push):
    push({"raw/a.jsonl": ["a"], "raw/b.dat": "b", "raw/LICENSE.txt": "free"})
    for _ in range(2):  # the second from the remembered listing
        (warning,) = project.build(source(data_files="raw/*"))["warnings"]
        assert "passed over 2 file(s)" in warning and "LICENSE.txt, b.dat" in warning


def test_a_file_that_the_card_names_must_exist(project, push):
    push({"README.md": card(default={"data_files": ["a.jsonl", "b.jsonl"]}), "a.jsonl": ["a"]})
    assert "matches b.jsonl" in project.refusal(SourceError, PATH)


def test_a_small_file_must_have_its_blob_id(project, hub, push):
    commit = push({"a.jsonl": ["right"]})

    def swap(request):
        if request.name.endswith("/a.jsonl"):
            hub.repositories["org/web"].commits[commit]["a.jsonl"] = jsonl_bytes(["wrong"])

    hub.on_request = swap
    assert f"the hub lists {blob_id(jsonl_bytes(['right']))}" in project.refusal(SourceError, PATH)


def test_no_piece_of_a_file_with_the_wrong_hash_is_used_later(project, hub, push, monkeypatch):
    monkeypatch.setattr("tokenloom.sources.pieces.PIECE_BYTES", 200_000)
    rows = noise(80)
    right, wrong = (gzip.compress(jsonl_bytes(each), 0) for each in (rows, [rows[0][::-1], *rows[1:]]))
    push({"a.json.gz": right})
    served = hub.folder / hub.on_cdn("a.json.gz")
    served.write_bytes(wrong)
    assert f"the hub lists {sha256(right).hexdigest()}" in project.refusal(SourceError, PATH)
    assert project.stored("artifacts/documents/*")
    served.write_bytes(right)
    assert texts(project.dataset(source(tokens=10_001)).train) == rows[:1]


@pytest.mark.parametrize("name", LARGE)
def test_a_build_without_a_token_leaves_no_masked_hash_behind(project, push, monkeypatch, name):
    for text in ("old", "new"):  # of the same size
        push({name: [text]}, access="gated")
        monkeypatch.delenv("HF_TOKEN", raising=False)
        assert "HF_TOKEN" in project.refusal(SourceError, PATH)
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        data = project.dataset(PATH)
        assert texts(data.train) == [text]
        assert contents_of(data).origins[0]["sha256"] == sha256((project.folder / name).read_bytes()).hexdigest()
    assert b"****" not in stored_bytes(project)


@pytest.mark.parametrize("name", LARGE)
def test_a_readable_file_whose_hash_is_masked_is_pinned_by_its_download(project, hub, push, name):
    for text in ("old", "new"):
        push({name: [text]}, access="masked")
        data = project.dataset(PATH)
        assert texts(data.train) == [text]
        assert contents_of(data).origins[0]["sha256"] == sha256((project.folder / name).read_bytes()).hexdigest()
    push({name: ["end"]}, access="masked")
    hub.fail(f"*/{name}", status=200, body=(project.folder / name).read_bytes())
    assert "hides the hash" in project.refusal(SourceError, PATH)


def test_no_hub_file_can_have_a_masked_hash():
    with pytest.raises(SourceError, match="hides the hash"):
        HubFile("http://127.0.0.1/a.parquet", 1, "*" * 64, path=f"{PATH}/a.parquet")


def test_a_listed_file_can_be_sent_to_a_worker(project, push):
    push({"a.jsonl": ["a"]})
    (file,), _, _ = list_hub_files(tokenloom.Source(name="web", path=[PATH]), None, Store(str(project.store)))
    with pickle.loads(pickle.dumps(file)).open(sequential=True) as raw:
        assert raw.read() == jsonl_bytes(["a"])


ROUTES = ["api/datasets/org/web", "*/tree/*", "*/README.md", "*/a.parquet"]


@pytest.fixture
def one_file(push):
    push({"README.md": card(default="*.parquet"), "a.parquet": ["a"]})


@pytest.mark.parametrize("route", ROUTES)
def test_a_429_that_names_no_wait_is_outlasted_for_the_hubs_five_minute_window(project, hub, one_file, route, caplog):
    hub.on_request = lambda _: sum(hub.waits) > 300 and hub.faults.clear()
    hub.fail(route, status=429)
    assert texts(project.dataset(PATH).train) == ["a"]
    assert hub.waits == [1, 2, 4, 8, 16, 32, 60, 60, 60, 60]
    assert caplog.text.count("may take minutes: HTTP 429") == 1


@pytest.mark.parametrize(("told", "waited"), [(None, 603), (1, 603), (400, 2000), (901, 0)])
def test_a_429_without_end_is_given_up(project, hub, one_file, told, waited):
    hub.fail("*/a.parquet", status=429, headers={"Retry-After": told} if told else {})
    assert "HTTP 429; try again later" in project.refusal(UnavailableError, PATH)
    assert sum(hub.waits) == waited


def test_a_429_uses_up_none_of_the_tries_for_other_faults(project, hub, one_file):
    hub.fail("*/a.parquet", status=429, times=7)
    hub.fail("*/a.parquet", status=502, times=5)
    assert texts(project.dataset(PATH).train) == ["a"]


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("fault", [{"stall": True}, {"cut_after": 5}], ids=["stall", "cut"])
def test_an_answer_that_stalls_or_is_cut_is_asked_for_again(project, hub, one_file, monkeypatch, route, fault):
    monkeypatch.setattr("tokenloom.sources.http.TIMEOUT", 0.5)
    hub.fail(route, times=1, **fault)
    assert texts(project.dataset(PATH).train) == ["a"]
    assert hub.faults[0].times == 0


def test_a_listing_that_always_stalls_fails(project, hub, one_file, monkeypatch):
    monkeypatch.setattr("tokenloom.sources.http.TIMEOUT", 0.2)
    hub.fail("*/tree/*", stall=True)
    assert "timed out" in project.refusal(UnavailableError, PATH)


@pytest.mark.parametrize(("status", "seconds"), [(503, 600), (502, 120)])
def test_a_download_outlasts_minutes_of_5xx_and_then_gives_up(project, hub, http, status, seconds):
    project.jsonl("a.jsonl", ["a"])
    http.fail("a.jsonl", status=status, methods=["GET"])
    assert f"HTTP {status}; try again later" in project.refusal(UnavailableError, http.url("a.jsonl"))
    assert seconds <= sum(hub.waits) < seconds + 60
    http.faults[0].times = len(hub.waits)
    assert texts(project.dataset(http.url("a.jsonl")).train) == ["a"]


def test_a_listing_outlasts_two_minutes_of_5xx(project, hub, one_file):
    hub.on_request = lambda _: sum(hub.waits) > 120 and hub.faults.clear()
    hub.fail("*/tree/*", status=502)
    assert texts(project.dataset(PATH).train) == ["a"]


@pytest.mark.parametrize("route", ROUTES)
def test_a_402_is_reported_as_a_quota_in_the_hubs_own_words(project, hub, one_file, route):
    hub.fail(route, status=402, headers={"X-Error-Message": "Private storage limit reached"})
    message = project.refusal(SourceError, PATH)
    assert [word for word in ["402", "quota", "Private storage limit reached"] if word not in message] == []
    assert hub.waits == []


@pytest.mark.parametrize("fault", [{"status": 500}, {"status": 403}, {"status": 404}, {"status": 200, "body": b"<p>"}])
def test_a_folder_that_could_not_be_listed_is_not_taken_for_empty(project, hub, push, fault):
    push({"README.md": card(default=["x/*", "y/*/*"]), "x/a.jsonl": ["a"], "y/z/b.jsonl": ["b"]})
    hub.fail("*/tree/*/y", **fault)
    assert PATH in project.refusal(SourceError, PATH)
    hub.faults.clear()
    assert texts(project.dataset(PATH).train) == ["a", "b"]


def test_only_the_folders_of_the_chosen_config_are_listed(project, hub, configs):
    project.build(source(config="fr"))
    listed = {request.name.partition(configs)[2] for request in hub.requests if "/tree/" in request.name}
    assert listed == {"", "/fr", "/fr/data"}
