"""Hosts on one machine: network and mount namespaces, on a private bridge that leads nowhere else. It needs root."""

import ipaddress
import json
import os
import random
import shutil
import socket
import subprocess
import uuid
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.servers.programs import required
from tests.servers.proxy import Proxy

_PRIVATE = ipaddress.ip_network("10.213.0.0/16")
_MOUNT_AND_RUN = 'mount --bind "$1" "$2" && mount -t tmpfs tmpfs "$3" && shift 3 && exec "$@"'


class Host(NamedTuple):
    ip: str
    enter: list[str]  # a command that runs the rest of its line on this host


class Network:
    """Each host has a copy of its own of the folder `inputs`, and an empty `temporary`, at those same paths."""

    def __init__(self, home, inputs):
        if os.geteuid():
            pytest.skip("namespaces need root")
        for program in ("ip", "unshare", "mount"):
            required(shutil.which(program), f"{program} is not installed: install iproute2, util-linux and mount")
        self._home, self._inputs = Path(home), inputs
        self.temporary = self._home / "temporary"
        self.temporary.mkdir()
        self._addresses = map(str, _free_subnet().hosts())
        self.ip = next(self._addresses)  # of this process
        self._bridge = _unique_name()
        self._undo = ExitStack()

    def __enter__(self):
        with ExitStack() as undo:
            made = _ip("link", "add", "name", self._bridge, "type", "bridge", check=False)
            required(made.returncode == 0, f"this root may not make network links: {made.stderr}")
            undo.callback(_ip, "link", "delete", "dev", self._bridge)
            # Otherwise it takes the least address of its ports, and so changes it as hosts join.
            _ip("link", "set", "dev", self._bridge, "address", "02:00:00:00:00:01")
            _bring_up(self._bridge, self.ip)
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *_):
        self._undo.close()

    def add_host(self):
        name, ip = _unique_name(), next(self._addresses)
        _ip("netns", "add", name)
        self._undo.callback(_ip, "netns", "delete", name)
        _ip("link", "add", "name", name, "master", self._bridge, "type", "veth", "peer", "name", "eth0", "netns", name)
        self._undo.callback(_ip, "link", "delete", "dev", name)
        _bring_up(name)
        _bring_up("eth0", ip, "-n", name)
        _ip("-n", name, "link", "set", "dev", "lo", "up")
        copy = shutil.copytree(self._inputs, self._home / name, copy_function=shutil.copyfile)  # with new times
        mounts = [str(copy), str(self._inputs), str(self.temporary)]
        return Host(ip, ["ip", "netns", "exec", name, "unshare", "--mount", "sh", "-c", _MOUNT_AND_RUN, "sh", *mounts])


class Gateway(Proxy):
    """Lets a network's hosts reach a server on this one's loopback."""

    def __init__(self, network, port):
        super().__init__(port)
        self._listener.close()
        self._listener = socket.create_server((network.ip, 0))
        self.url = f"http://{network.ip}:{self._listener.getsockname()[1]}"


def _ip(*arguments, check=True):
    done = subprocess.run(["ip", *arguments], capture_output=True, text=True)
    assert not (check and done.returncode), f"ip {' '.join(arguments)}: {done.stderr}"
    return done


def _bring_up(link, ip=None, *namespace):
    _ip(*namespace, "link", "set", "dev", link, "addrgenmode", "none", check=False)  # a kernel may have no IPv6
    if ip:
        _ip(*namespace, "address", "add", f"{ip}/29", "dev", link)
    _ip(*namespace, "link", "set", "dev", link, "up")


def _unique_name():
    return f"tl{uuid.uuid4().hex[:12]}"


def _free_subnet():
    """Six private addresses to which this machine has no route of their own."""
    routes = json.loads(_ip("-json", "-4", "route", "show", "table", "all").stdout)
    taken = [ipaddress.ip_network(route["dst"], strict=False) for route in routes if route["dst"] != "default"]
    free = [subnet for subnet in _PRIVATE.subnets(new_prefix=29) if not any(map(subnet.overlaps, taken))]
    return random.SystemRandom().choice(required(free, f"this machine has routes to all of {_PRIVATE}"))
