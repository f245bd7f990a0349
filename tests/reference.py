"""What a build must give, in plain Python over lists. It imports nothing from Tokenloom."""

import json
from functools import cache
from hashlib import blake2b
from pathlib import Path
from typing import NamedTuple

BYTES_END = 256
GPT2_END = 50256


class Document(NamedTuple):
    source: str
    hash: int
    ids: tuple
    cut: bool = False


def text_hash(text):
    kept = "".join(character for character in text if not 0xD800 <= ord(character) <= 0xDFFF)
    return int.from_bytes(blake2b(kept.encode(), digest_size=8).digest(), "little")


def is_held_out(text, fraction):
    return text_hash(text) % 1000 >= 1000 - round(fraction * 1000)


def byte_ids(text):
    return list("".join("\ufffd" if 0xD800 <= ord(character) <= 0xDFFF else character for character in text).encode())


def split_source(rows, name="web", tokens=None, skip_docs=0, fraction=0, encode=byte_ids, end=(BYTES_END,)):
    """One source's training and validation documents, in the order of its rows."""
    train, validation = [], []
    left = float("inf") if tokens is None else tokens
    for text in rows[skip_docs:]:
        if left == 0:
            break
        if not isinstance(text, str) or not text or text.isspace():
            continue
        ids = (*encode(text), *end)
        if is_held_out(text, fraction):
            validation.append(Document(name, text_hash(text), ids))
            continue
        cut = len(ids) > left
        if cut:
            ids = (*ids[: left - len(end)], *end)
        train.append(Document(name, text_hash(text), ids, cut))
        left -= len(ids)
    return train, validation


def documents(split):
    """A built split as Documents, having checked that its index covers its tokens with no gap or overlap."""
    ids = split.tokens(0, split.num_tokens).tolist()
    found, position = [], 0
    for row in split.documents().to_pylist():
        assert row["start"] == position
        position += row["length"]
        found.append(Document(row["source"], row["hash"], tuple(ids[row["start"] : position]), bool(row["cut"])))
    assert (position, len(ids), len(found)) == (split.num_tokens, split.num_tokens, split.num_documents)
    return found


def texts(split):
    """The texts of a split that was built with the `bytes` tokenizer."""
    found = documents(split)
    assert all(document.ids[-1] == BYTES_END for document in found)
    return [bytes(document.ids[:-1]).decode() for document in found]


def places(split):
    return [(row["file"], row["row"]) for row in split.documents().to_pylist()]


@cache
def hub_file(model, name):
    from huggingface_hub import hf_hub_download

    return hf_hub_download(model, name)


@cache
def gpt2_ranks():
    """GPT-2's byte strings and their ids, worked out from merges.txt and checked against vocab.json."""
    printable = [byte for byte in range(256) if chr(byte).isprintable() and byte != 32]
    others = [byte for byte in range(256) if byte not in printable]
    byte_of = {chr(byte): byte for byte in printable} | {chr(256 + n): byte for n, byte in enumerate(others)}
    merges = Path(hub_file("openai-community/gpt2", "merges.txt")).read_text(encoding="utf-8").splitlines()[1:]
    tokens = [*byte_of, *(merge.replace(" ", "") for merge in merges)]
    vocabulary = json.loads(Path(hub_file("openai-community/gpt2", "vocab.json")).read_bytes())
    assert [vocabulary[token] for token in tokens] == list(range(GPT2_END))
    return {bytes(byte_of[character] for character in token): rank for rank, token in enumerate(tokens)}


@cache
def tiktoken_gpt2():
    import tiktoken
    from tiktoken_ext.openai_public import r50k_pat_str

    specials = {"<|endoftext|>": GPT2_END}
    return tiktoken.Encoding("reference", pat_str=r50k_pat_str, mergeable_ranks=gpt2_ranks(), special_tokens=specials)


def library_encoder(path, special=False):
    """Text to ids by `tokenizers` itself, on either of its lines, with nothing added. `special` is for special text."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(path))
    if hasattr(tokenizer, "compile"):
        compiled = tokenizer.compile()
        options = {"add_special_tokens": False, "encode_special_tokens": not special}
        options |= {"padding": None, "truncation": None}
        return lambda text: list(compiled.encode(text, **options).ids)
    tokenizer.no_padding()
    tokenizer.no_truncation()
    tokenizer.encode_special_tokens = not special
    return lambda text: tokenizer.encode(text, add_special_tokens=False).ids


def splitmix(value):
    """SplitMix64's finaliser, in exact integers."""
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    value = (value ^ value >> 27) * 0x94D049BB133111EB % 2**64
    return value ^ value >> 31
