"""Evaluating a model, inferring and tuning a spec, and diagnosing one."""
