"""Make a WARC file of real pages: the HTML manuals in Debian 12's packages, or the HTML and WARC files of --from."""

import argparse
import io
import tempfile
from collections.abc import Iterator
from pathlib import Path

from warcio.archiveiterator import ArchiveIterator
from warcio.statusandheaders import StatusAndHeaders
from warcio.warcwriter import WARCWriter

from benchmarks.corpus import unpack_package

PACKAGES = ("debian-handbook", "python3.11-doc")


def pages_in(path: Path) -> Iterator[tuple[str, bytes]]:
    """Each page's URL and bytes, from a WARC file or from the files below a folder."""
    for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
        if file.suffix == ".html" and file.is_file():
            yield f"https://pages.example/{file.relative_to(path)}", file.read_bytes()
        elif ".warc" in file.suffixes:
            with file.open("rb") as stream:
                for record in ArchiveIterator(stream):
                    if record.rec_type == "response":
                        yield record.rec_headers["WARC-Target-URI"], record.content_stream().read()


def write_crawl(out: Path, pages: list[tuple[str, bytes]], copies: int) -> None:
    """Each copy of a page ends in a comment of its own, so that it is another row for the cache."""
    with out.open("wb") as file:
        writer = WARCWriter(file, gzip=True)
        for copy in range(copies):
            for url, body in pages:
                headers = StatusAndHeaders("200 OK", [("Content-Type", "text/html")], protocol="HTTP/1.1")
                payload = io.BytesIO(body + b"<!-- %d -->" % copy)
                writer.write_record(writer.create_warc_record(url, "response", payload, http_headers=headers))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.crawl", description=__doc__)
    parser.add_argument("out", type=Path, help="a file whose name ends in .warc.gz")
    parser.add_argument("--copies", type=int, default=1, help="how many times to write each page")
    parser.add_argument("--from", dest="places", type=Path, nargs="+", default=[], help="folders, or WARC files")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        places = arguments.places or [unpack_package(name, Path(scratch, name)) for name in PACKAGES]
        pages = [page for place in places for page in pages_in(place)]
    write_crawl(arguments.out, pages, arguments.copies)
    print(f"{arguments.out}: {len(pages) * arguments.copies:,} pages")


if __name__ == "__main__":
    main()
