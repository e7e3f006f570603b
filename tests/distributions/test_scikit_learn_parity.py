import numpy as np
import polars as pl
import pytest
from scipy.special import softmax
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, ComplementNB, GaussianNB, MultinomialNB
from sklearn.preprocessing import normalize
from support import fitted

RANDOM = np.random.default_rng(0)
Y = RANDOM.integers(0, 3, 400)
WEIGHT = RANDOM.uniform(0.1, 3, 400)
NUMBERS = RANDOM.normal(Y[:, None], [1, 30], (400, 2))
FLAGS = RANDOM.random((400, 2)) < 0.3 + Y[:, None] / 8
CODES = RANDOM.integers(0, 4, (400, 2)) + (Y[:, None] == 1)
TEXTS = [" ".join(RANDOM.choice(["red", "Green", "blue", "a", "é", "42", "the"][y : y + 5], 6)) for y in Y]
FRAME = pl.DataFrame(
    {f"{k}{n}": block[:, n] for k, block in (("g", NUMBERS), ("b", FLAGS), ("c", CODES)) for n in (0, 1)}
    | {"t": TEXTS, "w": WEIGHT, "y": Y}
)


def pair(kind, distribution, smoothing):
    return {f"{kind}{n}": {"distribution": distribution, "smoothing": smoothing} for n in (0, 1)}


def words(**options):
    return CountVectorizer(**{"token_pattern": r"\w+"} | options).fit_transform(TEXTS)


def text(**options):
    return {"t": {"distribution": "multinomial-text", **options}}


PEERS = {
    "gaussian": (pair("g", "gaussian", 0), GaussianNB(var_smoothing=0), NUMBERS),
    "bernoulli": (pair("b", "bernoulli", 0.5), BernoulliNB(alpha=0.5), FLAGS),
    "categorical": (pair("c", "categorical", 2), CategoricalNB(alpha=2), CODES),
    "text": (text(smoothing=0.1), MultinomialNB(alpha=0.1), words()),
}


def assert_same(features, expected, **top):
    np.testing.assert_allclose(
        fitted(features, FRAME, **top).predict_proba(FRAME), expected, rtol=0, atol=1e-9
    )


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("features", "peer", "X"), PEERS.values(), ids=PEERS)
def test_each_distribution_alone(features, peer, X, weighted):
    expected = peer.fit(X, Y, sample_weight=WEIGHT if weighted else None).predict_proba(X)
    assert_same(features, expected, sample_weight="w" if weighted else None)


def test_all_four_together():
    joint = sum(peer.fit(X, Y).predict_joint_log_proba(X) for _, peer, X in PEERS.values())
    features = {name: options for declared, _, _ in PEERS.values() for name, options in declared.items()}
    assert_same(features, softmax(joint - 3 * np.log(np.bincount(Y) / len(Y)), axis=1))


def test_variance_smoothing_of_a_lone_feature():
    expected = GaussianNB(var_smoothing=0.3).fit(NUMBERS[:, :1], Y).predict_proba(NUMBERS[:, :1])
    assert_same({"g0": {"distribution": "gaussian", "smoothing": 0.3}}, expected)


@pytest.mark.parametrize(
    ("ours", "X"),
    [
        ({"ngrams": [1, 3]}, words(ngram_range=(1, 3))),
        ({"binary": True, "lowercase": False}, words(binary=True, lowercase=False)),
        ({"stop_words": ["The"], "ngrams": [2, 2]}, words(stop_words=["the"], ngram_range=(2, 2))),
        (
            {"tokenizer": "char", "ngrams": [1, 2]},
            words(analyzer="char", ngram_range=(1, 2), token_pattern=None),
        ),
        ({"pattern": r"\b\w\w+\b"}, words(token_pattern=r"\b\w\w+\b")),
        ({"max_vocabulary": 4}, words(max_features=4)),
        ({"binary": True, "min_count": 150}, words(binary=True, min_df=150)),
        ({"normalize": "l2"}, normalize(words())),
        ({"normalize": "l1", "binary": True}, normalize(words(binary=True), "l1")),
    ],
)
def test_text_options(ours, X):
    assert_same(text(**ours), MultinomialNB().fit(X, Y).predict_proba(X))


def test_complement_under_a_uniform_prior():
    assert_same(text(complement=True), ComplementNB().fit(words(), Y).predict_proba(words()), prior="uniform")
