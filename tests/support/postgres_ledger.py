"""A pytest plugin that puts the default workspace on PostgreSQL."""

from pathlib import Path
from uuid import uuid4

import pytest

from tests.support.servers import postgres  # noqa: F401
from unseat.workspace import ledger
from unseat.workspace.database import resolve_database


@pytest.fixture(autouse=True)
def use_new_schema(postgres, monkeypatch, tmp_path, _use_temporary_directory):  # noqa: F811
    """Use a new schema as the default workspace, and a temporary directory as its store."""

    def switch_schema():
        url = f"{postgres}?schema=s{uuid4().hex}"
        monkeypatch.setenv("UNSEAT_WORKSPACE", url)
        monkeypatch.setattr(
            ledger,
            "resolve_database",
            lambda w: resolve_database(url if str(w) == ".unseat" else w),
        )
        return url

    monkeypatch.setattr(
        "unseat.windows.commands._resolve_store", lambda store: str(tmp_path / "files")
    )
    monkeypatch.setenv("UNSEAT_STORE", str(tmp_path / "files"))
    switch_schema()
    yield switch_schema
    assert not Path(".unseat").exists()
