"""Opening the input tables of the `window` commands."""

from collections.abc import Mapping

from unseat.execution import Engine
from unseat.tables.columns import check_roles
from unseat.tables.opening import check_renamed_columns, open_table
from unseat.tables.part import TableKind
from unseat.tables.sources import TableSource
from unseat.tables.table import Table

TRAINING_DATA = "training data"
TABLE_KIND_BY_ROLE: dict[str, TableKind] = {
    "labels": "labels",
    "queries": "queries",
    TRAINING_DATA: "training",
}


def open_input_tables(
    sources: Mapping[str, TableSource], columns: Mapping[str, str] | None, engine: Engine
) -> dict[str, Table]:
    """Open each of `sources`, by role. Each column that `columns` names must be in some table."""
    check_roles(renamed := columns or {})
    tables = {
        role: open_table(
            source, f"the {role}", TABLE_KIND_BY_ROLE.get(role, "table"), renamed, engine
        )
        for role, source in sources.items()
    }
    check_renamed_columns(renamed, list(tables.values()))
    return tables
