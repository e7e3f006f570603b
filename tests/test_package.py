import ast
import sys

import hypothesis
import pytest
from support import PENGUINS, ROOT, fitted, python

import bayesdsl

LAYERS = [
    {"version", "limits", "errors"},
    {"_utils"},
    {"columns"},
    {"distributions"},
    {"spec", "extend"},
    {"io"},
    {"model"},
    {"evaluation", "export", "verify"},
    {"inspection"},
    {"tuning"},
    {"api"},
    {"sklearn", "testing"},
    {"cli"},
    {"__init__", "__main__"},
]
LEVEL = {name: level for level, names in enumerate(LAYERS) for name in names}
EXTRAS = [
    "pandas",
    "pyarrow",
    "duckdb",
    "adbc_driver_postgresql",
    "sklearn",
    "distributed",
    "altair",
    "jinja2",
    "vl_convert",
    "fastexcel",
    "xlsxwriter",
]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)


def modules(folder):
    paths = sorted((ROOT / folder).rglob("*.py"))
    assert paths, folder
    return paths


def test_imports_run_one_way_and_only_checking_uses_hypothesis():
    for path in modules("bayesdsl"):
        own = path.relative_to(ROOT / "bayesdsl").parts[0].removesuffix(".py")
        for package, *rest in imports(path):
            assert package != "hypothesis" or own == "testing", path
            assert package != "bayesdsl" or not rest or rest[0] == own or LEVEL[rest[0]] < LEVEL[own], (
                path,
                rest,
            )


def test_shipped_code_imports_no_mock_and_no_private_part_of_hypothesis():
    found = [(path, parts) for path in modules("bayesdsl") for parts in imports(path)]
    assert [path for path, parts in found if "mock" in parts[:2]] == []
    used = {".".join(parts) for _, parts in found if "hypothesis" in parts[0]}
    public = {"hypothesis", "hypothesis.strategies", "hypothesis.configuration.set_hypothesis_home_dir"}
    assert "hypothesis" in used
    assert used <= public | {f"hypothesis.{name}" for name in hypothesis.__all__}


def test_the_reference_shares_no_code_with_the_engine():
    for path in modules("bayesdsl/testing/reference"):
        ours = [parts for parts in imports(path) if parts[0] in ("bayesdsl", "numpy")]
        assert all(
            parts[1:3] in (["testing", "reference"], ["distributions", "formula"]) for parts in ours
        ), path


def test_the_whole_public_surface_loads_and_fits_without_any_extra():
    program = (
        "import sys, bayesdsl; [getattr(bayesdsl, name) for name in bayesdsl.__all__]\n"
        f"bayesdsl.compile('specs/penguins.yaml').fit({str(PENGUINS)!r}).predict({str(PENGUINS)!r})\n"
        f"print([name for name in {EXTRAS} if name in sys.modules])"
    )
    assert python("-c", program, cwd=ROOT).stdout == "[]\n"


IMPORTING = """
import gc, importlib, logging, os, pkgutil, signal, sys, threading, tracemalloc, warnings
import hypothesis.strategies, numpy, polars, scipy.stats, sklearn.metrics, typer

def settings():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    return repr((
        os.environ, sys.path, sys.meta_path, sys.getrecursionlimit(), sys.excepthook, gc.get_threshold(),
        handlers, warnings.filters, logging.root.handlers, threading.enumerate(), numpy.geterr(),
        polars.Config.state(),
    ))

before = settings()
tracemalloc.start()
import bayesdsl
for module in pkgutil.walk_packages(bayesdsl.__path__, "bayesdsl."):
    if module.name != "bayesdsl.__main__":
        importlib.import_module(module.name)
kept, peak = tracemalloc.get_traced_memory()
assert settings() == before, (before, settings())
# Freeing one large block changes how glibc's malloc treats the whole process from then on.
assert peak - kept < 4 << 20, (kept, peak)
"""


@pytest.mark.slow
def test_importing_any_module_leaves_the_process_as_it_was():
    result = python("-c", IMPORTING)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("module", "extra", "use"),
    [
        ("fastexcel", "excel", lambda write: fitted({"x": "gaussian"}, write("t.xlsx", b"PK\x03\x04"))),
        (
            "xlsxwriter",
            "excel",
            lambda _: fitted({"x": "gaussian"}, {"x": [1], "y": [0]}).write_predictions({"x": [1]}, "o.xlsx"),
        ),
        (
            "distributed",
            "cluster",
            lambda _: bayesdsl.compile(ROOT / "specs/penguins.yaml").fit(PENGUINS, cluster="local"),
        ),
        ("altair", "report", lambda _: bayesdsl.report(ROOT / "specs/penguins.yaml", PENGUINS)),
    ],
)
def test_an_absent_extra_is_named(monkeypatch, write, module, extra, use):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(bayesdsl.MissingExtraError, match=rf"bayesdsl\[{extra}\]"):
        use(write)


def test_the_estimator_names_its_extra():
    assert (
        "bayesdsl[sklearn]"
        in python("-c", "import sys; sys.modules['sklearn'] = None; import bayesdsl.sklearn").stderr
    )


def test_every_public_name_is_in_the_docs():
    manual = "".join((ROOT / f"docs/{page}.md").read_text() for page in ("python", "testing", "extending"))
    members = [name for name in vars(bayesdsl.Model) if not name.startswith("_")]
    for name in (*bayesdsl.__all__, *bayesdsl.testing.__all__, *bayesdsl.extend.__all__, *members):
        assert f"`{name}" in manual or name == "__version__", name
