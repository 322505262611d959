"""The arm of each row and each user, for every type of source."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from unseat.abtest.assignment import ExperimentConfig, ExperimentGroup, compute_buckets
from unseat.abtest.config import Assignment
from unseat.abtest.counting import Keys, dictionary_encode
from unseat.abtest.users import ARM, EXPERIMENT, USER
from unseat.errors import InputError, quote_values
from unseat.parameters import Parameter
from unseat.stats.measures import NO_ARM, TWO_ARMS
from unseat.tables import cells
from unseat.tables.queries import check_value_variants
from unseat.tables.table import Field, Table

MAX_ARMS = 50

type CellParser = Callable[[pl.Series], pl.Series]


class ArmLabel(NamedTuple):
    """A row's arm, and whether the assignment hash contradicts it."""

    arm: str | None
    is_misassigned: bool = False


class UserArms(NamedTuple):
    """The arms of one shard's users."""

    names: list[str]
    indices: NDArray[np.int8]  # into `names`, or NO_ARM or TWO_ARMS
    misassigned_count: int | None  # None unless logged arms are verified against the hash


@dataclass(frozen=True)
class ArmResolver:
    """Reads arms from a column, derives them from the hash, or verifies one against the other."""

    source_name: str
    control: str
    is_logged: bool  # whether the rows have an ARM column
    selected_experiment_id: str | None  # the rows of other experiments are dropped
    hash_config: ExperimentConfig | None

    @classmethod
    def from_table(
        cls,
        table: Table,
        control: str,
        experiment: ExperimentConfig | None,
        assignment: Assignment | None = None,
    ) -> ArmResolver:
        """Build the resolver for `table`, whose ARM column is optional if the hash applies."""
        if experiment is None and assignment == "hash":
            raise InputError(
                t"{Parameter('assignment', 'hash')} needs the experiment's id, which seeds the "
                t"hash. Pass {Parameter('experiment', 'ID')}."
            )
        if assignment == "logged" and not table.has_column(ARM):
            raise InputError(
                t"{table.name} has no column 'arm', which {Parameter('assignment', 'logged')} "
                t"reads. Name yours with {Parameter('columns', {ARM: 'NAME'})}."
            )
        if experiment is None:
            return cls(table.name, control, True, None, None)
        selected_id = experiment.experiment_id if table.has_column(EXPERIMENT) else None
        hash_config = None if assignment == "logged" else experiment
        return cls(table.name, control, table.has_column(ARM), selected_id, hash_config)

    def build_fields(self, parse_user_ids: CellParser, parse_names: CellParser) -> dict[str, Field]:
        """Return the fields for the user id, and for any arm and experiment id that are read."""
        fields = {USER: Field(USER, parse_user_ids)}
        if self.hash_config:  # 7.0 and 7 have different hashes
            fields[USER] = Field(USER, lambda ids: cells.reject_float_ids(parse_user_ids(ids)))
        if self.is_logged:
            fields[ARM] = Field(ARM, parse_names)
        if self.selected_experiment_id:
            fields[EXPERIMENT] = Field(EXPERIMENT, parse_names)
        return fields

    def build_filters(self) -> list[pl.Expr]:
        """Return the predicates for this experiment's rows, which include those without an id."""
        selected_id = self.selected_experiment_id
        return [pl.col(EXPERIMENT).fill_null(selected_id) == selected_id] if selected_id else []

    def compute_treated(self, user_ids: pl.Series) -> NDArray[np.bool_] | None:
        """Return whether the hash assigns each user to the treatment, or None without a hash."""
        config = self.hash_config
        return compute_buckets(user_ids, config) < config.treated_buckets if config else None

    def encode_rows(
        self, rows: pl.DataFrame, is_treated: NDArray[np.bool_] | None
    ) -> tuple[NDArray[np.integer], list[ArmLabel]]:
        """Return each row's index into the labels. `is_treated` is from `compute_treated`."""
        if is_treated is not None and not self.is_logged:
            return is_treated.view(np.uint8), [ArmLabel(str(group)) for group in ExperimentGroup]
        codes, names = dictionary_encode(rows[ARM])
        if len(names) > MAX_ARMS + 2:  # null and the empty string are not arms
            self.validate_names(filter(None, names))
        if is_treated is None:
            return codes, [ArmLabel(name or None) for name in names]
        labels = [
            ArmLabel(name or None, bool(name) and treated == (name == self.control))
            for name in names
            for treated in (False, True)
        ]
        return 2 * codes + is_treated, labels

    def resolve_users(
        self, users_by_label: Sequence[tuple[ArmLabel, Keys]], user_count: int
    ) -> UserArms:
        """Return each user's arm, given the indices of the users who have a row of each label."""
        names = self.validate_names(label.arm for label, _ in users_by_label if label.arm)
        is_member = np.zeros((len(names), user_count), bool)
        is_misassigned = np.zeros(user_count, bool)
        for label, user_indices in users_by_label:
            if label.arm:
                is_member[names.index(label.arm)][user_indices] = True
            if label.is_misassigned:
                is_misassigned[user_indices] = True
        indices = np.full(user_count, NO_ARM, np.int8)
        for index, is_in_arm in enumerate(is_member):
            indices += is_in_arm * np.int8(index - NO_ARM)
        indices[is_member.sum(axis=0, dtype=np.uint8) > 1] = TWO_ARMS
        is_verified = self.is_logged and self.hash_config
        return UserArms(names, indices, int(is_misassigned.sum()) if is_verified else None)

    def validate_names(self, values: Iterable[str]) -> list[str]:
        """Return the sorted arm names. Raise InputError for too many, or for variant spellings."""
        names = sorted(set(values))
        if len(names) > MAX_ARMS:
            raise InputError(
                t"{self.source_name} has the arms {quote_values(names, 6)}, and the limit is "
                t"{MAX_ARMS}. If the column is wrong, pass {Parameter('columns', {ARM: 'NAME'})}."
            )
        check_value_variants(self.source_name, "arms", names)
        return names


def find_logged_experiment(table: Table) -> str | None:
    """Return the only experiment id in `table`, if arms are to be derived from it."""
    if not table.has_column(EXPERIMENT):
        if not table.has_column(ARM):
            raise InputError(
                t"{table.name} has no column 'arm'; it has "
                t"{quote_values(table.parts[0].columns, 12)}. "
                t"Name the column with {Parameter('columns', {ARM: 'NAME'})}, "
                t"or derive arms with {Parameter('experiment', 'ID')}."
            )
        return None
    chunks = table.read_chunks({EXPERIMENT: Field(EXPERIMENT, cells.parse_optional_ids)})
    experiment_ids = sorted(
        chunks.aggregate(lambda chunk: set(chunk[EXPERIMENT].drop_nulls().unique()))
    )
    if len(experiment_ids) > 1:
        raise InputError(
            t"{table.name} contains the experiments {quote_values(experiment_ids)}. "
            t"Choose one with {Parameter('experiment')}."
        )
    return None if table.has_column(ARM) else next(iter(experiment_ids), None)
