"""Load tests against real servers on loopback."""

import json
import math
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import urlopen
from uuid import uuid4

import numpy as np
import pytest

import unseat
from tests.support.errors import raises_input_error
from tests.support.paths import ROOT
from tests.support.samples import get_overall_result, get_statuses

pytestmark = [pytest.mark.slow, pytest.mark.realtime]

REQUESTS = [{"query": f"q{n}", "device": "mobile" if n % 4 == 0 else "web"} for n in range(5_000)]


@pytest.fixture(scope="module")
def host():
    command = [sys.executable, ROOT / "tests/support/loaded_services.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        server.kill()


@pytest.fixture
def make_url(host):
    """Return the URL of a separate service, configured by `options`."""
    return lambda name, **options: (
        f"{host}/{name}?{urlencode({'service_name': uuid4(), **options})}"
    )


def fetch_received_requests(url):
    host, _, query = url.rpartition("/")[0], *url.partition("?")[1:]
    with urlopen(f"{host}/requests?{query.partition('&')[0]}") as reply:
        return json.load(reply)


def run_shadow(champion, challenger, **options):
    defaults = {"requests": REQUESTS, "rate": 200, "seconds": 1, "warm_up": 0, "peak_rps": 100}
    return unseat.shadow(champion, challenger, **defaults | options)


@pytest.fixture
def ignore_lag(monkeypatch):
    """Disable the generator's lag threshold, which a busy machine would exceed."""
    monkeypatch.setattr("unseat.loadtest.measuring.LAG_MS", 1_000)


def test_latency_matches_mm1_queue(make_url):
    """The time in an M/M/1 queue is exponential, at the service rate less the arrival rate."""
    rate, service_rates = 200, (200 / 0.5, 200 / 0.8)
    result = run_shadow(
        *(make_url(n, service_rate=s) for n, s in zip("ab", service_rates, strict=True)), seconds=10
    )
    for pool, service_rate in zip(result.pools, service_rates, strict=True):
        p99, p50, *_ = pool.loads[0].figures
        for estimate, share in ((p99, 0.99), (p50, 0.5)):
            expected = -math.log(1 - share) / (service_rate - rate) * 1_000
            assert estimate.value == pytest.approx(
                expected + 2, rel=0.35, abs=3
            )  # 2 ms of overhead


def test_stall_raises_p99(make_url):
    result = run_shadow(make_url("old"), make_url("new", stalls_at=100), rate=100, seconds=3)
    assert get_overall_result(result, "latency_p99_ms").challenger > 900
    assert get_overall_result(result, "latency_p50_ms").challenger < 300
    assert result.pools[1].loads[0].figures[0].effective < 100  # the slow requests are one burst


def test_models_get_same_poisson_arrivals_sequentially(make_url):
    urls = make_url("old"), make_url("new", ms=100, items="cdef")
    result = run_shadow(*urls, seconds=2, warm_up=0.5, requests=REQUESTS[:100])
    old, new = map(fetch_received_requests, urls)
    assert len(old) == len(new) == 500  # independent of latency
    assert result.results[0].units == 400
    assert sorted(str(request[2]) for request in old) == sorted(str(request[2]) for request in new)
    assert old[-1][0] < new[0][0]
    gaps = np.diff([request[0] for request in new])
    assert gaps.std() / gaps.mean() == pytest.approx(1, abs=0.3)
    assert result.overlap == 2 / 4
    repeats = next(check for check in result.checks if check.name == "repeats")
    assert (repeats.values["requests"], repeats.values["rows"]) == (500, 100)


def test_timeouts_count_as_errors_and_latencies(make_url):
    result = run_shadow(
        make_url("old"), make_url("new", failure_period=10, failure_mode="hang"), timeout_ms=300
    )
    p99 = result.pools[1].loads[0].figures[0]
    assert (p99.value >= 300, p99.high, p99.requests) == (True, math.inf, 200)
    assert result.pools[1].loads[0].errors == {"time-out": 20}


@pytest.mark.parametrize("failure_mode", ["fail", "hang up"])
def test_error_rate_fails_without_retries(make_url, ignore_lag, failure_mode):
    failing_url = make_url("new", failure_period=20, failure_mode=failure_mode) + "&q={query}"
    result = run_shadow(make_url("old", ms=40), failing_url, rate=300)
    assert len(fetch_received_requests(failing_url)) == 300
    assert get_overall_result(result, "error_rate").challenger == 0.05
    assert (get_statuses(result)["errors"], result.status) == ("fail", "fail")
    assert get_overall_result(result, "latency_p50_ms").verdict == "inconclusive"


def test_empty_lists_fail(make_url, ignore_lag):
    result = run_shadow(make_url("old"), make_url("new", failure_period=4, failure_mode="nothing"))
    assert [pool.empty for pool in result.pools] == [0, 1 / 4]
    assert get_statuses(result)["empty_results"] == "fail"


def test_p99_unbounded_below_299_requests(make_url, ignore_lag):
    result = run_shadow(make_url("old"), make_url("new"), rate=298, budget_ms=5_000)
    assert result.to_dict()["results"][0]["high"] == "inf"
    assert (result.verdict, get_statuses(result)["latency_budget"]) == ("inconclusive",) * 2


def test_pass_requires_peak_load(make_url, ignore_lag):
    options = {"rate": 400, "budget_ms": 2_000, "percentile": 50, "peak_rps": 200}
    assert run_shadow(make_url("old"), make_url("new"), instances=2, **options).status == "pass"
    idle = run_shadow(make_url("old", ms=50), make_url("new"), instances=[1, 4], **options)
    assert idle.pools[1].loads[0].rps_per_instance == 100
    assert "pass" not in [get_statuses(idle)[name] for name in ("load", "latency_budget", "errors")]
    assert idle.verdict == "inconclusive"


def test_generator_lag_blocks_verdict(make_url):
    result = run_shadow(
        make_url("old"),
        make_url("new", ms=20),
        rate=200_000,
        seconds=0.2,
        budget_ms=5,
        timeout_ms=500,
    )
    assert get_statuses(result)["generator"] == "inconclusive"
    assert {result.verdict for result in result.results} == {"inconclusive"}
    assert get_statuses(result)["latency_budget"] == "inconclusive"


def test_open_requests_are_bounded(make_url, ignore_lag):
    stuck = make_url("new", failure_period=1, failure_mode="hang")
    result = run_shadow(make_url("old"), stuck, max_open=30, timeout_ms=1_200)
    assert (len(fetch_received_requests(stuck)), result.pools[1].loads[0].unsent) == (30, 170)
    assert (get_statuses(result)["generator"], result.status) == ("inconclusive", "fail")


@pytest.mark.parametrize(("uncached_ms", "is_pass"), [(600, False), (0, True)])
def test_cached_repeats_do_not_pass(make_url, ignore_lag, uncached_ms, is_pass):
    url = make_url("new", uncached_ms=uncached_ms) + "&q={query}"
    options = {"percentile": 50, "error_budget": 0.1, "budget_ms": 300, "warm_up": 0.5}
    result = run_shadow(make_url("old"), url, requests=REQUESTS[:40], **options)
    assert (get_statuses(result)["latency_budget"] == "pass") == is_pass
    assert get_statuses(result)["repeats"] == ("warn" if is_pass else "inconclusive")


@pytest.mark.skipif(sys.platform == "win32", reason="needs RLIMIT_NOFILE")
@pytest.mark.parametrize("file_limit", [64, 512])
def test_file_descriptor_limit_is_not_model_error(make_url, file_limit):
    Path("requests.csv").write_text("query\n" + "".join(f"q{n}\n" for n in range(150)))
    options = [
        "--requests",
        "requests.csv",
        "--rate",
        "150",
        "--seconds",
        "1",
        "--warm-up",
        "0",
        "--json",
    ]
    command = [sys.executable, "-m", "unseat", "shadow", make_url("old"), make_url("new", ms=1_500)]
    limited = ["sh", "-c", f'ulimit -n {file_limit} && exec "$@"', "sh", *command, *options]
    record = json.loads(subprocess.run(limited, capture_output=True, timeout=60).stdout)
    load = record["pools"][1]["loads"][0]
    generator = next(check for check in record["checks"] if check["name"] == "generator")
    assert load["errors"] == {}
    assert (load["unsent"] > 0) == bool(generator["values"]["resource_limit"]) == (file_limit == 64)
    assert file_limit == 512 or generator["status"] == "inconclusive"


def test_steps_bracket_capacity(make_url, ignore_lag):
    options = {"rate": 60, "step_to": 960, "steps": 2, "percentile": 50, "error_budget": 0.1}
    result = run_shadow(
        make_url("old"), make_url("new", service_rate=110), budget_ms=200, **options
    )
    assert [(p.held_rps, p.failed_rps) for p in result.pools] == [(960, None), (60, 240)]
    assert "holds 60 a second, and fails at 240" in repr(result).replace("\n", " ")


def test_secret_header_redacted_and_query_escaped(make_url, cli, monkeypatch):
    monkeypatch.setenv("TOKEN", "Bearer s3cret")
    Path("requests.csv").write_text("Query\na&service_name=b /#?%+é\n", "utf-8")
    urls = [
        make_url(name, failure_period=2, failure_mode="echo") + "&q={query}"
        for name in ("old", "new")
    ]
    common = "shadow", *urls, "--requests", "requests.csv", "--rate", 50, "--seconds", 0.2
    output = cli(*common, "--warm-up", 0, "--header-env", "Authorization=TOKEN", "--json")
    assert {tuple(request[1:]) for request in fetch_received_requests(urls[1])} == {
        ("a&service_name=b /#?%+é", None, "Bearer s3cret")
    }
    assert output.json["pools"][1]["loads"][0]["errors"] == {"no list in the reply": 5}
    invalid_runs = [
        cli(*common, "--header-env", invalid) for invalid in ("Authorization=s3cret", "s3cret")
    ]
    invalid_runs.append(cli(*common, "--header-env", "Authorization: Bearer s3cret=="))
    invalid_runs.append(cli("shadow", "me:s3cret@127.0.0.1", *common[2:]))
    assert {invalid.code for invalid in invalid_runs} == {2}
    assert not any("s3cret" in run.out + run.err for run in (output, *invalid_runs))


def test_function_open_loop_by_slice(ignore_lag):
    def old(query):
        return [query]

    def new(query, device, limit):
        time.sleep(0.2 if device == "mobile" else 0)
        return [query] * limit if query[-1] != "1" else 1 / 0

    result = run_shadow(old, new, slices="device", percentile=50, budget_ms=100)
    assert get_statuses(result)["latency_budget"] == "pass"
    assert get_statuses(result)["slice_budget"] == "fail"
    assert list(result.pools[1].loads[0].errors) == ["ZeroDivisionError"]
    assert result.overlap == 1


def test_unfinished_champion_calls_block_verdict(ignore_lag):
    release = threading.Event()
    result = run_shadow(lambda query: release.wait(), lambda query: [], seconds=0.1, timeout_ms=100)
    release.set()
    assert get_statuses(result)["generator"] == "inconclusive"


@pytest.mark.parametrize("model", ["stuck.py:stuck", "a service"])
def test_sigint_exits_cleanly(make_url, model):
    Path("requests.csv").write_text("query\na\n")
    Path("stuck.py").write_text(
        "import time\ndef stuck(query): open('called', 'w').close(); time.sleep(600)"
    )
    url = make_url("new", failure_period=1, failure_mode="hang")
    models = [model if ".py" in model else url, make_url("other")]
    options = "--requests", "requests.csv", "--rate", "50", "--seconds", "600"
    command = [sys.executable, "-m", "unseat", "shadow", *models, *options]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, preexec_fn=restore_sigint
    ) as run:
        while not (Path("called").exists() or fetch_received_requests(url) or run.poll()):
            time.sleep(0.05)
        run.send_signal(signal.SIGINT)
        assert (run.communicate(timeout=8)[1].strip(), run.returncode) == ("", 130)


def restore_sigint():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a background job inherits SIG_IGN


def test_csv_requests_trimmed_except_prefix():
    received = set()

    def model(prefix, user_id):
        received.add((prefix, user_id))
        return ["a"]

    options = {"requests": "r.csv", "rate": 50, "seconds": 0.2, "warm_up": 0, "names": ["a", "b"]}
    Path("r.csv").write_text("prefix, user_id\nred , 007\n   \n")
    unseat.shadow(model, model, **options)
    assert received == {("red ", "007")}
    Path("r.csv").write_text("prefix,user_id\n")
    with raises_input_error("has no rows"):
        unseat.shadow(model, model, **options)


def test_jsonl_requests_posted_verbatim(make_url):
    records = [{"query": "a", "k": 3, "filter": {"x": 1}}, {"k": 2.5, "filter": {"y": "1"}}]
    Path("r.jsonl").write_text("\n\n".join(map(json.dumps, records)))
    run_shadow(url := make_url("old"), make_url("new"), requests="r.jsonl", rate=50, seconds=0.2)
    assert {json.dumps(request[2]) for request in fetch_received_requests(url)} == set(
        map(json.dumps, records)
    )


def test_csv_template_columns_and_numeric_limit(make_url):
    Path("r.csv").write_text("q,limit\na,3\nb,\n")
    received, url = set(), make_url("old") + "&q={q}"
    run_shadow(url, lambda limit: [received.add(limit)], requests="r.csv", rate=50, seconds=0.2)
    assert (received, {request[1] for request in fetch_received_requests(url)}) == (
        {3, 10},
        {"a", "b"},
    )
