"""Replaying a time range of a live log, for the forward stage and the monitor."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from unseat.backtest.result import Replay
from unseat.context import RunContext
from unseat.promotion.model_record import ModelVersion
from unseat.promotion.model_versions import load_model_version
from unseat.promotion.project import Project
from unseat.promotion.stages.offline import build_comparison_options, require_champion_answers
from unseat.tables.table import Table
lazy from unseat.backtest.analysis import replay_time_range
lazy from unseat.backtest.config import ReplayConfig
lazy from unseat.windows.config import CutConfig

HELD_OUT_SHARE = 0.5  # a trainable model is refitted on the other sessions, as in production


def get_window_columns(project: Project) -> dict[str, str]:
    """Return the column mapping that the policy's window was cut with, which its log needs too."""
    window = project.window_state.live_windows.get(project.policy.offline.window)
    return window.renamed if window else {}


def replay_live_log(
    project: Project,
    versions: tuple[ModelVersion, ModelVersion],
    log: Table,
    time_range: tuple[datetime, datetime],
    cut_options: Mapping[str, Any],
    replay_options: Mapping[str, Any],
) -> Replay:
    """Replay the sessions that begin in `time_range`, with the options of [offline]."""
    models = [load_model_version(project, version)[0] for version in versions]
    start, end = time_range
    window = project.window_state.live_windows.get(project.policy.offline.window)
    session_gap = window.session_gap if window else None
    cut_config = CutConfig(
        reason="gate", session_gap=session_gap, log=log, start=start, end=end, **cut_options
    )
    options = build_comparison_options(project, versions)
    replay_config = ReplayConfig.from_arguments({**options, **replay_options})
    context = RunContext(progress=project.progress)
    record = replay_time_range(models, cut_config, replay_config, context)
    require_champion_answers(record)
    return record
