"""Reasons and advice, from the facts that `evidence` finds in a job's past."""
