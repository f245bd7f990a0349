"""Data sets on the Hugging Face hub, pinned to a commit and to each file's hash.

`huggingface_hub` and `datasets` say which files a config and split mean.
A repository's code is never fetched or run.
"""

import io
import logging
import os
import re
import threading
from collections.abc import Callable
from typing import Any, TypeVar
from urllib.parse import quote, unquote
from weakref import WeakKeyDictionary

from tokenloom.errors import SourceError, TokenloomError, UnavailableError, suggestion
from tokenloom.recipe import Source
from tokenloom.redaction import redact, redact_log
from tokenloom.sources.hub_file import HubFile
from tokenloom.sources.names import is_data
from tokenloom.storage.store import Record, Store

R = TypeVar("R")

_PATH = re.compile(r"hf://(?:[^/]*@)?datasets/([\w.-]+(?:/[\w.-]+)?)(?:@(refs/\w+/\w+|[^/]+))?(?:/(.*))?")
_GLOB = re.compile(r"[*?\[]")
_COMMIT = re.compile("[0-9a-f]{40}")
# A build opens its own store. Its sources share their answers, so they see one commit and spare the rate limit.
_hubs: "WeakKeyDictionary[Store, dict[str, _Hub]]" = WeakKeyDictionary()
_hubs_lock = threading.Lock()

redact_log("huggingface_hub.utils._http", "httpx2")


def list_hub_files(source: Source, config: str | None, store: Store) -> tuple[list[HubFile], Record, list[str]]:
    """The files, what their location resolved to, and the names that were passed over."""
    if not (match := _PATH.fullmatch(source.path[0].rstrip("/"))):
        raise SourceError(f"{redact(source.path[0])} should read hf://datasets/org/name")
    repository, inline_revision, inside = match.groups()
    revision = source.revision or (inline_revision and unquote(inline_revision))
    patterns = [f"{inside}/{name}" if inside else name for name in source.data_files]
    patterns = patterns or ([inside, f"{inside}/**"] if inside else [])
    if patterns and (config or source.split != "train"):
        raise SourceError(f"{redact(source.path[0])}: its files are named, so remove config and split")
    with _hubs_lock:
        hub = _hubs.setdefault(store, {}).setdefault(repository, _Hub(repository))
    commit = revision if revision and _COMMIT.fullmatch(revision) else hub.commit(revision)
    key = ["hub files", repository, commit, config, source.split, patterns, source.format]
    if not (listed := store.recall(key)):
        listed = hub.listing(commit, config, patterns, source)
        store.remember(key, listed)
    files = [hub.file(commit, *entry) for entry in listed["files"]]
    pin = {"repository": repository, "revision": commit, "split": None if patterns else source.split}
    return files, pin, listed["ignored"]


class _Hub:
    def __init__(self, repository: str) -> None:
        self._repository = repository
        self._label = f"hf://datasets/{repository}"
        self._endpoint = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
        self._commits: dict[str | None, str] = {}
        self._folders: dict[tuple[str, str], dict[str, tuple[int, str]]] = {}
        self._lock = threading.Lock()

    def file(self, commit: str, name: str, size: int, digest: str) -> HubFile:
        url = f"{self._endpoint}/datasets/{self._repository}/resolve/{commit}/{quote(name)}"
        return HubFile(url, size, digest, path=f"{self._label}/{name}", revision=commit)

    def commit(self, revision: str | None) -> str:
        with self._lock:
            if revision not in self._commits:
                info = self._ask(lambda api: api.dataset_info(self._repository, revision=revision, timeout=60))
                self._commits[revision] = info.sha
            return self._commits[revision]

    def listing(self, commit: str, config: str | None, patterns: list[str], source: Source) -> Record:
        """Each file's name, size and hash, and the names that a pattern matched but that are not data."""
        top = self._folder(commit, "")
        required = patterns if source.data_files else []
        if not patterns:
            configs = self._configs(commit, top.get("README.md"))
            script = f"{self._repository.rpartition('/')[2]}.py"
            if script in top and not configs:
                raise SourceError(
                    f"{self._label} is defined by a loading script, {script}, which Tokenloom never runs: "
                    "set data_files to its data files, or use a copy that has some"
                )
            patterns = self._split_patterns(commit, self._config(configs, config), source.split)
            required = [pattern for pattern in patterns if not _GLOB.search(pattern)]
        matches = {pattern: self._matches(commit, pattern.removeprefix("./")) for pattern in patterns}
        chosen = {  # a glob that ends in `*` chooses as a folder does
            pattern: [name for name in found if not pattern.endswith("*") or is_data(name, source.format)]
            for pattern, found in matches.items()
        }
        names = {name for found in chosen.values() for name in found}
        empty = [pattern for pattern in (required if names else patterns) if not chosen[pattern]]
        if empty or not names:
            raise SourceError(
                f"{self._label} has no data file that matches {', '.join(empty[:3]) or 'its split'}: "
                "set data_files to its files, and format if their names do not tell it"
            )
        return {
            "files": [(name, *self._folder(commit, name.rpartition("/")[0])[name]) for name in sorted(names)],
            "ignored": sorted({name for found in matches.values() for name in found} - names),
        }

    def _folder(self, commit: str, folder: str) -> dict[str, tuple[int, str]]:
        def listed(api: Any) -> dict[str, tuple[int, str]]:
            from huggingface_hub.errors import EntryNotFoundError

            entries = api.list_repo_tree(self._repository, folder or None, revision=commit, repo_type="dataset")
            try:
                files = [entry for entry in entries if hasattr(entry, "blob_id")]
            except EntryNotFoundError:
                return {}
            return {file.path: (file.size, file.lfs.sha256 if file.lfs else file.blob_id) for file in files}

        with self._lock:
            if (commit, folder) not in self._folders:
                self._folders[commit, folder] = self._ask(listed)
            return self._folders[commit, folder]

    def _configs(self, commit: str, readme: tuple[int, str] | None) -> dict[str, Record]:
        from huggingface_hub import DatasetCard

        if not readme:
            return {}
        with self.file(commit, "README.md", *readme).open(sequential=True) as raw:
            text = io.BufferedReader(raw).read().decode("utf-8-sig", "replace")
        logging.getLogger("huggingface_hub.repocard").setLevel(logging.ERROR)  # a card needs no metadata
        try:
            return {str(entry["config_name"]): entry for entry in DatasetCard(text).data.get("configs") or []}
        except Exception as error:
            raise SourceError(
                f"{self._label} has a README whose configs cannot be read ({error}): set data_files"
            ) from None

    def _config(self, configs: dict[str, Record], name: str | None) -> Record:
        configs = configs or {"default": {}}
        defaults = [
            key for key, entry in configs.items() if len(configs) == 1 or key == "default" or entry.get("default")
        ]
        if (chosen := name or next(iter(defaults), "")) in configs:
            return configs[chosen]
        fault = f'has no config "{name}"{suggestion(name, configs)}' if name else "has several configs"
        raise SourceError(f"{self._label} {fault}: set config to one of {', '.join(configs)}")

    def _split_patterns(self, commit: str, config: Record, split: str) -> list[str]:
        from datasets.data_files import get_data_patterns, sanitize_patterns

        folder = f"{config['data_dir'].strip('/')}/" if config.get("data_dir") else ""
        if config.get("data_files"):
            try:
                splits = sanitize_patterns(config["data_files"])
            except (ValueError, TypeError):
                raise SourceError(f"{self._label} has a README with malformed data_files: set data_files") from None
        else:
            base = f"{self._label}@{commit}/{folder}".rstrip("/")
            splits = self._ask(lambda _: _or_nothing(get_data_patterns, base, download_config=self._options())) or {}
        if split not in splits:
            way_out = f"set split to one of {', '.join(splits)}" if splits else "it has no data files"
            raise SourceError(f'{self._label} has no split "{split}": {way_out}')
        return [folder + pattern for pattern in splits[split]]

    def _matches(self, commit: str, pattern: str) -> list[str]:
        if "://" in pattern or "::" in pattern or pattern.startswith("/") or ".." in pattern.split("/"):
            raise SourceError(f"{self._label}: the pattern {redact(pattern)} leads outside the repository")
        # A name is tried as it is first. `datasets` would take a passing failure for a file that is not there.
        if not re.search("[*?]", pattern) and pattern in self._folder(commit, pattern.rpartition("/")[0]):
            return [pattern]
        if not _GLOB.search(pattern):
            return []
        from datasets.data_files import resolve_pattern

        base = f"{self._label}@{commit}"
        found = self._ask(lambda _: _or_nothing(resolve_pattern, pattern, base, download_config=self._options()))
        return [path.partition(f"@{commit}/")[2] for path in found or []]

    def _options(self) -> Any:
        from datasets import DownloadConfig

        return DownloadConfig(storage_options={"hf": {"endpoint": self._endpoint}})

    def _ask(self, question: Callable[[Any], R]) -> R:
        from huggingface_hub import HfApi, constants

        from tokenloom.sources.http import Backoff

        backoff = Backoff(self._label)
        while True:
            try:
                return question(HfApi(self._endpoint, library_name="tokenloom"))
            except TokenloomError:
                raise
            except Exception as error:  # the clients' own errors, and their HTTP library's
                if constants.HF_HUB_OFFLINE:
                    raise UnavailableError(
                        f"{self._label} cannot be resolved offline: set revision to the commit of an earlier build"
                    ) from None
                if (response := getattr(error, "response", None)) is None:
                    if not any(kind.__name__ == "TransportError" for kind in type(error).__mro__):  # httpx or httpx2
                        raise SourceError(redact(f"cannot resolve {self._label} ({error})")) from None
                    backoff.wait(f"{type(error).__name__} (to repeat a build offline, set revision to its commit)")
                elif response.status_code in (401, 403, 404):
                    raise SourceError(self._refusal(response.status_code, type(error).__name__)) from None
                else:
                    backoff.answered(response.status_code, response.headers)

    def _refusal(self, status: int, kind: str) -> str:
        if kind == "RevisionNotFoundError":
            return f"{self._label} has no such revision (HTTP {status}): check it; a commit can vanish in a squash"
        if status == 404:
            return f"{self._label} was not found (HTTP 404): check its name, and set HF_TOKEN if it is private"
        return (
            f"{self._label} refused access (HTTP {status}): check its name; if it is private or gated, "
            "accept its terms on the hub and set HF_TOKEN"
        )


def _or_nothing(function: Callable[..., R], *arguments: Any, **options: Any) -> R | None:
    try:
        return function(*arguments, **options)
    except FileNotFoundError as error:
        if error.__cause__ and getattr(getattr(error.__cause__, "response", None), "status_code", 404) != 404:
            raise error.__cause__ from None
        return None
