"""The flows that build. They differ only in the form that Prefect's UI shows for them."""

from functools import partial
from pathlib import Path
from typing import Any, Literal

from tokenloom.errors import TokenloomError
from tokenloom.flows.awaiting import await_run
from tokenloom.flows.launch import launch_build
from tokenloom.flows.places import refuse_temporary_sources
from tokenloom.flows.served import served_flow
from tokenloom.recipe.files import read_recipe
from tokenloom.recipe.model import Recipe
from tokenloom.tasks.reporting import report_build
from tokenloom.tasks.run import Settings

BuiltIn = Literal["demo", "wikitext2", "wikitext103", "mixture250m", "mixture500m", "mixture1b", "physics-scenes"]


def _run_name() -> str:
    from prefect.runtime import flow_run

    recipe, overrides = flow_run.parameters["recipe"], flow_run.parameters.get("overrides") or []
    try:
        return f"build {read_recipe(recipe, overrides).name}"
    except TokenloomError:  # the run itself will say what is wrong
        return f"build {Path(recipe).stem}" if isinstance(recipe, str | Path) else "build"


@served_flow(name="tokenloom-build", flow_run_name=_run_name)
def build(
    recipe: str | Recipe | Path,
    store: str | Path | None = None,
    *,
    workers: int | None = None,
    overrides: list[str] | None = None,
    scale: float = 1,
    dask: str | None = None,
) -> dict[str, Any]:
    """Build a recipe, and publish the result as its next version if it is new.

    Args:
        recipe: The path of a recipe file, the name of a built-in recipe, or a recipe itself.
        store: The store's folder or URL. Empty means TOKENLOOM_STORE, or else the user's data directory.
        workers: How many processes tokenize and pack. Empty means one for each core.
        overrides: Changes to the recipe, each as key=value, such as sources.web.tokens=5M.
        scale: Multiplies the recipe's budgets, skips and thresholds.
        dask: The address of a Dask scheduler, whose workers then tokenize and pack.
    """
    checked = read_recipe(recipe, overrides or (), scale)
    refuse_temporary_sources(checked)
    return await_run(partial(launch_build, checked, Settings(store, workers, dask)), report_build)


@served_flow(name="tokenloom-build-built-in", flow_run_name=_run_name)
def build_built_in(
    recipe: BuiltIn = "demo", *, scale: float = 1, overrides: list[str] | None = None, store: str | None = None
) -> dict[str, Any]:
    """Build one of the built-in recipes.

    Args:
        recipe: Which one.
        scale: Multiplies its budgets, skips and thresholds. 0.001 makes a quick trial.
        overrides: Changes to it, each as key=value, such as tokenizer=bytes.
        store: The store's folder or URL. Empty means the worker's TOKENLOOM_STORE.
    """
    return build.fn(recipe, store, overrides=overrides, scale=scale)


@served_flow(name="tokenloom-build-from-form", flow_run_name=_run_name)
def build_from_form(recipe: Recipe, *, store: str | None = None) -> dict[str, Any]:
    """Build a recipe that is filled in as a form.

    Args:
        recipe: What to build. Paths are read on the worker, so make them absolute or set folder.
        store: The store's folder or URL. Empty means the worker's TOKENLOOM_STORE.
    """
    return build.fn(recipe, store)
