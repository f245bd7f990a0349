"""What is costly to learn about a piece's documents. No rule, threshold, field or tokenizer is in its key.

A measure is a named function from texts to columns, and a source may have any number. Its table has a row for each
document.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, NotRequired, TypedDict, cast

import numpy as np
import pyarrow as pa

from tokenloom.curation import language_signals, minhash, overlap, signals
from tokenloom.curation.characters import UNICODE
from tokenloom.curation.words import Words
from tokenloom.errors import RecipeError
from tokenloom.hashing import Named
from tokenloom.messages import Conversation
from tokenloom.sources.user_code import load_function
from tokenloom.steps.benchmark import GRAMS, Benchmarked
from tokenloom.steps.step import Job, Step
from tokenloom.steps.text import Reader, Text, TextParams
from tokenloom.storage import tables
from tokenloom.storage.artifacts import Artifact, Draft, File
from tokenloom.storage.files import Files
from tokenloom.storage.layout import MEASURES
from tokenloom.storage.reasons import Reason

Columns = Mapping[str, Any]

OVERLAPS = "overlaps"  # the name of the measure for `decontaminate`


class Params(TextParams):
    kind: str  # the measure's name
    by: list[Any]


class Result(TypedDict):
    documents: int
    passing: NotRequired[bool]


Measured = Artifact[Params, Result]


@dataclass(frozen=True)
class Measure:
    name: str
    by: list[Any]  # whatever decides the result, beside the texts
    work: Callable[[Files, list[str]], Columns]
    words: Callable[[Conversation], str] = Conversation.judged  # the text that it sees of a conversation


def _signals(files: Files, texts: list[str]) -> Columns:
    return signals.measure(texts)


def _sketches(files: Files, texts: list[str]) -> Columns:
    buffer = pa.py_buffer(minhash.sketch(texts))
    return {"sketch": pa.Array.from_buffers(pa.binary(4 * minhash.SIZE), len(texts), [None, buffer])}


SIGNALS = Measure("signals", [UNICODE], _signals)
SKETCHES = Measure("sketches", [UNICODE], _sketches, Conversation.compared)


def language() -> Measure:
    return Measure("language", [language_signals.identifier_version()], _language)


def _language(files: Files, texts: list[str]) -> Columns:
    codes, scores = zip(*map(language_signals.identify, texts), strict=True)
    known = np.array([code is not None for code in codes])
    names = tables.bytes_to_arrow([(code or "").encode() for code in codes], text=True).cast(pa.string())
    nulls = pa.py_buffer(np.packbits(known, bitorder="little"))
    column = pa.Array.from_buffers(pa.string(), len(codes), [nulls, *names.buffers()[1:]])
    return {"language": column, "language_score": np.array(scores, np.float64)}


def stop_words(languages: list[str]) -> Measure:
    """The measure of these languages' stop words. It takes the place of the built-in signal, which is English."""
    by = [language_signals.stop_words_version(), UNICODE, languages]
    return Measure("stop words", by, partial(_stop_words, languages))


def _stop_words(languages: list[str], files: Files, texts: list[str]) -> Columns:
    return {"stop_words": language_signals.count_stop_words(texts, languages)}


def own_signals(function: str, version: str, folder: str) -> Measure:
    digest = load_function("signals", function, version, folder).digest
    work = partial(_own_signals, function, version, folder, digest)
    return Measure("own signals", [function, digest, version], work)


def _own_signals(function: str, version: str, folder: str, digest: str, files: Files, texts: list[str]) -> Columns:
    called = load_function("signals", function, version, folder, digest)
    try:
        found = called(texts.copy())
    except Exception as error:  # no document may be dropped, or kept, for a fault of the code
        raise RecipeError(f"signals {function} raised {called.describe(error)}") from error
    if not isinstance(found, Mapping) or not found:
        raise RecipeError(f'signals {function} gave a {type(found).__name__}, not {{"name": [a value for each text]}}')
    columns = {}
    for name, given in sorted(found.items(), key=str):
        values = given.tolist() if hasattr(given, "tolist") else given
        if not (isinstance(name, str) and name.isidentifier()) or name in (*signals.NAMES, "position", "hash"):
            raise RecipeError(f"signals {function} gave the name {name!r}, which is taken or is no plain word")
        if not isinstance(values, list | tuple) or len(values) != len(texts):
            raise RecipeError(f'signals {function} did not give one value of "{name}" for each of {len(texts)} texts')
        known = [value for value in values if value is not None]
        if known and all(isinstance(value, str) for value in known):
            columns[name] = pa.array(values, pa.string())
        elif all(isinstance(value, Real | np.bool_) for value in known):
            numbers = np.array(values, np.float64)  # NaN would be greater than any threshold
            columns[name] = pa.array(numbers, mask=np.isnan(numbers)) if known else pa.nulls(len(texts))
        else:
            raise RecipeError(f'signals {function} gave values of "{name}" that are not all numbers, or all text')
    return columns


def overlaps(benchmarks: Sequence[Benchmarked]) -> Measure:
    grams = [(each.files.get(GRAMS, File("", 0, each.id)), each.params["ngram"]) for each in benchmarks]
    by = [UNICODE, [[file.sha256, size] for file, size in grams]]
    return Measure(OVERLAPS, by, partial(_overlaps, tuple(grams)), Conversation.searched)


_benchmarks: dict[object, list[overlap.Benchmark]] = {}  # read once a worker


def _overlaps(grams: Sequence[tuple[File, int]], files: Files, texts: list[str]) -> Columns:
    if not (benchmarks := _benchmarks.get(grams)):
        benchmarks = [
            overlap.Benchmark(overlap.Grams(**tables.read_columns(files, file)), size) for file, size in grams
        ]
        _benchmarks.clear()
        _benchmarks[grams] = benchmarks
    found = overlap.first_items(benchmarks, Words(texts))
    return {f"item{number}": items for number, items in enumerate(found)}


def job(text: Text, measure: Measure) -> Job[Params, Result]:
    params = Params(**text.params_of_words, kind=measure.name, by=measure.by)
    return STEP.job(params, [], lambda: (text.without_fields().reader(), measure), Result(documents=1))


def _work(draft: Draft, params: Params, given: tuple[Reader, Measure]) -> Result:
    reader, measure = given
    files = draft.store.files
    parts: list[pa.Table] = []
    rows, passing = 0, False
    for batch in reader.batches(files):
        kept = np.flatnonzero(np.array(batch.reasons, np.uint8) == Reason.KEPT)
        texts = cast(list[str], [batch.contents[position] for position in kept.tolist()])
        if any(isinstance(text, bytes) for text in texts):
            raise RecipeError("rows of ids have no words, so quality, near_dedupe and decontaminate cannot judge them")
        if texts:
            texts = [measure.words(Conversation.of(text)) if isinstance(text, Named) else text for text in texts]
            known = {"position": rows + kept, "hash": np.frombuffer(batch.hashes, "<u8")[kept]}
            parts.append(tables.to_table({**known, **measure.work(files, texts)}))
        rows += len(batch.rows)
        passing |= any(problem.passing for problem in batch.problems)
    if parts:
        try:
            table = pa.concat_tables(parts, promote_options="default")
        except pa.ArrowException as error:
            raise RecipeError(f"signals {params['by'][0]} gave numbers for some texts and text for others") from error
        with draft.open(MEASURES) as writer, tables.table_writer(writer, table.schema) as parquet:
            parquet.write_table(table, row_group_size=1 << 16)
    return Result(documents=sum(part.num_rows for part in parts), passing=passing)


STEP = Step("measure", 2, _work, size="piece")
