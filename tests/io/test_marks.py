import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bayesdsl.io.csv import records as marks
from bayesdsl.io.csv.records import Marks

TEXT = st.lists(st.sampled_from([b'"', b",", b"x" * 61, b"x"]), max_size=30).map(b"".join)


@given(TEXT)
def test_bits_agree_with_a_flag_for_each_byte(data):
    quotes, commas = Marks.of(data, b'",')
    is_quote, is_comma = (np.array([byte == ord(mark) for byte in data], bool) for mark in '",')
    every = np.arange(len(data))
    assert quotes.positions().tolist() == np.flatnonzero(is_quote).tolist()
    assert commas.before(np.arange(len(data) + 1)).tolist() == [0, *np.cumsum(is_comma)]
    assert quotes.enclosed().at(every).tolist() == (np.cumsum(is_quote) % 2 == 1).tolist()
    assert quotes.next().at(every).tolist() == [True, *is_quote][:-1]
    assert quotes.previous().at(every).tolist() == [*is_quote, False][1:]
    assert bool(commas - quotes.next()) == (is_comma & ~np.append(True, is_quote)[:-1]).any()


def test_a_long_chunk_is_marked_in_pieces(monkeypatch):
    monkeypatch.setattr(marks, "_AT_ONCE", 64)
    assert Marks.of(b"abc," * 50, b",")[0].positions().tolist() == list(range(3, 200, 4))
