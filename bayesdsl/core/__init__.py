"""Mergeable statistics, the shapes of a Plan's terms, and the scoring kernel."""
