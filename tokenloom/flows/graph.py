"""The build's steps in order, as one graph for all three runners.

resolve -> cut -> documents -> measure -> screen -> search -> holdout -> select -> deal -> mix -> pack -> fingerprint
                           \\-> tokenize -/                                                                -> publish

`read_piece` is one piece's chain, `read_source` takes pieces until a budget is met, and `assemble` makes the dataset.
`building.py` has the two ends, resolve and publish, and `budgets.py` says which sources are read, and for how much.

A piece is about 16 MB of a source's rows. Each step has a module in `steps/`, whose `job` function describes work.
`run.make(job)` gives that work's artifact: its files, and its result as `meta`. It does the work only if the store
lacks the artifact. A bar is the record of a text that `tokenloom forget` keeps out of all builds.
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
from tokenloom.flows.window import Cut, Turn, Window
from tokenloom.recipe.model import Recipe
from tokenloom.steps import (
    cap,
    deal,
    documents,
    edit,
    fields,
    fingerprint,
    holdout,
    join,
    mask,
    measure,
    mix,
    pack,
    parent,
    screen,
    select,
    sketches,
    take,
    tokenize,
)
from tokenloom.steps.holdout import HeldOut, HoldoutJob
from tokenloom.steps.search.verdicts import Verdicts
from tokenloom.steps.select import Extent, Selection
from tokenloom.steps.text import Stored, Text
from tokenloom.storage.layout import DatasetArtifact
from tokenloom.tasks.runner import Runner

# A piece's chain.


def read_piece(run: Runner, chain: Chain, cut: Cut) -> ReadPiece:
    """Read a piece's documents, tokenize them, and judge them by `language`, `quality` and `decontaminate`."""
    make = partial(run.make, title=cut.title, source=chain.source.name, after=cut.after)
    barring = Barring(run, make, chain.bars)

    text = make_text(run, make, barring, chain, cut)
    tokens = make(tokenize.job(text, chain.tokenizer, chain.chat, chain.terms(cut)))
    measured = {}
    for each in chain.screening.measures:
        measured[each.name] = make(measure.job(text, each), title=f"{cut.title}: {each.name}")
    rule = chain.screening.rule
    screened = make(screen.job(tokens, measured, rule)) if rule else None
    return ReadPiece(cut, text.stored, tokens, measured, screened, barring.checks)


def make_text(run: Runner, make: Make, barring: Barring, chain: Chain, cut: Cut) -> Text:
    """Turn a piece's rows into its documents' final texts: download, extract, transform, join and edit."""
    text = Text(cut.piece, cut.load, chain.located.reading)  # says where the documents are, and reads nothing yet
    if chain.join and cut.turn:
        rows = _documents(Barring(run, make, NO_BARS), text)  # a bar takes a whole joined document
        text = _joined(barring, rows, chain.join, cut.turn)
    elif text.extractors:
        text = _documents(barring, text.sampled(chain.sample))  # so that a small sample extracts little
    else:
        text = _documents(barring, text)
    text = text.sampled(chain.sample)
    if chain.edit:
        text = text.stored_in(barring.remade(partial(edit.job, text, chain.edit)))
    return text


def _documents(barring: Barring, text: Text) -> Text:
    """Store a piece's text if it is costly to make or to get back. Each step reads a plain local file again."""
    if (text.extractors or text.reading.transform) and text.piece.files:
        # The fields are added afterwards, so that asking for other ones does not make the text again.
        transformed = barring.stored(text.without_fields())
        text = replace(transformed, reading=text.reading)
        if not text.reading.carries_fields:
            return text
        return text.stored_in(barring.remade(partial(documents.fields_job, text)))
    if text.is_remote or text.reading.is_chat:  # ids do not give a conversation back
        return barring.stored(text)
    return barring.in_file(text)


def _joined(barring: Barring, rows: Text, rule: join.Rule, turn: Turn) -> Text:
    """Join rows into documents. One may have begun in the piece before, so this waits for that piece's join."""

    def join_after(before: Stored | None) -> Stored:
        return barring.remade(lambda bars: join.job(rows, rule, turn.places, before, bars))

    return rows.stored_in(turn.take(join_after))


# A source's loop.


def read_source(run: Runner, chain: Chain, budget: int | None, search: Search) -> Extent:
    """Read a source, or one of its configs, as far as its budget, and give its extent: the pieces that were needed.

    `search` finds copies and near-copies. It is told what is kept, so that it can compare later documents with that.
    """
    located, source = chain.located, chain.source
    extent = Extent(located.config, located.listing.pin, budget, source.validation_only)
    extent.fields = located.reading.keep_fields
    extent.parent = run.make(parent.job(located.parent)) if located.parent else None
    origins = Origins(located, run.store.files, extent, joined=bool(chain.join))
    missing = budget or math.inf  # training tokens

    # The window cuts the files into pieces, and calls `read_piece` for several at once.
    window = Window(run, located, partial(read_piece, run, chain), joins=bool(chain.join))
    with closing(window):
        # A wave is the next pieces, as many as would meet the budget if none of their documents were dropped.
        waves = Waves(run, located, window, origins, budget)
        while wave := waves.next(missing):
            verdicts = search.look(source, wave, located.title)
            held_out = _hold_out(run, chain, wave, verdicts, missing)
            kept = [origins.add(piece, job, artifact) for piece, job, artifact in held_out]  # which fills `extent`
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
    """Put each document in train, validation or test, in a wave's pieces up to the one that meets the budget."""
    held_out: list[tuple[ReadPiece, HoldoutJob, HeldOut]] = []
    while missing > 0 and len(held_out) < len(wave):
        first = len(held_out)
        # The pieces that cannot meet the budget go at once, and without it, so they keep their keys under any other.
        totals = accumulate(piece.passed.meta["tokens"] for piece in wave[first:])
        falling_short = sum(total < missing for total in totals)
        if falling_short:
            pieces = wave[first : first + falling_short]
            budget = None
        else:
            pieces = [wave[first]]
            budget = int(missing)

        jobs = [
            holdout.job(piece.tokens, piece.screened, chain.holdout, budget, found)
            for piece, found in zip(pieces, verdicts[first:], strict=False)
        ]
        made = run.make_all(jobs, chain.located.title, chain.source.name)
        held_out += zip(pieces, jobs, made, strict=True)
        missing -= sum(each.meta["train"]["tokens"] for each in made)
    return held_out


def take_some(run: Runner, selection: Selection, budget: int, seed: int | None) -> None:
    """For `take: random` and `best`: choose among a whole source's documents, and run holdout again with only those."""
    name, pieces = selection.source.name, selection.pieces
    taken = run.make(take.job([kept.holdout for kept in pieces], budget, seed), name, name)
    jobs = {}
    for number, kept in enumerate(pieces):
        limited = kept.job.rekeyed(limit=take.limit_for(taken, number))
        jobs[number] = replace(limited, inputs=[*limited.inputs, taken])
    _hold_out_again(run, selection, jobs)
    selection.cut_at(taken)


def cap_validation(run: Runner, selection: Selection, most: int) -> None:
    """For `holdout.max_tokens`: run holdout again for the pieces whose validation documents do not all fit."""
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

    # Select lists the documents that each source gives.
    select_jobs = select.jobs(selections, restart=recipe.restart_short_sources)
    selecting = [run.submit([job], name, name)[0] for job, name in zip(select_jobs, names, strict=True)]
    selected = run.results(selecting)

    # Deal and mix work out which documents each shard has, and in what order. No ids have moved yet.
    dealt = run.make_all(deal.jobs(recipe, selected))
    mixed = run.make_all(mix.jobs(dealt))

    # Pack copies the ids from the tokenized pieces into shards. Masks and kept fields go in files beside them.
    pack_jobs = pack.jobs(mixed, resolved.pins.tokenizer)
    packing = run.progress.packing(run.submit(pack_jobs))
    masking = run.submit(mask.jobs(selections, dealt, pack_jobs))
    packed = run.results(packing)
    masked = run.results(masking)
    kept = run.make_all(list(fields.jobs(selections)))
    sketched = run.make_all(sketches.jobs(selections))

    # The fingerprint's artifact names all of these, and is the dataset.
    sources = list(zip(selections, selected, strict=True))
    parents = [extent.parent for selection in selections for extent in selection.extents if extent.parent]
    beside = [*resolved.fresh.foreign, *parents, *resolved.code]
    return run.make(fingerprint.job(recipe, resolved.pins, sources, mixed, packed, masked, kept, sketched, beside))
