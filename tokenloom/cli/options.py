"""Arguments that several commands share."""

from typing import Annotated

import typer

from tokenloom.cli.terminal import typed_text

Ref = Annotated[str, typer.Argument(metavar="REF", help="name, name@v3, name@<tag> or name@<fingerprint prefix>.")]
RecipeName = Annotated[str, typer.Argument(metavar="RECIPE", help="A recipe file, or a built-in name such as demo.")]
StoreOption = Annotated[
    str | None,
    typer.Option("--store", metavar="URL", help="A folder or URL. Default: TOKENLOOM_STORE, else your data directory."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a field of the recipe, such as sources.web.tokens=5M."),
]
Scale = Annotated[float, typer.Option(help="Multiply the recipe's counts of tokens, and skip_docs.")]
NoServer = Annotated[bool, typer.Option("--no-server", help="Run the same flow with no Prefect server.")]
Where = Annotated[
    str | None,
    typer.Option(metavar="SQL", help="A condition over signals and kept fields: edu > 0.2.", callback=typed_text),
]
OrderBy = Annotated[
    str | None,
    typer.Option(metavar="SQL", help="An order over the same: edu DESC, or abs(edu - 0.2).", callback=typed_text),
]
