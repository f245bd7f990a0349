"""Looks at files and writes a first recipe for them."""

import glob
import json
import os
import re
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from tokenloom.drafting.crawls import page_options
from tokenloom.drafting.guessing import Draft, draft_for
from tokenloom.drafting.survey import Options
from tokenloom.errors import SourceError, TokenizerError, UnavailableError, one_of
from tokenloom.recipe.formats import CODE, FORMATS, NOTES, PAGES
from tokenloom.recipe.model import Source
from tokenloom.redaction import redact
from tokenloom.sources import formats
from tokenloom.sources.formats.split_names import splits_named
from tokenloom.sources.inputs import InputFile
from tokenloom.sources.locations import list_files
from tokenloom.sources.patterns import Excluded
from tokenloom.sources.splits import held_out
from tokenloom.storage.store import Store
from tokenloom.tokenizing.resolve import resolve
from tokenloom.tokenizing.templates import find_templates

Group = tuple[list[InputFile], Draft]  # files, and the source that reads them

_FILES_OPENED = 200
_FILES_LISTED = 3
_MOST_FOLDERS = 50
_NAMES_SHOWN = 20
_PROJECT_FILES = ("pyproject.toml", "setup.py", "package.json", "Cargo.toml", "go.mod", "pom.xml", "CMakeLists.txt")
_PACKAGES = ["node_modules", "site-packages", "venv"]
_NOT_ONES_OWN = [*_PACKAGES, "vendor", "dist", "build", "target", "*.min.js", "*.min.css"]
_FOREIGN = Excluded(_NOT_ONES_OWN)
_HELD_OUT: Options = {"validation_only": (True, "its name says that it is not for training")}
_NO_COPIES = "dedupe: true  # drops exact copies\nnear_dedupe: true  # and pages that differ in a few words"
_TOP = """\
# Build it with `tokenloom build {file}`; `tokenloom plan {file}` says what that would do.
name: {name}
tokenizer: {tokenizer}  # a tiktoken name, a hub model id, the path of a tokenizer.json, or bytes
seed: 0
order: shuffle  # shuffle, concat or round_robin
holdout: {{fraction: 0.01}}  # the share of documents kept for validation
{copies}
sources:
"""


class Scaffold(NamedTuple):
    text: str
    passed_over: list[str]  # a sentence on each file
    unused_fields: dict[str, list[str]]  # by source


class _Drafter:
    def __init__(self, file_format: str, store: Store, has_template: Callable[[], bool]) -> None:
        self._has_template = has_template
        self._format, self._store, self._seen = file_format, store, set[str]()
        self.sources: dict[str, tuple[list[str], Draft]] = {}
        self.passed_over: list[str] = []

    def add(self, path: str) -> None:
        """A source for each subfolder, and within one for each group of files that need the same options."""
        everything = self._listed(path)
        folders = {file.below.partition("/")[0] for file in everything if "/" in file.below}
        is_folder = not (glob.has_magic(path) or path.startswith("hf://")) or os.path.isdir(path)
        kinds = {re.sub(r"\d+|=.*", "", name) for name in folders}  # shards and partitions are one source
        is_site = bool(_pages_among(everything, self._format))  # its folders are its sections, or a crawl's segments
        is_project = (
            is_site
            or _is_project(path)
            or (_is_code([f for f in everything if "/" not in f.below]) and _is_code(everything))
        )
        if not (is_folder and len(kinds) > 1 and len(folders) <= _MOST_FOLDERS) or is_project:
            return self._add_source(path, everything, {})
        has_train = any("train" in splits_named(name) for name in folders)
        self.passed_over += [f"{name} holds installed packages" for name in sorted(folders & set(_PACKAGES))]
        for name in sorted(folders - set(_PACKAGES)):
            inner = f"{path.rstrip('/')}/{name}"
            role = _HELD_OUT if has_train and splits_named(name) - {"train"} else {}
            try:
                self._add_source(inner, self._listed(inner), role)
            except UnavailableError:
                raise
            except SourceError as error:
                self.passed_over.append(str(error))
        if any("/" not in file.below and formats.is_data(file.name, self._format) for file in everything):
            self._add_data(path, {}, loose=True)
        if not self.sources:
            raise SourceError(f"cannot draft {redact(path)}: {self.passed_over[0]}")
        return None

    def _listed(self, path: str) -> list[InputFile]:
        """All the files at a path, data or not. None is opened, since a repository may hold broken links."""
        source = _every_split(path, "text")
        return (
            [] if path.startswith("hf://") else list_files(source, None, os.getcwd(), self._store, pinned=False).files
        )

    def _add_source(self, path: str, everything: list[InputFile], role: Options) -> None:
        has_code = any(_suffix(file) in CODE and file.below not in _FOREIGN for file in everything)
        if has_code and self._format in ("auto", "text") and (_is_code(everything) or _is_project(path)):
            self._add_code(path, everything, role)
        elif pages := _pages_among(everything, self._format):
            self._add_pages(path, pages, everything, role)
        else:
            self._add_data(path, role)

    def _add_code(self, path: str, everything: list[InputFile], role: Options) -> None:
        """Add a source of code. Its JSON and CSV files are settings and fixtures, so none is read as rows."""
        suffixes = sorted({_suffix(file) for file in everything if file.below not in _FOREIGN} & (CODE | NOTES))
        if len(everything) == 1 or (glob.has_magic(path) and not os.path.isdir(path)):
            place, files = path, everything
        else:
            ending = suffixes[0] if len(suffixes) == 1 else "{" + ",".join(suffixes) + "}"
            files = self._listed(place := f"{path.rstrip('/')}/**/*.{ending}")
        options: Options = {"format": ("text", 'a file is a document; template: "{__path__}\\n{text}" adds its name')}
        foreign = Excluded(_NOT_ONES_OWN)
        tops = {file.below.partition("/")[0] + "/" for file in everything if "/" in file.below}
        if [name for name in [*tops, *(file.below for file in files)] if name in foreign]:
            options["exclude"] = [each for each in _NOT_ONES_OWN if each not in foreign.idle], "not its own code"
        options["on_bad_row"] = "skip", "binary files and other encodings; builds report them"
        taken = {file.url for file in files}
        self.passed_over += [
            f"{file.label} has no suffix of a usual language"
            for file in everything
            if file.url not in taken and file.below not in _FOREIGN
        ]
        if taken - self._seen:
            self._seen |= taken
            self._name(_name(path), [place], Draft(options | role, []))

    def _add_pages(self, path: str, pages: list[InputFile], everything: list[InputFile], role: Options) -> None:
        taken = {file.url for file in pages}
        others = [file for file in everything if file.url not in taken and formats.is_data(file.name, "auto")]
        self.passed_over += [f"{file.label} is no web page" for file in others]
        if taken - self._seen:
            self._seen |= taken
            places = _places(pages, self._store) if others else [path]
            listing = list_files(
                Source(name="new", path=places, format=self._format, extract="main", validation_only=True),
                None,
                os.getcwd(),
                self._store,
            )
            self._name(_name(path), places, Draft(page_options(listing.files, self._format) | role, []))

    def _add_data(self, path: str, role: Options, *, loose: bool = False) -> None:
        try:
            listing = list_files(_every_split(path, self._format), None, os.getcwd(), self._store)
        except SourceError as error:
            raise type(error)(str(error).replace("set format", "give --format")) from None
        wanted = [file for file in listing.files if not (loose and "/" in file.below)]
        new = [file for file in wanted if file.url not in self._seen]  # paths may overlap
        self._seen.update(file.url for file in new)
        groups, unusable = _groups(new[:1] if path.startswith("hf://") else new, self._format, self._has_template)
        unnamed = [f"{file} is not named as data" for file in listing.ignored]
        if new and not groups and not loose:
            raise SourceError(f"cannot draft {redact(path)}: {unusable[0].replace('set format', 'give --format')}")
        self.passed_over = list(dict.fromkeys(unusable + self.passed_over + unnamed))
        held = set() if role or path.startswith("hf://") else {file.url for file in held_out(listing.files)}
        for files, draft in _by_role(groups, held):
            whole = len(files) == len(listing.files) or path.startswith("hf://")
            stem = _name(path) if whole else _name(f"{_name(path)}-{_trait(files)}", whole=True)
            self._name(stem, [path] if whole else _places(files, self._store), _with(draft, role))

    def _name(self, stem: str, places: list[str], draft: Draft) -> None:
        names = (stem, *(f"{stem}-{number}" for number in range(2, len(self.sources) + 3)))
        self.sources[next(name for name in names if name not in self.sources)] = places, draft


def _every_split(path: str, file_format: str) -> Source:
    """A source that lists the files of all splits, which one for training would refuse."""
    return Source(name="new", path=[path], format=file_format, validation_only=True)


def _by_role(groups: list[Group], held: set[str]) -> list[Group]:
    """The groups, with the files whose URLs are `held` moved to validation-only ones."""
    training = [([file for file in files if file.url not in held], draft) for files, draft in groups]
    others = [([file for file in files if file.url in held], _with(draft, _HELD_OUT)) for files, draft in groups]
    return [(files, draft) for files, draft in training + others if files]


def _with(draft: Draft, options: Options) -> Draft:
    return draft._replace(options=draft.options | options)


def _suffix(file: InputFile) -> str:
    return os.path.splitext(file.name)[1][1:]


def _size(file: InputFile) -> int:
    return file.size or (os.path.getsize(file.url) if os.path.isfile(file.url) else 0)


def _is_code(files: list[InputFile]) -> bool:
    """Whether their code outweighs their data, as a data set's few scripts do not."""
    own = [file for file in files if file.below not in _FOREIGN]
    code = [file for file in own if _suffix(file) in CODE]
    data = [file for file in own if formats.format_by_name(file.name) and _suffix(file) not in NOTES]
    return len(code) > len(data) and 20 * sum(map(_size, code)) >= sum(map(_size, data))


def _pages_among(files: list[InputFile], file_format: str) -> list[InputFile]:
    """The web pages, if they outweigh the other data."""
    if file_format in PAGES:
        return [file for file in files if not formats.is_note(file.name)]
    pages = [file for file in files if formats.page_format(file.name)] if file_format == "auto" else []
    data = [file for file in files if formats.is_data(file.name, "auto")]
    return pages if sum(map(_size, pages)) > 10 * sum(map(_size, data)) or not data else []


def _is_project(path: str) -> bool:
    return any(os.path.isfile(os.path.join(os.path.expanduser(path), name)) for name in _PROJECT_FILES)


def scaffold(
    paths: list[str], output: Path, name: str | None, tokenizer: str, file_format: str, store: Store
) -> Scaffold:
    one_of(["auto", *FORMATS], format=file_format)
    has_template = cache(partial(_has_template, tokenizer))
    folder, drafter = output.absolute().parent, _Drafter(file_format, store, has_template)
    for path in paths:
        drafter.add(path)
    drafts = {label: draft for label, (_, draft) in drafter.sources.items()}
    if any(draft.is_chat for draft in drafts.values()) and not has_template():
        advice = "run init again with --tokenizer and the chat model that you will tune"
        warnings.warn(f"{redact(tokenizer)} has no chat template, and these rows are chats: {advice}", stacklevel=2)
    tokenizer = _relative(tokenizer, folder) if os.path.exists(tokenizer) else tokenizer
    name = name or _name(paths[0] if output.stem == "recipe" else str(output))
    has_pages = any("extract" in draft.options for draft in drafts.values())
    copies = _NO_COPIES if has_pages else "dedupe: false  # true drops exact copies"
    text = _TOP.format(file=output.name, name=_quoted(name), tokenizer=_quoted(tokenizer), copies=copies)
    for label, (places, draft) in drafter.sources.items():
        text += _source_text(label, [_relative(place, folder) for place in places], draft)
    return Scaffold(text, drafter.passed_over, {label: draft.unused for label, draft in drafts.items() if draft.unused})


def _has_template(tokenizer: str) -> bool:
    """Whether a tokenizer has a chat template.

    One that cannot be had here is taken to have one, and the build will say if it has not.
    """
    try:
        return bool(find_templates(resolve(tokenizer, os.getcwd()), None, None, "")["sources"])
    except (TokenizerError, UnavailableError):
        return True


def some_names(names: list[str]) -> str:
    """The first of these names, on one line whatever they hold."""
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(_quoted(name[:60]) for name in names[:_NAMES_SHOWN]) + more


def _trait(files: list[InputFile]) -> str:
    """What tells these files from the rest of their folder: the name of one, or the suffix of several."""
    suffixes = {file.name.partition(".")[2] for file in files}
    if len(files) == 1:
        return _name(files[0].name, whole=True)
    return suffixes.pop() if len(suffixes) == 1 else ""


def _places(files: list[InputFile], store: Store) -> list[str]:
    """The files' URLs, with a glob for all of one suffix wherever it gives just those."""
    by_suffix: dict[str, list[str]] = {}
    for file in files:
        by_suffix.setdefault(os.path.splitext(file.name)[1], []).append(file.url)
    return [place for suffix, urls in by_suffix.items() for place in _glob(urls, suffix, store) or urls]


def _glob(urls: list[str], suffix: str, store: Store) -> list[str]:
    if len(urls) <= _FILES_LISTED or "://" in urls[0]:
        return []
    folders = {os.path.dirname(url) for url in urls}
    base = os.path.commonpath(folders) + "/**" * (len(folders) > 1)
    shared = os.path.commonprefix([os.path.basename(url) for url in urls])  # noqa: RUF071 (of names, not of folders)
    for start in ("", shared):
        pattern = f"{base}/{start}*{suffix}"
        with suppress(SourceError):  # the names may hold a glob's own characters
            if [file.url for file in list_files(_every_split(pattern, "auto"), None, "/", store).files] == urls:
                return [pattern]
    return []


def _source_text(name: str, paths: list[str], draft: Draft) -> str:
    lines = [f"path: {_quoted(paths[0])}"] if len(paths) == 1 else ["path:", *(f"  - {_quoted(p)}" for p in paths)]
    lines += [f"{key}: {_quoted(value)}  # {why}" for key, (value, why) in draft.options.items()]
    lines += [f"# fields left unused: {some_names(draft.unused)}"] if draft.unused else []
    lines += ["# tokens: 10M  # an exact budget; without one, all is taken"]
    return f"  - name: {_quoted(name)}\n" + "".join(f"    {line}\n" for line in lines)


def _groups(
    files: list[InputFile], file_format: str, has_template: Callable[[], bool]
) -> tuple[list[Group], list[str]]:
    """Files that need the same options, and what is wrong with those that give no documents.

    Of very many files, or of remote ones, the first usable one of each format stands for all.
    """
    unusable = []
    sampled: dict[Any, Draft] = {}
    groups: dict[str, Group] = {}
    for file in files:
        key = formats.format_by_name(file.name) if file.remote or len(files) > _FILES_OPENED else file
        try:
            if key not in sampled:
                sampled[key] = draft_for(file, file_format, has_template)
            draft = sampled[key]
        except UnavailableError:
            raise
        except SourceError as error:
            unusable.append(str(error))
            continue
        if key is not file and len(files) > 1:  # one file's language says little of the others'
            draft.options.pop("language", None)
        keys = str({name: value for name, (value, _) in draft.options.items()})
        members, shared = groups.setdefault(keys, ([], draft._replace(unused=[])))
        members.append(file)
        shared.unused.extend(name for name in draft.unused if name not in shared.unused)
    return list(groups.values()), unusable


def _name(path: str, *, whole: bool = False) -> str:
    place = redact(path).partition("?")[0] if "://" in path else path if whole else os.path.abspath(path)
    stems = (part.partition(".")[0] for part in reversed(place.split("/")) if "*" not in part)
    names = (re.sub(r"[^a-z0-9]+", "-", stem.lower()).strip("-")[:60] for stem in stems)
    return next(filter(None, names), "data")


def _relative(path: str, folder: Path) -> str:
    if "://" in path:
        return path
    relative = os.path.relpath(os.path.expanduser(path), folder)
    return os.path.abspath(os.path.expanduser(path)) if relative.startswith("../..") else relative


def _quoted(value: Any) -> str:
    """Plain where YAML would read it back as it is. JSON's strings are YAML too."""
    if not isinstance(value, str):
        return json.dumps(value)
    plain = re.fullmatch(r"[A-Za-z/][\w./-]*", value) and yaml.safe_load(value) == value
    return value if plain else json.dumps(value, ensure_ascii=not value.isprintable())
