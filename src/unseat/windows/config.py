"""The options of `window cut` and `window recut`."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Annotated, Any, override

from unseat.datasets.sessionization import MAX_SESSION_DURATION
from unseat.errors import InputError, quote_value
from unseat.options import Config, Range
from unseat.parameters import Parameter
from unseat.tables.sources import TableSource
from unseat.tables.times import parse_duration_option
from unseat.windows.events import SampleBy

MAX_NAME_LENGTH = 100


def validate_reason(reason: object) -> None:
    """Raise InputError unless `reason` is text that is not blank."""
    if not (isinstance(reason, str) and reason.strip()):
        raise InputError(t"{Parameter('reason')} is empty. Pass a justification for the ledger.")


@dataclass(frozen=True, kw_only=True)
class CutConfig(Config):
    """The inputs and terms of a new window. `unseat.window.cut` documents each field."""

    name: str
    reason: str
    log: TableSource | None = None
    start: str | date | None = None
    end: str | date | None = None
    labels: TableSource | None = None
    queries: TableSource | None = None
    catalogue: TableSource | None = None
    margin: Annotated[float, Range(-1_000, 1_000)] = 0.0
    life: str | timedelta = "26w"
    where: Mapping[str, Any] | None = None
    sample: Annotated[float, Range(1e-9, 1)] | None = None
    session_gap: str | timedelta | None = None  # None selects the default for the log
    sample_by: SampleBy | None = None  # likewise
    store: str | None = None  # an absolute path or a URL
    columns: Mapping[str, str] | None = None

    @property
    def sources(self) -> dict[str, TableSource]:
        """The input tables that were passed, by role."""
        roles = ("log", "labels", "queries", "catalogue")
        return {role: source for role in roles if (source := getattr(self, role)) is not None}

    @property
    def lifetime(self) -> timedelta:
        return parse_duration_option(Parameter("life"), self.life)

    def parse_session_gap(self) -> timedelta | None:
        """Return `session_gap`, or raise InputError if it exceeds MAX_SESSION_DURATION."""
        if self.session_gap is None:
            return None
        gap = parse_duration_option(Parameter("session_gap"), self.session_gap)
        if gap > MAX_SESSION_DURATION:
            raise InputError(
                t"{Parameter('session_gap')} is {quote_value(str(self.session_gap))}. It must be "
                t"at most 1d. To keep all of a user's rows together, pass "
                t"{Parameter('sample_by', 'user')}."
            )
        return gap

    @override
    def __post_init__(self) -> None:
        object.__setattr__(self, "life", self.lifetime)  # fails before any input is read
        self.parse_session_gap()
        self._validate_sources()
        name = self.name
        if not (isinstance(name, str) and 0 < len(name) <= MAX_NAME_LENGTH and name.isprintable()):
            raise InputError(
                f"{quote_value(name)} is not a valid window name. "
                f"Use 1 to {MAX_NAME_LENGTH} printable characters."
            )
        validate_reason(self.reason)
        super().__post_init__()

    def _validate_sources(self) -> None:
        roles = self.sources.keys()
        if "log" in roles:
            is_valid = roles <= {"log", "catalogue"} and None not in (self.start, self.end)
        else:
            log_options = (self.start, self.end, self.sample, self.session_gap, self.sample_by)
            has_log_options = any(option is not None for option in log_options)
            is_valid = roles - {"queries"} == {"labels"} and not has_log_options
        if not is_valid:
            raise InputError(
                t"Pass {Parameter('log')}, {Parameter('start')} and {Parameter('end')} for a "
                t"window of sessions, or {Parameter('labels')} and optionally "
                t"{Parameter('queries')} for a judged holdout."
            )


@dataclass(frozen=True, kw_only=True)
class RecutConfig(CutConfig):
    """A cut that replaces the live window `name`. `unseat.window.recut` documents each field."""

    override: bool = False
    drop: tuple[str, ...] = ()
