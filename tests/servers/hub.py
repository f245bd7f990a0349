"""A loopback Hugging Face hub for data sets: the routes, headers and error codes that `huggingface_hub` reads.

Large files redirect to a second server, as they do to the hub's CDN.
"""

import json
import re
import socket
import struct
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from hashlib import sha1, sha256
from types import SimpleNamespace
from urllib.parse import parse_qs, quote, unquote, urlsplit

import pytest
import yaml

from tests.servers.http import FileServer, _Handler

TOKEN = "hf_" + "loopback" * 4
_PAGE = 5
_ROUTE = re.compile(r"/(?:api/)?datasets/([^/]+/[^/]+)(?:/(revision|tree|paths-info|resolve)/([^/]+)(?:/(.*))?)?")


def card(**configs):
    """A README that declares these configs. Each is a pattern for `train`, or a config's fields."""
    entries = [
        {"config_name": name}
        | (value if isinstance(value, dict) else {"data_files": [{"split": "train", "path": value}]})
        for name, value in configs.items()
    ]
    return f"---\n{yaml.safe_dump({'configs': entries})}---\n# A data set\n"


def blob_id(data):
    return sha1(b"blob %d\0" % len(data) + data).hexdigest()


def _is_large(name):
    return name.endswith((".parquet", ".gz", ".zst", ".tar", ".zip"))


@dataclass
class Repository:
    access: str = "public"  # or private, gated, or masked: readable, but listed as a gated one is
    commits: dict = field(default_factory=dict)
    refs: dict = field(default_factory=dict)


class HubServer(FileServer):
    """`requests` and `fail` are the hub's own, where a fault's name is a glob. `cdn` has its own."""

    def __init__(self, folder, tls=None):
        folder.mkdir(exist_ok=True)
        super().__init__(folder, tls)
        self._server.RequestHandlerClass = _HubHandler
        self.cdn = FileServer(folder, tls)
        self.repositories = {}
        self.resets = set()  # the numbers of the requests that get a TCP reset for an answer
        self.arrivals = 0
        self.on_request = lambda request: None
        self.waits = []
        self._digests = {}

    def __enter__(self):
        self.cdn.__enter__()
        return super().__enter__()

    def __exit__(self, *_):
        self.cdn.__exit__()
        super().__exit__()

    def push(self, name, files, ref="main", access="public"):
        """Commit these files on top of the ref, and give the commit's id."""
        repository = self.repositories.setdefault(name, Repository())
        repository.access = access
        files = {path: data.encode() if isinstance(data, str) else data for path, data in files.items()}
        for path, data in files.items():
            if _is_large(path):
                self._digests[path] = sha256(data).hexdigest()
                (self.folder / self._digests[path]).write_bytes(data)
        tree = repository.commits.get(repository.refs.get(ref), {}) | files
        commit = sha1(repr(sorted((path, blob_id(data)) for path, data in tree.items())).encode()).hexdigest()
        repository.commits[commit], repository.refs[ref] = tree, commit
        return commit

    def on_cdn(self, path):
        return self._digests[path]

    def fetched(self, path=None):
        """How many bytes of a large file, or of all, the CDN has sent."""
        return self.cdn.bytes_served(path and self.on_cdn(path))

    def forget_requests(self):
        self.requests.clear()
        self.cdn.requests.clear()

    def take_fault(self, request):
        self.on_request(request)
        with self._lock:
            for fault in self.faults:
                if fnmatchcase(request.name, fault.name) and fault.times > 0:
                    fault.times -= 1
                    return fault
        return None


@contextmanager
def serving(folder, tls=None):
    """A hub that HF_ENDPOINT names. In this process, waits between tries are noted in `waits` and not slept."""
    # This reads HF_ENDPOINT once, on import, and other tests need the real hub's tokenizers.
    import huggingface_hub.constants  # noqa: F401

    with HubServer(folder, tls) as hub, pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_ENDPOINT", hub.url())
        patch.delenv("HF_TOKEN", raising=False)
        patch.delenv("HF_HUB_OFFLINE", raising=False)
        patch.setenv("HF_TOKEN_PATH", str(folder / "no-token"))
        patch.setattr("huggingface_hub.constants.HF_TOKEN_PATH", str(folder / "no-token"))
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        clock = SimpleNamespace(**vars(time) | {"sleep": hub.waits.append})
        patch.setattr("tokenloom.sources.http.time", clock)
        patch.setattr("socket.create_connection", partial(_with_small_buffer, socket.create_connection))
        yield hub


def _with_small_buffer(connect, *arguments, **options):
    """Linux grows a client's receive buffer to megabytes, which would count as fetched though nobody read them."""
    connection = connect(*arguments, **options)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 17)
    return connection


def _json(value, status=200, headers=None):
    return status, {"Content-Type": "application/json"} | (headers or {}), json.dumps(value).encode()


def _error(status, code, message):
    return _json({"error": message}, status, {"X-Error-Message": message} | ({"X-Error-Code": code} if code else {}))


def _entries(files, masked):
    """Every folder and file of a commit, folders first. `masked` hides the large files' hashes."""
    folders = {path[: slash.start()] for path in files for slash in re.finditer("/", path)}
    entries = [
        {"type": "directory", "oid": blob_id(path.encode()), "size": 0, "path": path} for path in sorted(folders)
    ]
    for path, data in sorted(files.items()):
        entries.append({"type": "file", "oid": blob_id(data), "size": len(data), "path": path})
        if _is_large(path):
            digest = sha256(data).hexdigest()
            pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{digest}\nsize {len(data)}\n".encode()
            lfs = {"oid": "*" * 64 if masked else digest, "size": len(data), "pointerSize": len(pointer)}
            entries[-1] |= {"oid": blob_id(pointer), "lfs": lfs}
    return entries


class _HubHandler(_Handler):
    def do_GET(self):
        hub = self.server.owner
        self.form = parse_qs(self.rfile.read(int(self.headers.get("content-length", 0))).decode())
        with hub._lock:
            hub.arrivals += 1
            reset = hub.arrivals in hub.resets
        if not reset:
            return super().do_GET()
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.connection.close()
        self.close_connection = True
        return None

    do_HEAD = do_POST = do_GET

    def _file(self, hub, request):
        url = urlsplit(self.path)
        if not (route := _ROUTE.fullmatch(url.path)):
            return _error(404, None, "Sorry, we can't find the page you are looking for.")
        name, action, revision, path = (unquote(part or "") for part in route.groups())
        repository = hub.repositories.get(name)
        known = request.headers.get("authorization") == f"Bearer {TOKEN}"
        if request.headers.get("authorization", "").startswith("Bearer") and not known:
            return _error(401, None, "Invalid credentials in Authorization header")
        if not repository and known:
            return _error(404, "RepoNotFound", "Repository not found")
        if not repository or (repository.access == "private" and not known):
            return _error(401, None, "Invalid username or password.")
        commit = repository.refs.get(revision or "main", revision)
        if (files := repository.commits.get(commit)) is None:
            return _error(404, "RevisionNotFound", f"Invalid rev id: {revision}")
        if action == "resolve":
            if repository.access == "gated" and not known and path != "README.md":
                return _error(401, "GatedRepo", f"Access to dataset {name} is restricted.")
            return self._resolve(hub, request, commit, path, files.get(path))
        masked = repository.access == "masked" or (repository.access == "gated" and not known)
        if action == "tree":
            return self._tree(hub, url, path, _entries(files, masked))
        if action == "paths-info":
            return _json([entry for entry in _entries(files, masked) if entry["path"] in self.form["paths"]])
        return _json({"id": name, "sha": commit, "siblings": [{"rfilename": path} for path in files]})

    def _tree(self, hub, url, folder, entries):
        query = {key: values[0] for key, values in parse_qs(url.query).items()}
        recursive, cursor = query.get("recursive", "").lower() == "true", int(query.get("cursor", 0))
        prefix = f"{folder}/" if folder else ""
        inside = [entry for entry in entries if entry["path"].startswith(prefix)]
        if not inside and folder:
            return _error(404, "EntryNotFound", f"{quote(folder)} does not exist")
        inside = [entry for entry in inside if recursive or "/" not in entry["path"][len(prefix) :]]
        following = f"{hub.url()}{url.path[1:]}?recursive={recursive}&cursor={cursor + _PAGE}"
        link = {"Link": f'<{following}>; rel="next"'} if cursor + _PAGE < len(inside) else {}
        return _json(inside[cursor : cursor + _PAGE], headers=link)

    def _resolve(self, hub, request, commit, path, data):
        if data is None:
            return _error(404, "EntryNotFound", "Entry not found")
        headers = {"X-Repo-Commit": commit, "Accept-Ranges": "bytes"}
        if _is_large(path):
            digest = sha256(data).hexdigest()
            linked = {"X-Linked-Etag": f'"{digest}"', "X-Linked-Size": len(data)}
            return 302, headers | linked | {"Location": f"{hub.cdn.url(digest)}?Signature=cdn-signature"}, b""
        headers["ETag"] = f'"{blob_id(data)}"'
        if not (span := re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("range", ""))):
            return 200, headers, data
        start, end = int(span[1]), min(int(span[2] or len(data)) + 1, len(data))
        return 206, headers | {"Content-Range": f"bytes {start}-{end - 1}/{len(data)}"}, data[start:end]
