"""Programs that the tests need from the system."""

import os

import pytest


def required(path, advice):
    """The path at which a program was found. If it was not, the test is skipped, or fails in CI."""
    if not path:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(advice)
    return path
