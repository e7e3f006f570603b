"""The command line: arguments, rendering and exit codes. Commands import what they need when they run."""

from bayesdsl.cli.app import main

__all__ = ["main"]
