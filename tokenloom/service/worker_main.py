"""Prefect's command line as a child that ends, with all that it has started, when its parent does."""

import runpy

from tokenloom.tasks import processes

if __name__ == "__main__":
    processes.end_with_parent(with_children=True)
    processes.tune_memory()
    runpy.run_module("prefect", run_name="__main__", alter_sys=True)
