"""A user's own function, under a recipe's `key`. The source that is hashed for the cache is the source that runs."""

import importlib
import importlib.util
import sys
import threading
from collections.abc import Callable
from functools import cache
from hashlib import sha256
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

from tokenloom.errors import RecipeError

_loading = threading.RLock()


def code_digest(key: str, function: str, folder: str) -> str:
    return sha256(_source(key, function, folder)[1]).hexdigest()[:32]


@cache
def load_function(key: str, function: str, folder: str, digest: str) -> Callable[[Any], object]:
    spec, source = _source(key, function, folder)
    if sha256(source).hexdigest()[:32] != digest:
        raise RecipeError(f"{key} {function}: {spec.origin} is not what it was when the build began")
    with _loading:
        # A fresh module, since an imported one may predate an edit.
        module = importlib.util.module_from_spec(spec)
        sys.modules.setdefault(spec.name, module)
        try:
            exec(compile(source, spec.origin or spec.name, "exec"), module.__dict__)
        except Exception as error:
            raise RecipeError(f"{key} {function}: its module raised {type(error).__name__}: {error}") from error
    found: Callable[[Any], object] | None = getattr(module, function.partition(":")[2], None)
    if not callable(found):
        raise RecipeError(f"{key} {function}: {spec.origin} has no such function")
    return found


def _source(key: str, function: str, folder: str) -> tuple[ModuleSpec, bytes]:
    name = function.partition(":")[0]
    beside = Path(folder, *name.split(".")).with_suffix(".py")
    with _loading:
        if folder not in sys.path:
            sys.path.append(folder)  # for the module's own imports
        importlib.invalidate_caches()
        try:
            found = beside.is_file()
            spec = importlib.util.spec_from_file_location(name, beside) if found else importlib.util.find_spec(name)
        except (ImportError, ValueError):
            spec = None
    if not spec or not (spec.origin or "").endswith(".py"):
        raise RecipeError(f"{key} {function}: there is no module {name}, installed or in {folder}")
    return spec, Path(str(spec.origin)).read_bytes().replace(b"\r\n", b"\n")
