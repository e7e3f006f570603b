import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bayesdsl.io.csv import records
from bayesdsl.io.csv.records import BitMask

TEXT = st.lists(st.sampled_from([b'"', b",", b"x" * 61, b"x"]), max_size=30).map(b"".join)


@given(TEXT)
def test_bits_agree_with_a_flag_for_each_byte(data):
    quotes, commas = BitMask.from_bytes(data, '",')
    is_quote, is_comma = (np.array([byte == ord(mark) for byte in data], bool) for mark in '",')
    every = np.arange(len(data))
    assert quotes.positions().tolist() == np.flatnonzero(is_quote).tolist()
    assert commas.count_before(np.arange(len(data) + 1)).tolist() == [0, *np.cumsum(is_comma)]
    assert quotes.prefix_xor().contains(every).tolist() == (np.cumsum(is_quote) % 2 == 1).tolist()
    assert quotes.shift_forward().contains(every).tolist() == [True, *is_quote][:-1]
    assert quotes.shift_back().contains(every).tolist() == [*is_quote, False][1:]
    assert bool(commas - quotes.shift_forward()) == (is_comma & ~np.append(True, is_quote)[:-1]).any()


def test_a_long_chunk_is_marked_in_pieces(monkeypatch):
    monkeypatch.setattr(records, "_BLOCK_BYTES", 64)
    assert BitMask.from_bytes(b"abc," * 50, ",")[0].positions().tolist() == list(range(3, 200, 4))
