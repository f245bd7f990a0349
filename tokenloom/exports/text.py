"""A version's documents as rows of text, in a folder that the datasets library opens and the hub takes."""

import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import TypedDict

import pyarrow as pa

from tokenloom.errors import UsageError
from tokenloom.exports import kinds, readme
from tokenloom.exports.destination import Destination
from tokenloom.exports.privacy import Privacy
from tokenloom.exports.readme import Config
from tokenloom.exports.row_files import ROW_FORMATS, RowFiles
from tokenloom.exports.rows import Rows
from tokenloom.storage.contents import Contents, Span
from tokenloom.storage.layout import sources_in
from tokenloom.storage.store import StoreUrl
from tokenloom.tracing.exact import text_batches

_AS_CHAT_FOLDER = "{}_as_chat"


class Written(TypedDict):
    """What was written of one split, and what was left out."""

    documents: int
    repeats: int  # that were left out, and so were the barred
    barred: int
    files: list[str]


def check_labels(dataset: Contents, format: str) -> None:
    """Refuse a version whose rows of ids have labels. Those go by token, which text cannot say."""
    sources = sources_in(dataset.artifact.params["recipe"])
    if labelled := [name for name in dataset.sources if sources[name].get("labels_field")]:
        raise UsageError(
            f'source "{labelled[0]}" of {dataset.ref} has labels for its ids, and {format} has no place for them: '
            "choose parquet, or give --drop-masks to write its text alone"
        )


def write_text(
    dataset: Contents, out: Destination, format: str, store: StoreUrl
) -> tuple[dict[str, Written], list[str]]:
    """Write the rows and the README. Gives what each split came to, and the names of the configs."""
    privacy = Privacy(dataset)
    rows = Rows(dataset, privacy)
    folder = _Folder(dataset, out, format, rows)
    written = {name: folder.write_split(split) for name, split in dataset.splits.items()}
    if not any(split["documents"] for split in written.values()):
        raise UsageError(f"{dataset.ref} has no document to export that is not barred")
    configs = folder.configs()
    for name, split in written.items():
        split["files"] = folder.names(name)

    barred = sum(split["barred"] for split in written.values())
    with out.open("README.md", guard=True) as file:
        file.write(readme.render(dataset, store, privacy, configs, barred).encode())
    for doubt in rows.doubts():
        warnings.warn(doubt, stacklevel=4)
    return written, [config.name for config in configs]


class _Folder:
    """The export's files, with a folder for each kind of row."""

    def __init__(self, dataset: Contents, out: Destination, format: str, rows: Rows) -> None:
        self._dataset = dataset
        self._out = out
        self._format = ROW_FORMATS[format]
        self._rows = rows
        self._files: dict[str, dict[str, RowFiles]] = {}  # by folder and split

    def write_split(self, split: Span) -> Written:
        written = barred = 0
        with self._writing(split) as write:
            for batch in text_batches(split, once=True):
                written += len(batch.texts)
                barred += batch.barred
                for kind, table in self._rows.tables(batch):
                    write(kind, table)
        return Written(documents=written, repeats=split.num_documents - written - barred, barred=barred, files=[])

    def _write_pairs_as_chat(self, split: Span) -> None:
        with self._writing(split) as write:
            for batch in text_batches(split, choose=self._rows.may_be_pairs, once=True):
                for kind, table in self._rows.pairs_as_chat(batch):
                    write(_AS_CHAT_FOLDER.format(kind), table)

    @contextmanager
    def _writing(self, split: Span) -> Iterator[Callable[[str, pa.Table], None]]:
        """Gives a function that adds a table to a folder. A thread compresses it while the next one is made."""
        with ExitStack() as open_files, ThreadPoolExecutor(1) as thread:
            last = thread.submit(lambda: None)

            def write(folder: str, table: pa.Table) -> None:
                nonlocal last
                splits = self._files.setdefault(folder, {})
                if split.name not in splits:
                    splits[split.name] = RowFiles(self._out, self._format, folder, split.name)
                    open_files.callback(splits[split.name].close)
                last.result()
                last = thread.submit(splits[split.name].write, table)

            yield write
            last.result()

    def names(self, split: str) -> list[str]:
        return sorted(name for splits in self._files.values() if split in splits for name in splits[split].names)

    def configs(self) -> list[Config]:
        """The default has every document. Where there are several kinds, each is a config too."""
        present = [kind for kind in kinds.KINDS if kind in self._files]
        own = [self._config(kind, {kind: kind}) for kind in present if len(present) > 1]
        folders = {kind: kind for kind in present}
        plain_pairs = [kind for kind in present if kind in kinds.AS_CHAT]
        if plain_pairs and any(kind in present for kind in kinds.AS_CHAT.values()):
            # One `prompt` column cannot hold both texts and messages.
            for split in self._dataset.splits.values():
                self._write_pairs_as_chat(split)
            for kind in plain_pairs:
                del folders[kind]
                folders[_AS_CHAT_FOLDER.format(kind)] = kinds.AS_CHAT[kind]
        return [self._config("default", folders), *own]

    def _config(self, name: str, kind_by_folder: dict[str, str]) -> Config:
        content = {column: type for kind in kind_by_folder.values() for column, type in kinds.KINDS[kind].items()}
        splits = {
            split: [self._files[folder][split] for folder in kind_by_folder if split in self._files[folder]]
            for split in self._dataset.splits
        }
        return Config(name, self._rows.schema(content), {split: files for split, files in splits.items() if files})
