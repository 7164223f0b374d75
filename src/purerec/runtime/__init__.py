"""What every package leans on: errors, optional extras, compilation, threads and progress."""
