"""User and item vectors, from ALS, the towers or the caller's own model."""
