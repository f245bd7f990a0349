"""Keeps every test on loopback and out of the user's own folders, and gives the fixtures that most tests share."""

import gc
import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tests.project import Project
from tests.servers.http import FileServer
from tests.servers.hub import serving
from tests.servers.programs import required
from tests.servers.proxy import Proxy
from tests.servers.s3 import Bucket, S3Server, find_weed
from tokenloom.tasks import TELEMETRY_OFF

settings.register_profile(
    "tokenloom", derandomize=True, database=None, deadline=None, max_examples=40, suppress_health_check=[*HealthCheck]
)
settings.load_profile("tokenloom")


def pytest_configure(config):
    # Prefect reads its settings on import, so a fixture would come too late.
    home = tempfile.mkdtemp(prefix="tokenloom-tests-")
    config.add_cleanup(lambda: shutil.rmtree(home, ignore_errors=True))
    for name in [name for name in os.environ if name.startswith(("PREFECT_", "AWS_", "FSSPEC_S3"))]:
        del os.environ[name]
    os.environ.update(
        TELEMETRY_OFF,
        PREFECT_HOME=f"{home}/prefect",
        TOKENLOOM_STORE=f"{home}/store",
        TOKENLOOM_CACHE=f"{home}/cache",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        AWS_DEFAULT_REGION="us-east-1",
        COLUMNS="200",
        OMP_WAIT_POLICY="PASSIVE",  # or torch's and numpy's idle threads would spin on the other tests' cores
        OPENBLAS_NUM_THREADS="1",
    )
    gc.set_threshold(20_000)  # each full collection goes through all of torch and Prefect


def pytest_collection_modifyitems(items):
    for item in items:
        if "s3_server" in item.fixturenames:  # it takes a quarter of a minute to start
            item.add_marker(pytest.mark.slow)
    # These folders have the files that take minutes. They go first, so that no process is left alone with one.
    items.sort(key=lambda item: item.path.parent.name not in ("faults", "service"))


@pytest.fixture(autouse=True)
def _own_folders(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKENLOOM_STORE", str(tmp_path / "store"))
    monkeypatch.setenv("TOKENLOOM_CACHE", str(tmp_path / "cache"))


@pytest.fixture(autouse=True)
def _tiktoken_stays_offline(monkeypatch):
    def refuse(location):
        raise ConnectionError(f"tests do not download {location}")

    monkeypatch.setattr("tiktoken.load.read_file", refuse)


@pytest.fixture
def project(tmp_path):
    """An empty folder for sources and recipes, with the store that TOKENLOOM_STORE names."""
    return Project(tmp_path)


@pytest.fixture
def http(project):
    """A loopback server for the files in `project.folder`."""
    with FileServer(project.folder) as server:
        yield server


@pytest.fixture
def hub(tmp_path):
    """A loopback Hugging Face hub for data sets, which HF_ENDPOINT names."""
    with serving(tmp_path / "hub") as server:
        yield server


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    advice = "SeaweedFS is not installed: put weed on PATH or in .tools/seaweedfs/bin, or set TOKENLOOM_WEED"
    weed = required(find_weed(), advice)
    with S3Server(weed, tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture
def s3(s3_server, monkeypatch):
    """A fresh bucket at `s3.url`, which this process and its children reach through `s3.proxy`."""
    with Proxy(s3_server.port) as proxy:
        yield Bucket(s3_server, proxy, monkeypatch)


@pytest.fixture
def small_pieces(monkeypatch):
    """Cuts files into pieces of 4 KiB, so that a small file shows what a huge one does."""
    monkeypatch.setattr("tokenloom.sources.pieces.PIECE_BYTES", 4096)
    return 4096


@pytest.fixture(scope="session")
def vectors():
    """Reads a vector file by name, from TOKENLOOM_VECTORS or else tests/vectors."""
    folder = Path(os.environ.get("TOKENLOOM_VECTORS") or Path(__file__).parent / "vectors")
    return lambda name: json.loads((folder / f"{name}.json").read_text(encoding="utf-8"))
