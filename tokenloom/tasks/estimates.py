"""A plan's estimate of the tokens in a piece that has not been tokenized."""

from collections.abc import Iterator

from tokenloom.sources.documents import Documents, read_piece
from tokenloom.steps import tokenize
from tokenloom.steps.text import Reader, Text
from tokenloom.storage.files import Files
from tokenloom.storage.layout import DOCUMENTS
from tokenloom.storage.reasons import Reason

_SAMPLE_BYTES = 1 << 19
_TEXT_IN_PAGES = 0.03  # of their bytes
_ALL_SAMPLED = 16  # of a source's pieces; and then one in as many


class TokenEstimates:
    """Estimates the tokens of one source's pieces.

    It encodes a sample of a piece whose text is at hand, and else goes by the pieces before it.
    """

    def __init__(self, files: Files) -> None:
        self._files = files
        self._per_byte: float | None = None
        self._at_hand = 0

    def learn(self, piece: tokenize.Unencoded, tokens: float) -> None:
        if size := piece.text.piece.size:
            self._per_byte = tokens / size

    def estimate(self, piece: tokenize.Unencoded) -> tokenize.Result:
        text = piece.text
        share = text.sample.share if text.sample else 1
        is_sampled = _has_table(text) and (text.extractors or (text.stored and text.stored.step == "edit"))
        if text.piece.size and (_has_table(text) or not text.is_remote):
            if self._at_hand < _ALL_SAMPLED or self._at_hand % _ALL_SAMPLED == 0:
                self.learn(piece, (1 if is_sampled else share) * self._sampled_tokens(piece))
            self._at_hand += 1
        if self._per_byte is None:
            self._per_byte = share * (1 if piece.tokenizer.meta["engine"] == "bytes" else tokenize.TOKENS_PER_BYTE)
            self._per_byte *= _TEXT_IN_PAGES if text.extractors else 1
        return tokenize.Result(rows=1, documents=1, tokens=round(text.piece.size * self._per_byte), problems=0)

    def _sampled_tokens(self, piece: tokenize.Unencoded) -> float:
        """The tokens of all a piece's documents, at the tokens a byte of a sample of them."""
        text = piece.text
        stride = max(1, text.piece.size // _SAMPLE_BYTES)
        every = stride if (text.reading.transform or text.extractors) and not _has_table(text) else 1  # they are slow
        step = stride // every
        sample, rows, size = Documents(), 0, 0
        for batch in self._batches(text, every):
            for at in range(-rows % step, len(batch.rows), step):
                if batch.reasons[at] == Reason.KEPT:
                    sample.add(0, at, batch.contents[at])
            rows += len(batch.rows)
            size += sum(batch.sizes)
        if not sample.rows:
            return every * size * tokenize.TOKENS_PER_BYTE
        tokens = len(tokenize.encode(self._files, sample, piece.tokenizer, piece.chat).ids)
        return every * size * tokens / sum(sample.sizes)

    def _batches(self, text: Text, every: int) -> Iterator[Documents]:
        if _has_table(text):
            return Reader(text.stored).batches(self._files)
        return read_piece(text.load().with_data(), text.reading, every=every)


def _has_table(text: Text) -> bool:
    return text.stored is not None and DOCUMENTS in text.stored.files
