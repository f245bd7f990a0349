"""What a published export may say about places: no folder of this machine, no private host and no credential.

A local path keeps at most its file's name, after `.../`. A public URL loses its user and its secrets.
"""

import ipaddress
import os
import posixpath
import re
from collections import Counter
from copy import deepcopy
from typing import Any

from tokenloom.redaction import redact
from tokenloom.storage.contents import Contents
from tokenloom.storage.layout import read_origins, sources_in
from tokenloom.storage.parents import ancestors_of
from tokenloom.storage.store import Record

HIDDEN = "..."

_PUBLIC_SCHEMES = ("http", "https", "hf", "s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "tokenloom")
_PRIVATE_DOMAINS = (".localhost", ".local", ".internal", ".lan", ".corp", ".home.arpa")
_LOCAL_TOPS = ("home", "Users", "root", "tmp", "var", "mnt", "srv", "opt", "scratch", "private", "Volumes", "nfs")
_HOME = re.compile(r"(?:^~[^/]*|/(?:home|Users)/[^/]+|^/root)$")
_ABSOLUTE = re.compile(r"/|~[\w.-]*/|[A-Za-z]:[\\/]|\\\\|file:/")
_NAMES_A_PATH = re.compile(r"(?<![a-z])(?:path|file|dir|directory|folder|cwd)(?:name|path)?s?(?![a-z])", re.IGNORECASE)
_NAMES_A_URL = re.compile("url|uri|href|link", re.IGNORECASE)
_SCHEME = re.compile(r"([a-z][a-z0-9+]*)://([^/?#]*)", re.IGNORECASE)
_USER = re.compile(r"(\b[a-z][a-z0-9+]{0,15}://)(?<!tokenloom://)(?:[^/?#\s]*@|[^/:\[\s]*:(?!\d+/)[^@?\s]*@)", re.I)
_SECRET = re.compile(
    r"([?&#;](?:[\w.-]{0,40}(?:signature|credential|token|secret|password|api[_-]?key|access[_-]?key|accessid)[\w.-]{0,20}"
    r"|sig|key|key-pair-id|policy|auth|authorization|pwd|jwt|hmac|sessionid)=)[^&#\s\"']+",
    re.IGNORECASE,
)
_CHAIN = re.compile(r"::(?![\da-f:]*\])")  # between an archive and its member, or two URLs, but not in an IPv6 address
_WITHIN_HOME = re.compile(r"/?(?:home|Users)/[^/]+/")
_GLOB = re.compile(r"[*?\[{]")


class Privacy:
    """Gives the public form of one version's files, recipe and values."""

    def __init__(self, dataset: Contents) -> None:
        self._dataset = dataset
        recipe = dataset.artifact.params["recipe"]
        self._folder: str = recipe.get("folder") or "/"
        self._roots = {name: list(map(self._root, source["path"])) for name, source in sources_in(recipe).items()}
        known = [self._folder, dataset.store.files.describe(), *_files_behind(dataset)]
        tops = {path.split("/")[1] for path in known if path.startswith("/")} | set(_LOCAL_TOPS)
        starts = "|".join(map(re.escape, sorted(tops - {""})))
        self._local_path = re.compile(rf"(?<![^\s'\"`(=,:;<>\[])(?:file:/+|~[\w.-]*/|[A-Z]:\\|/(?:{starts})/)[^\s'\"]+")
        token = os.environ.get("HF_TOKEN", "").strip()
        self._token = token if len(token) >= 16 else None  # a shorter one could be an ordinary word

    def files(self) -> list[str]:
        """A name for each origin: its URL if that is public, or else its path below what its source names."""
        origins = self._dataset.origins
        names = {(each["source"], each["file"]): self._file(each["source"], each["file"]) for each in origins}
        uses = Counter((source, name) for (source, _), name in names.items())
        numbered = Counter[tuple[str, str]]()
        for (source, file), name in names.items():
            if uses[source, name] > 1:  # two files of a source must not become one
                numbered[source, name] += 1
                names[source, file] = f"{name} ({numbered[source, name]})"
        return [names[each["source"], each["file"]] for each in origins]

    def _file(self, source: str, label: str) -> str:
        file, *inside = _CHAIN.split(label)
        if _is_public(file):
            name = self._text(public_place(file), "")
        else:
            file = _bare(file)
            roots = [root for root in self._roots[source] if file.startswith(root)][:1]
            if roots and (home := _WITHIN_HOME.match(file)):  # a source may name all users' folders
                roots.append(home[0])
            name = file.removeprefix(max(roots, key=len)) if roots else posixpath.basename(file)
        return "::".join([name, *map(_member, inside)])

    def _root(self, path: str) -> str:
        """The folder that a source's path names, as far as it has no wildcard."""
        path = _bare(_CHAIN.split(path)[0])
        if not _SCHEME.match(path):
            path = os.path.normpath(os.path.join(self._folder, os.path.expanduser(path)))
        if wildcard := _GLOB.search(path):
            path = path[: wildcard.start()].rpartition("/")[0]
        return path.rstrip("/") + "/"

    def recipe(self, pinned: Record) -> Record:
        recipe = deepcopy(pinned)
        recipe.pop("folder", None)
        tokenizer = recipe["tokenizer"]
        tokenizer["name"] = self.tokenizer(tokenizer["name"])
        _hide(tokenizer, "chat_template")
        for source in [*recipe["sources"], *recipe.get("reserves", []), *recipe.get("decontaminate", [])]:
            _hide(source, "path")
            for score in source.get("scores", {}).values():
                _hide(score, "model")
                _hide(score, "like")
        if "fresh_from" in recipe:
            recipe["fresh_from"] = [public_place(ref) if "/" in ref else ref for ref in recipe["fresh_from"]]
        public: Record = self.value(recipe)
        return public

    def tokenizer(self, name: str) -> str:
        """The tokenizer's name, unless it is a path. Only a tokenizer from the hub has a revision."""
        is_named = self._dataset.tokenizer["revision"] or re.fullmatch(r"\w+", name)
        return name if is_named else public_place(name)

    def value(self, value: Any, name: str = "") -> Any:
        """A JSON value. A field's `name` can tell a file's path from a site's, such as /wiki/Loom."""
        if isinstance(value, str):
            return self._text(value, name)
        if isinstance(value, dict):
            return {self.value(key): self.value(item, key) for key, item in value.items()}
        return [self.value(item, name) for item in value] if isinstance(value, list) else value

    def _text(self, text: str, name: str) -> str:
        if self._token:
            text = text.replace(self._token, "***")
        if "/" not in text and "\\" not in text:
            return text
        if _ABSOLUTE.match(text) and "\n" not in text and _NAMES_A_PATH.search(name) and not _NAMES_A_URL.search(name):
            return _last_part(text)
        if "://" in text and "@" in text:
            text = _USER.sub(r"\1", text)
        if "=" in text:
            text = _SECRET.sub(r"\1***", text)
        return self._local_path.sub(lambda path: _last_part(path[0]), text)


def _files_behind(dataset: Contents) -> list[str]:
    """The files that a version read, and those that its parents did, since it may carry their kept fields."""
    origins = list(dataset.origins)
    for ancestor in ancestors_of(dataset.store, dataset.artifact):
        origins += read_origins(dataset.store.files, ancestor)
    return [origin["file"] for origin in origins]


def public_place(place: str) -> str:
    """The form in which a path or a URL from a recipe may be published."""
    if _CHAIN.search(place):
        return "::".join(map(public_place, _CHAIN.split(place)))
    return _bare(place) if _is_public(place) else _last_part(_bare(place))


def _member(name: str) -> str:
    """An archive may hold its files under their whole paths, with or without the first slash."""
    is_place = _SCHEME.match(name) or _ABSOLUTE.match(name) or _WITHIN_HOME.match(name)
    return public_place(name) if is_place else name


def _hide(record: Record, key: str) -> None:
    if value := record.get(key):
        record[key] = list(map(public_place, value)) if isinstance(value, list) else public_place(value)


def _bare(place: str) -> str:
    """A place with no user and no query, since any part of one may be a secret."""
    place = redact(place).removeprefix("file://")
    return re.split("[?#]", place)[0] if place.lower().startswith(("http://", "https://")) else place


def _is_public(place: str) -> bool:
    url = _SCHEME.match(redact(place))
    if not url or url[1].lower() not in _PUBLIC_SCHEMES:
        return False
    if not url[1].lower().startswith("http"):
        return True
    host = re.sub(r":\d*$", "", url[2].lower()).strip("[]")
    try:
        return ipaddress.ip_address(host).is_global
    except ValueError:
        return "." in host and not host.endswith(_PRIVATE_DOMAINS)


def _last_part(path: str) -> str:
    """A path's last part after `.../`, or only `...` if that part is a user's name or a host's."""
    path = path.replace("\\", "/").rstrip("/")
    if _HOME.search(path) or _SCHEME.fullmatch(path):
        return HIDDEN
    return f"{HIDDEN}/{path.rpartition('/')[2]}"
