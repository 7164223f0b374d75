"""Scoring slates against what happened, with intervals."""
