"""The tokens and n-grams of one text, as `bayesdsl.columns.text` gives them for a column.

Polars still splits a text that has an emoji, or whose `pattern` Python might read differently.
"""

from __future__ import annotations

import re
from collections.abc import Callable

from bayesdsl.columns.scalar.spelling import WHITE_SPACE, CharacterClass, to_lowercase, to_nfc
from bayesdsl.columns.spelling import to_string_series
from bayesdsl.columns.text import (
    EMOJI_CHARACTERS,
    EMOJI_STYLES,
    TokenizerOptions,
    preprocess_text,
    split_tokens,
)

_WORD_CHARACTERS = CharacterClass(r"\w")
# The same class for ASCII, in which bytes are translated several times as fast as text.
_ASCII_WORD_CHARACTERS = re.sub(rb"\W", b" ", bytes(range(256)))
_OUTSIDE_EMOJI = CharacterClass(rf"[^{EMOJI_CHARACTERS}{EMOJI_STYLES}]")
_find_runs = re.compile(f"[^{WHITE_SPACE}]+").findall

# Patterns that Python and Rust read alike on ASCII, such as \b\w\w+\b and [a-z']+. They are a row of classes
# of which only the last repeats. It must match something, since the two treat empty matches differently.
_CLASS = r"(?:\\[wd]|\[(?:\\[wd]|a-z|A-Z|0-9|['_#@$.])+-?\])"
_SIMPLE_PATTERN = re.compile(
    rf"(?:\(\?u\))?(?:\\b)?{_CLASS}*(?:{_CLASS}{{2}}\*|{_CLASS}(?:\+|{{[1-9],}}))(?:\\b)?"
)
# Python backtracks, so a failing \b could take quadratic time in a text longer than this.
_MAX_BACKTRACKED_LENGTH = 2_000

Splitter = Callable[[str], list[str]]


def make_tokenizer(options: TokenizerOptions) -> Splitter:
    """Return a function from a text to its tokens and n-grams, with an entry for each occurrence."""
    split, join = _make_splitter(options), options.joiner.join
    stop_words = frozenset(preprocess_text(to_string_series(options.stop_words), options))
    shortest, longest = options.ngrams

    def tokenise(text: str) -> list[str]:
        tokens = split(text)
        if stop_words:
            tokens = [token for token in tokens if token not in stop_words]
        if longest == 1:
            return tokens
        ngrams, shifted = tokens.copy() if shortest == 1 else [], [tokens]
        for size in range(2, longest + 1):
            shifted.append(tokens[size - 1 :])
            if size >= shortest:
                ngrams += map(join, zip(*shifted, strict=False))
        return ngrams

    return tokenise


def _make_splitter(options: TokenizerOptions) -> Splitter:
    """Return a function that preprocesses a text and splits it into single tokens."""
    pattern, lowercase, emoji = options.pattern, options.lowercase, options.emoji

    def split_in_polars(text: str) -> list[str]:
        return split_tokens(preprocess_text(to_string_series([text]), options), options)[1].to_list()

    if pattern is not None:
        if not _SIMPLE_PATTERN.fullmatch(pattern):
            return split_in_polars
        find_matches = re.compile(pattern).findall

        def split_by_pattern(text: str) -> list[str]:
            if text.isascii() and len(text) <= _MAX_BACKTRACKED_LENGTH:
                return find_matches(text.lower() if lowercase else text)
            return split_in_polars(text)

        return split_by_pattern

    split_prepared = _SPLITTERS[options.tokenizer]

    def split(text: str) -> list[str]:
        if text.isascii():
            return split_prepared(text.lower() if lowercase else text)
        prepared = to_lowercase(to_nfc(text)) if lowercase else to_nfc(text)
        return (
            split_in_polars(text)
            if emoji and not _OUTSIDE_EMOJI.covers(prepared)
            else split_prepared(prepared)
        )

    return split


def _split_words(text: str) -> list[str]:
    """Return the runs of word characters."""
    if text.isascii():
        return text.encode().translate(_ASCII_WORD_CHARACTERS).decode().split()
    return text.translate(_WORD_CHARACTERS).split()


def _split_characters(text: str) -> list[str]:
    """Return the characters of a trimmed text, with one space for each run of white space."""
    return list(" ".join(_find_runs(text)))


_SPLITTERS: dict[str, Splitter] = {"word": _split_words, "whitespace": _find_runs, "char": _split_characters}
