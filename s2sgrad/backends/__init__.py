"""From IR to something that runs: Python text always, and Numba kernels inside it where they gain."""
