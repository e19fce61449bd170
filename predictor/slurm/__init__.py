"""A live Slurm: asking it for records, and the files that a site installs beside it."""
