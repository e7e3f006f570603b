"""What a model learned and why it decided, read from its Plan."""
