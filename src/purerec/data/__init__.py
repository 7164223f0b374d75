"""Files and frames in, a checked dataset out."""
