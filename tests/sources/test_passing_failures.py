"""A failure that may pass is neither kept in the store nor taken as final."""

import threading
import time
from types import SimpleNamespace

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from tests.corpus import prose
from tests.project import jsonl_bytes, work
from tests.reference import texts
from tokenloom.errors import SourceError

NEEDS_A_MODEL = """\
import os


def clean(row):
    if row["text"] == "two" and not os.environ.get("MODEL_LOADED"):
        raise RuntimeError("the model is not loaded")
    return row["text"]
"""


@pytest.fixture(params=["local", "remote", "joined"])
def cleaned(request, project, http):
    project.write("cleaning.py", NEEDS_A_MODEL)
    path = project.jsonl("a.jsonl", ["one", "two", "three"])
    source = {"path": http.url("a.jsonl") if request.param == "remote" else path, "transform": "cleaning:clean"}
    return source | ({"join_rows": 2} if request.param == "joined" else {})


def words(project):
    return " ".join(texts(project.load().train)).split()


def test_a_transform_that_failed_once_is_tried_again(project, cleaned, monkeypatch):
    assert "line 2 made the transform raise RuntimeError: the model" in project.refusal(SourceError, cleaned)
    monkeypatch.setenv("MODEL_LOADED", "1")
    project.build(cleaned)
    assert words(project) == ["one", "two", "three"]
    assert work(project.build(cleaned)) == []


def test_a_row_that_it_failed_on_is_skipped_only_while_it_fails(project, cleaned, monkeypatch):
    source = cleaned | {"on_bad_row": "skip"}
    for _ in range(2):
        report = project.build(source)
        assert (report["ref"], report["sources"][0]["dropped"]) == ("corpus@v1", {"blank": 0, "bad_row": 1})
        assert words(project) == ["one", "three"]
    monkeypatch.setenv("MODEL_LOADED", "1")
    assert project.build(source)["sources"][0]["dropped"] == {"blank": 0}
    assert words(project) == ["one", "two", "three"]
    assert project.cli("gc", "--delete").code == 0
    assert [project.cli("verify", ref).code for ref in project.refs()] == [0, 0]


def test_a_row_that_is_bad_in_itself_is_not_read_again(project):
    source = {"path": project.write("a.jsonl", jsonl_bytes(["one"]) + b"{broken\n"), "on_bad_row": "skip"}
    project.build(source)
    assert work(project.build(source)) == []


@pytest.mark.slow
def test_one_cut_answer_from_s3_loses_no_source(project, s3):
    rows = prose(2000)
    source = {"path": s3.put("a.jsonl", jsonl_bytes(rows)), "on_error": "skip"}
    s3.proxy.stall(after=20_000)  # past the listing, and within the file's body
    cutter = threading.Thread(target=lambda: s3.proxy.stalled.wait(60) and s3.proxy.restore(), daemon=True)
    cutter.start()
    data = project.dataset(source, project.jsonl("b.jsonl", ["other"]))
    cutter.join()
    assert texts(data.train) == [*rows, "other"]
    assert s3.fetches("a.jsonl") == 2


@pytest.fixture
def flaky(monkeypatch):
    """A file system with one file, `flaky://data/a.jsonl`. Each call that is named in `faults` takes its next one."""

    class Flaky(MemoryFileSystem):
        protocol = "flaky"
        cachable = False

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path.removeprefix("flaky://"))

        def _answer(self, call, answer):
            fault = self.faults[call].pop() if self.faults.get(call) else None
            if isinstance(fault, Exception):
                raise fault
            return fault(answer) if fault else answer

        def info(self, *arguments, **options):
            return self._answer("info", super().info(*arguments, **options))

        def ls(self, *arguments, **options):
            return self._answer("ls", super().ls(*arguments, **options))

        def cat_file(self, *arguments, **options):
            return self._answer("cat_file", super().cat_file(*arguments, **options))

    Flaky.store, Flaky.pseudo_dirs, Flaky.faults = {}, [""], {}
    fsspec.register_implementation("flaky", Flaky, clobber=True)
    Flaky().pipe_file("flaky://data/a.jsonl", jsonl_bytes(["one", "two"]))
    monkeypatch.setattr("tokenloom.waiting.WAITS", [0] * 6)
    return Flaky.faults


@pytest.mark.parametrize(
    ("call", "fault"),
    [("info", TimeoutError()), ("cat_file", ConnectionResetError()), ("cat_file", lambda data: data[:16])],
)
def test_a_call_that_fails_a_few_times_is_made_again(project, flaky, call, fault):
    flaky[call] = [fault] * 3
    assert texts(project.dataset("flaky://data").train) == ["one", "two"]
    assert flaky[call] == []


def test_a_call_that_keeps_failing_says_to_come_back(project, flaky):
    flaky["cat_file"] = [ConnectionResetError("reset by peer")] * 99
    assert "a.jsonl (reset by peer); try again later" in project.refusal(SourceError, "flaky://data")
    flaky.clear()
    assert texts(project.dataset("flaky://data").train) == ["one", "two"]


@pytest.mark.parametrize("call", ["info", "cat_file"])
def test_a_403_as_gcsfs_raises_it_points_to_permissions_at_once(project, flaky, call):
    flaky[call] = [OSError("Forbidden: b/data/o\ncaller does not have storage.objects.get access")] * 2
    assert "check your credentials and their permissions" in project.refusal(SourceError, "flaky://data")
    assert len(flaky[call]) == 1


def slow_down():
    """As s3fs raises it."""
    from botocore.exceptions import ClientError
    from s3fs.errors import translate_boto_error

    answer = {"Error": {"Code": "SlowDown", "Message": "Reduce your rate"}, "ResponseMetadata": {"HTTPStatusCode": 503}}
    return translate_boto_error(ClientError(answer, "GetObject"))


def test_a_busy_file_system_is_waited_for_ten_minutes(project, flaky, monkeypatch):
    waits = []
    monkeypatch.setattr("tokenloom.sources.inputs.time", SimpleNamespace(time=time.time, sleep=waits.append))
    flaky["cat_file"] = [slow_down()] * 99
    assert "Reduce your rate); try again later" in project.refusal(SourceError, "flaky://data")
    assert sum(waits) == 600
    flaky["cat_file"] = [slow_down()] * len(waits)
    assert texts(project.dataset("flaky://data").train) == ["one", "two"]
