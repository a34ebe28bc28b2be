"""Kernels are compiled in units, and a runner is linked from only those that its programs call.

Each module here is a unit of `kernels.codes.UNITS`. Its `run` does one thread's part of a call.
"""
