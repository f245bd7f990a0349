"""An fsspec file system in memory whose calls can fail, come back short, or be held up.

`memory://<disk>` is like an object store. `plain://<disk>` has neither a `find` of its own nor an atomic create.
"""

import itertools
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import fsspec
import pytest

DISKS = {}
READS, LISTINGS, WRITES = {"read"}, {"list"}, {"write", "create", "delete"}
CALLS = {*READS, *LISTINGS, *WRITES, "info"}


class Disk:
    """One store's files. Every call goes through `fault(call, path, act)`, where `act()` does what was asked."""

    def __init__(self, files=(), scheme="memory"):
        self.files = dict(files)  # path: (bytes, when they were written)
        self.url = f"{scheme}://{uuid.uuid4().hex}"
        DISKS[self.url.partition("://")[2]] = self
        self.mend()

    def mend(self):
        self.fault = lambda call, path, act: act()

    def strike(self, fault, calls, numbers, below=""):
        """Of those calls to paths that begin with `below`, the ones with these numbers go through `fault(act)`."""
        counter, self.struck = itertools.count(), []

        def choose(call, path, act):
            if call in calls and path.startswith(below) and next(counter) in numbers:
                self.struck.append(f"{call} {path}")
                return fault(act)
            return act()

        self.fault = choose

    def contents(self, *folders):
        return {path: data for path, (data, _) in self.files.copy().items() if path.startswith(folders)}


def fail(act):
    raise ConnectionResetError("the line went dead")


def lose_answer(act):
    act()
    fail(act)


def shorten(act):
    answer = act()
    return answer[: len(answer) // 2]


def not_found(act):
    raise FileNotFoundError


class PlainFileSystem(fsspec.AbstractFileSystem):
    protocol = "plain"

    def _call(self, call, full, act):
        name, _, path = self._strip_protocol(full).partition("/")
        disk = DISKS[name]
        return disk.fault(call, path, lambda: act(disk.files, path))

    def _below(self, full, files, path):
        root, prefix = self._strip_protocol(full).partition("/")[0], f"{path}/".lstrip("/")
        return [_info(f"{root}/{name}", file) for name, file in sorted(files.copy().items()) if name.startswith(prefix)]

    def ls(self, full, detail=True):
        def act(files, path):
            folder, children = self._strip_protocol(full), {}
            for info in self._below(full, files, path):
                child, deeper, _ = info["name"].removeprefix(f"{folder}/").partition("/")
                children[child] = {"name": f"{folder}/{child}", "size": 0, "type": "directory"} if deeper else info
            if not children:
                raise FileNotFoundError(path)
            return list(children.values())

        return self._call("list", full, act)

    def info(self, full):
        def act(files, path):
            if path not in files and self._below(full, files, path):
                return {"name": full, "size": 0, "type": "directory"}
            return _info(full, _file(files, path))

        return self._call("info", full, act)

    def makedirs(self, full, exist_ok=False):
        self._call("mkdir", full, lambda files, path: None)

    def cat_file(self, full, start=None, end=None):
        return self._call("read", full, lambda files, path: _file(files, path)[0][start:end])

    def pipe_file(self, full, value, mode="overwrite"):
        def act(files, path):
            if mode == "create" and self.protocol == "memory" and path in files:
                raise FileExistsError(path)
            files[path] = (bytes(value), time.time())

        self._call("create" if mode == "create" else "write", full, act)

    def put_file(self, local, full):
        self.pipe_file(full, Path(local).read_bytes())

    def rm_file(self, full):
        self._call("delete", full, lambda files, path: files.pop(path, None))


class ObjectFileSystem(PlainFileSystem):
    protocol = "memory"  # for which a build keeps its work in this process

    def find(self, full, maxdepth=None, detail=True):
        return {info["name"]: info for info in self._call("list", full, lambda *place: self._below(full, *place))}


def _file(files, path):
    if not (file := files.get(path)):
        raise FileNotFoundError(path)
    return file


def _info(name, file):
    return {"name": name, "size": len(file[0]), "type": "file", "mtime": file[1]}


@contextmanager
def mounted():
    real = fsspec.get_filesystem_class("memory")
    fsspec.register_implementation("plain", PlainFileSystem, clobber=True)
    fsspec.register_implementation("memory", ObjectFileSystem, clobber=True)
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("tokenloom.storage.cache._WAITS", (0, 0.001, 0.001))
            yield
    finally:
        fsspec.register_implementation("memory", real, clobber=True)
        DISKS.clear()
