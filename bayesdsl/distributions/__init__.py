"""The distributions, which count, estimate and score. Each one's feature and term share a module."""
