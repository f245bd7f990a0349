"""The README of a text export: the hub's front matter, how to load the rows, the data card and the recipe."""

from typing import Any, NamedTuple

import pyarrow as pa
import yaml

from tokenloom.exports.privacy import HIDDEN, Privacy
from tokenloom.exports.row_files import RowFiles
from tokenloom.exports.values import JSON
from tokenloom.lineage import markdown
from tokenloom.lineage.answers import Card
from tokenloom.lineage.card_forms import card_markdown
from tokenloom.lineage.describing import card
from tokenloom.lineage.pinning import recipe
from tokenloom.storage.contents import Contents
from tokenloom.storage.layout import sources_in
from tokenloom.storage.store import Record, StoreUrl
from tokenloom.wording import counted

_SIZES = ["n<1K", "1K<n<10K", "10K<n<100K", "100K<n<1M", "1M<n<10M", "10M<n<100M", "100M<n<1B", "1B<n<10B",
          "10B<n<100B", "100B<n<1T", "n>1T"]  # fmt: skip
_TYPE_NAMES = {str(JSON): "json", "double": "float64"}


class Config(NamedTuple):
    name: str
    schema: pa.Schema
    splits: dict[str, list[RowFiles]]  # with no empty one, on which the datasets library fails

    def rows(self, split: str) -> int:
        return sum(files.rows for files in self.splits.get(split, []))


def render(dataset: Contents, store: StoreUrl, privacy: Privacy, configs: list[Config], barred: int) -> str:
    public_recipe = privacy.recipe(recipe(dataset.ref, store=store))
    title, _, described = card_markdown(_public_card(dataset.ref, store, privacy)).partition("\n\n")
    blocks = [
        f"---\n{_yaml(_front_matter(dataset, public_recipe, configs), flow=False)}\n---",
        title,
        *_rows_section(list(dataset.splits), configs, barred),
        "## The version",
        "These figures count tokens and documents as they are trained on, with any cuts and repeats.",
        described.rstrip(),
        "## Recipe",
        f"Tokenloom built the version from this. `{HIDDEN}` stands for a place that is not public.",
        markdown.fence(_yaml(public_recipe, flow=None)).replace("text", "yaml", 1),
    ]
    return "\n\n".join(blocks) + "\n"


def _yaml(value: Record, *, flow: bool | None) -> str:
    return yaml.safe_dump(value, sort_keys=False, default_flow_style=flow, width=120).rstrip()


def _public_card(ref: str, store: StoreUrl, privacy: Privacy) -> Card:
    """The card as it may be published. It quotes no document, and no error, which may quote a row or name a file."""
    described = card(ref, samples=0, quote_dropped=False, store=store)
    described["skipped_rows"] = None
    described["tokenizer"]["name"] = privacy.tokenizer(described["tokenizer"]["name"])
    for source in described["sources"]:
        if source["errors"]:
            source["errors"] = [f"{source['name']} could not be read, in whole or in part"]
        if source["used_as"] == "fallback":
            source["reason"] = "it stood in for a source that failed or fell short"
    public: Card = privacy.value(described)
    return public


def _front_matter(dataset: Contents, recipe: Record, configs: list[Config]) -> Record:
    rows = sum(map(configs[0].rows, configs[0].splits))
    matter: Record = {"pretty_name": recipe["name"]}
    languages = [source.get("language") for source in sources_in(recipe).values()]
    if all(languages):
        matter["language"] = sorted({code for codes in languages for code in codes or ()})
    return matter | {
        "task_categories": ["text-generation"],
        "size_categories": [_SIZES[min(max(0, len(str(rows)) - 3), len(_SIZES) - 1)]],
        "tags": ["tokenloom"],
        "configs": [_files_entry(dataset, config) for config in configs],
        "dataset_info": list(map(_info_entry, configs)),
    }


def _files_entry(dataset: Contents, config: Config) -> Record:
    """A config's files. Its description differs wherever the rows do, since datasets caches by the front matter."""
    version = dataset.version
    description = f"{version.ref}, fingerprint {version.fingerprint[:16]}, provenance {version.provenance[:16]}"
    splits = [{"split": split, "path": [each.pattern for each in files]} for split, files in config.splits.items()]
    return {"config_name": config.name, "description": description, "data_files": splits}


def _info_entry(config: Config) -> Record:
    """A config's types and sizes. With them, datasets guesses no type, and refuses a folder that has lost a file."""
    splits = [
        {"name": split, "num_bytes": sum(each.bytes for each in files), "num_examples": config.rows(split)}
        for split, files in config.splits.items()
    ]
    features = [{"name": column.name, **_feature(column.type)} for column in config.schema]
    return {"config_name": config.name, "features": features, "splits": splits}


def _feature(kind: pa.DataType) -> dict[str, Any]:
    return {"list": _type_name(kind.value_type)} if pa.types.is_list(kind) else {"dtype": _type_name(kind)}


def _type_name(kind: pa.DataType) -> str:
    return _TYPE_NAMES.get(str(kind), str(kind))


def _rows_section(splits: list[str], configs: list[Config], barred: int) -> list[str]:
    counts = [[config.name, *(f"{config.rows(split):,}" for split in splits)] for config in configs]
    notes = ["Each row is one whole document. `source`, `file` and `row` say where it came from, and `hash` names it."]
    if barred:
        notes.append(f"This copy leaves out {counted(barred, 'document')} that the store has barred.")
    if len(configs) > 1:
        notes.append("`default` has every row. Give a trainer one of the other configs, which each have one kind.")
    return ["## Rows", " ".join(notes), markdown.table((["config", *splits], counts))]
