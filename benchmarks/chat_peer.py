"""The other projects' side of `benchmarks.chat`, in the peers' environment."""

import json
import sys
import time
from bisect import bisect_left, insort

import numpy as np


def tokenize(path: str, model: str, cache: str, workers: str) -> int:
    """Ids alone: for a template with no marks, transformers gives no mask."""
    import datasets
    import pyarrow.compute
    from transformers import PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast.from_pretrained(model)  # AutoTokenizer would change how digits are split
    rows = datasets.load_dataset("json", data_files=path, split="train", cache_dir=cache)
    done = rows.map(
        lambda batch: {"ids": tokenizer.apply_chat_template(batch["messages"])["input_ids"]},
        batched=True,
        num_proc=int(workers),
        remove_columns=rows.column_names,
    )
    return pyarrow.compute.sum(pyarrow.compute.list_value_length(done.data["ids"])).as_py()


def rows(path: str, size: str) -> str:
    import datasets
    from trl.data_utils import pack_dataset

    lengths, rooms = np.load(path).tolist(), []
    for length in sorted(lengths, reverse=True):
        at = bisect_left(rooms, length)
        insort(rooms, (rooms.pop(at) if at < len(rooms) else int(size)) - length)
    theirs = pack_dataset(
        datasets.Dataset.from_dict({"input_ids": [np.zeros(n, np.int8) for n in lengths]}), int(size), "bfd"
    )
    return json.dumps({"TRL": len(theirs), "best fit, one by one": len(rooms)})


def olmo(path: str, size: str) -> float:
    from olmo_core.data.utils import InstancePacker

    ends = np.cumsum(lengths := np.load(path).astype(np.int64))
    spans, started = np.stack([ends - lengths, ends], axis=1), time.perf_counter()
    InstancePacker(int(size)).pack_documents(spans)
    return time.perf_counter() - started


if __name__ == "__main__":
    print({"map": tokenize, "rows": rows, "olmo": olmo}[sys.argv[1]](*sys.argv[2:]))
