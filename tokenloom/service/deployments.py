"""The deployments that `tokenloom serve` registers: the packaged ones or the user's, and one for each recipe."""

import os
from datetime import datetime
from pathlib import Path

import yaml
from cronsim import CronSim, CronSimError

from tokenloom.decoding import decode_file
from tokenloom.errors import UsageError
from tokenloom.recipe.files import read_recipe
from tokenloom.service.forms import as_typed
from tokenloom.storage.store import Record

POOL = "tokenloom"
TAG = "tokenloom-serve"


def packaged_deployments() -> Path:
    package = Path(__file__).parent.parent
    return next(path for path in (package / "deployments.yaml", package.parent / "deployments.yaml") if path.exists())


def deployments(file: Path | None, recipes: list[str], cron: str | None) -> Record:
    """The content of a Prefect file. The recipes' deployments take the place of the packaged nightly ones."""
    if cron is not None and not recipes:
        raise UsageError("--cron is the schedule of the recipes that you name: name some, or leave it out")
    config = _read(file or packaged_deployments())
    packaged = _read(packaged_deployments())["deployments"]
    entries = config["deployments"]
    if recipes and not file:
        entries = [entry for entry in entries if not entry["name"].startswith("nightly-")]
    nightly = next(entry for entry in packaged if entry["name"] == "nightly-build")
    if cron is not None:
        nightly["schedules"] = [{"cron": _checked(cron), "timezone": "UTC", "slug": "scheduled"}]
    for recipe in recipes:
        name = f"scheduled-{read_recipe(recipe).name}"
        if name in [entry["name"] for entry in entries]:
            raise UsageError(f"two deployments would be named {name}: give the recipes different names")
        place = os.path.abspath(recipe) if os.path.isfile(recipe) else recipe
        entries.append(nightly | {"name": name, "parameters": {"recipe": place}})
    return config | {"pull": config.get("pull") or [], "deployments": entries}


def _checked(cron: str) -> str:
    try:
        CronSim(cron, datetime.now())
    except CronSimError as error:
        raise UsageError(f"{cron!r} is not a cron schedule such as '0 2 * * *' ({error})") from None
    return cron


def _read(path: Path) -> Record:
    try:
        config: Record = yaml.safe_load(decode_file(path.read_bytes()))
        return config | {"deployments": [_served(dict(entry), path.parent) for entry in config["deployments"]]}
    except KeyError as error:
        raise UsageError(f"{path} is not a Prefect file with deployments: the key {error} is missing") from None
    except (OSError, ValueError, TypeError, yaml.YAMLError) as error:
        raise UsageError(f"{path} is not a Prefect file with deployments: {error}") from None


def _served(entry: Record, folder: Path) -> Record:
    if schedules := entry.get("schedules"):
        entry["schedules"] = [
            each | {"parameters": _anchored(each["parameters"], entry, folder)} if "parameters" in each else each
            for each in schedules
        ]
    return entry | {
        "name": str(entry["name"]),
        "parameters": _anchored(entry.get("parameters"), entry, folder),
        "work_pool": {**(entry.get("work_pool") or {}), "name": POOL},
        "tags": [*(entry.get("tags") or []), TAG],
    }


def for_its_form(entry: Record) -> Record:
    """The deployment with its numbers as text, which the forms of Tokenloom's flows show. The flows take either."""
    if not _runs_own_flow(entry):
        return entry
    typed = _with_typed_parameters(entry) | {"enforce_parameter_schema": False}
    if schedules := entry.get("schedules"):
        typed["schedules"] = [_with_typed_parameters(schedule) for schedule in schedules]
    return typed


def _with_typed_parameters(settings: Record) -> Record:
    return {key: as_typed(value) if key == "parameters" else value for key, value in settings.items()}


def _runs_own_flow(entry: Record) -> bool:
    return str(entry.get("entrypoint")).startswith("tokenloom.")


def _anchored(given: Record | None, entry: Record, folder: Path) -> Record:
    """The parameters, with paths taken from the file's folder. A run with no working_dir starts in an empty one."""
    parameters = dict(given or {})
    if isinstance(recipe := parameters.get("recipe"), str) and (folder / recipe).is_file():
        parameters["recipe"] = str((folder / recipe).absolute())
    store, job = parameters.get("store"), (entry.get("work_pool") or {}).get("job_variables") or {}
    plain = isinstance(store, str) and store and "{{" not in store and "://" not in store
    if plain and _runs_own_flow(entry) and not job.get("working_dir"):
        parameters["store"] = os.path.abspath(folder / os.path.expanduser(parameters["store"]))
    return parameters
