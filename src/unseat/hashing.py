"""Fully specified hash functions, which are stable across machines and library versions."""

from typing import TYPE_CHECKING

lazy import numpy as np
lazy from numpy.typing import NDArray

if TYPE_CHECKING:
    import polars as pl

FNV_OFFSET = 0xCBF29CE484222325
FNV_PRIME = 0x100000001B3
FINALIZER_MULTIPLIERS = 0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53
UINT64_MASK = 2**64 - 1
HASH_BLOCK_SIZE = 1 << 15  # strings per block, so that their bytes fit in the CPU cache


def fnv1a_bytes(data: bytes, state: int = FNV_OFFSET) -> int:
    """Return 64-bit FNV-1a of `data`. It is the reference for the vectorized versions."""
    for byte in data:
        state = (state ^ byte) * FNV_PRIME & UINT64_MASK
    return state


def mix_hash(state: int) -> int:
    """Apply MurmurHash3's 64-bit finalizer to one hash."""
    for multiplier in FINALIZER_MULTIPLIERS:
        state = (state ^ state >> 33) * multiplier & UINT64_MASK
    return state ^ state >> 33


def fnv1a_numbers(numbers: NDArray[np.integer], start: int) -> NDArray[np.uint64]:
    """Return FNV-1a of each integer's eight little-endian bytes, in two's complement."""
    remaining = numbers.astype(np.uint64)
    state = np.full(len(remaining), start, np.uint64)
    byte_count = (int(remaining.max(initial=0)).bit_length() + 7) // 8
    for _ in range(byte_count):
        state ^= remaining & 0xFF
        state *= FNV_PRIME
        remaining >>= 8
    state *= pow(FNV_PRIME, 8 - byte_count, 2**64)  # a zero byte only multiplies
    return state


def fnv1a(texts: pl.Series, start: int = FNV_OFFSET) -> NDArray[np.uint64]:
    """Return 64-bit FNV-1a of each text's UTF-8 bytes, continuing from the state `start`."""
    hashes = np.empty(len(texts), np.uint64)
    for block_start in range(0, len(texts), HASH_BLOCK_SIZE):
        block = texts.slice(block_start, HASH_BLOCK_SIZE)
        data = np.frombuffer(block.str.join("").item().encode(), np.uint8)
        sizes = block.str.len_bytes().to_numpy().astype(np.intp)
        # Shortest first, so that the texts with bytes remaining are always a suffix.
        order = np.argsort(sizes.astype(np.min_scalar_type(sizes.max())), kind="stable")
        offsets = (np.cumsum(sizes) - sizes)[order]
        state = np.full(len(block), start, np.uint64)
        for byte_index, finished_count in enumerate(np.cumsum(np.bincount(sizes))[:-1]):
            state[finished_count:] ^= data[byte_index:].take(offsets[finished_count:])
            state[finished_count:] *= FNV_PRIME
        hashes[block_start + order] = state
    return hashes


def mix_hashes(hashes: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Apply MurmurHash3's 64-bit finalizer, after which every bit depends on every other."""
    mixed = hashes.copy()
    for block_start in range(0, len(mixed), HASH_BLOCK_SIZE):
        block = mixed[block_start : block_start + HASH_BLOCK_SIZE]
        for multiplier in FINALIZER_MULTIPLIERS:
            block ^= block >> 33
            block *= multiplier
        block ^= block >> 33
    return mixed


def hash_ids(ids: pl.Series) -> NDArray[np.uint64]:
    """Return a hash of each id, which orders queries and units independently of the input order."""
    return mix_hashes(fnv1a(ids))


def compute_row_hashes(rows: pl.DataFrame) -> NDArray[np.uint64]:
    """Return a hash of each row's values."""
    hashes = np.zeros(rows.height, np.uint64)
    for column in rows:
        column = column.list.join("\0") if column.dtype.is_nested() else column.to_physical()
        if column.dtype.is_float():
            hashes ^= (column.to_numpy() + 0.0).view(np.uint64)
        elif column.dtype.to_python() is str:
            hashes ^= fnv1a(column.fill_null(""))
        else:
            hashes ^= column.fill_null(strategy="zero").to_numpy().astype(np.uint64)
        hashes = mix_hashes(hashes)
    return hashes


def sort_hashes(keys: NDArray[np.uint64]) -> tuple[NDArray[np.intp], NDArray[np.uint64]]:
    """Return the stable argsort of `keys`, and the sorted keys.

    It is fast for keys that differ in their high bits, as hashes do. Sorting those bits with the
    row index packed into the low bits is several times faster than argsort, and leaves few
    inversions for an adaptive sort to fix.
    """
    index_mask = np.uint64((1 << len(keys).bit_length()) - 1)
    packed = keys & ~index_mask
    packed |= np.arange(len(keys), dtype=np.uint64)
    packed.sort()
    packed &= index_mask
    order = packed.view(np.intp)
    keys = keys.take(order)
    if (keys[1:] < keys[:-1]).any():
        correction = np.argsort(keys, kind="stable")
        order, keys = order.take(correction), keys.take(correction)
    return order, keys
