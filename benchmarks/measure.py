"""A command's wall time, and the peak memory of all its processes together. Linux only, for PSS.

RSS counts a shared page once in each process, so its sum is an upper bound. PSS divides the page among them.
"""

import itertools
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

INTERVAL = 0.1
# Finding children scans every process, and PSS walks the page tables. So both wait for every fifth sample,
# though PSS is also read when RSS has just grown to a new peak.
SLOW_EVERY = 5
GROWTH = 1.03


@dataclass(frozen=True)
class Measurement:
    seconds: float
    rss: int
    pss: int
    largest: int  # the peak RSS of any one process
    cpu: float  # seconds, of all its processes
    own_cpu: float  # of the first process alone
    sampling_seconds: float  # the CPU time that watching took
    output: str


class _Sampler(threading.Thread):
    def __init__(self, pid: int) -> None:
        super().__init__(daemon=True)
        self.root = psutil.Process(pid)
        self.finished = threading.Event()
        self.rss = self.pss = self.largest = 0
        self.seconds = 0.0

    def run(self) -> None:
        tree = [self.root]
        for sample in itertools.count():
            if self.finished.wait(INTERVAL):
                break
            if slow := sample % SLOW_EVERY == 0:
                with suppress(psutil.NoSuchProcess):
                    tree = [self.root, *self.root.children(recursive=True)]
            rss = _total(tree, lambda process: process.memory_info().rss)
            if slow or rss > self.rss * GROWTH:
                self.pss = max(self.pss, _total(tree, lambda process: process.memory_full_info().pss))
            self.rss = max(self.rss, rss)
            self.largest = max(self.largest, *map(_peak, tree))
        self.seconds = time.thread_time()


def _peak(process: psutil.Process) -> int:
    """The kernel's own mark, which misses nothing between two samples."""
    try:
        return int(Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    except (OSError, IndexError):  # it has ended
        return 0


def _total(tree: list[psutil.Process], size: Callable[[psutil.Process], int]) -> int:
    total = 0
    for process in tree:
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):  # one that is exiting gives either
            total += size(process)
    return total


def measure(command: Sequence[object], environment: Mapping[str, str] | None = None) -> Measurement:
    """Run the command to its end. If it fails, exit with what it wrote to stderr."""
    words = [str(word) for word in command]
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        with subprocess.Popen(words, env=environment, stdout=output, stderr=errors) as process:
            sampler = _Sampler(process.pid)
            sampler.start()
            os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)  # until it is reaped, its times can be read
            seconds = time.perf_counter() - started
            times = sampler.root.cpu_times()
        sampler.finished.set()
        sampler.join()
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            sys.exit(f"{' '.join(words)} exited with {process.returncode}:\n{errors.read()}")
        own = times.user + times.system
        cpu = own + times.children_user + times.children_system
        return Measurement(seconds, sampler.rss, sampler.pss, sampler.largest, cpu, own, sampler.seconds, output.read())


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit("usage: python -m benchmarks.measure COMMAND [ARGUMENT...]")
    result = measure(sys.argv[1:])
    print(result.output, end="")
    print(
        f"{result.seconds:.2f} s, peak RSS {result.rss / 1e6:,.0f} MB, peak PSS {result.pss / 1e6:,.0f} MB "
        f"(sampling took {result.sampling_seconds:.2f} s of CPU)",
        file=sys.stderr,
    )
