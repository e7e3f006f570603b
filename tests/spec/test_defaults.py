import pytest

import bayesdsl
from bayesdsl import SpecError

SPEC = """\
target: y
defaults:
  categorical: {smoothing: 0.5, missing: level}
  binned: {bins: 4}
features:
  a: categorical
  b: {distribution: categorical, smoothing: 1}
  c: binned
  d: {distribution: binned, edges: [1]}
  e: gaussian
"""


def test_a_default_serves_the_features_that_neither_set_it_nor_rule_it_out():
    a, b, c, d, e = bayesdsl.parse_spec(SPEC).features.values()
    assert (a.smoothing, a.missing, b.smoothing, b.missing) == (0.5, "level", 1, "level")
    assert (c.bins, d.bins, e.smoothing) == (4, None, 1e-9)


def test_a_spec_is_written_back_as_short_as_it_was():
    assert bayesdsl.parse_spec(SPEC).to_yaml() == SPEC


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("smoothing: 0.5", "smothing: 0.5", "3:17: unknown option 'smothing'"),
        ("  binned:", "  bined:", "4:3: unknown distribution 'bined'"),
        ("bins: 4", "column: z", "4:12: 'column' is set for each feature"),
        ("{bins: 4}", "4", "4:11: the defaults for 'binned' must be a mapping"),
    ],
)
def test_a_faulty_default_is_reported_once_where_it_stands(old, new, message):
    with pytest.raises(SpecError, match=message) as caught:
        bayesdsl.parse_spec(SPEC.replace(old, new))
    assert len(caught.value.problems) == 1
