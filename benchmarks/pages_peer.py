"""datatrove's side of `benchmarks.pages`, in the peers' environment. It prints pages a CPU second.

These are FineWeb's steps, less its URL and language filters, which download files. Imports, reading the WARC file and
all of MinHash but its signatures are not counted.
"""

import resource
import sys
from pathlib import Path

import psutil
import xxhash
from datatrove.data import Document
from datatrove.pipeline import dedup, extractors, filters, formatters, tokens
from datatrove.utils.text import split_into_words

from benchmarks.crawl import pages_in


def cpu_seconds() -> float:
    """With those of the process in which it extracts."""
    used = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    running = [child.cpu_times() for child in psutil.Process().children(recursive=True)]
    return sum(each.ru_utime + each.ru_stime for each in used) + sum(each.user + each.system for each in running)


def main(crawl: str, tokenizer: str, out: str, count: str) -> None:
    pages = [body for _, body in pages_in(Path(crawl))]
    pages = pages[:: len(pages) // int(count) | 1]
    hash_bytes = xxhash.xxh64_intdigest
    xxhash.xxh64_intdigest = lambda text: hash_bytes(text.encode())  # datatrove gives it text, which xxhash 4 refuses
    split_into_words("Load the tokenizer.")
    import trafilatura  # noqa: F401 (so that its import is not counted)

    steps = [
        extractors.Trafilatura(favour_precision=True, timeout=60),
        filters.GopherRepetitionFilter(),
        filters.GopherQualityFilter(),
        filters.C4QualityFilter(filter_no_terminal_punct=False),
        filters.FineWebQualityFilter(),
        formatters.PIIFormatter(),
    ]
    documents = [Document(body.decode(errors="replace"), str(number)) for number, body in enumerate(pages)]
    started = cpu_seconds()
    for step in steps:
        documents = list(step.run(documents))
    dedup.MinhashDedupSignature(f"{out}/signatures").run(documents)
    tokens.DocumentTokenizer(f"{out}/tokens", tokenizer_name_or_path=tokenizer, eos_token="<|endoftext|>").run(
        documents
    )
    print(len(pages) / (cpu_seconds() - started))


if __name__ == "__main__":
    main(*sys.argv[1:])
