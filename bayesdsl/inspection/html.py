"""Render the Jinja templates of the HTML pages, escaping whatever text comes from the user."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from bayesdsl._utils.extras import import_extra
from bayesdsl.errors import printable
from bayesdsl.inspection.formatting import format_figure, format_probability, shorten


def render_template(template: str, filters: Mapping[str, Callable[..., Any]], /, **content: Any) -> str:
    """Fill in a template with `content`. `filters` are Jinja filters that it needs beside the shared ones."""
    jinja2 = import_extra("jinja2", extra="report", purpose="A page")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=_escape_control_codes,
    )
    environment.filters |= {"percent": format_probability, "figure": format_figure, **filters}
    environment.filters["shorten"] = lambda name: shorten(str(name))
    return str(environment.get_template(template).render(**content))


def _escape_control_codes(value: object) -> object:
    """Spell out the control codes in a plain string. Escaping markup is left to Jinja."""
    return "\n".join(map(printable, value.split("\n"))) if type(value) is str else value
