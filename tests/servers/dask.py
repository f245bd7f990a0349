"""A real Dask scheduler, on loopback unless told otherwise, and workers with no nanny to restart them."""

import os
import socket
import subprocess
import sys
from pathlib import Path

from tests.waiting import until

_QUIET = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


class DaskCluster:
    def __init__(self, home, environment, ip="127.0.0.1"):
        self._home, self._environment, self._ip = Path(home), environment, ip
        with socket.create_server((ip, 0)) as probe:
            self._port = probe.getsockname()[1]
        self.address = f"tcp://{ip}:{self._port}"
        self._processes = []

    def __enter__(self):
        from distributed import Client

        self.scheduler = self._start("scheduler", "--host", self._ip, "--port", str(self._port))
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
            self.start_worker()
        self.client.wait_for_workers(count, timeout=90)
        return self

    def start_worker(self, host=None, **environment):
        """The id of its process. `host` is one of tests/servers/hosts.py."""
        ip, enter = (host.ip, host.enter) if host else (self._ip, ())
        arguments = [self.address, "--host", ip, "--no-nanny", "--nthreads", "1"]
        return self._start("worker", *arguments, enter=enter, **environment).pid

    def add_worker(self, host=None, **environment):
        """Start one, and wait until it has joined."""
        known = set(self.client.nthreads())
        pid = self.start_worker(host, **environment)
        until(lambda: set(self.client.nthreads()) - known)
        return pid

    def kill_worker(self, pid):
        (worker,) = [process for process in self._processes if process.pid == pid]
        worker.kill()
        worker.wait()

    def _start(self, kind, *arguments, enter=(), **environment):
        with (self._home / f"{kind}-{len(self._processes)}.log").open("wb") as log:
            process = subprocess.Popen(
                [*enter, sys.executable, "-m", f"distributed.cli.dask_{kind}", *arguments, *_QUIET],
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
