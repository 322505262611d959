"""Counts of what was skipped in a live log, and the check `log_rows` on them."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

import polars as pl

from unseat.errors import quote_value
from unseat.results import Check, Status
from unseat.tables.checks import LOG_ROWS_CHECK

MAX_BAD_SHARE = 0.01
TOLERATED_ROW_COUNT = 5  # up to this many bad rows never block
MAX_SHARE_DIFFERENCE = 0.001  # between the bad share of one arm and that of the others
MIN_Z_SCORE = 3  # below which that difference may be chance
MAX_SAMPLED_LINES = 10_000
MAX_SAMPLED_CHARACTERS = 2_000


class RowGroup(NamedTuple):
    """The key by which rows are counted. A component is None if it is absent or unreadable."""

    epoch_hour: int | None
    arm: str | None  # or model
    signal: str | None


@dataclass
class PartCounts:
    """The result of one pass over one file."""

    row_count: int = 0  # skipped rows included
    future_count: int = 0
    field_count: int = 0
    invalid_counts: Counter[RowGroup] = field(default_factory=Counter)
    first_error: str | None = None


@dataclass
class SkipCounts:
    """What has been skipped in the files of one log."""

    open_file_count: int = 0
    partial_tail_count: int = 0
    file_errors: list[str] = field(default_factory=list)
    malformed_count: int = 0
    malformed_sample: list[str] = field(default_factory=list)
    parts: dict[int, PartCounts] = field(default_factory=dict)

    def add_malformed_lines(self, lines: pl.Series) -> None:
        """Count `lines`, and keep a bounded sample from which to identify their arms."""
        self.malformed_count += len(lines)
        sample = lines.head(MAX_SAMPLED_LINES - len(self.malformed_sample))
        self.malformed_sample += sample.str.head(MAX_SAMPLED_CHARACTERS).to_list()

    def merge_pass(self, part_index: int, counts: PartCounts) -> None:
        """Keep the maximum of each count, since every pass reads the same rows."""
        merged = self.parts.setdefault(part_index, PartCounts())
        merged.row_count = max(merged.row_count, counts.row_count)
        merged.future_count = max(merged.future_count, counts.future_count)
        # Of passes with equal totals, the one with the most fields identifies the groups best.
        previous = merged.invalid_counts.total(), merged.field_count
        if (counts.invalid_counts.total(), counts.field_count) >= previous:
            merged.invalid_counts, merged.first_error = counts.invalid_counts, counts.first_error
            merged.field_count = counts.field_count

    def sum_parts(self) -> PartCounts:
        """Return the counts of all files."""
        total = PartCounts()
        for part in self.parts.values():
            total.row_count += part.row_count
            total.future_count += part.future_count
            total.invalid_counts.update(part.invalid_counts)
            total.first_error = total.first_error or part.first_error
        return total

    def get_first_error(self) -> str | None:
        """Return an example of a bad file, row or line."""
        lines = (f"A malformed line is {quote_value(line)}." for line in self.malformed_sample)
        return next(iter(self.file_errors), self.sum_parts().first_error or next(lines, None))


def check_skip_counts(
    name: str,
    counts: SkipCounts,
    count_all_rows: Callable[[], Counter[RowGroup]],
    since: datetime | None,
) -> list[Check]:
    """Return `log_rows`. `count_all_rows` reads the log, so it is called only if needed."""
    total = counts.sum_parts()
    skipped = {
        "open_files": counts.open_file_count,
        "unreadable_files": len(counts.file_errors),
        "partial_tails": counts.partial_tail_count,
        "malformed_lines": counts.malformed_count,
        "invalid_rows": total.invalid_counts.total(),
        "future_rows": total.future_count,
    }
    if not any(skipped.values()):
        return []
    cause = "An unknown number of rows is lost." if counts.file_errors else None
    if not cause and counts.malformed_count + total.invalid_counts.total() > TOLERATED_ROW_COUNT:
        row_counts = count_all_rows()
        malformed_counts = _group_malformed_lines(counts, row_counts)
        bad_counts = total.invalid_counts + malformed_counts
        cause = _find_material_loss(bad_counts, row_counts + malformed_counts, since)
    listing = ", ".join(f"{key.replace('_', ' ')}: {n:,}" for key, n in skipped.items() if n)
    sentences = [f"Skipped in {name}: {listing}.", cause, counts.get_first_error()]
    status = Status.INCONCLUSIVE if cause else Status.WARN
    values = {"rows": total.row_count + counts.malformed_count, **skipped}
    return [Check(LOG_ROWS_CHECK, status, " ".join(filter(None, sentences)), values=values)]


def _group_malformed_lines(counts: SkipCounts, row_counts: Counter[RowGroup]) -> Counter[RowGroup]:
    """Attribute each sampled line to the first known arm and signal that it contains."""
    lines = pl.Series(counts.malformed_sample, dtype=pl.String)

    def find_names(names: set[str | None]) -> pl.Series:
        longest_first = sorted(filter(None, names), key=len, reverse=True)[:1_000]
        pattern = "|".join(map(pl.escape_regex, longest_first))
        return lines.str.extract(rf"\b({pattern})\b").replace("", None)

    arms = find_names({group.arm for group in row_counts})
    signals = find_names({group.signal for group in row_counts})
    sampled = Counter(RowGroup(None, *pair) for pair in zip(arms, signals, strict=True))
    return Counter({g: round(n * counts.malformed_count / len(lines)) for g, n in sampled.items()})


def _find_material_loss(
    bad_counts: Counter[RowGroup], row_counts: Counter[RowGroup], since: datetime | None
) -> str | None:
    first_hour = since.timestamp() // 3_600 if since else -math.inf
    dated = [(g.epoch_hour, n) for g, n in row_counts.items() if g.epoch_hour is not None]
    recent_count = sum(n for hour, n in dated if hour >= first_hour)
    # Rows without a time are assumed to be distributed over time like the others.
    undated_weight = recent_count / sum(n for _, n in dated) if dated else 1

    def sum_by_arm(counts: Counter[RowGroup], signal: str | None) -> dict[str | None, float]:
        sums: dict[str | None, float] = {}
        for group, count in counts.items():
            if signal in (None, group.signal):
                hour = group.epoch_hour
                weight = undated_weight if hour is None else hour >= first_hour
                sums[group.arm] = sums.get(group.arm, 0) + weight * count
        return sums

    bad_count, row_count = (sum(sum_by_arm(c, None).values()) for c in (bad_counts, row_counts))
    if bad_count > max(TOLERATED_ROW_COUNT, MAX_BAD_SHARE * row_count):
        return f"{bad_count / row_count:.1%} of the rows are bad; the limit is {MAX_BAD_SHARE:.0%}."
    # A rare signal, such as a purchase, can lose much of one arm in few rows.
    signals = Counter(group.signal for group in bad_counts if group.signal)
    for signal in (None, *(signal for signal, _ in signals.most_common(20))):
        bad_by_arm, rows_by_arm = sum_by_arm(bad_counts, signal), sum_by_arm(row_counts, signal)
        if arm := _find_concentrated_arm(bad_by_arm, rows_by_arm):
            return (
                f"Bad rows are concentrated in {quote_value(arm)}: "
                f"{bad_by_arm[arm] / rows_by_arm[arm]:.2%} of its {signal or 'logged'} rows."
            )
    return None


def _find_concentrated_arm(
    bad_by_arm: dict[str | None, float], rows_by_arm: dict[str | None, float]
) -> str | None:
    # A value that only bad rows have, such as that of a repeated header, is not an arm.
    arms = [arm for arm, count in rows_by_arm.items() if arm and count > bad_by_arm.get(arm, 0)]
    bad_total = sum(bad_by_arm.get(arm, 0) for arm in arms)
    row_total = sum(rows_by_arm[arm] for arm in arms)
    for arm in arms if len(arms) > 1 else ():
        bad_count, row_count = bad_by_arm.get(arm, 0), rows_by_arm[arm]
        difference = bad_count / row_count - (bad_total - bad_count) / (row_total - row_count)
        variance = bad_total / row_total * (1 / row_count + 1 / (row_total - row_count))
        threshold = max(MAX_SHARE_DIFFERENCE, MIN_Z_SCORE * math.sqrt(variance))
        if bad_count > TOLERATED_ROW_COUNT and difference > threshold:
            return arm
    return None
