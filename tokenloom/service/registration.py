"""Registers `serve`'s deployments, and keeps what was edited in the UI since the last start.

What each start registered is noted in Prefect's home. Where the server now holds something else, someone has edited it.
The edit stays until the same setting changes in the file or on the command line.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import httpx
import yaml
from prefect.settings import get_current_settings

from tokenloom.errors import TokenloomError
from tokenloom.hashing import json_digest
from tokenloom.service.deployments import TAG, for_its_form
from tokenloom.storage.store import Record

_EDITABLE = ("schedules", "parameters")


def own_deployments(client: httpx.Client) -> list[Record]:
    query = {"deployments": {"tags": {"all_": [TAG]}}}
    return list(client.post("/deployments/filter", json=query).raise_for_status().json())


def register(
    config: Record, folder: Path, env: dict[str, str], client: httpx.Client, say: Callable[[str], None]
) -> None:
    """Register the deployments. What an earlier `serve` registered and this one does not is removed."""
    notes_file = get_current_settings().home / "tokenloom-serve.json"
    notes = _read_notes(notes_file)
    asked = {entry["name"]: entry for entry in config["deployments"]}
    entries = dict(asked)
    before = {found["id"]: found for found in own_deployments(client) if found["name"] in asked}
    unchanged: Record = {}  # the notes of the settings that are asked for as they were
    edits: Record = {}  # those among them that were edited
    for found in before.values():
        name = found["name"]
        for setting in _EDITABLE:
            key = f"{found['id']}/{setting}"
            note = notes.get(key)
            edited = note and note["registered"] != _held(found, setting)
            if note and note["asked"] == _asked(asked[name], setting):
                unchanged[key] = note
                if edited:
                    edits[key] = note
                    say(f"{name} keeps the {setting} that were edited in the UI")
                    entries[name] = _keeping(entries[name], found, setting)
            elif edited:
                say(f"{name} is given other {setting} now, which replace those that were edited in the UI")
    _write_notes(notes_file, unchanged)  # if the rest fails, its half-done work must not pass for an edit
    for found in before.values():
        if f"{found['id']}/schedules" not in unchanged:  # deploying would merge the old ones into the new
            for schedule in found["schedules"]:
                client.delete(f"/deployments/{found['id']}/schedules/{schedule['id']}").raise_for_status()

    entries = {name: for_its_form(entry) for name, entry in entries.items()}
    _deploy(config | {"deployments": list(entries.values())}, folder, env, client)

    registered = {}
    for found in own_deployments(client):
        if (name := found["name"]) not in asked:
            client.delete(f"/deployments/{found['id']}").raise_for_status()
            say(f"{name} is no longer served, and is removed with its schedules")
            continue
        if f"{found['id']}/parameters" in edits:  # deploying takes any {{ braces }} in them for its own templates
            exact = {"parameters": entries[name]["parameters"]}
            client.patch(f"/deployments/{found['id']}", json=exact).raise_for_status()
        for setting in _EDITABLE:
            key, held = f"{found['id']}/{setting}", _held(found, setting)
            registered[key] = {"asked": _asked(asked[name], setting), "registered": held}
            if key not in notes and found["id"] in before and _held(before[found["id"]], setting) != held:
                say(f"{name} had other {setting}, which are replaced: edit them in the UI again if you want them")
    _write_notes(notes_file, registered | edits)


def _keeping(entry: Record, found: Record, setting: str) -> Record:
    if setting == "parameters":
        return entry | {"parameters": found["parameters"]}
    return entry | {"schedules": None, "schedule": None}  # with none named, deploying leaves them as they are


def _deploy(config: Record, folder: Path, env: dict[str, str], client: httpx.Client) -> None:
    """Only Prefect's command reads all of its file format: templates, triggers, pull steps and job variables."""
    (folder / "prefect.yaml").write_text(yaml.safe_dump(config))
    command = [sys.executable, "-m", "prefect", "--no-prompt", "deploy", "--prefect-file", "prefect.yaml", "--all"]
    done = subprocess.run(command, cwd=folder, env=os.environ | env, capture_output=True, text=True, check=False)
    missing = {entry["name"] for entry in config["deployments"]} - {found["name"] for found in own_deployments(client)}
    if done.returncode or missing:
        raise TokenloomError(f"Prefect did not register the deployments: {(done.stdout + done.stderr).strip()[-800:]}")


def _asked(entry: Record, setting: str) -> str:
    older = entry.get("schedule") if setting == "schedules" else None  # Prefect still reads the singular
    return json_digest(yaml.safe_dump([entry.get("entrypoint"), entry.get(setting), older]))


def _held(found: Record, setting: str) -> str:
    if setting == "parameters":
        return json_digest(found["parameters"])
    parts = ("schedule", "active", "parameters")
    return json_digest(sorted(json_digest([schedule[part] for part in parts]) for schedule in found["schedules"]))


def _read_notes(path: Path) -> Record:
    try:
        return dict(json.loads(path.read_text()))
    except (FileNotFoundError, ValueError):  # then no edit can be told from the file's own, and each change is reported
        return {}


def _write_notes(path: Path, notes: Record) -> None:
    draft = path.with_suffix(".new")
    draft.write_text(json.dumps(notes))
    draft.replace(path)
