"""One thing that `diagnose` has to say."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    kind: Literal["leak", "redundant", "dependent", "bad_fit", "overconfident"]
    features: tuple[str, ...]
    message: str
    advice: str
