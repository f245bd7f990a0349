"""A real Dask scheduler on loopback, and workers that are processes of their own, with no nanny to restart them."""

import os
import socket
import subprocess
import sys
from pathlib import Path

_QUIET = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class DaskCluster:
    def __init__(self, home, environment):
        self._home, self._environment = Path(home), environment
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        self.address = f"tcp://127.0.0.1:{self._port}"
        self._processes = []

    def __enter__(self):
        from distributed import Client

        self.scheduler = self._start("scheduler", "--port", str(self._port))
        try:
            self.client = Client(self.address, timeout=90, set_as_default=False)
        except BaseException:
            self._kill()
            raise
        return self

    def __exit__(self, *_):
        try:
            self.client.close()
        finally:
            self._kill()

    def scale_up_to(self, count):
        for _ in range(count - len(self.client.nthreads())):
            self._start("worker", self.address, "--no-nanny", "--nthreads", "1")
        self.client.wait_for_workers(count, timeout=90)
        return self

    def add_worker(self, **environment):
        count = len(self.client.nthreads())
        self._start("worker", self.address, "--no-nanny", "--nthreads", "1", **environment)
        self.client.wait_for_workers(count + 1, timeout=90)

    def kill_worker(self, pid):
        (worker,) = [process for process in self._processes if process.pid == pid]
        worker.kill()
        worker.wait()

    def _start(self, kind, *arguments, **environment):
        with (self._home / f"{kind}-{len(self._processes)}.log").open("wb") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", f"distributed.cli.dask_{kind}", *arguments, *_QUIET],
                cwd=self._home,
                env=os.environ | {"DASK_TEMPORARY_DIRECTORY": str(self._home)} | self._environment | environment,
                stdout=log,
                stderr=log,
            )
        self._processes.append(process)
        return process

    def _kill(self):
        for process in self._processes:
            process.kill()
            process.wait()
