"""Property tests of metric names and model names."""

from hypothesis import given
from hypothesis import strategies as st

from unseat import InputError
from unseat.metrics.live import parse_live_metrics
from unseat.metrics.names import parse_metrics
from unseat.models.names import derive_model_names
from unseat.models.registry import resolve_model_source


def generate_text(*words, max_size=12):
    return st.lists(st.sampled_from(words) | st.text(max_size=2), max_size=max_size).map("".join)


@given(
    st.sampled_from(["map", "nDCG", "P", "rbp", "err", ""]),
    generate_text(
        *"()=@,.019-e_ ", "rel=", "gain=exp", "p=", "(max=", "_cut", "@10", "1e999", "nan"
    ),
)
def test_metric_name_round_trips_or_is_rejected(name, rest):
    try:
        (metric,) = parse_metrics([name + rest])
    except InputError as error:
        assert str(error).startswith("Metric ")
    else:
        assert parse_metrics([metric.name])[0].name == metric.name


@given(
    generate_text(
        *"=/+(),. -09", "click", "view", "any(", "over(", "mean(", "p95(", "p0(", "ms)", "²"
    )
)
def test_live_metric_valid_or_rejected(text):
    try:
        (metric,) = parse_live_metrics([text], {}).values()
    except InputError as error:
        assert str(error).startswith("Metric ")
    else:
        assert (
            metric.name.strip() and metric.numerator and all(metric.numerator + metric.denominator)
        )
        assert metric.kind != "quantile" or 0 < metric.parameter < 1


SOURCES = generate_text(*"/.*?[]:#=@ \0", "run", ".gz", ".py:f", "..", "part", "http://", "a" * 300)


@given(st.lists(SOURCES, min_size=2, max_size=4), st.booleans())
def test_model_names_unique(sources, columns):
    names = derive_model_names(sources, columns)
    assert len(set(names)) == len(sources) and all(names)
    assert {resolve_model_source(source).is_live for source in sources} <= {True, False}


@given(generate_text(*"/:@?#", "host", ".py"))
def test_model_names_omit_secrets(rest):
    urls = [f"https://me:s3cret@{host}/{rest}?key=s3cret" for host in ("a", "a", "b")]
    assert "s3cret" not in "".join(derive_model_names(urls))
