"""A single OpenSearch node on loopback, from the conda prefix in OPENSEARCH_PREFIX."""

import json
import os
import runpy
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from urllib.request import Request, urlopen

from tests.support.paths import ROOT

STARTUP_TIMEOUT_SECONDS = 300
REQUEST_TIMEOUT_SECONDS = 120
SETTINGS = {
    "discovery.type": "single-node",
    "network.host": "127.0.0.1",
    # The kernel assigns both ports, and the node writes them to its log directory.
    "http.port": 0,
    "transport.port": 0,
    "node.portsfile": True,
    "cluster.routing.allocation.disk.threshold_enabled": False,
    # Search timeouts use the system clock, instead of one that is cached for 200 ms.
    "thread_pool.estimated_time_interval": "0ms",
}
EXAMPLE_DIRECTORY = ROOT / "examples" / "opensearch"
EXAMPLE_URL = "http://localhost:9200"
INDEX_SCRIPT = SimpleNamespace(runpy.run_path(EXAMPLE_DIRECTORY / "index.py"))


@dataclass(frozen=True)
class OpenSearchNode:
    url: str

    def send_request(self, path, body=None, method=None):
        """Return the parsed response. `method` defaults to GET, or to POST if there is a `body`."""
        data = None if body is None else json.dumps(body).encode()
        request = Request(
            self.url + path, data, {"Content-Type": "application/json"}, method=method
        )
        with urlopen(request, timeout=REQUEST_TIMEOUT_SECONDS) as response:
            return json.load(response)

    def copy_example(self, directory):
        """Copy the example's model files and policy to `directory`, with this node's URL."""
        for path in EXAMPLE_DIRECTORY.glob("*.toml"):
            Path(directory, path.name).write_text(path.read_text().replace(EXAMPLE_URL, self.url))


def write_config(default_directory, directory):
    config_directory = shutil.copytree(default_directory, directory / "config")
    paths = {f"path.{name}": str(directory / name) for name in ("data", "logs")}
    (config_directory / "opensearch.yml").write_text(json.dumps(SETTINGS | paths))
    # The default JVM options write a GC log and crash dumps into the read-only installation.
    options_path = config_directory / "jvm.options"
    options = options_path.read_text().replace("=logs/", f"={directory}/")
    options_path.write_text(options.replace("HeapDumpPath=data", f"HeapDumpPath={directory}"))


def wait_for_address(process, directory):
    """Return the node's HTTP `host:port` once it is listening."""
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    ports_path = directory / "logs" / "http.ports"
    while not ports_path.exists():
        if process.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(
                f"OpenSearch did not start (exit code {process.returncode}, timeout "
                f"{STARTUP_TIMEOUT_SECONDS} s):\n{(directory / 'output.log').read_text()[-4_000:]}"
            )
        time.sleep(0.1)
    return ports_path.read_text().split()[0]


@contextmanager
def start_opensearch(*jvm_options):
    """Yield an empty `OpenSearchNode`. On exit, kill it and delete its data."""
    prefix = Path(os.environ.get("OPENSEARCH_PREFIX", "")).absolute()
    home = prefix / "libexec" / "opensearch"
    if not (home / "plugins").is_dir():
        raise RuntimeError(
            f"OPENSEARCH_PREFIX={os.environ.get('OPENSEARCH_PREFIX', '')} has no OpenSearch. "
            "Run `make test-services`, or `.ci/install-opensearch PREFIX` and set the variable."
        )
    user = "nobody" if os.geteuid() == 0 else None  # OpenSearch does not run as root
    with tempfile.TemporaryDirectory(prefix="opensearch-") as directory_name:
        directory = Path(directory_name)
        write_config(home / "config", directory)
        for path in (directory, *directory.rglob("*")):
            shutil.chown(path, user or os.geteuid())
        environment = {
            "PATH": os.defpath,
            "OPENSEARCH_JAVA_HOME": prefix / "lib" / "jvm",
            "OPENSEARCH_JAVA_OPTS": " ".join(["-Xms512m", "-Xmx512m", *jvm_options]),
            "OPENSEARCH_PATH_CONF": directory / "config",
            "OPENSEARCH_TMPDIR": directory,
        }
        # The launcher execs the JVM, which stays in this process group and so receives Ctrl-C.
        with (
            (directory / "output.log").open("w") as output,
            subprocess.Popen(
                [home / "bin" / "opensearch"],
                cwd=directory,
                env=environment,
                user=user,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            ) as process,
        ):
            try:
                node = OpenSearchNode(f"http://{wait_for_address(process, directory)}")
                node.send_request("/_cluster/health?wait_for_status=green&timeout=100s")
                yield node
            finally:
                process.kill()
