"""One file for each method of finding the best policy."""
