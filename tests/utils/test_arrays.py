import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from bayesdsl._utils.arrays import StringIndex

WORDS = st.none() | st.text("abé ", max_size=2)


@given(st.lists(WORDS, max_size=30), st.lists(WORDS, min_size=1, max_size=5))
def test_a_few_values_are_found_where_many_are(entries, values):
    lexicon = StringIndex(pl.Series(entries, dtype=pl.String))
    few, many = (lexicon.find(pl.Series(values * times, dtype=pl.String)).tolist() for times in (1, 20))
    assert many == few * 20
    for value, at in zip(values, few, strict=True):
        assert entries[at] == value if value in entries else at == -1
