"""The Prefect flows. Those that build differ only in the form that the UI shows for them."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Literal

from prefect.artifacts import create_table_artifact
from pydantic import InstanceOf
from pydantic.json_schema import SkipJsonSchema

from tokenloom import lineage
from tokenloom.errors import DamagedError, TokenloomError
from tokenloom.flows.launch import Launch
from tokenloom.flows.reporting import artifact_key, report_build, run_in_flow
from tokenloom.flows.scoring import score_models, table
from tokenloom.recipe.files import parse_recipe, read_recipe
from tokenloom.recipe.model import Recipe
from tokenloom.service.places import without_empty_folder
from tokenloom.service.served import served_flow
from tokenloom.storage.answers import Verdict
from tokenloom.storage.store import Store
from tokenloom.storage.versions import kept_versions
from tokenloom.tasks.prefect import as_task
from tokenloom.tasks.workers import DaskObject, Settings
from tokenloom.wording import short_bytes

BuiltIn = Literal[
    "demo",
    "clean-demo",
    "wikitext2",
    "wikitext103",
    "mixture250m",
    "mixture500m",
    "mixture1b",
    "physics-scenes",
    "fineweb-style",
    "dclm-style",
]


def _run_name() -> str:
    from prefect.runtime import flow_run

    recipe, overrides = flow_run.parameters["recipe"], flow_run.parameters.get("overrides") or []
    try:
        scale = float(flow_run.parameters.get("scale", 1))  # a form sends text
        return f"build {read_recipe(recipe, overrides, scale).name}"
    except (TokenloomError, ValueError, TypeError):  # the run itself will say what is wrong
        return f"build {Path(recipe).stem}" if isinstance(recipe, str | Path) else "build"


def _pasted(recipe: str) -> dict[str, Any]:
    return parse_recipe(recipe.encode(errors="replace"), "the recipe")


def _pasted_run_name() -> str:
    from prefect.runtime import flow_run

    with suppress(TokenloomError):
        return f"build {read_recipe(_pasted(flow_run.parameters['recipe'])).name}"
    return "build"


@served_flow(name="tokenloom-build", flow_run_name=_run_name)
def build(
    recipe: str | Recipe | Path | dict[str, Any],
    store: str | Path | None = None,
    *,
    workers: int | None = None,
    overrides: list[str] | None = None,
    scale: float = 1,
    dask: str | SkipJsonSchema[InstanceOf[DaskObject]] | None = None,
    expect: str | None = None,
) -> dict[str, Any]:
    """Build a recipe, and publish the result as its next version if it is new.

    Args:
        recipe: The path of a recipe file, the name of a built-in recipe, or a recipe itself.
        store: The store's folder or URL. Empty means TOKENLOOM_STORE, or else the user's data directory.
        workers: How many processes tokenize and pack. Empty means one for each core.
        overrides: Changes to the recipe, each as key=value, such as sources.web.tokens=5M.
        scale: Multiplies the recipe's counts of tokens, and skip_docs. Any scale but 1 publishes as NAME-trial.
        dask: The address of a Dask scheduler, whose workers then do the work. In Python, also a cluster or a Client.
        expect: A fingerprint. The result is published only if it is that one.
    """
    checked = without_empty_folder(read_recipe(recipe, overrides or (), scale))
    launch = Launch.of_build(checked, Settings(store, workers, dask), expect)
    return run_in_flow(launch, partial(report_build, name=checked.name, store=store))


@served_flow(name="tokenloom-build-built-in", flow_run_name=_run_name)
def build_built_in(
    recipe: BuiltIn = "demo", *, scale: float = 1, overrides: list[str] | None = None, store: str | None = None
) -> dict[str, Any]:
    """Build one of the built-in recipes.

    Args:
        recipe: Which one.
        scale: Multiplies its counts of tokens, and skip_docs. Any scale but 1, such as 0.001, publishes as NAME-trial.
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


@served_flow(name="tokenloom-build-from-yaml", flow_run_name=_pasted_run_name)
def build_from_yaml(recipe: str, *, store: str | None = None) -> dict[str, Any]:
    """Build a recipe that is pasted as YAML.

    Args:
        recipe: The text of a recipe file. Paths are read on the worker, so make them absolute or set folder.
        store: The store's folder or URL. Empty means the worker's TOKENLOOM_STORE.
    """
    return build.fn(_pasted(recipe), store)


@served_flow(name="tokenloom-evaluate", flow_run_name="evaluate {ref}")
def evaluate(
    ref: str,
    student: str | list[str],
    teacher: str | None = None,
    *,
    seq_len: int | None = None,
    batch_size: int = 4,
    split: Literal["validation", "test"] = "validation",
    store: str | Path | None = None,
) -> dict[str, Any]:
    """Score Hugging Face models on a version's holdout, overall and for each source.

    Args:
        ref: The version, such as web-mix@v3.
        student: The model to score: a hub id, or a folder. Several are each compared with the first.
        teacher: A second model, to score too and to measure the student's KL divergence from.
        seq_len: Tokens of context. Empty means 1024, or less if a model takes less.
        batch_size: Sequences in each call of a model.
        split: Which held-out split to score.
        store: The store's folder or URL. Empty means TOKENLOOM_STORE, or else the user's data directory.
    """
    Store.existing(store)
    work = partial(
        score_models, ref=ref, student=student, teacher=teacher, seq_len=seq_len, batch_size=batch_size, split=split
    )
    key = artifact_key(ref.partition("@")[0], "evaluation")
    return run_in_flow(
        Launch(work, Settings(store)),
        lambda result: create_table_artifact(table(result), key, result["message"]),
    )


@served_flow(name="tokenloom-verify", flow_run_name="verify")
def verify(refs: list[str] | None = None, *, store: str | Path | None = None) -> dict[str, Any]:
    """Read every byte of some versions, and fail if any is damaged.

    Args:
        refs: The versions to check. Empty means all.
        store: The store's folder or URL. Empty means TOKENLOOM_STORE, or else the user's data directory.
    """

    def check(ref: str) -> Verdict:
        if not (verdict := lineage.verify(ref, store=store))["ok"]:
            raise DamagedError(f"{verdict['ref']}: {'; '.join(verdict['problems'][:5])}")
        return verdict

    opened = Store.existing(store)
    sound, faults = [], []
    for ref in refs or [version.ref for version in kept_versions(opened)]:
        try:
            sound.append(as_task("verify", f"verify {ref}", partial(check, ref)))
        except DamagedError as error:
            faults.append(str(error))
    if faults:
        way_out = "delete the damaged files and build the versions' recipes again"
        raise DamagedError(f"{len(faults)} version(s) failed; {way_out}. " + "\n".join(faults))
    return {"versions": sound, "message": f"{len(sound)} version(s) are sound"}


@served_flow(name="tokenloom-gc", flow_run_name="gc")
def gc(*, delete: bool = False, keep_last: int | None = None, store: str | Path | None = None) -> dict[str, Any]:
    """Free the space that no kept version or running build needs.

    Args:
        delete: Really delete. Without it, only say what would go.
        keep_last: Also remove all but each name's last versions. Tagged ones stay.
        store: The store's folder or URL. Empty means TOKENLOOM_STORE, or else the user's data directory.
    """
    Store.existing(store)
    found = as_task("gc", "gc", lambda: lineage.gc(keep_last=keep_last, delete=delete, store=store))
    message = f"{'freed' if delete else 'would free'} {short_bytes(found['bytes'])}"
    versions = ", ".join(found["versions"]) or "no version"
    return {**found, "message": f"{message}, and {'removed' if delete else 'would remove'} {versions}"}
