"""The build: resolve -> download -> skip and tokenize -> holdout -> mix -> pack -> fingerprint -> publish."""

from functools import partial

from tokenloom.errors import DamagedError, OutdatedError
from tokenloom.flows.mixture import gather
from tokenloom.flows.reader import PartReader
from tokenloom.flows.resolved import Resolved, resolve
from tokenloom.recipe.model import Recipe
from tokenloom.steps import fingerprint, mix, pack
from tokenloom.steps.fresh import refuse_retraining
from tokenloom.steps.job import Job
from tokenloom.steps.publish import publish
from tokenloom.storage.artifacts import Artifact
from tokenloom.storage.layout import summary
from tokenloom.storage.store import Record
from tokenloom.tasks.run import Run

_STEPS = ["tokenizer", "download", "join", "tokenize", "holdout", "mix", "pack", "fingerprint"]
_RESTARTS = 20


def assemble(run: Run, recipe: Recipe, resolved: Resolved, reader: type[PartReader] = PartReader) -> Artifact | None:
    """The dataset, or None for an increment that finds nothing fresh."""
    contributions = gather(run, recipe, resolved, reader)  # download, tokenize and hold out, as far as each budget
    if not contributions:
        return None
    mixed = run.make(mix.job(recipe, contributions))
    shards = _pack(run, list(pack.jobs(mixed, resolved.tokenizer)))
    return run.make(fingerprint.job(recipe, resolved.tokenizer, contributions, mixed, shards, resolved.pins))


def _chain(run: Run, recipe: Recipe) -> Record:
    resolved = resolve(run, recipe)
    if not (dataset := assemble(run, recipe, resolved)):
        return {"ref": None, "published": False, "message": f"{recipe.name} has no fresh documents: nothing to publish"}

    refuse_retraining(run.store, recipe.name, resolved.fresh, dataset)

    def give_version() -> tuple[Record, bool]:
        # A cached manifest may be the last thing that a killed build wrote, and not be on the disk yet.
        run.store.files.secure(f"artifacts/{step}" for step in _STEPS)
        version, standing, new = publish(
            run.store, run.lease, recipe.name, dataset, resolved.fresh.follows, resolved.barred, run.notice
        )
        # If the store's answer to an earlier try was lost, the version is there already, and still this run's.
        if new := new or version.run == run.lease.id:
            run.begin_work()
        message = f"published {version.ref}" if new else f"nothing new: the latest version is {version.ref}"
        return summary(run.store.files, version, standing) | {"published": new, "message": message}, not new

    result = run.task("publish", f"publish {recipe.name}", give_version, after=[dataset.id])
    if recipe.holdout.fraction and not result["splits"]["validation"]["documents"]:
        run.notice("the validation split is empty: no document fell in the holdout (raise holdout.fraction)")
    return result


def _pack(run: Run, jobs: list[Job]) -> list[Artifact]:
    packed: list[Artifact] = []

    def one(number: int) -> Artifact:
        packed.append(shard := run.make(jobs[number], f"{number + 1}/{len(jobs)}"))
        run.progress.packing(len(packed) / len(jobs))
        return shard

    return run.together([partial(one, number) for number in range(len(jobs))], run.workers.count + 1)


def build_dataset(run: Run, recipe: Recipe) -> Record:
    """Walk the chain. If the store changes under it, walk it again: all that is still whole is found cached."""
    faults: list[str] = []
    while True:
        try:
            result = run.retrying(lambda: _chain(run, recipe))
            break
        except (DamagedError, OutdatedError) as error:
            faults.append(str(error))
            if len(faults) > _RESTARTS or (isinstance(error, DamagedError) and faults.count(str(error)) > 3):
                raise
            if isinstance(error, DamagedError) and error.path and faults.count(str(error)) > 1:  # not just a bad read
                run.store.damaged.add(error.path)
            run.notice(f"starting over: {error}")
    steps = sorted(run.units.values(), key=lambda unit: (_STEPS.index(unit["step"]), unit["source"] or ""))
    return result | {"steps": steps, "warnings": list(run.progress.notices)}
