"""Scoring one record, for which making and reading a table would take nearly all the time.

The terms' expression trees are turned into Python functions once. A `Program` reads the record's cells and
computes the numbers and indices that the trees need, and each `Interpreter` turns some of those into scores.
A plug-in's term is scored as a table of one row. So is the whole record if one of its cells is unusual or
invalid, or if reasons or points are wanted.

The law `records_match_batches` checks that the two ways agree.
"""

from bayesdsl.model.records.scorer import Prediction, Record, RecordScorer

__all__ = ["Prediction", "Record", "RecordScorer"]
