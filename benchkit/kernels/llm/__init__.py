"""The kernels of a language model."""
