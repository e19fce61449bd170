"""A partition's limits, as Slurm last told them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Partition:
    name: str
    time_limit_s: int | None
    """None where there is no limit."""
    nodes: int
    """The most that one job can have."""
    cpus: int
    gpus: int | None
    mem_mb: int | None
    is_open: bool
    """Whether it is up, and any group and QOS may use it."""
    allowed_accounts: tuple[str, ...] = ()
    """Empty for all."""
    denied_accounts: tuple[str, ...] = ()
