"""A user's own function, under a recipe's `key`. The code that is hashed for the cache is the code that runs."""

import threading
import traceback
from hashlib import sha256
from pathlib import Path
from typing import Any

from tokenloom.errors import RecipeError
from tokenloom.hashing import json_digest
from tokenloom.sources.own_modules import OwnModules

_KEPT = 8  # loaded functions, each of which may hold a model
_loaded: dict[tuple[str, str, str], "UserFunction"] = {}
_loading = threading.Lock()


class UserFunction:
    """A user's function, freshly loaded with its own copy of every module of the user's that it imports."""

    def __init__(self, key: str, function: str, folder: str) -> None:
        self._modules = OwnModules(folder)
        module_name, _, name = function.partition(":")
        try:
            module = self._modules.load(module_name)
        except Exception as error:
            raise RecipeError(f"{key} {function}: its module raised {self.describe(error)}") from error
        if not module:
            raise RecipeError(f"{key} {function}: there is no module {module_name}, installed or in {folder}")
        if not callable(found := getattr(module, name, None)):
            raise RecipeError(f"{key} {function}: {module.__file__} has no such function")
        self._function = found
        contents = {name: file.content.replace(b"\r\n", b"\n") for name, file in self._modules.pinned.items()}
        own = self._modules.own_files()
        self.files = {_as_written(name, file.path): contents[name] for name, file in own.items()}
        self.digest = json_digest(sorted((name, sha256(each).hexdigest()) for name, each in contents.items()))[:32]

    def __call__(self, argument: Any) -> object:
        with self._modules:
            return self._function(argument)

    def is_current(self) -> bool:
        return self._modules.is_current()

    def describe(self, error: BaseException) -> str:
        """An error in words, with the last line of the user's own that it passed."""
        said = f"{type(error).__name__}: {str(error)[:200]}"
        names = {str(file.path): _as_written(name, file.path) for name, file in self._modules.pinned.items()}
        for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
            if file := names.get(frame.f_code.co_filename):
                return f"{said} ({file} line {line})"
        return said


def _as_written(module: str, path: Path) -> str:
    """The file's path from the recipe's folder, which is the same on every machine."""
    depth = module.count(".") + 1 + (path.stem == "__init__")
    return "/".join(path.parts[-depth:])


def load_function(key: str, function: str, version: str, folder: str, digest: str | None = None) -> UserFunction:
    """A user's function.

    It is loaded once in a process, and again for another version or after an edit. A worker passes the flow's `digest`.
    """
    with _loading:
        known = _loaded.pop((function, version, folder), None)
        is_usable = known and (known.digest == digest if digest else known.is_current())
        loaded = known if known and is_usable else UserFunction(key, function, folder)
        _loaded[function, version, folder] = loaded
        if len(_loaded) > _KEPT:
            del _loaded[next(iter(_loaded))]
    if digest and loaded.digest != digest:
        raise RecipeError(f"{key} {function}: its code in {folder} is not what it was when the build began")
    return loaded
