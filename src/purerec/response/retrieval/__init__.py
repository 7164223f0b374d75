"""Finding each user's candidates: pools, neighbours and an index."""
