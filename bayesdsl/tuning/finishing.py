"""The last look at the parts of a tuned model: what is idle goes, and the rest learn what they are worth."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from bayesdsl.tuning.blend import Blend, Member, Terms
from bayesdsl.tuning.proposals import Part, Proposal
from bayesdsl.tuning.workbench import Tied

# A term that never moves the log-odds by this much is idle.
_IDLE = 0.01


def finished(
    parts: Sequence[Part], members: Mapping[Proposal, Member[Tied]], judge: Blend[Tied], scores: Terms
) -> list[Part]:
    """`scores` are the parts' own, out of fold. A part that shares its weight has no member, and stays."""
    kept = {part.proposal: part for part in parts}
    known = [part for part in parts if part.proposal in members and part.weight and not part.proposal.held]
    idle = [
        part for part in known if part.weight * np.ptp(members[part.proposal].terms, axis=0).max() < _IDLE
    ]
    heirs = [part.proposal for part in known if not any(part is own for own in idle)]
    for proposal, _, offsets, _ in idle:
        if "offsets" in proposal.feature.pin:
            continue
        if offsets is not None and np.ptp(offsets) >= _IDLE:
            # Any feature with evidence in the same rows can carry them.
            evidence = members[proposal].evidence
            alike = (own for own in heirs if np.array_equal(members[own].evidence, evidence))
            heir = next((own for own in alike if kept[own].offsets is None and not own.feature.pin), None)
            if heir is None:
                continue
            kept[heir] = kept[heir]._replace(offsets=offsets)
        kept[proposal] = Part(proposal, 0.0)

    loss = judge.judged(scores.copy())[1]
    for proposal in heirs:
        part, without = kept[proposal], scores.copy()
        replace(members[proposal], weight=part.weight, offsets=part.offsets).add_to(without, -1)
        worth = (judge.judged(without.copy())[1] - loss) / scores.shape[1]
        if worth > 0 or proposal.declared:
            kept[proposal] = part._replace(worth=worth)
        else:
            kept[proposal], scores, loss = Part(proposal, 0.0), without, loss + worth * scores.shape[1]
    return list(kept.values())
