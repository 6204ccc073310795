"""Running the CUDA backend without a GPU: its own kernels on fibers, under a strict CuPy."""
