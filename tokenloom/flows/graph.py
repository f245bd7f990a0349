"""The build's steps in order, as one graph for all three runners.

resolve -> cut -> documents -> measure -> screen -> search -> holdout -> select -> deal -> mix -> pack -> fingerprint
                           \\-> tokenize -/                                                                -> publish

`read_piece` is one piece's chain, `read_source` takes pieces until a budget is met, and `assemble` makes the dataset.
`building.py` has the two ends, resolve and publish, and `budgets.py` says which sources are read, and for how much.
"""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import accumulate

from tokenloom.curation.bars import NO_BARS
from tokenloom.flows.barring import Barring, Make
from tokenloom.flows.origins import Origins
from tokenloom.flows.pieces import Chain, ReadPiece
from tokenloom.flows.resolve import Resolved
from tokenloom.flows.searching import Search
from tokenloom.flows.waves import Waves
from tokenloom.flows.window import Cut, Window
from tokenloom.recipe.model import Recipe
from tokenloom.steps import (
    cap,
    deal,
    documents,
    fields,
    fingerprint,
    holdout,
    join,
    mask,
    measure,
    mix,
    pack,
    screen,
    select,
    take,
    tokenize,
)
from tokenloom.steps.holdout import HeldOut, HoldoutJob
from tokenloom.steps.search.verdicts import Verdicts
from tokenloom.steps.select import Extent, Selection
from tokenloom.steps.text import Text
from tokenloom.storage.layout import DatasetArtifact
from tokenloom.tasks.runner import Runner

# A piece's chain.


def read_piece(run: Runner, chain: Chain, cut: Cut) -> ReadPiece:
    """Take a piece from its file to its ids, and to each document's verdict under the rules."""
    make = partial(run.make, title=cut.title, source=chain.source.name, after=cut.after)
    barring = Barring(run, make, chain.bars)

    text = Text(cut.piece, cut.load, chain.located.reading)
    if chain.join and cut.turn:
        rows = _documents(make, Barring(run, make, NO_BARS), text)  # a bar takes a whole joined document
        join_job = partial(join.job, rows, chain.join, cut.turn.places)
        text = rows.stored_in(cut.turn.take(lambda before: barring.joined(partial(join_job, before))))
    else:
        text = _documents(make, barring, text)
    text = text.sampled(chain.sample)

    tokens = make(tokenize.job(text, chain.tokenizer, chain.chat))
    measured = {
        each.name: make(measure.job(text, each), title=f"{cut.title}: {each.name}") for each in chain.screening.measures
    }
    rule = chain.screening.rule
    screened = make(screen.job(tokens, measured, rule)) if rule else None
    return ReadPiece(cut, text.stored, tokens, measured, screened, barring.checks)


def _documents(make: Make, barring: Barring, text: Text) -> Text:
    """Store a piece's text if it is costly to make. A plain local file is its own table."""
    if text.reading.transform and text.piece.files:
        alone = barring.stored(text.without_fields())  # so that other fields do not run the transform again
        text = replace(alone, reading=text.reading)
        return text.stored_in(make(documents.fields_job(text))) if text.reading.carries_fields else text
    if text.is_remote:
        return barring.stored(text)
    return barring.in_file(text)


# A source's loop.


def read_source(run: Runner, chain: Chain, budget: int | None, search: Search) -> Extent:
    """Read a source, or one of its configs, as far as its budget. What it keeps is settled in `search`."""
    located, source = chain.located, chain.source
    extent = Extent(located.config, located.listing.pin, budget, source.validation_only)
    origins = Origins(located, run.store.files, extent, joined=bool(chain.join))
    missing = budget or math.inf

    # The window cuts the files into pieces, and sends each down its chain.
    with closing(Window(run, located, partial(read_piece, run, chain), joins=bool(chain.join))) as window:
        waves = Waves(run, located, window, origins, budget)
        while wave := waves.next(missing):
            verdicts = search.look(source, wave, located.title)
            held_out = _hold_out(run, chain, wave, verdicts, missing)
            kept = [origins.add(piece, job, artifact) for piece, job, artifact in held_out]
            search.settle(source, kept)
            extent.searches |= {each.search.id: each.search for each in verdicts if each.search}
            missing -= sum(each.holdout.meta["train"]["tokens"] for each in kept)
        waves.check_named_fields()

    for warning in origins.close():
        run.notice(f'source "{source.name}": {warning}')
    return extent


def _hold_out(
    run: Runner, chain: Chain, wave: list[ReadPiece], verdicts: list[Verdicts], missing: float
) -> list[tuple[ReadPiece, HoldoutJob, HeldOut]]:
    """Give each document its side, in a wave's pieces up to the one that meets the budget."""
    held_out: list[tuple[ReadPiece, HoldoutJob, HeldOut]] = []
    while missing > 0 and len(held_out) < len(wave):
        first = len(held_out)
        # The pieces that cannot meet the budget go at once, and without it, so they keep their keys under any other.
        totals = accumulate(piece.passed.meta["tokens"] for piece in wave[first:])
        short = sum(total < missing for total in totals)
        budget = None if short else int(missing)
        pieces = wave[first : first + max(short, 1)]

        jobs = [
            holdout.job(piece.tokens, piece.screened, chain.holdout, budget, found)
            for piece, found in zip(pieces, verdicts[first:], strict=False)
        ]
        made = run.make_all(jobs, chain.located.title, chain.source.name)
        held_out += zip(pieces, jobs, made, strict=True)
        missing -= sum(each.meta["train"]["tokens"] for each in made)
    return held_out


def take_at_random(run: Runner, selection: Selection, budget: int, seed: int) -> None:
    """Hold a whole source's pieces out again, with only the documents that its budget takes."""
    name, pieces = selection.source.name, selection.pieces
    taken = run.make(take.job([kept.holdout for kept in pieces], budget, seed), name, name)
    jobs = {}
    for number, kept in enumerate(pieces):
        limited = kept.job.rekeyed(limit=take.limit_for(taken, number))
        jobs[number] = replace(limited, inputs=[*limited.inputs, taken])
    _hold_out_again(run, selection, jobs)
    selection.cut_at(taken)


def cap_validation(run: Runner, selection: Selection, most: int) -> None:
    """Hold out again the pieces that `holdout.max_tokens` reaches."""
    jobs = cap.jobs([(kept.job, kept.holdout) for kept in selection.pieces], most)
    _hold_out_again(run, selection, dict(jobs))


def _hold_out_again(run: Runner, selection: Selection, jobs: dict[int, HoldoutJob]) -> None:
    name, pieces = selection.source.name, selection.pieces
    made = run.make_all(list(jobs.values()), name, name)
    for (number, job), artifact in zip(jobs.items(), made, strict=True):
        pieces[number].job = job
        pieces[number].holdout = artifact


# The dataset.


def assemble(run: Runner, recipe: Recipe, resolved: Resolved, selections: Sequence[Selection]) -> DatasetArtifact:
    """Put the sources' documents in order, and gather their ids into shards."""
    names = [selection.source.name for selection in selections]
    select_jobs = select.jobs(selections, restart=recipe.restart_short_sources)
    selecting = [run.submit([job], name, name)[0] for job, name in zip(select_jobs, names, strict=True)]
    selected = run.results(selecting)

    dealt = run.make_all(deal.jobs(recipe, selected))
    mixed = run.make_all(mix.jobs(dealt))

    pack_jobs = pack.jobs(mixed, resolved.pins.tokenizer)
    packing = run.progress.packing(run.submit(pack_jobs))
    masking = run.submit(mask.jobs(selections, dealt, pack_jobs))
    packed = run.results(packing)
    masked = run.results(masking)
    kept = run.make_all(list(fields.jobs(selections)))

    sources = list(zip(selections, selected, strict=True))
    beside = resolved.fresh.foreign
    return run.make(fingerprint.job(recipe, resolved.pins, sources, mixed, packed, masked, kept, beside))
