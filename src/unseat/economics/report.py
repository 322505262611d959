"""The page for `cost`."""

from itertools import accumulate
from typing import TYPE_CHECKING

from unseat.formatting import format_amount, format_number
from unseat.inference.report import STYLE_BY_OUTCOME, build_check_table
from unseat.render.page import Bar, Cell, Page, Style, Table, Text, compute_axis_limit
from unseat.results import Estimate, Status, Verdict

if TYPE_CHECKING:
    from unseat.economics.result import Cost, Sensitivity, Serving

LINE_ITEM_LABELS = {
    "gain": "conversions gained",
    "latency": "lost to latency",
    "hardware": "hardware",
    "calls": "price of calls",
    "upkeep": "upkeep",
}


def build_cost_page(record: Cost) -> Page:
    """Build the page: the net value, its line items, break-even values and exchange rates."""
    net, monthly_net = record.net_per_1k, record.net_per_month
    check_reasons = [check.reason for check in record.checks if check.status != Status.PASS]
    sentences = [
        f"The net is {format_amount(net.value)} per 1,000 requests ({_format_range(net)}), or "
        f"{format_amount(monthly_net.value)} a month.",
        f"A gap of {format_number(record.gap.value)} in {record.metric} brings "
        f"{format_amount(record.conversions_per_1k.value)} conversions per 1,000 requests.",
    ]
    if record.requests_per_session != 1:
        sentences.append(f"That is at {record.requests_per_session:g} requests a session.")
    sentences.append(f"{'Lower' if record.lower_is_better else 'Higher'} is taken to be better.")
    sentences += dict.fromkeys(filter(None, [record.reason, *check_reasons]))
    page: list[Text | Table] = [
        _build_headline(record),
        Text(" ".join(sentences)),
        _build_line_item_table(record),
        _build_serving_table(record),
        _build_break_even_table(record),
        _build_exchange_rate_table(record),
    ]
    return [*page, build_check_table(record.checks)] if record.checks else page


def _build_headline(record: Cost) -> Text:
    model, verdict, margin = record.model, record.verdict, format_amount(abs(record.margin))
    text = {
        Verdict.BETTER: f"Pays: {model} earns more than it costs",
        Verdict.WORSE: f"Does not pay: {model} costs more than it earns",
        Verdict.BELOW_MARGIN: f"Below the margin: {model} does not net {margin} per 1,000 requests",
        Verdict.INCONCLUSIVE: f"Not shown: {model} may not pay for itself",
    }[verdict]
    if verdict == Verdict.BETTER and record.margin < 0:
        text = f"No worse: {model} loses at most {margin} per 1,000 requests"
    elif verdict == Verdict.INCONCLUSIVE and record.margin:
        text = f"Not shown: {model} may not net {format_amount(record.margin)} per 1,000 requests"
    if verdict == Verdict.BETTER and any(not check.passed for check in record.checks):
        outcome = "did not pass" if any(c.is_violated for c in record.checks) else "could not run"
        return Text(f"{text}, but a check on the evidence {outcome}.", "unsure", headline=True)
    return Text(f"{text}.", STYLE_BY_OUTCOME[verdict], headline=True)


def _build_line_item_table(record: Cost) -> Table:
    signed_items = {
        LINE_ITEM_LABELS[name]: estimate * (1 if name == "gain" else -1)
        for name, estimate in record.lines_per_1k.items()
        if estimate.low or estimate.high or name == "gain"
    } | {"net": record.net_per_1k}
    amounts = [estimate.value for estimate in signed_items.values()]
    totals = list(accumulate(amounts[:-1], initial=0.0))
    axis_limit = compute_axis_limit([*totals, *vars(record.net_per_1k).values()])
    rows = []
    for index, (name, estimate) in enumerate(signed_items.items()):
        style: Style = STYLE_BY_OUTCOME[record.verdict] if name == "net" else "plain"
        bar = Bar(estimate.low, estimate.value, estimate.high, 0, style)
        if name != "net":
            low, high = sorted(totals[index : index + 2])
            bar = Bar(low, low, high, 0, "good" if estimate.value > 0 else "bad", step=True)
        monthly = estimate.value * record.requests_per_month / 1_000
        interval = _format_range(estimate) if estimate.low < estimate.high else ""
        texts = [name, format_amount(estimate.value), interval, f"{monthly:,.0f}"]
        row: list[Cell] = [*(Text(text, style) for text in texts), bar.scale_to_axis(axis_limit)]
        rows.append(row)
    return Table("Money", ["", "per 1,000 requests", "range", "per month", ""], "<>>><", rows)


def _build_serving_table(record: Cost) -> Table:
    def build_cell(serving: Serving, key: str) -> Text:
        if (value := getattr(serving, key)) is None:
            return Text("")
        return Text(format_amount(value) + (" (measured)" if key in serving.measured else ""))

    keys = ("tail_latency_ms", "rps_per_instance", "instances", "per_month")
    rows = [
        [Text(serving.model), *(build_cell(serving, key) for key in keys)]
        for serving in record.serving
    ]
    header = ["", "tail in ms", "rps per instance", "instances", "per month"]
    return Table("Serving", header, "<>>>>", rows)


def _build_break_even_table(record: Cost) -> Table:
    challenger, traffic = record.serving[1], record.break_even_requests_per_month
    limits = {
        "tail latency in ms": (record.highest_latency_ms, challenger.tail_latency_ms is not None),
        "price per instance-hour": (record.highest_price_per_instance_hour, challenger.instances),
        "price per 1,000 calls": (record.highest_price_per_1k_requests, True),
    }
    break_even_values = {f"gap in {record.metric}": format_number(record.break_even_gap)} | {
        name: "none would change it" if limit is None else format_amount(limit)
        for name, (limit, applies) in limits.items()
        if applies
    }
    break_even_values["requests per month"] = (
        format_amount(float(f"{traffic:.3g}")) if traffic else "none would change it"
    )
    rows = [[Text(name), Text(value)] for name, value in break_even_values.items()]
    return Table("It breaks even, all else equal, at a", ["", ""], "<>", rows)


def _build_exchange_rate_table(record: Cost) -> Table:
    def describe_change(sensitivity: Sensitivity) -> Text:
        if sensitivity.changes_at is None:
            return Text("never")
        direction = "above" if sensitivity.changes_at > sensitivity.stated.value else "below"
        text = f"{sensitivity.changes_to} {direction} {format_amount(sensitivity.changes_at)}"
        return Text(f"{text}, in range", "unsure") if sensitivity.within_range else Text(text)

    rows = []
    for sensitivity in record.sensitivities:
        rate = sensitivity.stated
        rate_text = _format_range(rate) if rate.low < rate.high else format_amount(rate.value)
        rows.append([Text(sensitivity.rate), Text(rate_text), describe_change(sensitivity)])
    return Table("Exchange rates", ["rate", "stated", "verdict changes to"], "<><", rows)


def _format_range(estimate: Estimate) -> str:
    return f"{format_amount(estimate.low)} to {format_amount(estimate.high)}"
