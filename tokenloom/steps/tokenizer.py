"""Pins the tokenizer: its bytes go into the store, where workers and lineage queries find them."""

from dataclasses import asdict, replace
from functools import partial
from typing import TYPE_CHECKING

from tokenloom.steps.job import Job, Step
from tokenloom.storage.artifacts import Draft
from tokenloom.storage.layout import TOKENIZER
from tokenloom.storage.store import Record
from tokenloom.tokenizing.encoder import specify
from tokenloom.tokenizing.resolve import Definition

if TYPE_CHECKING:  # workers start sooner without pydantic
    from tokenloom.recipe.model import Tokenizer


def job(options: "Tokenizer", definition: Definition) -> Job:
    params = options.model_dump(exclude={"name"})
    params |= {"engine": definition.engine, "digest": definition.digest, "eos_token": definition.eos_token}

    def payload() -> tuple[Record, Definition]:
        return options.model_dump(), replace(definition, read=partial(bytes, definition.read()), beside=None)

    return Job(STEP, params, [], payload)


def _work(draft: Draft, params: Record, payload: tuple[Record, Definition]) -> Record:
    spec, data = specify(*payload)
    draft.write(TOKENIZER, data)
    return asdict(spec)


STEP = Step("tokenizer", 1, _work)
