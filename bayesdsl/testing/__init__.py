"""Property tests for any spec: Hypothesis strategies, laws, and an exact reference to compare with.

A law is a function that asserts something about a `Case`: a spec, a table to train on and rows to predict.
`verify` tries one law on generated cases, and `check` tries them all along with the spec's expectations.

    @pytest.mark.parametrize("law", LAWS)
    def test_spec(law):
        verify(law, "specs/churn.yaml")
"""

from bayesdsl.testing.case import Case, cases
from bayesdsl.testing.change_laws import (
    decay_equals_row_weights,
    forgetting_equals_leaving_out,
    new_spec_equals_new_fit,
)
from bayesdsl.testing.checking import Outcome, check, verify
from bayesdsl.testing.column_laws import columns_match_brute_force
from bayesdsl.testing.invariance_laws import (
    batches_do_not_matter,
    column_order_does_not_matter,
    label_names_do_not_matter,
    merged_shards_equal_one_fit,
    missing_equals_left_out,
    records_match_batches,
    row_order_does_not_matter,
    saving_changes_nothing,
    units_do_not_matter,
    weights_equal_copies,
)
from bayesdsl.testing.laws import (
    LAWS,
    contributions_add_up,
    likelihoods_are_normalised,
    log_space_matches_linear_space,
    monotone_features_move_one_way,
    posteriors_are_normalised,
    predict_is_the_best_class,
    predicting_changes_nothing,
    wide_tables_do_not_underflow,
)
from bayesdsl.testing.related_laws import future_rows_change_nothing, nested_rows_match_keyed_tables
from bayesdsl.testing.strategies import from_model, from_spec, queries_from_spec, specs

__all__ = [
    "LAWS",
    "Case",
    "Outcome",
    "batches_do_not_matter",
    "cases",
    "check",
    "column_order_does_not_matter",
    "columns_match_brute_force",
    "contributions_add_up",
    "decay_equals_row_weights",
    "forgetting_equals_leaving_out",
    "from_model",
    "from_spec",
    "future_rows_change_nothing",
    "label_names_do_not_matter",
    "likelihoods_are_normalised",
    "log_space_matches_linear_space",
    "merged_shards_equal_one_fit",
    "missing_equals_left_out",
    "monotone_features_move_one_way",
    "nested_rows_match_keyed_tables",
    "new_spec_equals_new_fit",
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
