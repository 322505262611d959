"""Validation of the options of `shadow`."""

import pytest

import unseat
from tests.support.errors import raises_input_error

DEFAULTS = {"requests": [{"query": "a", "device": "web"}], "rate": 200, "seconds": 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rate": None}, "Pass two models with --requests"),
        ({"log": "log.csv"}, "or else --log"),
        ({"sequential": True}, "or else --log"),
        ({"rate": 0}, "--rate is '0'"),
        ({"rate": 10**6, "seconds": 100}, "--rate times --seconds is 100,000,000"),
        ({"step_to": 400}, "--budget-ms"),
        ({"step_to": 200, "budget_ms": 10}, "--step-to is '200'"),
        ({"instances": [1, 2, 3]}, "--instances has 3 values"),
        ({"percentile": 90}, "--percentile is '90'"),
        ({"slices": "devise"}, "Did you mean 'device'"),
        ({"budget_ms": 20_000}, "--budget-ms is '20000'"),
    ],
)
def test_invalid_option(options, message):
    with raises_input_error(message):
        unseat.shadow(lambda query: [], lambda query: [], **DEFAULTS | options)
