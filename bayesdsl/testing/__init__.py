"""Property tests for any spec: strategies, laws, expectations and an exact reference.

@pytest.mark.parametrize("law", LAWS)
def test_spec(law):
    verify(law, "specs/churn.yaml")
"""

from bayesdsl.testing.case import Case, cases
from bayesdsl.testing.checking import Outcome, check, verify
from bayesdsl.testing.laws import (
    LAWS,
    batches_do_not_matter,
    column_order_does_not_matter,
    contributions_add_up,
    label_names_do_not_matter,
    likelihoods_are_normalised,
    log_space_matches_linear_space,
    merged_shards_equal_one_fit,
    missing_equals_left_out,
    monotone_features_move_one_way,
    posteriors_are_normalised,
    predict_is_the_best_class,
    predicting_changes_nothing,
    records_match_batches,
    row_order_does_not_matter,
    saving_changes_nothing,
    units_do_not_matter,
    weights_equal_copies,
    wide_tables_do_not_underflow,
)
from bayesdsl.testing.strategies import from_model, from_spec, queries_from_spec, specs

__all__ = [
    "LAWS",
    "Case",
    "Outcome",
    "batches_do_not_matter",
    "cases",
    "check",
    "column_order_does_not_matter",
    "contributions_add_up",
    "from_model",
    "from_spec",
    "label_names_do_not_matter",
    "likelihoods_are_normalised",
    "log_space_matches_linear_space",
    "merged_shards_equal_one_fit",
    "missing_equals_left_out",
    "monotone_features_move_one_way",
    "posteriors_are_normalised",
    "predict_is_the_best_class",
    "predicting_changes_nothing",
    "queries_from_spec",
    "records_match_batches",
    "row_order_does_not_matter",
    "saving_changes_nothing",
    "specs",
    "units_do_not_matter",
    "verify",
    "weights_equal_copies",
    "wide_tables_do_not_underflow",
]
