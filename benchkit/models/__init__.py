"""Workloads, lowered on the host to programs."""
