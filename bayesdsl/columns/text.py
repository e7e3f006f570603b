"""Reading a column of free text, and tokenising it into a bag of words or character n-grams.

`TextReading` reads a column as `TextValues`, one for each row. `tokenise_documents` tokenises them under the
options of a `TokenizerOptions`, and gives a `TokenBag`, which is a sparse document-term matrix. For
explanations, `share_ngrams_among_words` assigns character n-grams back to the words that they came from.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, cast

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Bools, Floats, Ints, factorize, factorize_keys
from bayesdsl._utils.cache import cache_short_columns
from bayesdsl.columns.base import AcceptedCells, CellConventions, Reading, Values
from bayesdsl.columns.numbers import Measured
from bayesdsl.columns.spelling import (
    as_text,
    concat_strings,
    find_blank_cells,
    normalize_nfc,
    to_string_series,
)
from bayesdsl.columns.unreadable import UnreadableError

_TOKEN_PATTERNS = {"word": r"\w+", "whitespace": r"\S+", "char": r"(?s)."}

_PICTURE, _FLAG_LETTER, _KEYCAP = r"\p{Extended_Pictographic}", r"\p{Regional_Indicator}", r"\x{20E3}"
# A flag, a keycap, or pictures tied by zero-width joiners, with the tags that name a region.
EMOJI = (
    rf"{_FLAG_LETTER}{{1,2}}|[0-9#*]{_KEYCAP}"
    rf"|{_PICTURE}(?:\x{{200D}}{_PICTURE})*[\x{{E0020}}-\x{{E007F}}]*"
)
# Variation selectors and skin tones, which change only how an emoji is drawn.
EMOJI_STYLES = r"[\x{FE0E}\x{FE0F}\x{1F3FB}-\x{1F3FF}]"
# The first alternative that matches is also the longest, so every regex engine cuts alike.
_TOKEN_PATTERNS_WITH_EMOJI = {
    "word": rf"{EMOJI}|[^\W{_PICTURE}{_FLAG_LETTER}{_KEYCAP}]+",
    "whitespace": rf"{EMOJI}|[^\s{_PICTURE}{_FLAG_LETTER}{_KEYCAP}]+",
    "char": rf"{EMOJI}|[\s\S]",
}


# A run of characters is not a word if it is longer than this and the whole text, or in an unspaced script.
_LONGEST_WORD = 30
UNSPACED_SCRIPT = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"


@dataclass(frozen=True)
class TokenizerOptions:
    """The options that say how text is split into tokens, as a text feature's spec gives them."""

    tokenizer: Literal["word", "whitespace", "char"] = "word"
    pattern: str | None = None
    lowercase: bool = True
    ngrams: tuple[int, int] = (1, 1)
    stop_words: tuple[str, ...] = ()
    emoji: bool = False

    @property
    def regex(self) -> str:
        """The regular expression that matches one token."""
        return self.pattern or (_TOKEN_PATTERNS_WITH_EMOJI if self.emoji else _TOKEN_PATTERNS)[self.tokenizer]

    @property
    def joiner(self) -> str:
        """The text between the tokens of an n-gram."""
        return "" if self.tokenizer == "char" else " "

    @property
    def cost(self) -> int:
        """The memory that it takes to tokenise a byte of text, relative to single words."""
        return self.ngrams[1] * (2 if self.tokenizer == "char" else 1)

    def find_unmatched_stop_words(self) -> list[str]:
        """Return the stop words that the tokenizer never gives as one token, and so drop nothing."""
        words = to_string_series(self.stop_words)
        bag = tokenise_documents(words, replace(self, stop_words=(), ngrams=(1, 1)))
        is_whole_word = bag.tokens.gather(bag.token) == preprocess_text(words, self).gather(bag.document)
        matched = set(bag.document[is_whole_word.to_numpy()].tolist())
        return [word for index, word in enumerate(self.stop_words) if index not in matched and word.strip()]


@dataclass(frozen=True)
class TextReading(Reading):
    """Reads a column as free text, to be tokenised and counted with these options."""

    tokenising: TokenizerOptions = field(default=TokenizerOptions())
    binary: bool = False
    normalize: Literal["none", "l1", "l2"] = "none"

    @property
    def accepts(self) -> AcceptedCells:
        return AcceptedCells("text", words=self.tokenising.stop_words, cost=self.tokenising.cost)

    def read(self, column: pl.Series, conventions: CellConventions) -> TextValues:
        text = as_text(conventions.mask_markers(column))
        if (where := _find_overlong_cells(text, self.tokenising)) is not None:
            fault = f"which is over the limit of {limits.CELL_TOKENS:,} tokens and n-grams in a cell"
            raise UnreadableError(where, fault, "shorten it, or use words or shorter n-grams")
        return TextValues(text, self)


@dataclass(frozen=True)
class LengthReading(Reading):
    """Reads the number of characters in each text once it is trimmed. An empty text is missing."""

    @property
    def accepts(self) -> AcceptedCells:
        return AcceptedCells("text")

    def read(self, column: pl.Series, conventions: CellConventions) -> Measured:
        length = as_text(conventions.mask_markers(column)).str.strip_chars().str.len_chars()
        return Measured(length.replace(0, None).cast(pl.Float64).to_numpy())


@dataclass(frozen=True)
class TokenBag:
    """A sparse document-term matrix, as entries in document order.

    A token may have several entries in one document.

    Attributes:
        size: The number of documents, including those without tokens.
        tokens: The text of the distinct tokens.
        document: For each entry, the index of its document.
        token: For each entry, its index in `tokens`.
        occurrences: For each entry, how often it occurs. None means once each.
        amount: For each entry, its count after normalising by the document's length. None means 1 each.
    """

    size: int
    tokens: pl.Series
    document: Ints
    token: Ints
    # How often each entry occurs, and what it counts for once scaled by length. None means 1.
    occurrences: Floats | None = None
    amount: Floats | None = None

    def take(self, documents: Ints) -> TokenBag:
        """Return the bag of some documents, given in ascending order. Each entry must be one occurrence."""
        position = np.full(self.size, -1)
        position[documents] = np.arange(len(documents))
        kept = np.flatnonzero(position[self.document] >= 0)
        used, token = np.unique(self.token[kept], return_inverse=True)
        return TokenBag(len(documents), self.tokens.gather(used), position[self.document[kept]], token)


@dataclass(frozen=True)
class TextValues(Values):
    """A text for each row, which is tokenised when `bag` is first needed.

    Attributes:
        text: The text of each row.
        reading: The options for tokenising and counting.
        tokens: The tokens before `binary` and `normalize` apply, if they were computed in advance.
    """

    text: pl.Series
    reading: TextReading
    tokens: TokenBag | None = None
    # Before Python 3.12, `cached_property` would let only one thread at a time tokenise.
    _bag: list[TokenBag] = field(default_factory=list, init=False, repr=False, compare=False)

    @property
    def bag(self) -> TokenBag:
        """The token counts of each row, with `binary` and `normalize` applied."""
        if not self._bag:
            tokens = self.tokens or tokenise_documents(self.text, self.reading.tokenising)
            self._bag.append(_weight_counts(tokens, self.reading.binary, self.reading.normalize))
        return self._bag[0]

    def missing(self) -> Bools:
        return find_blank_cells(self.text)

    def take(self, rows: Ints) -> TextValues:
        ascending = bool((np.diff(rows) > 0).all())
        tokens = self.tokens.take(rows) if self.tokens and ascending else None
        return TextValues(self.text[rows], self.reading, tokens)

    @classmethod
    def concatenate(cls, parts: Sequence[TextValues]) -> TextValues:
        return cls(concat_strings([part.text for part in parts]), parts[0].reading)

    def columns(self) -> list[pl.Series]:
        return [self.text]

    def count_text_bytes(self) -> int:
        return int(self.text.str.len_bytes().cast(pl.Int64).sum())

    def prepare_for_subsets(self, readings: Sequence[Reading]) -> TextValues:
        reading = cast("TextReading", readings[0])
        if self.tokens and reading.tokenising == self.reading.tokenising:
            return TextValues(self.text, reading, self.tokens)
        return TextValues(self.text, reading, tokenise_documents(self.text, reading.tokenising))


@cache_short_columns
def tokenise_documents(text: pl.Series, options: TokenizerOptions) -> TokenBag:
    """Tokenise each text, drop stop words and form n-grams. The bag has an entry for each occurrence."""
    document, words = split_tokens(
        preprocess_text(text.fill_null("") if text.has_nulls() else text, options), options
    )
    token, tokens = factorize(words)
    if options.stop_words:
        stopped = tokens.is_in(
            preprocess_text(to_string_series(options.stop_words), options).to_list()
        ).to_numpy()
        kept = ~stopped[token]
        document, token = document[kept], token[kept]
    bag = TokenBag(len(text), tokens, document, token)
    return bag if options.ngrams == (1, 1) else _build_ngrams(bag, options)


def preprocess_text(text: pl.Series, options: TokenizerOptions) -> pl.Series:
    """Return the text as the tokenizer sees it: in NFC, with `lowercase` and `emoji` applied."""
    text = normalize_nfc(text)
    if options.lowercase:
        text = text.str.to_lowercase()
    return text.str.replace_all(EMOJI_STYLES, "") if options.emoji else text


def split_tokens(text: pl.Series, options: TokenizerOptions) -> tuple[Ints, pl.Series]:
    """Split prepared text into tokens, and return the document and the text of each."""
    if options.tokenizer == "char":
        text = text.str.replace_all(r"\s+", " ").str.strip_chars()
        return _flatten_tokens(text.str.extract_all(options.regex) if options.emoji else text.str.split(""))
    return _flatten_tokens(text.str.extract_all(options.regex))


def _flatten_tokens(lists: pl.Series) -> tuple[Ints, pl.Series]:
    """Return the document and the text of each non-empty token, given a list of them for each document."""
    document = np.repeat(np.arange(len(lists)), lists.list.len().to_numpy())
    words = lists.explode(empty_as_null=False)
    # A user's pattern may match the empty string.
    non_empty = words.str.len_bytes() > 0
    return (document, words) if non_empty.all() else (document[non_empty.to_numpy()], words.filter(non_empty))


def _build_ngrams(words: TokenBag, options: TokenizerOptions) -> TokenBag:
    """Return the bag of n-grams, given that of single tokens in the order of the text.

    An n-gram is coded as the pair of its first n − 1 tokens and its last one, so that only the distinct
    n-grams need to be spelled out as text.
    """
    shortest, longest = options.ngrams
    starts, code, spellings = np.arange(len(words.token)), words.token, words.tokens
    last_of_document = np.diff(words.document, append=-1) != 0
    entries: list[tuple[Ints, Ints]] = []
    tokens = to_string_series([])
    for size in range(1, longest + 1):
        if size > 1:
            can_grow = ~last_of_document[starts + size - 2]
            starts, prefix = starts[can_grow], code[can_grow]
            last_word = words.token[starts + size - 1]
            code, representatives = factorize_keys(prefix * len(words.tokens) + last_word)
            spellings = (
                spellings[prefix[representatives]] + options.joiner + words.tokens[last_word[representatives]]
            )
        if size >= shortest:
            entries.append((words.document[starts], code + len(tokens)))
            tokens = pl.concat([tokens, spellings.alias("")], rechunk=True)
    document, token = (np.concatenate(column) for column in zip(*entries, strict=True))
    if options.pattern is not None or options.emoji:
        # Tokens that hold spaces, or that are joined without any, can spell one n-gram in two ways.
        merged_codes, tokens = factorize(tokens)
        token = merged_codes[token]
    order = np.argsort(document, kind="stable")
    return TokenBag(words.size, tokens, document[order], token[order])


def _weight_counts(bag: TokenBag, binary: bool, normalize: str) -> TokenBag:
    """Apply the options `binary` and `normalize` to a bag with an entry for each occurrence.

    With `binary`, each count c of a token in a document becomes 1. The amount is then c / Σc for "l1" and c /
    √Σc² for "l2", where the sums are over the document.
    """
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
    return TokenBag(bag.size, bag.tokens, document, token, counts, amount)


def _find_overlong_cells(text: pl.Series, options: TokenizerOptions) -> Bools | None:
    """Return whether each cell has more tokens than the limit allows, or None if no cell has."""
    limit = limits.CELL_TOKENS // options.ngrams[1]
    if text.estimated_size() <= limit or not (text.str.len_bytes() > limit).any():
        return None
    token_counts = text.str.count_matches(options.regex)
    return (token_counts > limit).fill_null(False).to_numpy() if (token_counts > limit).any() else None


def share_ngrams_among_words(text: pl.Series, options: TokenizerOptions) -> tuple[Ints, pl.Series, Any]:
    """Share out each row's character n-grams among the words that they overlap.

    Return the row and the text of each row's distinct words, and a sparse matrix of those words by each row's
    distinct n-grams, whose columns sum to 1. An n-gram is shared equally by its characters that are not
    spaces. Outside any word, as in a script without spaces, it stands for itself.
    """
    from scipy.sparse import csr_array

    characters, ngrams = (
        tokenise_documents(text, replace(options, ngrams=(1, 1))),
        tokenise_documents(text, options),
    )
    is_space = (characters.tokens == " ").to_numpy()[characters.token]
    run, runs = _find_runs(characters, is_space)
    row_of_run = characters.document[np.diff(run, prepend=-1) != 0]
    is_long = (runs.str.len_chars() > _LONGEST_WORD).to_numpy()
    is_word = (
        ~(is_long & (np.bincount(row_of_run)[row_of_run] == 1))
        & ~runs.str.contains(UNSPACED_SCRIPT).to_numpy()
    )
    runs = (runs.str.head(_LONGEST_WORD) + "...").zip_with(pl.Series(is_long), runs)
    start, size = _find_ngram_spans(characters.document, options)
    # One entry for each character of each n-gram. A lone space counts for the word before it.
    ngram = np.arange(len(start)).repeat(size)
    character = np.arange(len(ngram)) + (start - np.cumsum(size) + size).repeat(size)
    is_counted = ~is_space[character] | (np.bincount(ngram, ~is_space[character]) == 0)[ngram]
    ngram, run_of_entry = ngram[is_counted], run[character[is_counted]]
    name_index = np.where(is_word[run_of_entry], run_of_entry, len(runs) + ngrams.token[ngram])
    row, names, word = find_distinct_by_row(
        ngrams.document[ngram], pl.concat([runs, ngrams.tokens.alias("")]), name_index
    )
    row_of_distinct, _, distinct_ngram = find_distinct_by_row(ngrams.document, ngrams.tokens, ngrams.token)
    share = 1 / (np.bincount(ngram)[ngram] * np.bincount(distinct_ngram)[distinct_ngram[ngram]])
    return (
        row,
        names,
        csr_array((share, (word, distinct_ngram[ngram])), shape=(len(row), len(row_of_distinct))),
    )


def _find_runs(characters: TokenBag, is_space: Bools) -> tuple[Ints, pl.Series]:
    """Split documents of single characters into runs between spaces.

    Return the run that each character is in or follows, and the text of each run without the punctuation
    around it.
    """
    starts = np.diff(characters.document, prepend=-1) != 0
    starts[1:] |= is_space[:-1]
    run = np.cumsum(starts) - 1
    frame = pl.DataFrame({"run": run, "character": characters.tokens.gather(characters.token)})
    run_text = pl.col("character").str.join("").str.strip_chars()
    runs = frame.group_by("run", maintain_order=True).agg(run_text)["character"].alias("")
    stripped = runs.str.replace_all(r"^\p{P}+|\p{P}+$", "")
    return run, stripped.zip_with(stripped != "", runs)


def _find_ngram_spans(document: Ints, options: TokenizerOptions) -> tuple[Ints, Ints]:
    """Return the index of each n-gram's first token and its size, in the order of the bag's entries.

    `document` has the document of each single token.
    """
    sizes = range(options.ngrams[0], options.ngrams[1] + 1)
    fitting = [
        np.flatnonzero(document[size - 1 :] == document[: max(0, len(document) - size + 1)]) for size in sizes
    ]
    start, size = np.concatenate(fitting), np.repeat(sizes, [len(starts) for starts in fitting])
    order = np.argsort(document[start], kind="stable")
    return start[order], size[order]


def find_distinct_by_row(row: Ints, names: pl.Series, name_index: Ints) -> tuple[Ints, pl.Series, Ints]:
    """Find the distinct pairs among `(row[i], names[name_index[i]])`, sorted by row and then by name.

    Return the row and the name of each distinct pair, and for each i the index of its pair.
    """
    rank, width = names.rank("dense").to_numpy().astype(np.intp), len(names) + 1
    _, first, pair_index = np.unique(row * width + rank[name_index], return_index=True, return_inverse=True)
    return row[first], names.gather(name_index[first]), pair_index
