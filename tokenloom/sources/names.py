"""Which files in a folder or an archive are not data, by their names."""

import re
from collections.abc import Callable
from contextlib import suppress
from io import BufferedReader
from pathlib import PurePosixPath

from tokenloom.sources.compression import FAULTS, decompressed, is_compressed
from tokenloom.sources.formats import format_by_name, is_tar

_CLUTTER = re.compile(
    r"(^|/)(\.(?!\.?/)|~\$|__MACOSX/|__pycache__/|(Thumbs\.db|desktop\.ini)$"
    # The bookkeeping of Spark, Hadoop, Hive and Databricks jobs.
    r"|_(temporary|spark_metadata|delta_log|change_data|symlink_format_manifest|logs)/|_(task_)?tmp\."
    r"|_(SUCCESS|(common_)?metadata|(started|committed)_\w+)$)|_\$folder\$$",
    re.IGNORECASE,
)
_SPLITS = {  # as the datasets library reads names
    "train": ("train", "training"),
    "validation": ("validation", "valid", "dev", "val"),
    "test": ("test", "testing", "eval", "evaluation"),
}
_NOTES = re.compile(
    r"(readme|licen[cs]e)(\.(md|txt|rst))?|(dataset_infos?|dataset_dict|state|tokenizer(_config)?)\.json", re.IGNORECASE
)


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
        with opener() as raw, suppress(*FAULTS):
            return is_tar(decompressed(raw, path, raw.tell).read(512))
    return False


def splits_named(path: str) -> set[str]:
    words = set(re.split(r"[-._ /0-9]+", path.lower()))
    return {split for split, names in _SPLITS.items() if words.intersection(names)}


def passed_over(count: int, paths: list[str]) -> str:
    """Words for `count` files that were not read, of which `paths` are some."""
    names = ", ".join(path.rpartition("/")[2] for path in paths[:3]) + ", ..." * (count > len(paths[:3]))
    return f"passed over {count:,} file(s) not named as data: {names}"
