"""The TREC reader against a reference parser."""

from pathlib import Path

import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from tests.support.errors import raises_input_error
from tests.support.samples import write_file
from unseat.tables import trec


def parse_reference_run(text):
    rows = []
    for line in text.split("\n"):
        fields = [field.decode() for field in line.encode().split()]
        if fields and not fields[0].startswith("#"):
            if len(fields) < 5 or not all(map(trec.NUMBER.fullmatch, fields[3:5])):
                return None
            rows.append((fields[0], fields[2], float(fields[4])))
    return rows


FIELD = st.sampled_from(["q", "Q0", "1", "-2.5", "1e3", ".5", "inf", "#", "é", '"', "1,5", "0x1"])
LINE = st.lists(st.tuples(FIELD, st.sampled_from([" ", " ", "\t", "  ", " \t"])), max_size=8)
VALID_LINE = st.just([("q", " "), ("Q0", " "), ("d", " "), ("1", " "), ("2", " "), ("t", "")])


@given(st.lists(VALID_LINE | LINE, min_size=1, max_size=5), st.sampled_from(["\n", "\r\n"]))
def test_trec_matches_reference_parser(lines, end):
    text = "".join("".join(field + space for field, space in line) + end for line in lines)
    part = trec.open_trec_part(Path(write_file("any.run", text)), trec.RUN)
    if (expected := parse_reference_run(text)) is None:
        with raises_input_error(r"any\.run, line"):
            list(part.read([]))
    else:
        rows = pl.concat(part.read([])).select("query_id", "item_id", "score")
        assert rows.drop_nulls().rows() == expected
