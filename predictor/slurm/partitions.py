"""The partitions of a live Slurm."""

import logging
import re

from jobrisk.features.errors import JobriskError
from jobrisk.predictor.readers import values
from jobrisk.predictor.slurm import commands
from jobrisk.predictor.store.partitions import Partition

_log = logging.getLogger(__name__)


def fetch_partitions() -> tuple[Partition, ...]:
    """Empty if Slurm does not tell. Advice can do without them, so that must not fail an update."""
    try:
        lines = (line for line in commands.scontrol("show", "partition").splitlines() if line.startswith("Partition"))
        return tuple(_partition(dict(re.findall(r"(\w+)=(\S*)", line))) for line in lines)
    except (JobriskError, ValueError, KeyError) as error:
        _log.info(f"The partitions' limits were not read, so the history stands in for them: {error}")
        return ()


def _partition(said: dict[str, str]) -> Partition:
    def listed(key: str) -> tuple[str, ...]:
        return () if said.get(key, "ALL") in ("ALL", "(null)") else tuple(said[key].split(","))

    tres, nodes = dict(re.findall(r"([\w/]+)=([^,]+)", said.get("TRES", ""))), int(said["TotalNodes"])
    restricted = (
        listed("AllowGroups") or listed("AllowQos") or "YES" in map(said.get, ("Hidden", "RootOnly", "ReqResv"))
    )
    return Partition(
        name=said["PartitionName"],
        time_limit_s=values.duration_s(said["MaxTime"]),
        nodes=min(nodes, int(said["MaxNodes"])) if said["MaxNodes"].isdecimal() else nodes,
        cpus=int(said["TotalCPUs"]),
        gpus=int(tres["gres/gpu"]) if "gres/gpu" in tres else None,
        mem_mb=values.memory_mb(tres["mem"]) if "mem" in tres else None,
        is_open=said["State"] == "UP" and not restricted,
        allowed_accounts=listed("AllowAccounts"),
        denied_accounts=listed("DenyAccounts"),
    )
