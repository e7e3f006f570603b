"""What differs between databases, with a module for each."""
