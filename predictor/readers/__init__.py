"""Scheduler logs and job scripts into the job table. One small module per format."""
