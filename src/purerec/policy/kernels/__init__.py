"""The compiled objective, and the SIMD arithmetic that it is written in."""
