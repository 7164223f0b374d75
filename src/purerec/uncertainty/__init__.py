"""A Gaussian per user group and item category."""
