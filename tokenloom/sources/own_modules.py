"""A user's own modules, imported apart from the process's and from every other recipe's.

Their bytes are read once, and both the cache key and the running code come from those bytes. They stand in
`sys.modules` only while their code runs, so two recipes may each have a `helper.py`.
"""

import ast
import importlib
import importlib.util
import site
import sys
import sysconfig
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from tokenloom.errors import RecipeError


class Pinned(NamedTuple):
    path: Path
    content: bytes

    def is_current(self) -> bool:
        return self.path.is_file() and self.path.read_bytes() == self.content


class OwnModules:
    """One module, and all that it imports from its own folders. Call its code only in a `with` block of this object."""

    def __init__(self, folder: str) -> None:
        self.pinned: dict[str, Pinned] = {}
        self._roots = [folder]
        self._modules: dict[str, ModuleType] = {}
        self._names: list[str] = []  # of these and of those that a function may import later
        self._hidden: dict[str, ModuleType] = {}  # the process's modules of the same names, while these run
        self._path_before = list(sys.path)
        self._loading = True

    def load(self, name: str) -> ModuleType | None:
        """Runs the module, or gives None if there is none. From then on, no other file can join."""
        importlib.invalidate_caches()
        with self:
            try:
                spec = self._find_entry(name)
                module = self._run(spec) if spec else None
                self._pin_later_imports()
            finally:
                self._roots = self._search_path()
                sys.path[:] = [entry for entry in sys.path if entry in self._path_before or _is_installed(entry)]
                self._loading = False
                self._names = [name for name in {*self.pinned, *self._modules} if self._owns(name)]
        return module

    def is_current(self) -> bool:
        """Whether loading it again would read the same files. A new one may answer an import that had failed."""
        importlib.invalidate_caches()
        if not all(file.is_current() for file in self.pinned.values()):
            return False
        return all(spec.name in self.pinned for spec in self._imported_by(list(self.pinned)))

    def own_files(self) -> dict[str, Pinned]:
        """By module, those that belong to no installed package."""
        return {name: file for name, file in self.pinned.items() if not _is_installed(str(file.path.parent))}

    def __enter__(self) -> None:
        _TURNS.take(self)

    def __exit__(self, *_: object) -> None:
        _TURNS.leave()

    def step_in(self) -> None:
        if self._loading:
            self._names = [name for name in list(sys.modules) if self._owns(name)]
        self._hidden = {name: sys.modules.pop(name) for name in self._names if name in sys.modules}
        sys.modules.update(self._modules)

    def step_out(self) -> None:
        self._modules = {name: sys.modules.pop(name) for name in self._modules if name in sys.modules}
        sys.modules.update(self._hidden)

    def find_spec(self, name: str, path: Sequence[str] | None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path or self._search_path()) if self._owns(name) else None
        if not spec:
            return None
        if spec.origin and name not in self.pinned and not self._loading:
            raise RecipeError(
                f"{spec.origin} is imported by a name that is only known while the function runs, so an edit to it "
                "would go unnoticed: import it at the top of the function's module too"
            )
        self._modules[name] = ModuleType(name)  # `step_out` puts the real one here
        return self._from_pinned(spec)

    def _search_path(self) -> list[str]:
        """The roots, after any folder that the code has put on `sys.path` while it loads."""
        added = [entry for entry in sys.path if entry not in self._path_before] if self._loading else []
        return [entry for entry in added if not _is_installed(entry)] + self._roots

    def _owns(self, name: str) -> bool:
        """Whether a module is the user's own. An installed package goes before a file or folder of the same name."""
        top = name.partition(".")[0]
        if top in ("tokenloom", "__main__") or top in sys.stdlib_module_names:
            return False
        return bool(PathFinder.find_spec(top, self._search_path())) and not PathFinder.find_spec(top, _installed())

    def _find_entry(self, name: str) -> ModuleSpec | None:
        """Find a module beside the recipe, or else wherever Python does.

        Then the modules beside it are the user's own too.
        """
        if spec := _find(name, self._roots):
            return spec
        top = None
        with suppress(ValueError):
            top = importlib.util.find_spec(name.partition(".")[0])
        places = top and (top.submodule_search_locations or [top.origin or ""])
        roots = [str(Path(place).parent) for place in places or []]
        self._roots += [root for root in roots if not _is_installed(root)]
        return _find(name, roots)

    def _run(self, spec: ModuleSpec) -> ModuleType:
        if self._owns(spec.name):
            return importlib.import_module(spec.name)
        # A fresh copy of an installed module, since one that is imported already may predate an upgrade.
        module = importlib.util.module_from_spec(self._from_pinned(spec))
        sys.modules.setdefault(spec.name, module)
        assert spec.loader
        spec.loader.exec_module(module)
        return module

    def _from_pinned(self, spec: ModuleSpec) -> ModuleSpec:
        self._pin(spec)
        if isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(spec.name, self.pinned[spec.name])
        return spec

    def _pin(self, spec: ModuleSpec) -> None:
        if spec.origin and spec.name not in self.pinned:
            self.pinned[spec.name] = Pinned(Path(spec.origin), Path(spec.origin).read_bytes())

    def _pin_later_imports(self) -> None:
        """Pin the modules that are imported inside functions, which have not run yet."""
        scanned: set[str] = set()
        while waiting := self.pinned.keys() - scanned:
            scanned |= waiting
            for spec in self._imported_by(waiting):
                self._pin(spec)

    def _imported_by(self, names: Iterable[str]) -> list[ModuleSpec]:
        wanted = {imported for name in names for imported in _imports(name, self.pinned[name])}
        found = [_find(name, self._search_path()) for name in wanted if self._owns(name)]
        return [spec for spec in found if spec]


class _Loader(SourceFileLoader):
    """Runs a module from its pinned bytes.

    Python's own would take the compiled copy of a file that was edited within one second.
    """

    def __init__(self, name: str, pinned: Pinned) -> None:
        super().__init__(name, str(pinned.path))
        self._content = pinned.content

    def get_code(self, fullname: str) -> CodeType:
        return compile(self._content, self.path, "exec", dont_inherit=True)


class _Turns:
    """Threads may run one user's code together, while those with other code wait. Python's imports ask this first."""

    def __init__(self) -> None:
        self._free = threading.Condition()
        self._running: OwnModules | None = None
        self._threads = 0

    def take(self, modules: OwnModules) -> None:
        with self._free:
            while self._running not in (None, modules):
                self._free.wait()
            if not self._threads:
                modules.step_in()
            self._running = modules
            self._threads += 1

    def leave(self) -> None:
        with self._free:
            self._threads -= 1
            if self._running and not self._threads:
                self._running.step_out()
                self._running = None
                self._free.notify_all()

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        running = self._running
        return running.find_spec(name, path) if running else None


_TURNS = _Turns()
sys.meta_path.insert(0, _TURNS)


@cache
def _installed() -> list[str]:
    return [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]


def _is_installed(folder: str) -> bool:
    return any(Path(folder).is_relative_to(place) for place in _installed())


def _find(name: str, roots: Sequence[str]) -> ModuleSpec | None:
    """Find a module without running the packages above it."""
    *packages, last = name.split(".")
    folders = [str(Path(root, *packages)) for root in roots]
    spec = PathFinder.find_spec(last, folders)
    return importlib.util.spec_from_file_location(name, spec.origin) if spec and spec.origin else None


def _imports(name: str, pinned: Pinned) -> Iterator[str]:
    """Every name that may be a module which this one imports, and the packages above each."""
    package = name if pinned.path.stem == "__init__" else name.rpartition(".")[0]
    # A file that cannot be parsed fails when it is imported, which may be never.
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(pinned.content)):
            for written in _names_in(node):
                with suppress(ImportError):
                    parts = importlib.util.resolve_name(written, package).split(".")
                    yield from (".".join(parts[: count + 1]) for count in range(len(parts)))


def _names_in(node: ast.AST) -> list[str]:
    match node:
        case ast.Import(names):
            return [each.name for each in names]
        case ast.ImportFrom(module, names, level):
            above = "." * level + (f"{module}." if module else "")
            return [above + each.name for each in names]
        case ast.Call(ast.Attribute(attr="import_module") | ast.Name("import_module"), [ast.Constant(str(name)), *_]):
            return [name]
    return []
