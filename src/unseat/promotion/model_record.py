"""The record of a model version."""

from dataclasses import dataclass, field
from datetime import datetime


@dataclass(frozen=True)
class ModelVersion:
    """A model version in the ledger. Its `tag` identifies it in logs and hooks."""

    id: str
    tag: str
    name: str
    source: str = field(metadata={"secret": True})  # a URL's query may hold a key
    content: str | None = None  # the hash of a model that is a file
    version: str | None = None
    artifact: str | None = None
    artifact_digest: str | None = None
    config: dict[str, str] = field(default_factory=dict)
    serving: str | None = None
    trained_through: datetime | None = None
    training_data: str | None = None
    training_digest: str | None = None
    untrained: bool = False
    header_env: dict[str, str] = field(default_factory=dict)
