"""The kinds of model source. A new kind is a module in `kinds/` and a line here."""

from unseat.models.kinds.base import ModelSource
from unseat.models.kinds.built_in import BuiltInSource
from unseat.models.kinds.function import FunctionSource
from unseat.models.kinds.model_file import ModelFileSource
from unseat.models.kinds.reference import ReferenceSource
from unseat.models.kinds.results import ResultsSource
from unseat.models.kinds.url import UrlSource

# The first match wins, and `ResultsSource` matches every value.
SOURCE_KINDS: tuple[type[ModelSource], ...] = (
    BuiltInSource,
    UrlSource,
    ModelFileSource,
    ReferenceSource,
    FunctionSource,
    ResultsSource,
)


def resolve_model_source(source: object) -> ModelSource:
    """Classify a model argument. A `ModelSource` is returned unchanged."""
    if isinstance(source, ModelSource):
        return source
    return next(kind for kind in SOURCE_KINDS if kind.matches_value(source))(source)
