"""Guards against misinterpreted inputs. Data is simulated."""

import json

import numpy as np
import polars as pl
import pytest

import unseat
from tests.support.cost_configs import make_costs
from tests.support.errors import raises_input_error
from tests.support.samples import (
    compare_ranks,
    get_check,
    get_statuses,
    make_labels,
    make_run,
    select_labels,
    select_run,
    simulate_scored_table,
    write_file,
)

RESPELLINGS = {
    "leading zero": lambda item: item.lstrip("0"),
    "float": lambda item: f"{item}.0",
    "truncated": lambda item: item[:5],
    "prefixed": lambda item: f"doc_{item}",
    "suffixed": lambda item: f"{item}#0",
}


def simulate_lists(query_count=200, *, shared):
    """Return lists of ten 7-digit ids and their labels. If `shared`, all lists are the same."""
    rng = np.random.default_rng(0)
    lists, labels = {}, {}
    for index in range(query_count):
        numbers = np.random.default_rng(0 if shared else index).choice(9_000, 10, replace=False)
        lists[f"q{index}"] = items = [f"0{number + 1_000}{number % 97:02}" for number in numbers]
        labels[f"q{index}"] = [str(item) for item in rng.choice(items, 2, replace=False)]
    return lists, labels


@pytest.mark.slow
@pytest.mark.parametrize("respell", RESPELLINGS.values(), ids=RESPELLINGS)
@pytest.mark.parametrize(("shared", "count"), [(True, 2), (False, 7)])
def test_respelt_ids_block_any_verdict(respell, shared, count):
    lists, labels = simulate_lists(shared=shared)
    respelt = {q: [*map(respell, items[:count]), *items[count:]] for q, items in lists.items()}
    assert unseat.compare(respelt, lists, labels=labels).blocked_by == ("item_ids",)
    assert unseat.compare(lists, respelt, labels=labels).blocked_by == ("item_ids",)


@pytest.mark.parametrize(
    ("labelled", "returned"),
    [
        ("SKU-{}a", "sku_{}A"),
        ("1{}34567890123456789", "1{}34567890123456000"),
        ("1{}3456789", "1.{}35E+10"),
        ("cafe\u0301 {}", "caf\u00e9 {}"),
    ],
)
def test_other_respellings_are_detected(labelled, returned):
    numbers = range(100, 160)
    labels = {f"q{n}": [labelled.format(n)] for n in numbers}
    champion = labels | {f"q{n}": [returned.format(n)] for n in numbers[:40]}
    assert unseat.compare(champion, labels, labels=labels).blocked_by == ("item_ids",)


def test_harm_from_respelt_ids_does_not_fail_a_slice():
    lists, labels = simulate_lists(shared=True)
    respelt = {
        query: [item.lstrip("0") for item in items[:5]] + items[5:]
        for query, items in lists.items()
    }
    queries = {"query_id": list(lists), "device": ["app", "web"] * 100}
    record = unseat.compare(lists, respelt, labels=labels, queries=queries)
    assert get_check(record, "slice_harm").status == "inconclusive"


def test_truncated_ids_of_mixed_lengths_are_detected():
    rng = np.random.default_rng(0)
    lists = {f"q{index}": rng.integers(1, 9_000_000, 10).tolist() for index in range(100)}
    labels = {query: items[::3] for query, items in lists.items()}
    truncated = {q: [*(item // 10 for item in items[:7]), *items[7:]] for q, items in lists.items()}
    assert unseat.compare(truncated, lists, labels=labels).blocked_by == ("item_ids",)


@pytest.mark.parametrize("respelt_count", [1, 4])
def test_stray_respelt_ids_do_not_block_a_clear_win(respelt_count):
    labels = {f"q{index}": [f"0{index}7"] for index in range(200)}
    champion = {query: ["x", item] for query, (item,) in labels.items()}
    champion |= {f"q{index}": ["x", f"{index}7"] for index in range(respelt_count)}
    record = unseat.compare(champion, labels, labels=labels)
    assert record.verdict == "better"
    assert get_statuses(record).get("item_ids") == {1: None, 4: "warn"}[respelt_count]


@pytest.mark.parametrize("champion_catalogue_size", [10, 999, 9_999, 99_999])
def test_integer_ids_that_match_by_chance_do_not_block(champion_catalogue_size):
    rng = np.random.default_rng(0)

    def draw_lists(size, count):
        return {q: (rng.choice(size, count, replace=False) + 1).tolist() for q in range(1, 600)}

    labels = draw_lists(99_999, 30)
    champion = draw_lists(champion_catalogue_size, 10) | {1: labels[1]}
    challenger = {query: items[:10] for query, items in labels.items()}
    assert unseat.compare(champion, challenger, labels=labels).verdict == "better"


def test_asymmetric_self_matches_require_option(cli):
    labels = {f"q{index}": ["hit"] for index in range(40)}
    champion = {query: [query, "hit", "x"] for query in labels}
    challenger = {query: ["x", "hit", "y"] for query in labels} | {
        query: ["hit", "x", "y"] for query in list(labels)[:30]
    }
    files = [
        write_file(f"{n}.json", json.dumps(v)) for n, v in enumerate((champion, challenger, labels))
    ]
    arguments = "compare", *files[:2], "--labels", files[2], "-m", "mrr", "--json"
    failed_run = cli(*arguments)
    assert (failed_run.code, "--self-matches" in failed_run.err) == (2, True)
    for choice, expected in (("keep", 30 / 40 / 2), ("drop", -10 / 40 / 2)):
        result = cli(*arguments, "--self-matches", choice).json["results"][0]
        assert result["gap"] == pytest.approx(expected)


def test_self_matches_in_both_models_need_no_option():
    runs = (
        {query: [query, *items] for query in make_labels(40)} for items in (["x", "hit"], ["hit"])
    )
    assert unseat.compare(*runs, labels=make_labels(40)).verdict == "better"


def write_ranked_run(name, items, header="", suffix=""):
    rows = [
        f"{q}\t{item}\t{rank}{suffix.format(9 - rank)}\n"
        for q in make_labels(30)
        for rank, item in enumerate(items, 1)
    ]
    return write_file(name, header + "".join(rows))


@pytest.mark.parametrize(
    "layout", [{}, {"suffix": "\t{}.5"}, {"header": "query_id\titem_id\trank\n"}]
)
def test_run_of_ranks_is_read_by_rank(layout):
    old = write_ranked_run("old.tsv", ["x", "hit"], **layout)
    new = write_ranked_run("new.tsv", ["hit", "x"], **layout)
    record = unseat.compare(old, new, labels=make_labels(30), metrics="mrr")
    assert (record.verdict, record.results[0].gap) == ("better", 0.5)


def test_three_columns_without_ranks_raise():
    run = write_file("run.tsv", "q0\tx\t7\nq0\thit\t3\n")
    with raises_input_error("query_id,item_id,rank"):
        unseat.compare(run, make_run([1]), labels=make_labels(1))


def test_incrementing_scores_block_verdict():
    header = "query_id\titem_id\tscore\n"
    runs = [
        write_ranked_run(f"{n}.tsv", i, header)
        for n, i in (("a", ["x", "hit"]), ("b", ["hit", "x"]))
    ]
    assert unseat.compare(*runs, labels=make_labels(30)).blocked_by == ("order",)
    assert unseat.compare(*runs, labels=make_labels(30), ascending=["a", "b"]).verdict == "better"


def test_incrementing_score_column_blocks_verdict():
    index = pl.int_range(pl.len()).over("query_id")
    rows = simulate_scored_table().sort("query_id", -pl.col("new"))
    assert unseat.compare("old", "new", data=rows.with_columns(old=index + 1)).blocked_by == (
        "order",
    )
    assert unseat.compare("old", "new", data=rows.with_columns(old=20 - index)).blocked_by == ()


@pytest.mark.parametrize(
    "score", [pl.col("new"), pl.col("new").rank("ordinal").over("query_id")], ids=["real", "rank"]
)
def test_run_as_labels_raises(score):
    rows = simulate_scored_table()
    runs, labels = (select_run(rows, "old"), select_run(rows, "new")), select_run(rows, score)
    with raises_input_error("--column label=score"):
        unseat.compare(*runs, labels=labels)
    assert unseat.compare(*runs, labels=labels, columns={"label": "score"}).verdict == "better"


def test_grades_named_score_are_labels():
    rows = simulate_scored_table()
    runs = select_run(rows, "old"), select_run(rows, "new")
    expected = unseat.compare(*runs, labels=select_labels(rows)).results
    assert unseat.compare(*runs, labels=select_run(rows, "label")).results == expected


def test_model_file_as_labels_raises():
    run = write_file(
        "new.json", json.dumps({query: {"a": 0.9, "b": 0.2} for query in make_labels(20)})
    )
    with raises_input_error("--labels"):
        unseat.compare(make_run([1] * 20), run, labels=run)


def test_conflicting_query_texts_raise():
    def compare_with_texts(*texts):
        queries = {"query_id": ["q0"] * len(texts), "query": texts}
        return unseat.compare(make_run([2]), make_run([1]), labels=make_labels(1), queries=queries)

    with raises_input_error("'q0'"):
        compare_with_texts("oak desk", None, "lamp")
    assert compare_with_texts("oak desk", None, "Oak  desk").largest_gains[0].query == "oak desk"


def test_item_text_may_vary_within_a_query():
    assert unseat.compare(
        "old", "new", data=simulate_scored_table().with_columns(text="item_id")
    ).results


@pytest.mark.parametrize("metric", ["auc", "log_loss"])
def test_reversed_champion_scores_block_any_verdict(metric):
    rng = np.random.default_rng(0)
    label = rng.random(1_000) < 0.3
    score = 1 / (1 + np.exp(1 - 2 * label - rng.normal(size=1_000)))
    options = {"task": "classification", "metrics": metric}
    rows = {"label": label, "reversed": 1 - score, "random": rng.random(1_000), "new": score}
    record = unseat.compare("reversed", "new", data=rows, **options)
    assert record.blocked_by == ("direction",)
    assert get_check(record, "direction").values["auc"] < 0.2
    assert unseat.compare("random", "new", data=rows, **options).verdict == "better"
    assert unseat.compare("new", "reversed", data=rows, **options).verdict == "worse"


@pytest.mark.parametrize(
    ("metric", "lower"),
    [
        ("nDCG@10", False),
        ("rmse", True),
        ("logloss", True),
        ("p95(latency_ms)", True),
        ("ctr", False),
    ],
)
def test_cost_infers_built_in_metric_direction(metric, lower):
    assert unseat.cost(make_costs(metric, 0), gap=0.1, low=0, high=1).lower_is_better == lower


@pytest.mark.parametrize("metric", ["refunds_per_order", "error_free_sessions"])
def test_cost_requires_custom_metric_direction(metric):
    costs, interval = make_costs(metric, 0), {"gap": 0.2, "low": 0.1, "high": 0.3}
    with raises_input_error("--lower or --higher"):
        unseat.cost(costs, **interval)
    assert unseat.cost(costs, **interval, lower=True).verdict == "worse"


@pytest.mark.parametrize("missing", [None, "zero"])
@pytest.mark.parametrize("is_sharded", [False, True])
def test_respelt_query_ids_block_any_verdict(missing, is_sharded, small_shards):
    if is_sharded:
        small_shards()
    labels = {f"{index:04}": ["a"] for index in range(100)}
    respelt = {query if int(query) % 3 else str(int(query)): ["a"] for query in labels}
    for models in ((respelt, labels), (labels, respelt)):
        assert "query_ids" in unseat.compare(*models, labels=labels, missing=missing).blocked_by
    unrelated = {query if int(query) % 3 else f"9{query}": ["a"] for query in labels}
    assert unseat.compare(unrelated, labels, labels=labels, missing="zero").verdict == "better"
    assert "query_ids" not in get_statuses(
        unseat.compare(respelt, labels, labels=labels, missing="drop")
    )


@pytest.mark.parametrize("is_one_table", [False, True])
def test_distance_scores_block_verdict(is_one_table):
    def compare_rows(rows, **options):
        if is_one_table:
            return unseat.compare("old", "new", data=rows, **options)
        runs = (select_run(rows, model) for model in ("old", "new"))
        return unseat.compare(*runs, labels=select_labels(rows), names=["old", "new"], **options)

    rows = simulate_scored_table(300)
    distances = rows.with_columns(old=10 - pl.col("new"), new="old")
    assert compare_rows(distances).blocked_by == ("direction",)
    assert compare_rows(distances, ascending="old").verdict == "worse"
    random_scores = np.random.default_rng(0).random(rows.height)
    assert compare_rows(rows.with_columns(old=random_scores)).verdict == "better"


def test_hard_predictions_block_win():
    rng = np.random.default_rng(0)
    label = rng.random(2_000) < 0.3
    scores = label + rng.normal(size=len(label))
    rows = {
        "label": label,
        "classes": 1 * (scores > 0.5),
        "scores": scores,
        "weak": scores + 2 * rng.normal(size=len(label)),
    }
    options = {"data": rows, "task": "classification"}
    assert unseat.compare("classes", "scores", **options).blocked_by == ("hard_predictions",)
    assert unseat.compare("scores", "classes", **options).verdict == "worse"
    assert unseat.compare("weak", "scores", **options).verdict == "better"


@pytest.mark.parametrize("missing", [None, "zero"])
def test_query_id_mismatch_error_quotes_both_ids(missing):
    with raises_input_error(r"missing: '1'; it has '01'"):
        unseat.compare({"01": ["a"]}, {"1": ["a"]}, labels={"1": {"a": 1}}, missing=missing)


def test_unmatched_item_ids_block_win():
    unmatched = {query: ["HIT"] for query in make_labels(20)}
    record = unseat.compare(unmatched, make_run([1] * 20, 1), labels=make_labels(20))
    assert record.verdict == get_check(record, "item_ids").status == "inconclusive"
    assert "'HIT', and the labels 'hit'" in record.results[0].reason


def test_unmatched_item_ids_block_loss():
    unmatched = {query: ["HIT"] for query in make_labels(20)}
    assert (
        unseat.compare(make_run([1] * 20), unmatched, labels=make_labels(20)).verdict
        == "inconclusive"
    )


def test_zero_hits_with_matching_ids_not_blocked():
    assert compare_ranks([11] * 20, [1] * 20).verdict == "better"


@pytest.mark.parametrize("score", [pl.col("rank") / 10, pl.lit(0)])
def test_scores_contradicting_ranks_block_verdict(score):
    rows = simulate_scored_table().with_columns(
        rank=pl.col("new").rank("ordinal", descending=True).over("query_id")
    )
    runs = rows.with_columns(score=score), rows.select("query_id", "item_id", score="old")
    record = unseat.compare(*runs, labels=rows)
    assert record.verdict == get_check(record, "order").status == "inconclusive"
    assert "--ascending 'champion'" in record.results[0].reason


def test_unmatched_item_ids_make_slice_harm_inconclusive():
    unmatched, queries = (
        {query: ["HIT"] for query in make_labels(20)},
        {"qid": list(make_labels(20)), "band": [1] * 20},
    )
    record = unseat.compare(
        make_run([1] * 20), unmatched, labels=make_labels(20), queries=queries, slices="band"
    )
    assert get_check(record, "slice_harm").status == "inconclusive"


def test_rank_column_requires_ascending():
    rows = simulate_scored_table().with_columns(new=pl.col("new").rank("ordinal").over("query_id"))
    rows = rows.with_columns(new_rank=20 - pl.col("new"))
    with raises_input_error("looks like a rank"):
        unseat.compare("new", "new_rank", data=rows)
    assert unseat.compare("new", "new_rank", data=rows, ascending="new_rank").results[0].ties == 40
