"""Commands that bring a version to a trainer."""

from typing import Annotated

import typer

from tokenloom.cli.options import Json, Ref, StoreOption
from tokenloom.cli.output import print_json, say
from tokenloom.wording import short_bytes


def pull(
    ref: Ref,
    release: Annotated[bool, typer.Option("--release", help="Let a pulled version be evicted again.")] = False,
    store: StoreOption = None,
    as_json: Json = False,
) -> None:
    """Copy a version to this node, so that it loads without the store."""
    from tokenloom.storage import node
    from tokenloom.storage.store import Store

    result = node.release(Store(store), ref) if release else node.pull(Store.open(store), ref)
    if as_json:
        print_json(result)
    elif release:
        say(f"Released {result['ref']}")
    else:
        say(f"Pulled {result['ref']} into {result['cache']}: {result['files']:,} files, {short_bytes(result['bytes'])}")
