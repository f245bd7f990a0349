"""The Prefect flows, and `build_without_server`, which walks the build's graph and needs no Prefect server."""

import importlib

import lazy_loader

_imported, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)


def __getattr__(name: str) -> object:
    if name in __all__:
        importlib.import_module("tokenloom.tasks")  # which turns Prefect's telemetry off before Prefect is imported
    return _imported(name)
