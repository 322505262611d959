"""Auditing a model's training data for leakage from the evaluation windows."""

from collections.abc import Sequence
from datetime import datetime

from unseat.execution.embedded import EmbeddedEngine
from unseat.formatting import format_timestamp
from unseat.promotion.checks import TRAINING_DATA_CHECK
from unseat.promotion.events import Audited, Rejected
from unseat.promotion.model_record import ModelVersion
from unseat.promotion.model_versions import is_trained_by_replay, try_compute_digest
from unseat.promotion.project import Project
from unseat.results import Check, Status, deserialize, serialize
from unseat.tables.opening import open_table
from unseat.windows import leaks
from unseat.windows.state import Window
from unseat.windows.training_data import TrainingEvidence, classify_training


def audit_training_data(
    project: Project, model_version: ModelVersion, window: Window
) -> Check | None:
    """Audit the training data against `window`, and store the result, as the file may change."""
    state = project.state
    keys = {"model": model_version.tag, "window_fingerprint": window.definition.fingerprint}
    event = state.find_last_event(Audited, **keys, data_digest=model_version.training_digest)
    # A leak that was recorded without its evidence is audited again, if its file is unchanged.
    if not event or (event.leaked and event.unconfirmed_ids is None):
        event = _record_audit(project, model_version, window) or event
    if leak := _find_unrefuted_leak(project, model_version, window):
        event = leak
    elif event and event.leaked:  # an audit of another file has refuted the leak
        event = next(filter(_is_clean, state.find_events(Audited, **keys)))
    return deserialize(Check, event.check) if event else None


def is_leak_refuted(
    project: Project, model_version: ModelVersion, windows: Sequence[Window], rejection: Rejected
) -> bool:
    """Return whether `rejection` was for a leak, and other audits show that none was real."""
    checks = (check for stage in rejection.stages for check in stage.checks)
    if not any(
        (check["name"], check["status"]) == (TRAINING_DATA_CHECK, Status.FAIL) for check in checks
    ):
        return False
    return not any(_find_unrefuted_leak(project, model_version, window) for window in windows)


def _record_audit(project: Project, model_version: ModelVersion, window: Window) -> Audited | None:
    if (
        not model_version.training_data
        or try_compute_digest(project, model_version.training_data) != model_version.training_digest
    ):
        return None
    table = open_table(
        project.resolve_path(model_version.training_data), "", "training", {}, EmbeddedEngine()
    )
    leak_audit, last_timestamp = leaks.audit_training_data(window, table)
    event = Audited(
        model=model_version.tag,
        window_fingerprint=window.definition.fingerprint,
        data_digest=model_version.training_digest,
        check=serialize(leak_audit.to_check(table)),
        leaked=bool(leak_audit.leaked_count),
        last_timestamp=last_timestamp,
        unconfirmed_ids=sorted(leak_audit.unconfirmed_ids),
        refuted_ids=sorted(leak_audit.refuted_ids),
    )
    return project.state.add(event)


def _find_unrefuted_leak(
    project: Project, model_version: ModelVersion, window: Window
) -> Audited | None:
    """Return an audit that found a leak which no other audit refutes.

    A match of content is final. A match of ids alone is refuted by a clean file that has every
    one of those ids, with other text than the window's. A file that merely lacks them is not.
    """
    events = list(
        project.state.find_events(
            Audited, model=model_version.tag, window_fingerprint=window.definition.fingerprint
        )
    )
    clean_audits = list(filter(_is_clean, events))
    refuted_ids = {query_id for audit in clean_audits for query_id in audit.refuted_ids or ()}
    settled_digests = {audit.data_digest for audit in clean_audits}
    for event in events:
        if event.leaked and event.data_digest not in settled_digests:
            unconfirmed_ids = set(event.unconfirmed_ids or ())
            if not (unconfirmed_ids and unconfirmed_ids <= refuted_ids):
                return event
            settled_digests.add(event.data_digest)
    return None


def _is_clean(audit_event: Audited) -> bool:
    return deserialize(Check, audit_event.check).passed


def get_training_cutoff(project: Project, model_version: ModelVersion) -> datetime | None:
    """Return the later of `trained_through` and the training data's last timestamp."""
    audits = project.state.find_events(Audited, model=model_version.tag)
    last_timestamps = (audit.last_timestamp for audit in audits)
    return max(filter(None, [model_version.trained_through, *last_timestamps]), default=None)


def check_training_leakage(
    project: Project, model_version: ModelVersion, windows: Sequence[Window], is_champion: bool
) -> Check:
    """Check for training on `windows`: a leak fails a challenger, and holds for a champion."""
    audits = [audit_training_data(project, model_version, window) for window in windows]
    cutoff = get_training_cutoff(project, model_version)
    findings = [
        classify_training(window, audit, cutoff, has_training=not model_version.untrained)
        for window, audit in zip(windows, audits, strict=True)
    ]
    status = Status.PASS
    if TrainingEvidence.LEAK in findings and (
        leak := audits[findings.index(TrainingEvidence.LEAK)]
    ):
        status = Status.INCONCLUSIVE if is_champion else Status.FAIL
        clause = f"trained on held-out data. {leak.reason}"
        if is_champion:
            clause += (
                " Retrain it on what unseat window exclude writes and promote that, or recut the "
                "window from data that it has not seen."
            )
    elif TrainingEvidence.NO_TRAINING in findings or (
        windows[0].log and is_trained_by_replay(project, model_version)
    ):
        clause = "has no training of its own."
    elif TrainingEvidence.UNKNOWN in findings:
        status, index = Status.INCONCLUSIVE, findings.index(TrainingEvidence.UNKNOWN)
        command = "unseat promote" if is_champion else "unseat gate"
        has_training = cutoff or model_version.training_data
        clause = (
            f"may have trained on {windows[index].name!r}. "
            f"{_explain_unknown_training(model_version, audits[index])} "
            f"Give it to {command} again with --training-data"
            f"{'' if has_training else ', or --untrained if it had none'}."
        )
    elif TrainingEvidence.EARLY_CUTOFF in findings:
        clause = f"was trained through {format_timestamp(cutoff)}, before the window began."
    else:
        clause = "was trained on data that holds nothing of the window."
    if is_champion:
        return Check(TRAINING_DATA_CHECK, status, f"The champion {model_version.tag} {clause}")
    return Check(TRAINING_DATA_CHECK, status, f"{model_version.tag} {clause}", model_version.tag)


def _explain_unknown_training(model_version: ModelVersion, audit: Check | None) -> str:
    if audit:
        return audit.reason
    if model_version.training_data:
        return f"{model_version.training_data} has changed since."
    return "Its training data is not known."
