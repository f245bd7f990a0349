"""`build`."""

import os
import sys
from contextlib import redirect_stdout
from typing import Annotated

import typer

from tokenloom.cli.options import Json, NoServer, Overrides, RecipeName, Scale, StoreOption
from tokenloom.cli.output import print_json, say
from tokenloom.cli.stopping import stoppable
from tokenloom.cli.summary import print_summary


def build(
    recipe: RecipeName,
    store: StoreOption = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Worker processes. Default: one for each core.")] = None,
    no_server: NoServer = False,
    dask: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Work on this Dask scheduler's cluster.")] = None,
    overrides: Overrides = None,
    scale: Scale = 1,
    as_json: Json = False,
) -> None:
    """Build a recipe, and publish it if the result is new."""
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # --workers 1 means one core
    with stoppable(), redirect_stdout(sys.stderr):
        from tokenloom.tasks.workers import start_spare

        if workers != 1 and not dask and "tokenloom.flows.launch" not in sys.modules:
            start_spare()
        from tokenloom.cli.display import showing
        from tokenloom.flows.command import run_command
        from tokenloom.flows.launch import Launch
        from tokenloom.recipe.files import read_recipe
        from tokenloom.tasks.workers import Settings

        checked = read_recipe(recipe, overrides or (), scale)
        launch = Launch.of_build(checked, Settings(store, workers, dask))
        with showing(launch.progress):
            result = run_command(
                launch, "build", {"recipe": checked, "workers": workers, "dask": dask}, server=not no_server
            )
    if as_json:
        return print_json(result)
    if not result["ref"]:
        return say(result["message"])
    say(f"{'Published' if result['published'] else 'Nothing new: the latest version is'} {result['ref']}\n")
    print_summary(result)
    where = f", store={result['store']!r}" if store else ""
    return say(f"\nimport tokenloom\ndata = tokenloom.load({result['ref']!r}{where})\ndata.train.tokens(0, 1024)")
