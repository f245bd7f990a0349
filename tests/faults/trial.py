"""One corpus and one empty store to do harm to, and the checks that must hold afterwards."""

import json
import os
import random
import signal
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import psutil

import tokenloom
from tests import reference
from tests.corpus import prose
from tests.project import Project, work
from tests.trap import Trap
from tests.waiting import PATIENCE, until_ended
from tokenloom import lineage
from tokenloom.storage.artifacts import all_artifact_ids, read_file, read_manifest
from tokenloom.storage.store import Store
from tokenloom.storage.versions import kept_versions

PIECE_BYTES = 8192
HOLDOUT = 0.1

_COMMAND = f"""
import signal, tokenloom.cli, tokenloom.sources.pieces
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it ignored
tokenloom.sources.pieces.PIECE_BYTES = {PIECE_BYTES}
tokenloom.cli.main()
"""


class Command:
    """The command line in a process group of its own, as a shell starts it."""

    def __init__(self, arguments, folder, environment):
        self._out, self._err = (folder / f"{uuid.uuid4().hex}.log" for _ in range(2))
        with self._out.open("w") as out, self._err.open("w") as err:
            self.process = subprocess.Popen(
                [sys.executable, "-c", _COMMAND, *map(str, arguments)],
                env=os.environ | environment,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        self._seen = set()

    out = property(lambda self: self._out.read_text())
    err = property(lambda self: self._err.read_text())
    ended = property(lambda self: self.process.poll() is not None)

    def caught_in(self, trap, times=1):
        return trap.caught(times, lambda: self.ended and (self.err or True))

    def children(self):
        found = []
        with suppress(psutil.NoSuchProcess):
            found = [] if self.ended else psutil.Process(self.process.pid).children(recursive=True)
        self._seen.update(found)
        return found

    def stop(self, number):
        """Send the signal, and give the seconds until the command and every process of its own had ended."""
        self.process.send_signal(signal.SIGSTOP)  # so that it starts no child unseen
        self.children()
        if number != signal.SIGKILL:
            self.process.send_signal(signal.SIGCONT)
        began = time.monotonic()
        if number == signal.SIGINT:  # a terminal sends it to the whole group
            os.killpg(self.process.pid, number)
        else:
            self.process.send_signal(number)
        self.wait()
        return time.monotonic() - began

    def wait(self):
        code = self.process.wait(PATIENCE)
        until_ended(self._seen)
        assert "Traceback" not in self.err, self.err
        return code

    def report(self):
        assert self.wait() == 0, self.err
        return json.loads(self.out)

    def end(self):
        self.children()
        self.process.kill()
        self.process.wait()
        for child in self._seen:
            with suppress(psutil.NoSuchProcess):
                child.kill()


class Trial:
    def __init__(self, root, store, seed, rows=500):
        self.random = random.Random(seed)
        self.root, self.url = Path(root), str(store)
        self.project = Project(root, self.url)
        self.store = Store(self.url)
        self.texts = prose(rows, f"seed{seed}-")
        self.source = {"path": self.project.jsonl("web.jsonl", self.texts)}
        self.trap, self._commands = None, []

    def __enter__(self):
        self._small = patch("tokenloom.sources.pieces.PIECE_BYTES", PIECE_BYTES)
        self._small.start()
        return self

    def __exit__(self, *_):
        self._small.stop()
        if self.trap:
            self.trap.release()
        for command in self._commands:
            command.end()

    def _fields(self, **changes):
        return {"order": "shuffle", "holdout": {"fraction": HOLDOUT}, "shard_tokens": 16384} | changes

    def build(self, workers=1, **changes):
        return self.project.build(self.source, workers=workers, **self._fields(**changes))

    def undisturbed(self, **changes):
        """The same build's report, from a store of its own."""
        return Project(self.root, self.root / uuid.uuid4().hex).build(self.source, **self._fields(**changes))

    def recipe(self, **changes):
        fields = self.project.fields(self.source, **self._fields(**changes))
        return self.project.write(f"{uuid.uuid4().hex}.yaml", json.dumps(fields))

    def start(self, workers=2, server=False, **changes):
        arguments = ["build", self.recipe(**changes), "--store", self.url, "--json", "--workers", workers]
        arguments += [] if server else ["--no-server"]
        self._commands.append(Command(arguments, self.root, {"TMPDIR": str(self.root)}))
        return self._commands[-1]

    def set_trap(self, spin=False):
        """Builds halt at a row in the corpus's second half, until `trap.release`."""
        self.trap = Trap(self.project, self.random.choice(self.texts[len(self.texts) // 2 :]), spin)
        self.source["transform"] = self.trap.transform

    def artifact_ids(self):
        return all_artifact_ids(self.store)

    def sound_artifacts(self):
        """Every visible artifact, having read all its bytes against their SHA-256."""
        artifacts = self.store.files.each(lambda name: read_manifest(self.store, name), self.artifact_ids())
        files = list({file for artifact in artifacts for file in artifact.files.values()})
        self.store.files.each(lambda file: read_file(self.store.files, file), files)
        return {artifact.id: artifact for artifact in artifacts}

    def sound_versions(self):
        versions = kept_versions(self.store)
        for version in versions:
            assert lineage.verify(version.ref, store=self.url)["problems"] == []
        return versions

    def check(self, report, expected=None):
        """The store holds one version: the undisturbed build's, with the documents that the reference gives."""
        assert report["fingerprint"] == (expected or self.undisturbed())["fingerprint"]
        assert [(each.ref, each.fingerprint) for each in self.sound_versions()] == [
            ("corpus@v1", report["fingerprint"])
        ]
        data = tokenloom.load("corpus", store=self.url)
        train, validation = reference.split_source(self.texts, fraction=HOLDOUT)
        assert sorted(reference.documents(data.train)) == sorted(train)
        assert reference.documents(data.validation) == validation

    def resume(self, expected=None):
        """Build again: it does exactly the work that is left, and the result is right."""
        expected = expected or self.undisturbed()
        finished = self.sound_artifacts()
        report = self.build()
        assert len(work(report)) == len(expected["steps"]) - len(finished)
        assert finished.items() <= self.sound_artifacts().items()
        self.check(report, expected)

    @contextmanager
    def failing(self, kind, words):
        """What runs inside must fail with this error, and leave a sound store with no version."""
        try:
            yield
        except kind as error:
            assert words in str(error), error
        else:
            raise AssertionError("the build did not fail")
        self.sound_artifacts()
        assert self.sound_versions() == []
