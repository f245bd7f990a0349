"""Checks of the stores and paths that a flow is given."""

import os
import tempfile
from pathlib import Path

from prefect.context import FlowRunContext

from tokenloom.errors import RecipeError, UsageError
from tokenloom.recipe.model import Recipe, everything_read
from tokenloom.storage.store import StoreUrl, store_url


def refuse_temporary_store(store: StoreUrl) -> None:
    if _temporary_folder() and _is_relative(url := store_url(store)):
        raise UsageError(
            f'the store "{url}" is a relative path, and this run\'s folder is deleted when it ends: '
            "give an absolute path or a URL"
        )


def without_empty_folder(recipe: Recipe) -> Recipe:
    """The recipe, with no `folder` if that is the run's empty one, which its version would outlive.

    A source in there is refused: it has no files, which `on_error: skip` or a fallback would hide.
    A pull step may have brought some.
    """
    folder = _temporary_folder()
    if not folder or not Path(recipe.folder or "").is_relative_to(folder) or any(folder.iterdir()):
        return recipe
    for source in everything_read(recipe):
        for path in filter(_is_relative, source.path):
            raise RecipeError(
                f'source "{source.name}": "{path}" is a relative path, and this run starts in an empty folder: '
                "give an absolute path, or set the recipe's folder to one"
            )
    return recipe.model_copy(update={"folder": None})


def _is_relative(location: str) -> bool:
    scheme, _, rest = location.rpartition("://")
    return scheme in ("", "file", "local") and not os.path.isabs(os.path.expanduser(rest))


def _temporary_folder() -> Path | None:
    """Where a process worker has put this deployment's run, unless a working_dir was set. Python callers have none."""
    context = FlowRunContext.get()
    if not context or not context.flow_run or not context.flow_run.deployment_id:
        return None
    here, root = Path.cwd(), Path(tempfile.gettempdir()).resolve()
    # The worker tells a run nothing of it, but for this suffix.
    return next((each for each in [here, *here.parents] if each.parent == root and each.name.endswith("prefect")), None)
