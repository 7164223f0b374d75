"""Fitting on the past, and scoring slates on what followed."""
