"""The text and tables of results and checks that all reports share."""

import math
from collections.abc import Sequence

from unseat.formatting import format_number
from unseat.render.page import Bar, Cell, Style, Table, Text, compute_axis_limit
from unseat.results import (
    Check,
    ComparisonResult,
    Effect,
    MetricLift,
    PairedResult,
    Result,
    Status,
    Verdict,
    format_slice,
)

MAX_SLICE_ROWS = 20
STYLE_BY_OUTCOME: dict[Verdict | Status, Style] = {
    Verdict.BETTER: "good",
    Verdict.WORSE: "bad",
    Verdict.BELOW_MARGIN: "bad",
    Verdict.INCONCLUSIVE: "unsure",
    Status.PASS: "good",
    Status.FAIL: "bad",
    Status.WARN: "unsure",
    Status.NOT_RUN: "plain",
}


def build_result_summary(
    record: ComparisonResult, result: Result, sample_text: str, detail: str, unit_noun: str
) -> list[Text]:
    """Return one challenger's headline and summary paragraph."""
    model_checks = [check for check in record.checks if check.model in (None, result.model)]
    violated = [check for check in model_checks if check.is_violated]
    notes = [
        c.reason
        for c in model_checks
        if c.status != Status.PASS and c.reason not in (result.reason or "")
    ]
    explanation = result.reason or describe_power(result, unit_noun)
    sentences = filter(None, [describe_gap(result, sample_text), detail, explanation, *notes])
    return [build_result_headline(result, record.champion, violated), Text(" ".join(sentences))]


def format_signed_percent(share: float) -> str:
    """Format a relative change as a signed percentage, or as "" if it is not finite."""
    decimals = 2 if 0 < abs(share) < 0.001 else 1
    return f"{share:+,.{decimals}%}" if math.isfinite(share) else ""


def build_result_headline(result: Result, champion: str, violated: Sequence[Check]) -> Text:
    """Return the verdict as one sentence."""
    model, margin = result.model, f"{abs(result.margin):g}"
    blockers = (c.summary for c in violated if c.name in result.blocked_by and c.summary)
    if summary := next(blockers, None):
        return Text(f"No verdict on {model}: {summary}.", "bad", headline=True)
    if result.verdict == Verdict.WORSE:
        text = f"Worse: {model} loses to {champion}"
    elif result.verdict == Verdict.BELOW_MARGIN:
        text = f"Below the margin: {model} does not beat {champion} by {margin}"
    elif result.verdict == Verdict.BETTER and result.margin < 0:
        text = f"No worse: {model} is at most {margin} behind {champion}"
    elif result.verdict == Verdict.BETTER:
        text = f"Better: {model} beats {champion}"
        if result.margin > 0:
            text += f" by more than {margin}"
    elif result.margin < 0:
        text = f"Not shown: {model} may be more than {margin} behind {champion}"
    elif result.margin > 0:
        text = f"Not shown: {model} may not beat {champion} by {margin}"
    else:
        text = f"Not shown: {model} may be no better than {champion}"
    caveats = [c.summary for c in violated if c.effect == Effect.ADVISORY and c.summary]
    if caveats and result.verdict == Verdict.BETTER:
        caveat_text = " and ".join(dict.fromkeys(caveats))
        return Text(f"{text} overall, but {caveat_text}.", "unsure", headline=True)
    return Text(f"{text}.", STYLE_BY_OUTCOME[result.verdict], headline=True)


def describe_gap(result: Result, sample_text: str) -> str:
    """Describe the gap, with its interval and p-value."""
    if math.isnan(result.gap):
        return f"{result.metric} cannot be measured yet."
    change_text = f"{'rose' if result.gap > 0 else 'fell'} by {format_number(abs(result.gap))}"
    interval = (
        f"{format_confidence_level(result.level)} interval "
        f"{format_number(result.low)} to {format_number(result.high)}"
    )
    phrases = [result.metric, change_text if result.gap else "did not move"]
    if isinstance(result, PairedResult) and result.p_value is not None:
        interval += ", p < 0.001" if result.p_value < 0.001 else f", p = {result.p_value:.2g}"
    if _has_interval(result):
        phrases.append(f"({interval})")
    return " ".join([*phrases, f"on {sample_text}."])


def describe_power(result: Result, unit_noun: str) -> str:
    """Describe the minimum detectable effect, and the sample size for a conclusive verdict."""
    sentences = []
    if result.smallest_gap is not None:
        phrase = "clears the margin with a true gain of" if result.margin else "shows a true gap of"
        sentences.append(
            f"This much data usually {phrase} {format_number(result.smallest_gap)} or more."
        )
    required_units = result.units_needed or 0
    needs_more_units = result.verdict == Verdict.INCONCLUSIVE and required_units > result.units
    if needs_more_units and unit_noun != "blocks":
        rounded = int(float(f"{required_units:.2g}"))
        sentences.append(f"About {rounded:,} {unit_noun} would settle a gap this size.")
    return " ".join(sentences)


def build_result_tables(results: Sequence[Result], champion: str) -> list[Table | Text]:
    """Build tables of each challenger's metrics, and of its slices on the decision metric."""
    blocks: list[Table | Text] = []
    for model in dict.fromkeys(result.model for result in results):
        overall = [r for r in results if r.model == model and not r.slice]
        peers = {
            r.metric: [o for o in results if o.metric == r.metric and not o.slice] for r in overall
        }
        rows = [[Text(r.metric), *_build_result_cells(r, peers[r.metric])] for r in overall]
        title = f"{model} against {champion}"
        blocks.append(_build_result_table(title, "metric", overall[0], rows))
        blocks += [
            Text(f"{r.metric}: {r.reason}")
            for r in overall[1:]
            if r.reason and r.reason != overall[0].reason
        ]
        slices = [
            r for r in results if r.model == model and r.slice and r.metric == overall[0].metric
        ]
        if slices:
            blocks += _build_slice_table(slices)
    return blocks


def _build_slice_table(slices: Sequence[Result]) -> list[Table | Text]:
    """Build the slice table. If it is truncated, harmed slices come first, then the largest."""
    shown = list(slices)
    if len(shown) > MAX_SLICE_ROWS:
        shown = sorted(shown, key=lambda r: (r.verdict != Verdict.WORSE, -r.units))[:MAX_SLICE_ROWS]
    valid_results = [r for r in shown if not r.is_invalid] or shown
    rows = [
        [Text(f"{format_slice(r.slice)} ({r.units:,})"), *_build_result_cells(r, valid_results)]
        for r in shown
    ]
    title = f"{slices[0].metric} of {slices[0].model}, by slice"
    table = _build_result_table(title, "slice (units)", shown[0], rows)
    if hidden_count := len(slices) - len(shown):
        return [table, Text(f"{hidden_count:,} more slices are in the JSON.")]
    return [table]


def build_result_bar(result: Result, axis_limit: float) -> Bar:
    """Build the bar of a result's interval and margin."""
    margin = -result.margin if result.lower_is_better else result.margin
    bar = Bar(result.low, result.gap, result.high, margin, STYLE_BY_OUTCOME[result.verdict])
    return bar.scale_to_axis(axis_limit)


def build_check_table(checks: Sequence[Check]) -> Table:
    """Build the table of checks."""
    rows = [
        [Text(c.name), Text(c.status, STYLE_BY_OUTCOME[c.status]), Text(c.reason)] for c in checks
    ]
    return Table("Checks", ["check", "status", "reason"], "<<<", rows)


def format_confidence_level(level: float) -> str:
    """Format `level` as a percentage, with enough decimals that it does not round to 100%."""
    decimals = max(1 - math.floor(math.log10(100 * (1 - level))), 1)
    return f"{100 * level:.{decimals}f}".rstrip("0").rstrip(".") + "%"


def _build_result_table(
    title: str, first_header: str, example_result: Result, rows: list[list[Cell]]
) -> Table:
    lift = ["lift"] if isinstance(example_result, MetricLift) else []
    interval = f"{format_confidence_level(example_result.level)} interval"
    header = [first_header, "champion", "challenger", *lift, "gap", interval, "", "verdict"]
    return Table(title, header, "<" + ">" * (4 + len(lift)) + "<<", rows)


def _has_interval(result: Result) -> bool:
    return result.units > 1 and math.isfinite(result.low)


def _build_result_cells(result: Result, peers: Sequence[Result]) -> list[Cell]:
    """Return the cells of `result`, with the same axis and decimals as `peers`."""
    axis_limit = compute_axis_limit(bound for r in peers for bound in (r.low, r.high, r.margin))
    decimals = len(format_number(axis_limit).partition(".")[2])

    def format_value(value: float, sign: str = "") -> str:
        return f"{value:{sign},.{decimals}f}" if math.isfinite(value) else ""

    lift = [format_signed_percent(result.lift)] if isinstance(result, MetricLift) else []
    values = map(format_value, (result.champion, result.challenger))
    texts = [*values, *lift, format_value(result.gap, "+")]
    interval: list[Cell] = [Text(""), Text("")]
    if _has_interval(result):
        bounds = f"{format_value(result.low)} to {format_value(result.high)}"
        interval = [Text(bounds), build_result_bar(result, axis_limit)]
    return [*map(Text, texts), *interval, Text(result.verdict, STYLE_BY_OUTCOME[result.verdict])]
