"""The job table, its labels, name and path clusters, and as-of history features."""
