"""Finds and pins the files that a source's paths name, and checks that its options suit them."""

import glob
import json
import os
import re
import sysconfig
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any
from urllib.parse import unquote

from tokenloom.errors import RecipeError, SourceError, TokenloomError
from tokenloom.recipe.files import BUILT_IN
from tokenloom.recipe.formats import ARCHIVES, FORMATS, PAGES
from tokenloom.recipe.model import Source
from tokenloom.recipe.source import HUB_PATH
from tokenloom.redaction import redact
from tokenloom.sources.formats import format_by_name, is_clutter, is_data, is_unnamed_tar, page_format, passed_over
from tokenloom.sources.formats.split_names import splits_named
from tokenloom.sources.inputs import FsspecFile, InputFile, WebFile, asking, file_system, fsspec_stamp, local_file
from tokenloom.sources.patterns import Excluded, alternatives
from tokenloom.sources.splits import check_held_out, check_split
from tokenloom.storage.remote import files_below, lists_whole
from tokenloom.storage.store import MARKER, Record, Store

_DELTA_LOG = "_delta_log"


@dataclass
class Listing:
    files: list[InputFile]
    pin: Record = field(default_factory=dict)  # what the location resolved to, such as a hub commit
    ignored: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # warnings, as of a pattern that matched nothing
    asked_for: set[str] = field(default_factory=set)  # the URLs of the files whose split, if any, the recipe spells out

    def warnings(self) -> list[str]:
        return self.notes + ([passed_over(len(self.ignored), self.ignored)] if self.ignored else [])

    def note_asked_for(self, files: list[InputFile], pattern: str) -> None:
        spelt = splits_named(pattern)
        self.asked_for |= {file.url for file in files if splits_named(file.below) - {"train"} <= spelt}


def list_files(source: Source, config: str | None, folder: str, store: Store, *, pinned: bool = True) -> Listing:
    """The source's files, each once, sorted by the components of their paths. Unless `pinned`, only local names."""
    if source.reads_a_version:
        raise SourceError(
            f"{_quoted(source.path[0])} can only be the path of a recipe's source: export its text to use it here"
        )
    excluded = Excluded(source.exclude)
    if source.path[0].startswith("hf://"):
        from tokenloom.sources.hub import list_hub_files

        with _pointing_out_spaces(source.path[0]):
            found, pin, ignored = list_hub_files(source, config, store)
        listing = Listing([file for file in found if file.below not in excluded], pin, ignored)
        listing.files.sort(key=lambda file: file.label.split("/"))
        inside = HUB_PATH.sub(r"\3", source.path[0])
        listing.note_asked_for(listing.files, " ".join([inside, *source.data_files]))
    else:
        listing, files = Listing([]), dict[str, InputFile]()
        for path in source.path:
            with _pointing_out_spaces(path), _file_system_errors(path):
                for file in _files_at(path, source, folder, excluded, listing):
                    pin_now = pinned and not file.remote
                    files.setdefault(file.url, replace(local_file(file.url), below=file.below) if pin_now else file)
        listing.files = sorted(files.values(), key=lambda file: file.url.split("/"))
        check_split(source, listing.files)
    if not listing.files:
        raise SourceError(f"exclude leaves none of the files of {_quoted(source.path[0])}")
    if not (source.validation_only or listing.pin.get("split")):  # a data set's card may call any file a training one
        listing.notes += check_held_out(listing.files, listing.asked_for, "data_files" if listing.pin else "path")
    listing.notes += [f"exclude: {_quoted(pattern)} matches no file" for pattern in excluded.idle]
    return listing


@contextmanager
def _pointing_out_spaces(path: str) -> Iterator[None]:
    """Add a note to an error about a path that begins or ends with white space.

    A stray space is easy to miss, and makes a hub path name another repository.
    """
    try:
        yield
    except SourceError as error:
        if path == path.strip():
            raise
        raise type(error)(f"{error}; note that {_quoted(path)} begins or ends with white space") from None


@contextmanager
def _file_system_errors(path: str) -> Iterator[None]:
    try:
        yield
    except TokenloomError:
        raise
    except Exception as error:  # each file system has errors of its own
        raise SourceError(f"cannot list {_quoted(path)} ({redact(str(error) or type(error).__name__)})") from None


def _quoted(path: str) -> str:
    """A path as the recipe has it, so that a stray space shows."""
    return f'"{redact(path)}"'


def _files_at(path: str, source: Source, folder: str, excluded: Excluded, listing: Listing) -> list[InputFile]:
    """The files that one path names. A name is tried as it is before its braces are expanded."""
    ignored: list[str] = []
    found, root = _at(path, source, folder, ignored)
    if not found and not source.extract and any(map(page_format, ignored)):
        return _files_at(path, source.model_copy(update={"extract": "main"}), folder, excluded, listing)
    if not found and len(paths := alternatives(path)) > 1:
        places = {each: _at(each, source, folder, ignored) for each in paths}
        found = [file for files, _ in places.values() for file in files]
        empty = [each for each, (files, _) in places.items() if not files] if found else []
        if missing := [each for each in empty if not glob.has_magic(each)]:
            raise SourceError(f"{_quoted(missing[0])} matches no file")
        listing.notes += [f"{_quoted(each)} matches no file" for each in empty]
        roots = [each.split("/") for each in (root, *(own for _, own in places.values()))]
        root = "/".join(os.path.commonprefix(roots))  # noqa: RUF071 (of lists of names)

    def below(url: str) -> str:
        return (url.partition("::")[0] if "://" in url else url).removeprefix(root).lstrip("/")

    if source.exclude and os.path.isdir(root):  # a folder that is there is no misspelling, whatever it holds today
        excluded.note_present(f"{name}/" for name in os.listdir(root))
    listing.ignored += [redact(each) for each in ignored if below(each) not in excluded]
    if not found:
        why = f": {len(ignored)} there are no data by their names (set format)" if ignored else ""
        within = "" if "://" in path or os.path.isabs(path) else f" in {folder}"
        raise SourceError(f"{_quoted(path)} matches no file{within}{why}")
    named = ((file, file.name if isinstance(file, WebFile) else below(file.url)) for file in found)
    files = [replace(file, below=name) for file, name in named if name not in excluded]
    above = root.split("/")
    listing.note_asked_for(files, " ".join(name for name in path.replace("\\", "/").split("/") if name not in above))
    return files


def _at(path: str, source: Source, folder: str, ignored: list[str]) -> tuple[list[InputFile], str]:
    """The files, and the URL of the deepest folder that the path names. Local ones are yet to be pinned."""
    scheme, _, rest = path.partition("://")
    if scheme.lower() in ("http", "https") and rest:
        return [_web_file(path)], path.partition("?")[0].rpartition("/")[0]
    if scheme == "python":
        return _local(rest, source, sysconfig.get_path("stdlib"), ignored)
    if scheme == "built-in":
        return _local(rest, source, str(BUILT_IN), ignored)
    if scheme in ("file", "local") or not rest:
        return _local(os.path.expanduser(rest or path), source, folder, ignored)
    return asking(f"cannot list {_quoted(path)}", lambda: _fsspec(path, source, ignored))


def _web_file(url: str) -> WebFile:
    from tokenloom.sources.http import head

    found = head(url)
    file = WebFile(url, found.size, found.validator, found.ranges)
    if found.html and not file.name.lower().endswith((".html", ".htm")):
        with file.open(sequential=True) as raw:
            if (raw.read(512) or b"").lstrip().startswith(b"<"):
                raise SourceError(f"{file.label} answered with an HTML page, not data: is it an error or login page?")
    return file


def _local(path: str, source: Source, folder: str, ignored: list[str]) -> tuple[list[InputFile], str]:
    full = os.path.abspath(os.path.join(folder, path))
    if not os.path.exists(full) and "\\" in path:  # as Windows writes paths
        return _local(path.replace("\\", "/"), source, folder, ignored)
    if os.path.isfile(full):  # a name is tried as it is before it is taken as a glob
        return [InputFile(full, None, None)], os.path.dirname(full)
    if os.path.exists(full) and not os.path.isdir(full):
        raise SourceError(f"{full} is not a regular file: save its content to one")
    if os.path.isdir(full):
        return [
            InputFile(found, None, None) for found in _data_in(full, list(_walk(full)), source, ignored, _read_local)
        ], full
    base, pattern = _literal_base(full)
    parts = pattern.split("/")
    for depth in range(len(parts) + (parts[-1] == "**")):  # glob passes over a folder that it cannot list
        for entered in glob.iglob("/".join([".", *parts[:depth], ""]), root_dir=base, recursive=True):
            os.scandir(os.path.join(base, entered)).close()
    paths = []
    for match in sorted(glob.glob(pattern, root_dir=base, recursive=True)):
        found = os.path.join(base, match)
        if not os.path.isdir(found):
            if not is_clutter(match) and _matched(found, pattern, source, ignored):
                paths.append(found)
        elif "**" not in pattern and (not is_clutter(f"{match}/") or os.path.basename(match) == parts[-1]):
            paths += _data_in(found, list(_walk(found)), source, ignored, _read_local)
    _check_delta(glob.glob(f"{glob.escape(base)}/{_DELTA_LOG}/*"), paths, _read_local)
    return [InputFile(found, None, None) for found in paths], base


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
        elif not is_clutter(f"{name}/") or name == _DELTA_LOG:
            yield from _walk(path, above | {real})


def _read_local(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _fsspec(url: str, source: Source, ignored: list[str]) -> tuple[list[InputFile], str]:
    system, path = file_system(url)
    known = len(ignored)
    own, chain, outer = url.partition("::")  # its tail may be a chained file system
    url_of = _url_maker(own, path)
    try:
        info = system.info(path)  # `isfile` and `isdir` would take any failure for a no
    except FileNotFoundError:
        info = {"type": None}
    if info["type"] == "file":
        return [FsspecFile(url, info["size"], fsspec_stamp(info))], own.rpartition("/")[0]
    root = path.rstrip("/") if info["type"] else re.split(r"[*?\[]", path)[0].rpartition("/")[0]
    if info["type"]:
        infos = files_below(system, path)
        paths = _data_in(root, list(infos), source, ignored, system.cat_file)
    else:
        infos = _glob(system, path, root)
        files = [name for name, info in infos.items() if info["type"] == "file" and not is_clutter(name[len(root) :])]
        paths = [name for name in files if _matched(name, path, source, ignored)]
        if any(name.endswith(".parquet") for name in paths):
            _check_delta(files_below(system, f"{root}/{_DELTA_LOG}"), paths, system.cat_file)
    ignored[known:] = map(url_of, ignored[known:])
    found: list[InputFile] = [
        FsspecFile(url_of(name) + chain + outer, infos[name]["size"], fsspec_stamp(infos[name])) for name in paths
    ]
    return found, url_of(root)


def _url_maker(url: str, path: str) -> Callable[[str], str]:
    """From a file system's paths to URLs, given one URL and its path.

    The two end alike and may start differently: `abfss://box@account.dfs.core.windows.net/web` is `box/web`, and
    a URL's start may hold a host and credentials.
    """
    scheme, _, rest = url.partition("://")
    outer, inner = rest.rstrip("/").split("/"), path.strip("/").split("/")
    while outer and inner and outer[-1] == inner[-1]:
        del outer[-1], inner[-1]
    head = f"{scheme}://" + "".join(f"{name}/" for name in outer)
    return lambda name: head + "/".join(name.lstrip("/").split("/")[len(list(filter(None, inner))) :])


def _glob(system: Any, pattern: str, root: str) -> dict[str, dict[str, Any]]:
    from fsspec.utils import glob_translate

    if lists_whole(system):
        return dict(system.glob(pattern, detail=True))
    below = files_below(system, root, None if "**" in pattern else pattern[len(root) :].strip("/").count("/") + 1)
    return {name: info for name, info in below.items() if re.match(glob_translate(pattern), name)}


def _matched(path: str, pattern: str, source: Source, ignored: list[str]) -> bool:
    """Whether a glob takes a file that it matches.

    A glob that names a suffix takes all it matches; one that ends in `*` chooses as a folder does.
    """
    return not pattern.endswith("*") or _is_data(path, source, ignored)


def _is_data(path: str, source: Source, ignored: list[str]) -> bool:
    is_wanted_page = source.extract and page_format(path)
    if not (is_data(path, source.format) or is_wanted_page or _is_unnamed_tar(path)):
        ignored.append(path)
        return False
    return True


def _is_unnamed_tar(path: str) -> bool:
    return os.path.isfile(path) and is_unnamed_tar(path, lambda: open(path, "rb"))


def _check_delta(logs: Iterable[str], paths: list[str], read: Callable[[str], bytes]) -> None:
    """Refuse a Delta table that has files of replaced rows.

    A Delta table keeps the files of deleted and updated rows, and only its log tells them from the others.
    """
    present = set(paths)
    for log in (path for path in logs if f"/{_DELTA_LOG}/" in path and path.endswith(".json")):
        table = log.partition(_DELTA_LOG)[0]
        removed = (json.loads(line)["remove"] for line in read(log).splitlines() if line.startswith(b'{"remove":'))
        if any(table + unquote(action["path"]) in present for action in removed):
            raise SourceError(
                f"{redact(table)} is a Delta table that keeps files of rows since replaced: "
                "write its present rows out as plain Parquet"
            )


def _data_in(
    folder: str, paths: list[str], source: Source, ignored: list[str], read: Callable[[str], bytes]
) -> list[str]:
    _check_delta(paths, paths, read)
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


def check_options(source: Source, files: Iterable[InputFile]) -> None:
    """Refuse an option that the files' names already show to be idle: it is a mistake, not a no-op."""
    if (formats := _named_formats(source, files)) and (fault := idle_option(source, formats)):
        raise RecipeError(f'source "{source.name}": {fault}')


def idle_option(source: Source, formats: Collection[str]) -> str | None:
    """Words for an option that is set, and that none of these formats heeds."""
    for option in source.model_dump(exclude_defaults=True):
        heeding = [name for name, known in FORMATS.items() if option in known.options.split()]
        if heeding and not set(heeding) & set(formats):
            return (
                f"{option} does nothing to {' or '.join(sorted(formats))} files, only to {', '.join(heeding)}: "
                "remove it, or set format"
            )
    return None


def may_be_pages(source: Source, names: Iterable[str]) -> bool:
    """Whether a source whose files have these names may have pages to extract."""
    return bool(source.extract or source.format in PAGES or (source.format == "auto" and any(map(page_format, names))))


def all_text(source: Source, files: Iterable[InputFile]) -> bool:
    """Whether all the files are plain text.

    Text files find their own document starts as they are cut; other formats need their rows joined.
    """
    return _named_formats(source, files) == {"text"}


def _named_formats(source: Source, files: Iterable[InputFile]) -> set[str] | None:
    """The formats of the files, by their names.

    None where only reading tells: in an archive, or for a name that shows no format.
    """
    formats = (
        {source.format}
        if source.format != "auto"
        else {format_by_name(file.name) or page_format(file.name) or "" for file in files}
    )
    return None if formats & {"", *ARCHIVES} else formats
