"""The gate's offline stage."""

import json
from pathlib import Path

import pytest

import unseat
from tests.support.errors import raises_input_error
from tests.support.gates import (
    LIVE,
    OFFLINE,
    QUERIES,
    create_project,
    get_unmet_checks,
    list_event_kinds,
    run_gate,
    write_good_ranker,
    write_policy,
    write_ranker,
)
from tests.support.predictions import simulate_churn
from tests.support.samples import make_labels, write_file
from unseat import UserCodeError

pytestmark = pytest.mark.ledger

OFFLINE_POLICY = {"offline": OFFLINE}
RANKER_SOURCE = (
    "def rank(query_id, version):\n"
    "    return ['hit'] if int(query_id[1:]) < int(version) else ['x', 'hit']"
)


def test_exit_codes(cli):
    create_project(OFFLINE_POLICY)
    assert cli("gate", write_ranker("bad", []), "--untrained").code == 1
    assert cli("gate", write_good_ranker()).code == 3
    cleared = cli("gate", "new.json", "--untrained", "--json")
    assert (cleared.code, cleared.json["outcome"]) == (3, "cleared")
    assert cli("gate", "--through", "offline").code == 0
    assert cli("gate", "--through", "split").code == cli("gate", "nothing.run").code == 2
    assert unseat.status().champion.name == "old"
    assert [cli(name).code for name in ("status", "history", "report")] == [0, 0, 0]


def test_inconclusive_gain_rejected_until_recut():
    create_project(OFFLINE_POLICY, offline={"margin": 0.25})
    decision = run_gate(write_good_ranker())
    assert (decision.outcome, get_unmet_checks(decision)) == ("rejected", {"gain": "inconclusive"})
    assert decision.bar == {"metric": "mrr", "gain_to_show": 0.25}
    write_policy(OFFLINE_POLICY)
    assert run_gate(Path("new.json").rename("renamed.json")).to_dict() == decision.to_dict()
    assert list_event_kinds("judged", "rejected") == ["judged", "rejected"]
    labels = {query: ["hit"] for query in list(make_labels(QUERIES))[1:]}
    unseat.window.recut("main", labels=labels, margin=0, override=True, reason="new labels")
    assert run_gate("renamed.json").outcome == "cleared"


def test_evidence_invalidated_only_by_stage_inputs():
    create_project()
    run_gate(write_good_ranker())
    write_policy(LIVE, costs={"value_per_conversion": 2})
    run_gate()
    assert list_event_kinds("judged", "exposed") == ["judged", "exposed"]
    write_policy(LIVE, offline={"margin": 0.9})
    assert run_gate().outcome == "rejected"


def test_training_data_audited_for_champion_and_challenger():
    create_project(OFFLINE_POLICY)
    decision = run_gate(write_good_ranker(), untrained=False)
    assert get_unmet_checks(decision) == {"training_data": "inconclusive"}
    write_file("train.csv", "query_id\nq7\n")
    assert run_gate("new.json", training_data="train.csv").outcome == "rejected"
    unseat.promote(write_ranker("leaky", range(50)), training_data="train.csv", reason="test")
    write_file("train.csv", "query_id\nother\n")
    held = run_gate(write_good_ranker("newer", 301), training_data="train.csv")
    assert held.outcome == "held"
    assert get_unmet_checks(held) == {"training_data": "inconclusive"}
    assert "The champion leaky" in held.reason
    assert "unseat window exclude" in held.reason
    unseat.promote("old.json", reason="test")
    write_file("train.csv", "query_id\nq7\n")  # overwritten after the audit, which stays valid
    assert run_gate().outcome == "cleared"


def test_expired_window_held():
    create_project(OFFLINE_POLICY)
    decision = run_gate(write_good_ranker(), day=4_000)
    assert (decision.outcome, list(get_unmet_checks(decision))) == ("held", ["window_life"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("top_ranked_queries", "offline_config", "check_name"),
    [
        (range(1, 400, 2), {"slices": ["device"]}, "slice_harm"),
        (range(1, 400, 2), {"segments": ["mobile"], "scan": False}, "segment_harm"),
        (range(1, 400, 2), {}, "slice_harm"),
        (
            {*range(100), *range(1, 400, 2)},
            {"slices": ["device"], "protected": {"device=mobile": 0.001}},
            "protected",
        ),
        (
            {*range(100), *range(1, 400, 2)},
            {"segments": ["mobile"], "protected": {"mobile": 0.001}},
            "protected",
        ),
        (
            {*range(100), *range(1, 400, 2)},
            {
                "segments": ["mobile"],
                "slices": ["device"],
                "protected": {"mobile": 0.1, "device=mobile": 0.1},
            },
            None,
        ),
    ],
)
def test_slice_and_segment_checks(top_ranked_queries, offline_config, check_name):
    create_project(OFFLINE_POLICY, offline=offline_config)
    labels = {query: ["hit"] for query in list(make_labels(QUERIES))[::2]}
    queries = {"query_id": list(labels), "device": ["mobile"] * len(labels)}
    unseat.window.cut(
        "mobile", labels=labels, queries=queries, where={"device": "mobile"}, reason="t"
    )
    decision = run_gate(write_ranker("new", top_ranked_queries))
    assert (decision.outcome, list(get_unmet_checks(decision))) == (
        ("rejected", [check_name]) if check_name else ("cleared", [])
    )


def test_new_version_does_not_reuse_cache():
    create_project(OFFLINE_POLICY)
    write_file("served.py", RANKER_SOURCE)
    with raises_input_error("needs a --version or an --artifact"):
        run_gate("served.py:rank")
    assert run_gate("served.py:rank", version="300").outcome == "cleared"
    assert run_gate("served.py:rank", version="0").outcome == "rejected"
    unseat.promote("served.py:rank", version="300", reason="manual override")
    assert run_gate("served.py:rank", version="400").results[0].gap == 100 / 400 / 2


@pytest.mark.parametrize("cause", ["deleted", "overwritten", "same_source"])
def test_unscorable_champion_raises_and_promote_overrides(cli, cause):
    create_project(OFFLINE_POLICY, offline={"margin": -0.5})
    challenger, options = write_good_ranker(), {}
    if cause == "same_source":
        write_file("served.py", RANKER_SOURCE.replace(", version", "").replace("int(version)", "9"))
        unseat.promote(challenger := "served.py:rank", version="1", untrained=True, reason="t")
        options = {"version": "2"}
    elif cause == "deleted":
        Path("old.json").unlink()
    else:
        write_ranker("old", [])
    with pytest.raises(UserCodeError, match="can no longer be scored"):
        run_gate(challenger, **options)
    assert cli("gate").code == 4
    tag = unseat.status().waiting[0].model
    assert cli("promote", tag).code == 2
    assert cli("promote", tag, "--reason", "the champion is lost").code == 0
    last_event = unseat.history().events[-1]
    assert (last_event["kind"], last_event["model"], last_event["override"]) == (
        "promoted",
        tag,
        True,
    )


def test_classifier_matches_compare():
    rows = simulate_churn().with_row_index("query_id")
    write_policy({"offline": OFFLINE | {"task": "classification", "metric": "brier"}})
    unseat.window.cut("main", labels=rows["query_id", "label"], reason="t")
    for name in ("old", "new"):
        rows.select("query_id", score=name).reverse().write_csv(f"{name}.csv")
    unseat.promote("old.csv", untrained=True, reason="t")
    decision = run_gate("new.csv")
    expected = unseat.compare("old", "new", data=rows, task="classification", metrics="brier")
    assert decision.outcome == "cleared"
    assert decision.results[0].high == pytest.approx(expected.results[0].high)


def test_inconclusive_with_unjudged_items_held():
    write_policy({"offline": OFFLINE | {"metric": "ndcg@3"}})
    labels = {query: {"hit": 1, "x1": 0, "x2": 0} for query in make_labels(QUERIES)}
    unseat.window.cut("main", labels=labels, reason="test")
    unseat.promote(write_ranker("old", range(200)), untrained=True, reason="test")
    run = json.loads(Path("old.json").read_text())
    for query in list(run)[200::5]:
        run[query] = ["unjudged", "hit"]
    decision = run_gate(write_file("new.json", json.dumps(run)))
    (label_request,) = (check for check in decision.checks if check.name == "labels_needed")
    assert decision.outcome == "held"
    assert {item for _, item in label_request.values["pairs"]} == {"unjudged"}


def test_item_id_mismatch_held():
    create_project({"offline": OFFLINE})
    decision = run_gate(
        write_file("new.json", json.dumps({query: ["HIT"] for query in make_labels(QUERIES)}))
    )
    assert (decision.outcome, get_unmet_checks(decision)["item_ids"]) == ("held", "inconclusive")


@pytest.mark.parametrize(
    ("degraded_items", "check_name"), [([], "coverage"), (["x"], "depth")], ids=["empty", "short"]
)
@pytest.mark.parametrize(
    ("healthy_items", "expected_outcome"),
    [(["x", "y", "hit"], "cleared"), (["x", "hit", "y"], "rejected")],
    ids=["worse_champion", "equal_champion"],
)
def test_hold_ends_when_live_champion_recovers(
    degraded_items, check_name, healthy_items, expected_outcome
):
    """The champion returns items.json for odd queries, and the challenger's list for even ones."""
    create_project(OFFLINE_POLICY)
    write_file(
        "served.py",
        "import json, pathlib\n"
        "def champion(query_id):\n"
        "    items = json.loads(pathlib.Path('items.json').read_text())\n"
        "    return items if int(query_id[1:]) % 2 else challenger(query_id)\n"
        "def challenger(query_id):\n"
        "    return ['x', 'hit', 'y']\n",
    )
    write_file("items.json", json.dumps(degraded_items))
    unseat.promote("served.py:champion", version="1", untrained=True, reason="test")
    decision = run_gate("served.py:challenger", version="1")
    assert (decision.outcome, get_unmet_checks(decision)[check_name]) == ("held", "inconclusive")
    assert decision.reason.count("a win must hold") == 1
    assert run_gate().outcome == "held"
    assert list_event_kinds("evidence", "held") == ["evidence", "held"]
    assert unseat.window.show("main").windows[0].challengers == 1

    write_file("items.json", json.dumps(healthy_items))
    decision = run_gate()
    assert (decision.outcome, len(decision.stages[0].evidence)) == (expected_outcome, 1)
