"""A Spark cluster on loopback."""

import socket
import sys
from pathlib import Path

import pyspark
import pytest
from pyspark.sql import SparkSession

IGNORE_SPARK_WARNINGS = pytest.mark.filterwarnings(
    "ignore::pytest.PytestUnraisableExceptionWarning", "ignore:::pyspark", "ignore::ResourceWarning"
)


@pytest.fixture(scope="module")
def spark(tmp_path_factory):
    directory = tmp_path_factory.mktemp("spark")
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        port = probe_socket.getsockname()[1]
    home = directory / "home"  # its workers write into SPARK_HOME
    home.mkdir()
    for name in ("bin", "jars", "python"):
        (home / name).symlink_to(Path(pyspark.__file__).with_name(name))
    settings = {
        "master": "local-cluster[2,1,2048]",
        "driver.host": "127.0.0.1",
        "driver.bindAddress": "127.0.0.1",
        "ui.enabled": "false",
        "ui.showConsoleProgress": "false",
        "log.level": "ERROR",
        "plugins": "org.apache.spark.sql.connect.SparkConnectPlugin",
        "connect.grpc.binding.address": "127.0.0.1",
        "connect.grpc.binding.port": port,
        "sql.execution.arrow.maxRecordsPerBatch": 37,  # so that batches end within queries
        "sql.shuffle.partitions": 2,
        "sql.session.timeZone": "Asia/Tokyo",
        "sql.warehouse.dir": directory,
        "local.dir": directory,
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory)
        for name in ("SPARK_REMOTE", "MASTER", "SPARK_CONF_DIR", "PYSPARK_SUBMIT_ARGS"):
            patch.delenv(name, raising=False)
        patch.setenv("SPARK_HOME", str(home))
        patch.setenv("SPARK_SCALA_VERSION", "2.13")
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("SPARK_LOCAL_HOSTNAME", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        options = {f"spark.{name}": value for name, value in settings.items()}
        session = SparkSession.builder.config(map=options).getOrCreate()
    yield session
    session.stop()
