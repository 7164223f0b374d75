"""The display problem, its utilities and its solvers. Arrays only."""
