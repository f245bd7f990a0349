"""A data set's card: its configs, and what a config says about how its files are read."""

import codecs
import dataclasses
import json
import logging
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module
from typing import Any

import yaml

from tokenloom.errors import SourceError, suggestion
from tokenloom.recipe.model import Source
from tokenloom.sources.formats import format_by_name
from tokenloom.sources.hub_api import Commit
from tokenloom.sources.reading import Reading
from tokenloom.storage.store import Record

# The builder with which `datasets` reads each of our formats.
BUILDERS = {
    "jsonl": "json",
    "json": "json",
    "csv": "csv",
    "tsv": "csv",
    "text": "text",
    "parquet": "parquet",
    "arrow": "arrow",
    "tar": "webdataset",
    "webdataset": "webdataset",
}
# Options that change no row's text. Any other is refused, so that one which `datasets` adds later is not ignored.
_HARMLESS = {
    *("name", "version", "description", "data_dir", "data_files"),
    *("chunksize", "block_size", "batch_size", "use_threads", "memory_map", "engine", "verbose"),
    *("features", "on_mixed_types", "parse_agent_traces", "keep_default_na", "na_filter"),  # types, not texts
    *("encoding_errors", "on_bad_lines", "on_bad_files", "error_bad_lines", "warn_bad_lines"),  # on_bad_row decides
}
_SPLIT_ON = {"line": "line", "paragraph": "blank_line", "document": "file"}


def read_config(commit: Commit, name: str | None) -> Record:
    """The card's entry for the named config, or else for its default one."""
    configs = _configs(commit)
    script = f"{commit.repository.name.rpartition('/')[2]}.py"
    if not configs and commit.has(script):
        raise SourceError(
            f"{commit.label} is defined by a loading script, {script}, which Tokenloom never runs: "
            "set data_files to its data files, or use a copy that has some"
        )
    configs.update({} if configs else {"default": {}})
    chosen = name
    with suppress(ValueError):  # several claim to be the default
        chosen = name or configs.get_default_config_name()
    if chosen not in configs:
        fault = f'has no config "{name}"{suggestion(name, configs)}' if name else "has several configs"
        raise SourceError(f"{commit.label} {fault}: set config to one of {', '.join(configs)}")
    return dict(configs[chosen])


def _configs(commit: Commit) -> Any:
    from datasets.config import REPOCARD_FILENAME, REPOYAML_FILENAME
    from datasets.utils.metadata import MetadataConfigs
    from huggingface_hub import DatasetCard

    present = filter(commit.has, (REPOCARD_FILENAME, REPOYAML_FILENAME))
    texts = {name: commit.read(name).decode("utf-8-sig", "replace") for name in present}
    logging.getLogger("huggingface_hub.repocard").setLevel(logging.ERROR)  # a card needs no metadata
    try:
        card = DatasetCard(texts.get(REPOCARD_FILENAME, "")).data.to_dict()  # type: ignore[no-untyped-call]
        card.update(yaml.safe_load(texts.get(REPOYAML_FILENAME, "")) or {})
        entries = [  # `features` may name a type that this release of `datasets` cannot parse
            {key: value for key, value in entry.items() if key != "features"}
            | {"config_name": str(entry["config_name"])}
            for entry in card.get("configs") or []
        ]
        return MetadataConfigs.from_dataset_card_data({"configs": entries})
    except Exception as error:  # a card may hold anything
        reason = str(error).strip().partition("\n")[0]
        raise SourceError(
            f"{commit.label} has configs in {' or '.join(texts)} that cannot be read ({reason}): set data_files"
        ) from None


def reading_options(config: Record, names: Iterable[str]) -> Record:
    """The config's options that may change these files' rows. As in `datasets`, other builders' do nothing."""
    builders = {BUILDERS.get(format_by_name(name) or "") for name in names}
    options = {}
    for builder in set(BUILDERS.values()) if None in builders else builders:  # a zip may hold any format
        module = import_module(f"datasets.packaged_modules.{builder}.{builder}")
        for kind in vars(module).values():
            for field in dataclasses.fields(own) if (own := getattr(kind, "BUILDER_CONFIG_CLASS", None)) else ():
                # The default of sample_by is not that of split_on, so a card that states it asks for something.
                if field.name in config and (config[field.name] != field.default or field.name == "sample_by"):
                    options[field.name] = config[field.name]
    kept = {option: options[option] for option in sorted(options.keys() - _HARMLESS)}
    return dict(json.loads(json.dumps(kept, default=str)))  # as a memo gives them back


def check_card_options(label: str, options: Record, source: Source) -> None:
    """Refuse a source that would silently give other rows than the card describes."""
    unset, given = Source(name=source.name, path=source.path).model_dump(), source.model_dump()
    for option, value in options.items():
        asks = f"{label} has a card that asks for {option}: {json.dumps(value)}"
        if (keys := _keys_for(option, value, source)) is None:
            raise SourceError(
                f"{asks}, which Tokenloom cannot do: "
                "choose another config, or set data_files to read the files as they are"
            )
        # A key that the recipe sets overrides the card, as an argument of load_dataset does.
        if missing := {key: asked for key, asked in keys.items() if given.get(key) == unset.get(key) != asked}:
            raise SourceError(
                f"{asks}: set {yaml.safe_dump(missing).strip()}, or set data_files to read the files as they are"
            )


def _keys_for(option: str, value: Any, source: Source) -> Record | None:
    """The source's keys that do what the option asks. It is empty if none are needed, and None if none can."""
    match option, value:
        case "sample_by", "line" | "paragraph" | "document":
            return {} if source.document_start else {"split_on": _SPLIT_ON[value]}
        case "field", str():
            return {"records_field": value}
        case "encoding", str():
            with suppress(LookupError):
                return {"encoding": codecs.lookup(value).name.removesuffix("-sig")}
        case "sep" | "delimiter", "," | ";" | "|" | "\t" | r"\t":  # the header shows these
            return {}
        case "sep" | "delimiter", str() if len(value) == 1:
            return {"delimiter": value}
        case "quoting", 3:  # csv.QUOTE_NONE
            return {"quoting": False}
        case ("quoting", 1) | ("header", 0) | ("skiprows", 0):
            return {}
        case "columns" | "usecols", list() if not source.transform:
            return {} if Reading.of(source, "").columns(value) else None
    return None
