"""Data sets on the Hugging Face hub, pinned to a commit and to each file's hash. Their code is never fetched or run."""

import re
import threading
from urllib.parse import unquote
from weakref import WeakKeyDictionary

from tokenloom.errors import SourceError
from tokenloom.recipe.model import Source
from tokenloom.redaction import redact
from tokenloom.sources.hub_api import Commit, Repository
from tokenloom.sources.hub_card import check_card_options, read_config, reading_options
from tokenloom.sources.hub_file import HubFile
from tokenloom.storage.store import Record, Store

_VERSION = 2  # of how files are chosen, and of what a listing holds
_PATH = re.compile(r"hf://(?:[^/]*@)?datasets/(\w[\w.-]*(?:/\w[\w.-]*)?)(?:@(refs/\w+/\w+|[^/]+))?(?:/(.*))?")
# A build opens its own store. Its sources share their answers, so they see one commit and spare the rate limit.
_repositories: WeakKeyDictionary[Store, dict[str, Repository]] = WeakKeyDictionary()
_repositories_lock = threading.Lock()


def list_hub_files(source: Source, config: str | None, store: Store) -> tuple[list[HubFile], Record, list[str]]:
    """The files, what their location resolved to, and the names that were passed over."""
    if not (match := _PATH.fullmatch(source.path[0].rstrip("/"))):
        raise SourceError(f"{redact(source.path[0])} should read hf://datasets/org/name")
    name, inline_revision, inside = match.groups()
    patterns = [f"{inside}/{pattern}" if inside else pattern for pattern in source.data_files]
    patterns = patterns or ([inside, f"{inside}/**"] if inside else [])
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
    check_card_options(commit.label, listed["options"], source)
    pin = {"repository": name, "revision": commit.id, "split": None if patterns else source.split}
    return [commit.file(*entry) for entry in listed["files"]], pin, listed["ignored"]


def _listing(commit: Commit, source: Source, config: str | None, patterns: list[str]) -> Record:
    """Each file's name, size and hash, the names that were passed over, and how the card wants the files read."""
    from tokenloom.sources.hub_choice import Chooser  # imports `datasets`, which a repeat does without

    commit.entries("")  # a wrong name or revision shows here, and not as a missing file
    chooser = Chooser(commit, source.format)
    if patterns:
        entry, (names, ignored) = {}, chooser.named(patterns, each_needed=bool(source.data_files))
    else:
        entry = read_config(commit, config)
        names, ignored = chooser.split(entry, source.split)
    files = [(name, file.size, file.stamp) for name in names for file in [commit.pinned(name)]]
    return {"files": files, "ignored": ignored, "options": reading_options(entry, names)}
