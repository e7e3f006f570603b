"""The comments and blank lines of a hand-written spec survive being written again."""

import re

import pytest
from support import ROOT

import bayesdsl
from bayesdsl.spec.definition import attach_comments, get_comments

SPACED = """\
# Who leaves?

# Written for the retention team.

description: Churn.
target: churned  # from billing


features:
  # The contract.
  plan: categorical
  autopay: bernoulli

  # Money.

  monthly_fee: gaussian

  support_calls: poisson

  # customer_id: left out

# What must hold.
expectations:
  - class: 'yes'
    at_most: 1

  - class: 'no'
    at_least: 0
"""


def rewritten(text):
    spec = bayesdsl.parse_spec(text)
    return attach_comments(spec, get_comments(spec)).to_yaml()


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_every_comment_and_blank_line_is_written_where_it_stood(line_end):
    assert rewritten(SPACED.replace("\n", line_end)) == SPACED


def test_a_blank_line_is_kept_after_a_block_of_text_and_not_repeated_for_entries_on_one_line():
    text = "description: |\n  One\n\n  Two\n\ntarget: y\n\nfeatures: {a: gaussian, b: poisson}\n\n"
    assert rewritten(text) == (
        'description: "One\\n\\nTwo\\n"\n\ntarget: y\n\nfeatures:\n  a: gaussian\n  b: poisson\n'
    )


def test_tuning_keeps_them_and_adds_none_when_it_is_repeated():
    text = SPACED
    for _ in range(2):
        tuning = bayesdsl.tune(bayesdsl.parse_spec(text), ROOT / "examples/customers.csv", max_terms=5)
        text = tuning.spec.to_yaml()
        assert "# Tuned on" in text
        for kept in ("\n\n\nfeatures:", "  # The contract.\n  plan:", "\n\n  # Money.\n\n  monthly_fee:"):
            assert text.count(kept) == 1
        assert "\n\n  # customer_id: left out\n\n# What must hold.\nexpectations:" in text
        # Each heading of a group of features, and the list of edges, brings one blank line of its own.
        headings = re.findall(r"\n\n(  # (Added by|These have|The model)|edges:)", text)
        assert text.splitlines().count("") == SPACED.splitlines().count("") + len(headings)
