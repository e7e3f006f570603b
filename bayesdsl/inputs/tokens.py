"""Documents to bags of tokens. Training and prediction both come through `bag_of`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl.arrays import Bools, Floats, Ints, factorize, number_keys
from bayesdsl.inputs.spelling import composed, strings
from bayesdsl.remembering import remembered

_PATTERNS = {"word": r"\w+", "whitespace": r"\S+", "char": r"(?s)."}

_PICTURE, _FLAG_LETTER, _KEYCAP = r"\p{Extended_Pictographic}", r"\p{Regional_Indicator}", r"\x{20E3}"
# A flag, a keycap, or pictures tied by zero-width joiners, with the tags that name a region.
EMOJI = (
    rf"{_FLAG_LETTER}{{1,2}}|[0-9#*]{_KEYCAP}"
    rf"|{_PICTURE}(?:\x{{200D}}{_PICTURE})*[\x{{E0020}}-\x{{E007F}}]*"
)
# Variation selectors and skin tones, which change only how an emoji is drawn.
EMOJI_STYLES = r"[\x{FE0E}\x{FE0F}\x{1F3FB}-\x{1F3FF}]"
# The first alternative that matches is also the longest, so every regex engine cuts alike.
_WITH_EMOJI = {
    "word": rf"{EMOJI}|[^\W{_PICTURE}{_FLAG_LETTER}{_KEYCAP}]+",
    "whitespace": rf"{EMOJI}|[^\s{_PICTURE}{_FLAG_LETTER}{_KEYCAP}]+",
    "char": rf"{EMOJI}|[\s\S]",
}


@dataclass(frozen=True)
class Tokenising:
    """How text is cut into tokens."""

    tokenizer: Literal["word", "whitespace", "char"] = "word"
    pattern: str | None = None
    lowercase: bool = True
    ngrams: tuple[int, int] = (1, 1)
    stop_words: tuple[str, ...] = ()
    emoji: bool = False

    @property
    def regex(self) -> str:
        """What matches one token."""
        return self.pattern or (_WITH_EMOJI if self.emoji else _PATTERNS)[self.tokenizer]

    @property
    def joiner(self) -> str:
        """What stands between the parts of an n-gram."""
        return "" if self.tokenizer == "char" else " "

    @property
    def cost(self) -> int:
        """The memory that a byte of text takes to tokenise, if plain words take 1."""
        return self.ngrams[1] * (2 if self.tokenizer == "char" else 1)

    def never_matched(self) -> list[str]:
        """The stop words that are no token, and so drop nothing."""
        words = strings(self.stop_words)
        bag = bag_of(words, replace(self, stop_words=(), ngrams=(1, 1)))
        whole = bag.tokens.gather(bag.token) == prepared(words, self).gather(bag.document)
        matched = set(bag.document[whole.to_numpy()].tolist())
        return [word for at, word in enumerate(self.stop_words) if at not in matched and word.strip()]


@dataclass(frozen=True)
class Bag:
    """The tokens of `size` documents, as entries in document order. A token may have several entries."""

    size: int
    tokens: pl.Series
    document: Ints
    token: Ints
    # How often each entry occurs, and what it counts for once scaled by length. None means 1.
    occurrences: Floats | None = None
    amount: Floats | None = None

    def take(self, documents: Ints) -> Bag:
        """The plain occurrences in some of the documents, which are given in ascending order."""
        position = np.full(self.size, -1)
        position[documents] = np.arange(len(documents))
        kept = np.flatnonzero(position[self.document] >= 0)
        used, token = np.unique(self.token[kept], return_inverse=True)
        return Bag(len(documents), self.tokens.gather(used), position[self.document[kept]], token)


def overlong(text: pl.Series, options: Tokenising) -> Bools | None:
    """Which cells have too many tokens, if any has."""
    most = limits.CELL_TOKENS // options.ngrams[1]
    if text.estimated_size() <= most or not (text.str.len_bytes() > most).any():
        return None
    tokens = text.str.count_matches(options.regex)
    return (tokens > most).fill_null(False).to_numpy() if (tokens > most).any() else None


def prepared(text: pl.Series, options: Tokenising) -> pl.Series:
    """Text as the tokenizer sees it."""
    text = composed(text)
    if options.lowercase:
        text = text.str.to_lowercase()
    return text.str.replace_all(EMOJI_STYLES, "") if options.emoji else text


@remembered
def bag_of(text: pl.Series, options: Tokenising) -> Bag:
    """Tokenise, drop stop words, and form n-grams."""
    document, words = _split(prepared(text.fill_null("") if text.has_nulls() else text, options), options)
    token, tokens = factorize(words)
    if options.stop_words:
        stopped = tokens.is_in(prepared(strings(options.stop_words), options).to_list()).to_numpy()
        kept = ~stopped[token]
        document, token = document[kept], token[kept]
    bag = Bag(len(text), tokens, document, token)
    return bag if options.ngrams == (1, 1) else _ngrams(bag, options)


def _split(text: pl.Series, options: Tokenising) -> tuple[Ints, pl.Series]:
    if options.tokenizer == "char":
        text = text.str.replace_all(r"\s+", " ").str.strip_chars()
        return _flattened(text.str.extract_all(options.regex) if options.emoji else text.str.split(""))
    return _flattened(text.str.extract_all(options.regex))


def _flattened(lists: pl.Series) -> tuple[Ints, pl.Series]:
    document = np.repeat(np.arange(len(lists)), lists.list.len().to_numpy())
    words = lists.explode(empty_as_null=False)
    # A user's pattern may match the empty string.
    real = words.str.len_bytes() > 0
    return (document, words) if real.all() else (document[real.to_numpy()], words.filter(real))


def _ngrams(words: Bag, options: Tokenising) -> Bag:
    """Grow n-grams as pairs of codes, and spell out only the distinct ones."""
    shortest, longest = options.ngrams
    starts, code, spelled = np.arange(len(words.token)), words.token, words.tokens
    last_of_document = np.diff(words.document, append=-1) != 0
    found: list[tuple[Ints, Ints]] = []
    tokens = strings([])
    for size in range(1, longest + 1):
        if size > 1:
            can_grow = ~last_of_document[starts + size - 2]
            starts, head = starts[can_grow], code[can_grow]
            tail = words.token[starts + size - 1]
            code, owners = number_keys(head * len(words.tokens) + tail)
            spelled = spelled[head[owners]] + options.joiner + words.tokens[tail[owners]]
        if size >= shortest:
            found.append((words.document[starts], code + len(tokens)))
            tokens = pl.concat([tokens, spelled.alias("")], rechunk=True)
    document, token = (np.concatenate(column) for column in zip(*found, strict=True))
    if options.pattern is not None or options.emoji:
        # Tokens that hold spaces, or that are joined without any, can spell one n-gram in two ways.
        same, tokens = factorize(tokens)
        token = same[token]
    order = np.argsort(document, kind="stable")
    return Bag(words.size, tokens, document[order], token[order])


def ngram_spans(document: Ints, options: Tokenising) -> tuple[Ints, Ints]:
    """The first token and the size of each n-gram of these tokens, in the order of `bag_of`'s entries."""
    sizes = range(options.ngrams[0], options.ngrams[1] + 1)
    fitting = [
        np.flatnonzero(document[size - 1 :] == document[: max(0, len(document) - size + 1)]) for size in sizes
    ]
    start, size = np.concatenate(fitting), np.repeat(sizes, [len(own) for own in fitting])
    order = np.argsort(document[start], kind="stable")
    return start[order], size[order]


def weighed(bag: Bag, binary: bool, normalize: str) -> Bag:
    """Apply `binary` and `normalize` to a bag of plain occurrences."""
    if not binary and normalize == "none":
        return bag
    width = max(1, len(bag.tokens))
    pairs = np.sort(bag.document * width + bag.token)
    first = np.flatnonzero(np.diff(pairs, prepend=-1))
    document, token = np.divmod(pairs[first], width)
    counts = np.ones(len(first)) if binary else np.diff(first, append=len(pairs)).astype(np.float64)
    amount = counts
    if normalize == "l1":
        amount = counts / np.bincount(document, counts)[document]
    elif normalize == "l2":
        amount = counts / np.sqrt(np.bincount(document, counts * counts))[document]
    return Bag(bag.size, bag.tokens, document, token, counts, amount)
