"""Distributions from outside the package."""

import sqlite3
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import jsonschema
import numpy as np
import polars as pl
import pytest
import yaml
from scipy import stats
from support import ROOT, fitted

import bayesdsl
from bayesdsl import extend

EXAMPLE = ROOT / "examples/von_mises"
SPEC, DATA = EXAMPLE / "shifts.yaml", EXAMPLE / "shifts.csv"
TABLE = {"x": [1.0, 2.0, 3.0, 10.0, 20.0, None], "z": [1.0, 1, 2, 3, 5, 8], "y": list("aaabbb")}


@pytest.fixture
def install(register, monkeypatch, tmp_path):
    """Make entry points visible as pip would."""

    def install(entry_points, package="example"):
        (folder := tmp_path / "site" / f"{package}-1.0.dist-info").mkdir(parents=True)
        (folder / "METADATA").write_text(f"Name: {package}\nVersion: 1.0\n")
        lines = [f"{name} = {value}\n" for name, value in entry_points.items()]
        (folder / "entry_points.txt").write_text("[bayesdsl.distributions]\n" + "".join(lines))
        monkeypatch.syspath_prepend(tmp_path / "site")

    return install


@pytest.fixture
def von_mises(install, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)
    monkeypatch.delitem(sys.modules, "bayesdsl_von_mises", raising=False)
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    install(project["entry-points"]["bayesdsl.distributions"])


def test_an_installed_distribution_is_imported_only_when_a_spec_names_it(von_mises):
    fitted({"x": "gaussian"}, TABLE)
    with pytest.raises(bayesdsl.SpecError, match="did you mean 'von-mises'"):
        fitted({"x": "von-misses"}, TABLE)
    assert "bayesdsl_von_mises" not in sys.modules
    bayesdsl.load_spec(SPEC)
    assert "bayesdsl_von_mises" in sys.modules


def test_the_example_scores_as_scipy_does_in_python_and_sql(von_mises):
    model, hours = bayesdsl.compile(SPEC).fit(DATA), np.array([23.5, 0.5, 12.0, 47.5])
    joint = model.predict_joint_log_proba({"hour": hours})
    for label, _, mean, kappa in model.parameters("hour").rows():
        expected = stats.vonmises.logpdf(hours, kappa, loc=mean, scale=24 / (2 * np.pi)) + np.log(1 / 3)
        assert joint[label].to_list() == pytest.approx(expected)
    assert model.predict({"hour": [23.5, 0.5]}).to_list() == ["night", "night"]
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE t AS SELECT 19.5 AS hour")
    (row,) = database.execute(model.to_sql("sqlite", "t"))
    assert row[2:] == pytest.approx(model.predict_proba({"hour": [19.5]}).row(0))


def test_the_example_goes_through_every_command(von_mises, cli):
    cli("fit", SPEC, DATA, "-o", "m.bayes")
    assert "240 rows" in cli("merge", "m.bayes", "m.bayes", "--again", "-o", "twice.bayes").stderr
    assert "concentration" in cli("show", "m.bayes", "--by-term").stdout
    assert "hour = 0.3" in cli("explain", "m.bayes", DATA, "--row", 0).stdout
    assert bayesdsl.evaluate(SPEC, DATA).accuracy > 0.9
    assert bayesdsl.load_model("m.bayes").importance()["importance"][0] == pytest.approx(1.25, abs=0.15)
    assert "hour" in bayesdsl.report(SPEC, DATA).features
    assert bayesdsl.tune(SPEC, DATA).spec.features["hour"].distribution == "von-mises"
    jsonschema.validate(yaml.safe_load(SPEC.read_text()), bayesdsl.schema())
    unproven = [o.name for o in bayesdsl.check(SPEC, data=DATA, examples=10) if o.status != "passed"]
    assert unproven == ["units_do_not_matter"]


def test_the_example_is_short_and_uses_only_the_public_contract():
    lines = (EXAMPLE / "bayesdsl_von_mises.py").read_text().splitlines()
    assert len(lines) <= 120
    assert {line.split()[1] for line in lines if line.startswith("from bayesdsl")} <= {
        "bayesdsl",
        "bayesdsl.extend",
    }


@pytest.mark.parametrize(
    ("value", "message"),
    [("no_such_module:Thing", "cannot load .*ModuleNotFoundError"), ("json:loads", "not a Feature class")],
)
def test_a_broken_entry_point_is_named(install, value, message):
    install({"broken": value})
    with pytest.raises(bayesdsl.SpecError, match=message):
        fitted({"x": "broken"}, TABLE)


def test_two_packages_cannot_offer_one_name(install):
    install({"twin": "a:A"}, "first")
    install({"twin": "b:B"}, "second")
    with pytest.raises(bayesdsl.SpecError, match="uninstall one"):
        fitted({"x": "twin"}, TABLE)


@dataclass(frozen=True)
class Decay(extend.Density):
    mean: extend.Floats

    def log_density(self, x):
        return -np.abs(x) / self.mean - np.log(2 * self.mean)

    def parameters(self):
        return {"mean": self.mean}


class Laplace(extend.Feature):
    """The least that a distribution can be."""

    distribution: Literal["laplace"] = "laplace"

    def summarise(self, values, rows):
        return extend.Sums.of(values, rows, size=np.abs(values.numbers))

    def estimate(self, statistic, context):
        return Decay(statistic.observed(), (statistic["size"] + 1) / (statistic.count + 1))


def test_a_model_names_the_distribution_that_is_missing(register, monkeypatch, cli):
    register(Laplace)
    fitted({"x": "laplace"}, TABLE).save("m.bayes")
    monkeypatch.delitem(bayesdsl.distributions.registry._known, "laplace")
    message = cli("show", "m.bayes", code=1).stderr
    assert "'laplace', which is not installed" in message
    assert "damaged" not in message
    assert b"test_extend" not in Path("m.bayes").read_bytes()


def test_what_a_distribution_lacks_is_refused_by_name(register):
    register(Laplace)
    model = fitted({"x": "laplace"}, TABLE)
    with pytest.raises(bayesdsl.SpecError, match="the laplace feature 'x' cannot be exported"):
        model.to_sql("duckdb", "t")
    with pytest.raises(bayesdsl.SpecError, match="the laplace feature 'x' has no levels"):
        model.importance("x")
    outcomes = {outcome.name: outcome for outcome in bayesdsl.check(model.spec, examples=6)}
    exact = outcomes["log_space_matches_linear_space"]
    assert (exact.status, exact.detail) == ("skipped", "the distribution 'laplace' has no reference formula")
    assert outcomes["merged_shards_equal_one_fit"].status == "passed"


def test_sums_fade_and_forget_even_a_wild_value(register, tmp_path):
    register(Laplace)
    rows, wild = {"x": [0.1, -0.2, 4.0, -6.0], "y": list("aabb")}, {"x": [1e11, 0.3], "y": list("ab")}
    fitted({"x": "laplace"}, rows).update(wild, decay=0.5).save(tmp_path / "m.bayes")
    left = bayesdsl.load_model(tmp_path / "m.bayes").forget(wild, weight=1)
    assert left.parameters("x")["mean"].to_list() == pytest.approx([(0.15 + 1) / 2, (5 + 1) / 2], rel=1e-14)


class OwnSums(extend.Sums):
    @classmethod
    def total(cls, parts, groups):
        return super().total(parts, groups)


class AddsOnly(Laplace):
    statistic = OwnSums

    def summarise(self, values, rows):
        return OwnSums.of(values, rows, size=np.abs(values.numbers))


def test_a_statistic_that_only_adds_is_refused_by_name(register):
    register(AddsOnly)
    model = fitted({"x": "laplace"}, TABLE).update(TABLE)
    with pytest.raises(bayesdsl.SpecError, match=r"'x' cannot forget, .* distribution 'laplace'"):
        model.forget(TABLE)
    with pytest.raises(bayesdsl.SpecError, match=r"'x' cannot decay, .* distribution 'laplace'"):
        model.update(TABLE, decay=0.5)
    assert {outcome.status for outcome in bayesdsl.check(model.spec, examples=4)} == {"passed", "skipped"}


def decay_sql(self, writer, x):
    return [f"-abs({x}) / {writer.number(mean)} - {writer.number(np.log(2 * mean))}" for mean in self.mean]


def whole_sql(self, writer):
    x = writer.read_number()
    return [f"coalesce({density}, 0)" for density in decay_sql(self, writer, x)]


@pytest.mark.parametrize(("hook", "write"), [("log_density_sql", decay_sql), ("sql", whole_sql)])
def test_either_sql_hook_of_a_density_is_exported_with_weight_and_offsets(register, monkeypatch, hook, write):
    register(Laplace)
    monkeypatch.setattr(Decay, hook, write)
    model = fitted({"x": {"distribution": "laplace", "weight": 0.5, "offsets": {"a": 1}}}, TABLE)
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE t AS SELECT -4.5 AS x UNION ALL SELECT NULL")
    found = [row[2:] for row in database.execute(model.to_sql("sqlite", "t"))]
    np.testing.assert_allclose(found, model.predict_proba({"x": [-4.5, None]}).to_numpy(), atol=1e-12)


@pytest.mark.parametrize(
    ("wrong", "message"), [(lambda _, x: x[:, 0], "shape"), (lambda _, x: x * [np.nan, 1], "NaN")]
)
def test_a_term_that_gives_nonsense_is_refused(register, monkeypatch, wrong, message):
    register(Laplace)
    monkeypatch.setattr(Decay, "log_density", wrong)
    with pytest.raises(bayesdsl.BayesDSLError, match=f"the laplace feature 'x' gave .*{message}"):
        fitted({"x": "laplace"}, TABLE).predict({"x": [1.0, 2.0]})


def test_a_built_in_name_cannot_be_taken(register):
    class Usurper(Laplace):
        distribution: Literal["gaussian"] = "gaussian"

    with pytest.raises(bayesdsl.SpecError, match="built-in"):
        register(Usurper)


@dataclass(frozen=True)
class Gap(Decay):
    def encode(self, values):
        first, second = values.parts()
        return first.numbers - second.numbers

    def observed(self):
        return [self.training, self.training]

    def draw(self, canvas, values):
        canvas.curve(extend.Measured(self.encode(values)), self.log_likelihoods)


class Difference(Laplace):
    """Reads two columns, and has an option without a default."""

    counting = ("minus",)
    distribution: Literal["difference"] = "difference"
    minus: str

    def column_names(self):
        return (self.column, self.minus)

    def summarise(self, values, rows):
        first, second = values.parts()
        return super().summarise(extend.Measured(first.numbers - second.numbers), rows)

    def estimate(self, statistic, context):
        return Gap(statistic.observed(), super().estimate(statistic, context).mean)


def test_a_distribution_may_read_several_columns(register):
    register(Laplace), register(Difference)
    table = pl.concat([pl.DataFrame(TABLE)] * 5)
    model = fitted({"x": {"distribution": "difference", "minus": "z"}}, table)
    by_hand = table.with_columns(x=pl.col("x") - pl.col("z"))
    assert model.predict_proba(table).equals(fitted({"x": "laplace"}, by_hand).predict_proba(by_hand))
    assert model.annotate(table, reasons=1, by="term")["reason_1"][4] == "x = 20, 5"
    assert "x" in bayesdsl.report(model.spec, table).features
    assert "failed" not in {outcome.status for outcome in bayesdsl.check(model.spec, data=table, examples=3)}
    with pytest.raises(bayesdsl.SpecError, match="'minus' is required"):
        fitted({"x": "difference"}, TABLE)
