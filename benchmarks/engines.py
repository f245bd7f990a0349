"""GPT-2 on one thread: this environment's tokenizers library alone, and behind gigatoken with its guards."""

import argparse
import os
import time
from functools import partial
from pathlib import Path

import numpy as np
import orjson
import tokenizers

from tokenloom.tokenizing.hugging_face import Gigatoken, HuggingFace
from tokenloom.tokenizing.resolve import resolve


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.engines", description=__doc__)
    parser.add_argument("corpus", type=Path, help="a folder with .jsonl files at any depth")
    parser.add_argument("--every", type=int, default=1, help="take every nth document")
    arguments = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    lines = [line for path in sorted(arguments.corpus.rglob("*.jsonl")) for line in path.read_bytes().splitlines()]
    texts = [orjson.loads(line)["text"] for line in lines[:: arguments.every]]
    megabytes = sum(len(text.encode()) for text in texts) / 1e6
    definition = resolve("gpt2", "").read()
    library, fallback = (partial(HuggingFace(definition)._encode, special=False) for _ in range(2))
    engines = {
        f"tokenizers {tokenizers.__version__}": library,
        "gigatoken": partial(Gigatoken(definition).encode, reference=fallback),
    }
    results = []
    for name, encode in engines.items():
        start = time.process_time()
        ids = [np.concatenate(encode(texts[at : at + 200])).astype("u2") for at in range(0, len(texts), 200)]
        print(f"{name}: {megabytes / (time.process_time() - start):.1f} MB a CPU second, on {megabytes:.0f} MB")
        results.append(np.concatenate(ids))
    if not np.array_equal(*results):
        raise SystemExit("the ids differ")


if __name__ == "__main__":
    main()
