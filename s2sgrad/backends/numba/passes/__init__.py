"""Passes over a kernel: vectorise, fuse, share among threads, and choose memory."""
