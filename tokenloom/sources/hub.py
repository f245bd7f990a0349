"""Data sets on the Hugging Face hub, pinned to a commit and to each file's hash. Their code is never fetched or run."""

import codecs
import json
import threading
from contextlib import suppress
from typing import Any
from urllib.parse import unquote
from weakref import WeakKeyDictionary

import yaml

from tokenloom.errors import SourceError
from tokenloom.recipe.source import HUB_PATH, Source
from tokenloom.redaction import redact
from tokenloom.sources.hub_api import Commit, HubFile, Repository
from tokenloom.sources.patterns import alternatives
from tokenloom.sources.reading import Reading
from tokenloom.storage.store import Record, Store

_VERSION = 2  # of how files are chosen, and of what a listing holds
# A build opens its own store. Its sources share their answers, so they see one commit and spare the rate limit.
_repositories: WeakKeyDictionary[Store, dict[str, Repository]] = WeakKeyDictionary()
_repositories_lock = threading.Lock()

_SPLIT_ON = {"line": "line", "paragraph": "blank_line", "document": "file"}


def list_hub_files(source: Source, config: str | None, store: Store) -> tuple[list[HubFile], Record, list[str]]:
    """The files, what their location resolved to, and the names that were passed over."""
    if not (match := HUB_PATH.fullmatch(source.path[0].rstrip("/"))):
        raise SourceError(f"{redact(source.path[0])} should read hf://datasets/org/name")
    name, inline_revision, inside = match.groups()
    patterns = [f"{inside}/{pattern}" if inside else pattern for pattern in source.data_files]
    patterns = patterns or ([inside, f"{inside}/**"] if inside else [])
    patterns = [each for pattern in patterns for each in alternatives(pattern)]
    if patterns and (config or source.split != "train"):
        raise SourceError(f"{redact(source.path[0])}: its files are named, so remove config and split")
    with _repositories_lock:
        repository = _repositories.setdefault(store, {}).setdefault(name, Repository(name))
    commit = repository.commit(source.revision or (inline_revision and unquote(inline_revision)))
    key = [
        "hub files",
        _VERSION,
        name,
        commit.id,
        config,
        source.split,
        patterns,
        bool(source.data_files),
        source.format,
    ]
    if not (listed := store.recall(key)):
        listed = _listing(commit, source, config, patterns)
        store.remember(key, listed)
    _check_card_options(commit.label, listed["options"], source)
    pin = {"repository": name, "revision": commit.id, "split": None if patterns else source.split}
    return [commit.file(*entry) for entry in listed["files"]], pin, listed["ignored"]


def _listing(commit: Commit, source: Source, config: str | None, patterns: list[str]) -> Record:
    """Each file's name, size and hash, the names that were passed over, and how the card wants the files read."""
    # This imports `datasets`, which a repeat does without.
    from tokenloom.sources.hub_choice import Chooser, read_config, reading_options

    commit.entries("")  # a wrong name or revision shows here, and not as a missing file
    chooser = Chooser(commit, source.format)
    if patterns:
        entry = {}
        names, ignored = chooser.named(patterns, each_needed=bool(source.data_files))
    else:
        entry = read_config(commit, config)
        names, ignored = chooser.split(entry, source.split)
    files = [(name, file.size, file.stamp) for name in names for file in [commit.pinned(name)]]
    return {"files": files, "ignored": ignored, "options": reading_options(entry, names)}


def _check_card_options(label: str, options: Record, source: Source) -> None:
    """Refuse a source that would silently give other rows than the card describes."""
    unset, given = Source(name=source.name, path=source.path).model_dump(), source.model_dump()
    for option, value in options.items():
        asks = f"{label} has a card that asks for {option}: {json.dumps(value)}"
        if (keys := _keys_for(option, value, source)) is None:
            raise SourceError(
                f"{asks}, which Tokenloom cannot do: "
                "choose another config, or set data_files to read the files as they are"
            )
        # A key that the recipe sets overrides the card, as an argument of load_dataset does.
        if missing := {key: asked for key, asked in keys.items() if given.get(key) == unset.get(key) != asked}:
            raise SourceError(
                f"{asks}: set {yaml.safe_dump(missing).strip()}, or set data_files to read the files as they are"
            )


def _keys_for(option: str, value: Any, source: Source) -> Record | None:
    """The source's keys that do what the option asks. It is empty if none are needed, and None if none can."""
    match option, value:
        case "sample_by", "line" | "paragraph" | "document":
            return {} if source.document_start else {"split_on": _SPLIT_ON[value]}
        case "field", str():
            return {"records_field": value}
        case "encoding", str():
            with suppress(LookupError):
                return {"encoding": codecs.lookup(value).name.removesuffix("-sig")}
        case "sep" | "delimiter", "," | ";" | "|" | "\t" | r"\t":  # the header shows these
            return {}
        case "sep" | "delimiter", str() if len(value) == 1:
            return {"delimiter": value}
        case "quoting", 3:  # csv.QUOTE_NONE
            return {"quoting": False}
        case "header", None:
            return {"header": False}
        case ("quoting", 1) | ("header", 0) | ("skiprows", 0):
            return {}
        case "columns" | "usecols", list() if not source.transform:
            return {} if Reading.of(source, "").columns(value) else None
    return None
