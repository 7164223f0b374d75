"""The feasible policies, the projection onto them, and the best of them for fixed scores."""
