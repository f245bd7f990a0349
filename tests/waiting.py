"""Waits for what another process does. The limit only ends a test that would hang."""

import time
from contextlib import suppress

import psutil

PATIENCE = 280  # seconds


def until(condition, pause=0.1):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "what was awaited never happened"
        time.sleep(pause)
    return value


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def until_ended(processes):
    until(lambda: not any(map(is_running, processes)), pause=0.005)
