"""Versions, tags, and the refs that name them.

A version's record is created once and never changed or deleted, so its number is never reused.
"""

import re
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field

from tokenloom.errors import DamagedError, RefError, UsageError, suggestion
from tokenloom.storage.answers import SplitSummary, Summary
from tokenloom.storage.artifacts import manifest_path, read_manifest
from tokenloom.storage.files import Files
from tokenloom.storage.layout import SKIPPED_ROWS, Counts, DatasetArtifact
from tokenloom.storage.leases import claiming
from tokenloom.storage.store import NewerFormatError, Store, from_record, now

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")

_PATH = re.compile(r"datasets/([^/]+)/(?:v(\d+)\.(json|removed)|tags/([^/]+)\.json)")
_NUMBER = re.compile(r"v(\d{1,18})")
_PREFIX = re.compile(r"[0-9a-f]{4,64}")


@dataclass(frozen=True)
class Version:
    name: str
    number: int
    dataset: str  # the id of its final artifact
    fingerprint: str
    provenance: str  # a digest of where its documents came from
    dtype: str
    splits: dict[str, Counts]
    run: str
    created: str

    @property
    def ref(self) -> str:
        return f"{self.name}@v{self.number}"


@dataclass
class History:
    """What a listing tells about one name."""

    name: str
    numbers: list[int] = field(default_factory=list)  # every version ever published, in order
    removed: set[int] = field(default_factory=set)
    tags: list[str] = field(default_factory=list)

    @property
    def kept(self) -> list[int]:
        return [number for number in self.numbers if number not in self.removed]


def version_path(name: str, number: int) -> str:
    return f"datasets/{name}/v{number}.json"


def _tag_path(name: str, tag: str) -> str:
    return f"datasets/{name}/tags/{tag}.json"


def histories(store: Store, name: str = "") -> dict[str, History]:
    found: dict[str, History] = {}
    for path in sorted(store.files.listing(f"datasets/{name}".rstrip("/"))):
        if match := _PATH.fullmatch(path):
            owner, number, kind, tag = match.groups()
            history = found.setdefault(owner, History(owner))
            if tag:
                history.tags.append(tag)
            elif kind == "removed":
                history.removed.add(int(number))
            else:
                history.numbers.append(int(number))
    for history in found.values():
        history.numbers.sort()
    return found


def history_of(store: Store, name: str) -> History:
    if not NAME.fullmatch(name):
        raise RefError(f"{name!r} is not a dataset's name; a ref is name, name@v3, name@<tag> or name@<fingerprint>")
    return histories(store, name).get(name, History(name))


def known_history(store: Store, name: str) -> History:
    history = history_of(store, name)
    if not history.numbers:
        names = list(histories(store))
        hint = suggestion(name, names) or (f" (it has {', '.join(names[:20])})" if names else " (it is empty)")
        hint += ": tokenloom build demo makes it" * (name == "demo")
        raise RefError(f'there is no dataset "{name}" in {store.files.describe()}{hint}')
    return history


def read_versions(store: Store, name: str, numbers: list[int]) -> list[Version]:
    def read(number: int) -> Version:
        if not (record := store.get(version_path(name, number))):
            raise DamagedError(f"{store.files.describe(version_path(name, number))} is missing")
        return from_record(Version, record)

    return store.files.each(read, numbers)


def kept_versions(store: Store, name: str = "") -> list[Version]:
    return [v for history in histories(store, name).values() for v in read_versions(store, history.name, history.kept)]


def add_version(store: Store, version: Version, *, atomic: bool = True) -> bool:
    """Write a version's record. Of several builds that want this number, one gets True."""
    path = version_path(version.name, version.number)
    with nullcontext() if atomic else claiming(store, path):
        return (atomic or not store.files.entry(path)) and store.add(path, asdict(version))


def dataset_of(store: Store, version: Version) -> DatasetArtifact:
    try:
        artifact = read_manifest(store, version.dataset)
    except NewerFormatError as error:
        raise NewerFormatError(f"{version.ref} cannot be read: {error}") from None
    if not artifact:
        raise DamagedError(f"{store.files.describe(manifest_path(version.dataset))} is missing")
    return artifact


def is_removed(store: Store, version: Version) -> bool:
    return bool(store.files.entry(_removal_path(version.name, version.number)))


def refuse_removed(store: Store, version: Version) -> None:
    """For files that turn out to be missing: gc has freed them if the version was removed meanwhile."""
    if is_removed(store, version):
        raise RefError(f"{version.ref} was removed while it was being read")


def tags_of(store: Store, history: History) -> dict[str, int]:
    records = store.files.each(lambda tag: store.get(_tag_path(history.name, tag)), history.tags)
    return {tag: record["number"] for tag, record in zip(history.tags, records, strict=True) if record}


def set_tag(store: Store, version: Version, tag: str) -> None:
    if not NAME.fullmatch(tag) or _NUMBER.fullmatch(tag) or tag == "latest" or re.fullmatch("[0-9a-f]{8,}", tag):
        raise UsageError(
            f"{tag!r} cannot be a tag: use letters, digits, '.', '_' and '-', "
            "and nothing that reads as a version number, a fingerprint or latest"
        )
    store.put(_tag_path(version.name, tag), {"number": version.number})


def tags_on(store: Store, version: Version) -> list[str]:
    return [tag for tag, number in tags_of(store, history_of(store, version.name)).items() if number == version.number]


def remove_tag(store: Store, name: str, tag: str) -> None:
    store.files.delete(_tag_path(name, tag))


def untag(store: Store, version: Version) -> None:
    for tag in tags_on(store, version):
        remove_tag(store, version.name, tag)


def resolve_ref(store: Store, ref: str, *, removed_too: bool = False) -> Version:
    name, at, selector = ref.partition("@")
    history = known_history(store, name)
    number = _number(store, history, selector if at else "latest")
    if number in history.removed and not removed_too:
        raise RefError(f"{name}@v{number} was removed")
    return read_versions(store, name, [number])[0]


def _number(store: Store, history: History, selector: str) -> int:
    name = history.name
    if selector == "latest":
        return (history.kept or history.numbers)[-1]
    if (match := _NUMBER.fullmatch(selector)) and int(match[1]) in history.numbers:
        return int(match[1])
    if selector in history.tags:
        return tags_of(store, history)[selector]
    if _PREFIX.fullmatch(selector.lower()):
        matches = [v for v in read_versions(store, name, history.kept) if v.fingerprint.startswith(selector.lower())]
        if len({version.fingerprint for version in matches}) > 1:
            listed = ", ".join(f"{version.ref} ({version.fingerprint[:16]})" for version in matches)
            raise RefError(f"{name}@{selector} is ambiguous: it matches {listed}")
        if matches:
            return matches[-1].number
    choices = [*history.tags, *(f"v{number}" for number in history.kept)]
    latest = f"; the latest is {name}@v{history.kept[-1]}" if history.kept else ""
    raise RefError(f"there is no {name}@{selector}{suggestion(selector, choices)}{latest}")


def _removal_path(name: str, number: int) -> str:
    return f"datasets/{name}/v{number}.removed"


def remove_version(store: Store, version: Version, *, withdrawn: bool = False) -> None:
    """Mark a version as removed. A `withdrawn` one was taken back by its own build, so nothing has trained on it."""
    store.put(_removal_path(version.name, version.number), {"created": now(), "withdrawn": withdrawn})
    untag(store, version)


def ever_published(store: Store, history: History) -> list[int]:
    removed = sorted(history.removed)
    records = store.files.each(lambda number: store.get(_removal_path(history.name, number)), removed)
    withdrawn = {number for number, record in zip(removed, records, strict=True) if record and record.get("withdrawn")}
    return [number for number in history.numbers if number not in withdrawn]


def summary(files: Files, version: Version, dataset: DatasetArtifact) -> Summary:
    """What `build --json` and `show --json` print."""
    report = dataset.files.get(SKIPPED_ROWS)
    return {
        "ref": version.ref,
        "fingerprint": version.fingerprint,
        "dtype": version.dtype,
        "created": version.created,
        "store": files.describe(),
        "tokenizer": dataset.meta["tokenizer"],
        "splits": {
            name: SplitSummary(
                tokens=split["tokens"],
                documents=split["documents"],
                shards=len(split["shards"]),
                fingerprint=split["fingerprint"],
                trained_tokens=split.get("trained_tokens", split["tokens"]),
            )
            for name, split in dataset.meta["splits"].items()
        },
        "sources": dataset.meta["sources"],
        "skipped_rows": files.describe(report.path) if report else None,
        "recipe": dataset.params["recipe"],
        "benchmarks": dataset.params.get("benchmarks", []),
    }
