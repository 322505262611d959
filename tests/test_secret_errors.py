"""Exceptions and their tracebacks hold no secret. Every secret here is fake."""

from traceback import format_exception

import pytest

import unseat
from tests.support.samples import simulate_scored_table
from unseat import InputError, UserCodeError
from unseat.errors import quote_value

SECRET = "made-up-" + "a1B2" * 20


@pytest.fixture(autouse=True)
def _set_secret(monkeypatch):
    monkeypatch.setenv("RANKER_API_KEY", SECRET)


def test_secret_is_redacted_before_truncation():
    assert quote_value(f"denied {SECRET}") == "'denied ***'"
    assert quote_value("a" * 100) == repr(f"{'a' * 37}...{'a' * 20}")


@pytest.mark.parametrize(("message", "is_chained"), [("x" * 450 + SECRET, False), ("down", True)])
def test_model_exception_is_chained_only_without_a_secret(message, is_chained):
    def rank(query_id):
        raise OSError(message)

    with pytest.raises(UserCodeError) as error:
        unseat.compare("old", rank, data=simulate_scored_table())
    assert "made-up-a1" not in "".join(format_exception(error.value))
    assert isinstance(error.value.__cause__, OSError) == is_chained


@pytest.mark.parametrize("scheme", ["ftp", "s3", "postgresql"])
def test_password_of_an_input_url_is_redacted(scheme):
    password = "pass" + "word1"
    with pytest.raises(InputError) as error:
        unseat.compare("old", "new", data=f"{scheme}://me:{password}@127.0.0.1:1/t.csv")
    assert password not in "".join(format_exception(error.value))


def test_traceback_of_an_internal_error_is_redacted(cli, monkeypatch):
    def fail(**_):
        raise RuntimeError(SECRET)

    monkeypatch.setattr(unseat, "status", fail)
    run = cli("status")
    assert (run.code, "RuntimeError" in run.err, SECRET in run.err) == (4, True, False)


def test_usage_error_is_redacted(cli):
    run = cli("status", "postgresql://me:password1@127.0.0.1:1/db")
    assert (run.code, "127.0.0.1" in run.err, "password1" in run.err) == (2, True, False)
