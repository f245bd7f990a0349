"""The table of commands."""

from typing import Annotated

import typer

from tokenloom import __version__
from tokenloom.cli import (
    building,
    comparing,
    explaining,
    exporting,
    finding,
    graphs,
    recipes,
    searching,
    versions,
    vocabulary,
)

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _tokenloom(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Versioned token datasets for language-model training."""


for _command in (
    recipes.init,
    recipes.plan,
    building.build,
    recipes.recipes,
    recipes.recipe,
    versions.ls,
    versions.show,
    versions.verify,
    versions.tag,
    versions.untag,
    versions.rm,
    versions.gc,
    graphs.lineage,
    explaining.peek,
    explaining.explain,
    finding.find,
    searching.search,
    finding.dropped,
    comparing.overlap,
    comparing.diff,
    finding.forget,
    versions.copy,
    versions.pull,
    exporting.export,
    vocabulary.train_tokenizer,
    building.evaluate,
    building.serve,
):
    app.command()(_command)
