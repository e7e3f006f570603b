"""The exact reference: every formula in plain Python, sharing no code with the engine."""
