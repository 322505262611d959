"""Conversion of standard input, archives and other encodings to a file that a reader can parse."""

import codecs
import logging
import shutil
import zipfile
from collections.abc import Iterable, Iterator
from functools import cache, partial
from pathlib import Path, PurePosixPath
from typing import TextIO

from unseat.errors import InputError, quote_value, quote_values
from unseat.tables import limits, text
from unseat.tables.temporary_files import create_temporary_copy

STDIN = "-"
STDIN_NAME = "standard input"
MAGIC_SUFFIXES = {b"\x1f\x8b": ".gz", b"\x28\xb5\x2f\xfd": ".zst", b"PK\x03\x04": ".zip"}
UTF16_BOMS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


@cache  # a command may open an input twice, and a stream can be read only once
def copy_stdin(stream: TextIO | None) -> Path:
    """Copy `stream` to a file whose suffix names its compression, if any."""
    if stream is None or stream.isatty():
        raise InputError(f"{STDIN!r} names {STDIN_NAME}, which has no data. Pipe a table to it.")
    magic = stream.buffer.read(4)
    suffix = next((s for prefix, s in MAGIC_SUFFIXES.items() if magic.startswith(prefix)), "")
    copy = create_temporary_copy(STDIN_NAME, f"stdin{suffix}")
    with copy.open("wb") as file:
        file.write(magic)
        shutil.copyfileobj(stream.buffer, file)
    return copy


def decode_file(path: Path) -> Path:
    """Return `path`, or a temporary copy if it is a zip archive, Zstandard or UTF-16."""
    if path.suffix.lower() == ".zip":
        path = _extract_zip_member(path)
    if path.suffix.lower() == ".zst":
        with text.open_bytes(path) as stream:
            path = _write_copy(path, path.stem, limits.read_decompressed_blocks(path, stream))
    limits.check_compression_ratio(path)
    with text.open_bytes(path) as stream:
        start = stream.read(2)
    if start.startswith(UTF16_BOMS):
        return _transcode_file(path, "utf-16", _read_raw_blocks(path))
    return path


def transcode_windows_1252(path: Path, utf8_error: text.EncodingError) -> Path:
    """Return a UTF-8 copy of `path`, with a warning. Raise `utf8_error` if it is partly UTF-8."""

    def read_blocks() -> Iterator[bytes]:
        for block in text.read_blocks(path):
            if b"\0" in block or not block.decode(errors="ignore").isascii():
                raise utf8_error
            yield block

    copy = _transcode_file(path, "windows-1252", read_blocks())
    logging.getLogger("unseat").warning(
        f"Warning: {path} is not UTF-8, and was read as Windows-1252. If it has another "
        "encoding, save it as UTF-8."
    )
    return copy


def _read_raw_blocks(path: Path) -> Iterator[bytes]:
    with text.open_bytes(path) as stream:
        yield from iter(partial(stream.read, text.BLOCK_BYTES), b"")


def _transcode_file(path: Path, encoding: str, blocks: Iterable[bytes]) -> Path:
    name = path.stem if path.suffix.lower() in text.DECOMPRESSORS else path.name
    try:
        return _write_copy(path, name, map(str.encode, codecs.iterdecode(blocks, encoding)))
    except UnicodeError:
        raise InputError(
            f"{path} is neither UTF-8 nor valid {encoding}. Save the file as UTF-8."
        ) from None


def _write_copy(source: Path, file_name: str, blocks: Iterable[bytes]) -> Path:
    copy = create_temporary_copy(f"{source}", file_name)
    with copy.open("wb") as file:
        file.writelines(blocks)
    return copy


def _extract_zip_member(path: Path) -> Path:
    with zipfile.ZipFile(path) as archive:
        if "xl/workbook.xml" in archive.namelist():  # a workbook on standard input
            return _write_copy(path, "workbook.xlsx", _read_raw_blocks(path))
        names = [
            member.filename
            for member in archive.infolist()
            if not member.is_dir() and not PurePosixPath(member.filename).name.startswith(".")
        ]
        if len(names) != 1:
            raise InputError(
                f"{path} has {len(names)} files, not 1: {quote_values(names)}. Extract it, and "
                "pass a file or a directory."
            )
        try:
            with archive.open(names[0]) as stream:
                return _write_copy(path, names[0], limits.read_decompressed_blocks(path, stream))
        except RuntimeError:  # including NotImplementedError
            raise InputError(
                f"{path}: {quote_value(names[0])} is encrypted, or has an unsupported compression "
                "method. Extract it first."
            ) from None
