"""The version of the Slurm on this machine."""

import os
import re
import subprocess
import tempfile

TIMEOUT_S = 2
# Slurm loads its configuration even for --version. Without one it asks DNS, and waits a minute for one that is missing.
_CONFIGURATION = "ClusterName=none\nSlurmctldHost=localhost(127.0.0.1)\n"


def slurm_version() -> tuple[int, int] | None:
    """Such as (24, 11). None if there is no Slurm, or it does not say in time."""
    try:
        with tempfile.NamedTemporaryFile("w", suffix=".conf", buffering=1) as configuration:
            configuration.write(_CONFIGURATION)
            said = subprocess.run(
                ["sinfo", "--version"],  # Not sbatch, which many sites wrap.
                env=os.environ | {"SLURM_CONF": configuration.name},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=TIMEOUT_S,
                check=True,
            ).stdout
    except (OSError, subprocess.SubprocessError):
        return None
    found = re.search(rb"(?m)^slurm\S* (\d+)\.(\d+)", said)
    return (int(found[1]), int(found[2])) if found else None
