"""A package's page.html, filled in."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

from bayesdsl.errors import printable
from bayesdsl.extras import require
from bayesdsl.insight.sizes import percent, shortened


def rendered(package: str, filters: Mapping[str, Callable[..., Any]], /, **content: Any) -> str:
    jinja2 = require("jinja2", extra="report", purpose="A page")
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(own, "") for own in (package, __package__)]),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=_plain,
    )
    environment.filters |= {"percent": percent, "figure": _figure, **filters}
    environment.filters["shortened"] = lambda name: shortened(str(name))
    return str(environment.get_template("page.html").render(**content))


def _figure(value: float | None, form: str) -> str:
    return "-" if value is None or math.isnan(value) else format(value, form)


def _plain(value: object) -> object:
    """Control codes are spelled out. Escaping markup is left to the template."""
    return "\n".join(map(printable, value.split("\n"))) if type(value) is str else value
