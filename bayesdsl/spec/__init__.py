"""YAML to Spec and back, and the JSON Schema."""
