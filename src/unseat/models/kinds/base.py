"""`ModelSource`: what every analysis and the gate need from a user's model argument."""

import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar

from unseat.errors import InputError
from unseat.models.config import HttpClientConfig
from unseat.models.model import Caller, Model, TrainableModel
from unseat.models.references import REFERENCE
from unseat.redaction import redact_urls
from unseat.tables.table import Table

FILE_EXTENSIONS = re.compile(
    r"(?<=.)(\.(run|trec|res|txt))*(\.[a-z]+)?(\.(gz|zst|zip))?$", re.IGNORECASE
)

type PathFunction = Callable[[str], str]


@dataclass(frozen=True, kw_only=True)
class ModelContext:
    """What the models of one run are opened with.

    Attributes:
        request_fields: The fields that a request can have. The first is its key.
        depth: The number of items that the analysis reads from each list.
        unbounded_metric: The name of a metric that reads a list beyond any `depth`, if any.
        http: The HTTP client settings.
        half_life: The half-life of the `trending` baseline.
        open_table: Opens a table, given its source and the model's name.
        loaded_modules: The user's modules by path, so that each file is executed once.
    """

    request_fields: Sequence[str]
    depth: int = 10
    unbounded_metric: str | None = None
    http: HttpClientConfig = field(default_factory=HttpClientConfig)
    half_life: timedelta | None = None
    open_table: Callable[[Any, str], Table] | None = None
    loaded_modules: dict[str, ModuleType] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class VersionDetails:
    """What the gate stores about a model, besides its spec. `content` is `compute_digest`'s."""

    content: str | None
    version: str | None
    artifact: str | None
    artifact_digest: str | None
    config: Mapping[str, str]


@dataclass(frozen=True)
class ModelSource(ABC):
    """A model argument, classified once by `resolve_model_source`.

    Attributes:
        value: The argument as the user gave it.
        is_live: Whether the model answers requests, as a function or a service does.
        is_file: Whether `value` is a file, whose digest the gate stores and verifies.
        has_private_spec: Whether the spec may contain a secret, and so is never printed.
    """

    value: Any = field(repr=False)
    is_live: ClassVar[bool] = False
    is_file: ClassVar[bool] = False
    has_private_spec: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def matches_value(cls, value: object) -> bool:
        """Return whether `value` is of this kind. The model is not loaded or called."""

    @abstractmethod
    def open_model(self, name: str, context: ModelContext) -> Model | TrainableModel:
        """Return the model for `compare` and `replay`, which answers a table of requests."""

    def open_caller(self, name: str, context: ModelContext) -> Caller:
        """Return the model for `shadow`, which makes single calls without retries."""
        raise InputError(f"{name} cannot be sent requests. Pass a URL or path.py:name.")

    def load_object(self, context: ModelContext) -> Any:
        """Return the Python object that the source is or names."""
        return self.value

    def list_template_fields(self) -> list[str]:
        """Return the request fields that the source has placeholders for."""
        return []

    @property
    def default_name(self) -> str | None:
        """The shortest name, or None for an object that has none."""
        return next(iter(self.list_names()), None)

    def list_names(self, as_column: bool = False) -> list[str]:
        """Return the candidate names, preferred first. A later one resolves a collision."""
        return list_path_names(str(os.fspath(self.value)), as_column)

    def to_spec(self, convert_path: PathFunction = str) -> str:
        """Return text that resolves to this source again, with `convert_path` applied to paths."""
        return convert_path(str(self.value)) if self.is_file else str(self.value)

    def validate_spec(self, keep_query: Sequence[str], is_stored: bool) -> None:  # noqa: B027
        """Raise `InputError` if the gate must not store the spec. `is_stored` if it already has."""

    def compute_digest(self, hash_path: PathFunction) -> str | None:
        """Return the digest of the source's files, or None if it is not a file."""
        return hash_path(str(self.value)) if self.is_file else None

    def compute_fingerprint(self, details: VersionDetails) -> object:
        """Return the JSON value that identifies the model. The ledger stores its hash."""
        artifact = details.artifact_digest
        if details.content:
            return [details.content, details.version, details.config, artifact]
        origin = [artifact, self.get_entry_point()] if artifact else self.to_spec()
        return [origin, details.version, details.config]

    def get_entry_point(self) -> str | None:
        """Return what distinguishes two models that have the same artifact."""
        return self.to_spec()

    def find_missing_module(self, resolve_path: PathFunction) -> str | None:
        """Return the module that the source names, if it no longer exists."""
        return None

    def bind_version(self, details: VersionDetails) -> tuple[Any, object]:
        """Return the model argument for one version, and a key that is equal for equal models."""
        return self.value, details.content or self.value

    def is_trainable(self) -> bool:
        """Return whether a replay builds the model from its own history."""
        return False


def list_path_names(path: str, as_column: bool) -> list[str]:
    """Return the candidate names for a path, a column name or a `path.py:name`."""
    if not path:
        return []
    if "://" in path:
        path = redact_urls(path)
    if match := REFERENCE.fullmatch(path):
        return list_name_variants(match["name"], path, path, as_column)
    if as_column:
        return [path]
    stem = _get_stem(path)
    return list_name_variants(stem, f"{Path(path).absolute().parent.name}/{stem}", path, as_column)


def list_name_variants(short: str, qualified: str, full: str, as_column: bool) -> list[str]:
    """Order the variants of a name, so that those of different kinds of source align."""
    if as_column:
        return [short, full]
    return [short, qualified, os.path.basename(full) or full, full]  # noqa: PTH119


def _get_stem(source: str) -> str:
    """Return a file's name without extensions, or the last informative component of a glob."""
    path = Path(os.path.abspath(source))  # noqa: PTH100  (a symlink keeps its own name)
    if os.path.exists(path):  # noqa: PTH110  (does not raise for a name that is too long)
        if path.is_dir():
            return path.name or source
        return FILE_EXTENSIONS.sub("", path.name, count=1)
    for part in reversed(path.parts):
        name = re.sub(r"\[.*?\]|[*?]", "", FILE_EXTENSIONS.sub("", part, count=1)).strip("-_. ")
        if name not in ("", "part") and not name.endswith("="):
            return name
    return source
