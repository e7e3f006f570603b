"""Keeping the password in a database's address out of everything that a command prints.

Passwords are masked before the arguments are parsed, so that not even a usage error can quote one. The code
that opens a database asks for the real text.
"""

import re
from contextvars import ContextVar
from typing import Any

from typer.core import TyperGroup

from bayesdsl.io.database.locations import HIDDEN, hide_password, is_path

# Other arguments, such as the bound recall:password=0.9, must stay as they are.
_MAY_BE_ADDRESS = re.compile(r"(?i)[a-z]{2}:/|(^|[\s=;])(ssl)?password\s*=")
# The running command's masked arguments, each with what the user typed.
_typed: ContextVar[dict[str, str]] = ContextVar("typed")


class MaskingGroup(TyperGroup):
    """The program's commands, which are given their arguments with any passwords masked."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        typed: dict[str, str] = {}

        def mask(argument: str) -> str:
            if not _MAY_BE_ADDRESS.search(argument) or is_path(argument):
                return argument
            # Each mask has a length of its own, since two addresses may differ only in what is hidden.
            masked = hide_password(argument, HIDDEN + "*" * len(typed))
            if masked != argument:
                typed[masked] = argument
            return masked

        _typed.set(typed)
        return super().parse_args(ctx, list(map(mask, args)))


def reveal_password(text: str) -> str:
    """Return an argument, or the end of one as in --output=ADDRESS, as the user typed it."""
    for masked, argument in _typed.get({}).items():
        if HIDDEN in text and masked.endswith(text):
            return argument[len(masked) - len(text) :]
    return text
