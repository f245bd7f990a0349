"""What a build with both dedupes reads and lists, for so many pieces and sources."""

import time
from pathlib import Path
from unittest.mock import patch

from tests.project import Project
from tokenloom.storage.local import LocalFiles


def write_pieces(project, source, pieces, documents):
    """A file for each piece. One document in ten is a copy or a near-copy of one in the first file."""
    for piece in range(pieces):
        rows = []
        for row in range(documents):
            label = f"{source}x{piece}x{row}" if row % 10 else f"0x0x{row + 1}"
            rows.append(" ".join(f"{word}y{label}" for word in range(24)) + "!" * (row % 20 == 0))
        project.jsonl(f"s{source}/{piece:05}.jsonl", rows)
    return f"s{source}"


def costs(folder, sources, pieces, documents):
    """Of one cold build in this process. Each range of a file counts as a read."""
    project = Project(folder)
    paths = [write_pieces(project, source, pieces, documents) for source in range(sources)]
    sizes = []
    read, read_ranges = LocalFiles.read, LocalFiles.read_ranges

    def counted_read(files, *arguments):
        data = read(files, *arguments)
        sizes.append(len(data))
        return data

    def counted_ranges(files, ranges):
        sizes.extend(end - start for _, start, end in ranges)
        return read_ranges(files, ranges)

    with (
        patch.object(LocalFiles, "read", counted_read),
        patch.object(LocalFiles, "read_ranges", counted_ranges),
        patch("tokenloom.sources.pieces._BUNDLE_FROM_FILES", 10**9),
    ):
        started = time.process_time()
        report = project.build(*paths, dedupe=True, near_dedupe=True, holdout=0.01, order="shuffle")
        seconds = time.process_time() - started
    manifests = sum(path.stat().st_size for path in Path(project.store).glob("artifacts/*/*.json"))
    dropped = sum(sum(source["dropped"].values()) for source in report["sources"])
    assert dropped == sources * pieces * documents // 10
    return {"reads": len(sizes), "manifest bytes": manifests, "CPU seconds": seconds, "bytes read": sum(sizes)}
