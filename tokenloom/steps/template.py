"""Pins the chat template, as the tokenizer step pins the vocabulary."""

from typing import TYPE_CHECKING, TypedDict

import orjson

from tokenloom.hashing import json_digest
from tokenloom.steps.step import Job, Step
from tokenloom.storage.artifacts import Artifact, Draft
from tokenloom.storage.layout import TEMPLATE

if TYPE_CHECKING:  # plain text needs no Jinja
    from tokenloom.tokenizing.templates import Templates


class Params(TypedDict):
    digest: str


class Result(TypedDict):
    pass


PinnedTemplate = Artifact[Params, Result]


def job(templates: "Templates") -> Job[Params, Result]:
    return STEP.job(Params(digest=json_digest(templates)), [], lambda: templates, "run")


def _work(draft: Draft, params: Params, templates: "Templates") -> Result:
    draft.write(TEMPLATE, orjson.dumps(templates, option=orjson.OPT_INDENT_2))
    return Result()


STEP = Step("template", 1, _work, size="local")
