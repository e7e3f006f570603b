"""Fitting, scoring and storing a model, on one machine or on a cluster."""

import bayesdsl


def _unpickled(stored: bytes) -> object:
    """Rebuild a pickled `Model` from the bytes of its model file.

    Stored pickles name this function by its path, so it can be neither moved nor renamed.
    """
    return bayesdsl.Model._from_pickle(stored)
