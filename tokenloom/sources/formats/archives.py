"""tar and zip archives, streamed and never unpacked.

A member that holds many rows, such as JSON Lines or Parquet, is read as a file of its own. The other members are
samples as in WebDataset: neighbours with one stem are one row, with a field for each suffix. With `format: webdataset`
every member is. Members that are neither are counted, in slices that hold no rows.
"""

import io
import itertools
import re
import stat
import tarfile
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import PurePosixPath
from typing import IO, Any, NamedTuple

from tokenloom import limits
from tokenloom.errors import SourceError
from tokenloom.recipe.formats import ARCHIVES
from tokenloom.sources import formats
from tokenloom.sources.encoding import checked_encoding, chunk_stream
from tokenloom.sources.entries import Entry, check_expansion, decompressed, is_compressed
from tokenloom.sources.formats import is_clutter, is_note, is_unnamed_tar
from tokenloom.sources.formats.json_files import parse_exactly
from tokenloom.sources.formats.split_names import by_split, split_word, splits_of
from tokenloom.sources.formats.text import text_row
from tokenloom.sources.reading import PATH, Reading
from tokenloom.sources.slices import SKIPPED, TOO_LARGE, BadRow, Cutting, Row, Slice, slice_rows

_BY_NAME = ("auto", "webdataset", *ARCHIVES)  # any other format is that of every member
_MANY_OBJECTS = re.compile(r"\s*(\[|\{[^\n]*\}\s*\n\s*\{)")


class _Member(NamedTuple):
    name: str
    size: int
    stream: io.BufferedReader


class _PassedOver:
    """The members that gave nothing, by suffix, so that a million pictures make one slice."""

    def __init__(self) -> None:
        self._slices: dict[str, Slice] = {}
        self.any_read = False

    def add(self, name: str) -> None:
        if not is_clutter(name):
            empty = Slice(SKIPPED, "", 0, 0, member=_storable(name))
            self._slices.setdefault(PurePosixPath(name).suffix, empty).passed_over += 1

    def summary(self) -> str:
        """Words for those that have not been taken. It is empty if there are none."""
        counts = Counter({suffix: each.passed_over for suffix, each in self._slices.items()})
        return ", ".join(f"{count:,} like {self._slices[suffix].member}" for suffix, count in counts.most_common(5))

    def take(self) -> Iterable[Slice]:
        taken, self._slices = self._slices, {}
        return taken.values()


_Lister = Callable[[Entry, _PassedOver], Iterator[_Member]]


class _WholeHeaders(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:  # tarfile would take a cut or damaged header for the archive's end
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(str(error)) from None


def cut_tar(entry: Entry, cutting: Cutting) -> Iterator[Slice]:
    return _cut_archive(entry, _tar_members, cutting)


def cut_zip(entry: Entry, cutting: Cutting) -> Iterator[Slice]:
    return _cut_archive(entry, _zip_members, cutting)


def _cut_archive(entry: Entry, members_of: _Lister, cutting: Cutting) -> Iterator[Slice]:
    passed, reading = _PassedOver(), cutting.reading
    members = _data(members_of(entry, passed), passed)
    if not (reading.validation_only or {PATH, "__key__"} & set(reading.where_fields)):
        members = _of_one_split(entry, members, members_of, reading)
    for slice_ in _cut_members(entry, members, cutting, passed):
        yield from passed.take()
        yield slice_
    if not passed.any_read and (held := passed.summary()):
        raise SourceError(
            f"{entry.label} holds no member that is named as data ({held}): set format if they are, or else exclude it"
        )
    yield from passed.take()


def _data(members: Iterator[_Member], passed: _PassedOver) -> Iterator[_Member]:
    for member in members:
        if is_clutter(member.name) or is_note(member.name):
            passed.add(member.name)
        else:
            yield member


def _of_one_split(entry: Entry, members: Iterator[_Member], members_of: _Lister, reading: Reading) -> Iterator[_Member]:
    """The members, unless they are of a training split and another.

    A budget may end before the training split begins. So the first member that is named for another split has the
    whole archive listed, before any of it is read.
    """

    def is_read(name: str) -> bool:
        return reading.format not in ("auto", *ARCHIVES) or formats.format_by_name(name) is not None

    for member in members:
        splits = splits_of(member.name)
        if not splits or "train" in splits or not is_read(member.name):
            yield member
            continue
        with ExitStack() as opened:
            again = members_of(Entry(entry.label, entry.name, entry.file, opened), _PassedOver())
            training, held, _ = by_split(each.name for each in _data(again, _PassedOver()) if is_read(each.name))
        if held:
            field = PATH if _has_rows(entry, member, reading) else "__key__"
            named = "train" in splits_of(training[0])
            choice = "LIKE '%train%'" if named else f"NOT LIKE '%{split_word(held[0])}%'"
            raise SourceError(
                f"{entry.label} holds both {_storable(training[0])} and {_storable(held[0])}, whose names show "
                f"different splits: choose the members to train on, as with where: {field} {choice}"
            )
        yield member
        yield from members


def _storable(name: str) -> str:
    return name.encode("utf-8", "replace").decode()


def _buffered(stream: IO[bytes], label: str) -> io.BufferedReader:
    def chunks() -> Iterator[bytes]:
        try:
            while chunk := stream.read(1 << 20):
                yield chunk
        except (tarfile.TarError, zipfile.BadZipFile) as error:
            raise SourceError(f"{label} is cut short or damaged ({error}): fetch or copy it again") from None

    return chunk_stream(chunks())


def _tar_members(entry: Entry, passed: _PassedOver) -> Iterator[_Member]:
    try:
        with tarfile.open(None, "r|", entry.stream, 1 << 16, tarinfo=_WholeHeaders) as archive:
            unpacked = 0
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]
                unpacked += member.size if member.issparse() else 0
                check_expansion(unpacked, entry.packed_bytes(), entry.label)
                if member.isfile() and (stream := archive.extractfile(member)):
                    yield _Member(member.name.removeprefix("./"), member.size, _buffered(stream, entry.label))
                elif not member.isdir():  # a link: its target has gone by, or is elsewhere
                    passed.add(member.name.removeprefix("./"))
            while rest := archive.fileobj.read(1 << 16):  # also reaches a compressed stream's checksum
                if rest.strip(b"\0"):
                    raise SourceError(f"{entry.label} has data after its end: were two archives concatenated?")
    except tarfile.TarError as error:
        raise SourceError(f"{entry.label} is not a tar archive, or is cut short or damaged ({error})") from None


def _zip_members(entry: Entry, passed: _PassedOver) -> Iterator[_Member]:
    raw: Any = entry.seekable()
    try:
        with zipfile.ZipFile(io.BufferedReader(raw, 1 << 20)) as archive:
            if any(b"PK\1\2" in member.comment + member.extra for member in archive.infolist()):
                raise zipfile.BadZipFile("its directory is damaged")  # one entry has swallowed those after it
            members = [member for member in archive.infolist() if not member.is_dir()]
            check_expansion(sum(member.file_size for member in members), entry.file.size or 0, entry.label)
            for member in sorted(members, key=lambda member: member.filename.split("/")):
                if stat.S_ISLNK(member.external_attr >> 16):
                    passed.add(member.filename)
                    continue
                with archive.open(member) as stream:
                    yield _Member(member.filename, member.file_size, _buffered(stream, entry.label))
    except (zipfile.BadZipFile, RuntimeError) as error:  # RuntimeError: a password, or an unknown compression
        raise SourceError(f"{entry.label} cannot be read as a zip archive ({error})") from None


def _cut_members(entry: Entry, members: Iterator[_Member], cutting: Cutting, passed: _PassedOver) -> Iterator[Slice]:
    reading, numbers = cutting.reading, itertools.count()
    for has_rows, run in itertools.groupby(members, lambda member: _has_rows(entry, member, reading)):
        if not has_rows:
            rows = ((next(numbers), *sample) for sample in _samples(entry, run, reading, passed))
            yield from (replace(slice_, format="webdataset") for slice_ in slice_rows(rows, cutting))
            continue
        passed.any_read = True
        for member in run:
            with ExitStack() as opened:
                inner = Entry(f"{entry.label}::{member.name}", member.name, entry.file, opened, member.stream)
                for slice_ in formats.cut(inner, cutting, "auto" if reading.format in _BY_NAME else reading.format):
                    slice_.member = _storable(member.name)
                    yield slice_


def _has_rows(entry: Entry, member: _Member, reading: Reading) -> bool:
    kind = None if reading.format == "webdataset" else formats.format_by_name(member.name)

    def start() -> io.BufferedReader:
        return io.BufferedReader(io.BytesIO(member.stream.peek(1 << 16)))

    if kind in ARCHIVES or (reading.format != "webdataset" and is_unnamed_tar(member.name, start)):
        raise SourceError(f"{entry.label} holds the archive {member.name}, and archives may not nest: unpack the outer")
    if reading.format not in _BY_NAME:
        return True
    if is_compressed(member.name):
        return kind is not None
    if kind == "text":
        return reading.split_on != "file" or bool(reading.document_start)
    if kind == "json":
        head = member.stream.peek(1 << 16)
        text = head.decode(checked_encoding(head, reading.encoding), "replace")
        return bool(reading.records_field) or member.size > 1 << 20 or bool(_MANY_OBJECTS.match(text))
    return kind is not None and (kind not in ("bin", "npy", "pt") or reading.split_at_id is not None)


def _samples(
    entry: Entry, members: Iterable[_Member], reading: Reading, passed: _PassedOver
) -> Iterator[tuple[Row, int]]:
    needed = (names := reading.needed_fields()) and [*names, *reading.further_fields]
    sample: dict[str, Any] = {}
    size = 0
    for member in members:
        folder, slash, name = member.name.rpartition("/")
        stem, _, suffix = (
            name.partition(".") if reading.format == "webdataset" or "." not in name else name.rpartition(".")
        )
        key, suffix, kind = folder + slash + stem, suffix.lower(), formats.format_by_name(f"a.{suffix}")
        asked = needed is None or any(field == suffix or field.startswith(f"{suffix}.") for field in needed)
        if not asked and kind not in ("text", "json") and reading.format != "webdataset":
            passed.add(member.name)  # a picture, say
            continue
        passed.any_read = True
        if sample and (sample["__key__"] != key or suffix in sample or (kind == "text" and "text" in sample)):
            yield _row(sample), size
            sample, size = {}, 0
        value = _value(entry, member, kind, reading) if asked or kind in ("text", "json") else None
        sample |= {"__key__": key, suffix: value} | ({"text": value} if kind == "text" else {})
        size += 0 if value is None else member.size
    if sample:
        yield _row(sample), size


def _value(entry: Entry, member: _Member, kind: str | None, reading: Reading) -> Any:
    packed = is_compressed(member.name)
    stream = decompressed(member.stream, entry.label, entry.packed_bytes) if packed else member.stream
    data = stream.read(limits.DOCUMENT_BYTES + 1 if packed else min(member.size, limits.DOCUMENT_BYTES) + 1)
    if len(data) > limits.DOCUMENT_BYTES:
        return BadRow(f"({member.name}) {TOO_LARGE}")
    formats.refuse_pointer(f"{entry.label}::{member.name}", data)
    if kind not in ("text", "json"):
        return data
    if (encoding := checked_encoding(data[:64], reading.encoding)) != "utf-8":
        data = data.decode(encoding).encode()
    row = text_row(data) if kind == "text" else parse_exactly(data)
    if isinstance(row, BadRow):
        return BadRow(f"({member.name}) {row.reason}")
    return row["text"] if kind == "text" and isinstance(row, dict) else row


def _row(sample: dict[str, Any]) -> Row:
    """The fields of a sample's JSON are its own too."""
    if fault := next((value for value in sample.values() if isinstance(value, BadRow)), None):
        return fault
    fields: dict[str, Any] = sample.get("json") or {}
    return fields | sample
