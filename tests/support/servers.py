"""Real servers on loopback, as fixtures. One that cannot be started fails its tests."""

import os
from uuid import uuid4

import boto3
import pytest
from moto.server import ThreadedMotoServer

from tests.support.postgres_server import PASSWORD, run_postgres


@pytest.fixture(scope="session")
def postgres():
    with run_postgres() as url:
        yield url


@pytest.fixture(scope="session")
def s3_server():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def bucket(s3_server, monkeypatch):
    """Point every AWS client at that server alone, and return a new bucket on it."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    settings = {
        "ENDPOINT_URL": s3_server,
        "ACCESS_KEY_ID": "test",
        "SECRET_ACCESS_KEY": PASSWORD,
        "DEFAULT_REGION": "us-east-1",
        "EC2_METADATA_DISABLED": "true",
        "CONFIG_FILE": os.devnull,
        "SHARED_CREDENTIALS_FILE": os.devnull,
    }
    for name, value in settings.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    return boto3.Session().resource("s3").create_bucket(Bucket=uuid4().hex)
