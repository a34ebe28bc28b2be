"""Chooses a matmul kernel from the pool, on the host, by a cost model. No I/O, and no numba."""
