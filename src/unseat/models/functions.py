"""A Python function as a model. It receives only the request fields that its signature names."""

import inspect
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import redirect_stdout
from typing import Any

import polars as pl

from unseat.errors import InputError, UnseatError, UserCodeError, quote_value
from unseat.models.model import (
    History,
    Model,
    RankedLists,
    ReplyCollector,
    RequestProgressCallback,
    TrainableModel,
)

REQUEST_BATCH_SIZE = 2_000  # requests per progress report, and per call of a batched function
HISTORY_PARAMETER = "history"


def batched[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark a model function as taking a batch of requests per call.

    Args:
        function: Takes one list per request field, and returns one list of items per request.

    Returns:
        The same function.

    Example:
        @unseat.batched
        def suggest(prefix):
            return [[f"{text} shoes"] for text in prefix]
    """
    function.unseat_batched = True  # type: ignore[attr-defined]
    return function


def is_batched(function: Callable[..., Any]) -> bool:
    """Return whether `function` is decorated with `batched`."""
    return getattr(function, "unseat_batched", False)


class ModelFunction:
    """A user's function. `call` takes the values of `fields`, or a list of each if `is_batched`."""

    def __init__(
        self, name: str, function: Callable[..., Any], available_fields: Sequence[str]
    ) -> None:
        self.name = name
        self.fields = fields = _select_request_fields(name, function, available_fields)
        self.is_batched = is_batched(function)

        def call_by_keyword(*values: Any) -> Any:
            return function(**dict(zip(fields, values, strict=True)))

        # A positional call takes a third of the time.
        self.call = function if _accepts_positional_fields(function, fields) else call_by_keyword

    def predict(self, requests: pl.DataFrame, on_progress: RequestProgressCallback) -> RankedLists:
        """Return a list for each of `requests`. Raise `UserCodeError` if any call fails."""
        replies = ReplyCollector(self.name, requests)
        for rows in requests[self.fields].iter_slices(REQUEST_BATCH_SIZE):
            try:
                with redirect_stdout(sys.stderr):  # keep its output out of the JSON on stdout
                    self._collect_replies(rows, replies)
            except UnseatError:
                raise
            except (Exception, SystemExit) as error:
                subject = f"The model {self.name}"
                if not self.is_batched:
                    subject = replies.describe_request(len(replies.sizes))
                raise UserCodeError.from_exception(subject, error) from error
            on_progress(len(replies.sizes))
        return replies.build_lists()

    def _collect_replies(self, rows: pl.DataFrame, replies: ReplyCollector) -> None:
        columns = [column.to_list() for column in rows]
        items, append_size = replies.items, replies.sizes.append
        expected_count = len(replies.sizes) + rows.height
        batch: Iterable[Any]
        if self.is_batched:
            if len(batch := list(self.call(*columns))) != rows.height:
                raise UserCodeError(
                    f"The model {self.name} returned {len(batch):,} lists for {rows.height:,} "
                    "requests."
                )
        else:
            batch = map(self.call, *columns, strict=True)
        for reply in batch:
            if type(reply) is not list:
                reply = replies.convert_reply(reply)
            items += reply
            append_size(len(reply))
        if len(replies.sizes) < expected_count:  # the function raised it, which ended the loop
            raise StopIteration


def build_function_model(
    name: str, function: Callable[..., Any], available_fields: Sequence[str]
) -> Model:
    """Wrap a function whose parameters are a subset of `available_fields`."""
    model_function = ModelFunction(name, function, available_fields)
    return Model("function", tuple(model_function.fields), model_function.predict)


def is_fit_function(function: Callable[..., Any]) -> bool:
    """Return whether `function` is a `fit(history)` function, which returns a model."""
    return HISTORY_PARAMETER in _get_named_parameters("the model", function)


def build_trainable_model(
    name: str, fit: Callable[..., Any], available_fields: Sequence[str]
) -> TrainableModel:
    """Wrap a `fit(history)` that returns a model function."""
    _select_request_fields(name, fit, [HISTORY_PARAMETER])

    def fit_model(history: History) -> Model:
        try:
            with redirect_stdout(sys.stderr):
                function = fit(history=history.rows.clone())
        except (Exception, SystemExit) as error:
            raise UserCodeError.from_exception(f"Fitting {name}", error) from error
        if not callable(function):
            raise UserCodeError(
                f"{name} returned {quote_value(function)}. Return a function of the "
                f"{available_fields[0]}."
            )
        return build_function_model(name, function, available_fields)

    return TrainableModel(fit_model)


def _get_named_parameters(name: str, function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    try:
        parameters = inspect.signature(function).parameters
    except TypeError, ValueError:
        raise InputError(f"The signature of {name} cannot be read. Wrap it in a def.") from None
    return {n: p for n, p in parameters.items() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def _accepts_positional_fields(function: Callable[..., Any], fields: list[str]) -> bool:
    try:
        parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    except ValueError:  # a wrapper written in C, such as that of `functools.cache`
        return False
    return [p.name for p in parameters if p.kind < p.VAR_POSITIONAL][: len(fields)] == fields


def _select_request_fields(
    name: str, function: Callable[..., Any], available_fields: Sequence[str]
) -> list[str]:
    """Return the `available_fields` that `function` takes. Raise if it requires any other."""
    if inspect.iscoroutinefunction(function):
        raise InputError(f"The model {name} is async. Wrap it in a plain function, or serve it.")
    parameters = _get_named_parameters(name, function)
    unknown = [
        n for n, p in parameters.items() if n not in available_fields and p.default is p.empty
    ]
    fields = [n for n in parameters if n in available_fields]
    if unknown or not fields:
        problem = f"requires {quote_value(unknown[0])}" if unknown else "takes no request field"
        raise InputError(
            f"The model {name} {problem}, but a request has only "
            f"{', '.join(available_fields)}. Name its parameters from those."
        )
    return fields
