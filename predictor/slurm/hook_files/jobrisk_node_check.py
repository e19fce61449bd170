#!/usr/bin/env python3
"""Checks a compute node before and after a job. One file, for Python 3.6 or later, with no other needs.

    jobrisk_node_check.py CONFIG           as Slurm's Prolog or Epilog, or by hand
    jobrisk_node_check.py CONFIG --pbs     from the PBS hook, which takes the node out itself
    jobrisk_node_check.py --write-config   print a first config that describes this node

The exit status is 77 if the node is to be taken out, and otherwise 0.
"""

import configparser
import glob
import os
import re
import select
import signal
import sys
import syslog
import time
from typing import Callable, Dict, Iterator, List, Optional, Set, Tuple

TAKE_OUT = 77
NODE_FAULT, JOB_FAULT, UNKNOWN = "node fault", "job fault", "could not tell"
Section = configparser.SectionProxy
Finding = Tuple[str, str, str]  # The check, the verdict, and what was found.

_SHARED_FILE_SYSTEMS = ("nfs", "lustre", "gpfs", "beegfs", "ceph", "cifs", "panfs", "wekafs", "fuse", "autofs")
_CLAIM = "jobrisk: about to drain"
_ITEMS = {"paths": r"/[^,;\"']*", "names": r"[\w.@:-]+", "ports": r"\w+:\d+"}
# The states of a node that takes jobs, now or once it is free or woken. Any other counts as out, so a new one can only
# make the checker drain less. Slurm's marks here are for power saving (~#%!), a reboot that waits (@), jobs that are
# ending (+) and a plan (-). Those left out are for no response (*), maintenance ($) and a reboot under way (^).
_SLURM_IN_SERVICE = re.compile(
    "(idle|mixed|allocated|completing|planned|reserved|blocked|perfctrs|cloud|power(ed|ing)?_(up|down))[~#%!@+-]*"
)
_PBS_IN_SERVICE = re.compile(
    "((free|busy|job-(busy|exclusive|sharing)|resv-exclusive|sleep|(wait-)?provisioning),? *)+"
)
# These have a reason that a drain would overwrite. sinfo's "inval" and "reboot" hide a drain.
_HAS_A_REASON = ("drain", "down", "fail", "inval", "reboot")


def read(path: str) -> str:
    with open(path, encoding="utf-8", errors="replace") as file:
        return file.read()


def mount_table() -> Dict[str, str]:
    """Each mount point's kind of file system."""
    lines = (line.split() for line in read("/proc/mounts").splitlines())
    return {re.sub(r"\\(\d{3})", lambda code: chr(int(code.group(1), 8)), each[1]): each[2] for each in lines}


def is_shared(path: str) -> bool:
    table, path = mount_table(), os.path.realpath(path)
    holder = max((mount for mount in table if (path + "/").startswith(mount.rstrip("/") + "/")), key=len)
    return table[holder].startswith(_SHARED_FILE_SYSTEMS)


def megabytes(field: str) -> int:
    return int(read("/proc/meminfo").split(field + ":")[1].split()[0]) // 1024


def gpu_count() -> int:
    return len(glob.glob("/proc/driver/nvidia/gpus/*") or glob.glob("/sys/bus/pci/drivers/amdgpu/0*"))


def infiniband_ports() -> Dict[str, str]:
    paths = glob.glob("/sys/class/infiniband/*/ports/*/state")
    return {"{0[4]}:{0[6]}".format(path.split("/")): read(path).split()[-1] for path in paths}


def processes() -> Iterator[Tuple[int, Dict[str, str]]]:
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            status = dict(re.findall(r"(?m)^(Name|State|PPid|Uid):\t(\S*)", read(f"/proc/{name}/status")))
        except OSError:
            continue
        if status.get("State") != "Z":
            yield int(name), status


def run(arguments: List[str], timeout_s: float) -> Tuple[int, str]:
    import subprocess  # Slow to import, and most runs never need it.

    done = subprocess.run(
        arguments, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=timeout_s
    )
    return done.returncode, done.stdout.decode(errors="replace")


# Each check yields its faults. One that raises could not tell.


def check_mounts(section: Section) -> Iterator[str]:
    for path in section["paths"].split():
        if os.path.isdir(path):
            os.statvfs(path + "/.")  # Wakes an automounter, and hangs if the server is dead.
        if os.path.realpath(path) not in mount_table():
            yield f"{path} is not mounted"


def check_scratch(section: Section) -> Iterator[str]:
    for path in section["paths"].split():
        space, faults = os.statvfs(path), []
        free_mb = space.f_bavail * space.f_frsize // 2**20
        if free_mb < section.getint("min_free_mb", 0):
            faults.append(f"{path} has {free_mb} MB free")
        if space.f_files and space.f_favail < section.getint("min_free_inodes", 0):
            faults.append(f"{path} has {space.f_favail} inodes free")
        if faults and is_shared(path):
            raise ValueError(f"{faults[0]}, but it is shared, so that is not this node's fault")
        yield from faults


def check_memory(section: Section) -> Iterator[str]:
    if megabytes("MemTotal") < int(section["min_total_mb"]):
        yield f"{megabytes('MemTotal')} MB in all"


def check_available_memory(section: Section) -> Iterator[str]:
    if megabytes("MemAvailable") < int(section["min_mb"]):
        yield f"{megabytes('MemAvailable')} MB available"


def check_cpus(section: Section) -> Iterator[str]:
    if os.sysconf("SC_NPROCESSORS_ONLN") < int(section["count"]):
        yield f"{os.sysconf('SC_NPROCESSORS_ONLN')} of {section['count']} CPUs"


def check_gpus(section: Section) -> Iterator[str]:
    if gpu_count() < int(section["count"]):
        yield f"{gpu_count()} of {section['count']} GPUs"


def check_infiniband(section: Section) -> Iterator[str]:
    states = infiniband_ports()
    for port in section["ports"].split():
        if states.get(port) != "ACTIVE":
            yield f"{port} is {states.get(port, 'missing')}"


def check_daemons(section: Section) -> Iterator[str]:
    running = {status["Name"] for _, status in processes()}
    for name in section["names"].split():
        if name[:15] not in running:  # The kernel keeps 15 characters.
            yield f"{name} is not running"


def check_load(section: Section) -> Iterator[str]:
    if os.getloadavg()[0] > float(section["max_per_cpu"]) * os.sysconf("SC_NPROCESSORS_ONLN"):
        yield f"the load is {os.getloadavg()[0]:.0f}"


def check_leftovers(section: Section) -> Iterator[str]:
    """Users' processes whose owner has nothing here under the scheduler or a login."""
    import pwd

    table, first_uid = dict(processes()), section.getint("min_uid", 1000)
    ignored = {pwd.getpwnam(name).pw_uid for name in section.get("ignore_users", "").split()} | {65534}

    def is_attended(pid: int) -> bool:
        parent = int(table[pid]["PPid"])
        return table[pid]["Name"].startswith(("slurmstepd", "pbs_mom", "sshd")) or (
            parent in table and is_attended(parent)
        )

    owners = {pid: int(status["Uid"]) for pid, status in table.items() if int(status["Uid"]) >= first_uid}
    ignored |= {uid for pid, uid in owners.items() if is_attended(pid)}
    # At its Epilog, a job's own processes may still be on their way out.
    ignored.add(int(os.environ.get("SLURM_JOB_UID", -1)))
    left = [pid for pid, uid in owners.items() if uid not in ignored]
    if left:
        yield f"{len(left)} processes belong to no job, such as {left[0]}"


def check_command(section: Section) -> Iterator[str]:
    import shlex

    status, output = run(shlex.split(section["run"]), 3600)
    said = "".join(output.strip().splitlines()[-1:])
    if status not in (0, 1):
        raise ValueError(f"status {status}: {said}")
    if status:
        yield said or "it failed"


def check_working_directory(section: Section) -> Iterator[str]:
    try:
        os.stat(os.environ.get("SLURM_JOB_WORK_DIR", "/"))
    except (FileNotFoundError, NotADirectoryError):
        yield "the job's working directory does not exist"
    except PermissionError:
        pass  # Root may be squashed there.


# Each check, the settings that it takes, and whether it drains unless told otherwise.
CHECKS: Dict[str, Tuple[Callable[[Section], Iterator[str]], str, bool]] = {
    "mounts": (check_mounts, "paths", True),
    "shared_mounts": (check_mounts, "paths", False),
    "scratch": (check_scratch, "paths min_free_mb min_free_inodes", True),
    "memory": (check_memory, "min_total_mb", True),
    "available_memory": (check_available_memory, "min_mb", False),
    "cpus": (check_cpus, "count", True),
    "gpus": (check_gpus, "count", True),
    "infiniband": (check_infiniband, "ports", True),
    "daemons": (check_daemons, "names", True),
    "load": (check_load, "max_per_cpu", False),
    "leftovers": (check_leftovers, "min_uid ignore_users", False),
    "command": (check_command, "run", True),
    "working_directory": (check_working_directory, "", False),
}
_SETTINGS = {"mode": "report", "timeout_s": "5", "max_out_share": "0.1", "scheduler_bin": "", "log": ""}


def read_config(path: str) -> configparser.ConfigParser:
    """A mistyped name could switch off a safeguard, so it is an error."""
    config = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#",))
    config.read_dict({"checker": _SETTINGS, "working_directory": {}})
    config.read_string(read(path).lstrip("\ufeff"), path)
    for name in config.sections():
        if name not in CHECKS and name != "checker":
            raise ValueError(f"there is no check [{name}]")
        known: Set[str] = (
            set(_SETTINGS) if name == "checker" else {"drain", "drain_on_timeout", *CHECKS[name][1].split()}
        )
        for setting in set(config[name]) - known:
            raise ValueError(f"[{name}] has no setting {setting}")
        for setting in ("drain", "drain_on_timeout"):
            config[name].getboolean(setting)
        for setting, shape in _ITEMS.items():
            for item in config[name].get(setting, "").split():
                if not re.fullmatch(shape, item):
                    raise ValueError(f"[{name}] {setting}: {item} is not one. Separate them by spaces alone")
    settings = config["checker"]
    if settings["mode"] not in ("report", "drain"):
        raise ValueError("mode should be report or drain")
    if not (0 < float(settings["timeout_s"]) <= 30 and 0 <= float(settings["max_out_share"]) <= 1):
        raise ValueError("timeout_s should be above 0 and at most 30, and max_out_share from 0 to 1")
    return config


def start(work: Callable[..., Iterator[str]], *arguments: Section) -> Tuple[int, int]:
    """In a process of its own, which can be left behind if a dead mount holds it. Returns its id and its pipe."""
    ours, theirs = os.pipe()
    pid = os.fork()
    if pid:
        os.close(theirs)
        return pid, ours
    try:
        os.setpgid(0, 0)
        for stream in range(3):
            os.dup2(os.open(os.devnull, os.O_RDWR), stream)
        try:
            answer = "+" + "; ".join(work(*arguments))
        except Exception as error:
            answer = f"?{type(error).__name__}: {error}"
        os.write(theirs, answer.encode(errors="replace")[:1000])
    finally:
        os._exit(0)


def answer_of(started: Tuple[int, int], deadline: float) -> Optional[str]:
    """None if there is none in time."""
    pid, pipe = started
    if select.select([pipe], [], [], max(deadline - time.monotonic(), 0))[0]:
        return os.read(pipe, 1000).decode(errors="replace")
    os.kill(pid, signal.SIGKILL)
    try:
        os.killpg(pid, signal.SIGKILL)
    except ProcessLookupError:
        pass
    return None


def run_checks(config: configparser.ConfigParser) -> Iterator[Finding]:
    started = {name: start(CHECKS[name][0], config[name]) for name in config.sections() if name in CHECKS}
    deadline = time.monotonic() + float(config["checker"]["timeout_s"])
    for name in started:
        answer, fault = answer_of(started[name], deadline), JOB_FAULT if name == "working_directory" else NODE_FAULT
        if answer is None:
            yield name, fault if config[name].getboolean("drain_on_timeout") else UNKNOWN, "no answer in time"
        elif answer != "+":
            yield name, fault if answer.startswith("+") else UNKNOWN, answer[1:] or "the check crashed"


def drains(section: Section) -> bool:
    return section.getboolean("drain", CHECKS[section.name][2])


class Scheduler:
    """It is asked only once a node fault is found."""

    def __init__(self, settings: Section, pbs: bool) -> None:
        self._settings, self._pbs = settings, pbs
        self.node = os.environ.get("SLURMD_NODENAME", "")

    def _ask(self, program: str, *arguments: str) -> str:
        status, output = run([os.path.join(self._settings["scheduler_bin"], program), *arguments], 5)
        if status:
            raise ValueError(f"{program} failed: {output.strip()}")
        return output

    def _nodes(self) -> Dict[str, Tuple[str, str]]:
        """Each node's state and comment."""
        if self._pbs:
            found = re.findall(r"(?m)^(\S+)\n(?: +.*\n)*? +state = (.*)()", self._ask("pbsnodes", "-a"))
        else:
            listing = self._ask("sinfo", "-ahN", "-O", "NodeList:|,StateLong:|,Comment:")
            found = re.findall(r"(?m)^([^|\n]+)\|([^|\n]*)\|(.*)", listing)
        if not found:
            raise ValueError("the scheduler listed no nodes")
        return {node: (state.strip(), comment.strip()) for node, state, comment in found}

    def _has_room(self, nodes: Dict[str, Tuple[str, str]]) -> bool:
        """Whether this node may be out as well. One always may, unless it is the last or the share is 0."""
        share = float(self._settings["max_out_share"])
        allowed = min(max(int(share * len(nodes)), share > 0), len(nodes) - 1)
        others = [nodes[node] for node in nodes if node != self.node]
        in_service = _PBS_IN_SERVICE if self._pbs else _SLURM_IN_SERVICE
        return sum(not in_service.fullmatch(state) or comment == _CLAIM for state, comment in others) < allowed

    def _update(self, *changes: str) -> None:
        self._ask("scontrol", "update", f"NodeName={self.node}", *changes)

    def take_out(self, reason: str) -> bool:
        """Returns whether the node is out."""
        nodes = self._nodes()
        if self._pbs:
            return self._has_room(nodes)
        state, comment = nodes[self.node]
        if state.startswith(_HAS_A_REASON):
            return True
        if not self._has_room(nodes):
            return False
        # One cause can strike many nodes at once. Each says so before it counts, so no two miss one another.
        self._update(f"Comment={_CLAIM}")
        try:
            has_room = self._has_room(self._nodes())
            if has_room:
                self._update("State=DRAIN", f"Reason={reason}")
            return has_room
        finally:
            self._update("Comment=" + ("" if comment in ("(null)", _CLAIM) else comment))


def say(message: str, log: str = "") -> None:
    """A log that cannot be written, or that hangs, must not change a verdict."""
    message = re.sub(r"[^ -~]", "?", message)
    where = " ".join(os.environ.get(name, "-") for name in ("SLURMD_NODENAME", "SLURM_SCRIPT_CONTEXT", "SLURM_JOB_ID"))

    def write() -> Iterator[str]:
        syslog.openlog("jobrisk-node-check")
        syslog.syslog(syslog.LOG_WARNING, f"{where}: {message}")
        if log:
            with open(log, "a") as file:
                file.write(f"{time.strftime('%Y-%m-%dT%H:%M:%SZ', time.gmtime())} {where}: {message}\n")
        yield ""

    answer_of(start(write), time.monotonic() + 1)
    try:
        print(message, flush=True)
    except OSError:
        pass


def check_node(path: str, pbs: bool) -> int:
    config = read_config(path)
    settings, faults = config["checker"], []
    for name, verdict, found in run_checks(config):
        say(f"{verdict}: {name}: {found}", settings["log"])
        if verdict == NODE_FAULT and drains(config[name]):
            faults.append(f"{name}: {found}")
    scheduler = Scheduler(settings, pbs)
    if not faults or settings["mode"] != "drain" or not (pbs or scheduler.node):
        return 0
    reason = re.sub(r"[^\w :;,./=-]", "?", "jobrisk: " + "; ".join(faults), flags=re.ASCII)[:200]
    if not scheduler.take_out(reason):
        say("left in service: too many nodes are out already", settings["log"])
        return 0
    say(f"taken out: {reason}", settings["log"])
    # The node is drained already. Only a Prolog has to fail as well, for its job to be requeued.
    return TAKE_OUT if pbs or os.environ.get("SLURM_SCRIPT_CONTEXT", "").startswith("prolog") else 0


def first_config() -> str:
    """Limits a little below what this node has."""
    table, running = mount_table(), {status["Name"] for _, status in processes()}
    visible = [path for path in table if re.fullmatch(r"/(?!(proc|sys|dev|run|etc|boot|snap|var/lib)\b)\S+", path)]
    shared = [path for path in visible if table[path].startswith(_SHARED_FILE_SYSTEMS[:-2])]
    local = [path for path in visible if table[path] in ("xfs", "ext4", "btrfs", "zfs") and path.count("/") == 1]
    sections = {
        "checker": {name: value for name, value in _SETTINGS.items() if value},
        "mounts": {"paths": " ".join(local)},
        "shared_mounts": {"paths": " ".join(shared)},
        "scratch": {"paths": "/tmp", "min_free_mb": "100", "min_free_inodes": "1000"},
        "memory": {"min_total_mb": str(int(0.95 * megabytes("MemTotal")))},
        "available_memory": {"min_mb": "100"},
        "cpus": {"count": str(os.sysconf("SC_NPROCESSORS_ONLN"))},
        "gpus": {"count": str(gpu_count() or "")},
        "infiniband": {"ports": " ".join(port for port, state in infiniband_ports().items() if state == "ACTIVE")},
        "daemons": {"names": " ".join(sorted(running & {"munged", "sssd", "chronyd"}))},
        "load": {"max_per_cpu": "4"},
        "leftovers": {"min_uid": "1000"},
    }
    return "\n".join(
        f"[{name}]\n" + "".join(f"{key} = {value}\n" for key, value in settings.items())
        for name, settings in sections.items()
        if all(settings.values())
    )


def main(arguments: List[str]) -> int:
    try:
        if arguments == ["--write-config"]:
            print(first_config(), end="")
        elif arguments and arguments[1:] in ([], ["--pbs"]) and not arguments[0].startswith("-"):
            return check_node(arguments[0], pbs=len(arguments) > 1)
        else:
            print(__doc__)
    except Exception as error:
        say(f"{UNKNOWN}: checker: {type(error).__name__}: {error}")
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
