"""Reading a column of free text, and tokenising it into words or character n-grams."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, cast

import numpy as np
import polars as pl

from bayesdsl import limits
from bayesdsl._utils.arrays import Bools, Floats, Ints, factorize, number_keys
from bayesdsl._utils.cache import remembered
from bayesdsl.columns.base import Accepted, Conventions, Reading, Values
from bayesdsl.columns.numbers import Measured
from bayesdsl.columns.spelling import as_text, blank, composed, copied, strings
from bayesdsl.columns.unreadable import UnreadableError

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


# A longer run of characters is no word if it is the whole text, nor is one in a script that has no spaces.
_LONGEST_WORD = 30
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"


def distinct_by_row(row: Ints, names: pl.Series, name: Ints) -> tuple[Ints, pl.Series, Ints]:
    """The different pairs of a row and `names[name]`, sorted by both, and the place of each given pair."""
    rank, width = names.rank("dense").to_numpy().astype(np.intp), len(names) + 1
    _, first, place = np.unique(row * width + rank[name], return_index=True, return_inverse=True)
    return row[first], names.gather(name[first]), place


def words_over(text: pl.Series, options: Tokenising) -> tuple[Ints, pl.Series, Any]:
    """The different words of each row, and their shares of its different n-grams, as words by n-grams.

    An n-gram is shared by its characters that are not spaces. Outside any word, it stands for itself.
    """
    from scipy.sparse import csr_array

    characters, grams = bag_of(text, replace(options, ngrams=(1, 1))), bag_of(text, options)
    is_space = (characters.tokens == " ").to_numpy()[characters.token]
    run, runs = _runs(characters, is_space)
    row_of_run = characters.document[np.diff(run, prepend=-1) != 0]
    long = (runs.str.len_chars() > _LONGEST_WORD).to_numpy()
    is_word = ~(long & (np.bincount(row_of_run)[row_of_run] == 1)) & ~runs.str.contains(_UNSPACED).to_numpy()
    runs = (runs.str.head(_LONGEST_WORD) + "...").zip_with(pl.Series(long), runs)
    start, size = ngram_spans(characters.document, options)
    # One entry for each character of each n-gram. A lone space counts for the word before it.
    gram = np.arange(len(start)).repeat(size)
    character = np.arange(len(gram)) + (start - np.cumsum(size) + size).repeat(size)
    counts = ~is_space[character] | (np.bincount(gram, ~is_space[character]) == 0)[gram]
    gram, within = gram[counts], run[character[counts]]
    name = np.where(is_word[within], within, len(runs) + grams.token[gram])
    row, names, word = distinct_by_row(grams.document[gram], pl.concat([runs, grams.tokens.alias("")]), name)
    pieces, _, piece = distinct_by_row(grams.document, grams.tokens, grams.token)
    share = 1 / (np.bincount(gram)[gram] * np.bincount(piece)[piece[gram]])
    return row, names, csr_array((share, (word, piece[gram])), shape=(len(row), len(pieces)))


def _runs(characters: Bag, is_space: Bools) -> tuple[Ints, pl.Series]:
    """The run between spaces that each character is in or follows, and each without punctuation around it."""
    starts = np.diff(characters.document, prepend=-1) != 0
    starts[1:] |= is_space[:-1]
    run = np.cumsum(starts) - 1
    frame = pl.DataFrame({"run": run, "character": characters.tokens.gather(characters.token)})
    whole = pl.col("character").str.join("").str.strip_chars()
    runs = frame.group_by("run", maintain_order=True).agg(whole)["character"].alias("")
    bare = runs.str.replace_all(r"^\p{P}+|\p{P}+$", "")
    return run, bare.zip_with(bare != "", runs)


@dataclass(frozen=True)
class Text(Reading):
    """Reads `Documents`."""

    tokenising: Tokenising = field(default=Tokenising())
    binary: bool = False
    normalize: Literal["none", "l1", "l2"] = "none"

    @property
    def accepts(self) -> Accepted:
        return Accepted("text", words=self.tokenising.stop_words, cost=self.tokenising.cost)

    def read(self, column: pl.Series, conventions: Conventions) -> Documents:
        text = as_text(conventions.unmarked(column))
        if (where := overlong(text, self.tokenising)) is not None:
            fault = f"which is over the limit of {limits.CELL_TOKENS:,} tokens and n-grams in a cell"
            raise UnreadableError(where, fault, "shorten it, or use words or shorter n-grams")
        return Documents(text, self)


@dataclass(frozen=True)
class Characters(Reading):
    """Reads how many characters a text has once it is trimmed. An empty text is missing."""

    @property
    def accepts(self) -> Accepted:
        return Accepted("text")

    def read(self, column: pl.Series, conventions: Conventions) -> Measured:
        length = as_text(conventions.unmarked(column)).str.strip_chars().str.len_chars()
        return Measured(length.replace(0, None).cast(pl.Float64).to_numpy())


@dataclass(frozen=True)
class Documents(Values):
    """A text for each row. It is tokenised when `bag` is first asked for, unless `tokens` has them."""

    text: pl.Series
    reading: Text
    tokens: Bag | None = None
    # Before Python 3.12, `cached_property` would let only one thread at a time tokenise.
    _bag: list[Bag] = field(default_factory=list, init=False, repr=False, compare=False)

    @property
    def bag(self) -> Bag:
        if not self._bag:
            tokens = self.tokens or bag_of(self.text, self.reading.tokenising)
            self._bag.append(weighed(tokens, self.reading.binary, self.reading.normalize))
        return self._bag[0]

    def missing(self) -> Bools:
        return blank(self.text)

    def take(self, rows: Ints) -> Documents:
        ascending = bool((np.diff(rows) > 0).all())
        tokens = self.tokens.take(rows) if self.tokens and ascending else None
        return Documents(self.text[rows], self.reading, tokens)

    @classmethod
    def joined(cls, parts: Sequence[Documents]) -> Documents:
        return cls(copied([part.text for part in parts]), parts[0].reading)

    def columns(self) -> list[pl.Series]:
        return [self.text]

    def text_bytes(self) -> int:
        return int(self.text.str.len_bytes().cast(pl.Int64).sum())

    def shared(self, readings: Sequence[Reading]) -> Documents:
        reading = cast("Text", readings[0])
        if self.tokens and reading.tokenising == self.reading.tokenising:
            return Documents(self.text, reading, self.tokens)
        return Documents(self.text, reading, bag_of(self.text, reading.tokenising))
