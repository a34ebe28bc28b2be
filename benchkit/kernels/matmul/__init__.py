"""Matrix multiplication: the pool of kernels, and the plans that the host makes for them."""
