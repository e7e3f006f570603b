"""Reading one cell in Python gives what reading a column gives, or is declined."""

import datetime as dt
import random
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
import pytest

from bayesdsl.columns.base import CellConventions
from bayesdsl.columns.conditions import SameValue
from bayesdsl.columns.expressions import TIME_PARTS, Level, TimePart
from bayesdsl.columns.numbers import Numbers
from bayesdsl.columns.scalar.expressions import find_scalar_function
from bayesdsl.columns.scalar.numbers import make_number_reader
from bayesdsl.columns.scalar.spelling import UnusualCellError, to_key, write_cell
from bayesdsl.columns.scalar.tokens import make_tokenizer
from bayesdsl.columns.spelling import as_text, fold_case, normalize_spelling
from bayesdsl.columns.text import TokenizerOptions, tokenise_documents

# Python's and Rust's classes, case mappings or normal forms differ on many of these, or depend on context.
PIECES = [
    *"aZ_9 '.-#\t\n\x00\x1c\x1f\x85\xa0\u2003\u200b\u200d\u3000",
    *"éÉßİıǅΣσʕ²½‿Ⓐ中한\u0301\u0323\u1100\u1161\u212bकि",
    *"\ua7cb\ua7dc\U00010d50\U00011f41\U000105d2\u0307\U00020000\U000e0067",
    *"👍🏽❤\ufe0f\u20e3🇫🇷©ℹ⚑ĵ†٣",
    *("the", "The cat", "1.00", "-0.0", "7\ufe0f\u20e3", "👩\u200d💻", "🏴\U000e0067\U000e007f"),
]
_random = random.Random(0)
TEXTS = [
    "".join(_random.choices(pieces, k=_random.randrange(9)))
    for pieces in (PIECES, [piece for piece in PIECES if piece.isascii()])
    for _ in range(150)
] + [*PIECES, "ΟΔΟΣ ΟΔΟΣʕ", "\U000105d2\u0307"]


@pytest.mark.parametrize(
    "options",
    [
        TokenizerOptions(),
        TokenizerOptions(lowercase=False, ngrams=(2, 3), stop_words=("the", "É")),
        TokenizerOptions("whitespace", ngrams=(1, 2)),
        TokenizerOptions("char", ngrams=(1, 3), stop_words=("A",)),
        *(TokenizerOptions(tokenizer, emoji=True) for tokenizer in ("word", "whitespace", "char")),
        *(
            TokenizerOptions(pattern=pattern)
            for pattern in (r"\b\w\w+\b", r"[a-z']+", r"\S+$", "[[:alpha:]]*")
        ),
    ],
    ids=lambda options: options.pattern or options.tokenizer,
)
def test_a_text_has_the_tokens_that_it_has_in_a_column(options):
    bag, tokenise = tokenise_documents(pl.Series(TEXTS), options), make_tokenizer(options)
    tokens = bag.tokens.to_numpy()[bag.token]
    for row, text in enumerate(TEXTS):
        assert sorted(tokenise(text)) == sorted(tokens[bag.document == row]), ascii(text)


@pytest.mark.parametrize("case_sensitive", [False, True])
def test_a_text_has_the_key_that_it_has_in_a_column(case_sensitive):
    keys = fold_case(normalize_spelling(pl.Series(TEXTS)), case_sensitive)
    assert [to_key(text, case_sensitive) for text in TEXTS] == keys.to_list()


def test_a_cell_of_another_type_is_written_as_in_a_column():
    for cell in (True, -7, 2**62, 3.0, -0.0, 1e18, 0.1, 1e-4, 1e15 + 0.5, -np.inf, dt.date(987, 6, 5)):
        assert write_cell(cell) == as_text(pl.Series([cell])).item()
    for cell in (1e-5, 1e19, 10**30, "\ud800", b"a", ["a"]):
        with pytest.raises(UnusualCellError):
            write_cell(cell)


def make_reader(markers=()):
    quantities = ("numbers", "dates", "times")
    return make_number_reader("any", quantities, markers, refuse_missing=False, may_group_thousands=False)


def test_a_cell_has_exactly_the_number_that_it_has_in_a_column():
    paris, india = ZoneInfo("Europe/Paris"), dt.timezone(dt.timedelta(minutes=330))
    cells = [None, True, 2**53 + 1, -999, " 12 ", "-0.10", "007", "1.234", "-999.0", "N/A", "Gone", ""]
    cells += ["2024-02-29", "1969-12-31T23:59:59.25Z", "2024-06-01 08:05-03:30", "07:30", "23:59:59.001"]
    cells += [dt.date(1900, 1, 1), dt.time(7, 30, 1, 5), dt.datetime(1960, 1, 2, 3, 4, 5, 678)]
    cells += [dt.datetime(2024, 10, 27, 2, 30, fold=fold, tzinfo=paris) for fold in (0, 1)]
    cells += [dt.datetime(2024, 1, 1, tzinfo=india)]
    markers = ("-999", "gone")
    expected = [Numbers().read(pl.Series([cell]), CellConventions(markers)).numbers[0] for cell in cells]
    np.testing.assert_array_equal(list(map(make_reader(markers), cells)), expected)


@pytest.mark.parametrize(
    "cell",
    [
        *("1,5", "1_000", "١٢", "$5", "inf", "01/02/2024", "2023-02-29", "2024-01-01 23:59:59.99999999"),
        *(1e101, 10**400, dt.datetime(2024, 3, 31, 2, 30, tzinfo=ZoneInfo("Europe/Paris"))),
    ],
    ids=lambda cell: ascii(cell)[:30],
)
def test_a_cell_that_needs_a_format_or_is_invalid_is_declined(cell):
    with pytest.raises(UnusualCellError):
        make_reader()(cell)


@pytest.mark.parametrize("zone", [None, "Europe/Paris", "Australia/Lord_Howe"])
def test_the_parts_of_a_time_are_those_of_a_column_also_when_the_clocks_change(zone):
    around_changes = [start + 1800 * np.arange(-6, 7) - 0.5 for start in (1711846800, 1712415600)]
    seconds = np.concatenate([*around_changes, [-3e9, -0.5, 5.01e9, np.nan]])
    for part in TIME_PARTS:
        node = TimePart("t", part, zone)
        expected = node.compute({node.source: pl.Series(seconds, nan_to_null=True)}, len(seconds))
        np.testing.assert_array_equal(list(map(find_scalar_function(node), seconds.tolist())), expected)


def test_two_cells_are_the_same_value_as_in_columns():
    cells = [None, " ", "a", "A", "1", "1.0", "+1", "1.", "01", ".5", "5E-1", "1_0", "10", "inf", "Infinity"]
    cells += ["nan", "1e15", "1000000000000000", "1e999", "١"]
    pairs, node = [(one, other) for one in cells for other in cells], SameValue(Level("a"), Level("b"), False)
    sources = list(node.sources())
    expected = node.compute(
        dict(zip(sources, map(pl.Series, zip(*pairs, strict=True)), strict=True)), len(pairs)
    )
    np.testing.assert_array_equal([find_scalar_function(node)(*pair) for pair in pairs], expected)
