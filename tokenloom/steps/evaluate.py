"""Scores Hugging Face models on a dataset's holdout. The report is an artifact, keyed by dataset and weights.

Its file has the student's loss on each document, from which a comparison of students gets its standard errors.
"""

import hashlib
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict

import numpy as np
from numpy.typing import NDArray

from tokenloom.dataset import Dataset, Split, contents_of
from tokenloom.errors import UsageError
from tokenloom.hashing import json_digest
from tokenloom.steps.step import Job, Step
from tokenloom.storage.artifacts import Artifact, Draft
from tokenloom.storage.eval_batches import fingerprint
from tokenloom.storage.files import Files
from tokenloom.storage.layout import TOKENIZER, sources_in
from tokenloom.storage.store import Record
from tokenloom.storage.tables import Columns, read_columns, to_numpy, write_table
from tokenloom.storage.tokenizer_files import tokenizer_files
from tokenloom.tokenizing.encoder import stored_encoder
from tokenloom.tokenizing.engines import open_engine

if TYPE_CHECKING:  # it needs torch
    from tokenloom.distill.evaluation import Rows, Scores

_CONVERSATION_KEYS = {"messages_field", "prompt_field", "labels_field", "train_on"}
_PADDING = 128  # embeddings are often padded to a multiple of this
_DEFAULT_SEQ_LEN = 1024
_LOSSES = "losses.parquet"


@dataclass(frozen=True)
class Model:
    name: str
    revision: str  # the hub's commit, or a digest of a folder's files
    tokenizer: str | None  # the path of its tokenizer.json


class Params(TypedDict):
    models: dict[str, dict[str, str]]  # each role's name and revision
    seq_len: int | None
    batch_size: int
    libraries: dict[str, str]
    split: NotRequired[str]  # unless it is validation


class Result(TypedDict):
    seq_len: int
    fingerprint: str
    overall: Record
    sources: list[Record]


def pin_model(name: str) -> Model:
    """Find a model in a folder or on the hub, with a revision that changes whenever its files do."""
    if os.path.isdir(name):
        digests = []
        for path in sorted(path for path in Path(name).iterdir() if path.is_file()):
            with path.open("rb") as file:
                digests.append([path.name, hashlib.file_digest(file, "sha256").hexdigest()])
        own = os.path.join(name, "tokenizer.json")
        return Model(os.path.abspath(name), json_digest(digests), own if os.path.isfile(own) else None)
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RemoteEntryNotFoundError

    repository, _, revision = name.partition("@")
    try:
        commit = Path(hf_hub_download(repository, "config.json", revision=revision or None)).parent.name
        try:
            return Model(repository, commit, str(hf_hub_download(repository, "tokenizer.json", revision=commit)))
        except RemoteEntryNotFoundError:
            return Model(repository, commit, None)
    except Exception as error:  # the client raises its own errors, and its HTTP library's
        raise UsageError(f'model "{name}" is no folder, and the hub did not give it ({type(error).__name__})') from None


def shared_seq_len(data: Dataset, models: list[Model], seq_len: int | None) -> int | None:
    """The `seq_len` with which all these models are scored on the same windows. It refuses any that cannot be scored.

    None stays None where each would take the same by default, so that a model's report from a run alone is reused.
    """
    _libraries()
    configs = [_checked_config(model, data) for model in models]
    shared = _seq_len(seq_len, configs)
    is_default = all(_seq_len(None, [config]) == shared for config in configs)
    return None if seq_len is None and is_default else shared


def document_losses(files: Files, report: Artifact) -> Columns:
    """Each scored document's `source` as a place in the report's, its `hash`, its `tokens` and the student's `nats`."""
    return read_columns(files, report.files[_LOSSES])


def _libraries() -> dict[str, str]:
    try:
        return {name: version(name) for name in ("torch", "transformers")}
    except PackageNotFoundError:
        raise UsageError("evaluate needs tokenloom's transformers extra") from None


def job(
    data: Dataset,
    split: str,
    models: dict[str, Model],
    seq_len: int | None,
    batch_size: int,
    advance: Callable[[int], None],
) -> Job[Params, Result]:
    libraries = _libraries()
    if all(getattr(data, split).source(name).num_tokens < 2 for name in data.sources):
        raise UsageError(f"{data.ref} has no {split} tokens to score: build it with a holdout")
    pins = {role: {"name": model.name, "revision": model.revision} for role, model in models.items()}
    params = Params(models=pins, seq_len=seq_len, batch_size=batch_size, libraries=libraries)
    if split != "validation":
        params["split"] = split
    return STEP.job(params, [contents_of(data).artifact], lambda: (data, models, advance))


def _work(draft: Draft, params: Params, given: tuple[Dataset, dict[str, Model], Callable[[int], None]]) -> Result:
    from tokenloom.distill.evaluation import score

    data, pinned, advance = given
    side = params.get("split", "validation")
    models = {role: _load(model, data) for role, model in pinned.items()}
    seq_len = _seq_len(params["seq_len"], [model.config for model in models.values()])
    recipe = contents_of(data).artifact.params["recipe"]
    keys = {name: each.keys() for name, each in sources_in(recipe).items()}
    sources: list[Record] = []
    scored, losses = [], []
    overall: dict[str, float] = {}
    for source in contents_of(data).artifact.meta["sources"]:
        split = getattr(data, side).source(source["name"])
        own_keys = keys.get(source["name"], ())
        is_masked = not split.mask().all()
        apart = is_masked or not _CONVERSATION_KEYS.isdisjoint(own_keys)
        batches = partial(_batches, split, seq_len, params["batch_size"], apart=apart)
        documents = split.documents()
        ends = np.cumsum(to_numpy(documents["length"]))
        scores = score(models, batches(), ends, data.vocab_size, advance)
        if not (sums := scores.sums):
            continue
        losses.append(_loss_columns(len(sources), to_numpy(documents["hash"]), scores))
        if is_masked:
            trained = split.tokens()[split.mask()].tolist()
            sums["bytes"] = len(stored_encoder(contents_of(data)).engine.decode(trained).encode())
        elif {"ids_field", "split_at_id"} & {*own_keys}:  # whose rows were counted as four bytes an id
            sums["bytes"] = _decoded_bytes(data, split)
        else:
            sums["bytes"] = sum(part["read"][side]["bytes"] for part in source["parts"])
        sources.append({"name": source["name"], **_figures(sums)})
        scored.append(batches)
        overall = {name: overall.get(name, 0) + value for name, value in sums.items()}
    if not overall:
        raise UsageError(f"{data.ref} has no {side} tokens to score: build it with a larger holdout")
    with draft.open(_LOSSES) as writer:
        write_table(writer, {name: np.concatenate([part[name] for part in losses]) for name in losses[0]})
    digest = fingerprint(rows.ids for batches in scored for rows in batches())
    return {"seq_len": seq_len, "fingerprint": digest, "overall": _figures(overall), "sources": sources}


def _seq_len(asked: int | None, configs: list[Any]) -> int:
    longest: int = min(getattr(config, "max_position_embeddings", None) or 2**31 for config in configs)
    if asked and asked > longest:
        raise UsageError(f"seq_len is {asked}, and a model takes at most {longest} tokens")
    return asked or min(longest, _DEFAULT_SEQ_LEN)


def _loss_columns(source: int, hashes: NDArray[np.uint64], scores: "Scores") -> Columns:
    columns: Columns = {
        "source": np.full(len(hashes), source, np.uint32),
        "hash": hashes,
        "tokens": scores.document_tokens,
        "nats": scores.document_nats,
    }
    return {name: column[scores.document_tokens > 0] for name, column in columns.items()}


def _batches(split: Split, seq_len: int, batch_size: int, *, apart: bool) -> Iterator["Rows"]:
    """A split as batches to score, with each document in a row of its own if they must be `apart`.

    A conversation that could see others would be easier to predict than it is in use.
    """
    from tokenloom.distill.evaluation import lone_documents, windows

    return (lone_documents if apart else windows)(split, seq_len, batch_size)


def _decoded_bytes(data: Dataset, split: Split) -> int:
    encoder = stored_encoder(contents_of(data))
    ends = np.cumsum(split.documents()["length"].to_numpy())
    return sum(len(encoder.decode(ids.tolist()).encode()) for ids in np.split(split.tokens(), ends[:-1]))


def _figures(sums: dict[str, float]) -> Record:
    from tokenloom.distill.evaluation import perplexity

    tokens = sums["tokens"]
    if not all(map(math.isfinite, sums.values())):
        raise UsageError("a model's loss is NaN or infinite on this holdout")
    figures: Record = {
        "tokens": tokens,
        "bytes": sums["bytes"],
        "kl": sums["kl"] / tokens if "teacher" in sums else None,
    }
    for role in filter(sums.__contains__, ("student", "teacher")):
        loss, bits = sums[role] / tokens, sums[role] / math.log(2) / sums["bytes"]
        figures[role] = {"loss": loss, "perplexity": perplexity(loss), "bits_per_byte": bits}
    return figures


def _load(model: Model, data: Dataset) -> Any:
    import torch
    import transformers

    transformers.utils.logging.disable_progress_bar()
    _checked_config(model, data)
    with _loading(model) as options:
        loaded = transformers.AutoModelForCausalLM.from_pretrained(model.name, **options)
    return loaded.to("cuda" if torch.cuda.is_available() else "cpu").eval()


def _checked_config(model: Model, data: Dataset) -> Any:
    """A model's configuration, if it has the dataset's vocabulary."""
    import transformers

    with _loading(model) as options:
        config = transformers.AutoConfig.from_pretrained(model.name, **options)
        _check_vocabulary(model, config.get_text_config().vocab_size, data)
    return config


@contextmanager
def _loading(model: Model) -> Iterator[dict[str, Any]]:
    """Gives the options of `from_pretrained`, and explains its failure."""
    pinned = {} if os.path.isdir(model.name) else {"revision": model.revision}
    try:
        yield {"trust_remote_code": False, **pinned}
    except UsageError:
        raise
    except (OSError, ValueError) as error:
        raise UsageError(f"{model.name} cannot be loaded as a causal language model: {str(error)[:300]}") from None


def _check_vocabulary(model: Model, size: int, data: Dataset) -> None:
    """Refuse a model with another vocabulary: by each id's text if it has a tokenizer.json, or else by size."""
    fault = f"{model.name} does not have the vocabulary of {data.ref}"
    if size < data.vocab_size or (not model.tokenizer and size >= data.vocab_size + _PADDING):
        raise UsageError(f"{fault}: it has {size:,} ids, and the dataset {data.vocab_size:,}")
    if model.tokenizer:
        ours = open_engine("tokenizers", tokenizer_files(contents_of(data))[TOKENIZER])  # as `save_tokenizer` has it
        theirs = open_engine("tokenizers", Path(model.tokenizer).read_bytes())
        for token in range(data.vocab_size):
            if (found := theirs.decode([token])) != (wanted := ours.decode([token])):
                raise UsageError(f"{fault}: its id {token} is {found!r}, and the dataset's is {wanted!r}")


STEP = Step("evaluate", 3, _work, size="local")
