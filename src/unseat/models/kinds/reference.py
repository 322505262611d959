"""A Python object, named as `path.py:name` or `package.module:name`."""

import inspect
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from unseat.models.functions import is_batched, is_fit_function
from unseat.models.kinds.base import ModelContext, PathFunction, VersionDetails, list_path_names
from unseat.models.kinds.function import FunctionSource
from unseat.models.references import REFERENCE, is_module_missing, load_function, load_object


class ReferenceSource(FunctionSource):
    """A function, or a feed's profile. An existing file of the same name takes precedence."""

    @classmethod
    def matches_value(cls, value: object) -> bool:
        return (
            isinstance(value, str)
            and bool(REFERENCE.fullmatch(value))
            and not os.path.exists(value)  # noqa: PTH110
        )

    def load_object(self, context: ModelContext) -> Any:
        return load_object(self.value, context.loaded_modules)

    def list_names(self, as_column: bool = False) -> list[str]:
        return list_path_names(self.value, as_column)

    def to_spec(self, convert_path: PathFunction = str) -> str:
        return f"{self._get_module(convert_path)}:{self.get_entry_point()}"

    def validate_spec(self, keep_query: Sequence[str], is_stored: bool) -> None:
        load_object(self.value, {})

    def get_entry_point(self) -> str:
        return str(self.value).rpartition(":")[2]

    def find_missing_module(self, resolve_path: PathFunction) -> str | None:
        return self._get_module(str) if is_module_missing(self._get_module(resolve_path)) else None

    def bind_version(self, details: VersionDetails) -> tuple[Any, object]:
        function = load_object(self.value, {})
        if not callable(function):
            return function, self.value
        parameters = inspect.signature(function).parameters
        names = [name for name in ("version", "artifact", "config") if name in parameters]
        arguments = {name: getattr(details, name) for name in names}
        bound_function: Any = partial(function, **arguments)
        bound_function.unseat_batched = is_batched(function)
        return bound_function, [self.value, arguments]

    def is_trainable(self) -> bool:
        target = load_object(self.value, {})
        return not callable(target) or is_fit_function(target)

    def _load_function(self, context: ModelContext) -> Callable[..., Any]:
        return load_function(self.value, context.loaded_modules)

    def _get_module(self, convert_path: PathFunction) -> str:
        module = str(self.value).rpartition(":")[0]
        return convert_path(module) if module.endswith(".py") else module
