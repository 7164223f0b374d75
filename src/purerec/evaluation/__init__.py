"""Held-out comparisons, off-policy estimates, experiments and a simulator."""
