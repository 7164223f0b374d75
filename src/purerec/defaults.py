"""The defaults that the Python API and the commands share. It imports nothing, so the commands start at once."""

K = 10
EXPLORE = 0.02
