"""Scores, as the benchmarks define them."""
