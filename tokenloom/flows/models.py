"""The models behind a source's `scores`: fastText files, and classifiers that are trained before the source is read."""

import math
from contextlib import closing
from dataclasses import replace
from functools import partial

from tokenloom.errors import RecipeError, SourceError, UnavailableError
from tokenloom.flows.barring import Barring
from tokenloom.flows.graph import make_text
from tokenloom.flows.pieces import Chain, chain_of
from tokenloom.flows.resolve import Located, Resolved
from tokenloom.flows.window import Cut, Room, Window
from tokenloom.recipe.model import Recipe, Source
from tokenloom.redaction import redact
from tokenloom.sources.inputs import InputFile, local_file
from tokenloom.sources.locations import list_files
from tokenloom.sources.pieces import bundles
from tokenloom.sources.reading import Reading
from tokenloom.steps import classifier, draw, model
from tokenloom.storage.artifacts import Artifact
from tokenloom.tasks.runner import Runner

_WHOLE_BYTES = 2 << 30  # a classifier's sample is drawn from all of a source whose files have no more than this
_FILES = 16  # and else from so many files, evenly spaced
_PIECES = 4  # the first of each


def models_of(run: Runner, recipe: Recipe, resolved: Resolved, located: Located) -> dict[str, Artifact]:
    """The model behind each of a source's scores, by the score's name.

    A classifier's sample does not depend on the budget, so no budget changes a score.
    """
    source, folder = located.source, recipe.folder or ""
    models: dict[str, Artifact] = {}
    drawn: list[Artifact] = []
    for name, score in source.scores.items():
        try:
            if score.model:
                models[name] = run.make(model.job(_model_file(run, score.model, folder)), name, source.name)
                continue
            examples = Source(name=name, path=score.like, text_field=score.text_field, validation_only=True)
            files = run.retrying(partial(list_files, examples, None, folder, run.store)).files
        except (RecipeError, SourceError) as error:  # it is the recipe's fault, so no fallback may hide it
            raise RecipeError(f'source "{source.name}": the score "{name}": {error}') from None
        drawn = drawn or _draw_from(run, chain_of(recipe, resolved, located, {}))
        models[name] = run.make(classifier.job(files, Reading.of(examples, folder), drawn), name, source.name)
    return models


def _model_file(run: Runner, path: str, folder: str) -> InputFile:
    if path.startswith("hf://"):
        return local_file(_from_hub(path))
    wanted = Source(name="model", path=[path], format="bin", validation_only=True)
    files = run.retrying(partial(list_files, wanted, None, folder, run.store)).files
    if len(files) > 1:
        raise RecipeError(f"{redact(path)} is {len(files)} files, and a model is one")
    return files[0]


def _from_hub(path: str) -> str:
    """Download hf://org/name/file, or hf://org/name@revision/file, into the hub's own cache."""
    from huggingface_hub import hf_hub_download

    parts = path.removeprefix("hf://").removeprefix("models/").split("/")
    if len(parts) < 3:
        raise RecipeError(f"{redact(path)} names no file: write hf://org/name/model.bin")
    repository, _, revision = "/".join(parts[:2]).partition("@")
    try:
        return hf_hub_download(repository, "/".join(parts[2:]), revision=revision or None)
    except Exception as error:  # its HTTP library's errors, which differ between its releases
        raise RecipeError(f"cannot download {redact(path)}: {redact(str(error).strip().splitlines()[0])}") from None


def _draw_from(run: Runner, chain: Chain) -> list[Artifact]:
    """Draw a classifier's sample from all of a source, or from the starts of some files of a large one."""
    files = chain.located.listing.files
    if sum(math.inf if file.size is None else file.size for file in files) <= _WHOLE_BYTES:
        return _draw_from_start(run, chain, math.inf)
    groups = list(bundles(files))
    works = []
    for number in range(0, len(groups), -(-len(groups) // _FILES)):
        source = chain.source.model_copy(update={"skip_docs": 0}) if number else chain.source
        part = replace(chain.located, source=source, listing=replace(chain.located.listing, files=groups[number]))
        works.append(partial(_draw_from_start, run, replace(chain, located=part), _PIECES))
    return [each for drawn in run.together(works, run.workers.count) for each in drawn]


def _draw_from_start(run: Runner, chain: Chain, pieces: float) -> list[Artifact]:
    """Draw from a source's first pieces.

    A fault in a file only ends the sample. Reading the source will meet it, if it lies within the budget.
    """
    room = Room(math.inf, math.inf) if pieces == math.inf else Room(0, 0)
    drawn: list[Artifact] = []
    window = Window(run, chain.located, partial(_draw, run, chain), joins=bool(chain.join))
    with closing(window):
        try:
            while len(drawn) < pieces and (found := window.next(room)):
                drawn += filter(None, [found[1]])
        except SourceError as fault:
            if isinstance(fault, UnavailableError) or not drawn:  # the next build might draw another sample
                raise
    return drawn


def _draw(run: Runner, chain: Chain, cut: Cut) -> Artifact:
    make = partial(run.make, title=cut.title, source=chain.source.name, after=cut.after)
    return make(draw.job(make_text(run, make, Barring(run, make, chain.bars), chain, cut)))
