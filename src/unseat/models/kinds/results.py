"""A model's stored results: a file, a frame or a column."""

from dataclasses import is_dataclass
from os import PathLike

from unseat.errors import InputError
from unseat.models.kinds.base import (
    ModelContext,
    ModelSource,
    PathFunction,
    VersionDetails,
    list_path_names,
)
from unseat.models.model import Model
lazy from unseat.models.suggestion_file import build_file_model

NO_SPEC_MESSAGE = "A later run must be able to load this model. Pass a file, a URL or path.py:name."


class ResultsSource(ModelSource):
    """Any value that no other kind matches. `compare` streams it instead of opening a model."""

    is_file = True

    @classmethod
    def matches_value(cls, value: object) -> bool:
        return True

    def open_model(self, name: str, context: ModelContext) -> Model:
        if context.open_table is None:
            raise InputError(f"{name} cannot be sent requests. Pass a URL or path.py:name.")
        return build_file_model(context.open_table(self.value, name), context.request_fields[0])

    def list_names(self, as_column: bool = False) -> list[str]:
        if isinstance(self.value, str | PathLike):
            return super().list_names(as_column)
        name = getattr(self.value, "name", None) if is_dataclass(self.value) else None
        return list_path_names(name, as_column) if isinstance(name, str) else []

    def to_spec(self, convert_path: PathFunction = str) -> str:
        if not isinstance(self.value, str | PathLike):
            raise InputError(NO_SPEC_MESSAGE)
        return super().to_spec(convert_path)

    def compute_fingerprint(self, details: VersionDetails) -> object:
        return details.content
