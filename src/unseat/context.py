"""Where and how an analysis runs, as opposed to what it computes."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from unseat.errors import InputError, import_extra
from unseat.execution import Engine
from unseat.execution.embedded import EmbeddedEngine
from unseat.options import DEFAULT_WORKSPACE, Config, StrPath
from unseat.parameters import Parameter
from unseat.render.progress import open_progress_reporter
from unseat.tables.opening import is_spark_frame
lazy from unseat.execution.spark import open_spark_engine

type EngineName = Literal["embedded", "spark"]


@dataclass(frozen=True, kw_only=True)
class RunContext(Config):
    """The engine, workspace, database and progress reporting of one run.

    Attributes:
        database: The URL on which `.sql` inputs run. None means `UNSEAT_DATABASE_URL`.
    """

    engine: EngineName | None = None
    workspace: StrPath = DEFAULT_WORKSPACE
    database: StrPath | None = field(default=None, repr=False)  # it may contain a password
    progress: bool = True

    @contextmanager
    def open_engine(self, sources: Iterable[object]) -> Iterator[Engine]:
        """Yield the engine. The default is Spark if any of `sources` is a Spark DataFrame."""
        frame = next(filter(is_spark_frame, sources), None)
        if frame is not None and self.engine == "embedded":
            raise InputError(
                t"A Spark DataFrame runs on Spark. Omit {Parameter('engine')}, or pass the "
                t"frame's toArrow()."
            )
        with open_progress_reporter(self.progress) as report_progress:
            if frame is None and self.engine != "spark":
                yield EmbeddedEngine(report_progress, database=self.database)
                return
            for module in ("pyspark", "pyarrow", "pandas"):
                import_extra(module, "spark")
            session = getattr(frame, "sparkSession", None)
            with open_spark_engine(session, report_progress, self.database) as engine:
                yield engine
