"""The Prefect flows, and `build_without_server`, which walks the build's graph and needs no Prefect server."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tokenloom.lazy import imported

if TYPE_CHECKING:
    from tokenloom.flows.definitions import build, build_built_in, build_from_form, evaluate, gc, verify
    from tokenloom.flows.launch import build_without_server

__all__ = ["build", "build_built_in", "build_from_form", "build_without_server", "evaluate", "gc", "verify"]

_HOMES = {
    "definitions": ["build", "build_built_in", "build_from_form", "evaluate", "gc", "verify"],
    "launch": ["build_without_server"],
}


def __getattr__(name: str) -> Any:
    if name in __all__:
        import_module("tokenloom.tasks")  # which turns Prefect's telemetry off before Prefect is imported
    return imported(__name__, _HOMES, name)
