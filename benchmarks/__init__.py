"""Benchmarks against peers, and predictions for boards that cannot be timed here."""
