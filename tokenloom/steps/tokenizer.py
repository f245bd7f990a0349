"""Pins the tokenizer: its bytes go into the store, where workers and lineage queries find them."""

from dataclasses import asdict, replace
from functools import partial
from typing import TYPE_CHECKING, TypedDict, cast

from tokenloom.steps.step import Job, Step
from tokenloom.storage.artifacts import Artifact, Draft
from tokenloom.storage.layout import TOKENIZER, TokenizerSpec
from tokenloom.tokenizing.encoder import specify
from tokenloom.tokenizing.resolve import Definition

if TYPE_CHECKING:  # workers start sooner without pydantic
    from tokenloom.recipe.model import Tokenizer


class Params(TypedDict):
    eos: str
    bos: str
    special_text: str
    engine: str
    digest: str
    eos_token: str | None


Pinned = Artifact[Params, TokenizerSpec]


def job(options: "Tokenizer", definition: Definition) -> Job[Params, TokenizerSpec]:
    params = Params(
        eos=options.eos,
        bos=options.bos,
        special_text=options.special_text,
        engine=definition.engine,
        digest=definition.digest,
        eos_token=definition.eos_token,
    )

    def given() -> tuple[dict[str, str], Definition]:
        return options.model_dump(), replace(definition, read=partial(bytes, definition.read()), beside=None, find=None)

    return STEP.job(params, [], given, "run")


def _work(draft: Draft, params: Params, given: tuple[dict[str, str], Definition]) -> TokenizerSpec:
    spec, data = specify(*given)
    draft.write(TOKENIZER, data)
    return cast(TokenizerSpec, asdict(spec))


STEP = Step("tokenizer", 1, _work)
