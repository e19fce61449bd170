"""Asking a live Slurm for its accounting and its queue."""
