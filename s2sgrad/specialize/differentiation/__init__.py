"""s2sgrad's own functions inside a program: `stop_gradient`, checkpoints, inner derivatives, and the words of rules."""
