"""Programs that the tests need from the system."""

import os
import socket

import pytest


def required(path, advice):
    """The path at which a program was found. If it was not, the test is skipped, or fails in CI."""
    if not path:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(advice)
    return path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
