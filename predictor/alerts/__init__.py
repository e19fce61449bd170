"""Alerts on running jobs: which jobs get one, what it says, and the record of who has been told."""
