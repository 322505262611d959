"""Loading a user's function, named as `path.py:name` or `package.module:name`."""

import re
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from importlib import import_module, util
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from unseat.errors import InputError, UserCodeError, quote_value, suggest_close_match
from unseat.models.import_scopes import import_file

REFERENCE = re.compile(r"(?P<module>.+\.py|[^\W\d][\w.]*):(?P<name>[^\W\d][\w.]*)")


def load_function(reference: str, loaded: dict[str, ModuleType]) -> Callable[..., Any]:
    """Return the function that a reference names."""
    if not callable(function := load_object(reference, loaded)):
        raise InputError(
            f"{reference} cannot be called. Name a function, or a method as {reference}.suggest."
        )
    return function  # type: ignore[no-any-return]


def load_object(reference: str, loaded: dict[str, ModuleType]) -> Any:
    """Return the object that `reference` names. A file is executed unless it is in `loaded`."""
    module_name, _, name = reference.rpartition(":")
    is_file = module_name.endswith(".py")
    try:
        with redirect_stdout(sys.stderr):
            if module_name not in loaded:
                load = _import_from_file if is_file else _import_from_package
                loaded[module_name] = load(module_name)
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise UserCodeError.from_exception(f"Importing {module_name}", error) from error
    module = loaded[module_name]
    try:
        return attrgetter(name)(module)
    except AttributeError:
        hint = suggest_close_match(name, dir(module)) or " Check the name after the colon."
        raise InputError(f"{module_name} has no function {quote_value(name)}.{hint}") from None


def is_module_missing(module: str) -> bool:
    """Return whether `path.py` or `package.module` cannot be found. It is not executed."""
    if module.endswith(".py"):
        return not Path(module).is_file()
    _add_working_directory_to_path()
    try:
        with redirect_stdout(sys.stderr):  # parent packages are imported
            return util.find_spec(module) is None
    except ModuleNotFoundError as error:
        return f"{module}.".startswith(f"{error.name}.")
    except Exception, SystemExit:  # a parent package exists, and fails on import
        return False


def _add_working_directory_to_path() -> None:
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def _import_from_file(file_name: str) -> ModuleType:
    path = Path(file_name)
    if not path.is_file():
        raise InputError(f"{str(path)!r} names no file. Check the path.")
    return import_file(path)


def _import_from_package(name: str) -> ModuleType:
    _add_working_directory_to_path()
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        raise InputError(
            f"There is no module {quote_value(name)}. Install it, or name a file as path.py:name."
        ) from None
