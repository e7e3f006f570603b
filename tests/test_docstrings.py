"""Every public function and method has a full docstring, and every example in a docstring runs."""

import doctest
import importlib
import inspect
import pkgutil
import re
from functools import cached_property

import pytest

import bayesdsl

MODULES = [
    module.name
    for module in pkgutil.walk_packages(bayesdsl.__path__, "bayesdsl.")
    if module.name != "bayesdsl.__main__"
]


def public_objects():
    for package in ("bayesdsl", "bayesdsl.extend", "bayesdsl.sklearn", "bayesdsl.testing"):
        module = importlib.import_module(package)
        for name in module.__all__:
            item = getattr(module, name)
            if getattr(item, "__module__", "").startswith("bayesdsl") and callable(item):
                yield f"{package}.{name}", item


def public_callables():
    """Give each public function, and each public method that a public class defines or inherits from ours."""
    for name, item in public_objects():
        if inspect.isfunction(item):
            yield name, item
        elif inspect.isclass(item):
            for member in dir(item):
                function = getattr(item, member, None)
                ours = inspect.isroutine(function) and not isinstance(function, cached_property)
                if (
                    ours
                    and member[0] != "_"
                    and function.__name__ != "<lambda>"
                    and (getattr(function, "__module__", "") or "").startswith("bayesdsl")
                ):
                    yield f"{name}.{member}", function


OBJECTS, CALLABLES = dict(public_objects()), dict(public_callables())


@pytest.mark.parametrize("name", CALLABLES)
def test_a_public_function_documents_its_parameters_and_result_with_an_example(name):
    function = CALLABLES[name]
    text, signature = inspect.getdoc(function) or "", inspect.signature(function)
    for parameter in signature.parameters.keys() - {"self", "cls"}:
        assert re.search(rf"^ +\**{parameter}: ", text, re.MULTILINE), parameter
    assert "Returns:" in text or "Yields:" in text or signature.return_annotation in ("None", None)
    # A plug-in overrides or calls the methods of `extend`, so their classes show them in use.
    owner = OBJECTS.get(name.rpartition(".")[0]) if name.startswith("bayesdsl.extend") else None
    assert ">>>" in text or (owner and ">>>" in owner.__doc__)


@pytest.mark.parametrize("name", MODULES)
def test_a_module_says_what_it_is_for_and_its_examples_run(name, write, register):
    module = importlib.import_module(name)
    assert module.__doc__
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.testmod(module, optionflags=flags).failed == 0
