"""A Python callable."""

import inspect
from collections.abc import Callable
from dataclasses import is_dataclass
from typing import Any

from unseat.errors import InputError
from unseat.models.functions import (
    ModelFunction,
    build_function_model,
    build_trainable_model,
    is_fit_function,
)
from unseat.models.kinds.base import ModelContext, ModelSource, PathFunction, list_path_names
from unseat.models.kinds.results import NO_SPEC_MESSAGE
from unseat.models.model import LIMIT, Caller, Model, TrainableModel
lazy from unseat.models.function_caller import FunctionCaller


class FunctionSource(ModelSource):
    """A function of request fields, or a `fit(history)` that returns one."""

    is_live = True

    @classmethod
    def matches_value(cls, value: object) -> bool:
        return callable(value)

    def open_model(self, name: str, context: ModelContext) -> Model | TrainableModel:
        function = self._load_function(context)
        build_model = build_trainable_model if is_fit_function(function) else build_function_model
        return build_model(name, function, context.request_fields)

    def open_caller(self, name: str, context: ModelContext) -> Caller:
        function = self._load_function(context)
        fields = [*context.request_fields, LIMIT]
        return FunctionCaller(ModelFunction(name, function, fields), context.depth)

    def list_names(self, as_column: bool = False) -> list[str]:
        if is_dataclass(self.value) and isinstance(name := getattr(self.value, "name", None), str):
            return list_path_names(name, as_column)
        name = getattr(self.value, "__name__", "")
        return list_path_names(name, as_column) if name.isidentifier() else []

    def to_spec(self, convert_path: PathFunction = str) -> str:
        if not (inspect.isfunction(self.value) and self.value.__qualname__.isidentifier()):
            raise InputError(NO_SPEC_MESSAGE)
        return f"{convert_path(str(inspect.getsourcefile(self.value)))}:{self.value.__qualname__}"

    def _load_function(self, context: ModelContext) -> Callable[..., Any]:
        return self.value  # type: ignore[no-any-return]
