"""A whole build: resolve, the graph, and publish. It starts over if the store changes under it."""

from typing import Any

from tokenloom.errors import DamagedError, OutdatedError, TokenloomError
from tokenloom.flows.barring import remove_barred_rows
from tokenloom.flows.budgets import fill_budgets
from tokenloom.flows.graph import assemble
from tokenloom.flows.resolve import Resolved, resolve
from tokenloom.recipe.model import Recipe
from tokenloom.steps.fresh import refuse_retraining
from tokenloom.steps.publish import publish
from tokenloom.steps.select import Selection
from tokenloom.storage.layout import DatasetArtifact
from tokenloom.storage.versions import summary
from tokenloom.tasks.runner import Runner, Task

_RESTARTS = 20


def choose(run: Runner, recipe: Recipe) -> tuple[Resolved, list[Selection]]:
    """Resolve a recipe, and read each source as far as its budget."""
    resolved = resolve(run, recipe)
    return resolved, fill_budgets(run, recipe, resolved)


def _build(run: Runner, recipe: Recipe, expect: str) -> dict[str, Any]:
    try:
        resolved, selections = choose(run, recipe)
    finally:
        remove_barred_rows(run)
    if not any(selection.tokens for selection in selections):  # which is an error for any recipe but an increment
        if expect:
            raise TokenloomError(f"{recipe.name} has no fresh documents, so not the expected fingerprint {expect}")
        return {"ref": None, "published": False, "message": f"{recipe.name} has no fresh documents: nothing to publish"}
    dataset = assemble(run, recipe, resolved, selections)
    if not (found := dataset.meta["fingerprint"]).startswith(expect):
        raise TokenloomError(
            f"the fingerprint is {found}, not the expected {expect}, so nothing was published: "
            "build it under another name, and tokenloom diff shows what has changed"
        )
    refuse_retraining(run.store, recipe.name, resolved.fresh, dataset)
    return _publish(run, recipe, resolved, dataset)


def _publish(run: Runner, recipe: Recipe, resolved: Resolved, dataset: DatasetArtifact) -> dict[str, Any]:
    def give_version() -> dict[str, Any]:
        # A cached manifest may be the last thing that a killed build wrote, and not be on the disk yet.
        run.store.files.secure({f"artifacts/{each['step']}" for each in run.reports()})
        follows = resolved.fresh.follows
        barred = resolved.bars.hashes
        version, standing, new = publish(
            run.store, run.lease, recipe.name, dataset, follows, barred, run.notice, run.begin_work
        )
        # If the store's answer to an earlier try was lost, the version is there already, and still this run's.
        new = new or version.run == run.lease.id
        task.cached = not new
        message = f"published {version.ref}" if new else f"nothing new: the latest version is {version.ref}"
        return {**summary(run.store.files, version, standing), "published": new, "message": message}

    task: Task[dict[str, Any]] = Task("publish", f"publish {recipe.name}", give_version, after=[dataset.id])
    result = run.run(task)
    _warn_of_empty_splits(run, recipe, result)
    return result


def _warn_of_empty_splits(run: Runner, recipe: Recipe, result: dict[str, Any]) -> None:
    for split, key in (("validation", "fraction"), ("test", "test_fraction")):
        if getattr(recipe.holdout, key) and not result["splits"][split]["documents"]:
            capped = split == "validation" and any("over_cap" in each["dropped"] for each in result["sources"])
            why = "fits (raise holdout.max_tokens)" if capped else f"fell in the holdout (raise holdout.{key})"
            if not capped and all(source.reads_a_version for source in recipe.sources):
                why = "that its parent held out was kept (a version's documents keep their sides: raise its holdout)"
            run.notice(f"the {split} split is empty: no document {why}")


def build_dataset(run: Runner, recipe: Recipe, expect: str = "") -> dict[str, Any]:
    """Walk the graph. If the store changes under it, walk it again: all that is still whole is found cached."""
    faults: list[str] = []
    while True:
        try:
            result = run.retrying(lambda: _build(run, recipe, expect))
        except (DamagedError, OutdatedError) as error:
            faults.append(str(error))
            times = faults.count(str(error))
            if len(faults) > _RESTARTS or (isinstance(error, DamagedError) and times > 3):
                raise
            if isinstance(error, DamagedError) and error.path and times > 1:  # not just a bad read
                run.store.damaged |= {error.path}
            run.notice(f"starting over: {error}")
        else:
            return result | {"steps": run.reports(), "warnings": list(run.progress.notices)}
