"""Slurm's states and the units of time. This module loads no library, so that checking a script stays quick."""

HOUR = 3_600
DAY = 86_400
EARLIER_RUN = "@"
"""Between the id and the start of a run that shares its key with a later one."""
FINAL_STATES = (
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "REQUEUED",
    "RESIZING",
    "REVOKED",
    "SPECIAL_EXIT",
    "TIMEOUT",
)
