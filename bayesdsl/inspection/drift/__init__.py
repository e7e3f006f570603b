"""Testing whether new rows still look like the training rows."""
