"""A problem's posterior utilities and their gradient: exactly, or from samples."""
