"""Refusing a flag that takes one value and is given several, of which Typer would keep only the last."""

from collections import Counter
from typing import Any

from typer.core import TyperCommand


class StrictCommand(TyperCommand):
    """A command that drops none of its arguments in silence."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        *_, given = self.make_parser(ctx).parse_args(args=list(args))
        for parameter, times in Counter(given).items():
            if times > 1 and not parameter.multiple and not getattr(parameter, "is_flag", False):
                ctx.fail(f"{max(parameter.opts, key=len)} was given {times} times, but takes one value")
        return super().parse_args(ctx, args)
