"""One module for each distribution, and the registry that names them."""
