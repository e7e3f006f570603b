"""Finding what is naive about a model on some data."""
