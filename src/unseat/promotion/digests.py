"""Content digests of the files and S3 objects that the ledger refers to."""

import os
from hashlib import file_digest
from pathlib import Path

from unseat.errors import InputError
from unseat.options import StrPath
from unseat.promotion.events import DigestComputed
from unseat.promotion.state import GateState, compute_json_hash
from unseat.tables import remote
from unseat.tables.files import list_local_files, translate_read_errors
from unseat.tables.locations import Selector
from unseat.tables.sql import is_query_file


def compute_path_digest(path: StrPath) -> str:
    """Hash a file, directory or glob. S3 objects are hashed by ETag, with no download."""
    if remote.is_remote(path):
        return compute_json_hash(list(remote.list_object_etags(str(path)).values()))
    with translate_read_errors(str(path)):
        hashes = []
        for file in list_local_files(str(path)):
            with file.open("rb") as stream:
                hashes.append(file_digest(stream, "sha256").hexdigest())
    return compute_json_hash(hashes)


def require_fixed_content(path: StrPath) -> StrPath:
    """Return `path`, or raise `InputError` for a query, whose text does not identify its rows."""
    if is_query_file(path):
        raise InputError(
            f"{path} is a query, and the gate identifies this input by its content. "
            "Export the rows to a file."
        )
    return path


def resolve_model_digest(state: GateState, path: StrPath) -> str:
    """Return the digest that identifies the bytes of a model or artifact, however uploaded.

    S3 objects are downloaded once for each set of ETags, and a `digest` event caches the result.
    Release 0.1.0 identified them by ETag, so bytes that it registered keep that digest.
    """
    if not remote.is_remote(path):
        return compute_path_digest(path)
    etags = remote.list_object_etags(str(path))
    etag_digest = compute_json_hash(list(etags.values()))
    if cached := state.find_last_event(DigestComputed, etags=etag_digest):
        return cached.digest
    hashes = [remote.hash_object(url, etag) for url, etag in etags.items()]
    content_digest = compute_json_hash([object_hash.sha256 for object_hash in hashes])
    single_part_digest = compute_json_hash([f'"{object_hash.md5}"' for object_hash in hashes])
    stored_digests = {
        digest for model in state.list_models() for digest in (model.content, model.artifact_digest)
    }
    same_content_event = state.find_last_event(DigestComputed, content=content_digest)
    candidates = (
        etag_digest,
        same_content_event.digest if same_content_event else None,
        single_part_digest,
    )
    resolved = next((d for d in candidates if d and d in stored_digests), content_digest)
    state.add(DigestComputed(etags=etag_digest, content=content_digest, digest=resolved))
    return resolved


def check_local_access(path: str) -> None:
    """Raise if a directory on or under `path` is unreadable, which makes its files look deleted."""

    def raise_if_denied(error: OSError) -> None:
        if isinstance(error, PermissionError):
            raise InputError(
                f"{error.filename} cannot be read: {error.strerror}. Check its permissions."
            ) from None

    is_glob = any(character in path for character in "*?[") and not Path(path).exists()
    for _ in os.walk(Selector.parse_glob(path).root if is_glob else path, onerror=raise_if_denied):
        pass
