"""Print what a model does with its columns: a few lines for each, or the whole curve of one or of a pair."""

from __future__ import annotations

import math
import shutil
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from rich.cells import cell_len
from rich.text import Text

from bayesdsl.cli.terminal import format_count, make_table, make_text, print_lines
from bayesdsl.errors import counted, printable
from bayesdsl.inspection.formatting import format_probability, shorten
from bayesdsl.spec.descriptions import describe_column

if TYPE_CHECKING:
    import polars as pl

    from bayesdsl._utils.arrays import Floats
    from bayesdsl.model.fitted import FittedModel

# Columns past this many are listed without their effects, and so many unused ones are named.
_DETAILED_COLUMNS, _MOST_NAMED = 200, 50
# The longest bar has this many characters, and a level's name in a table that many.
_BAR_WIDTH, _LEVEL_WIDTH = 14, 48
# If a class's name is longer than this, the values start below it and not beside it.
_CLASS_WIDTH = 24
# A factor is written with an exponent beyond a million, and is not written out at all beyond 1e99.
_LARGE_EFFECT, _LARGEST_EFFECT = math.log(1e6), math.log(1e99)


def print_columns(overview: Mapping[str, Any], classes: Sequence[str]) -> None:
    """Print the result of `describe_columns`, with the effects on these classes."""
    is_binary = len(overview["classes"]) == 2
    print_lines(
        "",
        make_text(
            f"×2: the value doubles the odds of the class against the other{'s' * (not is_binary)},", "dim"
        ),
        make_text("on average and compared with not knowing the column.", "dim"),
    )
    detailed, weaker = overview["columns"][:_DETAILED_COLUMNS], overview["columns"][_DETAILED_COLUMNS:]
    for column in detailed:
        by_class, shown = column["by_class"], classes
        print_lines("", _format_title(column))
        if by_class.is_too_large:
            print_lines("  It has too many levels to describe for so many classes; see --by-term.")
        if by_class.holds_arrays:
            print_lines("  It holds arrays, which count as a whole; see --by-term.")
        if is_binary and by_class.is_curve:
            shown = [classes[_find_rarer([entry["count"] for entry in overview["classes"]])]]
        _print_by_class({label: by_class[label] for label in shown})
    if weaker:
        note = f"... and {counted(len(weaker), 'weaker column')}; --json describes them by class"
        print_lines("", make_text(note, "dim"), *map(_format_title, weaker))
    for is_read, heading in ((True, "Read only through derived columns"), (False, "Not used")):
        names = [
            _name_column(column) + (f" [{marks}]" if (marks := _list_marks(column)) else "")
            for column in overview["other_columns"]
            if column["read"] == is_read
        ]
        if names:
            more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
            print_lines("", f"{heading}: {', '.join(names[:_MOST_NAMED])}{more}")


def _find_rarer(counts: Sequence[float]) -> int:
    """Return the index of the rarer of two classes, whose curve stands for both: the other's mirrors it."""
    return int(counts[1] <= counts[0])


def _print_by_class(by_class: Mapping[str, Sequence[Mapping[str, Any]]]) -> None:
    """Print each class's values with their factors. On a terminal, lines break only between two values."""
    labels = [label for label, values in by_class.items() if values]
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else math.inf
    is_long = any(cell_len(label) > _CLASS_WIDTH for label in labels)
    names = [""] * len(labels) if is_long else _pad(labels, right=False)
    for label, name in zip(labels, names, strict=True):
        if is_long:
            print_lines(f"  {shorten(label)}")
        first, *others = (
            f"{printable(shorten(entry['value'], _LEVEL_WIDTH))} {format_factor(entry['effect'])}"
            for entry in by_class[label]
        )
        lines = [f"  {name}  {first}"]
        for phrase in others:
            if cell_len(f"{lines[-1]}, {phrase},") <= width:
                lines[-1] += f", {phrase}"
            else:
                lines[-1:] = [f"{lines[-1]},", " " * (cell_len(name) + 4) + phrase]
        print(*lines, sep="\n")


def format_factor(effect: float) -> str:
    """Format an effect as the factor by which it multiplies the odds, such as "×2.5", "×0.031" or "×4e9"."""
    if abs(effect) > _LARGEST_EFFECT:
        return "×>1e99" if effect > 0 else "×<1e-99"
    factor = math.exp(effect)
    if abs(effect) > _LARGE_EFFECT:
        digit, exponent = f"{factor:.0e}".split("e")
        return f"×{digit}e{int(exponent)}"
    if factor >= 1:
        return f"×{factor:,.{0 if factor >= 9.95 else 1 if factor >= 2 else 2}f}"
    return f"×{factor:.{1 - math.floor(math.log10(factor))}f}"


def _format_title(column: Mapping[str, Any]) -> Text:
    importance = f"  importance {format_probability(column['share'])}  "
    return Text.assemble(make_text(_name_column(column), "bold"), importance, (_list_marks(column), "dim"))


def _name_column(column: Mapping[str, Any]) -> str:
    """Return a column's label and, if that is not its name, the name that `--column` takes."""
    label, name = shorten(column["label"]), shorten(column["column"])
    return name if label == name else f"{label} ({name})"


def _list_marks(column: Mapping[str, Any]) -> str:
    marks = {
        "protected": column["protected"],
        "changeable": column["changeable"],
        "never a reason": not column["reason"],
    }
    return ", ".join(mark for mark, applies in marks.items() if applies)


def print_effects(
    fitted: FittedModel, columns: Sequence[str], effects: pl.DataFrame, classes: Sequence[int]
) -> None:
    """Print the result of `tabulate_column`, for the classes with these indices.

    Of two classes only the rarer is printed, since the effects on the other are their negatives.
    """
    labels, first = [str(label) for label in fitted.classes.labels], describe_column(fitted.spec, columns[0])
    if "word" in effects.columns:
        shown = {labels[index] for index in classes}
        lines = [
            (label, first.name_level(word), f"{effect:+z.2f}", format_factor(effect))
            for label, word, effect in effects.iter_rows()
            if str(label) in shown
        ]
        title = make_text(
            f"{shorten(first.label)}: the effect of each word alone on the log-odds of a class", "bold"
        )
        print_lines(title, "", make_table(["class", "word", "log-odds", "odds"], lines, "llr"))
        return
    against = "each class against the others"
    if len(labels) == 2:
        classes = [_find_rarer(fitted.class_weight.tolist())]
        against = f"{shorten(labels[classes[0]])} against {shorten(labels[1 - classes[0]])}"
    effect, steps = effects["effect"].to_numpy().reshape(-1, len(labels)), effects.gather_every(len(labels))
    levels = first.name_levels(steps["level"]).to_list()
    if len(columns) == 1:
        print_lines(
            make_text(f"{shorten(first.label)}: its effect on the log-odds of {against}", "bold"),
            make_text("Compared with not knowing the column, on average over the training rows.", "dim"),
        )
        _print_curve(levels, steps["count"], {labels[index]: effect[:, index] for index in classes})
        return
    second = describe_column(fitted.spec, columns[1])
    pair = f"{shorten(first.label)} and {shorten(second.label)}"
    if not effect.any():
        print_lines(f"{pair} add nothing beyond their separate effects.")
        return
    print_lines(
        make_text(f"{pair}: their joint effect on the log-odds of {against}", "bold"),
        make_text("It is what the pair adds beyond the two separate effects.", "dim"),
    )
    across = second.name_levels(steps["other_level"].unique(maintain_order=True)).to_list()
    for index in classes:
        if len(classes) > 1:
            print_lines("", make_text(shorten(labels[index]), "bold"))
        grid = effect[:, index].reshape(-1, len(across))
        cells = [[name, *_format_effects(part)] for name, part in zip(across, grid.T, strict=True)]
        _print_grid([first.label, *levels[:: len(across)]], cells)


def _print_curve(levels: Sequence[str], counts: pl.Series, by_class: Mapping[str, Floats]) -> None:
    """Print a line for each step, with its effect on each class or, if there is only one, with a bar."""
    cells = [] if counts.has_nulls() else [["rows", *map(format_count, counts)]]
    if len(by_class) > 1:
        _print_grid(
            ["", *levels], cells + [[label, *_format_effects(effect)] for label, effect in by_class.items()]
        )
        return
    (effect,) = by_class.values()
    cells += [["log-odds", *_format_effects(effect)], ["odds", *map(format_factor, effect)]]
    lengths = np.rint(_BAR_WIDTH * effect / (np.abs(effect).max() or 1.0)).astype(int).tolist()
    left, right = max(0, -min(lengths)), max(0, *lengths)
    bars = [f"{'█' * -length:>{left}}|{'█' * length:<{right}}" for length in lengths]
    _print_grid(["", *levels], [*cells, ["", *bars]])


def _format_effects(effects: Floats) -> list[str]:
    return [f"{effect:+z.2f}" if effect else "0" for effect in effects.tolist()]


def _print_grid(names: Sequence[str], columns: Sequence[Sequence[str]]) -> None:
    """Print columns of cells beside the names of their lines. Those that do not fit continue below.

    Each list starts with its heading. A curve may have more lines than Rich can lay out in good time.
    """
    start, width = _pad(names, right=False), shutil.get_terminal_size().columns
    blocks = [start]
    for column in (_pad(cells, right=True) for cells in columns):
        if blocks[-1] is not start and cell_len(blocks[-1][0]) + 2 + cell_len(column[0]) > width:
            blocks.append(start)
        blocks[-1] = [f"{line}  {cell}" for line, cell in zip(blocks[-1], column, strict=True)]
    for block in blocks:
        print("", *map(str.rstrip, block), sep="\n")


def _pad(cells: Sequence[str], *, right: bool) -> list[str]:
    """Return cells as printable text of one width, aligned to the right or to the left."""
    texts = [printable(shorten(cell, _LEVEL_WIDTH)) for cell in cells]
    width = max(map(cell_len, texts), default=0)
    spaces = [" " * (width - cell_len(text)) for text in texts]
    return [space + text if right else text + space for text, space in zip(texts, spaces, strict=True)]
