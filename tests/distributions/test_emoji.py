import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import fitted

import bayesdsl
from bayesdsl.testing.reference.cells import ReferenceReader

CODER, FAMILY = "👩\u200d💻", "👨\u200d👩\u200d👧"
WALES = "🏴\U000e0067\U000e0062\U000e0077\U000e006c\U000e0073\U000e007f"


def model_of(text, **options):
    return fitted({"x": {"distribution": "multinomial-text", **options}}, {"x": [text, ""], "y": ["a", "b"]})


def tokens(text, **options):
    return set(model_of(text, **options).parameters("x")["token"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Great😀😀job!", {"great", "😀", "job"}),
        ("❤\ufe0fyou ❤", {"❤", "you"}),
        ("👍🏽👍🏿👍", {"👍"}),
        (f"👩🏽\u200d💻{FAMILY}", {CODER, FAMILY}),
        (f"🇩🇪🇫🇷{WALES}", {"🇩🇪", "🇫🇷", WALES}),
        ("1\ufe0f\u20e3#\ufe0f\u20e3 12 #", {"1\u20e3", "#\u20e3", "12"}),
        ("हिन्दी좋아요🎉", {"हिन्दी좋아요", "🎉"}),
    ],
)
def test_each_emoji_is_one_token(text, expected):
    assert tokens(text, emoji=True) == expected


def test_emoji_are_no_tokens_unless_asked_for():
    assert tokens("great😀job 👍🏽") == {"great", "job"}


def test_the_other_tokenizers_keep_an_emoji_whole():
    assert tokens(f"ok!{CODER}", emoji=True, tokenizer="whitespace") == {"ok!", CODER}
    assert tokens(f"ok{CODER}", emoji=True, tokenizer="char") == {"o", "k", CODER}


def test_an_emoji_may_be_a_stop_word_or_part_of_an_ngram():
    assert tokens("so 👍 good🎉", emoji=True, stop_words=["👍🏽"], ngrams=[2, 2]) == {"so good", "good 🎉"}


def test_a_pattern_rules_the_option_out():
    with pytest.raises(bayesdsl.SpecError, match="'pattern' alone"):
        model_of("a", emoji=True, pattern="a")


def test_models_that_differ_in_it_do_not_merge():
    with pytest.raises(bayesdsl.SpecError, match="emoji"):
        model_of("a", emoji=True).merge(model_of("a"))


@given(
    text=st.text("aÉ1# !😀❤🏽🇩🇪🏴\u2139\u200d\ufe0f\u20e3\U000e0067", max_size=12),
    tokenizer=st.sampled_from(["word", "whitespace", "char"]),
)
def test_broken_sequences_are_cut_as_the_reference_cuts_them(text, tokenizer):
    model = model_of(f"a {text}", emoji=True, tokenizer=tokenizer, ngrams=[1, 2])
    plain = model.spec.to_dict(defaults=True)
    expected = ReferenceReader(plain).count_tokens(f"a {text}", plain["features"]["x"])
    assert set(model.parameters("x")["token"]) == set(expected)
