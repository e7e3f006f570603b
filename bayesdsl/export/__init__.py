"""A Plan at work elsewhere: appended to frames, written to files, or spelled as SQL."""
