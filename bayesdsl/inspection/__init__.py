"""Reading a model: explanations, importance, diagnosis, drift and the report."""
