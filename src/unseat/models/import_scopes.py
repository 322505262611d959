"""A separate import namespace for each directory of user code.

`v1/model.py` and `v2/model.py` may both `import features`. Each directory's modules are loaded as
submodules of a package named after the directory, with an `__import__` of their own that redirects
sibling imports into that package. No state is switched between calls, so this holds for imports at
call time and on any thread. The package name encodes the directory, so that worker processes can
import it too.

`pickle` and `importlib.import_module` bypass `__import__` and read `sys.modules["features"]`. That
entry is a proxy for the module of the innermost scope on the call stack.
"""

import builtins
import os
import sys
import weakref
from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from itertools import count
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, NoReturn
lazy from multiprocessing import current_process, parent_process

__path__: list[str] = []  # the scopes' packages are submodules of this module
SCOPE_KEY = "__unseat_scope__"
FILE_PREFIX = "file-"  # of a model file's module name, which no sibling can have
_scopes: dict[str, ImportScope] = {}
_latest_modules: dict[str, ModuleType] = {}  # by the path of the model file
_load_counter = count()


class ImportScope:
    """The modules of one directory, and of the directories that they add to `sys.path`."""

    def __init__(self, directory: str) -> None:
        self.package = f"{__name__}.d{directory.encode(errors='surrogateescape').hex()}"
        self._path_prefix = f"{self.package}="
        inherited = [str(entry).partition(self._path_prefix)[2] for entry in sys.path]
        self.search_path = list(filter(None, inherited)) or [directory]
        self.initial_sys_path: list[str] | None = None  # set while a module is executing
        self.builtins = {**vars(builtins), "__import__": self.import_name, SCOPE_KEY: self}
        self._is_private: dict[str, bool] = {}

    def clear_cache(self) -> None:
        """Forget which names are siblings, since files may have been added."""
        self._is_private = {}

    def update_search_path(self) -> None:
        """Adopt the source directories that the executing module has added to `sys.path`."""
        if (initial := self.initial_sys_path) is None or initial == sys.path:
            return
        added = [str(entry) for entry in sys.path if sys.path.count(entry) > initial.count(entry)]
        added = [entry for entry in added if not any(Path(entry).glob("*.dist-info"))]
        self.search_path[:] = dict.fromkeys([*added, *self.search_path])
        # `sys.path` is the only import state that multiprocessing sends to a worker process.
        sys.path[:] = [entry for entry in sys.path if not str(entry).startswith(self._path_prefix)]
        sys.path.extend(self._path_prefix + entry for entry in self.search_path)
        self.initial_sys_path = list(sys.path)
        self.clear_cache()

    def is_private(self, name: str) -> bool:
        """Return whether the absolute module `name` is loaded in this scope's package."""
        self.update_search_path()
        top_level = name.partition(".")[0]
        if (result := self._is_private.get(top_level)) is None:
            result = self._is_private[top_level] = self._classify_name(top_level)
        return result

    def _classify_name(self, name: str) -> bool:
        if name in sys.stdlib_module_names or name in ("unseat", "__main__"):
            return False
        if (sibling := PathFinder.find_spec(name, self.search_path)) is None:
            return False
        loaded = _get_global_module(name)
        other = getattr(loaded, "__spec__", None) if loaded else PathFinder.find_spec(name)
        if sibling.origin is None:  # a directory without __init__.py yields to any regular module
            locations = sibling.submodule_search_locations or ()
            has_code = any(next(Path(path).glob("**/*.py"), None) for path in locations)
            return has_code and not (other and other.origin) and not _is_installed(other)
        loaded_path = other.origin if loaded and other else None
        if loaded_path and Path(loaded_path).resolve() == Path(sibling.origin).resolve():
            return False  # the calling program has imported this same file
        # A model file named lightgbm.py must still import the library.
        return sibling.submodule_search_locations is not None or not _is_installed(other)

    def import_name(
        self,
        name: str,
        globals: Mapping[str, object] | None = None,
        locals: Mapping[str, object] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        """Replace `__import__` in this scope's modules."""
        # C code passes an empty list as `fromlist`, and then reads `sys.modules[name]`.
        if level or fromlist == [] or not self.is_private(name):
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{self.package}.{name}", fromlist=fromlist or ("__name__",))
        return module if fromlist else sys.modules[f"{self.package}.{name.partition('.')[0]}"]


def get_scope(directory: str) -> ImportScope:
    """Return the scope of an absolute directory."""
    return _scopes.setdefault(directory, ImportScope(directory))


def import_file(path: Path) -> ModuleType:
    """Execute a model file as a new module, under a name that a worker process can import."""
    scope = get_scope(str(path.resolve().parent))
    scope.clear_cache()
    location = str(path.absolute())
    name = f"{scope.package}.{FILE_PREFIX}{next(_load_counter)}-{os.fsencode(location).hex()}"
    loader = ScopedLoader(name, location, scope)
    spec = spec_from_file_location(name, location, loader=loader)  # type: ignore[arg-type]
    assert spec  # it is None only without a loader
    if previous := _latest_modules.get(location):
        sys.modules[previous.__name__] = _build_weak_module(previous)
    module = sys.modules[name] = _latest_modules[location] = module_from_spec(spec)
    loader.exec_module(module)
    return module


def _build_weak_module(module: ModuleType) -> ModuleType:
    """Return a proxy that keeps the functions of `module` picklable while any is referenced."""
    vars(module)["__unseat_module__"] = module  # a function references only the module's globals
    reference, proxy = weakref.ref(module), ModuleType(module.__name__)
    vars(proxy)["__getattr__"] = lambda attribute: getattr(reference(), attribute)
    return proxy


class ScopedLoader(SourceFileLoader):
    """Executes a source file in a scope."""

    def __init__(self, name: str, path: str, scope: ImportScope) -> None:
        super().__init__(name, path)
        self.scope = scope

    def exec_module(self, module: ModuleType) -> None:
        """Execute `module`, and track its changes to `sys.path`."""
        scope = self.scope
        vars(module)["__builtins__"] = scope.builtins
        if is_outermost := scope.initial_sys_path is None:
            _proxy_conflicting_modules(scope)
            scope.initial_sys_path = list(sys.path)
        try:
            super().exec_module(module)
        finally:
            if is_outermost:
                scope.update_search_path()
                scope.initial_sys_path = None


class _WorkerFileLoader(ScopedLoader):
    """Executes a model file in a worker process, to unpickle one of its functions."""

    def exec_module(self, module: ModuleType) -> None:
        # With this flag, starting a process raises, where it would otherwise recurse.
        flags = vars(current_process())
        was_inheriting, flags["_inheriting"] = flags.get("_inheriting", False), True
        try:
            super().exec_module(module)
        except (Exception, SystemExit) as error:
            message = (
                f"Importing {self.path} in a worker process raised {type(error).__name__}: "
                f"{str(error).strip().partition('\n')[0]} (each worker executes the file, so "
                "start a process pool inside a function, not at module level)"
            )

            def raise_import_error(*_: object, **__: object) -> NoReturn:
                raise ImportError(message)

            def get_attribute(name: str) -> object:
                if name.startswith("__"):
                    raise AttributeError(name)
                return raise_import_error

            # `multiprocessing.Pool` hangs if unpickling a task fails, so fail the call instead.
            for name in [name for name in vars(module) if not name.startswith("__")]:
                delattr(module, name)
            vars(module)["__getattr__"] = get_attribute
        finally:
            flags["_inheriting"] = was_inheriting


class _ModuleProxy:
    """Forwards attribute access to the calling scope's module, or else to the global one."""

    def __init__(self, name: str, global_module: ModuleType | None) -> None:
        object.__setattr__(self, "target", (name, global_module))

    def __getattribute__(self, attribute: str) -> Any:
        if attribute == "__class__":
            return _ModuleProxy
        return getattr(_resolve_proxy(self), attribute)

    def __setattr__(self, attribute: str, value: object) -> None:
        if not isinstance(value, _ModuleProxy):  # importlib binds a submodule to its parent
            setattr(_resolve_proxy(self), attribute, value)


def _resolve_proxy(proxy: _ModuleProxy) -> ModuleType:
    name, global_module = object.__getattribute__(proxy, "target")
    if (scope := _find_calling_scope()) and scope.is_private(name):
        return import_module(f"{scope.package}.{name}")
    if global_module is None:
        raise AttributeError(f"Module {name!r} is private to the directory of a model file.")
    return global_module  # type: ignore[no-any-return]


def _get_global_module(name: str) -> Any:
    module: object = sys.modules.get(name)
    return object.__getattribute__(module, "target")[1] if type(module) is _ModuleProxy else module


def _proxy_conflicting_modules(scope: ImportScope) -> None:
    """Keep `pickle` in `scope` from finding a module that the calling program has imported."""
    for name, module in sys.modules.copy().items():
        is_conflict = isinstance(module, ModuleType) and scope.is_private(name)
        if is_conflict and not _is_installed(getattr(module, "__spec__", None)):
            sys.modules[name] = _ModuleProxy(name, module)  # type: ignore[assignment]


def _find_calling_scope() -> ImportScope | None:
    frame: FrameType | None = sys._getframe()
    while frame and SCOPE_KEY not in frame.f_builtins:
        frame = frame.f_back
    return frame.f_builtins[SCOPE_KEY] if frame else None


def _is_worker_process() -> bool:
    # `parent_process` is not yet set while a pool's initializer is unpickled.
    return bool(parent_process()) or getattr(current_process(), "_inheriting", False)


def _is_installed(spec: ModuleSpec | None) -> bool:
    paths = [spec.origin or "", *(spec.submodule_search_locations or ())] if spec else []
    return any({"site-packages", "dist-packages"}.intersection(Path(p).parts) for p in paths)


class _ScopeFinder:
    """Finds the modules in scopes' packages, and proxies for their unqualified names."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not name.startswith(f"{__name__}.d"):
            return self._find_proxy_spec(name)
        encoded_directory, _, module_name = name.removeprefix(f"{__name__}.d").partition(".")
        directory = bytes.fromhex(encoded_directory).decode(errors="surrogateescape")
        if directory not in _scopes and _is_worker_process():
            sys.stdout = sys.stderr  # keep its output out of the JSON on stdout
        scope = get_scope(directory)
        if module_name.startswith(FILE_PREFIX):
            location = os.fsdecode(bytes.fromhex(module_name.rpartition("-")[2]))
            loader = _WorkerFileLoader(name, location, scope)
            return spec_from_file_location(name, location, loader=loader)  # type: ignore[arg-type]
        spec: ModuleSpec | None
        if not module_name:
            spec = ModuleSpec(name, None, is_package=True)
            spec.submodule_search_locations = scope.search_path
        elif (spec := PathFinder.find_spec(name, path)) and type(spec.loader) is SourceFileLoader:
            spec.loader = ScopedLoader(name, str(spec.origin), scope)
        return spec

    def _find_proxy_spec(self, name: str) -> ModuleSpec | None:
        if not ((scope := _find_calling_scope()) and scope.is_private(name)):
            return None
        if _is_installed(PathFinder.find_spec(name.partition(".")[0])):
            return None
        return ModuleSpec(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        proxy = _ModuleProxy(module.__name__, None)
        _resolve_proxy(proxy)  # raises if the scope's module is missing or fails
        sys.modules[module.__name__] = proxy  # type: ignore[assignment]


sys.meta_path.insert(0, _ScopeFinder())
