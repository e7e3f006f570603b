"""Reading a model: explanations, importance, scorecards, diagnosis, drift and the report."""
