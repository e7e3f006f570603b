"""Claims about a generated model that its real rows just break or just keep."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl
from verify.generated_models import columns_of, numbers_of, pick

from bayesdsl.verify.domains import UNSEEN_LEVEL

# A claim is false by at least this much probability, and by this share of it.
LEAST_BREACH, MARGIN = 1e-7, 1e-4
SIGNS = {"increases_with": 1, "decreases_with": -1}


@dataclass(frozen=True)
class Claim:
    """`witness` has the rows that break it. Where it is None, no real row does, though another may."""

    expectation: dict
    witness: list | None

    @property
    def kind(self):
        return next(key for key in self.expectation if key not in ("class", "given"))


def reading_of(feature):
    way = feature["distribution"]
    if way == "categorical":
        return "levels"
    if way == "bernoulli" and "threshold" not in feature:
        return "flags"
    return "words" if way.startswith("multinomial") and "columns" not in feature else "numbers"


def flags_of(cells):
    return numbers_of(cells.replace({"no": "0", "yes": "1"}) if cells.dtype == pl.String else cells)


def words_of(cell):
    return cell.split() if isinstance(cell, str) else cell or []


class Claims:
    """Draws claims about one model, and scores rows through its public methods."""

    def __init__(self, generated, random):
        self.generated, self.random = generated, random
        self.table, self.features = generated.table, generated.spec["features"]
        self.fit = cache(generated.fit)
        self.model = self.fit(reading=None)

    def score(self, table, label, direct=None):
        """Return a class's probability, which is NaN in an impossible row, and whether it is predicted."""
        model = self.fit(reading=direct)
        table = table.drop(set(self.generated.formulas) - {direct}, strict=False)
        chances = model.predict_proba(table)[label].to_numpy()
        return chances, (model.predict(table) == label).fill_null(False).to_numpy()

    def present(self, name, cells):
        """Tell which cells are not missing to a feature."""
        markers = self.features[name].get("missing_values", [])
        # A marker also matches the 32-bit float that is nearest to it.
        markers = [*markers, *(float(np.float32(x)) for x in markers if isinstance(x, float))]
        return np.array([cell is not None and cell not in markers for cell in cells.to_list()])

    def meets(self, given, table):
        met = np.ones(len(table), bool)
        for name, condition in given.items():
            feature = self.features[name]
            for cells in table.select(columns_of(name, feature)):
                if condition is None:
                    met &= ~self.present(name, cells)
                elif isinstance(condition, dict) and "contains" in condition:
                    met &= [condition["contains"] in words_of(cell) for cell in cells.to_list()]
                elif isinstance(condition, dict):
                    ends = pl.Series([condition.get("min"), condition.get("max")], strict=False)
                    low, high = numbers_of(ends.str.to_datetime() if ends.dtype == pl.String else ends)
                    # A missing count is 0.
                    cells = cells.fill_null(0) if feature["distribution"] == "multinomial" else cells
                    x = numbers_of(cells)
                    met &= self.present(name, cells) & ~(x < low) & ~(x > high)
                elif reading_of(feature) == "flags":
                    met &= np.isin(flags_of(cells), condition)
                else:
                    met &= np.array([cell in condition for cell in cells.to_list()])
        return met

    def values_of(self, name):
        """Return the values that training saw of a feature of one column, without those it does not know."""
        feature = self.features[name]
        cells = self.table[feature["column"]]
        counts = cells.filter(self.present(name, cells)).value_counts().sort(cells.name)
        values = counts.filter(pl.col("count") >= feature.get("min_count", 1))[cells.name]
        return values.filter(values.is_in(feature["levels"])) if "levels" in feature else values

    def draw_condition(self, name, row):
        """Return a `given` for one feature, which this row meets. It is empty if the feature allows none."""
        feature, random = self.features[name], self.random
        cells = [row[column] for column in columns_of(name, feature)]
        present = [self.present(name, cell)[0] for cell in cells]
        if not any(present):
            return {name: None}
        if not all(present) or cells[0].dtype == pl.Duration:
            return {}
        if "columns" in feature:
            return {name: {"min": min(cell[0] for cell in cells), "max": max(cell[0] for cell in cells)}}
        (cell,), reading = cells, reading_of(feature)
        if reading == "words":
            return {name: {"contains": words_of(cell.to_list()[0])[0]}}
        if reading == "flags":
            return {name: [bool(flags_of(cell)[0])]}
        if cell[0] not in (values := self.values_of(name).to_list()):
            return {}
        if reading == "levels" or (cell.dtype.is_numeric() and random.random() < 0.25):
            return {name: list(dict.fromkeys([cell[0], pick(random, [cell[0], *values])]))}
        at = values.index(cell[0])
        low, high = (
            values[max(at - pick(random, [0, 0, 1, 4]), 0)],
            values[: at + pick(random, [1, 1, 2, 5])][-1],
        )
        if cell.dtype.is_temporal():
            low, high = (f"{end:%Y-%m-%d %H:%M:%S.%f}" for end in (low, high))
        return {name: pick(random, [{"min": low}, {"max": high}, *[{"min": low, "max": high}] * 3])}

    def draw_given(self, *, leaving=()):
        """Describe a real row, in few features or in all. The more, the nearer real rows are to the worst."""
        row, share = (
            self.table[int(self.random.integers(len(self.table)))],
            pick(self.random, [0, 0.4, 0.8, 1]),
        )
        given = {}
        for name in self.random.permutation(list(self.features)).tolist():
            if self.random.random() < share and not {*leaving} & {*columns_of(name, self.features[name])}:
                given |= self.draw_condition(name, row)
        return given

    def about_single_rows(self):
        given, label = self.draw_given(), pick(self.random, self.generated.classes)
        rows = self.table.filter(self.meets(given, self.table))
        (chances, predicted), about = self.score(rows, label), {"class": label, "given": given}
        for key, sign in (("at_least", 1), ("at_most", -1)):
            worst = int(np.argmin(sign * chances))
            breach = max(MARGIN * min(chances[worst], 1 - chances[worst]), LEAST_BREACH)
            if 0 <= (bound := float(chances[worst] + sign * breach)) <= 1:
                yield Claim(about | {key: bound}, rows[worst].to_dicts())
            if self.random.random() < 0.35 and 0 < (bound := float(chances[worst] - 100 * sign * breach)) < 1:
                yield Claim(about | {key: bound}, None)
        always = bool(predicted.mean() > 0.5) != (self.random.random() < 0.3)
        yield Claim(
            about | {"predicted": always}, rows.filter(predicted != always).head(1).to_dicts() or None
        )

    def about_changes(self):
        """Set a feature's columns to each of their training values, in every real row."""
        name, label = pick(self.random, list(self.features)), pick(self.random, self.generated.classes)
        feature, reading = self.features[name], reading_of(self.features[name])
        columns = columns_of(name, feature)
        direct = next((column for column in columns if column in self.generated.formulas), None)
        if direct and len(columns) > 1:
            return
        given = self.draw_given(leaving=columns if self.random.random() < 0.8 else ())
        if not isinstance(given.get(name), dict) or reading == "words":
            given.pop(name, None)
        settings = self.table.select(columns).unique(maintain_order=True)
        about = {"class": label, "given": given}

        rows, chances = self.vary(settings, given, label, direct)
        moves = np.nan_to_num(np.fmax.reduce(chances, axis=1) - np.fmin.reduce(chances, axis=1))
        if moves.max() > 2 * LEAST_BREACH:
            row = int(moves.argmax())
            ends = [row * len(settings) + int(end(chances[row])) for end in (np.nanargmin, np.nanargmax)]
            within = float(moves.max() - max(MARGIN * moves.max(), LEAST_BREACH))
            yield Claim(about | {"ignores": name, "within": within}, rows[ends].to_dicts())
        if self.random.random() < 0.35:
            yield Claim(about | {"ignores": name, "within": min(1.0, float(moves.max()) * 1.05)}, None)

        if reading == "words" or "columns" in feature or len(values := self.values_of(name)) < 2:
            return
        if reading == "levels":
            given = given | {name: values.to_list()}
        rows, chances = self.vary(values.to_frame(), given, label, direct)
        for key, sign in SIGNS.items():
            falls = np.triu(np.nan_to_num(sign * (chances[:, :, None] - chances[:, None, :])))
            row, first, second = map(int, np.unravel_index(falls.argmax(), falls.shape))
            ends = rows[[row * len(values) + first, row * len(values) + second]].to_dicts()
            if falls.max() > LEAST_BREACH or falls.max() <= 0:
                yield Claim(about | {"given": given, key: name}, ends if falls.max() > 0 else None)

    def vary(self, settings, given, label, direct):
        """Return every real row under every setting, and their probabilities, with NaN outside the claim."""
        rows = self.table.drop(settings.columns).join(settings, how="cross", maintain_order="left_right")
        rows = self.generated.derive(rows, keep=direct)
        inside, chances = (
            self.meets(given, rows) & self.generated.is_accepted(rows),
            np.full(len(rows), np.nan),
        )
        if inside.any():
            chances[inside] = self.score(rows.filter(inside), label, direct)[0]
        return rows, chances.reshape(len(self.table), len(settings))

    def is_broken_by(self, claim, counterexample):
        """Tell whether the rows break a claim, or return None if they are not rows of a table."""
        expectation, bound = claim.expectation, claim.expectation[claim.kind]
        varied = columns_of(bound, self.features[bound]) if claim.kind in ("ignores", *SIGNS) else []
        direct = next((column for column in varied if column in self.generated.formulas), None)
        if not {*counterexample[0]} <= {*self.table.columns} - ({*self.generated.formulas} - {direct}):
            return None
        blanks = self.table.drop(*counterexample[0]).clear(len(counterexample))
        rows = blanks.hstack(pl.DataFrame(counterexample))
        chances, predicted = self.score(rows, expectation["class"], direct)
        if not self.meets(expectation["given"], self.generated.derive(self.typed(rows), keep=direct)).all():
            return False
        if claim.kind == "predicted":
            return not np.isnan(chances[0]) and bool(predicted[0]) != bound
        if not varied:
            return bool(chances[0] < bound if claim.kind == "at_least" else chances[0] > bound)
        if any(
            counterexample[0][name] != cell for name, cell in counterexample[1].items() if name not in varied
        ):
            return False
        if claim.kind == "ignores":
            return bool(abs(chances[1] - chances[0]) > expectation["within"])
        return bool(SIGNS[claim.kind] * (chances[1] - chances[0]) < 0) and self.rises(
            expectation, bound, rows
        )

    def rises(self, expectation, name, rows):
        cells = self.typed(rows)[self.features[name]["column"]]
        if reading_of(self.features[name]) == "levels":
            first, second = map(expectation["given"][name].index, cells)
        else:
            first, second = flags_of(cells)
        return bool(first < second)

    def typed(self, rows):
        """Give rows the types of the table, since a counterexample spells levels and flags as text."""
        for cells in rows:
            dtype = self.table[cells.name].dtype
            if cells.dtype == dtype == pl.String:
                rows = rows.with_columns(cells.replace({"false": "no", "true": "yes"}))
            elif cells.dtype == pl.String:
                numbers = cells.replace({"false": "0", "true": "1", UNSEEN_LEVEL: "987654"})
                numbers = numbers.cast(pl.Float64, strict=False)
                rows = rows.with_columns(numbers.cast(dtype) if dtype == pl.Boolean else numbers)
            elif cells.dtype == pl.Null:
                rows = rows.with_columns(cells.cast(dtype))
        return rows
