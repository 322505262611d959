"""Objects on S3-compatible storage. boto3 alone resolves the endpoint, region and credentials."""

import hashlib
import os
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

from unseat.errors import InputError, NoDataError, import_extra
from unseat.redaction import has_url_credentials
from unseat.tables.locations import Selector
from unseat.tables.table_formats import DataFile, list_content_paths, resolve_data_files

SCHEME = "s3://"
SESSION_TTL_SECONDS = 300  # after which changes to the AWS configuration files take effect
_SESSION_LOCK = Lock()  # boto3 clients are thread-safe, and sessions are not


def is_remote(source: object) -> bool:
    """Return whether `source` is an S3 URL."""
    return isinstance(source, str) and source.startswith(SCHEME)


def list_data_files(source: str) -> list[DataFile]:
    """Return the objects that a key, prefix or glob selects, sorted by URL."""
    return _list_selection(source)[0]


def list_object_etags(source: str) -> dict[str, str]:
    """Return the ETag of each object that determines the content of `source`, by URL."""
    files, etags = _list_selection(source)
    return {url: etags.get(url) or _get_etag(url) for url in list_content_paths(files)}


def _list_selection(source: str) -> tuple[list[DataFile], dict[str, str]]:
    bucket, pattern = _split_url(source.rstrip("/"))
    prefix = re.split(r"[*?[]", pattern)[0]
    with _connect(source) as client:
        pages = client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        etags = {
            f"{SCHEME}{bucket}/{entry['Key']}": entry["ETag"]
            for page in pages
            for entry in page.get("Contents", ())
            if not entry["Key"].endswith("/")
        }
    url = f"{SCHEME}{bucket}/{pattern}"
    is_directory = prefix == pattern and url not in etags
    selector = Selector(url.rstrip("/") + "/") if is_directory else Selector.parse_glob(url)
    names_by_directory = defaultdict(list)
    for directory, _, name in (listed_url.rpartition("/") for listed_url in etags):
        names_by_directory[f"{directory}/"].append(name)

    def list_directory(directory: str) -> Iterable[str]:
        is_listed = directory.startswith(f"{SCHEME}{bucket}/{prefix}")
        return names_by_directory[directory] if is_listed else _list_directory(directory)

    paths = (key.removeprefix(selector.root) for key in etags if key.startswith(selector.root))
    files = resolve_data_files(
        selector,
        selector.root,
        filter(selector.matches_path, paths),
        list_directory,
        lambda file_url: read_object(file_url) or b"",
        lambda: get_storage_options(source) | get_credentials()[0],
    )
    if not files:
        raise NoDataError(f"{source!r} names no object. Check the path.")
    return sorted(files, key=lambda file: file.path), etags


def _list_directory(url: str) -> Iterator[str]:
    bucket, prefix = _split_url(url)
    with _connect(url) as client:
        paginator = client.get_paginator("list_objects_v2")
        try:
            for page in paginator.paginate(Bucket=bucket, Prefix=prefix, Delimiter="/"):
                yield from (entry["Key"].removeprefix(prefix) for entry in page.get("Contents", ()))
        except client.exceptions.ClientError as error:
            # A policy may grant access to the input's prefix and not to its parents.
            if error.response["Error"]["Code"] != "AccessDenied":
                raise


def _get_etag(url: str) -> str:
    bucket, key = _split_url(url)
    with _connect(url) as client:
        return str(client.head_object(Bucket=bucket, Key=key)["ETag"])


def get_storage_options(url: str) -> dict[str, str]:
    """Return boto3's endpoint and region for the bucket of `url`, for Polars and deltalake."""
    bucket, key = _split_url(url)
    with _connect(url) as client:
        response = client.list_objects_v2(Bucket=bucket, Prefix=key, MaxKeys=1)
    # boto3 follows a redirect to the bucket's region, and the other libraries do not.
    headers = response["ResponseMetadata"]["HTTPHeaders"]
    region = headers.get("x-amz-bucket-region") or client.meta.region_name
    with _connect(url, region) as client:
        endpoint = client.meta.endpoint_url
    is_virtual = (client.meta.config.s3 or {}).get("addressing_style") == "virtual"
    return {
        "aws_endpoint_url": endpoint.replace("://", f"://{bucket}.", 1) if is_virtual else endpoint,
        "aws_region": region,
        "aws_allow_http": str(endpoint.startswith("http://")).lower(),
        "aws_virtual_hosted_style_request": str(is_virtual).lower(),
    }


def get_credentials() -> tuple[dict[str, str], int]:
    """Return boto3's credentials and their expiry time, as a Polars credential provider does."""
    with _SESSION_LOCK:
        credentials = _get_session().get_credentials()
    if credentials is None:
        raise InputError("No AWS credentials were found. Set AWS_PROFILE or AWS_ACCESS_KEY_ID.")
    frozen = credentials.get_frozen_credentials()
    values = {"aws_access_key_id": frozen.access_key, "aws_secret_access_key": frozen.secret_key}
    if frozen.token:
        values["aws_session_token"] = frozen.token
    return values, int(time.time()) + SESSION_TTL_SECONDS


class ObjectHashes(NamedTuple):
    """Hex digests of an object's bytes. The MD5 is the ETag of a plain single-part upload."""

    sha256: str
    md5: str


def hash_object(url: str, etag: str) -> ObjectHashes:
    """Stream and hash an object. Raise if it no longer has `etag`."""
    bucket, key = _split_url(url)
    sha256, md5 = hashlib.sha256(), hashlib.md5(usedforsecurity=False)
    with _connect(url) as client:
        body = client.get_object(Bucket=bucket, Key=key, IfMatch=etag)["Body"]
        for chunk in body.iter_chunks(1 << 20):
            sha256.update(chunk)
            md5.update(chunk)
    return ObjectHashes(sha256.hexdigest(), md5.hexdigest())


def download_object(url: str, path: Path) -> None:
    """Copy an object to a file."""
    with _connect(url) as client:
        client.download_file(*_split_url(url), str(path))


def read_object(url: str) -> bytes | None:
    """Return an object, or None if there is none."""
    bucket, key = _split_url(url)
    with _connect(url) as client:
        try:
            return bytes(client.get_object(Bucket=bucket, Key=key)["Body"].read())
        except client.exceptions.NoSuchKey:
            return None


def write_object(url: str, content: bytes) -> None:
    """Store an object atomically."""
    bucket, key = _split_url(url)
    with _connect(url) as client:
        client.put_object(Bucket=bucket, Key=key, Body=content)


def delete_objects(prefix: str) -> None:
    """Delete the objects whose URLs start with `prefix`."""
    bucket, start = _split_url(prefix)
    with _connect(prefix) as client:
        for page in client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=start):
            for entry in page.get("Contents", ()):
                client.delete_object(Bucket=bucket, Key=entry["Key"])


def _split_url(url: str) -> tuple[str, str]:
    bucket, _, key = url.removeprefix(SCHEME).partition("/")
    if "@" in bucket or has_url_credentials(url):
        raise InputError("An s3:// path takes no password. Put it in AWS_SECRET_ACCESS_KEY.")
    return bucket, key


def _get_session() -> Any:
    environment = frozenset(item for item in os.environ.items() if item[0].startswith("AWS_"))
    return _create_session(environment, time.monotonic() // SESSION_TTL_SECONDS)


@lru_cache(maxsize=1)
def _create_session(*cache_key: object) -> Any:
    return import_extra("boto3", "s3").Session()


@lru_cache(maxsize=8)
def _create_client(session: Any, region: str | None) -> Any:
    return session.client("s3", region_name=region)


@contextmanager
def _connect(url: str, region: str | None = None) -> Iterator[Any]:
    boto3, errors = import_extra("boto3", "s3"), import_extra("botocore.exceptions", "s3")
    try:
        with _SESSION_LOCK:
            client = _create_client(_get_session(), region)
        yield client
    except (errors.BotoCoreError, errors.ClientError, boto3.exceptions.Boto3Error) as error:
        raise InputError(
            f"{url} cannot be reached: {error}. Check the path, the credentials and "
            "AWS_ENDPOINT_URL."
        ) from None
