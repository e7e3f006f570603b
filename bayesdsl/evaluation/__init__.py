"""Measuring a spec or a model on rows that training did not see."""
