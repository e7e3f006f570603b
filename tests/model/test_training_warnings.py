import pytest
from support import fitted

import bayesdsl
from bayesdsl import BayesDSLWarning

LEVELS = {"x": "categorical"}


def labelled(labels, **top):
    return fitted(LEVELS, {"x": ["u"] * len(labels), "y": labels}, **top)


@pytest.mark.parametrize("pair", [("HER2+", "HER2-"), ("rh-pos+", "rh-pos"), ("<50K pa", ">50K pa")])
def test_labels_that_differ_by_a_sign_are_no_slip(pair):
    assert set(labelled([pair[0]] * 100 + [pair[1]] * 5).classes) == set(pair)


@pytest.mark.parametrize(
    ("options", "idle"),
    [({}, "don't"), ({"tokenizer": "whitespace"}, "new york"), ({"pattern": r"\w\w+"}, "a")],
)
def test_a_stop_word_that_is_no_token_is_named(options, idle):
    feature = {"distribution": "multinomial-text", "stop_words": ["The", idle], **options}
    with pytest.warns(BayesDSLWarning, match=f"never gives the stop words .{idle}.;"):
        fitted({"x": feature}, {"x": ["the rain", "sun"], "y": ["A", "B"]})


def test_a_capitalised_null_stays_text_and_says_so():
    text = "target: y\ndata: {missing: NULL}\nfeatures: {x: gaussian}\nsample_weight: %s"
    with pytest.warns(BayesDSLWarning, match="<spec>:4:16: Null is read as text"):
        assert bayesdsl.parse_spec(text % "Null").sample_weight == "Null"
    assert bayesdsl.parse_spec(text % "'NULL'").sample_weight == "NULL"
