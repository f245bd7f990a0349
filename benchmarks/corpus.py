"""Make a corpus of real text: OUT/<source>/part-*.jsonl, with the fields `id` and `text`.

The text comes from Debian 12's documentation packages, which are fetched with apt and not installed, or from --from.
"""

import argparse
import gzip
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from html.parser import HTMLParser
from itertools import chain
from pathlib import Path

import orjson

DEBIAN = {  # source: its package, and the files to take from it
    "dictionary": ("dict-gcide", "*.dict.dz"),
    "handbook": ("debian-handbook", "*.html"),  # in some twenty languages
    "kernel": ("linux-doc-6.1", "*.rst.txt"),
    "python": ("python3.11-doc", "*.rst.txt"),
}
DOCUMENT_CHARACTERS = 4000  # about a web page
PART_BYTES = 32 << 20


class _Page(HTMLParser):
    def __init__(self, markup: str) -> None:
        super().__init__()
        self.text: list[str] = []
        self.feed(markup)

    def handle_data(self, data: str) -> None:
        self.text.append(data)


def read_text(path: Path) -> str:
    """A file's text, or nothing if it is binary."""
    data = gzip.decompress(path.read_bytes()) if path.suffix in (".gz", ".dz") else path.read_bytes()
    text = "" if b"\0" in data else data.decode(errors="replace")
    return "".join(_Page(text).text) if path.suffix == ".html" else text


def documents(folder: Path, pattern: str) -> Iterator[str]:
    """The files' paragraphs, gathered into documents that never cross a file."""
    for path in sorted(filter(Path.is_file, folder.rglob(pattern))):
        document = ""
        for paragraph in read_text(path).split("\n\n"):
            document += paragraph + "\n\n"
            if len(document) >= DOCUMENT_CHARACTERS:
                yield document
                document = ""
        yield document


def write_source(folder: Path, texts: Iterable[str], copies: int) -> None:
    originals = [text for text in texts if text.strip()]
    if not originals:
        sys.exit(f'found no text for the source "{folder.name}"')
    folder.mkdir(parents=True)
    rows = (
        # Each copy gets a first line of its own, so that it is another document with another hash.
        orjson.dumps({"id": f"{copy}-{number}", "text": f"Copy {copy}\n{text}" if copy else text}) + b"\n"
        for copy in range(copies)
        for number, text in enumerate(originals)
    )
    for part, first in enumerate(rows):  # the inner loop draws on the same rows
        with (folder / f"part-{part:04}.jsonl").open("wb") as file:
            for row in chain([first], rows):
                file.write(row)
                if file.tell() >= PART_BYTES:
                    break
    size = sum(path.stat().st_size for path in folder.iterdir())
    print(f"{folder}: {len(originals) * copies:,} documents, {size / 1e6:,.1f} MB")


def unpack_package(package: str, folder: Path) -> Path:
    """Fetch it into the folder, and give the root of its files."""
    folder.mkdir(exist_ok=True)
    try:
        subprocess.run(["apt-get", "download", "-qq", package], cwd=folder, check=True)
        subprocess.run(["dpkg-deb", "--extract", *folder.glob("*.deb"), "root"], cwd=folder, check=True)
    except (FileNotFoundError, subprocess.CalledProcessError):
        sys.exit(f"cannot fetch {package}: run apt-get update on Debian 12, or name your own folders with --from")
    return folder / "root"


def debian_documents(package: str, pattern: str) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as scratch:
        yield from documents(unpack_package(package, Path(scratch)), pattern)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.corpus", description=__doc__)
    parser.add_argument("out", type=Path, help="a new or empty folder")
    parser.add_argument("--copies", type=int, default=1, help="how many times to write each document")
    parser.add_argument("--from", dest="folders", type=Path, nargs="+", default=[], help="folders of text files")
    arguments = parser.parse_args()
    if arguments.copies < 1:
        parser.error("--copies must be at least 1")
    if any(arguments.out.glob("*")):
        parser.error(f"{arguments.out} is not empty")
    sources = {folder.resolve().name: documents(folder, "*") for folder in arguments.folders}
    if len(sources) < len(arguments.folders):
        parser.error("each folder's name becomes a source's name, so the names must differ")
    for name, texts in (sources or {name: debian_documents(*place) for name, place in DEBIAN.items()}).items():
        write_source(arguments.out / name, texts, arguments.copies)


if __name__ == "__main__":
    main()
