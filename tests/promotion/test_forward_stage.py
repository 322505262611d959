"""The forward stage: a preregistered time range that is replayed once."""

from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest

import unseat
from tests.support.gates import (
    COSTS,
    CPU,
    DAY,
    SPLIT,
    START,
    get_unmet_checks,
    list_event_kinds,
    run_gate,
    write_policy,
)
from unseat.clock import override_time
from unseat.promotion.stages import offline

pytestmark = pytest.mark.ledger

OFFLINE = {"task": "replay", "window": "w", "metric": "mrr@10", "missing": "zero", "margin": -0.05}
POLICY = {"offline": OFFLINE, "forward": {"log": "log.csv", "duration": "2d"}}
PRICES = {
    "costs": COSTS
    | {"conversions_per_1k_per_unit_gap": {"mrr@10": 100, "ctr": 100}, "requests_per_session": 5},
    "serving": {"cpu": CPU},
}
CUTOFF = START - DAY  # after the window, so the training data is audited
TRAINING = {"training_data": "training.csv"}
RANGE_PENDING = {"forward_range": "inconclusive"}


def build_log():
    """Return 288 sessions a day from day -8 to day 12. `ab` replaces `aa` on day -2."""
    index = pl.int_range(20 * 288)
    timestamp = START - 8 * DAY + pl.duration(minutes=5 * index)
    is_new = (timestamp >= START - 2 * DAY) | (index == 0)
    query = pl.when(index % 2 == 1).then(pl.lit("b")).when(is_new).then(pl.lit("ab"))
    return pl.select(session_id=index, timestamp=timestamp, query=query.otherwise(pl.lit("aa")))


def write_suggester(name, **overrides):
    lists = {"a": ["ac", "aa"], "aa": ["aa"], "ab": ["ac"], "b": ["b"]} | overrides
    pl.DataFrame({"prefix": list(lists), "items": list(lists.values())}).write_ndjson(name)
    return name


def submit_model(name, day=0, **options):
    return run_gate(name, day, **TRAINING, **options)


def get_check(decision, name):
    return next(check for check in decision.checks if check.name == name)


@pytest.fixture(autouse=True)
def replay_project():
    """`refresh` ties on the window and wins later. `tuned` wins on the window and ties later."""
    build_log().write_csv("log.csv")
    build_log().filter(pl.col("timestamp") == CUTOFF).write_csv("training.csv")
    write_policy(POLICY)
    write_suggester("refresh.jsonl", ab=["ab"])
    write_suggester("tuned.jsonl", a=["aa", "ac"])
    with override_time(START):
        unseat.window.cut(
            "w", log="log.csv", start=START - 5 * DAY, end=START - 3 * DAY, reason="t"
        )
        unseat.promote(write_suggester("old.jsonl"), **TRAINING, reason="first")


def test_refresh_clears_and_cost_uses_forward_gap():
    write_policy(POLICY | PRICES)
    decision = submit_model("refresh.jsonl")
    assert (decision.stage, get_unmet_checks(decision)) == ("forward", RANGE_PENDING)
    assert get_check(decision, "hindsight").status == "warn"
    assert "2026-01-07" in unseat.status().waiting[0].reason
    assert get_unmet_checks(run_gate(day=1.9)) == RANGE_PENDING
    decision = run_gate(day=2)
    assert (decision.outcome, decision.stage) == ("cleared", "cost")
    (trial,) = unseat.history().trials
    # Half of the sessions gain a reciprocal rank of 1 on one of their two prefixes.
    assert (trial.offline.gap, trial.forward.gap) == (0, pytest.approx(0.25))
    # 100 conversions per 1,000 sessions per unit gap, and 5 requests per session.
    assert get_check(decision, "net").values["value"] == pytest.approx(0.25 * 100 / 5)
    assert "forward gap" in unseat.history().to_markdown()
    assert "unseen sessions" in unseat.report().to_html()


def test_tuned_model_rejected_with_preregistered_margin():
    assert submit_model("tuned.jsonl").stage == "forward"
    with override_time(START + DAY):
        unseat.demote("tuned", reason="withdrawn")
    write_policy(POLICY, forward={"margin": -0.5, "duration": "1h"})
    assert get_unmet_checks(submit_model("tuned.jsonl", 1.5)) == RANGE_PENDING
    decision = run_gate(day=2)
    assert (decision.outcome, decision.stage) == ("rejected", "forward")
    assert decision.bar["gain_to_show"] == 0
    write_policy({"offline": OFFLINE | {"hindsight_margin": 0}})
    assert submit_model("tuned.jsonl", 3).outcome == "rejected"
    assert list_event_kinds("forward") == ["forward"]


@pytest.mark.parametrize(
    "defect", ["late", "hole", "sparse_hole", "missing", "no_query", "invalid_rows"]
)
@pytest.mark.slow
def test_defective_log_holds_until_fixed(defect):
    submit_model("refresh.jsonl")
    log, timestamp = build_log(), pl.col("timestamp")
    defective_logs = {
        "late": log.filter(timestamp < START + 1.99 * DAY),
        "hole": log.filter(~timestamp.is_between(START + DAY, START + 2 * DAY)),
        "sparse_hole": log.filter(~timestamp.is_between(START + DAY, START + 2 * DAY)).gather_every(
            5
        ),
        "no_query": log.drop("query"),
        "invalid_rows": log.with_columns(pl.when(pl.col("session_id") % 10 > 0).then(timestamp)),
    }
    Path("log.csv").unlink()
    if defect in defective_logs:
        defective_logs[defect].write_csv("log.csv")
    decision = run_gate(day=3)
    cause = (
        "log_coverage" if "hole" in defect else {"invalid_rows": "log_rows"}.get(defect, "traffic")
    )
    assert get_unmet_checks(decision) == RANGE_PENDING | {cause: "inconclusive"}
    assert (decision.outcome, decision.stages[-1].evidence) == ("held", ())
    arm = pl.when(timestamp < START + DAY).then(pl.lit("a")).otherwise(pl.lit("b"))
    Path("log.csv").write_text(log.with_columns(arm=arm).write_csv() + "99999,2026-01")
    assert run_gate(day=3).outcome == "cleared"
    Path("log.csv").unlink()
    assert run_gate(day=4).outcome == "cleared"


@pytest.mark.slow
def test_short_history_holds_fed_model_until_restored():
    write_policy(POLICY, offline={"margin": -0.5})
    run_gate("trending")
    build_log().filter(pl.col("timestamp") >= START).write_csv("log.csv")
    decision = run_gate(day=2)
    assert get_unmet_checks(decision) == RANGE_PENDING | {"log_history": "inconclusive"}
    build_log().write_csv("log.csv")
    assert run_gate(day=2).outcome == "cleared"


@pytest.mark.slow
def test_file_is_exempt_from_training_cut():
    """The file suggests 12 queries that a log of recent rows first has within the range."""
    queries = [f"q{letter}" for letter in "abcdefghijkl"]
    submit_model(write_suggester("tail.jsonl", ab=["ab"], **{query: [query] for query in queries}))
    log = build_log().filter(pl.col("timestamp") >= START - DAY / 24)
    log = log.with_columns(log["query"].scatter(list(range(100, 112)), queries))
    log.write_csv("log.csv")
    assert run_gate(day=2).outcome == "cleared"


def test_unsettled_hindsight_holds():
    decision = submit_model("tuned.jsonl", through="offline")
    assert (decision.outcome, get_unmet_checks(decision)) == ("held", {"hindsight": "inconclusive"})
    write_policy({"offline": OFFLINE})
    decision = run_gate()
    assert (decision.outcome, get_unmet_checks(decision)) == ("held", {"hindsight": "inconclusive"})
    assert "[forward]" in decision.reason
    write_policy({"offline": OFFLINE | {"hindsight_margin": 0.1}})
    assert run_gate().outcome == "cleared"


@pytest.mark.slow
def test_harm_on_window_rejects_before_forward():
    decision = submit_model(write_suggester("bad.jsonl", b=["aa"], ab=["ab"]))
    assert (decision.outcome, decision.stage) == ("rejected", "offline")
    assert list_event_kinds("forward") == []


@pytest.mark.slow
@pytest.mark.parametrize("is_named", [False, True])
def test_newer_submission_does_not_starve_older(is_named):
    write_policy(POLICY | PRICES, split=SPLIT)
    tag = submit_model("refresh.jsonl").model
    submit_model("tuned.jsonl", 1)
    assert unseat.status().challenger is None
    if is_named:
        assert submit_model(write_suggester("next.jsonl", ab=["ac", "ab"]), 2).stage == "forward"
    else:
        assert run_gate(day=2).model == tag
    assert unseat.status().challenger.tag == tag


@pytest.mark.slow
def test_new_champion_or_later_cutoff_restarts_range():
    submit_model("refresh.jsonl")
    with override_time(START + DAY):
        unseat.promote("tuned.jsonl", **TRAINING, reason="test")
    write_policy(POLICY, offline={"margin": -0.5})
    decision = run_gate(day=2)
    assert get_check(decision, "forward_range").values["start"] == (START + 2 * DAY).isoformat()
    cutoff = START + timedelta(days=3)
    build_log().filter(pl.col("timestamp") == cutoff).write_csv("training.csv")
    decision = run_gate("refresh.jsonl", 4, training_data="training.csv")
    assert get_unmet_checks(decision) == RANGE_PENDING
    assert get_check(decision, "forward_range").values["start"] == (START + 4 * DAY).isoformat()


@pytest.mark.slow
def test_function_needs_unchanged_artifact():
    Path("model.py").write_text(
        "def suggest(prefix):\n    return ['ac', 'aa'] if prefix == 'a' else [prefix]\n"
    )
    decision = submit_model("model.py:suggest", version="1")
    assert get_unmet_checks(decision) == {"fingerprint": "inconclusive"}
    Path("weights").write_text("1")
    assert get_unmet_checks(submit_model("model.py:suggest", artifact="weights")) == RANGE_PENDING
    Path("weights").write_text("2")
    with pytest.raises(unseat.UserCodeError):
        run_gate(day=2)
    decision = submit_model("model.py:suggest", 2, artifact="weights")
    assert get_unmet_checks(decision) == RANGE_PENDING
    assert run_gate(day=4).outcome == "cleared"


@pytest.mark.slow
def test_live_test_continues_when_forward_is_added():
    policy = PRICES | {"offline": OFFLINE | {"hindsight_margin": 0}, "split": SPLIT}
    write_policy(policy)
    experiment = submit_model("tuned.jsonl").experiment
    write_policy(policy, forward=POLICY["forward"])
    decision = run_gate(day=1)
    assert (decision.stage, decision.experiment) == ("split", experiment)
    assert list_event_kinds("forward") == []


@pytest.mark.slow
def test_older_hindsight_evidence_kept_only_for_live_test(monkeypatch):
    write_policy(PRICES | {"offline": OFFLINE | {"hindsight_margin": 0}, "split": SPLIT})
    models = ["tuned.jsonl", write_suggester("queued.jsonl", a=["aa"])]
    with monkeypatch.context() as patch:
        patch.setattr(offline, "HINDSIGHT_VERSION", None)  # as older releases stored it
        before = [submit_model(model).stages[0] for model in models]
    assert [stage.status for stage in before] == ["pass", "pass"]
    for model in models:
        submit_model(model)
    events = unseat.history().events
    scored = [e["model"] for e in events if e["kind"] == "evidence" and e["stage"] == "offline"]
    assert [tag.split("-")[0] for tag in scored] == ["tuned", "queued", "queued"]


@pytest.mark.slow
def test_fed_model_needs_no_artifact_and_is_scored_on_half():
    write_policy(POLICY, offline={"margin": -0.5})
    assert get_unmet_checks(run_gate("trending")) == RANGE_PENDING
    decision = run_gate(day=2)
    assert decision.outcome == "cleared"
    assert decision.stages[-1].evidence[0].sessions == pytest.approx(2 * 288 / 2, rel=0.15)


@pytest.mark.slow
def test_withheld_verdict_holds_without_second_reading():
    write_policy(POLICY, forward={"duration": "20m"})  # 4 sessions
    submit_model("refresh.jsonl")
    decision = run_gate(day=1)
    assert (decision.outcome, get_unmet_checks(decision)["units"]) == ("held", "inconclusive")
    write_policy(POLICY)
    Path("log.csv").unlink()
    assert get_unmet_checks(run_gate(day=3)) == get_unmet_checks(decision)


@pytest.mark.slow
def test_range_uses_window_session_gap():
    log = build_log().select("timestamp", "query", user_id=pl.col("session_id") // 2)
    log.write_csv("log.csv")
    log.filter(pl.col("timestamp") == CUTOFF).write_csv("training.csv")
    with override_time(START):
        period = {"start": START - 5 * DAY, "end": START - 3 * DAY}
        unseat.window.recut(
            "w",
            log="log.csv",
            **period,
            session_gap="1m",
            drop="session_id",
            margin=0,
            override=True,
            reason="t",
        )
        unseat.promote("old.jsonl", **TRAINING, reason="audit")
    submit_model("refresh.jsonl")
    # A user's two searches are 5 minutes apart, which the default gap would join.
    assert run_gate(day=2).stages[-1].evidence[0].sessions == 2 * 288


def test_forward_requires_replay_task():
    write_policy({**POLICY, "offline": {"task": "ranking", "window": "w", "metric": "mrr"}})
    with pytest.raises(unseat.InputError, match="forward is for the task replay"):
        run_gate()
