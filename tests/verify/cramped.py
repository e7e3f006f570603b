"""Limits so low that a small model is proved in the ways that only a large one needs."""

from bayesdsl.distributions import parents
from bayesdsl.verify import elimination, proof, relaxation


def cramp(patch):
    """Hold every table with parents sparse, join few tables, and split a region after a short search."""
    patch.setattr(parents, "_MAX_SMALL_CELLS", 0)
    patch.setattr(parents, "_CELLS_PER_COUNT", 0)
    patch.setattr(relaxation, "_MAX_TABLE_SIZE", 100)
    patch.setattr(relaxation, "_MAX_SHARED_CUTS", 2)
    patch.setattr(elimination, "_MAX_JOINED", 30)
    patch.setattr(proof, "_SEARCH_BUDGET", 0)
    patch.setattr(proof, "_SEARCH_BUDGET_PER_TABLE", 1e5)
