"""Each function does one kind of harm to a Trial and checks what follows, for the tests and the soak."""

import itertools
import os
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import psutil

from tests.servers.http import FileServer
from tests.service.running import Service
from tests.waiting import PATIENCE, until, until_ended
from tokenloom import lineage
from tokenloom.errors import StoreError, UnavailableError
from tokenloom.sources import formats
from tokenloom.storage.store import Store
from tokenloom.waiting import spawn

FORMATS = ["web.jsonl", "web.jsonl.gz", "web.parquet"]
CHANGES = ["rewritten", "replaced", "truncated", "appended", "deleted"]
STOPPED = "Stopped. Finished pieces are kept: run the same command again to go on."


def kills(trial, count=5):
    """SIGKILL a build, and then each build that goes on from it. Gives how many were still running when hit."""
    expected = trial.undisturbed()
    finished, hits = {}, 0
    for progress in sorted(trial.random.sample(range(len(expected["steps"]) + 1), count)):
        command = trial.start(workers=trial.random.choice([1, 2]))
        until(lambda: command.ended or _has_begun(trial, command), pause=0.005)  # noqa: B023
        until(lambda: command.ended or len(trial.artifact_ids()) >= progress, pause=0.002)  # noqa: B023
        time.sleep(trial.random.uniform(0, 0.004))
        command.stop(signal.SIGKILL)
        assert command.wait() in (0, -signal.SIGKILL), command.err
        hits += command.wait() != 0
        before, finished = finished, trial.sound_artifacts()
        assert before.items() <= finished.items()  # a manifest names its run, so none was made again
        assert [version.fingerprint for version in trial.sound_versions()] in ([], [expected["fingerprint"]])
    trial.resume(expected)
    lineage.gc(delete=True, store=trial.url)
    trial.sound_artifacts()
    assert len(trial.sound_versions()) == 1
    return hits


def _has_begun(trial, command):
    leases = trial.store.files.each(trial.store.get, list(trial.store.files.listing("leases/builds")))
    return any(lease and lease["pid"] == command.process.pid for lease in leases)


def stop(trial, number, workers=2, server=None):
    """Signal a build in mid-piece, while its server is absent, "starting" or "up". Gives the seconds it took."""
    trial.set_trap()
    command = trial.start(workers, server=bool(server))
    command.caught_in(trial.trap)
    if server:
        until(lambda: command.ended or _has_server(command))
    if server == "up":
        until(lambda: command.ended or _is_recorded(trial))
    seconds = command.stop(number)
    assert (command.wait(), command.out, command.err.count(STOPPED)) == (128 + number, "", 1), command.err
    assert trial.sound_versions() == []
    trial.trap.release()
    trial.resume()
    return seconds


def cancel(trial):
    """Ask a server to cancel a build in mid-piece, as the UI does. Gives the seconds until its processes had ended."""
    trial.set_trap()
    with Service(trial.project, trial.recipe(), "--cron", "0 0 29 2 *") as service:
        run = service.start("scheduled-corpus", workers=2)
        flow = psutil.Process(trial.trap.caught()).parent()
        processes, began = [flow, *flow.children()], time.monotonic()
        service.post(f"/flow_runs/{run['id']}/set_state", state={"type": "CANCELLING"})
        until_ended(processes)
        seconds = time.monotonic() - began
        assert service.finished(run)["state_type"] == "CANCELLED"
    assert trial.sound_versions() == []
    trial.trap.release()
    trial.resume()
    return seconds


def _has_server(command):
    with suppress(psutil.Error):
        return any("tokenloom.service.embedded_main" in child.cmdline() for child in command.children())
    return False


def _is_recorded(trial):
    return any(trial.store.get(path)["flow_run"] for path in trial.store.files.listing("runs"))


def crowd(trial, seeds):
    """One build for each seed, all at once under one name, while gc deletes all it may."""
    expected = {seed: trial.undisturbed(seed=seed)["fingerprint"] for seed in set(seeds)}
    Store.create(trial.url)
    trial.set_trap()
    commands = [trial.start(workers=1, seed=seed) for seed in seeds]
    commands[0].caught_in(trial.trap, times=len(seeds))  # all are under way, and none has published
    lineage.gc(delete=True, store=trial.url)
    trial.trap.release()

    def swept_to_the_end():
        lineage.gc(delete=True, store=trial.url)
        time.sleep(trial.random.uniform(0, 0.3))
        return all(command.ended for command in commands)

    until(swept_to_the_end, pause=0)
    reports = [command.report() for command in commands]
    assert [report["fingerprint"] for report in reports] == [expected[seed] for seed in seeds]
    assert [report["warnings"] for report in reports] == [[]] * len(seeds)
    versions = trial.sound_versions()
    assert [version.number for version in versions] == list(range(1, len(expected) + 1))
    assert {(each.ref, each.fingerprint) for each in versions} == {(r["ref"], r["fingerprint"]) for r in reports}
    assert sum(report["published"] for report in reports) == len(expected)
    trial.sound_artifacts()


def killed_workers(trial, workers=2):
    """Every worker, busy or idle, is killed as the kernel does for memory."""
    trial.set_trap()
    command = trial.start(workers)
    command.caught_in(trial.trap)
    for child in command.children():
        child.kill()
    command.caught_in(trial.trap, times=2)
    trial.trap.release()
    report = command.report()
    assert any("killed for memory" in warning for warning in report["warnings"])
    trial.check(report)


def write_source(trial, name, texts):
    if name.endswith(".parquet"):
        return trial.project.parquet(name, texts, row_group_size=50, compression="none")
    return trial.project.jsonl(name, texts)


def changed_input(trial, name, change):
    """The file changes between the cutting of two slices. Its first content is then put back, with a new stamp."""
    path = Path(write_source(trial, name, trial.texts))
    other = Path(write_source(trial, f"other-{name}", [text.replace("seed", "SEED") for text in trial.texts]))
    trial.source["path"], original, cut = str(path), path.read_bytes(), formats.cut
    moment = trial.random.randrange(4)

    def cut_and_change(*arguments):
        for number, piece in enumerate(cut(*arguments)):
            yield piece
            if number == moment:
                {
                    "rewritten": lambda: path.write_bytes(other.read_bytes()),
                    "replaced": lambda: other.replace(path),
                    "truncated": lambda: os.truncate(path, len(original) // 2),
                    "appended": lambda: path.write_bytes(original + other.read_bytes()),
                    "deleted": path.unlink,
                }[change]()

    words = f"cannot read {path}" if change == "deleted" else f"{path} changed while it was being read"
    with trial.failing(UnavailableError, words), patch.object(formats, "cut", cut_and_change):
        trial.build()
    path.write_bytes(original)
    trial.check(trial.build())


def cut_download(trial, name):
    """A web server hangs up three times in mid-answer."""
    size = os.path.getsize(write_source(trial, name, trial.texts))
    expected = trial.undisturbed()
    with FileServer(trial.project.folder) as server, patch("tokenloom.sources.http.FIRST_WAIT", 0.01):
        for _ in range(3):
            server.fail(name, cut_after=trial.random.randrange(1, size // 20), times=1, methods=("GET",))
        trial.source["path"] = server.url(name)
        trial.check(trial.build(), expected)
        assert [fault.times for fault in server.faults] == [0, 0, 0]


def outage(trial, proxy):
    """The store is out of reach from a random moment until the build has said that it will try again."""
    trial.set_trap()
    command = trial.start(workers=trial.random.choice([1, 2]))
    command.caught_in(trial.trap)
    proxy.cut()
    trial.trap.release()
    try:
        until(lambda: command.ended or "trying again: cannot" in command.err)
    finally:
        proxy.restore()
    trial.check(command.report())


def lost_folder(trial):
    """A local store becomes unusable in mid-build, as when its mount fails, and returns later."""
    trial.set_trap()
    result = spawn(trial.build)
    trial.trap.caught()
    folder, away = Path(trial.url), Path(f"{trial.url}-away")
    for attempt in itertools.count():  # a write may make the folder anew between these two calls
        folder.rename(f"{away}{attempt or ''}")
        with suppress(FileExistsError):
            folder.symlink_to(os.devnull)
            break
    trial.trap.release()
    error = result.exception(PATIENCE)
    folder.unlink()
    away.rename(folder)
    assert isinstance(error, StoreError) and f"cannot use {folder}" in str(error), error
    assert trial.sound_versions() == []
    trial.resume()


@contextmanager
def small_disk(folder):
    """Whether a real file system of 2 MiB could be mounted on the folder."""
    folder.mkdir()
    try:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", folder], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        yield False
        return
    try:
        yield True
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def full_disk(trial, workers=1):
    """The trial's store is on a `small_disk`, which is filled until only a part of the build fits."""
    filler = Path(trial.url).parent / "filler"
    disk = os.statvfs(filler.parent)
    filler.write_bytes(bytes(disk.f_bavail * disk.f_frsize - trial.random.randrange(60) * 4096))
    with trial.failing(StoreError, f"no space left for {trial.url}"):
        trial.build(workers)
    filler.unlink()
    trial.resume()
