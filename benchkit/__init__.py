"""Benchmark numba kernels and real models on small boards, and keep the results in git."""

__version__ = "0.1.0"
__all__ = ["__version__"]
