"""The compiled kernels, on NumPy arrays that the layers above have checked."""
