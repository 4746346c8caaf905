"""The measures' kernels for NVIDIA GPUs. Every module but `switch` needs Triton."""
