"""Slurm's own outputs: what they share, its JSON, its Key=Value forms and its database's table."""
