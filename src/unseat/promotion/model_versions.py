"""Registering model versions in the ledger, verifying their files, and loading them."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date
from typing import Any, override
from urllib.parse import urlsplit

from unseat.errors import InputError, NoDataError, UserCodeError, is_valid_name, quote_value
from unseat.feed.profiles import BUILT_IN_PROFILES as PROFILES
from unseat.models import registry
from unseat.models.config import resolve_headers
from unseat.models.kinds.base import ModelSource, VersionDetails
from unseat.models.kinds.built_in import BuiltInSource
from unseat.models.kinds.results import ResultsSource
from unseat.models.names import derive_model_names
from unseat.options import Config, StrPath
from unseat.parameters import Parameter
from unseat.promotion.digests import (
    check_local_access,
    compute_path_digest,
    require_fixed_content,
    resolve_model_digest,
)
from unseat.promotion.events import ModelRegistered
from unseat.promotion.hook_arguments import expand_arguments
from unseat.promotion.model_record import ModelVersion
from unseat.promotion.project import Project
from unseat.promotion.state import compute_json_hash
from unseat.redaction import is_secret, redact_urls
from unseat.tables.remote import is_remote
from unseat.tables.times import parse_time_option

MODEL_NAME = re.compile(r"\w[\w.+-]{0,63}")  # safe as a hook's argument and in a path
GENERIC_PATH_SEGMENTS = {"api", "query", "select", "_search", "_msearch"}


@dataclass(frozen=True, kw_only=True)
class ModelOptions(Config):
    """The user's options for a model. An omitted option keeps its stored value."""

    name: str | None = None
    version: str | None = None
    artifact: StrPath | None = None
    config: Mapping[str, str] | None = None
    serving: str | None = None
    trained_through: str | date | None = None
    training_data: StrPath | None = None
    untrained: bool = False
    header_env: Mapping[str, str] | None = None
    keep_query: tuple[str, ...] = ()

    @override
    def __post_init__(self) -> None:
        super().__post_init__()
        name = self.name
        if name is None:
            return
        if is_secret("name", str(name)):
            raise InputError(
                t"{Parameter('name')} holds a secret, and the ledger is permanent. Use another."
            )
        if not (isinstance(name, str) and MODEL_NAME.fullmatch(name)):
            raise InputError(
                t"{Parameter('name')} is {quote_value(name)}. Use 1 to 64 letters, digits or "
                t"'_', with '.', '+' or '-' only after the first."
            )

    @property
    def is_empty(self) -> bool:
        """Whether no option is given."""
        normalized = replace(self, config=self.config or None, header_env=self.header_env or None)
        return normalized == ModelOptions()

    def stringify_config(self) -> dict[str, str]:
        """Return `config` as it is stored, with strings for keys and values."""
        return {str(name): str(value) for name, value in (self.config or {}).items()}


def register_model(project: Project, model: Any, details: ModelOptions) -> ModelVersion:
    """Register `model` in the ledger. A file is identified by its content, not by its name."""
    source = _resolve_spec(registry.resolve_model_source(model).to_spec())
    spec = source.to_spec(project.relativize_path)
    is_stored = bool(project.state.find_model(source=spec))
    source.validate_spec(details.keep_query, is_stored)
    content = source.compute_digest(
        lambda path: resolve_model_digest(project.state, require_fixed_content(path))
    )
    version, artifact, config = _resolve_identity_details(project, details)
    if source.is_live and not (content or artifact or is_valid_name(version)):
        raise InputError(
            t"A URL or a function needs a {Parameter('version')} or an {Parameter('artifact')}, "
            t"since its weights change under one name."
        )
    version_details = VersionDetails(
        content=content, version=version, artifact=None, artifact_digest=artifact, config=config
    )
    identity = compute_json_hash(replace(source, value=spec).compute_fingerprint(version_details))
    name = details.name or _derive_default_name(spec.replace("{version}", version or ""))
    tag = re.sub(r"[^\w.+]+", "-", f"{name}-{identity[:6]}").lstrip("-.")  # safe in a path
    model_version = project.state.find_model(id=identity) or ModelVersion(identity, tag, name, spec)
    model_version = replace(model_version, source=spec, content=content)
    model_version = _update_identity_fields(project, model_version, details, artifact)
    return update_model_metadata(project, model_version, details)


def _derive_default_name(spec: str) -> str:
    """Name a URL by the last two specific segments of its path, or else by its host."""
    if not re.match("(?i)https?://", spec):
        return derive_model_names([spec])[0]
    url = urlsplit(redact_urls(spec))
    segments = [part for part in url.path.split("/") if part and part not in GENERIC_PATH_SEGMENTS]
    return "-".join(segments[-2:]) or url.hostname or "service"


def update_model_by_tag(project: Project, tag: str, details: ModelOptions) -> ModelVersion:
    """Apply `details` to the model of `tag`, unless they would make it a different model."""
    model_version = project.state.get_model(tag)
    _, artifact, _ = _resolve_identity_details(project, details)
    updated = _update_identity_fields(project, model_version, details, artifact)
    source = _resolve_stored_source(project, model_version)
    before, after = (_get_version_details(project, item) for item in (model_version, updated))
    if source.compute_fingerprint(before) != source.compute_fingerprint(after):
        raise InputError(
            t"{tag} has a different {Parameter('version')}, {Parameter('artifact')} or "
            t"{Parameter('config')}, and those identify it. Omit them, or name the model by its "
            t"source."
        )
    return update_model_metadata(project, updated, details)


def _resolve_identity_details(
    project: Project, details: ModelOptions
) -> tuple[str | None, str | None, dict[str, str]]:
    """Return the version, the artifact's digest and the config. Raise if one has a secret."""
    version = None if details.version is None else str(details.version)
    config = details.stringify_config()
    stored = {item for model in project.state.list_models() for item in model.config.items()}
    for name, value in config.items():
        if is_secret(name, value) and (name, value) not in stored:
            raise InputError(
                t"{Parameter('config')} {quote_value(name)} holds a secret, and the ledger is "
                t"permanent. Read it from an environment variable in the model or the command."
            )
    if version and is_secret("version", version):
        raise InputError(
            t"{Parameter('version')} holds a secret, and the ledger is permanent. Use another."
        )
    values = {"version": version or ""} | {f"config.{key}": config[key] for key in config}
    for hook in dict(project.commands or {}).values():
        if isinstance(hook, list):  # fail now, and not when the hook must stop a live test
            expand_arguments(hook, values)
    if details.artifact is None:
        return version, None, config
    return version, resolve_model_digest(project.state, details.artifact), config


def _update_identity_fields(
    project: Project,
    model_version: ModelVersion,
    details: ModelOptions,
    artifact_digest: str | None,
) -> ModelVersion:
    """Set the version, artifact and config keys that `details` has, and keep the others."""
    return replace(
        model_version,
        version=model_version.version if details.version in (None, "") else str(details.version),
        artifact=project.relativize_path(details.artifact)
        if details.artifact
        else model_version.artifact,
        artifact_digest=artifact_digest or model_version.artifact_digest,
        config=model_version.config | details.stringify_config(),
    )


def update_model_metadata(
    project: Project, model_version: ModelVersion, details: ModelOptions
) -> ModelVersion:
    """Store the options of `details` that do not change the identity, such as the name."""
    training_data, trained_through = details.training_data, details.trained_through
    has_training = any(
        (training_data, trained_through, model_version.training_data, model_version.trained_through)
    )
    if details.untrained and has_training:
        raise InputError(
            t"{Parameter('untrained')} conflicts with the stated training data or cutoff of "
            t"{model_version.name}. Omit it."
        )
    resolve_headers(None, details.header_env)  # validate first: a mistyped value may be a secret
    updates: dict[str, Any] = {
        "name": details.name,
        "serving": details.serving,
        "trained_through": trained_through
        and parse_time_option(Parameter("trained_through"), trained_through),
        "training_data": training_data and project.relativize_path(training_data),
        "training_digest": training_data
        and compute_path_digest(require_fixed_content(training_data)),
        "untrained": details.untrained,
        "header_env": dict(details.header_env or {}),
    }
    updated = replace(model_version, **{key: value for key, value in updates.items() if value})
    if has_training:
        updated = replace(updated, untrained=False)
    if project.policy.costs:
        project.get_serving_costs(updated.serving, updated.name)
        updated = replace(updated, serving=updated.serving or next(iter(project.policy.serving)))
    if updated != project.state.find_model(tag=updated.tag):
        project.state.add(ModelRegistered(version=updated))
    return updated


def _resolve_spec(spec: str) -> ModelSource:
    return BuiltInSource(spec) if spec in PROFILES else registry.resolve_model_source(spec)


def _resolve_stored_source(project: Project, model_version: ModelVersion) -> ModelSource:
    """Return the source of `model_version`, with its paths resolved."""
    source = _resolve_spec(model_version.source)
    if model_version.content and not source.is_file:  # a file that is named like another kind
        source = ResultsSource(model_version.source)
    return replace(source, value=source.to_spec(project.resolve_path))


def _get_version_details(project: Project, model_version: ModelVersion) -> VersionDetails:
    return VersionDetails(
        content=model_version.content,
        version=model_version.version,
        artifact=model_version.artifact and project.resolve_path(model_version.artifact),
        artifact_digest=model_version.artifact_digest,
        config=model_version.config,
    )


def verify_model_files(project: Project, model_version: ModelVersion, fix: str) -> None:
    """Check that a model's file, module and artifact exist, and that their digests match.

    Raises:
        UserCodeError: If one has changed or is gone. `fix` ends the message.
        InputError: If one cannot be accessed, so that it is unknown whether it has changed.
    """
    changed_paths = []
    if model_version.content:
        source = _resolve_stored_source(project, model_version)
        if _has_digest_changed(project, source, model_version.content):
            changed_paths.append(model_version.source)
    if model_version.artifact and model_version.artifact_digest:
        artifact = ResultsSource(project.resolve_path(model_version.artifact))
        if _has_digest_changed(project, artifact, model_version.artifact_digest):
            changed_paths.append(model_version.artifact)
    if not model_version.content and (
        module := _resolve_spec(model_version.source).find_missing_module(project.resolve_path)
    ):
        changed_paths.append(module)
    for path in changed_paths:
        if not is_remote(path):
            check_local_access(project.resolve_path(path))
        raise UserCodeError(
            f"{model_version.tag} can no longer be scored: {path} has changed or is gone. "
            f"Restore it{fix}."
        )


def _has_digest_changed(project: Project, source: ModelSource, expected_digest: str) -> bool:
    try:
        digest = source.compute_digest(lambda path: resolve_model_digest(project.state, path))
    except NoDataError:
        return True
    return digest != expected_digest


def try_compute_digest(project: Project, path: str) -> str | None:
    """Return the digest of a log or table, or None if it is unreadable. Nothing is downloaded."""
    try:
        return compute_path_digest(project.resolve_path(path))
    except Exception:  # no error may interrupt the harm check, which calls this
        return None


def resolve_spec_paths(project: Project, source: str) -> str:
    """Resolve the path in a stored `source` against the policy's directory."""
    return _resolve_spec(source).to_spec(project.resolve_path)


def load_model_version(project: Project, model_version: ModelVersion) -> tuple[Any, Any]:
    """Return the model as `compare` accepts it, and a key that is equal for identical models."""
    source = _resolve_stored_source(project, model_version)
    with _translate_load_errors(model_version):
        return source.bind_version(_get_version_details(project, model_version))


def is_live_model(project: Project, model_version: ModelVersion) -> bool:
    """Return whether the model is a function or a service, whose results no digest covers."""
    return _resolve_stored_source(project, model_version).is_live


def is_trained_by_replay(project: Project, model_version: ModelVersion) -> bool:
    """Return whether a replay builds the model itself, so that it has no training data to audit."""
    with _translate_load_errors(model_version):
        return _resolve_stored_source(project, model_version).is_trainable()


@contextmanager
def _translate_load_errors(model_version: ModelVersion) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise UserCodeError(
            f"{model_version.tag} can no longer be scored. {error.cli_message}"
        ) from None
