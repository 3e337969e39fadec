"""Numba kernels for one core."""
