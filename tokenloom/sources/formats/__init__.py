"""Finds the format of a file, or that it is not data, and hands the file to that format's module."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import import_module
from io import BufferedReader
from pathlib import PurePosixPath

from tokenloom.errors import SourceError
from tokenloom.recipe.formats import ARCHIVES, FORMATS, PAGES
from tokenloom.sources.entries import DECOMPRESSION_FAULTS, Entry, decompressed, is_compressed
from tokenloom.sources.inputs import InputFile
from tokenloom.sources.reading import Reading
from tokenloom.sources.slices import Cutting, Rows, Slice

# The reader of each kind of slice.
_READERS = {
    "rows": "slices:read_rows",
    "jsonl": "formats.json_files:read",
    "lines": "formats.text:read",
    "pages": "formats.pages:read",
    "arrow": "formats.arrow:read_arrow",
    "parquet": "formats.arrow:read_parquet",
}
_BY_SUFFIX = {suffix: name for name, known in FORMATS.items() for suffix in known.suffixes.split()}
_BY_CONTENT = {b"PAR1": "parquet", b'{"': "jsonl", b"[{": "json", b"ARROW1": "arrow", b"WARC/1.": "wet"}
_POINTER_BYTES = 1024  # Git LFS keeps its pointers smaller

_CLUTTER = re.compile(
    r"(^|/)(\.(?!\.?/)|~\$|__MACOSX/|__pycache__/|(Thumbs\.db|desktop\.ini)$"
    # The bookkeeping of Spark, Hadoop, Hive and Databricks jobs.
    r"|_(temporary|spark_metadata|delta_log|change_data|symlink_format_manifest|logs)/|_(task_)?tmp\."
    r"|_(SUCCESS|(common_)?metadata|(started|committed)_\w+)$)|_\$folder\$$",
    re.IGNORECASE,
)
_NOTES = re.compile(
    r"(readme|licen[cs]e)(\.(md|txt|rst))?|(dataset_infos?|dataset_dict|state|tokenizer(_config)?)\.json", re.IGNORECASE
)


def format_by_name(name: str) -> str | None:
    return _BY_SUFFIX.get(_suffix(name))


def page_format(name: str) -> str | None:
    """The format of a file that is named as web pages."""
    return next((each for each, suffixes in PAGES.items() if _suffix(name) in suffixes.split()), None)


def _suffix(name: str) -> str:
    path = PurePosixPath(name.lower())
    return (path.with_suffix("") if is_compressed(name) else path).suffix


def cut(entry: Entry, cutting: Cutting, name: str = "auto") -> Iterator[Slice]:
    """The slices of a file or an archive's member, in the named format or else the one that it seems to have."""
    by_name = format_by_name(entry.name) or page_format(entry.name)
    if entry.member or (entry.file.size or 0) < _POINTER_BYTES:
        refuse_pointer(entry.label, entry.raw_stream.peek(64))
    chosen = (by_name if name == "auto" else name) or _format_by_content(entry)
    archive = by_name if by_name in ARCHIVES else None
    if not archive and "encoding" in FORMATS[chosen].options:  # any bytes could pass for text
        archive = _archive_by_content(entry)
    if entry.member and (archive or chosen in ARCHIVES):
        raise SourceError(f"{entry.label} is an archive, and archives may not nest: unpack the outer")
    if archive and (chosen, archive) != ("webdataset", "tar"):  # then `format` is its members'
        chosen = archive
    cutter: Callable[[Entry, Cutting], Iterator[Slice]] = _function(f"formats.{FORMATS[chosen].cutter}")
    for slice_ in cutter(entry, cutting):
        slice_.format = slice_.format or chosen
        yield slice_


def read(slice_: Slice, file: InputFile, reading: Reading) -> Rows:
    """The slice's rows, numbered from its first, skipped ones included."""
    reader: Callable[[Slice, InputFile, Reading], Rows] = _function(_READERS[slice_.kind])
    return reader(slice_, file, reading)


def refuse_pointer(label: str, head: bytes) -> None:
    if head.startswith(b"version https://git-lfs.github.com/spec/"):
        raise SourceError(f"{label} is a Git LFS pointer, not the file itself: run git lfs pull")


def is_tar(head: bytes) -> bool:
    return bool(re.match(rb"(?s).{257}ustar(\x0000|  \x00)", head))


def _archive_by_content(entry: Entry) -> str | None:
    head = entry.stream.peek(512)
    return "tar" if is_tar(head) else "zip" if head.startswith(b"PK\x03\x04") else None


def _format_by_content(entry: Entry) -> str:
    if archive := _archive_by_content(entry):
        return archive
    head = entry.stream.peek(8).removeprefix(b"\xef\xbb\xbf")
    for start, name in _BY_CONTENT.items():
        if head.startswith(start):
            return name
    raise SourceError(f"{entry.label} has no known format: set format to one of {', '.join(FORMATS)}")


def _function(place: str) -> Callable[..., Iterator]:  # type: ignore[type-arg]
    module, _, name = place.partition(":")
    return getattr(import_module(f"tokenloom.sources.{module}"), name)  # type: ignore[no-any-return]


def is_clutter(path: str) -> bool:
    """What operating systems and tools leave beside data."""
    return bool(_CLUTTER.search(path))


def is_note(path: str) -> bool:
    """What describes data, and is not data itself."""
    return bool(_NOTES.fullmatch(path.rpartition("/")[2]))


def is_data(path: str, file_format: str) -> bool:
    """Whether a folder gives this file to a source with this `format`."""
    return not is_note(path) and (file_format != "auto" or format_by_name(path) is not None)


def is_unnamed_tar(path: str, opener: Callable[[], BufferedReader]) -> bool:
    """OpenWebText's are named like `subset00-1_data.xz`."""
    if is_compressed(path) and "." not in PurePosixPath(path).stem:
        with opener() as raw, suppress(*DECOMPRESSION_FAULTS):
            return is_tar(decompressed(raw, path, raw.tell).read(512))
    return False


def passed_over(count: int, paths: list[str]) -> str:
    """Words for `count` files that were not read, of which `paths` are some."""
    names = ", ".join(path.rpartition("/")[2] for path in paths[:3]) + ", ..." * (count > len(paths[:3]))
    return f"passed over {count:,} file(s) not named as data: {names}"
