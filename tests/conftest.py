import json
import os
from dataclasses import dataclass

import pytest
from hypothesis import HealthCheck, settings

from tests.support.paths import ROOT
from unseat.cli import run

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def public_data_directory():
    """The directory of public data sets, which is kept outside the project."""
    directory = ROOT.parent / "shared" / "data"
    if not directory.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return directory


@pytest.fixture(autouse=True)
def _use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    proxy_variables = [name for name in os.environ if name.lower().endswith("_proxy")]
    for name in ("COLUMNS", "UNSEAT_WORKSPACE", "UNSEAT_STORE", *proxy_variables):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def small_batches(monkeypatch):
    """Lower the batch sizes, so that small inputs take the code paths of large ones."""
    for module in ("part", "frames", "batches"):
        monkeypatch.setattr(f"unseat.tables.{module}.CHUNK_ROWS", 64)
    monkeypatch.setattr("unseat.abtest.counting.MAX_BUFFERED_KEY_BYTES", 500)
    monkeypatch.setattr("unseat.tables.text.BLOCK_BYTES", 700)
    monkeypatch.setattr("unseat.comparison.ranking.ranks.SORT_BLOCK_ROWS", 16)


@pytest.fixture
def small_shards(small_batches, monkeypatch):
    """Return a function that lowers the in-memory limits, so that small inputs are sharded."""

    def enable_sharding(kilobytes=4):
        monkeypatch.setattr("unseat.execution.embedded.MAX_IN_MEMORY_BYTES", kilobytes << 10)
        monkeypatch.setattr("unseat.execution.embedded.PARTITION_COUNT", 8)
        monkeypatch.setattr("unseat.execution.partitions.SHARD_BYTES", kilobytes << 10)
        monkeypatch.setattr("unseat.comparison.ranking.inputs.SHARD_VALUES", 300)
        monkeypatch.setattr("unseat.abtest.counting.MAX_USERS_IN_MEMORY", 25)
        monkeypatch.setattr("unseat.stats.order.PROBE_COUNT", 4)

    return enable_sharding


@dataclass
class CliResult:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def cli(capsys):
    def invoke(*arguments):
        code = run([str(argument) for argument in arguments])
        return CliResult(code, *capsys.readouterr())

    return invoke
