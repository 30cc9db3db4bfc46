"""From IR to something that runs: Python text always, and native kernels inside it where they gain."""
