"""Agreement with published figures on public TREC runs."""

import csv

import pytest
from calibration import paired
from pytest import approx

import unseat

FOUR_DECIMALS = 0.00005001


def build_trec_names(rel):
    names = {
        f"map(rel={rel})": "map",
        f"mrr(rel={rel})": "recip_rank",
        "ndcg": "ndcg",
        "rbp": "rbp",
    }
    names |= {f"rprec(rel={rel})": "Rprec", f"bpref(rel={rel})": "bpref"}
    for k in (5, 10, 15, 20, 30, 100, 200, 500, 1000):
        names |= {f"ndcg@{k}": f"ndcg_cut_{k}", f"map(rel={rel})@{k}": f"map_cut_{k}"}
        names |= {f"precision(rel={rel})@{k}": f"P_{k}", f"recall(rel={rel})@{k}": f"recall_{k}"}
    return names | {f"success(rel={rel})@{k}": f"success_{k}" for k in (1, 5, 10)}


@pytest.mark.parametrize(
    ("labels", "run", "output", "rel"),
    [
        ("qrels.test", "results.test", "out.test.aq", 1),
        ("qrels.test.with-comments", "results.test", "out.test.aq", 1),
        ("qrels.test", "results.trunc", "out.test.aqc", 1),
        ("qrels.rel_level", "results.test", "out.test.aql", 2),
    ],
)
def test_trec_eval_per_query(public_data_directory, labels, run, output, rel):
    directory, names = public_data_directory / "trec-eval", build_trec_names(rel)
    lines = map(str.split, (directory / output).read_text().splitlines())
    expected = {(measure, query): value for measure, query, value in lines}
    record = unseat.compare(
        directory / run, directory / run, labels=directory / labels, metrics=list(names)
    )
    rows = record.per_query().select("metric", "query_id", "champion").rows()
    assert len(rows) == 3 * len(names)
    for metric, query, value in rows + [(r.metric, "all", r.champion) for r in record.results]:
        expected_value = float(expected[names[metric], query])
        assert value == approx(expected_value, abs=FOUR_DECIMALS), (metric, query)


@pytest.mark.slow
def test_published_dl19_scores(public_data_directory):
    directory = public_data_directory / "trec-dl19"
    published = list(csv.DictReader((directory / "published.csv").read_text().splitlines()))
    assert published
    for row in published:
        run = directory / "runs" / f"{row['run']}.run"
        (result,) = unseat.compare(
            run, run, labels=directory / "qrels.txt", metrics=row["metric"]
        ).results
        assert result.champion == approx(float(row["published"]), abs=FOUR_DECIMALS), row


@pytest.mark.parametrize(
    ("first_stage", "verdict", "gap", "t_interval"),
    [
        ("bm25", "better", 0.1623, (0.1097, 0.2149)),
        ("spladepp", "inconclusive", 0.0151, (-0.0262, 0.0564)),
    ],
)
def test_rankvicuna(public_data_directory, cli, first_stage, verdict, gap, t_interval):
    directory, reranked = public_data_directory / "trec-dl19", f"{first_stage}+rankvicuna-top100"
    runs = (directory / "runs" / f"{name}.run" for name in (first_stage, reranked))
    (result,) = cli("compare", *runs, "--labels", directory / "qrels.txt", "--json").json["results"]
    assert (result["model"], result["units"], result["verdict"]) == (reranked, 43, verdict)
    assert result["gap"] == approx(gap, abs=FOUR_DECIMALS)
    assert round(result["low"], 4) <= t_interval[0]
    assert round(result["high"], 4) >= t_interval[1]


@pytest.mark.parametrize("metric", paired.TREC_METRICS)
@pytest.mark.slow
def test_false_wins_and_power(public_data_directory, metric):
    false_win_rate, power = paired.measure_trec_rates(
        public_data_directory / "trec-score-matrices", [metric], None, 6_000
    )
    assert false_win_rate[0] <= 0.03
    assert power[0] >= 0.6
