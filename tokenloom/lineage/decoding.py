"""Many documents' ids as text, for the queries that compare normalised words. `tracing.exact` gives exact texts."""

import numpy as np

from tokenloom.curation.characters import Flags, Numbers
from tokenloom.lineage.scanning import Ids, Stretches, spelled
from tokenloom.storage.contents import Contents
from tokenloom.storage.layout import TOKENIZER
from tokenloom.tokenizing.encoder import Encoder, Spec
from tokenloom.tokenizing.spelling import spelling_of


class Decoder:
    """Spells all the ids at once where the tokenizer allows that, and else decodes a document at a time."""

    def __init__(self, spec: Spec, definition: bytes) -> None:
        self.spec = spec
        self._way = spelling_of(spec.engine, definition) or Encoder(spec, definition)

    @classmethod
    def of(cls, dataset: Contents) -> "Decoder":
        return cls(Spec.of(dataset.tokenizer), dataset.node.read(dataset.artifact.files[TOKENIZER]))

    def texts(self, ids: Ids, lengths: Numbers) -> list[str]:
        """The text of each document, without its begin and end ids. The documents lie end to end in `ids`."""
        ends = np.cumsum(lengths, dtype=np.int64)
        starts = ends - lengths
        if isinstance(self._way, Encoder):
            return [self._way.decode(ids[start:end].tolist()) for start, end in zip(starts, ends, strict=True)]
        bodies = unframed(ids, Stretches(starts, ends), self.spec.begin, self.spec.end)
        data, edges = spelled(self._way, ids)
        byte_ranges = zip(edges[bodies.starts].tolist(), edges[bodies.ends].tolist(), strict=True)
        return [str(data[low:high].data, "utf-8", "replace") for low, high in byte_ranges]


def unframed(ids: Ids, documents: Stretches, begin: list[int], end: list[int]) -> Stretches:
    """The documents without their begin and end ids, as far as they lie in `ids`. A chat template adds its own."""
    starts = documents.starts + len(begin) * _stand_at(begin, ids, documents.starts)
    ends = documents.ends - len(end) * _stand_at(end, ids, documents.ends - len(end))
    return Stretches(np.maximum(starts, 0), np.minimum(ends, len(ids)))


def _stand_at(wanted: list[int], ids: Ids, places: Numbers) -> Flags:
    """Whether the wanted ids stand at each of the places."""
    found = (places >= 0) & (places + len(wanted) <= len(ids))
    for offset, value in enumerate(wanted if len(ids) else ()):
        found &= ids.take(places + offset, mode="clip") == value
    return found
