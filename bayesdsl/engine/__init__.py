"""Specs and tables to Summaries, Plans and scores."""
