"""Guards against exports that split one id into two, or merge several into one.

Ids are never rewritten, because windows, the reserve and arm assignment hash their text.
"""

import re

import polars as pl

from unseat.errors import quote_value
from unseat.tables.cells import InvalidCellError, reject_cells

SAMPLE_SIZE = 512
EDGE_SIZE = 64
WHOLE_NUMBER = r"^-?[0-9]+(?:\.0+)?$"
INTEGER_PART = r"^-?[0-9]+"
FIX = "Export the column as integers or as text, in the same format in every file."


def check_id_format(ids: pl.Series, suffixes: dict[str, str], is_entity: bool) -> None:
    """Raise if whole-number ids have two formats, such as `12`, `12.0` and `12.000000000`.

    Args:
        ids: One chunk of an id column.
        suffixes: An example id for each fractional suffix in earlier chunks. It is updated.
        is_entity: Whether the ids are of users, sessions or the like. Query and item ids may be
            version numbers, so `1` and `1.0` in one chunk are distinct ids.
    """
    present = ids.drop_nulls()
    if present.is_empty() or not (ids.dtype == pl.String or ids.dtype.is_integer()):
        return
    if ids.dtype.is_integer():
        _record_suffix(ids, [str(present[0])], suffixes)
    elif not is_entity:
        if re.match(WHOLE_NUMBER, present[0]):
            _record_suffix(ids, _sample_ids(present).to_list(), suffixes)
    else:
        if "." in "".join(sample := _sample_ids(present).to_list()):
            _check_entity_ids(ids, pl.Series(sample))
        for edge in (present.head(EDGE_SIZE), present.tail(EDGE_SIZE)):
            _record_suffix(ids, edge.to_list(), suffixes)


def _sample_ids(ids: pl.Series) -> pl.Series:
    return ids.gather_every(len(ids) // SAMPLE_SIZE + 1)


def _check_entity_ids(ids: pl.Series, sample: pl.Series) -> None:
    scientific = r"^[0-9](\.[0-9]+)?[eE]\+[0-9]+$"
    if sample.str.contains(scientific).any():
        reject_cells(
            ids, ids.str.contains(scientific), f"is {{}}, which may have lost digits. {FIX}"
        )
    if sample.str.contains(r"^-?[0-9]+\.0+$").any():
        numbers = ids.filter(ids.str.contains(WHOLE_NUMBER)).unique()
        duplicates = numbers.filter(numbers.str.extract(INTEGER_PART, 0).is_duplicated())
        is_duplicate = ids.is_in(duplicates.implode()) & ids.str.contains(".", literal=True)
        reject_cells(
            ids, is_duplicate, f"is {{}}, and other rows have that id in another format. {FIX}"
        )


def _record_suffix(ids: pl.Series, sample: list[str], suffixes: dict[str, str]) -> None:
    """Record the suffix of a sample whose ids are all whole numbers in one format."""
    example = sample[0]
    suffix = re.sub(INTEGER_PART, "", example)
    if not re.match(WHOLE_NUMBER, example):
        return
    if not re.fullmatch(rf"(?:-?[0-9]+{re.escape(suffix)}\n)+", "\n".join([*sample, ""])):
        return
    suffixes.setdefault(suffix, example)
    for other_suffix, other_example in suffixes.copy().items():  # other threads may add to it
        if other_suffix != suffix:
            raise InvalidCellError(
                (ids.cast(pl.String) == example).arg_true()[0],
                f"is {quote_value(example)}, and other rows have ids like "
                f"{quote_value(other_example)}, so one id would be counted as two. {FIX}",
            )
