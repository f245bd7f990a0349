"""Finds and pins the files that a source's paths name."""

import glob
import json
import os
import sysconfig
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from tokenloom.errors import SourceError, TokenloomError
from tokenloom.recipe import Source
from tokenloom.redaction import redact
from tokenloom.sources.inputs import FsspecFile, InputFile, WebFile, file_system, fsspec_stamp, local_file
from tokenloom.sources.names import is_clutter, is_data
from tokenloom.storage.store import MARKER, Record, Store


@dataclass
class Listing:
    files: list[InputFile]
    pin: Record = field(default_factory=dict)  # what the location resolved to, such as a hub commit
    ignored: list[str] = field(default_factory=list)


def list_files(source: Source, config: str | None, folder: str, store: Store) -> Listing:
    """The source's files, each once, sorted by the components of their paths."""
    if source.path[0].startswith("hf://"):
        from tokenloom.sources.hub import list_hub_files

        files, pin, ignored = list_hub_files(source, config, store)
        return Listing(sorted(files, key=lambda file: file.label.split("/")), pin, ignored)
    listing = Listing([])
    for path in source.path:
        try:
            found = _at(path, source, folder, listing.ignored)
        except TokenloomError:
            raise
        except Exception as error:  # each file system has errors of its own
            raise SourceError(redact(f"cannot list {path} ({error or type(error).__name__})")) from None
        if not found:
            why = f": {len(listing.ignored)} there are no data by their names (set format)" if listing.ignored else ""
            within = "" if "://" in path or os.path.isabs(path) else f" in {folder}"
            raise SourceError(f"{redact(path)} matches no file{within}{why}")
        listing.files += found
    listing.files = sorted({file.url: file for file in listing.files}.values(), key=lambda file: file.url.split("/"))
    for file in listing.files if source.split != "train" else ():  # only a save_to_disk folder has splits to choose
        if source.split not in "/".join(file.url.split("/")[-2:]):
            raise SourceError(
                f'split "{source.split}" chooses nothing among plain files such as {file.label}: '
                "name that split's files in path, and remove split"
            )
    return listing


def _at(path: str, source: Source, folder: str, ignored: list[str]) -> list[InputFile]:
    scheme, _, rest = path.partition("://")
    if scheme.lower() in ("http", "https") and rest:
        return [_web_file(path)]
    if scheme == "python":
        return _local(rest, source, sysconfig.get_path("stdlib"), ignored)
    if scheme in ("file", "local") or not rest:
        return _local(os.path.expanduser(rest or path), source, folder, ignored)
    return _fsspec(path, source, ignored)


def _web_file(url: str) -> WebFile:
    from tokenloom.sources.http import head

    found = head(url)
    file = WebFile(url, found.size, found.validator, found.ranges)
    if found.html and not file.name.lower().endswith((".html", ".htm")):
        with file.open(sequential=True) as raw:
            if (raw.read(512) or b"").lstrip().startswith(b"<"):
                raise SourceError(f"{file.label} answered with an HTML page, not data: is it an error or login page?")
    return file


def _local(path: str, source: Source, folder: str, ignored: list[str]) -> list[InputFile]:
    full = os.path.abspath(os.path.join(folder, path))
    if not os.path.exists(full) and "\\" in path:  # as Windows writes paths
        return _local(path.replace("\\", "/"), source, folder, ignored)
    if os.path.isfile(full):  # a name is tried as it is before it is taken as a glob
        return [local_file(full)]
    if os.path.exists(full) and not os.path.isdir(full):
        raise SourceError(f"{full} is not a regular file: save its content to one")
    if os.path.isdir(full):
        return [local_file(found) for found in _data_in(full, list(_walk(full)), source, ignored, _read_local)]
    base, pattern = _literal_base(full)
    paths = []
    for match in sorted(glob.glob(pattern, root_dir=base, recursive=True)):
        found = os.path.join(base, match)
        if os.path.isdir(found) and "**" not in pattern:
            paths += _data_in(found, list(_walk(found)), source, ignored, _read_local)
        elif not os.path.isdir(found) and not is_clutter(match) and _matched(found, pattern, source, ignored):
            paths.append(found)
    return [local_file(found) for found in paths]


def _literal_base(path: str) -> tuple[str, str]:
    """The longest folder that exists, and the pattern below it, so that brackets in folder names stay literal."""
    base = path
    while not os.path.isdir(base):
        base = os.path.dirname(base)
    return base, os.path.relpath(path, base)


def _walk(folder: str, above: frozenset[str] = frozenset()) -> Iterator[str]:
    names = os.listdir(folder)
    if MARKER in names or (real := os.path.realpath(folder)) in above:  # a store is never input; a link may loop
        return
    for name in names:
        path = os.path.join(folder, name)
        if not os.path.isdir(path):
            yield path
        elif not is_clutter(f"{name}/"):
            yield from _walk(path, above | {real})


def _read_local(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _fsspec(url: str, source: Source, ignored: list[str]) -> list[InputFile]:
    system, path = file_system(url)
    if system.isfile(path):
        return [FsspecFile(url, (info := system.info(path))["size"], fsspec_stamp(info))]
    if system.isdir(path):
        infos = system.find(path, detail=True)
        paths = _data_in(path.rstrip("/"), list(infos), source, ignored, system.cat_file)
    else:
        infos = system.glob(path, detail=True)
        files = [name for name, info in infos.items() if info["type"] == "file" and not is_clutter(name)]
        paths = [name for name in files if _matched(name, path, source, ignored)]
    # The URL's head may hold a host and credentials, and its tail a chained file system.
    own, chain, outer = url.partition("::")
    head = own.rstrip("/").removesuffix(path.strip("/"))
    return [
        FsspecFile(head + name.lstrip("/") + chain + outer, infos[name]["size"], fsspec_stamp(infos[name]))
        for name in paths
    ]


def _matched(path: str, pattern: str, source: Source, ignored: list[str]) -> bool:
    """A glob that names a suffix takes all it matches; one that ends in `*` chooses as a folder does."""
    return not pattern.endswith("*") or _is_data(path, source, ignored)


def _is_data(path: str, source: Source, ignored: list[str]) -> bool:
    if not is_data(path, source.format):
        ignored.append(redact(path))
        return False
    return True


def _data_in(
    folder: str, paths: list[str], source: Source, ignored: list[str], read: Callable[[str], bytes]
) -> list[str]:
    if f"{folder}/dataset_dict.json" in paths:  # written by the datasets library's save_to_disk
        splits = json.loads(read(f"{folder}/dataset_dict.json"))["splits"]
        if source.split not in splits:
            raise SourceError(f'{folder} has no split "{source.split}": set split to one of {", ".join(splits)}')
        folder = f"{folder}/{source.split}"
    if f"{folder}/state.json" in paths and (saved := json.loads(read(f"{folder}/state.json")).get("_data_files")):
        named = [f"{folder}/{entry['filename']}" for entry in saved]  # not the cache files beside them
        if missing := set(named) - set(paths):
            raise SourceError(f"{min(missing)} is missing from its save_to_disk folder")
        return named
    return [
        path
        for path in sorted(paths)
        if not path.endswith("/") and not is_clutter(path.removeprefix(folder)) and _is_data(path, source, ignored)
    ]
