"""Testing a user's expectations about a trained model."""
