"""What a whole recipe must give, in plain Python over lists. It imports nothing from Tokenloom.

Files are a mapping from path to rows, and the tokenizer is `bytes`.
"""

from fractions import Fraction
from itertools import cycle, zip_longest

from tests.reference import BYTES_END, Document, byte_ids, is_held_out, text_hash


class Refused(Exception):
    """The build must fail."""


def size(documents):
    return sum(len(document.ids) for document in documents)


def budgets(recipe):
    if "tokens" not in recipe:
        return {source["name"]: source.get("tokens") for source in recipe["sources"]}
    weights = {source["name"]: source["weight"] for source in recipe["sources"] if "weight" in source}
    owed = {name: Fraction(recipe["tokens"] * weight, sum(weights.values())) for name, weight in weights.items()}
    given = dict.fromkeys(owed, 0)
    for _ in range(recipe["tokens"]):
        given[max(owed, key=lambda name: owed[name] - given[name])] += 1
    return given


def cut_to(budget, documents):
    taken = []
    for document in documents:
        if not (left := budget - size(taken)):
            break
        fits = len(document.ids) <= left
        taken.append(document if fits else document._replace(ids=(*document.ids[: left - 1], BYTES_END), cut=True))
    return taken


def in_turns(streams, restart):
    if not restart:
        return [document for turn in zip_longest(*streams) for document in turn if document]
    streams, taken = [stream for stream in streams if stream], []
    unread = [len(stream) for stream in streams]
    turns = cycle(enumerate(map(cycle, streams)))
    while max(unread) > 0:
        number, stream = next(turns)
        taken.append(next(stream))
        unread[number] -= 1
    return taken


class Model:
    """`train` is source after source if the recipe shuffles. `excluded` are the hashes that are barred or not fresh."""

    def __init__(self, recipe, files, excluded):
        self.recipe, self.files, self.excluded = recipe, files, set(excluded)
        self.reserves = {source["name"]: source for source in recipe["reserves"]}
        self.held, self.seen = {}, set()
        sources = recipe["sources"]
        for source in sources:
            if source.get("validation_only"):
                self.read(source, None)
        self.excluded |= {document.hash for documents in self.held.values() for document in documents}
        streams, shares = [], budgets(recipe)
        for source in sources:
            streams += [] if source.get("validation_only") else self.fill(source, shares[source["name"]])
        total, top_up = sum(map(size, streams)), recipe.get("top_up")
        if top_up and total < top_up.get("below", top_up["to"]):
            streams += self.fill(self.reserves[top_up["source"]], top_up["to"] - total)
        if not any(streams):
            raise Refused("nothing to publish")
        self.train = [document for stream in streams for document in stream]
        if recipe["order"] == "round_robin":
            self.train = in_turns(streams, recipe.get("restart_short_sources"))
        names = [name for source in sources for name in (source["name"], source.get("fallback"))]
        self.validation = [held for name in [*names, top_up and top_up["source"]] for held in self.held.get(name, [])]

    def read(self, source, budget):
        """Its training documents, or None if it fails. Those that it holds out go to `held`."""
        train, held = [], self.held.setdefault(source["name"], [])
        rows = [row for path in source["path"] for row in self.files.get(path, [])][source["skip_docs"] :]
        rows = [text for text in rows if text and not text.isspace()]
        if not set(source["path"]) <= set(self.files) or not (rows or source.get("on_short") == "keep"):
            if source.get("on_error") != "skip" and "fallback" not in source:
                raise Refused("absent, or with no documents")
            return None
        for text in rows:
            if budget and size(train) >= budget:
                break
            if text_hash(text) in self.excluded or (self.recipe["dedupe"] and text in self.seen):
                continue
            self.seen.add(text)
            side = held if source.get("validation_only") or is_held_out(text, self.recipe["holdout"]) else train
            side.append(Document(source["name"], text_hash(text), (*byte_ids(text), BYTES_END)))
        return cut_to(budget, train) if budget else train

    def fill(self, source, budget):
        """A stream of training documents, and a second if its fallback is used."""
        own = self.read(source, budget)
        skipped = own is None and source.get("on_error") == "skip"
        streams = [own or []]
        if "fallback" in source and size(streams[0]) < min(budget, source.get("fallback_below", budget)):
            streams.append(self.read(self.reserves[source["fallback"]], budget - size(streams[0])))
        got = sum(map(size, streams))
        if got >= (budget or 0) or source.get("on_short") == "keep" or (skipped and not got):
            return streams
        if got * source.get("max_repeats", 1) < budget:
            raise Refused("short of its budget")
        return [cut_to(budget, own * source["max_repeats"])]
