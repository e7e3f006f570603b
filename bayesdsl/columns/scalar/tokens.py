"""The tokens and n-grams of one text, as `bayesdsl.columns.text` gives them for a column.

Outside ASCII, Python's regular expressions have other classes than Rust's, and none for emoji. So a pattern
is matched against a copy of the text in which a *stand-in* takes the place of each such character, and the
tokens are cut from the text at the same positions. Polars splits by any `pattern` that is not simple.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import partial

from bayesdsl.columns.scalar.spelling import WHITE_SPACE, CharacterMap, to_lowercase, to_nfc
from bayesdsl.columns.spelling import to_string_series
from bayesdsl.columns.text import EMOJI_STYLES, TokenizerOptions, preprocess_text, split_tokens

_BLANK_NON_WORDS = CharacterMap({r"\W": " "})
# The same table for ASCII, in which bytes are translated several times as fast as text.
_BLANK_ASCII_NON_WORDS = re.sub(rb"\W", b" ", bytes(range(256)))
_find_runs = re.compile(f"[^{WHITE_SPACE}]+").findall

# To Python, each stand-in is a space, a digit or a word character just if those that it replaces are to Rust.
_CLASS_RULES = {r"\s": " ", r"[\d--0-9]": "٣", r"[\w--\p{ASCII}]": "é", r"[\P{ASCII}\x1c-\x1f]": "€"}
# The classes that the patterns for emoji name, as they spell them, and a stand-in for each.
_EMOJI_RULES = {
    r"\p{Extended_Pictographic}": "©",
    r"\p{Regional_Indicator}": "⚑",
    r"\x{20E3}": "□",
    r"\x{200D}": "ĵ",
    r"[\x{E0020}-\x{E007F}]": "†",
}
_STAND_INS, _EMOJI_STAND_INS = CharacterMap(_CLASS_RULES), CharacterMap(_EMOJI_RULES | _CLASS_RULES)
_EMOJI_STYLES = re.compile(re.sub(r"\\x\{(\w+)\}", lambda code: chr(int(code[1], 16)), EMOJI_STYLES))

# Patterns that Python and Rust read alike, such as \b\w\w+\b and [a-z']+. They are a row of classes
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
    lowercase, emoji = options.lowercase, options.emoji

    def split_in_polars(text: str) -> list[str]:
        return split_tokens(preprocess_text(to_string_series([text]), options), options)[1].to_list()

    split_ascii = split_other = _SPLITTERS[options.tokenizer]
    if emoji:
        split_other = _make_emoji_splitter(options)
    elif options.pattern is not None:
        if not _SIMPLE_PATTERN.fullmatch(options.pattern):
            return split_in_polars
        pattern = re.compile(options.pattern)
        split_ascii, split_other = pattern.findall, partial(_cut_matches, pattern, _STAND_INS)

    def split(text: str) -> list[str]:
        if options.pattern is not None and len(text) > _MAX_BACKTRACKED_LENGTH:
            return split_in_polars(text)
        if text.isascii():
            return split_ascii(text.lower() if lowercase else text)
        return split_other(to_lowercase(to_nfc(text)) if lowercase else to_nfc(text))

    return split


def _make_emoji_splitter(options: TokenizerOptions) -> Splitter:
    """Return a function that splits a normalised text, and makes each emoji a token of its own."""
    regex = options.regex
    for spelling, stand_in in _EMOJI_RULES.items():
        regex = regex.replace(spelling, stand_in)
    pattern = re.compile(regex)

    def split(text: str) -> list[str]:
        text = _EMOJI_STYLES.sub("", text)
        if options.tokenizer == "char":
            text = " ".join(_find_runs(text))
        return _cut_matches(pattern, _EMOJI_STAND_INS, text)

    return split


def _cut_matches(pattern: re.Pattern[str], stand_ins: CharacterMap, text: str) -> list[str]:
    """Return the parts of a text whose stand-ins match a pattern."""
    return [text[match.start() : match.end()] for match in pattern.finditer(text.translate(stand_ins))]


def _split_words(text: str) -> list[str]:
    """Return the runs of word characters."""
    if text.isascii():
        return text.encode().translate(_BLANK_ASCII_NON_WORDS).decode().split()
    return text.translate(_BLANK_NON_WORDS).split()


def _split_characters(text: str) -> list[str]:
    """Return the characters of a trimmed text, with one space for each run of white space."""
    return list(" ".join(_find_runs(text)))


_SPLITTERS: dict[str, Splitter] = {"word": _split_words, "whitespace": _find_runs, "char": _split_characters}
