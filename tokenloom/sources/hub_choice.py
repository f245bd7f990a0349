"""Which of a commit's files a config, a split or a pattern means, and how its card wants them read.

`datasets` finds the splits, matches the patterns and picks the format. It sees the commit through a file system of
ours, because its own has no timeout and takes some failures for missing files.
"""

import dataclasses
import json
import logging
import posixpath
import re
import zipfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib import import_module
from typing import Any

import fsspec
import yaml
from datasets import DownloadConfig
from datasets.config import REPOCARD_FILENAME, REPOYAML_FILENAME
from datasets.data_files import get_data_patterns, resolve_pattern, sanitize_patterns
from datasets.load import infer_module_for_data_files_list
from datasets.utils.metadata import MetadataConfigs
from huggingface_hub import DatasetCard

from tokenloom.errors import SourceError, suggestion
from tokenloom.recipe.formats import ARCHIVES
from tokenloom.redaction import redact
from tokenloom.sources.entries import is_compressed
from tokenloom.sources.formats import format_by_name, is_clutter, is_data
from tokenloom.sources.hub_api import Commit
from tokenloom.storage.store import Record

# The builder with which `datasets` reads each of our formats.
_BUILDERS = {
    "jsonl": "json",
    "json": "json",
    "csv": "csv",
    "tsv": "csv",
    "text": "text",
    "parquet": "parquet",
    "arrow": "arrow",
    "tar": "webdataset",
    "webdataset": "webdataset",
}
# Options that change no row's text. Any other is refused, so that one which `datasets` adds later is not ignored.
_HARMLESS = {
    *("name", "version", "description", "data_dir", "data_files"),
    *("chunksize", "block_size", "batch_size", "use_threads", "memory_map", "engine", "verbose"),
    *("features", "on_mixed_types", "parse_agent_traces", "keep_default_na", "na_filter"),  # types, not texts
    *("encoding_errors", "on_bad_lines", "on_bad_files", "error_bad_lines", "warn_bad_lines"),  # on_bad_row decides
}

_PROTOCOL = "tokenloom-hub"
_TOP = "top/"  # fsspec and `datasets` both mishandle an empty root
_BASE = f"{_PROTOCOL}://{_TOP}"
_GLOB = re.compile(r"[*?\[]")
_DELTA_LOG = re.compile(r"(.*/)?_delta_log/[^/]*\.json")
# `datasets` would let these outvote a lone data file.
_PROJECT_FILES = re.compile(r"(changelog|contributing|code_of_conduct)(\.\w+)?|requirements[\w-]*\.txt", re.IGNORECASE)


def read_config(commit: Commit, name: str | None) -> Record:
    """The card's entry for the named config, or else for its default one."""
    configs = _configs(commit)
    script = f"{commit.repository.name.rpartition('/')[2]}.py"
    if not configs and commit.has(script):
        raise SourceError(
            f"{commit.label} is defined by a loading script, {script}, which Tokenloom never runs: "
            "set data_files to its data files, or use a copy that has some"
        )
    configs.update({} if configs else {"default": {}})
    chosen = name
    with suppress(ValueError):  # several claim to be the default
        chosen = name or configs.get_default_config_name()
    if chosen not in configs:
        fault = f'has no config "{name}"{suggestion(name, configs)}' if name else "has several configs"
        raise SourceError(f"{commit.label} {fault}: set config to one of {', '.join(configs)}")
    return dict(configs[chosen])


def _configs(commit: Commit) -> Any:
    present = filter(commit.has, (REPOCARD_FILENAME, REPOYAML_FILENAME))
    texts = {name: commit.read(name).decode("utf-8-sig", "replace") for name in present}
    logging.getLogger("huggingface_hub.repocard").setLevel(logging.ERROR)  # a card needs no metadata
    try:
        card = DatasetCard(texts.get(REPOCARD_FILENAME, "")).data.to_dict()  # type: ignore[no-untyped-call]
        card.update(yaml.safe_load(texts.get(REPOYAML_FILENAME, "")) or {})
        entries = [  # `features` may name a type that this release of `datasets` cannot parse
            {key: value for key, value in entry.items() if key != "features"}
            | {"config_name": str(entry["config_name"])}
            for entry in card.get("configs") or []
        ]
        return MetadataConfigs.from_dataset_card_data({"configs": entries})
    except Exception as error:  # a card may hold anything
        reason = str(error).strip().partition("\n")[0]
        raise SourceError(
            f"{commit.label} has configs in {' or '.join(texts)} that cannot be read ({reason}): set data_files"
        ) from None


def reading_options(config: Record, names: Iterable[str]) -> Record:
    """The config's options that may change these files' rows. As in `datasets`, other builders' do nothing."""
    builders = {_BUILDERS.get(format_by_name(name) or "") for name in names}
    options = {}
    for builder in set(_BUILDERS.values()) if None in builders else builders:  # a zip may hold any format
        module = import_module(f"datasets.packaged_modules.{builder}.{builder}")
        for kind in vars(module).values():
            for field in dataclasses.fields(own) if (own := getattr(kind, "BUILDER_CONFIG_CLASS", None)) else ():
                # The default of sample_by is not that of split_on, so a card that states it asks for something.
                if field.name in config and (config[field.name] != field.default or field.name == "sample_by"):
                    options[field.name] = config[field.name]
    kept = {option: options[option] for option in sorted(options.keys() - _HARMLESS)}
    return dict(json.loads(json.dumps(kept, default=str)))  # as a memo gives them back


class _CommitFileSystem(fsspec.AbstractFileSystem):  # type: ignore[misc]
    """As much of a file system as `datasets` uses to resolve files."""

    protocol = _PROTOCOL
    cachable = False

    def __init__(self, commit: Commit) -> None:
        super().__init__()
        self._commit = commit

    def find(self, path: str, maxdepth: int | None = None, **_: Any) -> dict[str, Record]:
        entries = self._commit.entries(path.removeprefix(_TOP).rstrip("/"), recursive=maxdepth != 1)
        return {_TOP + name: {"type": "file"} for name in entries}

    def glob(self, path: str, **options: Any) -> dict[str, Record]:
        """Clutter matches only a pattern that names some."""
        path = path.removeprefix(f"{_PROTOCOL}://")  # `datasets` 4.0 leaves it on
        found: dict[str, Record] = super().glob(path, **options)
        start = _GLOB.split(path)[0].rfind("/")
        return {name: info for name, info in found.items() if is_clutter(path[start:]) or not is_clutter(name[start:])}

    def _open(self, path: str, **_: Any) -> Any:
        return self._commit.pinned(path.removeprefix(_TOP)).open(sequential=False)


fsspec.register_implementation(_PROTOCOL, _CommitFileSystem, clobber=True)


class Chooser:
    """Each choice is the files to read, and those that matched but were passed over."""

    def __init__(self, commit: Commit, file_format: str) -> None:
        self._commit, self._format = commit, file_format
        self._options = DownloadConfig(storage_options={_PROTOCOL: {"commit": commit}})

    def named(self, patterns: list[str], *, each_needed: bool) -> tuple[list[str], list[str]]:
        """By the recipe's own patterns, which may mix formats."""
        return self._choose(patterns, patterns if each_needed else [], self._without_twins)

    def split(self, config: Record, split: str) -> tuple[list[str], list[str]]:
        """By a config of the card."""
        label, folder = self._commit.label, self._inside(str(config.get("data_dir") or "").strip("/"))
        splits = {}
        try:
            if declared := config.get("data_files"):
                splits = sanitize_patterns(declared)
            else:
                with suppress(FileNotFoundError):
                    splits = get_data_patterns(_BASE + folder, self._options)
            patterns = [posixpath.join(folder, pattern) for pattern in splits.get(split, [])]
        except (ValueError, TypeError) as error:
            raise SourceError(f"{label} has splits that cannot be read ({error}): set data_files") from None
        if split not in splits:
            way_out = f"set split to one of {', '.join(splits)}" if splits else "it has no data files"
            raise SourceError(f'{label} has no split "{split}": {way_out}')
        if declared:
            return self._choose(patterns, [name for name in patterns if not _GLOB.search(name)], self._of_one_format)
        found = sorted({name for pattern in patterns for name in self._matches(pattern)})
        return self._result(found, self._data(found, self._of_one_builder), [])

    def _choose(
        self, patterns: list[str], needed: list[str], narrow: Callable[[list[str]], list[str]]
    ) -> tuple[list[str], list[str]]:
        matches = {pattern: self._matches(pattern) for pattern in patterns}
        # A pattern that names a suffix takes all it matches.
        chosen = {key: self._data(found, narrow) if key.endswith("*") else found for key, found in matches.items()}
        names = [name for found in chosen.values() for name in found]
        empty = [pattern for pattern in (needed if names else patterns) if not chosen[pattern]]
        return self._result([name for found in matches.values() for name in found], names, empty)

    def _result(self, found: list[str], names: list[str], empty: list[str]) -> tuple[list[str], list[str]]:
        if empty or not names:
            raise SourceError(
                f"{self._commit.label} has no data file that matches {', '.join(empty[:3]) or 'its split'}: "
                "set data_files to its files, and format if their names do not tell it"
            )
        return sorted(set(names)), sorted(set(found) - set(names))

    def _inside(self, pattern: str) -> str:
        if "://" in pattern or "::" in pattern or pattern.startswith("/") or ".." in pattern.split("/"):
            raise SourceError(f"{self._commit.label}: the pattern {redact(pattern)} leads outside the repository")
        return "/".join(part for part in pattern.split("/") if part not in ("", "."))

    def _matches(self, pattern: str) -> list[str]:
        pattern = self._inside(pattern)
        if not re.search("[*?]", pattern) and self._commit.has(pattern):  # a name may hold brackets
            return [pattern]
        try:
            urls = resolve_pattern(pattern, _BASE, None, self._options) if _GLOB.search(pattern) else []
        except FileNotFoundError:
            return []
        except (ValueError, re.error) as error:
            raise SourceError(f"{self._commit.label}: {pattern} is no valid pattern ({error})") from None
        names = [url.removeprefix(_BASE) for url in urls]
        if "**" in pattern:  # its whole folder has been listed
            self._check_delta_tables(_GLOB.split(pattern)[0].rpartition("/")[0], names)
        return names

    def _check_delta_tables(self, folder: str, names: list[str]) -> None:
        for log in filter(None, map(_DELTA_LOG.fullmatch, self._commit.entries(folder, recursive=True))):
            table = log[1] or ""
            if any(name.startswith(table) for name in names) and b'{"remove":' in self._commit.read(log[0]):
                raise SourceError(
                    f"{self._commit.label}/{table} is a Delta table that keeps files of rows since replaced: "
                    "set data_files to the files of its present rows"
                )

    def _data(self, found: list[str], narrow: Callable[[list[str]], list[str]]) -> list[str]:
        names = [name for name in found if is_data(name, self._format) and not _PROJECT_FILES.fullmatch(name)]
        return narrow(names) if self._format == "auto" else self._of_the_set_format(names)

    def _of_the_set_format(self, names: list[str]) -> list[str]:
        """Where some files are named as the recipe's `format`, those named as another are left out."""
        formats = {name: format_by_name(name) for name in names}
        wanted = _family(self._format)
        any_name_is_text = self._format == "text" and None in formats.values()  # as in a corpus of code
        if any_name_is_text or wanted not in map(_family, formats.values()):
            return names
        return [name for name, found in formats.items() if found in (None, *ARCHIVES) or _family(found) == wanted]

    def _of_one_builder(self, names: list[str]) -> list[str]:
        """The files of the builder that `datasets` picks, by a vote among the files that both it and we can read."""
        zips = [name for name in names if format_by_name(name) == "zip"]
        builders = {name: self._builder([name]) for name in sorted(set(names) - set(zips))}
        voters = [name for name, builder in builders.items() if builder]
        zipped = self._builder(zips) if zips and voters else None  # this opens them
        winner = self._builder(voters + zips if zipped else voters)
        chosen = [name for name in voters if builders[name] == winner] + (zips if zipped in (None, winner) else [])
        # `datasets` does not know all our formats. A stray .txt must not displace a corpus of .tex or .bin files.
        unknown = Counter(format_by_name(name) for name, builder in builders.items() if not builder)
        if unknown and (not chosen or (winner == "text" and max(unknown.values()) > len(chosen))):
            commonest = max(unknown, key=lambda found: (unknown[found], found != "text"))
            return [name for name in names if format_by_name(name) in (commonest, "zip")]
        return chosen

    def _of_one_format(self, names: list[str]) -> list[str]:
        """As a card's pattern chooses: there `datasets` reads a .md file beside .txt files too."""
        families = {_family(format_by_name(name)) for name in self._of_one_builder(names)}
        return [name for name in names if _family(format_by_name(name)) in families]

    def _without_twins(self, names: list[str]) -> list[str]:
        """Of files that differ only in their format, such as a.parquet and a.jsonl, one."""
        twins = defaultdict(list)
        for name in names:
            twins[posixpath.splitext(posixpath.splitext(name)[0] if is_compressed(name) else name)[0]].append(name)
        return [name for same in twins.values() for name in (self._of_one_format(same) if same[1:] else same)]

    def _builder(self, names: list[str]) -> str | None:
        try:
            builder: str | None = infer_module_for_data_files_list([_BASE + name for name in names], self._options)[0]
        except zipfile.BadZipFile as error:
            raise SourceError(f"{self._commit.label} has a damaged zip file ({error}): set data_files") from None
        return builder if builder in _BUILDERS.values() else None


def _family(file_format: str | None) -> str | None:
    return _BUILDERS.get(file_format or "", file_format)
