"""Requesting labels for the unjudged results on which an offline verdict depends."""

import os
import shlex
from pathlib import Path

from unseat.comparison.checks import UNJUDGED_CHECK
from unseat.comparison.result import Comparison
from unseat.options import DEFAULT_WORKSPACE
from unseat.promotion.checks import LABELS_NEEDED_CHECK
from unseat.promotion.stage_context import StageContext
from unseat.promotion.state import compute_json_hash
from unseat.results import Check, PairedComparison, Status, Verdict
from unseat.windows.state import Window
from unseat.workspace.ledger import Ledger
lazy from unseat.comparison.ranking.unjudged import MAX_LISTED_ITEMS
lazy from unseat.windows.label_files import write_label_request

MAX_FILE_TAG_LENGTH = 50  # keeps a file name within 255 bytes


def list_requested_pairs(record: PairedComparison) -> list[tuple[str, str]]:
    """Return the pairs whose labels could resolve an inconclusive `record`, by priority."""
    could_resolve = any(c.name == UNJUDGED_CHECK and c.status != Status.PASS for c in record.checks)
    if isinstance(record, Comparison) and record.verdict == Verdict.INCONCLUSIVE and could_resolve:
        return [(pair.query_id, pair.item_id) for pair in record.to_label]
    return []


def request_labels(context: StageContext, window: Window, record: PairedComparison) -> list[Check]:
    """Write the pairs to label, if there are any, and return the check that names their file."""
    if not (pairs := list_requested_pairs(record)):
        return []
    tag, request_hash = context.challenger.tag, compute_json_hash([window.fingerprint, pairs])
    name = f"to-label-{tag[:MAX_FILE_TAG_LENGTH]}-{request_hash[:8]}.csv"
    if not (path := context.project.policy_directory / name).exists():  # it may be partly filled in
        write_label_request(window, pairs, path)
    command = _format_command(context, window, path)
    reason = (
        f"More relevance judgments could settle it. Fill in the label column of {path} "
        f"({len(pairs):,} pairs), run `{command}`, and run the gate again."
    )
    values = {
        "pairs": [list(pair) for pair in pairs[:MAX_LISTED_ITEMS]],
        "pair_count": len(pairs),
        "window": window.name,
        "file": str(path),
        "command": command,
    }
    return [Check(LABELS_NEEDED_CHECK, Status.INCONCLUSIVE, reason, values=values)]


def _format_command(context: StageContext, window: Window, path: Path) -> str:
    options = ["--labels", str(path), "--reason", f"unjudged results of {context.challenger.tag}"]
    ledger = context.project.state.ledger
    if str(ledger) != str(Ledger(os.environ.get("UNSEAT_WORKSPACE") or DEFAULT_WORKSPACE)):
        # A URL's password and query values are redacted in messages, so it would not work.
        options += ["--workspace", str(ledger) if ledger.default_store else "DATABASE_URL"]
    is_option_like = window.name.startswith("-")
    arguments = [*options, "--", window.name] if is_option_like else [window.name, *options]
    return shlex.join(["unseat", "window", "add-labels", *arguments])
