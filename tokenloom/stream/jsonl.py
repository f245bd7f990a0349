"""A JSON Lines file as a torch dataset, split over ranks."""

import codecs
import os
import warnings
from array import array
from collections.abc import Iterator
from typing import Any, Literal

from torch.utils.data import Dataset, IterableDataset, get_worker_info

from tokenloom.errors import SourceError, one_of
from tokenloom.loader.ranks import Group, resolve_rank
from tokenloom.sources.formats.json_files import parse_exactly
from tokenloom.sources.inputs import local_file
from tokenloom.sources.slices import BadRow

Record = dict[str, Any]
Policy = Literal["fail", "skip"]


class _Share:
    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        rank: int | None = None,
        world_size: int | None = None,
        group: Group | None = None,
        on_bad_row: Policy = "fail",
    ) -> None:
        one_of(["fail", "skip"], on_bad_row=on_bad_row)
        self.rank, self.world_size = resolve_rank(rank, world_size, group)
        if not os.path.isfile(path):
            raise SourceError(f"{path} is not a file")
        self._file, self._on_bad_row = local_file(os.path.abspath(path)), on_bad_row
        self.skipped = 0  # bad lines, as far as this process has seen

    def _lines(self) -> Iterator[tuple[int, int, bytes]]:
        """The lines that are not blank, with their numbers and offsets."""
        with open(self._file.url, encoding="latin-1", newline="") as file:  # a character a byte; LF, CRLF and CR
            offset = 0
            for number, text in enumerate(file):
                line = text.encode("latin-1")
                if not number and line.startswith(
                    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, b"\x1f\x8b", b"(\xb5/\xfd")
                ):
                    raise SourceError(f"{self._file.label} is compressed or UTF-16: read it with stream.rows")
                if line.removeprefix(codecs.BOM_UTF8).strip():
                    yield number, offset, line
                offset += len(line)

    def _record(self, number: int, line: bytes) -> Record | None:
        row = BadRow("is null, not an object") if line.strip() == b"null" else parse_exactly(line)
        if not isinstance(row, BadRow):
            return row if isinstance(row, dict) else None
        fault = f"{self._file.label} line {number + 1} {row.reason}"
        if self._on_bad_row == "fail":
            raise SourceError(f'{fault} (on_bad_row="skip" passes such lines)')
        self.skipped += 1
        warnings.warn(f"skipped: {fault}", stacklevel=3)
        return None

    def _warn_empty(self) -> None:
        warnings.warn(f"rank {self.rank} of {self.world_size} has no record of {self._file.label}", stacklevel=3)


class JsonlDataset(_Share, Dataset[Record]):
    """A contiguous run of the records, by random access. The file is checked once, and only offsets are kept.

    Ranks' counts differ by one at most. With `balanced=False` each takes ceil(n / world_size), and late ones the rest.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        rank: int | None = None,
        world_size: int | None = None,
        group: Group | None = None,
        balanced: bool = True,
        on_bad_row: Policy = "fail",
    ) -> None:
        super().__init__(path, rank=rank, world_size=world_size, group=group, on_bad_row=on_bad_row)
        offsets, sizes = array("q"), array("I")
        for number, offset, line in self._lines():
            if self._record(number, line) is not None:
                offsets.append(offset)
                sizes.append(len(line))
        count = len(offsets)
        if balanced:
            start = self.rank * count // self.world_size
            end = (self.rank + 1) * count // self.world_size
        else:
            each = -(-count // self.world_size)
            start, end = self.rank * each, (self.rank + 1) * each
        self._offsets, self._sizes = offsets[start:end], sizes[start:end]
        if not self._offsets:
            self._warn_empty()

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, index: int) -> Record:
        offset, size = self._offsets[index], self._sizes[index]
        with open(self._file.url, "rb", buffering=0) as file:  # no handle is kept, which forked workers would share
            file.seek(offset)
            row = parse_exactly(file.read(size))
        self._file.check_unchanged()
        assert isinstance(row, dict)  # it parsed before, and the file is as it was
        return row


class JsonlStream(_Share, IterableDataset[Record]):
    """The lines whose number modulo world_size is the rank. A DataLoader's workers divide those among themselves."""

    def __iter__(self) -> Iterator[Record]:
        worker = get_worker_info()
        own, workers = (worker.id, worker.num_workers) if worker else (0, 1)
        self.skipped = count = 0
        for number, _, line in self._lines():
            if number % self.world_size == self.rank:
                if count % workers == own and (record := self._record(number, line)) is not None:
                    yield record
                count += 1
        if not count and not own:
            self._warn_empty()
