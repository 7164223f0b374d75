"""Opening files and frames as cells, and writing tables."""
