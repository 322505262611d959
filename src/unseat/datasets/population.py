"""The population that queries represent: the columns of their units, weights and slices."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, override

import polars as pl

from unseat.datasets.attributes import PREFIXES
from unseat.errors import InputError, parse_fraction_option, quote_value
from unseat.options import Config, ensure_list
from unseat.parameters import Parameter
from unseat.tables import cells
from unseat.tables.batches import QUERY
from unseat.tables.table import Field

DEFAULT_UNITS = ("user_id", "session_id")
UNIT, WEIGHT = "unit", "weight"
MIX_EXAMPLE = '{"device": {"mobile": 0.6, "web": 0.4}}'


@dataclass(frozen=True, kw_only=True)
class Population(Config):
    """The columns that the user has named for units, weights and slices."""

    unit: str | None = None
    slices: Sequence[str] = ()
    weight: str | None = None
    mix: Mapping[str, Mapping[Any, float]] = field(default_factory=dict)
    shares: dict[str, dict[str, float]] = field(default_factory=dict, init=False)  # `mix`, scaled
    scan: bool = True  # whether columns that no option names are scanned for harm

    @override
    def __post_init__(self) -> None:
        super().__post_init__()
        slices = ensure_list(self.slices)
        columns = {"unit": [self.unit], "weight": [self.weight], "slices": slices}
        for option, names in columns.items():
            for name in names:
                if not isinstance(name, str | None):
                    raise InputError(
                        t"{Parameter(option)} takes the name of a column, "
                        t"not a {type(name).__name__}."
                    )
        object.__setattr__(self, "slices", tuple(dict.fromkeys(slices)))
        object.__setattr__(self, "mix", self.mix or {})
        object.__setattr__(self, "shares", _normalize_mix(self.mix))

    def get_required_fields(self) -> dict[str, Field]:
        """Return the attribute fields that some input table must have."""
        fields = {
            f"slice {name}": Field(name, cells.parse_short_text)
            for name in [*self.slices, *self.mix]
        }
        if self.unit:
            fields[UNIT] = Field(self.unit, cells.parse_ids)
        if self.weight:
            fields[WEIGHT] = Field(self.weight, cells.parse_weight_cells)
        return fields

    def get_optional_fields(self) -> dict[str, Field]:
        """Return the attribute fields that are used if a table has them."""
        return {} if self.unit else {n: Field(n, cells.parse_optional_ids) for n in DEFAULT_UNITS}

    def restore_column_names(self, attributes: pl.DataFrame) -> pl.DataFrame:
        """Return `attributes` with the user's column names, without internal columns."""
        names = {
            key: field.name for key, field in self.get_required_fields().items() if key != WEIGHT
        }
        output_columns = (
            c for c in attributes if c.name != WEIGHT and not c.name.startswith(PREFIXES)
        )
        columns = {names.get(c.name, c.name): c for c in output_columns}
        return pl.DataFrame({**columns, QUERY: attributes[QUERY]})


def _normalize_mix(mix: Mapping[str, Mapping[Any, float]]) -> dict[str, dict[str, float]]:
    """Validate `mix`, and scale its shares to sum to 1."""
    if not isinstance(mix, Mapping) or not all(isinstance(s, Mapping) for s in mix.values()):
        raise InputError(t"{Parameter('mix')} must be keyed by column, as in {MIX_EXAMPLE}.")
    if len(mix) > 1:
        raise InputError(t"{Parameter('mix')} takes one column. To use two, concatenate them.")
    scaled = {}
    for column, shares in mix.items():
        parsed_shares = _parse_shares(shares)
        total = sum(parsed_shares.values())
        if not 0 < total < math.inf or min(parsed_shares.values()) < 0:
            raise InputError(
                t"{Parameter('mix')} needs a share of at least 0 for each value of "
                t"{quote_value(column)}, not all 0, as in device=mobile:0.6,desktop:0.4."
            )
        scaled[column] = {value: share / total for value, share in parsed_shares.items()}
    return scaled


def _parse_shares(shares: Mapping[Any, float]) -> dict[str, float]:
    """Return `shares` as numbers keyed by text, or an empty dict if any is not a number."""
    try:
        values = [cells.cast_to_text(pl.Series([value]))[0] for value in shares]
        parsed = [parse_fraction_option(Parameter("mix"), share) for share in shares.values()]
    except TypeError, ValueError:
        return {}
    if len({is_percentage for number, is_percentage in parsed if number}) > 1:
        raise InputError(
            t"{Parameter('mix')} has both percentages and plain numbers, so its scale is "
            t"ambiguous. Write % after every share, or after none."
        )
    return {value: number for value, (number, _) in zip(values, parsed, strict=True)}
