"""datatrove's side of `benchmarks.choosing`, in the peers' environment. It prints MB a CPU second.

Imports, reading the files, loading the word tokenizer and indexing the items are not counted.
"""

import json
import sys
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

import numpy as np
import xxhash
from datatrove.data import Document
from datatrove.pipeline import dedup, filters
from datatrove.pipeline.decont import NGramsDecontConfig, NGramsDecontFilter
from datatrove.utils.text import ngrams, simplify_text, split_into_words


def quality(documents: list[Document], items: list[str], out: Path) -> Callable[[], object]:
    first, second = filters.GopherQualityFilter(), filters.GopherRepetitionFilter()
    return lambda: deque(second.run(first.run(documents)), 0)


def near_dedupe(documents: list[Document], items: list[str], out: Path) -> Callable[[], object]:
    signatures, buckets, removed = (str(out / name) for name in ("signatures", "buckets", "removed"))

    def stages() -> None:
        dedup.MinhashDedupSignature(signatures).run(documents)
        for bucket in range(14):
            dedup.MinhashDedupBuckets(signatures, buckets).run(None, bucket, 14)
        dedup.MinhashDedupCluster(buckets, removed).run()
        deque(dedup.MinhashDedupFilter(removed).run(documents), 0)

    return stages


def decontaminate(documents: list[Document], items: list[str], out: Path) -> Callable[[], object]:
    out.mkdir()
    step = NGramsDecontFilter(str(out), NGramsDecontConfig(n_grams=13))
    grams = (gram for item in items for gram in ngrams(step.tokenizer.word_tokenize(simplify_text(item)), 13))
    np.array([step.hash_func(" ".join(gram)) for gram in grams], "<u8").tofile(out / "items.index.hashes")
    step.load_index_hashes()
    return lambda: deque(step.run(documents), 0)


def main(case: str, sample: str, benchmark: str, out: str) -> None:
    texts, items = (
        [json.loads(line)["text"] for line in Path(path).read_bytes().splitlines()] for path in (sample, benchmark)
    )
    hash_bytes = xxhash.xxh64_intdigest
    xxhash.xxh64_intdigest = lambda text: hash_bytes(text.encode())  # datatrove gives it text, which xxhash 4 refuses
    split_into_words("Load the tokenizer.")
    documents = [Document(text, str(number)) for number, text in enumerate(texts)]
    work = {each.__name__: each for each in (quality, near_dedupe, decontaminate)}[case](documents, items, Path(out))
    started = time.process_time()
    work()
    print(sum(len(text.encode()) for text in texts) / 1e6 / (time.process_time() - started))


if __name__ == "__main__":
    main(*sys.argv[1:])
