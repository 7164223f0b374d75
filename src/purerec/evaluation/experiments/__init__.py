"""Analysing, sizing and simulating experiments."""
