"""Random specs with their tables. Derived columns are also computed here, without the package."""

import datetime
import operator
import re
from dataclasses import dataclass

import numpy as np
import polars as pl

import bayesdsl

WORDS = ["red", "sky", "fox", "a", "harbour"]
OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
NUMBER_READERS = ["gaussian", "gaussian", "kernel-density", "bins", "edges", "edges", "threshold"]


def pick(random, choices):
    return choices[random.integers(len(choices))]


def numbers_of(cells):
    """Return a column as floats, with dates and durations as seconds and NaN for a gap."""
    if cells.dtype.is_temporal():
        cells = cells.cast(pl.Datetime("us")) if cells.dtype == pl.Date else cells
        return cells.to_physical().cast(pl.Float64).to_numpy() / 1e6
    return cells.cast(pl.Float64).to_numpy()


def columns_of(name, feature):
    return feature.get("columns") or [feature.get("column", name)]


def draw_column(random, kind, y):
    """Draw few different values, so that real rows reach the corners of the domain."""
    size = pick(random, [3, 5, 9, 40])
    centres, spreads = random.uniform(0, size, y.max() + 1), random.uniform(0.15, 0.7, y.max() + 1) * size
    rank = np.round(random.normal(centres[y], spreads[y])).astype(int) % size
    if kind == "real":
        return pl.Series((np.sort(random.normal(0, 2, size)) * pick(random, [1, 1, 30])).round(2)[rank])
    if kind == "positive":
        return pl.Series(np.sort(random.lognormal(0, 1, size) + 0.01).round(2)[rank])
    if kind == "count":
        return pl.Series(rank % 12 * (y != pick(random, [0, 1, -1, -1, -1, -1])))
    if kind == "whole":
        return pl.Series(rank - size // 2)
    if kind == "flag":
        return pl.Series(pick(random, [[False, True], [0, 1], ["no", "yes"]])).gather(rank % 2)
    if kind == "level":
        return pl.Series(["p", "qq", "rrrr", "s", "ttt", "uuuuuuu"]).gather(rank % 6)
    if kind in ("text", "list"):
        bags = [
            [WORDS[(start + at) % 5] for at in random.poisson(0.7, random.integers(1, 9))] for start in rank
        ]
        return pl.Series(bags if kind == "list" else [" ".join(bag) for bag in bags])
    reach = pick(random, [5, 4e4, 5e5, 2e7, 2e8])
    # The dates of a domain are whole seconds.
    decimals = pick(random, [0, 0, int(kind == "duration")])
    microseconds = np.sort(random.uniform(0, reach, size)).round(decimals)[rank] * 1e6
    durations = pl.Series(microseconds.round().astype(np.int64)).cast(pl.Duration("us"))
    if kind == "duration":
        return durations
    # The clocks of Paris are put back within hours of this.
    moments = durations + datetime.datetime(2021, 10, 30, 21)
    return moments.cast(pl.Date) if reach > 1e6 and random.random() < 0.3 else moments


def draw_leaf(random, kinds):
    """Return the text of an operand that reads a column, and a function that computes it from a table."""
    name = pick(
        random, [name for name, kind in kinds.items() if kind not in ("list", "flag", "chosen level")]
    )
    if kinds[name] in ("text", "level"):
        return f"length({name})", lambda table: numbers_of(table[name].str.len_chars().replace(0, None))
    if kinds[name] == "date" and random.random() < 0.75:
        part = pick(random, ["hour", "weekday", "day", "month", "year"])
        zone = pick(random, [None, None, "Europe/Paris", "Asia/Kolkata"])

        def time_part(table):
            moments = table[name].cast(pl.Datetime("us")).dt.replace_time_zone("UTC")
            return numbers_of(getattr(moments.dt.convert_time_zone(zone or "UTC").dt, part)())

        return f'{part}({name}, "{zone}")' if zone else f"{part}({name})", time_part
    if kinds[name] in ("date", "duration"):
        return f"days({name})", lambda table: numbers_of(table[name]) / 86_400
    return name, lambda table: numbers_of(table[name])


def draw_expression(random, kinds, depth):
    """Return the text of an expression, and a function that computes it from a table."""
    if depth == 0:
        return draw_leaf(random, kinds)
    text, left = draw_expression(random, kinds, depth - 1)
    operation = pick(random, [*OPERATORS, *OPERATORS, "ln", "abs", "null_if"])
    if operation == "abs":
        return f"abs({text})", lambda table: np.abs(left(table))
    if operation == "ln":
        return (
            f"ln({text})",
            lambda table: pl.Series(np.where(left(table) > 0, left(table), np.nan)).log().to_numpy(),
        )
    constant = pick(random, [-2, -1, 0.1, 0.5, 1, 2, 3])
    other, right = str(constant), lambda table: np.full(len(table), float(constant))
    if random.random() < 0.55:
        other, right = draw_expression(random, kinds, random.integers(depth))
    if operation == "null_if":
        return f"null_if({text}, {other})", lambda table: np.where(
            left(table) == right(table), np.nan, left(table)
        )
    if random.random() < 0.5:
        text, left, other, right = other, right, text, left

    def arithmetic(table):
        operand = right(table)
        operand = np.where(operand == 0, np.nan, operand) if operation == "/" else operand
        return OPERATORS[operation](left(table), operand)

    return f"({text} {operation} {other})", arithmetic


def as_condition(holds, *operands):
    """Return 1 or 0, and NaN wherever one of the operands is missing."""
    return np.where(np.isnan(sum(operands)), np.nan, holds)


def draw_condition(random, kinds, table, depth):
    """Return the text of a condition, and a function that computes it. Its constants are in the table."""
    if depth:
        (text, left), word = (
            draw_condition(random, kinds, table, depth - 1),
            pick(random, ["and", "or", "not"]),
        )
        if word == "not":
            return f"(not {text})", lambda table: 1 - left(table)
        other, right = draw_condition(random, kinds, table, random.integers(depth))
        decisive = float(word == "or")
        return f"({text} {word} {other})", lambda table: np.where(
            (left(table) == decisive) | (right(table) == decisive),
            decisive,
            as_condition(1 - decisive, left(table), right(table)),
        )
    spelled = [name for name, kind in kinds.items() if kind in ("level", "flag", "count")]
    if spelled and random.random() < 0.4:
        name = pick(random, spelled)
        levels = sorted({pick(random, table[name].cast(pl.String).drop_nulls().to_list()) for _ in range(2)})
        return f"({name} in {levels})", lambda table: numbers_of(texts_of(table[name]).is_in(levels))
    text, left = draw_expression(random, kinds, pick(random, [0, 0, 0, 1]))
    values = left(table)
    constant = float(pick(random, [*values[np.isfinite(values)], 1]))
    if random.random() < 0.1:
        listed = [constant, 2.0]
        return f"({text} in {listed})", lambda table: as_condition(np.isin(left(table), listed), left(table))
    symbol, other, right = pick(random, list(COMPARISONS)), repr(constant), lambda table: constant
    if random.random() < 0.25:
        other, right = draw_leaf(random, kinds)
    return f"({text} {symbol} {other})", lambda table: as_condition(
        COMPARISONS[symbol](left(table), right(table)), left(table), right(table)
    )


def texts_of(cells):
    """Return cells as text. A counterexample has a column of counts as floats."""
    return (
        cells.cast(pl.String).str.strip_suffix(".0") if cells.dtype == pl.Float64 else cells.cast(pl.String)
    )


def draw_conditional(random, kinds, table):
    """Return the text of an expression with a condition, a function that computes it, and its kind."""
    text, condition = draw_condition(random, kinds, table, pick(random, [0, 0, 1, 1, 2]))
    form = pick(random, ["flag", "flag", "number", "number", "text"])
    if form == "flag":
        return text, condition, "real"
    if form == "number":
        (one, then), (other, otherwise) = (draw_expression(random, kinds, random.integers(2)) for _ in "ab")
        if random.random() < 0.4:
            other, otherwise = "1", lambda table: 1.0
        # A bare `if` of two columns would pass their cells to a categorical feature as text.
        return (
            f"(if({text}, {one}, {other}) + 0)",
            lambda table: np.where(condition(table) == 1, then(table), otherwise(table)),
            "real",
        )
    name = pick(random, [None, *[name for name, kind in kinds.items() if kind == "level"] * 3])

    def choose(table):
        cells = table[name] if name else pl.Series(["qq"] * len(table))
        return cells.clone().set(pl.Series(condition(table) == 1), "p")

    return f"if({text}, 'p', {name or repr('qq')})", choose, "chosen level"


def draw_orders(random, y):
    """Return a column of related records, and the values of some aggregates of them by their text."""
    amounts = [random.integers(1, 4 + 2 * label, random.poisson(1 + label)).tolist() for label in y]
    aggregates = {
        "count(orders)": [len(cell) for cell in amounts],
        "sum(orders.amount, where=orders.amount > 1)": [sum(x for x in cell if x > 1) for cell in amounts],
        "mean(orders.amount)": [sum(cell) / len(cell) if cell else None for cell in amounts],
    }
    return pl.Series("orders", [[{"amount": x} for x in cell] for cell in amounts]), aggregates


def draw_reader(random, cells, kind):
    """Return the options of a feature that can read these cells."""
    values = cells.drop_nulls().unique().sort()
    if kind == "list":
        return {"distribution": "multinomial"}
    if kind == "text":
        more = [{"binary": True}, {"normalize": "l1"}, {"normalize": "l2"}, {"ngrams": [1, 2]}]
        more += [{"complement": True}, {"distribution": "multinomial", "separator": " "}]
        return {"distribution": "multinomial-text"} | pick(
            random, [{}, {}, {"distribution": "categorical"}, *more]
        )
    if kind in ("flag", "level", "chosen level"):
        ways = ["categorical", *["bernoulli"] * 2 * (kind == "flag")]
    elif kind in ("date", "duration"):
        ways = ["gaussian", "bins", "bins", "kernel-density"]
    else:
        x = numbers_of(values)
        ways = [*NUMBER_READERS, *["categorical"] * 3 * (len(x) <= 12), *["lognormal"] * 3 * bool(x[0] > 0)]
        ways += ["poisson"] * 3 * bool(x[0] >= 0 and (x % 1 == 0).all())
        ways += ["bernoulli"] * 5 * (set(x) <= {0, 1})
    way = pick(random, ways)
    options = {"distribution": way}
    if way == "bins":
        options = {"distribution": "binned"} | pick(random, [{"bins": 3}, {"bins": 6}, {"penalty": 0.1}])
    elif way == "edges":
        edges = random.choice(x, random.integers(1, 4)) + pick(random, [0, 0.25])
        options = {"distribution": "binned", "edges": sorted(set(edges.tolist()))}
    elif way == "threshold":
        options = {"distribution": "bernoulli", "threshold": float(pick(random, x))}
    elif way == "categorical" and kind != "flag" and random.random() < 0.4:
        declared = random.permutation(values.to_list())[: max(2, len(values) - 1)].tolist()
        options |= pick(random, [{"min_count": int(random.integers(2, 9))}, {"levels": declared}])
    if kind not in ("flag", "date", "duration") and len(values) > 2 and random.random() < 0.2:
        marker = pick(random, [values[0], values[-1], pick(random, values.to_list())])
        if marker not in options.get("levels", ()):
            options["missing_values"] = [marker]
    if options["distribution"] in ("bernoulli", "categorical", "binned") and random.random() < 0.3:
        options["missing"] = "level"
    elif not cells.null_count() and "missing_values" not in options and random.random() < 0.15:
        options["missing"] = "error"
    return options


def draw_group(random, table, names):
    """Return the options of a feature of several of these columns of numbers."""
    counts = [name for name in names if table[name].min() >= 0]
    if len(counts) > 1 and random.random() < 0.3:
        return {"distribution": "multinomial", "columns": counts[:4]}
    return {
        "distribution": "multivariate-gaussian",
        "columns": random.permutation(names)[: random.integers(2, 7)].tolist(),
        "pooling": pick(random, [0, 0.5, 1]),
        "partial": pick(random, ["marginalize", "skip"]),
        "smoothing": pick(random, [1e-2, 0.3]),
    } | pick(random, [{}, {"degrees_of_freedom": 4}])


def add_scoring_options(random, features, classes):
    possible_parents = []
    for name, feature in features.items():
        feature["weight"] = pick(random, [1, 1, 1, 0.3, 2, 0]) if name != "f0" else 1
        if random.random() < 0.2:
            feature["offsets"] = {pick(random, classes): round(random.normal(), 2)}
        countable = feature["distribution"] in (
            "bernoulli",
            "categorical",
            "binned",
            "poisson",
            "multinomial",
        )
        if countable and random.random() < 0.2:
            feature["smoothing"] = 0
        if feature["distribution"] in ("bernoulli", "categorical") or "edges" in feature:
            if possible_parents and random.random() < 0.5:
                feature["parents"] = random.permutation(possible_parents)[: random.integers(1, 3)].tolist()
            possible_parents.append(name)


@dataclass(frozen=True, eq=False)
class Generated:
    """`table` has the derived columns too, and `formulas` has the functions that compute them."""

    spec: dict
    table: pl.DataFrame
    formulas: dict
    classes: list
    orders: pl.Series | None = None

    def derive(self, table, *, keep=None):
        """Compute the derived columns of a table anew, except for the one to `keep`."""
        for name, formula in self.formulas.items():
            if name != keep:
                table = table.with_columns(pl.Series(name, formula(table), nan_to_null=True))
        return table

    def fit(self, *, reading=None):
        """Fit the spec. With `reading`, fit an equal model that takes that derived column from the table."""
        derived = {name: text for name, text in self.spec["derived"].items() if name != reading}
        table = self.table.drop(derived).with_columns([] if self.orders is None else [self.orders])
        return bayesdsl.compile(self.spec | {"derived": derived}).fit(table)

    def is_accepted(self, table):
        """Tell in which rows every feature accepts its values."""
        accepted = np.ones(len(table), bool)
        for name, feature in self.spec["features"].items():
            for column in set(columns_of(name, feature)).intersection(self.formulas):
                if table[column].dtype == pl.String:
                    accepted &= table[column].is_not_null().to_numpy() | (feature.get("missing") != "error")
                    continue
                x, way = numbers_of(table[column]), feature["distribution"]
                x = np.where(np.isin(x, feature.get("missing_values", [])), np.nan, x)
                refused = np.isnan(x) & (feature.get("missing") == "error")
                refused |= (x <= 0) & (way == "lognormal") | (x < 0) & (way in ("poisson", "multinomial"))
                refused |= (x % 1 > 0) & (way == "poisson")
                if way == "bernoulli" and "threshold" not in feature:
                    refused |= ~np.isnan(x) & ~np.isin(x, [0, 1])
                accepted &= ~refused
        return accepted


def generate_network(random):
    """Draw a spec such as `tune` writes: smoothed bins with parents, and sums and ratios of two columns."""
    classes = list("ABC"[: pick(random, [2, 2, 3])])
    y = np.arange(pick(random, [24, 60])) % len(classes)
    drawn = [pick(random, ["real", "positive", "count", "whole"]) for _ in range(random.integers(2, 5))]
    kinds = {f"{kind}{at}": kind for at, kind in enumerate(drawn + ["level"] * random.integers(3))}
    table = pl.DataFrame({name: draw_column(random, kind, y) for name, kind in kinds.items()})
    gappy = [name for name in kinds if random.random() < 0.25]
    table = table.with_columns(
        pl.when(pl.Series(random.random(len(y)) > 0.12)).then(name).alias(name) for name in gappy
    )
    numeric, derived, formulas = list(kinds)[: len(drawn)], {}, {}
    for name in [f"d{at}" for at in range(random.integers(3))]:
        (left, right), symbol = random.permutation(numeric)[:2].tolist(), pick(random, "+-//")

        def formula(table, left=left, right=right, symbol=symbol):
            operand = numbers_of(table[right])
            operand = np.where(operand == 0, np.nan, operand) if symbol == "/" else operand
            return OPERATORS[symbol](numbers_of(table[left]), operand)

        derived[name], formulas[name] = f"{left} {symbol} {right}", formula
        table = table.with_columns(pl.Series(name, formula(table) + 0.0, nan_to_null=True))

    features = {}
    for column in [*table.columns, *random.choice(table.columns, random.integers(2, 5)).tolist()]:
        feature = {"distribution": "categorical", "column": column, "weight": pick(random, [1, 0.4, 0.4, 0])}
        if kinds.get(column) != "level":
            edges = random.choice(np.nan_to_num(numbers_of(table[column])), 4)
            feature |= {"distribution": "binned", "edges": sorted(set(edges.tolist()))}
            feature["span"] = pick(random, [0, 0.1])
        feature["missing"] = pick(random, ["skip", "level"])
        if len(features) >= table.width:
            others = [name for name in list(features)[: table.width] if features[name]["column"] != column]
            feature["parents"] = random.permutation(others)[: random.integers(1, 4)].tolist()
            feature |= {"weight": pick(random, [1, 0.4]), "backoff": pick(random, [0.5, 5])}
        if random.random() < 0.2:
            feature["offsets"] = {pick(random, classes): round(random.normal(), 2)}
        features[f"f{len(features)}"] = feature
    if random.random() < 0.3:
        features["group"] = draw_group(random, table, numeric) | {"weight": 0.2}
    spec = {"target": "y", "derived": derived, "features": features}
    return Generated(spec, table.with_columns(y=pl.Series(classes).gather(y)), formulas, classes)


def generate(random, *, conditions=False):
    """Draw a spec and its table. Training may refuse the pair.

    With `conditions`, most derived columns have some, and some read aggregates. The table then has the values
    of those under their text, so only training joins the records.
    """
    classes = list("ABCD"[: pick(random, [2, 2, 2, 3, 3, 4])])
    y = np.arange(pick(random, [24, 60])) % len(classes)
    numeric, has_group = ["real", "positive", "count", "whole"], random.random() < 0.25
    drawn = [pick(random, numeric) for _ in range(random.integers(2, 7) if has_group else 1)]
    others = [*numeric, "flag", "level", "text", "list", "date", "date", "duration"]
    drawn += [pick(random, others) for _ in range(random.integers(0, 4))]
    kinds = {f"{kind}{at}": kind for at, kind in enumerate(drawn)}
    table = pl.DataFrame({name: draw_column(random, kind, y) for name, kind in kinds.items()})
    for name in kinds:
        if random.random() < 0.25:
            table = table.with_columns(
                pl.when(pl.Series(random.random(len(y)) > 0.12)).then(name).alias(name)
            )

    orders, aggregates = draw_orders(random, y) if conditions and random.random() < 0.4 else (None, {})
    table = table.with_columns(pl.Series(text, cells, strict=False) for text, cells in aggregates.items())
    if conditions and random.random() < 0.6:
        kinds["level"], table = "level", table.with_columns(level=draw_column(random, "level", y))

    derived, formulas = {}, {}
    for name in [f"d{at}" for at in range(pick(random, [0, 1, 1, 2, 2, 3]) + conditions)]:
        operands, kind = kinds | dict.fromkeys(aggregates, "real"), "real"
        if conditions and random.random() < 0.8:
            text, formula, kind = draw_conditional(random, operands, table)
        else:
            text, formula = draw_expression(random, operands, pick(random, [0, 1, 1, 2, 2, 3]))
        # Adding 0 turns -0.0 into 0.0, which is how its level is spelled.
        cells = pl.Series(name, formula(table) + 0.0 if kind == "real" else formula(table), nan_to_null=True)
        # In a column that differs only by rounding, the scores are rounding too.
        if (cells.round_sig_figs(6).round(9) if kind == "real" else cells).drop_nulls().n_unique() > 1:
            derived[name], formulas[name], kinds[name] = text, formula, kind
            table = table.with_columns(cells)

    read = [name for name in derived if random.random() < 0.8]
    read += [pick(random, list(kinds)) for _ in range(random.integers(1, 4))]
    read += [pick(random, read) for _ in range(random.integers(2))]
    if conditions:
        # A condition is bounded through its sources only if something else reads one of them.
        sources = [name for name in kinds if re.search(rf"\b{name}\b", " ".join(derived.values()))]
        read += [name for name in sources if name not in read and random.random() < 0.6]
    options = [draw_reader(random, table[name], kinds[name]) | {"column": name} for name in read]
    if has_group:
        options.insert(0, draw_group(random, table, [name for name in kinds if kinds[name] in numeric]))
    features = {f"f{at}": feature for at, feature in enumerate(options)}
    add_scoring_options(random, features, classes)
    spec = {"target": "y", "derived": derived, "features": features, "temperature": pick(random, [1, 1, 3])}
    if random.random() < 0.25:
        spec["costs"] = {"A": {"B": 4}, "B": {classes[-1] if len(classes) > 2 else "A": 0.5}}
    if random.random() < 0.2:
        spec["abstain_below"] = pick(random, [0.45, 0.6, 0.8])
    spec |= {"related": {"orders": {"key": "id"}}} if aggregates else {}
    return Generated(spec, table.with_columns(y=pl.Series(classes).gather(y)), formulas, classes, orders)
