"""From a tokenizer's name to its bytes."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from hashlib import sha256
from pathlib import Path
from typing import Any

import orjson

from tokenloom.decoding import decode_file
from tokenloom.errors import TokenizerError, suggestion
from tokenloom.redaction import redact

# tiktoken's gpt2 and r50k_base are this file's BPE, and the tests show equal ids, so they take the fast engine.
_GPT2 = "openai-community/gpt2"
_GPT2_SHA256 = "8414cab924d8b9b33013f0d221c5862f365ee9be39c5c2bfae8a5a9e970478a6"
CONFIG = "tokenizer_config.json"


@dataclass(frozen=True)
class Definition:
    engine: str
    digest: str  # of what `read` gives
    read: Callable[[], bytes] = field(compare=False)
    eos_token: Any = field(default=None, hash=False)  # as its configuration has it, which may be a list
    revision: str | None = None
    beside: Callable[[str], dict[str, Any]] | None = field(default=None, compare=False)  # a JSON file there, or {}
    find: Callable[[str], str | None] | None = field(default=None, compare=False)  # the path of any file there


def resolve(name: str, folder: str) -> Definition:
    path = os.path.join(folder, os.path.expanduser(name))
    if name == "bytes":
        return _of("bytes", b'{"values":256}')
    if name == "nine_bit":  # bytes, and 256 more values for compressed ones
        return _of("bytes", b'{"values":512}')
    if name in ("gpt2", "r50k_base"):
        return Definition("tokenizers", _GPT2_SHA256, _read_gpt2)
    for candidate in (path, os.path.join(path, "tokenizer.json")):
        if os.path.isfile(candidate):
            return _from_file(candidate, partial(os.path.join, os.path.dirname(candidate)))
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?(@[\w./-]+)?", name) or name.lower().endswith(".json"):
        raise TokenizerError(f'tokenizer "{redact(name)}": there is no such file in {folder}')
    if "/" not in name:
        import tiktoken

        if name in tiktoken.list_encoding_names():
            return _from_tiktoken(name)
    return _from_hub(name)


def parse_json(data: bytes) -> Any:
    """A tokenizer's file, which an editor may have saved with a byte order mark or as UTF-16."""
    return orjson.loads(decode_file(data))


def text_of(token: Any) -> Any:
    """transformers writes a token as its text, or as an object."""
    return token.get("content", token) if isinstance(token, dict) else token


def _of(engine: str, data: bytes) -> Definition:
    return Definition(engine, sha256(data).hexdigest(), lambda: data)


def _from_file(path: str, find: Callable[[str], str | None], revision: str | None = None) -> Definition:
    """`find` gives the path of another file of the tokenizer."""

    @cache
    def beside(name: str) -> dict[str, Any]:
        if not (found := find(name)) or not os.path.isfile(found):
            return {}
        try:
            parsed = parse_json(_read(found))
        except ValueError as error:
            raise TokenizerError(f"cannot read the tokenizer's {found}: {error}") from None
        if not isinstance(parsed, dict):
            raise TokenizerError(f"cannot read the tokenizer's {found}: it is not a JSON object")
        return parsed

    eos_token = text_of(beside(CONFIG).get("eos_token"))
    return replace(_of("tokenizers", _read(path)), eos_token=eos_token, revision=revision, beside=beside, find=find)


def _read(path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        raise TokenizerError(f"cannot read the tokenizer at {os.path.dirname(path)}: {error}") from None


def _read_gpt2() -> bytes:
    from huggingface_hub import try_to_load_from_cache

    cached = try_to_load_from_cache(_GPT2, "tokenizer.json")
    definition = _of(
        "tokenizers", _read(cached if isinstance(cached, str) else _download(_GPT2, None, "tokenizer.json"))
    )
    if definition.digest != _GPT2_SHA256:
        raise TokenizerError(f"{_GPT2}'s tokenizer.json is not GPT-2's known file: clear it from the hub's cache")
    return definition.read()


def _from_hub(name: str) -> Definition:
    repository, _, revision = name.partition("@")
    path = _download(repository, revision or None, "tokenizer.json")
    commit = os.path.basename(os.path.dirname(path))
    return _from_file(path, partial(_download_if_present, repository, commit), commit)


def _download_if_present(repository: str, commit: str, name: str) -> str | None:
    from huggingface_hub import _CACHED_NO_EXIST, try_to_load_from_cache

    if try_to_load_from_cache(repository, name, revision=commit) is _CACHED_NO_EXIST:  # known without a connection
        return None
    try:
        return _download(repository, commit, name)
    except TokenizerError as error:
        # A mirror's 404 lacks the header by which the client knows a missing file.
        causes = [error.__cause__, getattr(error.__cause__, "__cause__", None)]
        statuses = [getattr(getattr(cause, "response", None), "status_code", None) for cause in causes]
        if 404 not in statuses:  # a guessed end id or template could be silently wrong
            raise
        _note_absent(repository, commit, name)
        return None


def _note_absent(repository: str, commit: str, name: str) -> None:
    """Leave the mark by which the hub's cache knows a missing file, so that the tokenizer works offline."""
    from huggingface_hub import try_to_load_from_cache

    cached = try_to_load_from_cache(repository, "tokenizer.json", revision=commit)
    if isinstance(cached, str):
        mark = Path(cached).parents[2] / ".no_exist" / commit / name
        with suppress(OSError):  # a cache may be read-only
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()


def _download(repository: str, revision: str | None, name: str) -> str:
    import tiktoken
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils import disable_progress_bars  # type: ignore[attr-defined]

    try:
        with disable_progress_bars():
            return str(hf_hub_download(repository, name, revision=revision))
    except Exception as error:  # the client raises its own errors, and its HTTP library's
        hint = suggestion(repository, ["bytes", *tiktoken.list_encoding_names()])
        raise TokenizerError(
            f'tokenizer "{repository}" is no tiktoken encoding or file{hint}, and the hub did not give its {name} '
            f"({type(error).__name__}): check the name, the connection and, for a gated model, HF_TOKEN"
        ) from error


def _from_tiktoken(name: str) -> Definition:
    import tiktoken

    try:
        encoding = tiktoken.get_encoding(name)
    except Exception as error:  # it downloads through whichever library it finds
        raise TokenizerError(
            f"tiktoken could not fetch {name} ({type(error).__name__}): connect once, or set TIKTOKEN_CACHE_DIR"
        ) from error
    # tiktoken's README gives these attributes as the way to copy an encoding.
    ranks = {token.hex(): rank for token, rank in encoding._mergeable_ranks.items()}
    data = {"pattern": encoding._pat_str, "ranks": ranks, "special": encoding._special_tokens}
    return _of("tiktoken", orjson.dumps(data))
