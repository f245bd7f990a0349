"""One shard: the ids of the documents in its index, in order, gathered a window at a time from the pieces."""

from collections.abc import Iterator, Sequence
from typing import TypedDict

import numpy as np

from tokenloom.errors import DamagedError
from tokenloom.steps import order
from tokenloom.steps.mix import Mixed
from tokenloom.steps.step import Job, Step
from tokenloom.steps.tokenize import Ids, checksums
from tokenloom.steps.tokenizer import Pinned
from tokenloom.storage import tables
from tokenloom.storage.artifacts import Artifact, Draft, File, damage
from tokenloom.storage.files import Files
from tokenloom.storage.layout import ShardCounts, shard_name
from tokenloom.storage.tables import Columns
from tokenloom.tokenizing.encoder import Spec

SHARD = "shard.bin"
_GAP_BYTES = 1 << 14  # two ranges this near are read as one
_SPARE_BYTES = 8 << 20  # but a window reads no more than this in gaps
_VIEW_BYTES = 512  # a shorter document is copied faster than a view of it is made
_WINDOW_DOCUMENTS = 1 << 17


class Params(ShardCounts):
    shard: str
    dtype: str
    end: list[int]  # the id that ends a cut document, if there is one


class Result(TypedDict):
    tokens: int


Packed = Artifact[Params, Result]


def jobs(mixed: Sequence[Mixed], tokenizer: Pinned) -> list[Job[Params, Result]]:
    spec = Spec.of(tokenizer.meta)

    def job(mix: Mixed, number: int, shard: ShardCounts) -> Job[Params, Result]:
        name = shard_name(mix.params["split"], number)
        params = Params(**shard, shard=name, dtype=spec.dtype, end=spec.end[-1:])
        return STEP.job(params, [mix], lambda: mix.files[f"{name}.parquet"])

    return [job(mix, *shard) for mix in mixed for shard in enumerate(mix.meta["shards"], mix.params["first_shard"])]


def _work(draft: Draft, params: Params, index_file: File) -> Result:
    dtype = np.dtype(params["dtype"]).newbyteorder("<")
    end_id = np.array(params["end"], dtype).tobytes()
    skip, left = params["skip"] * dtype.itemsize, params["tokens"] * dtype.itemsize
    with draft.open(SHARD) as writer:
        for paths, window in windows(draft.store.files, index_file):
            documents = _read(draft.store.files, paths, window, dtype.itemsize)
            for cut in np.flatnonzero(window["length"] < window["whole"]):
                kept = int(window["length"][cut]) * dtype.itemsize - len(end_id)
                documents[cut] = bytes(documents[cut][:kept]) + end_id
            for start in range(0, len(documents), 512):
                data = memoryview(b"".join(documents[start : start + 512]))[skip : skip + left]
                left -= writer.write(data)
                skip = 0
            del documents
    if left:
        raise DamagedError(f"the index of {params['shard']} does not fill it", index_file.path)
    return {"tokens": params["tokens"]}


def windows(files: Files, index_file: File) -> Iterator[tuple[list[str], Columns]]:
    """The index in parts that fit in memory, each with the paths that its `piece` column numbers."""
    for table in tables.stream_table(files, index_file, ["piece", "origin", "offset", "whole", "length", "check"]):
        pieces = table["piece"].combine_chunks()
        index = {
            name: tables.to_numpy(pieces.indices if name == "piece" else table[name]) for name in table.column_names
        }
        paths = pieces.dictionary.to_pylist()
        ends = np.cumsum(index["whole"], dtype=np.int64)
        start = 0
        while start < len(ends):
            fitting = int(ends.searchsorted(int(ends[start]) + 2 * order.WINDOW_TOKENS, "right"))
            end = min(fitting, start + _WINDOW_DOCUMENTS)
            yield paths, {name: column[start:end] for name, column in index.items()}
            start = end


def _read(files: Files, paths: list[str], window: Columns, width: int) -> list[Ids]:
    """Each document's uncut ids, checked, from as few reads as the gaps allow."""
    stored = np.argsort(window["piece"].astype(np.int64) << 40 | window["offset"])
    piece, starts = window["piece"][stored], window["offset"][stored] * width
    ends = starts + window["whole"][stored].astype(np.int64) * width
    gaps = np.where(piece[1:] == piece[:-1], np.maximum(starts[1:] - ends[:-1], 0), 2**40)
    nearest = np.sort(gaps[gaps <= _GAP_BYTES])
    unaffordable = nearest[np.cumsum(nearest) > _SPARE_BYTES]
    opens = np.concatenate([[True], gaps >= unaffordable.min(initial=_GAP_BYTES + 1)])
    firsts = np.flatnonzero(opens)
    lasts = np.append(firsts[1:], len(piece)) - 1
    names = [paths[number] for number in piece[firsts].tolist()]
    ranges = list(zip(names, starts[firsts].tolist(), ends[lasts].tolist(), strict=True))
    try:
        read = files.read_ranges(ranges)
    except FileNotFoundError:
        raise DamagedError("a tokenized piece vanished while it was being packed") from None
    for (path, start, end), data in zip(ranges, read, strict=True):
        if len(data) < end - start:
            files.refuse_short_read(path, start + len(data))
    short = (ends - starts).mean() < _VIEW_BYTES
    buffers: Sequence[Ids] = read if short else [memoryview(data) for data in read]
    run = np.cumsum(opens) - 1
    places = (column.tolist() for column in (run, starts - starts[firsts][run], ends - starts[firsts][run]))
    found = [buffers[number][start:end] for number, start, end in zip(*places, strict=True)]
    if len(wrong := np.flatnonzero(checksums(found) != window["check"][stored])):
        raise damage(files, paths[piece[wrong[0]]], "is damaged: a document does not match its checksum")
    documents = np.empty(len(found), object)
    documents[stored] = np.fromiter(found, object, len(found))
    return list(documents.tolist())


STEP = Step("pack", 1, _work)
