"""numba kernels over one small portable SIMD vocabulary."""
