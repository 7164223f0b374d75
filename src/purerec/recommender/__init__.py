"""The fitted model and its plans."""
