"""What a short command imports, since that is where most of its time goes."""

import pytest
from support import PENGUINS, ROOT, python

import bayesdsl
from bayesdsl.distributions.registry import BUILT_IN_NAMES, find_distribution, get_distribution_name

RUN_AND_LIST_MODULES = """
import atexit, sys
from bayesdsl.cli import main
atexit.register(lambda: print(*sys.modules))
main()
"""
OTHER_WORK = {
    "bayesdsl": "evaluation export inspection sklearn testing tuning verify",
    "bayesdsl.cli": "evaluation_commands model_commands rendering spec_commands",
    "bayesdsl.columns": "conditions expressions related vectors",
    "bayesdsl.distributions": "binned expression_tree kernel_density multinomial multivariate poisson",
    "bayesdsl.io": "arff database.connection documents excel frames json related",
    "bayesdsl.model": "cluster evidence forgetting records scorecard training_checks",
    "bayesdsl.spec": "expression_parser schema yaml_tree",
}
OTHER_LIBRARIES = ["filelock", "hypothesis", "rich", "scipy", "sqlite3", "yaml"]


@pytest.mark.parametrize(
    ("spec", "table", "also_unused"),
    [
        ("penguins", PENGUINS, ["bayesdsl.distributions.text"]),
        ("churn", ROOT / "examples/customers.csv", []),
    ],
    ids=["plain", "text"],
)
def test_predict_imports_only_what_the_model_and_the_file_need(tmp_path, spec, table, also_unused):
    bayesdsl.compile(ROOT / f"specs/{spec}.yaml").fit(table).save(tmp_path / "m.bayes")
    result = python("-c", RUN_AND_LIST_MODULES, "predict", "m.bayes", table, "-o", "out.csv", cwd=tmp_path)
    assert result.stderr == "wrote out.csv\n"
    imported = set(result.stdout.split())
    assert "bayesdsl.model.scoring" in imported
    unused = [f"{package}.{name}" for package, names in OTHER_WORK.items() for name in names.split()]
    assert not imported.intersection([*unused, *OTHER_LIBRARIES, *also_unused])


def test_each_built_in_distribution_is_listed_under_its_own_name():
    assert tuple(get_distribution_name(find_distribution(name)) for name in BUILT_IN_NAMES) == BUILT_IN_NAMES
