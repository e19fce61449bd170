"""Anything with a header: CSV, Parquet, data frames, and the delimited or aligned output of sacct and squeue."""
