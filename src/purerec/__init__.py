"""purerec decides what a platform shows: from a shop's log to slates with exact probabilities."""
