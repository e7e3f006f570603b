import polars as pl

from bayesdsl._utils.cache import cache_by_cell, cache_short_columns


def test_few_strings_are_worked_on_once_for_each_option_and_a_caller_cannot_spoil_the_result():
    calls = []

    @cache_short_columns
    def repeated(column, times):
        calls.append(times)
        return column.to_list() * times

    repeated(pl.Series(["a", None]), 1).clear()
    assert repeated(pl.Series(["a", None]), 1) == ["a", None]
    assert repeated(pl.Series(["a", None]), 2) == ["a", None, "a", None]
    assert calls == [1, 2]


def test_many_long_or_typed_cells_are_not_kept():
    calls = []
    work = cache_short_columns(calls.append)
    for column in (pl.Series(["a"] * 65), pl.Series(["a" * 10_000]), pl.Series([1])):
        work(column)
        work(column)
    assert len(calls) == 6


def test_cells_are_remembered_in_any_company():
    calls = []

    @cache_by_cell
    def upper(text):
        calls.append(len(text))
        return text.str.to_uppercase()

    assert [upper(pl.Series(cells)).to_list() for cells in (["a", "B"], ["B"], ["B", "a", "a"])] == [
        ["A", "B"],
        ["B"],
        ["B", "A", "A"],
    ]
    assert calls == [2]
