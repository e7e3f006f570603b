"""Filling in the templates of the HTML pages, in which users' text stays text."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

from bayesdsl._utils.extras import require
from bayesdsl.errors import printable
from bayesdsl.inspection.parameters import percent, shortened


def rendered(template: str, filters: Mapping[str, Callable[..., Any]], /, **content: Any) -> str:
    jinja2 = require("jinja2", extra="report", purpose="A page")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=_plain,
    )
    environment.filters |= {"percent": percent, "figure": _figure, **filters}
    environment.filters["shortened"] = lambda name: shortened(str(name))
    return str(environment.get_template(template).render(**content))


def _figure(value: float | None, form: str) -> str:
    return "-" if value is None or math.isnan(value) else format(value, form)


def _plain(value: object) -> object:
    """Control codes are spelled out. Escaping markup is left to the template."""
    return "\n".join(map(printable, value.split("\n"))) if type(value) is str else value
