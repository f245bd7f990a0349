"""Why a build would not be a repeat of the last one."""

from tokenloom.errors import DamagedError, RefError
from tokenloom.flows.resolved import Resolved
from tokenloom.recipe.model import Recipe
from tokenloom.redaction import redact_all
from tokenloom.sources.pieces import Piece
from tokenloom.storage.layout import read_origins
from tokenloom.storage.store import Record, Store
from tokenloom.storage.versions import dataset_of, resolve_ref

_NOT_READING = {"path", "tokens", "weight", "on_short", "max_repeats", "on_bad_row", "max_bad_share", "on_error",
                "fallback", "fallback_below", "validation_only", "config", "revision", "data_files"}  # fmt: skip


class Changes:
    """What differs between a recipe, with its files as they are now, and its latest version."""

    def __init__(self, store: Store, recipe: Recipe, resolved: Resolved) -> None:
        self.version, self._origins, self._old = None, {}, {}
        self._new = redact_all(recipe.model_dump(mode="json", exclude_defaults=True))
        try:
            self.version = resolve_ref(store, recipe.name)
            dataset = dataset_of(store, self.version)
            self._origins = {(o["source"], o["file"]): o for o in read_origins(store.files, dataset)}
            self._old = dataset.params["recipe"]
            self._same_tokenizer = dataset.inputs[0] == resolved.tokenizer.id
        except (RefError, DamagedError):
            self.version = None

    def keys(self) -> list[str]:
        """The recipe's keys that differ, named as `--set` names them."""
        if not self.version:
            return []
        old, new = _flat(self._old), _flat(self._new)
        return sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key))

    def reasons(self, source: str, piece: Piece) -> list[str]:
        if not self.version:
            return ["there is no earlier version"]
        if not self._same_tokenizer:
            return ["the tokenizer changed"]
        old, new = (_sources(recipe).get(source, {}) for recipe in (self._old, self._new))
        if options := sorted(key for key in (old.keys() | new.keys()) - _NOT_READING if old.get(key) != new.get(key)):
            return [f"{', '.join(options)} changed" if old else "the source is new"]
        reasons = []
        for cut in piece.wanted:
            file = piece.files[cut.file]
            origin = self._origins.get((source, file.label + (f"::{cut.member}" if cut.member else "")))
            if origin and cut.digest in [known["digest"] for known in origin["slices"]]:
                continue
            further = origin and origin["size"] == file.size and cut.first_row > origin["slices"][-1]["first_row"]
            reasons.append(f"{file.label} {'is read further' if further else 'changed' if origin else 'is new'}")
        return reasons or ["its tokens are not in the store, or came from another transform or tokenizer library"]


def _sources(recipe: Record) -> dict[str, Record]:
    return {source["name"]: source for source in [*recipe["sources"], *recipe.get("reserves", [])]}


def _flat(recipe: Record) -> Record:
    flat = {key: value for key, value in recipe.items() if key != "folder"}
    for kind in ("sources", "reserves"):
        sources = recipe.get(kind, [])
        flat[kind] = [source["name"] for source in sources]
        flat |= {f"{kind}.{s['name']}.{key}": value for s in sources for key, value in s.items() if key != "name"}
    return flat
