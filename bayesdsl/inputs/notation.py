"""How a file writes its numbers and dates."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Notation:
    """How a file writes numbers and dates. `commas` means that its decimals were seen to use them."""

    decimal: str | None = None
    date_order: str | None = None
    commas: bool = False
