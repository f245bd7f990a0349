"""The folder that holds a trained tokenizer, as a recipe and transformers' `AutoTokenizer` both read it."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import orjson

from tokenloom.errors import UsageError
from tokenloom.storage.layout import TOKENIZER
from tokenloom.storage.tokenizer_files import BYTEWISE, byte_level, spelt
from tokenloom.tokenizing.resolve import CONFIG
from tokenloom.vocabulary.bpe import BYTE_TOKENS, PATTERN, merges_of

END_TOKEN = "<|endoftext|>"

_BYTE_LETTERS = frozenset(spelt(bytes(range(BYTE_TOKENS))))


def special_tokens(given: Sequence[str]) -> list[str]:
    """The end token and then the others, each once."""
    tokens = list(dict.fromkeys([END_TOKEN, *given]))
    for token in tokens:
        if not isinstance(token, str) or not token.strip() or not token.isprintable():
            raise UsageError(f"a special token must be printable text and not blank, such as <|pad|>, not {token!r}")
        if not token.isascii() and _BYTE_LETTERS.issuperset(token):
            letter = next(letter for letter in token if not letter.isascii())
            raise UsageError(
                f"the special token {token!r} would not decode to itself, since a byte-level tokenizer takes "
                f"{letter!r} for one byte: spell it in ASCII"
            )
    return tokens


def tokenizer_files(tokens: list[bytes], special: list[str]) -> dict[str, bytes]:
    """The folder's files. The special tokens take the last ids."""
    vocabulary = {spelt(token): number for number, token in enumerate(tokens)}
    if clash := next((token for token in special if token in vocabulary), None):
        raise UsageError(f"the special token {clash!r} is an ordinary token too: write it as <|{clash}|>, for example")
    merges = [(spelt(left), spelt(right)) for left, right in merges_of(tokens)]
    return _files(vocabulary, merges, special)


def _files(vocabulary: dict[str, int], merges: list[tuple[str, str]], special: list[str]) -> dict[str, bytes]:
    words = {"type": "Split", "pattern": {"Regex": PATTERN}, "behavior": "Isolated", "invert": False}
    splitter = {"type": "Sequence", "pretokenizers": [words, BYTEWISE]}
    special_ids = {token: number for number, token in enumerate(special, len(vocabulary))}
    definition = byte_level(vocabulary, merges, special_ids, splitter)
    definition["model"]["ignore_merges"] = False  # or a word that spells a special token would become its id
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": END_TOKEN,
        "additional_special_tokens": special[1:],
        "clean_up_tokenization_spaces": False,
    }
    return {TOKENIZER: orjson.dumps(definition), CONFIG: orjson.dumps(config, option=orjson.OPT_INDENT_2)}


def check_free(folder: Path) -> None:
    """Refuse all but a new folder, an empty one, and one that holds just what an earlier training wrote."""
    with _explained(folder):
        nearest = next(path for path in (folder, *folder.parents) if os.path.lexists(path))
        if not nearest.is_dir():
            raise UsageError(f"{nearest} is not a folder: give a new one for the tokenizer")
        if not os.access(nearest, os.W_OK):
            raise UsageError(f"cannot write the tokenizer in {nearest}: give a folder that you may write to")
        if nearest != folder:
            return
        earlier = _as_first_written(folder)
        for path in sorted(folder.iterdir()):
            if path.name not in earlier or not path.is_file() or path.read_bytes() != earlier[path.name]:
                raise UsageError(
                    f"{folder} holds {path.name}, which train-tokenizer did not write, or which has changed since: "
                    "give a new folder, or delete what is there"
                )


def _as_first_written(folder: Path) -> dict[str, bytes]:
    """The files that a training would write for the vocabulary in this folder, if it has one."""
    try:
        definition = orjson.loads((folder / TOKENIZER).read_bytes())
        model = definition["model"]
        special = [token["content"] for token in definition["added_tokens"]]
        vocabulary = {token: number for token, number in model["vocab"].items() if token not in special}
        return _files(vocabulary, model["merges"], special)
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return {}


def write_files(folder: Path, files: dict[str, bytes]) -> None:
    """Each file appears whole, and never beside one of an earlier tokenizer."""
    check_free(folder)  # again, since training takes a while
    with _explained(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="unfinished-", dir=folder) as scratch:
            for name, content in files.items():
                Path(scratch, name).write_bytes(content)
            (folder / CONFIG).unlink(missing_ok=True)
            for name in (TOKENIZER, CONFIG):
                os.replace(Path(scratch, name), folder / name)


@contextmanager
def _explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot write the tokenizer in {folder}: {error.strerror or error}") from None
