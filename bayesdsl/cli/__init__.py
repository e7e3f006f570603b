"""The command line: arguments, rendering and exit codes. Commands import what they need when they run."""

from bayesdsl.cli.app import app, main

__all__ = ["app", "main"]
