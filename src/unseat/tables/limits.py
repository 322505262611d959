"""Limits that reject decompression bombs and deeply nested JSON before a parser loads them."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from unseat.errors import InputError
from unseat.tables import text

MAX_COMPRESSION_RATIO = 100
RATIO_EXEMPT_BYTES = 64 << 20
MAX_JSON_DEPTH = 64
MAX_JSON_DOCUMENT_BYTES = 1 << 30
NON_STRUCTURAL_BYTES = bytes(set(range(256)) - set(b'"[]{}'))


def check_decompressed_size(path: Path, byte_count: int) -> None:
    """Raise if `byte_count` exceeds the limit for the content of the compressed file `path`."""
    if byte_count > max(RATIO_EXEMPT_BYTES, MAX_COMPRESSION_RATIO * path.stat().st_size):
        raise InputError(
            f"{path} decompresses to over {RATIO_EXEMPT_BYTES >> 20} MB and over "
            f"{MAX_COMPRESSION_RATIO} times its size, which is the limit. Check it for repeated "
            "content. If it is valid, decompress it first, or save it as Parquet."
        )


def read_decompressed_blocks(path: Path, stream: IO[bytes]) -> Iterator[bytes]:
    """Yield the blocks of `stream`, which decompresses `path`, up to the size limit."""
    byte_count = 0
    for block in iter(partial(stream.read, 1 << 20), b""):
        byte_count += len(block)
        check_decompressed_size(path, byte_count)
        yield block


def check_compression_ratio(path: Path) -> None:
    """Decompress a gzip or Zstandard file, to check its size. Other files are not read."""
    if path.suffix.lower() in text.DECOMPRESSORS:
        with text.open_bytes(path) as stream:
            for _ in read_decompressed_blocks(path, stream):
                pass


def check_json_document(path: Path) -> None:
    """Raise if a file that will be parsed as one JSON value is too large or too deeply nested."""

    def read_blocks() -> Iterator[bytes]:
        with text.open_bytes(path) as stream:
            yield from iter(partial(stream.read, text.BLOCK_BYTES), b"")
            if stream.tell() > MAX_JSON_DOCUMENT_BYTES:
                raise InputError(
                    f"{path} has over {MAX_JSON_DOCUMENT_BYTES >> 20:,} MB of JSON, which is the "
                    "limit. Write one record per line, in a file whose name ends in .jsonl."
                )

    check_json_depth(path, read_blocks())


def check_json_depth(path: Path, blocks: Iterable[bytes]) -> None:
    """Raise if the brackets outside strings nest deeper than MAX_JSON_DEPTH."""
    depth, is_in_string, pending_escape = 0, False, b""
    for block in blocks:
        unescaped = (pending_escape + block).replace(b"\\\\", b"").replace(b'\\"', b"")
        pending_escape = b"\\" if unescaped.endswith(b"\\") else b""
        tokens = np.frombuffer(unescaped.translate(None, NON_STRUCTURAL_BYTES), np.uint8)
        is_quote = tokens == ord('"')
        is_quoted = np.logical_xor.accumulate(is_quote) ^ is_in_string
        is_in_string = bool(is_quoted[-1]) if len(tokens) else is_in_string
        brackets = tokens[~(is_quote | is_quoted)]
        steps = np.where((brackets == ord("[")) | (brackets == ord("{")), 1, -1)
        if depth + steps.cumsum().max(initial=0) > MAX_JSON_DEPTH:
            raise InputError(
                f"{path} has JSON nested over {MAX_JSON_DEPTH} levels deep, which is the limit. "
                "Flatten its records."
            )
        depth += int(steps.sum())
